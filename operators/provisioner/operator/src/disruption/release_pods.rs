//! Steers the pods of the draining nodes to their places: taints the nodes that kube-scheduler is
//! to avoid, and then tells each drain whose turn it is.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use futures::{StreamExt, stream};
use seaworthy::jiff::Timestamp;
use seaworthy::k8s_openapi::api::core::v1::Node;
use seaworthy::kube::Resource;
use seaworthy::kube::api::Patch;
use seaworthy::prelude::*;
use seaworthy::{Cluster, Error};
use seaworthy_planner::model;
use serde_json::{Value, json};

use super::departures::{Departures, Drain};
use super::task::Pass;
use crate::api::{AVOID, NodeClaim, avoid_taint, later};
use crate::cloud::Cloud;
use crate::state::{NodeView, ReleasedPods, StateNode};

/// How long kube-scheduler is given to see a taint before a pod is evicted.
const STEERING_DELAY: Duration = Duration::from_secs(1);
/// How long after the last drain a node that is due to go keeps the taint. The next move is likely
/// to need it again.
const TAINT_LINGER: Duration = Duration::from_secs(30);
const CONCURRENT_WRITES: usize = 16;

impl<C: Cloud> Pass<'_, C> {
    pub(super) async fn release_pods(&mut self) -> Result {
        let state = self.state;
        let eligibility = self.eligibility;
        let mut drains = Vec::new();
        for StateNode { node, claim } in &state.nodes {
            if let Some(claim) = claim.as_deref()
                && claim.is_terminating()
                && claim.spec.node.node_class_ref.is::<C::Class>()
            {
                drains.push(Drain { node, claim });
            }
        }
        let departures = Departures::new(&drains, state, eligibility);
        self.publish(&departures);
        let order = &mut self.history.eviction_order;
        let mut choice = order.choose(&departures, eligibility.pod_budgets(), state.now);
        let drainer = self.drainer;
        let is_ending_a_turn =
            order.defer_new_turns(&mut choice, &departures, |pod| drainer.is_evicting(pod));

        let mut steering = self.avoid_nodes_due_to_go(!departures.pods.is_empty());
        let of_turn = choice.steering.iter();
        steering.extend(of_turn.map(|(node, avoid)| (&*node.name, *avoid)));
        if departures.has_tied_pods() {
            // Such a node may be opened to all pods before the next pass.
            let views = state.objects.node_views.iter();
            let reserved = views.filter(|view| view.has_taint(model::Taint::RESERVED));
            steering.extend(reserved.map(|view| (&*view.node.name, true)));
        }
        // A taint that makes no difference to this turn stays, as the next may need it.
        let default = choice.steering.is_empty().then_some(false);
        if is_ending_a_turn {
            self.wake_at(later(state.now, STEERING_DELAY));
        } else if !self.steer(&steering, default).await {
            self.wake_at(later(state.now, STEERING_DELAY / 2));
            return Ok(());
        }
        let start = self.history.steered_at.map(|at| later(at, STEERING_DELAY));
        let start = start.map_or(state.now, |start| start.max(state.now));
        let order = &mut self.history.eviction_order;
        order.commit(&choice, &departures, start);
        let timeouts = choice.timeouts.iter().chain(state.held.values()).copied();
        for timeout in timeouts.chain(state.objects.expected.next_timeout) {
            self.wake_at(timeout);
        }
        let mut patches = Vec::new();
        for drain in drains {
            let patch = self.release_patch(drain, &departures);
            patches.extend(patch.map(|patch| (drain.claim, patch)));
        }
        patch_claims(patches, self.cluster).await
    }

    /// Tells the other tasks and controllers which pods are on the move.
    fn publish(&mut self, departures: &Departures) {
        let mut successors = self.provisioner.successors.lock();
        successors.places = departures.places.clone();
        let has_tied_pods = departures.has_tied_pods();
        if has_tied_pods && !successors.has_tied_pods {
            // From now on nodes open with the taint. One that is opening already must be seen first.
            self.history.steered_at = Some(Timestamp::now());
        }
        successors.has_tied_pods = has_tied_pods;
    }

    /// The nodes that are due to go, for as long as pods are being moved.
    fn avoid_nodes_due_to_go<'n>(&mut self, is_draining: bool) -> HashMap<&'n str, bool>
    where
        Self: 'n,
    {
        let eligibility = self.eligibility;
        let mut members = eligibility.members().iter();
        if is_draining || members.any(|member| member.is_leaving()) {
            self.history.moving_at = Some(self.state.now);
        }
        let due = eligibility.due_to_go();
        let end = self.history.moving_at.map(|at| later(at, TAINT_LINGER));
        if due.is_empty() || end.is_none_or(|end| self.is_past(end)) {
            return HashMap::new();
        }
        due.iter()
            .map(|member| (&*member.node.name, true))
            .collect()
    }

    /// Sets or removes the taint. Returns false if a Node had changed, so that it must try again.
    async fn steer(&mut self, steering: &HashMap<&str, bool>, default: Option<bool>) -> bool {
        let mut writes = Vec::new();
        for view in &self.state.objects.node_views {
            let avoid = steering.get(&*view.node.name).copied().or(default);
            if let Some(avoid) = avoid
                && needs_change::<C>(view, avoid)
            {
                writes.push(set_taint::<C>(view, avoid, self.cluster));
            }
        }
        let outcomes = stream::iter(writes).buffer_unordered(CONCURRENT_WRITES);
        let mut is_done = true;
        for outcome in outcomes.collect::<Vec<_>>().await {
            match outcome {
                Ok(()) => self.history.steered_at = Some(Timestamp::now()),
                Err(error) if error.code() == Some(404) => {}
                Err(error) if error.code() == Some(409) => is_done = false,
                // A policy that forbids the taint must not stop every drain.
                Err(error) => seaworthy::tracing::warn!(%error, "cannot set the taint {AVOID}"),
            }
        }
        is_done
    }

    /// The patch that lists the drain's pods whose turn has come, unless it lists them already.
    fn release_patch(&mut self, drain: Drain, departures: &Departures) -> Option<Value> {
        let stored = ReleasedPods::of(drain.claim);
        let mut released = BTreeSet::new();
        let mut is_stale = false;
        for departure in &departures.pods {
            let pod = departure.mover.pod;
            if pod.node.as_ref() == Some(&drain.node.name) && stored.orders(pod) {
                let start = self.history.eviction_order.turn_of(pod);
                let has_turn = start.is_some_and(|start| self.is_past(start));
                released.extend(has_turn.then_some(&*pod.uid));
                is_stale |= has_turn == stored.blocker(pod).is_some();
            }
        }
        is_stale.then(|| drain.claim.released_pods_patch(&released))
    }
}

