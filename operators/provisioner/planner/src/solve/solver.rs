//! The solver's state: all that stays the same from one attempt at a plan to the next.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::batch::Batch;
use super::class::{Constraints, PodClass, PreferenceMask, open_to};
use super::demand::Demand;
use super::input::Input;
use super::storage::{Attachments, Mounts, VolumeId};
use super::surging::count_surging_pods;
use crate::model::{Node, NodeState};
use crate::options::{
    Amounts, Dimension, LabelReferences, LaunchOptions, OptionSet, RemainingLimits, add,
};
use crate::topology::{DomainCounts, HostRules, Location, Membership, Term, Topology};
use crate::{Reason, Snapshot};

/// A node that exists or is in flight, with what is on it.
#[derive(Clone)]
pub(super) struct ExistingNode<'a> {
    pub free: Amounts,
    pub rules: HostRules,
    pub volumes: FxHashSet<VolumeId<'a>>,
    /// The pending pods that it has been given.
    pub pods: Vec<usize>,
}

pub(super) struct Solver<'a> {
    pub input: &'a Input<'a>,
    pub demand: &'a Demand<'a>,
    /// By pending pod.
    pub mounts: &'a [Mounts<'a>],
    pub options: LaunchOptions<'a>,
    pub topology: Topology<'a>,
    pub classes: Vec<PodClass<'a>>,
    pub daemons: Vec<Membership>,
    /// The counters by node that some pod has affinity to.
    pub affinity_targets: FxHashSet<usize>,
    /// The pods to place. None at first.
    pub batch: Batch,
    pub limits: RemainingLimits,
    pub existing: Vec<Rc<ExistingNode<'a>>>,
    pub counts: DomainCounts,
    /// By class and pool, once it is asked for: the options that the class may use, or why there
    /// are none.
    pub allowed: FxHashMap<(usize, usize), Result<OptionSet, Reason>>,
    constraints: FxHashMap<(usize, PreferenceMask), Rc<Constraints<'a>>>,
}

impl<'a> Solver<'a> {
    /// `attached` lists, by node, the volumes of its pods.
    pub(super) fn new(
        snapshot: &Snapshot<'a>,
        input: &'a Input<'a>,
        demand: &'a Demand<'a>,
        mounts: &'a [Mounts<'a>],
        attached: Vec<Attachments<'a>>,
    ) -> Self {
        let mut references = LabelReferences::default();
        for (pod, volume_topology) in &demand.classes {
            references.add(&pod.rules, &volume_topology.terms);
        }
        let limits = RemainingLimits::new(&input.pools, &input.nodes);
        let mut options = LaunchOptions::new(&input.pools, &references, &limits);
        options.compute_room(&demand.dimensions, &input.daemons);

        let mut topology = Topology::new(&input.nodes, &snapshot.namespaces, &input.shared_claims);
        let class = |(&class, nodes)| {
            PodClass::new(class, nodes, &input.daemons, &mut topology, &mut options)
        };
        let mut classes: Vec<_> = demand
            .classes
            .iter()
            .zip(open_to(&demand.classes, &input.nodes))
            .map(class)
            .collect();
        let daemons: Vec<_> = input
            .daemons
            .iter()
            .map(|pod| (pod, topology.register(pod, &mut options)))
            .collect();
        let mut bound_pods = Vec::new();
        for (node, pods) in input.bound_pods.iter().enumerate() {
            for pod in pods {
                bound_pods.push((node, pod, topology.register(pod, &mut options)));
            }
        }
        let required = (classes.iter().map(|class| &class.required))
            .chain(daemons.iter().map(|(_, terms)| terms))
            .chain(bound_pods.iter().map(|(.., terms)| terms));
        let required = required
            .flatten()
            .flat_map(Term::counters)
            .copied()
            .collect();
        for class in classes.iter_mut() {
            class.finish(&required, &mut topology, &mut options);
        }
        let daemons: Vec<_> = daemons
            .iter()
            .map(|(pod, terms)| topology.membership(pod, terms, false))
            .collect();

        let mut existing = empty_nodes(snapshot, input, demand, attached);
        let mut counts = DomainCounts::new(&topology);
        let mut bind = |node: usize, requests, membership: &Membership| {
            let usage = demand.dimensions.usage(requests);
            add(&mut existing[node].free, &usage, -1);
            existing[node].rules.merge(&membership.host, 1);
            counts.record(&topology, membership, Location::Node(node));
        };
        for (node, pod, terms) in bound_pods {
            let membership = topology.membership(pod, &terms, pod.terminating);
            bind(node, &pod.requests, &membership);
        }
        for node in 0..input.nodes.len() {
            for daemon in input.missing_daemons(node) {
                bind(node, &input.daemons[daemon].requests, &daemons[daemon]);
            }
        }
        let leaving_pods = input.leaving_pods();
        count_anchors(&leaving_pods, demand, &classes, &topology, &mut counts);
        // A node that is overfull in one resource still takes pods that ask for none of it.
        for free in existing
            .iter_mut()
            .flat_map(|node_state| &mut node_state.free)
        {
            *free = (*free).max(0);
        }

        let affinity_targets = classes
            .iter()
            .flat_map(|class| class.terms(PreferenceMask::MAX))
            .filter(|term| term.is_affinity())
            .flat_map(Term::counters)
            .copied()
            .filter(|&counter| topology.is_by_node(counter))
            .collect();
        let mut solver = Self {
            input,
            demand,
            mounts,
            options,
            topology,
            classes,
            daemons,
            affinity_targets,
            batch: Batch::default(),
            limits,
            existing: existing.into_iter().map(Rc::new).collect(),
            counts,
            allowed: FxHashMap::default(),
            constraints: FxHashMap::default(),
        };
        count_surging_pods(&mut solver, &leaving_pods);
        solver
    }

    pub(super) fn class_of(&self, group: usize) -> &PodClass<'a> {
        &self.classes[self.demand.groups[group].class]
    }

    pub(super) fn constraints(
        &mut self,
        class: usize,
        enforced: PreferenceMask,
    ) -> Rc<Constraints<'a>> {
        let constraints = self
            .constraints
            .entry((class, enforced))
            .or_insert_with(|| {
                Rc::new(self.classes[class].constraints(
                    enforced,
                    &self.input.nodes,
                    &self.daemons,
                    &self.topology,
                    &mut self.options,
                ))
            });
        constraints.clone()
    }
}

