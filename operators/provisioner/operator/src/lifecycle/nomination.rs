//! Nominates the planned pods to their node, just before it is uncordoned.
//!
//! Left alone, kube-scheduler fills a new node with whichever pods come first, and strands others.
//! It keeps room for a nominated pod, but clears the nomination if it tries that pod before the
//! node is open. The uncordoning of any other node makes it try, so nodes that compete for pods are
//! uncordoned one at a time.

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
use crate::state::{Cached, CachedList, PENDING};

/// How many pods are nominated at once.
const CONCURRENT_NOMINATIONS: usize = 8;
/// A nomination is only a hint, so a node waits no longer than this for its turn.
const LOCK_TIMEOUT: Duration = Duration::from_secs(20);
/// The longest that a node waits for the scheduler, before it is uncordoned and again after.
const SCHEDULER_TIMEOUT: Duration = Duration::from_secs(2);
/// The least time in which what the scheduler does can be seen.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How often a pod is nominated, if the scheduler keeps clearing that.
const MAX_ATTEMPTS: usize = 5;

#[derive(Default)]
pub(super) struct Nominator(Mutex<()>);

/// Keeps other nodes cordoned while this one gets its pods. It is empty if they need not wait.
#[derive(Default)]
pub(super) struct NominationGuard<'s>(Option<(MutexGuard<'s, ()>, CompetingPods)>);

/// The pending pods that could run on a node. The cache has a new `Arc` for each version of a pod,
/// so two reads show whether the scheduler has written a verdict between them.
struct CompetingPods {
    planned: Vec<Arc<Cached<Pod>>>,
    others: Vec<Arc<Cached<Pod>>>,
}

impl Nominator {
    /// Waits for the node's turn and nominates its pods, unless that would change nothing.
    pub(super) async fn begin(
        &self,
        claim: &NodeClaim,
        node: &Node,
        pending: CachedList<Pod>,
        cx: &Context,
    ) -> Result<NominationGuard<'_>> {
        if !CompetingPods::among(pending, claim, node).is_contested() {
            return Ok(NominationGuard::default());
        }
        let lock = timeout(LOCK_TIMEOUT, self.0.lock()).await.ok();
        let deadline = Instant::now() + SCHEDULER_TIMEOUT;
        let mut competing = CompetingPods::of(claim, node, cx)?;
        for _ in 0..MAX_ATTEMPTS {
            let unnominated: Vec<_> = competing
                .planned
                .iter()
                .filter(|pod| pod.nominated_node.is_none())
                .collect();
            if unnominated.is_empty() {
                break;
            }
            let start = Instant::now();
            let patches: Vec<_> = unnominated
                .iter()
                .map(|pod| nominate(pod, &node.name, cx))
                .collect();
            let accepted: Vec<bool> = stream::iter(patches)
                .buffer_unordered(CONCURRENT_NOMINATIONS)
                .try_collect()
                .await?;
            if !accepted.contains(&true) {
                competing = CompetingPods::of(claim, node, cx)?;
                break;
            }
            // A control plane that was slow to take our writes is as slow to show the scheduler's.
            let round_trip =
                start.elapsed() / unnominated.len().div_ceil(CONCURRENT_NOMINATIONS) as u32;
            competing = CompetingPods::of(claim, node, cx)?;
            // A scheduler that is writing verdicts, as it does when a node joins, may yet come to
            // these pods.
            loop {
                sleep((round_trip * 5).clamp(POLL_INTERVAL, SCHEDULER_TIMEOUT)).await;
                let before = std::mem::replace(&mut competing, CompetingPods::of(claim, node, cx)?);
                let is_unchanged = before
                    .pods()
                    .map(Arc::as_ptr)
                    .eq(competing.pods().map(Arc::as_ptr));
                if is_unchanged || lock.is_none() || Instant::now() >= deadline {
                    break;
                }
            }
        }
        Ok(NominationGuard(lock.map(|lock| (lock, competing))))
    }
}

impl NominationGuard<'_> {
    /// Lets the next node go, once the scheduler has tried each pod that the uncordoning woke. Even
    /// the same verdict is written again, since its message counts the cordoned nodes.
    pub(super) async fn end(self, cx: &Context) -> Result {
        let Some((_lock, competing)) = &self.0 else {
            return Ok(());
        };
        let woken = competing.pods().filter(|pod| pod.unschedulable);
        let woken: HashSet<_> = woken.map(|pod| Arc::as_ptr(pod).addr()).collect();
        let is_untried = |pod: &Arc<Cached<Pod>>| woken.contains(&Arc::as_ptr(pod).addr());
        let deadline = Instant::now() + SCHEDULER_TIMEOUT;
        while Instant::now() < deadline && cx.find(PENDING)?.iter().any(is_untried) {
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }
}

impl CompetingPods {
    fn of(claim: &NodeClaim, node: &Node, cx: &Context) -> Result<Self> {
        Ok(Self::among(cx.find(PENDING)?, claim, node))
    }

    fn among(pending: CachedList<Pod>, claim: &NodeClaim, node: &Node) -> Self {
        let keys: HashSet<_> = claim
            .planned_pods()
            .filter_map(|key| key.split_once('/'))
            .collect();
        let (planned, mut others): (Vec<_>, Vec<_>) = pending
            .into_iter()
            .partition(|pod| keys.contains(&(&pod.namespace, &pod.name)));
        others.retain(|pod| pod.runs_on(node));
        Self { planned, others }
    }

    fn pods(&self) -> impl Iterator<Item = &Arc<Cached<Pod>>> {
        self.planned.iter().chain(&self.others)
    }

    /// Whether it matters which of the pods the node gets.
    fn is_contested(&self) -> bool {
        !self.others.is_empty()
            && self
                .planned
                .first()
                .is_some_and(|first| !self.pods().all(|pod| pod.is_like(first)))
    }
}

/// Returns false if the cluster refuses it, as an admission policy may.
async fn nominate(pod: &Pod, node: &str, cx: &Context) -> Result<bool> {
    // The tests fail if the pod has been bound meanwhile, or nominated by a preemption.
    let patch = json!([
        {"op": "test", "path": "/status/nominatedNodeName", "value": null},
        {"op": "test", "path": "/spec/nodeName", "value": null},
        {"op": "add", "path": "/status/nominatedNodeName", "value": node},
    ]);
    let patch = Patch::Json(serde_json::from_value(patch)?);
    let key = (&pod.namespace, &pod.name);
    match cx.patch_status::<core::Pod>(key, patch).await {
        Ok(_) => Ok(true),
        // No answer, whatever it is, may keep the node closed.
        Err(error) if error.code().is_some() => Ok(false),
        Err(error) => Err(error.into()),
    }
}
