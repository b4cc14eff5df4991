//! Evicts a node's pods in waves: ordinary pods, ordinary daemons, critical pods, critical daemons.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use seaworthy::jiff::Timestamp;
use seaworthy::k8s_openapi::api::core::v1 as core;
use seaworthy::prelude::*;
use seaworthy_planner::model::{Effect, Pod, Taint};

use crate::api::{DISRUPTED, NodeClaim, Reason, later};
use crate::disruption::{Pdb, PodBudgets, bareness, protection};
use crate::eviction::{self, Answer};
use crate::time_until;
use crate::views::{Machine, Seen, on_node};

/// The priority of `system-cluster-critical`.
const CRITICAL: i32 = 2_000_000_000;
/// How long past its grace period a pod is waited for. A kubelet that is gone never confirms its end.
const OVERDUE: Duration = Duration::from_secs(60);
/// When to ask again after a refusal that no budget foretold, as from an admission webhook.
const RETRY: Duration = Duration::from_secs(5);
/// The most evictions in one pass, which must end in time and should not act on an old view.
const AT_ONCE: usize = 32;

/// Succeeds once no pod is left to wait for.
pub(super) async fn drain(claim: &NodeClaim, machine: &Machine, cx: &mut Context) -> Result {
    let now = Timestamp::now();
    let mut pods = Vec::new();
    for pod in cx.find::<Seen<Pod>>(&on_node(&machine.node.name))? {
        if must_leave(&pod, claim, now, cx).await? {
            pods.push(pod);
        }
    }
    let wave = |pod: &Pod| (pod.priority >= CRITICAL, is_owned_by(pod, "DaemonSet"));
    let Some(current) = pods.iter().map(|pod| wave(pod)).min() else { return Ok(()) };
    // The largest go first, while other nodes have the most room.
    pods.sort_by_key(|pod| Reverse(["cpu", "memory"].map(|name| pod.requests().get(name))));

    let mut sources: Vec<Arc<Pdb>> = Vec::new();
    for namespace in pods.iter().map(|pod| &pod.namespace).collect::<std::collections::BTreeSet<_>>() {
        sources.extend(cx.list_in::<Pdb>(namespace)?);
    }
    let (mut budgets, mut obstacle) = (PodBudgets::new(sources.iter().map(|it| &**it)), None);
    let mut requests = 0;
    for pod in pods.iter().filter(|pod| !pod.terminating) {
        if let Some(deadline) = claim.deadline() {
            // It must start to stop early enough to have all of its own grace period.
            let (left, grace) = (time_until(deadline), Duration::from_secs(pod.grace_seconds.into()));
            if left <= grace && (wave(pod) != current || obstacle_of(pod, claim, now, &budgets).is_some()) {
                eviction::delete(pod, left, cx).await?;
                continue;
            }
            cx.requeue_after(left.saturating_sub(grace).max(Duration::from_secs(1)));
        }
        if wave(pod) != current {
            continue;
        }
        if let Some((text, until)) = obstacle_of(pod, claim, now, &budgets) {
            until.inspect(|until| cx.requeue_after(time_until(*until)));
            obstacle.get_or_insert(text);
        } else if requests < AT_ONCE {
            requests += 1;
            budgets.spend(pod);
            if let Answer::Refused(why) = eviction::evict(pod, cx).await? {
                cx.requeue_after(RETRY);
                obstacle.get_or_insert(format!("the eviction of pod {} was refused: {why}", pod.key()));
                // Each refusal can take seconds.
                requests += AT_ONCE / 4;
            }
        }
    }
    // The message leaves out what changes with each eviction, since every change is a write.
    Err(match obstacle {
        Some(obstacle) => Stop::waiting("DrainBlocked", obstacle),
        None => Stop::waiting("Draining", "its pods are being evicted"),
    })
}

/// What keeps the pod from being evicted now, and when that ends by itself.
fn obstacle_of(
    pod: &Pod,
    claim: &NodeClaim,
    now: Timestamp,
    budgets: &PodBudgets,
) -> Option<(String, Option<Timestamp>)> {
    // Such a pod landed after the last check, and a saving is not worth its loss.
    let bare = || bareness(pod).filter(|_| claim.reason().is_some_and(Reason::is_voluntary));
    let obstacle = protection(pod, now).or_else(bare).or_else(|| budgets.refusal(pod))?;
    Some((obstacle.to_string(), obstacle.until()))
}

async fn must_leave(pod: &Pod, claim: &NodeClaim, now: Timestamp, cx: &mut Context) -> Result<bool> {
    if pod.finished || is_owned_by(pod, "Node") {
        return Ok(false);
    }
    if pod.terminating {
        let due = pod.deletion_time.as_ref().and_then(|it| it.parse().ok()).map(|due| later(due, OVERDUE));
        due.filter(|due| now < *due).inspect(|due| cx.requeue_after(time_until(*due)));
        return Ok(due.is_some_and(|due| now < due));
    }
    if !pod.tolerates(&Taint::new(DISRUPTED, "", Effect::NoSchedule)) || protection(pod, now).is_some() {
        return Ok(true);
    }
    // It may come straight back. A daemon is left alone, and of other pods only those that were here first go.
    if is_owned_by(pod, "DaemonSet") {
        return Ok(false);
    }
    let stored = cx.fetch::<core::Pod>((&pod.namespace, &pod.name)).await?;
    Ok(stored
        .and_then(|it| it.creation_timestamp())
        .is_some_and(|created| Some(created.0) < claim.deleted_at()))
}

fn is_owned_by(pod: &Pod, kind: &str) -> bool {
    pod.owner.as_ref().is_some_and(|owner| owner.kind == kind)
}
