//! Keeps the `maxUnavailable` of a Deployment under [`Placement::required`](super::Placement::required)
//! as low as lets its rollouts finish.
//!
//! No fixed number does that: with less than the replicas that lack a node a rollout deadlocks, and
//! with more it takes pods down for nothing. Between rollouts the number follows those replicas. In
//! a rollout it stays, unless the rollout is blocked. It is read back from the Deployment, so a crash
//! loses only a timer.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{Deployment, RollingUpdateDeployment};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use seaworthy_readiness::{Class, Member, Policy, Reason, Verdict, Workload, judge, members};
use serde_json::Value;
use tokio::time::Instant;

use super::placement::all_but_one;
use crate::api::marks::{FOLLOWS_NODES, MADE_ROOM};
use crate::api::{Kind, ObjectKey, Result};
use crate::children::Children;

/// How long a rollout must be blocked before a pod goes for it. The scheduler can take 10 s to try a
/// pod again.
const BLOCKED_DELAY: Duration = Duration::from_secs(15);

/// Since when a rollout has been blocked, without any progress.
pub(crate) struct Blocked {
    since: Instant,
    /// The Deployment's generation, and its available new pods.
    progress: (Option<i64>, u32),
}

/// What is stored in the Deployment.
#[derive(Clone, Copy)]
struct Floor {
    /// How many pods stay available.
    pods: u32,
    /// If that has been lowered for the present rollout: how many new pods were available then.
    lowered_at: Option<u32>,
}

impl Children {
    /// Sets `maxUnavailable`, if the placement has asked for that and the author has not set another.
    pub(crate) async fn set_max_unavailable(&self, wanted: &mut Deployment) -> Result {
        let annotations = wanted.metadata.annotations.as_mut();
        let is_asked = annotations.is_some_and(|all| all.remove(FOLLOWS_NODES).is_some());
        let replicas = wanted.spec.as_ref().and_then(|spec| spec.replicas);
        let is_as_placed = |rolling: &mut RollingUpdateDeployment| {
            rolling.max_unavailable == Some(all_but_one(replicas))
        };
        if !is_asked || !rolling_update(wanted).is_some_and(is_as_placed) {
            return Ok(());
        }
        let kind = Kind::of::<Deployment>();
        let key = self.pass.owner.child_key(
            &kind,
            wanted.metadata.namespace.as_deref(),
            wanted.metadata.name.as_deref(),
            &self.pass.client().install.namespace,
        );
        let mut max_unavailable = IntOrString::Int(0);
        let entry = self.find_cached(&kind, &key);
        if let Some(mut live) = entry.and_then(|(_, entry)| entry.stored()) {
            // The items of a list come without their kind.
            live["apiVersion"] = "apps/v1".into();
            live["kind"] = "Deployment".into();
            let floor = self.next_floor(&key, &live).await?;
            max_unavailable = floor.max_unavailable(replicas, replicas_of(&live));
            if let Some(new_pods) = floor.lowered_at {
                let annotations = wanted.annotations_mut();
                annotations.insert(MADE_ROOM.to_owned(), new_pods.to_string());
            }
        }
        if let Some(rolling) = rolling_update(wanted) {
            rolling.max_unavailable = Some(max_unavailable);
        }
        Ok(())
    }

    async fn next_floor(&self, key: &ObjectKey, live: &Value) -> Result<Floor> {
        let workload = Workload::from_json(live)?;
        let (revisions, pods) = self.pass.members_of_deployment(key, live).await?;
        let revisions = || revisions.iter().map(|revision| &*revision.0);
        let pods = || pods.iter().map(|pod| &pod.0);
        let now = Timestamp::now();
        let policy = Policy::at_least(1);
        let verdict = judge(&workload, revisions(), pods(), &policy, now, None);
        let mut members = members(&workload, revisions(), pods(), now);
        members.retain(|pod| !matches!(pod.class(), Class::Finished | Class::Terminating));

        let floor = Floor::of(live);
        let earlier = self.memory.lock().blocked_rollouts.remove(key);
        if members.iter().all(Member::is_up_to_date) {
            return Ok(floor.between_rollouts(&verdict, &members));
        }
        if let Some(change) = verdict.next_change() {
            let delay = change.duration_since(now).unsigned_abs();
            self.pass.requeue_after(delay);
        }
        let Some((lowered, delay)) = floor.to_unblock(&verdict, &members) else {
            return Ok(floor);
        };
        let progress = (workload.generation(), verdict.available());
        let earlier = earlier.filter(|earlier| earlier.progress == progress);
        let since = earlier.map_or_else(Instant::now, |earlier| earlier.since);
        let blocked = Blocked { since, progress };
        let mut memory = self.memory.lock();
        memory.blocked_rollouts.insert(key.clone(), blocked);
        if since.elapsed() >= delay {
            return Ok(lowered);
        }
        self.pass
            .requeue_after(delay.saturating_sub(since.elapsed()));
        Ok(floor)
    }
}