/// Takes the taint off every Node, once there is no claim left.
pub(super) async fn stop_steering<C: Cloud>(cluster: &Cluster) -> Result {
    for view in cluster.list::<NodeView>()? {
        if needs_change::<C>(&view, false) {
            match set_taint::<C>(&view, false, cluster).await {
                Err(error) if error.code() != Some(404) => return Err(error.into()),
                _ => {}
            }
        }
    }
    Ok(())
}

/// Merges each patch into its claim, unless that has gone.
pub(super) async fn patch_claims(patches: Vec<(&NodeClaim, Value)>, cluster: &Cluster) -> Result {
    let mut writes = Vec::new();
    for (claim, patch) in patches {
        let name = claim.name_any();
        writes.push(async move { cluster.patch::<NodeClaim>(&name, Patch::Merge(patch)).await });
    }
    let outcomes = stream::iter(writes).buffer_unordered(CONCURRENT_WRITES);
    for outcome in outcomes.collect::<Vec<_>>().await {
        match outcome {
            Err(error) if error.code() != Some(404) => return Err(error.into()),
            _ => {}
        }
    }
    Ok(())
}

/// The taint of another cloud's provisioner stays.
fn needs_change<C: Cloud>(view: &NodeView, avoid: bool) -> bool {
    match view.taints.iter().find(|taint| taint.key == AVOID) {
        Some(taint) => !avoid && taint.value.as_deref() == Some(&*C::Class::kind(&())),
        None => avoid,
    }
}

async fn set_taint<C: Cloud>(view: &NodeView, avoid: bool, cluster: &Cluster) -> Result<(), Error> {
    let mut taints = view.taints_without(AVOID);
    taints.extend(avoid.then(|| avoid_taint(&C::Class::kind(&()))));
    let patch =
        json!({"metadata": {"resourceVersion": view.version.0}, "spec": {"taints": taints}});
    let patched = cluster.patch::<Node>(&view.node.name, Patch::Merge(patch));
    patched.await.map(drop)
}
