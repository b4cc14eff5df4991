//! Where the pods of a class may go, with and without their preferences.

use std::cmp::Reverse;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::storage::VolumeTopology;
use crate::model::{Node, NodeTerm, Pod};
use crate::options::{LaunchOptions, OptionSet};
use crate::topology::{Cell, HostRules, Membership, Term, Topology};

/// Which of a class's preferences are enforced like requirements, one bit each.
pub(super) type PreferenceMask = u32;

pub(super) enum Preference<'a> {
    /// No `PreferNoSchedule` taint that the pod does not tolerate.
    Untainted,
    Nodes(&'a NodeTerm),
    Pods(Term<'a>),
}

/// Pods that may go to the same places, whatever their size.
pub(super) struct PodClass<'a> {
    pub pod: &'a Pod,
    pub volume_topology: &'a VolumeTopology<'a>,
    /// The options that its selectors, volumes and tolerations allow.
    pub set: OptionSet,
    /// `set`, divided by the domains that matter to its rules or to those of others about it.
    pub cells: Rc<[Cell]>,
    /// Likewise, but only by the domains that matter to some pod's requirements.
    pub required_cells: Rc<[Cell]>,
    /// The open nodes that they allow.
    pub nodes: Rc<[usize]>,
    pub required: Vec<Term<'a>>,
    /// Most important first.
    pub preferences: Vec<Preference<'a>>,
    pub membership: Membership,
    /// The counter of the pods with which it shares a `ReadWriteOnce` claim, and so a node.
    pub shared_claim: Option<usize>,
}

/// What restricts a class while some of its preferences are enforced.
pub(super) struct Constraints<'a> {
    /// The options that its selectors, volumes and tolerations allow, and whose daemons do not
    /// conflict with it.
    pub set: OptionSet,
    /// The class's nodes that the preferences allow.
    pub nodes: Rc<[usize]>,
    pub terms: Vec<Term<'a>>,
    /// Its rules on a node where a spread by hostname is judged against an empty node.
    pub host: HostRules,
}

impl<'a> PodClass<'a> {
    /// `nodes` is what [`open_to`] gives. The class is complete after [`Self::finish`], which must
    /// wait until all classes have made their terms.
    pub(super) fn new(
        (pod, volume_topology): (&'a Pod, &'a VolumeTopology<'a>),
        nodes: Rc<[usize]>,
        daemons: &[Pod],
        topology: &mut Topology<'a>,
        options: &mut LaunchOptions<'a>,
    ) -> Self {
        let rules = &*pod.rules;
        let selected = if volume_topology.node.is_some() {
            OptionSet::EMPTY
        } else {
            options.selected_by(rules)
        };
        let reachable = volume_topology
            .terms
            .iter()
            .fold(selected, |set, terms| options.matching(set, terms));
        let set = options.tolerated_by(reachable, rules, false);

        let mut required = topology.register(pod, options);
        let affinity: Vec<_> = rules
            .affinity
            .iter()
            .filter(|term| term.weight.is_none())
            .collect();
        if !affinity.is_empty() {
            required.push(topology.affinity(pod, &affinity, daemons, options));
        }
        let sharers: Vec<_> = volume_topology
            .shared
            .iter()
            .map(|claim| topology.sharers(*claim, options))
            .collect();
        let shared_claim = topology.shared_claim(pod);
        required.extend(
            shared_claim
                .iter()
                .chain(&sharers)
                .map(|&counter| Term::Affinity {
                    counters: vec![counter],
                    self_match: true,
                    daemons: OptionSet::EMPTY,
                }),
        );
        let mut soft_spreads = Vec::new();
        for spread in &rules.spread {
            let term = topology.spread(pod, spread, options);
            if spread.required {
                required.push(term);
            } else {
                soft_spreads.push(term);
            }
        }
        let mut preferences = preferences(pod, set, soft_spreads, daemons, topology, options);
        if shared_claim.is_some() {
            // The first pod's wish to be alone would keep the others off its node.
            preferences.retain(|preference| !matches!(preference, Preference::Pods(_)));
        }
        let membership = Membership {
            counted: sharers,
            ..Membership::default()
        };
        Self {
            pod,
            volume_topology,
            set,
            cells: Rc::default(),
            required_cells: Rc::default(),
            nodes,
            required,
            preferences,
            membership,
            shared_claim,
        }
    }

    /// `required` are the counters that the requirements of any pod read.
    pub(super) fn finish(
        &mut self,
        required: &FxHashSet<usize>,
        topology: &mut Topology<'a>,
        options: &mut LaunchOptions<'a>,
    ) {
        let sharers = std::mem::take(&mut self.membership.counted);
        self.membership = topology.membership(self.pod, &self.required, false);
        self.membership.counted.extend(sharers);
        let counters = self
            .terms(PreferenceMask::MAX)
            .flat_map(Term::counters)
            .chain(&self.membership.counted)
            .copied();
        let counters: Vec<_> = counters.collect();
        self.cells = topology.cells(self.set, counters.iter().copied(), options);
        let counters = counters
            .into_iter()
            .filter(|counter| required.contains(counter));
        self.required_cells = topology.cells(self.set, counters, options);
    }

    pub(super) fn all_preferences(&self) -> PreferenceMask {
        ((1u64 << self.preferences.len()) - 1) as PreferenceMask
    }

    pub(super) fn terms(&self, enforced: PreferenceMask) -> impl Iterator<Item = &Term<'a>> {
        let preferred = self
            .enforced(enforced)
            .filter_map(|preference| match preference {
                Preference::Pods(term) => Some(term),
                _ => None,
            });
        self.required.iter().chain(preferred)
    }

