//! Steers the planned pods to their node, by nominating them just before it is released.
//!
//! Left alone, kube-scheduler fills a new node with whichever pods come first, and strands others. It keeps room
//! for a nominated pod, but clears the nomination if it tries that pod before the node is open. Any other node's
//! release makes it try, so nodes that compete for pods are released one at a time.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use seaworthy::k8s_openapi::api::core::v1 as core;
use seaworthy::kube::api::Patch;
use seaworthy::prelude::*;
use seaworthy::tokio::sync::{Mutex, MutexGuard};
use seaworthy::tokio::time::{Instant, sleep, timeout};
use seaworthy_planner::model::{Node, Pod};
use serde_json::json;

use crate::api::NodeClaim;
use crate::views::{PENDING, Seen};

/// How many pods are nominated at once.
const NOMINATIONS: usize = 8;
/// A nomination is only a hint, so a node waits no longer than this for its turn.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
/// The longest that a turn goes on after the release, while the pods are bound.
const LONGEST_BINDING: Duration = Duration::from_secs(2);
/// The least time in which what the scheduler does can be seen.
const GLANCE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Steering(Mutex<()>);

/// One node's turn to be released.
pub(super) struct Turn<'s> {
    pods: Vec<Arc<Seen<Pod>>>,
    _lock: Option<MutexGuard<'s, ()>>,
}

impl Steering {
    /// Waits for the node's turn and nominates its pods, unless that would change nothing.
    pub(super) async fn begin(&self, claim: &NodeClaim, node: &Node, cx: &Context) -> Result<Turn<'_>> {
        let planned: HashSet<_> = claim.planned_pods().filter_map(|key| key.split_once('/')).collect();
        let pending = cx.find::<Seen<Pod>>(PENDING)?.into_iter();
        let (pods, mut rivals): (Vec<_>, Vec<_>) =
            pending.partition(|pod| planned.contains(&(&pod.namespace, &pod.name)));
        rivals.retain(|pod| pod.runs_on(node));
        let is_like =
            |a: &Pod, b: &Pod| a.owner.is_some() && a.owner == b.owner && a.requests() == b.requests();
        if pods.is_empty()
            || rivals.is_empty()
            || pods.iter().chain(&rivals).all(|pod| is_like(pod, &pods[0]))
        {
            return Ok(Turn { pods: Vec::new(), _lock: None });
        }
        let turn = Turn { pods, _lock: timeout(LONGEST_WAIT, self.0.lock()).await.ok() };
        // The scheduler may still be trying pods because of the last release, so look whether the nominations stand.
        for _ in 0..5 {
            let mut open = turn.pending(cx)?;
            open.retain(|pod| pod.nominated_node.is_none());
            if open.is_empty() {
                break;
            }
            let start = Instant::now();
            let patches: Vec<_> = open.iter().map(|pod| nominate(pod, &node.name, cx)).collect();
            stream::iter(patches).buffer_unordered(NOMINATIONS).try_collect::<()>().await?;
            // A control plane that was slow to take our writes is as slow to show the scheduler's.
            let round_trip = start.elapsed() / open.len().div_ceil(NOMINATIONS) as u32;
            sleep((round_trip * 5).clamp(GLANCE, LONGEST_BINDING)).await;
        }
        Ok(turn)
    }
}

impl Turn<'_> {
    /// Lets the next node go, once the scheduler has dealt with this one's pods.
    pub(super) async fn end(self, cx: &Context) -> Result {
        let deadline = Instant::now() + LONGEST_BINDING;
        while Instant::now() < deadline && self.pending(cx)?.iter().any(|pod| pod.nominated_node.is_some()) {
            sleep(GLANCE).await;
        }
        Ok(())
    }

    /// Its pods that are still pending, as they are now.
    fn pending(&self, cx: &Context) -> Result<Vec<Arc<Seen<Pod>>>> {
        let now: Result<Vec<_>, _> =
            self.pods.iter().map(|pod| cx.get::<Seen<Pod>>((&pod.namespace, &pod.name))).collect();
        Ok(now?.into_iter().flatten().filter(|pod| pod.is_pending()).collect())
    }
}

async fn nominate(pod: &Pod, node: &str, cx: &Context) -> Result {
    // The tests fail if the pod has been bound meanwhile, or nominated by a preemption.
    let patch = json!([
        {"op": "test", "path": "/status/nominatedNodeName", "value": null},
        {"op": "test", "path": "/spec/nodeName", "value": null},
        {"op": "add", "path": "/status/nominatedNodeName", "value": node},
    ]);
    match cx
        .patch_status::<core::Pod>((&pod.namespace, &pod.name), Patch::Json(serde_json::from_value(patch)?))
        .await
    {
        Err(error) if !matches!(error.code(), Some(404 | 409 | 422)) => Err(error.into()),
        _ => Ok(()),
    }
}