impl Floor {
    fn of(live: &Value) -> Self {
        let replicas = replicas_of(live);
        let stored = &live["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"];
        let percent = || stored.as_str()?.strip_suffix('%')?.parse::<u64>().ok();
        let count = stored
            .as_u64()
            .or_else(|| Some(percent()? * u64::from(replicas) / 100));
        let count = u32::try_from(count.unwrap_or(0)).unwrap_or(u32::MAX);
        let made_room = live["metadata"]["annotations"][MADE_ROOM].as_str();
        Self {
            pods: replicas.saturating_sub(count),
            lowered_at: made_room.and_then(|count| count.parse().ok()),
        }
    }

    /// The replicas that have a node. While pods are still on their way, the floor only rises.
    fn between_rollouts(self, verdict: &Verdict, members: &[Member]) -> Self {
        let with_node = verdict.desired().saturating_sub(verdict.unschedulable());
        let pods = match verdict.reason() {
            Reason::Unschedulable | Reason::BelowFloor => placed(members),
            _ => self.pods.max(with_node),
        };
        let lowered_at = None;
        Self { pods, lowered_at }
    }

    /// The floor that lets a blocked rollout go on, and for how long it must have been blocked.
    fn to_unblock(self, verdict: &Verdict, members: &[Member]) -> Option<(Self, Duration)> {
        let new_template_runs = verdict.available() > 0;
        // So a template that fits too few nodes, or that is refused, costs one pod.
        let has_helped = |new_pods| new_template_runs && new_pods != verdict.available();
        let may_lower = match verdict.reason() {
            Reason::RolloutBlocked => self.lowered_at.is_none_or(has_helped),
            Reason::CreateRefused => self.lowered_at.is_none(),
            _ => false,
        };
        let placed = placed(members);
        let nodes: HashSet<_> = members.iter().filter_map(Member::node).collect();
        let nodes = u32::try_from(nodes.len()).unwrap_or(u32::MAX);
        // Of the pods that share a node, only one can stay in any case.
        let (pods, delay) = if new_template_runs && nodes < placed {
            (nodes, Duration::ZERO)
        } else {
            (placed.saturating_sub(1).max(1), BLOCKED_DELAY)
        };
        let lowered_at = Some(verdict.available());
        (may_lower && pods < self.pods).then_some((Self { pods, lowered_at }, delay))
    }

    /// Without `wanted` replicas it is a percentage, which leaves a pod whatever an autoscaler does.
    fn max_unavailable(self, wanted: Option<i32>, live: u32) -> IntOrString {
        let replicas = wanted.map_or(live, i32::unsigned_abs);
        let count = replicas.saturating_sub(self.pods.max(1));
        if wanted.is_none() && count > 0 && replicas <= 100 {
            // Kubernetes rounds it down.
            IntOrString::String(format!("{}%", (100 * count).div_ceil(replicas)))
        } else {
            IntOrString::Int(i32::try_from(count).unwrap_or(i32::MAX))
        }
    }
}

fn placed(members: &[Member]) -> u32 {
    let count = members.iter().filter_map(Member::node).count();
    u32::try_from(count).unwrap_or(u32::MAX)
}

fn replicas_of(live: &Value) -> u32 {
    let replicas = live["spec"]["replicas"].as_u64().unwrap_or(1);
    u32::try_from(replicas).unwrap_or(u32::MAX)
}

fn rolling_update(deployment: &mut Deployment) -> Option<&mut RollingUpdateDeployment> {
    let strategy = deployment.spec.as_mut()?.strategy.as_mut()?;
    strategy.rolling_update.as_mut()
}