    pub(super) fn constraints(
        &self,
        enforced: PreferenceMask,
        nodes: &[&Node],
        daemons: &[Membership],
        topology: &Topology,
        options: &mut LaunchOptions<'a>,
    ) -> Constraints<'a> {
        let mut set = self.set;
        let mut allowed = self.nodes.clone();
        let rules = &self.pod.rules;
        for preference in self.enforced(enforced) {
            if !matches!(preference, Preference::Pods(_)) {
                let suits = |&node: &usize| self.node_meets(preference, nodes[node]);
                allowed = allowed.iter().copied().filter(suits).collect();
            }
            match preference {
                Preference::Untainted => set = options.tolerated_by(set, rules, true),
                Preference::Nodes(term) => set = options.matching(set, std::slice::from_ref(term)),
                Preference::Pods(_) => {}
            }
        }
        let terms: Vec<_> = self.terms(enforced).cloned().collect();
        for term in &terms {
            if let Term::Affinity { daemons, .. } = *term
                && daemons != OptionSet::EMPTY
            {
                set = options.sets.and(set, daemons);
            }
        }
        let mut constraints = Constraints {
            set,
            nodes: allowed,
            host: self.host_rules(&terms, topology, |_| 0),
            terms,
        };
        for (daemon, &runs_on) in daemons.iter().zip(&options.by_daemon) {
            if self.conflicts(&constraints, daemon) {
                constraints.set = options.sets.minus(constraints.set, runs_on);
            }
        }
        constraints
    }

    /// `min_count` gives the count on the emptiest node, for a spread by hostname.
    pub(super) fn host_rules(
        &self,
        terms: &[Term],
        topology: &Topology,
        min_count: impl Fn(&Term) -> u32,
    ) -> HostRules {
        let mut host = self.membership.host.clone();
        for term in terms {
            match *term {
                _ if !topology.is_by_node(term.counters()[0]) => {}
                Term::AntiAffinity {
                    counter,
                    self_match,
                } => host.add(counter, 0, self_match.into()),
                Term::Spread {
                    counter, spread, ..
                } => host.add(counter, 0, spread.max_skew.saturating_add(min_count(term))),
                Term::Affinity { .. } => {}
            }
        }
        host
    }

    /// Whether a host port or anti-affinity keeps the class off the nodes of `daemon`.
    pub(super) fn conflicts(&self, constraints: &Constraints, daemon: &Membership) -> bool {
        let avoids = |term: &Term| matches!(term, Term::AntiAffinity { counter, .. } if daemon.counted.contains(counter));
        daemon.host.room_for(&constraints.host) == 0
            || constraints.terms.iter().any(avoids)
            || daemon
                .excluded
                .iter()
                .any(|counter| self.membership.counted.contains(counter))
    }

    /// Whether `node` meets a preference, as far as its labels and taints decide.
    pub(super) fn node_meets(&self, preference: &Preference, node: &Node) -> bool {
        match preference {
            Preference::Untainted => self.pod.rules.untolerated(&node.taints, true).is_none(),
            Preference::Nodes(term) => term.matches(&node.name, &node.labels),
            Preference::Pods(_) => true,
        }
    }

    fn enforced(&self, enforced: PreferenceMask) -> impl Iterator<Item = &Preference<'a>> {
        self.preferences
            .iter()
            .enumerate()
            .filter(move |(bit, _)| enforced >> bit & 1 == 1)
            .map(|(_, preference)| preference)
    }
}

