//! Shrinking a cluster: which nodes can go, and what takes their place.
//!
//! A [`Move`] removes some nodes and may launch others. Whether a set of nodes can go is decided by
//! simulation, with the solver that plans for pending pods. `evaluate` compares the prices before
//! and after with the move's own `cost`, and `search` chooses which sets to simulate. Every
//! candidate that stays gets an [`Unconsolidatable`] reason.

mod cost;
mod evaluate;
mod search;
mod unconsolidatable;

use std::collections::BTreeMap;
use std::time::Duration;

pub use unconsolidatable::Unconsolidatable;

use crate::model::{Node, NodeState};
use crate::solve::with_simulator;
use crate::{NewNode, Placement, Price, Snapshot};

/// A node that may be removed, if that saves money.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Candidate<'a> {
    /// The node, which must be in the snapshot.
    pub node: &'a Node,
    /// What it costs.
    pub price: Price,
    /// The disruption cost of removing it, in any unit. An ordinary pod is about 1.
    pub disruption: f64,
    /// What one unit of `disruption` costs, in US dollars.
    pub eviction_usd: f64,
    /// Whether it may go in a move that launches nodes.
    pub replaceable: bool,
    /// What removing it must save, if that is more than the 5% of its price that applies to any
    /// node.
    pub least_saving: Price,
    /// How long the saving from its removal can be expected to last. The move must repay its cost in
    /// that time. `None` is for ever.
    pub lasts: Option<Duration>,
    /// How many instance types the cloud could choose from at its launch, or 0 if that is not known.
    pub listed_types: usize,
}

impl<'a> Candidate<'a> {
    /// A replaceable candidate.
    pub fn new(node: &'a Node, price: Price, disruption: f64) -> Self {
        Self {
            node,
            price,
            disruption,
            eviction_usd: cost::EVICTION_USD,
            replaceable: true,
            least_saving: Price::default(),
            lasts: None,
            listed_types: 0,
        }
    }
}

/// Nodes that go together, and the places of their pods.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Move<'a> {
    /// The nodes that go.
    pub nodes: Vec<&'a Node>,
    /// The nodes to launch first.
    pub new_nodes: Vec<NewNode<'a>>,
    /// The pods that go to nodes that exist or are in flight.
    pub placements: Vec<Placement<'a>>,
}

impl Move<'_> {
    /// What the new nodes cost together.
    pub fn price(&self) -> Price {
        self.new_nodes.iter().map(NewNode::price).sum()
    }

    /// Whether the nodes can be drained now: every place is on a node that runs.
    pub fn is_ready(&self) -> bool {
        self.new_nodes.is_empty()
            && self
                .placements
                .iter()
                .all(|placement| placement.node.state == NodeState::Running)
    }
}

/// The next step toward a cheaper cluster.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Consolidation<'a> {
    /// The move to make, if any saves enough.
    pub best: Option<Move<'a>>,
    /// What it saves.
    pub saving: Price,
    /// Every candidate that is not in it, by name, with the reason.
    pub unconsolidatable: Vec<(&'a Node, Unconsolidatable<'a>)>,
}

/// Finds a move that makes the cluster cheaper, and takes at most the `allowed` number of nodes
/// from each pool.
///
/// A move saves at least 5% of the price of the nodes that go, and still saves if the cloud picks
/// the most expensive alternatives. So moves cannot loop. None launches a node of the instance type
/// and capacity type of one that it removes, or sends a pod to a pool of lower weight. The nodes
/// that go free their share of their pools' limits.
pub fn consolidate<'a>(
    snapshot: &Snapshot<'a>,
    candidates: &[Candidate<'a>],
    allowed: &BTreeMap<String, usize>,
) -> Consolidation<'a> {
    let mut candidates = candidates.to_vec();
    candidates.sort_by_key(|candidate| &candidate.node.name);
    candidates.dedup_by_key(|candidate| &candidate.node.name);
    let (within_budget, over_budget): (Vec<_>, Vec<_>) =
        candidates.into_iter().partition(|candidate| {
            allowed
                .get(pool_of(candidate.node))
                .is_some_and(|count| *count > 0)
        });
    let mut result = Consolidation::default();
    if !within_budget.is_empty() {
        let nodes: Vec<_> = within_budget
            .iter()
            .map(|candidate| candidate.node)
            .collect();
        result = with_simulator(snapshot, &nodes, |simulator| {
            search::best(evaluate::Evaluator::new(simulator, &within_budget), allowed)
        });
    }
    for Candidate { node, .. } in over_budget {
        result
            .unconsolidatable
            .push((node, Unconsolidatable::Budget));
    }
    result.unconsolidatable.sort_by_key(|(node, _)| &node.name);
    result
}

/// Finds places for the pods of exactly these nodes, whatever that costs.
///
/// Pending pods are placed first, and one that has no place anyway is ignored. The room that
/// buffers have is kept. So is each preference that is met where a pod is now, unless no new node
/// would meet it either. A pod goes to a pool of lower weight only if some pod has no other place.
/// Pending pods that wait for a `ReadWriteOnce` claim on one of the nodes join its pods, as many as
/// fit.
///
/// # Errors
///
/// Why the nodes cannot go: [`Unconsolidatable::PodAwaited`], [`Unconsolidatable::PodUnplaceable`]
/// or [`Unconsolidatable::CapacityBuffer`].
pub fn vacate<'a>(
    snapshot: &Snapshot<'a>,
    nodes: &[&'a Node],
) -> Result<Move<'a>, Unconsolidatable<'a>> {
    with_simulator(snapshot, nodes, |mut simulator| {
        simulator.simulate_vacating(nodes)
    })
}

fn pool_of(node: &Node) -> &str {
    node.label(crate::label::NODE_POOL).unwrap_or_default()
}
