//! Decides when to act on a plan: at once for a lone pod, and only when it is complete for a burst.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use seaworthy::{Cluster, Result};
use seaworthy_planner::model::{Owner, Pod};

use super::scale;
use crate::api::real_time;
use crate::state::Cached;

/// A batch closes this long after its last pod.
const IDLE_TIMEOUT: Duration = Duration::from_millis(100);
/// The same, while kube-scheduler has pods to try. Its verdicts reach a busy watch in batches, up to
/// 100 ms apart.
const BURST_IDLE_TIMEOUT: Duration = Duration::from_millis(300);
/// An owner that lacks pods and has made none for this long is stuck, for instance on a quota.
const STALLED_OWNER_TIMEOUT: Duration = Duration::from_secs(3);
/// No pod waits longer than this for others.
const BATCH_TIMEOUT: Duration = Duration::from_secs(10);

/// When each pod was first seen to need a node, by UID.
#[derive(Default)]
pub(super) struct Batcher(HashMap<String, Instant>);

impl Batcher {
    pub(super) fn update<'p>(&mut self, pending: impl Iterator<Item = &'p Pod>, now: Instant) {
        let known = std::mem::take(&mut self.0);
        for pod in pending.filter(|pod| pod.unschedulable || pod.node.is_some()) {
            let arrival = known.get(&pod.uid).copied().unwrap_or(now);
            self.0.insert(pod.uid.clone(), arrival);
        }
    }

    pub(super) fn has_arrival_after(&self, instant: Instant) -> bool {
        self.0.values().any(|arrival| *arrival > instant)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How much longer to wait before acting for `pods`. Pods that no node can be found for are not
    /// among them, so a flood of those delays nobody.
    pub(super) fn batch_delay(
        &self,
        pods: &[&Pod],
        cluster: &Cluster,
        now: Instant,
    ) -> Result<Option<Duration>> {
        let mut first = now;
        let mut latest_by_owner = HashMap::new();
        for pod in pods {
            let arrival = self.0.get(&pod.uid).copied().unwrap_or(now);
            first = first.min(arrival);
            let owner = pod.owner.as_ref().map(|owner| (&pod.namespace, owner));
            let latest = latest_by_owner.entry(owner).or_insert(arrival);
            *latest = arrival.max(*latest);
        }
        let is_unjudged = |pod: &Cached<Pod>| !pod.unschedulable && !pod.is_gated();
        let pending = cluster.find::<Cached<Pod>>(crate::state::PENDING)?;
        let is_burst = pending.iter().any(|pod| is_unjudged(pod));
        let mut until = now;
        for (owner, latest) in latest_by_owner {
            let timeout = match owner {
                Some((namespace, owner)) if is_creating(namespace, owner, cluster)? => {
                    STALLED_OWNER_TIMEOUT
                }
                _ if is_burst => BURST_IDLE_TIMEOUT,
                _ => IDLE_TIMEOUT,
            };
            until = until.max(latest + timeout);
        }
        until = until.min(first + real_time(BATCH_TIMEOUT));
        Ok((now < until).then(|| until - now))
    }
}

/// Whether more pods of this owner are about to be found unschedulable.
fn is_creating(namespace: &str, owner: &Owner, cluster: &Cluster) -> Result<bool> {
    let wanted = scale::wanted_by(namespace, owner, cluster)?;
    let mut siblings = cluster.find::<Cached<Pod>>(&owner.uid)?;
    siblings.retain(|pod| !pod.terminating && !pod.finished);
    let unjudged = siblings
        .iter()
        .any(|pod| pod.is_pending() && !pod.unschedulable && !pod.is_gated());
    Ok(unjudged || wanted.is_some_and(|wanted| wanted.at_once > siblings.len()))
}
