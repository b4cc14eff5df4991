//! Launches for all of a PodGroup or for none of it.
//!
//! kube-scheduler binds no pod of a gang until enough have a node, so nodes for a part of it would
//! stand empty. The PodGroup itself is not read: all pods that wait count as needed, unless some of
//! the group run already.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::Pod;
use crate::{Plan, Reason, Refusal, Snapshot, Unplaced};

/// How many gangs are given up one by one, so that the next may have their room. The rest go together.
const MAX_ROUNDS: usize = 8;

/// The namespace and name of a PodGroup.
type GangKey<'a> = (&'a str, &'a str);

/// A gang of which a plan places only a part.
struct PartialGang<'a> {
    key: GangKey<'a>,
    placed: usize,
    /// Why one of the others has no place.
    refusals: Vec<Refusal<'a>>,
    priority: i32,
}

/// Calls `plan` until it places no gang in part.
pub(super) fn plan_whole<'a>(
    snapshot: &Snapshot<'a>,
    plan: fn(&Snapshot<'a>) -> Plan<'a>,
) -> Plan<'a> {
    let mut result = plan(snapshot);
    if result.unplaced.is_empty() {
        return result;
    }
    let running = snapshot.pods.iter();
    let running = running.filter(|pod| pod.node.is_some() && !pod.finished && !pod.terminating);
    let started: BTreeSet<_> = running.filter_map(|pod| gang_of(pod)).collect();
    let mut rest = snapshot.clone();
    let mut given_up = Vec::new();
    loop {
        let mut partial = partial_gangs(&result, &started);
        if partial.is_empty() {
            result.unplaced.extend(given_up);
            return result;
        }
        if given_up.len() < MAX_ROUNDS {
            partial.sort_by_key(|gang| (gang.priority, gang.placed));
            partial.truncate(1);
        }
        for gang in partial {
            let is_member = |pod: &mut &'a Pod| pod.is_pending() && gang_of(pod) == Some(gang.key);
            let mut pods: Vec<_> = rest.pods.extract_if(.., is_member).collect();
            pods.sort_by_key(|pod| &pod.name);
            let (_, name) = gang.key;
            let mut refusals = Refusal::of_pod(Reason::Gang {
                name: name.to_owned(),
                fitting: gang.placed,
                waiting: pods.len(),
            });
            refusals.extend(gang.refusals);
            given_up.push(Unplaced { pods, refusals });
        }
        result = plan(&rest);
    }
}

fn gang_of(pod: &Pod) -> Option<GangKey<'_>> {
    Some((&pod.namespace, pod.rules.pod_group.as_deref()?))
}

fn partial_gangs<'a>(plan: &Plan<'a>, started: &BTreeSet<GangKey>) -> Vec<PartialGang<'a>> {
    let mut gangs = BTreeMap::new();
    for Unplaced { pods, refusals } in &plan.unplaced {
        for &pod in pods.iter().filter(|pod| pod.is_pending()) {
            if let Some(key) = gang_of(pod).filter(|key| !started.contains(key)) {
                gangs.entry(key).or_insert_with(|| PartialGang {
                    key,
                    placed: 0,
                    refusals: refusals.clone(),
                    priority: pod.priority,
                });
            }
        }
    }
    let on_new_nodes = plan.new_nodes.iter().flat_map(|node| &node.pods);
    let on_others = plan.placements.iter().flat_map(|placement| &placement.pods);
    for &pod in on_new_nodes.chain(on_others) {
        if let Some(gang) = gang_of(pod).and_then(|key| gangs.get_mut(&key)) {
            gang.placed += 1;
        }
    }
    gangs.into_values().filter(|gang| gang.placed > 0).collect()
}