/// The preferences of `pod`, which may use the options in `set`. Their kinds are in the reverse of
/// the order in which Karpenter gives them up, and each kind is in order of weight.
fn preferences<'a>(
    pod: &'a Pod,
    set: OptionSet,
    soft_spreads: Vec<Term<'a>>,
    daemons: &[Pod],
    topology: &mut Topology<'a>,
    options: &mut LaunchOptions<'a>,
) -> Vec<Preference<'a>> {
    let mut ranked = Vec::new();
    if options.tolerated_by(set, &pod.rules, true) != set {
        ranked.push((0, 0, Preference::Untainted));
    }
    for term in soft_spreads {
        ranked.push((1, 0, Preference::Pods(term)));
    }
    for (weight, term) in &pod.rules.preferred_nodes {
        ranked.push((2, *weight, Preference::Nodes(term)));
    }
    for term in &pod.rules.anti_affinity {
        if let Some(weight) = term.weight {
            let term = topology.anti_affinity(pod, term, options);
            ranked.push((3, weight, Preference::Pods(term)));
        }
    }
    for term in &pod.rules.affinity {
        if let Some(weight) = term.weight {
            let term = topology.affinity(pod, &[term], daemons, options);
            ranked.push((4, weight, Preference::Pods(term)));
        }
    }
    ranked.sort_by_key(|(instance_type, weight, _)| (*instance_type, Reverse(*weight)));
    ranked.truncate(PreferenceMask::BITS as usize);
    ranked
        .into_iter()
        .map(|(.., preference)| preference)
        .collect()
}

/// For each class: the open nodes that its selectors, volumes and tolerations allow. Most classes
/// share a list.
pub(super) fn open_to(classes: &[(&Pod, &VolumeTopology)], nodes: &[&Node]) -> Vec<Rc<[usize]>> {
    let mut known = FxHashMap::<_, Rc<[usize]>>::default();
    let mut lists = Vec::new();
    for &(Pod { rules, .. }, volume_topology) in classes {
        let allows = |node: &Node| {
            let matches = |term: &NodeTerm| term.matches(&node.name, &node.labels);
            node.state.is_open()
                && rules.selects(&node.name, &node.labels)
                && rules.untolerated(&node.taints, false).is_none()
                && rules.finds_its_features(node)
                && volume_topology.node.is_none_or(|name| name == node.name)
                && volume_topology
                    .terms
                    .iter()
                    .all(|terms| terms.iter().any(matches))
        };
        let key = (
            &rules.node_selector,
            &rules.node_terms,
            &rules.tolerations,
            &rules.node_features,
            volume_topology,
        );
        let allowed = (0..nodes.len()).filter(|&node| allows(nodes[node]));
        let list = known.entry(key).or_insert_with(|| allowed.collect());
        lists.push(list.clone());
    }
    lists
}
