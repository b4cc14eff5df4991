//! From a snapshot to a plan.

mod alternatives;
mod assign;
mod class;
mod cluster;
mod demand;
mod explain;
mod search;
mod storage;
mod world;

use rustc_hash::FxHashMap;

use crate::offers::Allowance;
use crate::pack::{Bin, pack};
use crate::{Placement, Plan, Refusal, Snapshot, Unplaced};
use assign::{Assignment, Quotas, Ticket};
use cluster::Cluster;
use demand::Demand;
use storage::Storage;
use world::World;

/// After this many attempts, pods that still overrun a limit are given up at once, not a few at a time.
const PATIENCE: usize = 16;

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
        let mounts: Vec<_> = cluster.pending.iter().map(|pod| storage.mount(pod)).collect();
        let demand = Demand::new(&cluster, &mounts);
        let mut world = World::new(snapshot, &cluster, &demand, &mounts, attached);
        let mut outcome = solve(&mut world);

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
        plan.new_nodes = alternatives::new_nodes(&cluster, &world.offers, &mut outcome);
    }
    let placements = cluster.nodes.iter().zip(placed).filter(|(_, pods)| !pods.is_empty());
    plan.placements = placements.map(|(node, pods)| Placement { node, pods }).collect();
    plan
}

struct Outcome<'a> {
    state: Assignment<'a>,
    /// Each bin, with the pods of each of its copies.
    bins: Vec<(Bin, Vec<Vec<usize>>)>,
    allowance: Allowance,
}

/// Assigns and packs. Packing leaves pods over only when a limit is reached. If their places mattered to other
/// pods, or they have preferences to give up, it all starts again with fewer of them.
fn solve<'a>(world: &mut World<'a>) -> Outcome<'a> {
    let mut quotas = Quotas::default();
    for attempt in 1.. {
        let mut state = Assignment::new(world, quotas.clone());
        let (counts, mut allowance): (Vec<_>, _) =
            (state.units.iter().map(|units| units.len() as u32).collect(), world.allowance.clone());
        let (mut bins, mut packed) = (Vec::new(), Vec::new());
        for bin in pack(&mut world.offers, &state.items, counts, &mut allowance) {
            let copy = |_| {
                let start = packed.len();
                for &(item, count) in &bin.contents {
                    state.units[item].drain(..count as usize).for_each(|unit| packed.extend(unit.pods()));
                }
                packed[start..].iter().map(|(pod, _)| *pod).collect()
            };
            let copies = (0..bin.copies).map(copy).collect();
            bins.push((bin, copies));
        }
        let mut lowered = FxHashMap::default();
        for (pod, ticket) in state.units.iter().flatten().flat_map(assign::Unit::pods) {
            state.waiting[ticket.group].push_back(pod);
            if is_entangled(world, ticket) {
                lowered.insert(ticket, 0);
            }
        }
        if lowered.is_empty() {
            return Outcome { state, bins, allowance };
        }
        for (_, ticket) in packed.into_iter().filter(|_| attempt < PATIENCE) {
            lowered.entry(ticket).and_modify(|quota| *quota += 1);
        }
        quotas.extend(lowered);
    }
    unreachable!("each attempt lowers a quota")
}

fn is_entangled(world: &World, ticket: Ticket) -> bool {
    let class = &world.classes[world.demand.groups[ticket.group].class];
    ticket.kept != 0
        || class.cells.iter().any(|cell| !cell.domains.is_empty())
        || class.presence.host.counted().any(|tally| world.attractors.contains(&tally))
}
