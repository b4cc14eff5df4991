//! Keeps a process with a list of namespaces from leading beside the shard of one of them.
//!
//! A Deployment can roll from `--namespace a` to `--namespaces a,b`, and back. So the new leader
//! also holds each such shard's Lease that exists, and acts only while it holds them all.

use futures::future::{pending, select_all};
use futures::{FutureExt, StreamExt};
use tokio::time::{sleep, timeout};

use super::{LeaderElector, REQUEST_TIMEOUT};
use crate::api::{Error, error};
use crate::client::Backoff;

/// How many Leases are looked for at once.
const CONCURRENCY: usize = 16;

impl LeaderElector {
    pub(in crate::manager) fn with_shards(mut self, leases: Vec<String>) -> Self {
        for name in leases {
            let shard = Self {
                api: self.api.clone(),
                name,
                identity: self.identity.clone(),
                fence: self.fence.add_term(),
                optional: self.optional,
                shards: Vec::new(),
            };
            self.shards.push(shard);
        }
        self
    }

    /// Only the holder of the process's own Lease competes for these, so no two replicas hold some each.
    pub(super) async fn hold_shards(&self) -> Error {
        self.fence.until_own_term().await;
        let looks = Vec::from_iter(self.shards.iter().map(|shard| shard.if_exists().boxed()));
        let found: Vec<_> = futures::stream::iter(looks)
            .buffer_unordered(CONCURRENCY)
            .collect()
            .await;
        let held = Vec::from_iter(
            found
                .into_iter()
                .flatten()
                .map(|shard| shard.hold().boxed()),
        );
        if held.is_empty() {
            return pending().await;
        }
        select_all(held).await.0
    }

    async fn if_exists(&self) -> Option<&Self> {
        let mut backoff = Backoff::for_request();
        loop {
            let problem = match timeout(REQUEST_TIMEOUT, self.api.get_opt(&self.name)).await {
                Ok(Ok(Some(_))) => return Some(self),
                Ok(Ok(None)) => break,
                Ok(Err(error)) => error::cause(&error),
                Err(elapsed) => elapsed.to_string(),
            };
            tracing::info!(lease = self.name, why = problem, "waiting for the Lease");
            sleep(backoff.next()).await;
        }
        self.fence.begin_without_end();
        None
    }
}