/// Counts each pod of a leaving node where it is, for the set that it must share a zone with. Such
/// pods are evicted one by one, so the set cannot change its zone.
fn count_anchors(
    leaving_pods: &[(usize, usize)],
    demand: &Demand,
    classes: &[PodClass],
    topology: &Topology,
    counts: &mut DomainCounts,
) {
    for &(index, node) in leaving_pods {
        if let Ok(group) = demand.group_of[index] {
            let mut membership = Membership::default();
            for term in &classes[demand.groups[group].class].required {
                if let Term::Affinity {
                    counters,
                    self_match: true,
                    ..
                } = term
                {
                    let by_domain = counters.iter().filter(|&&at| !topology.is_by_node(at));
                    membership.counted.extend(by_domain);
                }
            }
            counts.record(topology, &membership, Location::Node(node));
        }
    }
}

/// The nodes with their volumes attached, and no pods yet.
fn empty_nodes<'a>(
    snapshot: &Snapshot<'a>,
    input: &Input<'a>,
    demand: &Demand<'a>,
    attached: Vec<Attachments<'a>>,
) -> Vec<ExistingNode<'a>> {
    let reported: FxHashMap<_, _> = snapshot
        .csi_nodes
        .iter()
        .map(|csi_node| (&csi_node.name, &csi_node.drivers))
        .collect();
    let must_be_installed = |name: &str| {
        let mut drivers = snapshot.csi_drivers.iter();
        drivers.any(|driver| driver.name == name && driver.must_be_installed)
    };
    let mut lingering = FxHashMap::<_, Vec<_>>::default();
    for attachment in &snapshot.volume_attachments {
        let on_node = lingering.entry(&attachment.node).or_default();
        on_node.push((&*attachment.driver, VolumeId::Volume(&attachment.volume)));
    }
    let node_state = |(node, attached): (&&Node, Vec<_>)| {
        let drivers = reported.get(&node.name);
        let slots = |driver: &str| match drivers.and_then(|drivers| drivers.get(driver)) {
            Some(count) => *count,
            None if node.state != NodeState::InFlight && must_be_installed(driver) => Some(0),
            None => node.attach_slots.get(driver).copied(),
        };
        let mut free = demand.dimensions.room(&node.allocatable, slots);
        let mut volumes = FxHashSet::default();
        let lingering = lingering.get(&node.name).into_iter().flatten();
        for &(driver, volume) in attached.iter().chain(lingering) {
            if let Some(slot) = demand.dimensions.index(Dimension::Slots(driver)) {
                free[slot] -= i64::from(volumes.insert(volume));
            }
        }
        ExistingNode {
            free,
            rules: HostRules::default(),
            volumes,
            pods: Vec::new(),
        }
    };
    input.nodes.iter().zip(attached).map(node_state).collect()
}
