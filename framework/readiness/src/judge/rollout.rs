//! The arithmetic of rollouts that lack nodes: whether one can move, what would free it, and
//! whether the next will deadlock.

use std::collections::HashSet;

use super::{Class, Member, explain, table::ReplicaStatus};
use crate::objects::{Budget, Controller, Deployment, StatefulSet, Strategy};

/// Whether the controller can still create or delete a pod. If so, the rollout is not blocked: the
/// objects were read between two of its steps.
pub(super) fn has_a_step_left(replicas: &ReplicaStatus) -> bool {
    let ReplicaStatus {
        spec,
        classified,
        counts,
        live,
        old,
        ..
    } = *replicas;
    let Budget {
        max_unavailable,
        max_surge,
    } = match spec.strategy {
        Strategy::Rolling(budget) => budget,
        Strategy::Recreate => return old > 0,
        Strategy::OnDelete => return false,
    };
    let can_create = live - old < counts.desired && live < counts.desired.saturating_add(max_surge);
    let must_keep = counts.desired.saturating_sub(max_unavailable);
    match spec.controller {
        _ if old == 0 => false,
        Controller::Deployment(_) => {
            classified.target.is_none() || can_create || old + counts.available > must_keep
        }
        Controller::DaemonSet(_) => {
            let available = || {
                classified
                    .live()
                    .filter(|member| member.class == Class::Available)
            };
            let renewed: HashSet<_> = available()
                .filter(|member| !member.old)
                .map(Member::node)
                .collect();
            let is_spent = |member: &Member| {
                member.class != Class::Available || renewed.contains(&member.node())
            };
            can_create
                || classified
                    .live()
                    .any(|member| member.old && is_spent(member))
                || (max_surge == 0 && counts.available_of_any_revision > must_keep)
        }
        // Under OrderedReady it updates nothing until every pod is ready.
        Controller::StatefulSet(ref set) => {
            let mut live = classified.live();
            !set.ordered
                && counts.available_of_any_revision > must_keep
                && live.any(|member| member.old && member.class == Class::Available)
        }
        Controller::ReplicaSet => false,
    }
}

/// What would let a blocked rollout finish.
pub(super) fn remedy(replicas: &ReplicaStatus) -> String {
    let remedy = match (&replicas.spec.controller, replicas.spec.strategy) {
        (Controller::StatefulSet(set), _) => return stateful_remedy(replicas, set),
        (Controller::Deployment(deployment), Strategy::Rolling(budget)) => {
            deployment_remedy(replicas, deployment, budget)
        }
        (Controller::DaemonSet(_), Strategy::Rolling(_)) => {
            format!(
                "{} and maxSurge to 0, or make room on the node",
                set_to(replicas, to_free_a_node(replicas))
            )
        }
        _ => {
            return "No pod of the new template has run: make room for it, or fix the template."
                .to_owned();
        }
    };
    if is_unproven(replicas) {
        format!("{UNPROVEN} If old pods hold the room that it needs, {remedy}.")
    } else {
        format!("To let the rollout finish, {remedy}.")
    }
}

/// A warning for a tolerated workload whose strategy cannot replace its pods.
pub(super) fn deadlock_ahead(replicas: &ReplicaStatus) -> Option<String> {
    let Strategy::Rolling(Budget {
        max_unavailable,
        max_surge,
    }) = replicas.spec.strategy
    else {
        return None;
    };
    let unplaced = unplaced(replicas);
    let plain = || set_to(replicas, to_free_a_node(replicas));
    let advice = match &replicas.spec.controller {
        Controller::StatefulSet(set) if !set.ordered && max_unavailable > unplaced => None,
        Controller::StatefulSet(_) => {
            return Some(format!(
                "The next rollout will deadlock: a StatefulSet's update stops at a pod that has no node. \
                 Add a node first, or scale to {} for the update.",
                replicas.counts.available
            ));
        }
        _ if max_unavailable > unplaced => None,
        Controller::Deployment(_) if !is_held_by_spreading(replicas) => Some(plain()),
        Controller::Deployment(deployment) if deployment.spreads_per_revision => {
            (max_unavailable < unplaced).then(|| set_to(replicas, unplaced))
        }
        Controller::Deployment(_) => {
            Some(format!("{}; {}", plain(), per_revision_advice(replicas)))
        }
        Controller::DaemonSet(_) => (max_surge == 0).then(|| {
            format!(
                "{}, or use maxSurge if nodes have room for a second pod",
                plain()
            )
        }),
        Controller::ReplicaSet => None,
    }?;
    Some(format!(
        "The next rollout will deadlock: maxUnavailable comes to {max_unavailable}, with {unplaced} of {} \
         pods unschedulable. To let it finish, {advice}.",
        replicas.counts.desired
    ))
}

const UNPROVEN: &str =
    "No pod of the new template has run: if it fits no node, fix it or roll back.";

