//! The pods that are on their way from a draining node to another, and the node planned for each.

use std::collections::{HashMap, HashSet};

use seaworthy_planner::model::{Node, NodeState, Pod, Resources, Taint};
use seaworthy_planner::{Snapshot, plan};

use super::eligibility::Eligibility;
use super::turn::{Mover, Room, add_pod};
use crate::api::{NodeClaim, Reason};
use crate::state::{ClusterState, ReleasedPods, suspend_moves};

/// A node that is being drained.
#[derive(Clone, Copy)]
pub(super) struct Drain<'a> {
    pub node: &'a Node,
    pub claim: &'a NodeClaim,
}

pub(super) struct Departures<'a> {
    pub pods: Vec<Departure<'a>>,
    pub rooms: Vec<Room<'a>>,
    /// The node of each pod that has one, by `namespace/name`.
    pub places: HashMap<String, String>,
}

pub(super) struct Departure<'a> {
    pub mover: Mover<'a>,
    pub stage: Stage,
    /// Whether it has no node yet, and should stay where it is until it has.
    pub awaits_room: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// It runs until it is released.
    Waiting,
    /// It runs, and has been released.
    Released,
    /// It runs, and its drain does not ask.
    Forced,
    /// It has been evicted, and its successor has no node yet.
    Evicted,
}

/// What a plan says of the pods on the move, by UID.
#[derive(Default)]
struct Places {
    nodes: HashMap<String, String>,
    unplaced: HashSet<String>,
}

impl<'a> Departures<'a> {
    pub(super) fn new(
        drains: &[Drain<'a>],
        state: &'a ClusterState,
        eligibility: &Eligibility,
    ) -> Self {
        let snapshot = state.snapshot();
        let stages = stages(drains, state, &snapshot);
        let mut departures = Self {
            pods: Vec::new(),
            rooms: Vec::new(),
            places: HashMap::new(),
        };
        if stages.is_empty() {
            return departures;
        }
        let due = eligibility.due_to_go();
        let closed = eligibility.closed_to_moves();
        let mut places = Places::of(&closed.apply(&snapshot, &[]));
        if !stages
            .iter()
            .all(|(pod, ..)| places.nodes.contains_key(&pod.uid))
        {
            // This is how the planning task sees it, which launches the nodes that are missing.
            let mut nodes = state.nodes.clone();
            suspend_moves(&mut nodes, |_| true);
            places = Places::of(&state.snapshot_with(&nodes));
        }
        let due = due.iter().map(|member| &*member.node.name).collect();
        departures.rooms = rooms(&snapshot, &places, &due);
        // Such a node is not open yet to pods that were not planned for it.
        let views = state.objects.node_views.iter();
        for view in views.filter(|view| view.has_taint(Taint::RESERVED)) {
            departures
                .rooms
                .retain(|room| room.node.name != view.node.name);
        }

        let rooms = departures.rooms.iter().enumerate();
        let by_name: HashMap<_, _> = rooms.map(|(at, room)| (&room.node.name, at)).collect();
        let sharers = snapshot.pods_by_shared_claim().concat();
        let sharers: HashSet<_> = sharers.iter().map(|pod| &pod.uid).collect();
        for (pod, stage, claim) in stages {
            let node = places.nodes.get(&pod.uid);
            let target = node.and_then(|node| by_name.get(node)).copied();
            let mut companions = target.iter().flat_map(|&at| &departures.rooms[at].planned);
            let is_tied = sharers.contains(&pod.uid)
                || companions.any(|other| {
                    other.uid != pod.uid && (pod.needs_node_of(other) || other.needs_node_of(pod))
                });
            let goes_anyway = places.unplaced.contains(&pod.uid)
                && !claim.is_some_and(|claim| needs_places(claim, state));
            departures.pods.push(Departure {
                mover: Mover {
                    pod,
                    target,
                    is_tied: is_tied && target.is_some(),
                },
                stage,
                awaits_room: target.is_none() && !goes_anyway,
            });
            let place = node.map(|node| (pod.key(), node.clone()));
            departures.places.extend(place);
        }
        departures
    }

    pub(super) fn has_tied_pods(&self) -> bool {
        self.pods.iter().any(|departure| departure.mover.is_tied)
    }
}

impl Places {
    fn of(snapshot: &Snapshot) -> Self {
        let plan = plan(snapshot);
        let mut places = Self::default();
        for placement in &plan.placements {
            for pod in &placement.pods {
                let node = placement.node.name.clone();
                places.nodes.insert(pod.uid.clone(), node);
            }
        }
        let unplaced = plan.unplaced.iter().flat_map(|group| &group.pods);
        places.unplaced = unplaced.map(|pod| pod.uid.clone()).collect();
        places
    }
}

/// Each pod on the move, with the claim of its node if it still runs there.
fn stages<'a>(
    drains: &[Drain<'a>],
    state: &'a ClusterState,
    snapshot: &Snapshot<'a>,
) -> Vec<(&'a Pod, Stage, Option<&'a NodeClaim>)> {
    let expected = &state.objects.expected;
    let by_node: HashMap<_, _> = drains
        .iter()
        .map(|Drain { node, claim }| (&node.name, (*claim, ReleasedPods::of(claim))))
        .collect();
    let awaited = expected.awaited.iter();
    let mut stages = Vec::from_iter(awaited.map(|pod| (pod, Stage::Evicted, None)));
    for &pod in &snapshot.pods {
        if expected.arrived.contains(&pod.uid) {
            stages.push((pod, Stage::Evicted, None));
        } else if let Some((claim, released)) = pod.node.as_ref().and_then(|node| by_node.get(node))
            && pod.is_movable()
            && !pod.terminating
        {
            let stage = match released.blocker(pod) {
                Some(_) => Stage::Waiting,
                None if released.orders(pod) => Stage::Released,
                None => Stage::Forced,
            };
            stages.push((pod, stage, Some(*claim)));
        }
    }
    stages
}

fn rooms<'a>(snapshot: &Snapshot<'a>, places: &Places, due: &HashSet<&str>) -> Vec<Room<'a>> {
    let mut rooms = Vec::new();
    let mut by_name = HashMap::new();
    for &node in &snapshot.nodes {
        if node.state == NodeState::Running {
            by_name.insert(&node.name, rooms.len());
            rooms.push(Room {
                node,
                used: Resources::default(),
                planned: Vec::new(),
                is_due_to_go: due.contains(&*node.name),
            });
        }
    }
    for &pod in &snapshot.pods {
        if pod.finished || pod.is_placeholder() {
            continue;
        }
        if let Some(&at) = places
            .nodes
            .get(&pod.uid)
            .and_then(|node| by_name.get(node))
        {
            rooms[at].planned.push(pod);
        } else if let Some(&at) = pod.node.as_ref().and_then(|node| by_name.get(node)) {
            add_pod(&mut rooms[at].used, pod.requests());
        }
    }
    rooms
}

/// Whether the claim's move was begun on the promise that each pod has a place.
fn needs_places(claim: &NodeClaim, state: &ClusterState) -> bool {
    let pool = claim.pool().and_then(|name| state.objects.pools.get(name));
    claim.reason().is_some_and(Reason::is_voluntary)
        && pool.is_some_and(|pool| pool.source.spec.replicas.is_none())
}
