//! From a snapshot to a plan.

mod alternatives;
mod assign;
mod attempts;
mod class;
mod cluster;
mod demand;
mod explain;
mod lures;
mod quotas;
mod search;
mod storage;
mod surplus;
mod verdict;
mod world;

use crate::{Placement, Plan, Refusal, Snapshot, Unplaced};
use attempts::Outcome;
use cluster::Cluster;
use demand::Demand;
use storage::Storage;
pub use surplus::surplus_pods;
use world::World;

/// Finds a node for each pending pod of `snapshot`, at the least price that it can, or says why there is none.
pub fn plan<'a>(snapshot: &Snapshot<'a>) -> Plan<'a> {
    let cluster = Cluster::new(snapshot);
    let mut placed = vec![Vec::new(); cluster.nodes.len()];
    cluster.preemptors.iter().for_each(|&(pod, node)| placed[node].push(pod));
    let mut plan = Plan::default();
    if !cluster.pending.is_empty() {
        let mut storage = Storage::new(snapshot);
        let attached = cluster
            .residents
            .iter()
            .map(|it| it.iter().flat_map(|pod| storage.mount(pod).attachments).collect());
        let attached = attached.collect();
        let mounts = storage.mount_all(&cluster.pending);
        let demand = Demand::new(&cluster, &mounts);
        let mut world = World::new(snapshot, &cluster, &demand, &mounts, attached);
        let mut outcome = attempts::solve(&mut world);

        let pods = |indices: &[usize]| indices.iter().map(|&pod| cluster.pending[pod]).collect::<Vec<_>>();
        for (group, members) in outcome.state.waiting.iter().enumerate().filter(|(_, it)| !it.is_empty()) {
            let refusals = explain::refusals(&mut world, &outcome, group).into_iter();
            let named = |(pool, reason): (Option<usize>, _)| Refusal {
                pool: pool.map(|it| &*cluster.pools[it].name),
                reason,
            };
            let mut members = Vec::from(members.clone());
            members.sort_unstable();
            plan.unplaced.push(Unplaced { pods: pods(&members), refusals: refusals.map(named).collect() });
        }
        for (members, reason) in &demand.refused {
            let refusals = vec![Refusal { pool: None, reason: reason.clone() }];
            plan.unplaced.push(Unplaced { pods: pods(members), refusals });
        }
        placed
            .iter_mut()
            .zip(&outcome.state.hosts)
            .for_each(|(placed, host)| placed.extend(pods(&host.pods)));
        plan.new_nodes = alternatives::new_nodes(&cluster, &mut world.offers, &mut outcome);
    }
    let placements = cluster.nodes.iter().zip(placed).filter(|(_, pods)| !pods.is_empty());
    plan.placements = placements.map(|(node, pods)| Placement { node, pods }).collect();
    plan
}