/// The last old pod goes only if, without it, no more than maxUnavailable replicas are unavailable.
fn deployment_remedy(replicas: &ReplicaStatus, deployment: &Deployment, budget: Budget) -> String {
    let counts = replicas.counts;
    let spreading = is_held_by_spreading(replicas);
    let old_pods_hold_nodes = replicas
        .classified
        .live()
        .any(|member| member.old && member.node().is_some());
    let shares_nodes = spreading && deployment.spreads_per_revision && counts.available > 0;
    let needed = if old_pods_hold_nodes && !shares_nodes {
        to_free_a_node(replicas)
    } else {
        counts.desired.saturating_sub(counts.available)
    };
    let mut remedy = set_to(replicas, needed);
    if budget.max_unavailable > 0 && unplaced(replicas) > 0 {
        remedy.push_str(", or ask for fewer replicas");
    }
    remedy.push_str(", or add nodes");
    if spreading && !deployment.spreads_per_revision {
        remedy = format!("{remedy}; {}", per_revision_advice(replicas));
    }
    remedy
}

/// The key does not help the rollout that adds it, since the old pods' own rule still repels the
/// new ones.
fn per_revision_advice(replicas: &ReplicaStatus) -> String {
    format!(
        "with matchLabelKeys: [pod-template-hash] in the rule, the rollouts after that one need only {}",
        unplaced(replicas)
    )
}

fn stateful_remedy(replicas: &ReplicaStatus, set: &StatefulSet) -> String {
    let abandoned =
        |member: &&Member| member.old && member.pod.revision_hash != set.current_revision;
    let stuck: Vec<_> = replicas
        .classified
        .of(Class::Unschedulable)
        .into_iter()
        .filter(abandoned)
        .collect();
    if !stuck.is_empty() {
        return format!(
            "A StatefulSet does not replace a Pending pod of an abandoned template: delete {}.",
            explain::names(&stuck)
        );
    }
    let remedy = match replicas.counts.available_of_any_revision {
        0 => "delete the Pending pod once the template is right".to_owned(),
        fit => format!("add a node, or scale to {fit} and back after the update"),
    };
    if !replicas.has_witness() && is_unproven(replicas) {
        format!("{UNPROVEN} Then delete the Pending pod. If nodes are short, {remedy}.")
    } else if replicas.spec.strategy == Strategy::OnDelete {
        "Under OnDelete, to replace another pod makes it unavailable too: add a node first."
            .to_owned()
    } else {
        format!("A StatefulSet's update stops at a pod that has no node: {remedy}.")
    }
}

/// The replicas for which the cluster has no room, whichever revision fills the others.
fn unplaced(replicas: &ReplicaStatus) -> u32 {
    replicas
        .counts
        .desired
        .saturating_sub(replicas.counts.available_of_any_revision - doubled_up(replicas))
}

/// The old pods that share a node with another, under a rule that now forbids it. Together they
/// free only one place.
fn doubled_up(replicas: &ReplicaStatus) -> u32 {
    let on_shared_nodes = |old: bool| {
        let mut nodes = HashSet::new();
        let pods = replicas.classified.live();
        pods.filter(|member| member.class == Class::Available && member.old == old)
            .filter(|member| !nodes.insert(member.node()))
            .count()
    };
    if !scheduler_mentions(replicas, "anti-affinity") || on_shared_nodes(false) > 0 {
        return 0;
    }
    u32::try_from(on_shared_nodes(true)).unwrap_or(0)
}

/// The least maxUnavailable that lets the controller stop a running pod before its replacement
/// runs.
fn to_free_a_node(replicas: &ReplicaStatus) -> u32 {
    unplaced(replicas)
        .saturating_add(1)
        .min(replicas.counts.desired)
}

fn set_to(replicas: &ReplicaStatus, max_unavailable: u32) -> String {
    let gap = if max_unavailable >= replicas.counts.desired {
        " (no pod serves for a moment)"
    } else {
        ""
    };
    format!("set maxUnavailable to {max_unavailable}{gap}")
}

/// Nothing shows that the new template fits any node, so removing old pods might only lose
/// capacity.
fn is_unproven(replicas: &ReplicaStatus) -> bool {
    let runs = replicas
        .classified
        .live()
        .any(|member| member.newest && member.class == Class::Available);
    !runs && !is_held_by_spreading(replicas) && !scheduler_mentions(replicas, "free ports")
}

fn is_held_by_spreading(replicas: &ReplicaStatus) -> bool {
    scheduler_mentions(replicas, "anti-affinity") || scheduler_mentions(replicas, "topology spread")
}

fn scheduler_mentions(replicas: &ReplicaStatus, words: &str) -> bool {
    replicas
        .classified
        .live()
        .any(|member| member.class == Class::Unschedulable && member.cause().contains(words))
}
