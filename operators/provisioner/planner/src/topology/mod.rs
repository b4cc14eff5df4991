//! Rules between pods: affinity, anti-affinity, spread and host ports.
//!
//! Every such rule reads a *counter*, like Karpenter's topology group: the number of some pods on
//! each node, or in each domain of a [`DomainGroup`]. Equal rules share a counter, so placing a
//! pod costs a few increments, however many pods have the rule. Counters by domain are kept in
//! [`DomainCounts`], and restrict a pod to some [`Cell`]s of the launch options. Counters by node
//! are kept in each node's [`HostRules`], which the packer checks as it fills a node.

mod counts;
mod domain_group;
mod host;
mod pod_sets;
mod shared_claims;

use std::rc::Rc;

use rustc_hash::FxHashMap;

pub(crate) use counts::{DomainCounts, Location};
pub(crate) use domain_group::{Cell, DomainGroup, NodeFilter};
pub(crate) use host::HostRules;
pub(crate) use shared_claims::SharedClaims;

use crate::Interner;
use crate::label;
use crate::model::{Namespace, Node, Pod, PodTerm, Spread};
use crate::options::{LaunchOptions, OptionSet};

#[derive(Clone, PartialEq, Eq, Hash)]
enum Counter<'a> {
    /// The pods of a set, by domain or, without a domain group, by node. Spreading ignores
    /// terminating pods.
    Pods {
        pod_set: usize,
        domain_group: Option<usize>,
        for_spread: bool,
    },
    /// The pods that mount one claim, by namespace and name, in each zone or on each node.
    Claim {
        claim: (&'a str, &'a str),
        domain_group: Option<usize>,
    },
    Port {
        port: u16,
        protocol: &'a str,
        address: Option<&'a str>,
    },
}

/// A rule of a pending pod about other pods. `self_match` is whether the pod matches its own
/// selector.
#[derive(Clone, Debug)]
pub(crate) enum Term<'a> {
    /// Each counter must have a pod in the domain, unless there is none anywhere and the pod itself
    /// is one. `daemons` are the options that will bring such a pod with them.
    Affinity {
        counters: Vec<usize>,
        self_match: bool,
        daemons: OptionSet,
    },
    /// The counter must have no pod in the domain.
    AntiAffinity { counter: usize, self_match: bool },
    /// The domain's count must stay within `maxSkew` of the lowest.
    Spread {
        counter: usize,
        self_match: bool,
        spread: &'a Spread,
        nodes: NodeFilter<'a>,
    },
}

/// The counters that a pod adds to once it is placed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Membership {
    pub host: HostRules,
    /// The counters by domain that count it.
    pub counted: Vec<usize>,
    /// The counters by domain whose pods it keeps out.
    pub excluded: Vec<usize>,
}

pub(crate) struct Topology<'a> {
    pub domain_groups: Vec<DomainGroup<'a>>,
    nodes: &'a [&'a Node],
    shared_claims: &'a SharedClaims<'a>,
    domain_group_keys: Interner<(&'a str, Option<domain_group::NodeFilterKey<'a>>)>,
    pod_sets: pod_sets::PodSets<'a>,
    counters: Interner<Counter<'a>>,
    by_pod_set: FxHashMap<usize, Vec<usize>>,
    by_port: FxHashMap<(u16, &'a str), Vec<usize>>,
    cells: FxHashMap<(OptionSet, Vec<usize>), Rc<[Cell]>>,
}

impl<'a> Topology<'a> {
    pub(crate) fn new(
        nodes: &'a [&'a Node],
        namespaces: &[&'a Namespace],
        shared_claims: &'a SharedClaims<'a>,
    ) -> Self {
        let by_node = |claim| Counter::Claim {
            claim,
            domain_group: None,
        };
        Self {
            domain_groups: Vec::new(),
            nodes,
            shared_claims,
            domain_group_keys: Interner::default(),
            pod_sets: pod_sets::PodSets::new(namespaces),
            counters: shared_claims.sets().into_iter().map(by_node).collect(),
            by_pod_set: FxHashMap::default(),
            by_port: FxHashMap::default(),
            cells: FxHashMap::default(),
        }
    }

    /// Makes the counters for the host ports and the required anti-affinity of `pod`, which
    /// restrict other pods too, and returns the terms of the latter. Every pod must be registered,
    /// and every term made, before the first call of [`Self::membership`].
    pub(crate) fn register(
        &mut self,
        pod: &'a Pod,
        options: &mut LaunchOptions<'a>,
    ) -> Vec<Term<'a>> {
        for port in &pod.rules.ports {
            self.counter(Counter::Port {
                port: port.port,
                protocol: &port.protocol,
                address: port.address.as_deref(),
            });
        }
        let required = pod
            .rules
            .anti_affinity
            .iter()
            .filter(|term| term.weight.is_none());
        required
            .map(|term| self.anti_affinity(pod, term, options))
            .collect()
    }

    pub(crate) fn anti_affinity(
        &mut self,
        pod: &Pod,
        term: &'a PodTerm,
        options: &mut LaunchOptions<'a>,
    ) -> Term<'a> {
        let pod_set = self.pod_sets.intern(vec![&term.pod_selector]);
        let counter = self.affinity_counter(pod_set, term, options);
        Term::AntiAffinity {
            counter,
            self_match: self.pod_sets.contains(pod_set, pod),
        }
    }

    /// As in kube-scheduler, a pod counts for one of `terms` only if it matches all of them.
    pub(crate) fn affinity(
        &mut self,
        pod: &Pod,
        terms: &[&'a PodTerm],
        daemons: &[Pod],
        options: &mut LaunchOptions<'a>,
    ) -> Term<'a> {
        let selectors = terms.iter().map(|term| &term.pod_selector).collect();
        let pod_set = self.pod_sets.intern(selectors);
        let counters = terms
            .iter()
            .map(|term| self.affinity_counter(pod_set, term, options))
            .collect();
        let mut with_daemon = OptionSet::EMPTY;
        for (daemon, &set) in daemons.iter().zip(&options.by_daemon) {
            if self.pod_sets.contains(pod_set, daemon) {
                with_daemon = options.sets.or(with_daemon, set);
            }
        }
        Term::Affinity {
            counters,
            self_match: self.pod_sets.contains(pod_set, pod),
            daemons: with_daemon,
        }
    }

    /// The counter of the pods that share a claim whose volume will be made in the zone of the
    /// first of them.
    pub(crate) fn sharers(
        &mut self,
        claim: (&'a str, &'a str),
        options: &mut LaunchOptions<'a>,
    ) -> usize {
        let domain_group = self.domain_group(label::ZONE, None, options);
        self.counter(Counter::Claim {
            claim,
            domain_group,
        })
    }

    /// The counter by node of the pods with which `pod` shares a `ReadWriteOnce` claim.
    pub(crate) fn shared_claim(&self, pod: &'a Pod) -> Option<usize> {
        self.counters.get_index_of(&Counter::Claim {
            claim: self.shared_claims.of(pod)?,
            domain_group: None,
        })
    }

    /// The name of the claim whose pods `counter` counts, if it is such a counter.
    pub(crate) fn claim_of(&self, counter: usize) -> Option<&'a str> {
        match self.counters[counter] {
            Counter::Claim {
                claim: (_, name), ..
            } => Some(name),
            _ => None,
        }
    }

    pub(crate) fn spread(
        &mut self,
        pod: &'a Pod,
        spread: &'a Spread,
        options: &mut LaunchOptions<'a>,
    ) -> Term<'a> {
        let pod_set = self.pod_sets.intern(vec![&spread.pod_selector]);
        let nodes = NodeFilter::new(&pod.rules, spread);
        let domain_group = self.domain_group(&spread.key, Some(&nodes), options);
        let counter = self.counter(Counter::Pods {
            pod_set,
            domain_group,
            for_spread: true,
        });
        Term::Spread {
            counter,
            self_match: self.pod_sets.contains(pod_set, pod),
            spread,
            nodes,
        }
    }

    /// `anti_affinity` is what [`Self::register`] returned for `pod`. No spread counts a
    /// `terminating` one.
    pub(crate) fn membership(
        &self,
        pod: &'a Pod,
        anti_affinity: &[Term],
        terminating: bool,
    ) -> Membership {
        let mut membership = Membership::default();
        if self.counters.is_empty() {
            return membership;
        }
        if let Some(counter) = self.shared_claim(pod) {
            membership.host.add(counter, 1, host::NO_CAP);
        }
        let pod_sets = self.pod_sets.containing(pod);
        for &counter in pod_sets.iter().flat_map(|set| &self.by_pod_set[set]) {
            match self.domain_group_of(counter) {
                _ if terminating && self.is_for_spread(counter) => {}
                Some(_) => membership.counted.push(counter),
                None => membership.host.add(counter, 1, host::NO_CAP),
            }
        }
        for term in anti_affinity {
            match *term {
                Term::AntiAffinity { counter, .. } if self.domain_group_of(counter).is_some() => {
                    membership.excluded.push(counter)
                }
                Term::AntiAffinity {
                    counter,
                    self_match,
                } => membership.host.add(counter, 0, self_match.into()),
                _ => {}
            }
        }
        for port in &pod.rules.ports {
            // A port on every address takes it on each single one too.
            for &counter in &self.by_port[&(port.port, port.protocol.as_str())] {
                let Counter::Port { address, .. } = self.counters[counter] else {
                    continue;
                };
                if (port.address.is_none() || port.address.as_deref() == address)
                    && membership.host.count(counter) == 0
                {
                    membership.host.add(counter, 1, 1);
                }
            }
        }
        membership
    }

    /// `None` for a counter by node.
    pub(crate) fn domain_group_of(&self, counter: usize) -> Option<usize> {
        match self.counters[counter] {
            Counter::Pods { domain_group, .. } | Counter::Claim { domain_group, .. } => {
                domain_group
            }
            Counter::Port { .. } => None,
        }
    }

    pub(crate) fn is_by_node(&self, counter: usize) -> bool {
        self.domain_group_of(counter).is_none()
    }

    pub(crate) fn key_of(&self, counter: usize) -> &'a str {
        self.domain_group_of(counter)
            .map_or(label::HOSTNAME, |domain_group| {
                self.domain_groups[domain_group].key
            })
    }

    pub(crate) fn is_for_spread(&self, counter: usize) -> bool {
        matches!(self.counters[counter], Counter::Pods { for_spread, .. } if for_spread)
    }

    pub(crate) fn domain(&self, counter: usize, location: Location) -> Option<u32> {
        let domain_group = self.domain_group_of(counter)?;
        match location {
            Location::Node(node) => self.domain_groups[domain_group].by_node[node],
            Location::New(cell) => cell
                .domains
                .iter()
                .find(|(known, _)| *known == domain_group)
                .map(|(_, domain)| *domain),
        }
    }

    /// Divides `set` so that each part has one domain, or none, for each of `counters`.
    pub(crate) fn cells(
        &mut self,
        set: OptionSet,
        counters: impl Iterator<Item = usize>,
        options: &mut LaunchOptions,
    ) -> Rc<[Cell]> {
        let mut along: Vec<_> = counters
            .filter_map(|counter| self.domain_group_of(counter))
            .collect();
        along.sort_unstable_by_key(|&group| (self.domain_groups[group].key, group));
        along.dedup();
        let divide = |(set, along): &(OptionSet, Vec<usize>)| {
            Cell::divide(*set, along, &self.domain_groups, options).into()
        };
        self.cells
            .entry((set, along))
            .or_insert_with_key(divide)
            .clone()
    }

    fn domain_group(
        &mut self,
        key: &'a str,
        filter: Option<&NodeFilter<'a>>,
        options: &mut LaunchOptions<'a>,
    ) -> Option<usize> {
        if key == label::HOSTNAME {
            return None;
        }
        let (domain_group, is_new) = self
            .domain_group_keys
            .insert_full((key, filter.map(NodeFilter::key)));
        if is_new {
            self.domain_groups
                .push(DomainGroup::new(key, filter, self.nodes, options));
        }
        Some(domain_group)
    }

    fn affinity_counter(
        &mut self,
        pod_set: usize,
        term: &'a PodTerm,
        options: &mut LaunchOptions<'a>,
    ) -> usize {
        let domain_group = self.domain_group(&term.key, None, options);
        self.counter(Counter::Pods {
            pod_set,
            domain_group,
            for_spread: false,
        })
    }

    fn counter(&mut self, counter: Counter<'a>) -> usize {
        let (id, is_new) = self.counters.insert_full(counter);
        if is_new {
            match self.counters[id] {
                Counter::Pods { pod_set, .. } => {
                    self.by_pod_set.entry(pod_set).or_default().push(id)
                }
                Counter::Claim { .. } => {}
                Counter::Port { port, protocol, .. } => {
                    self.by_port.entry((port, protocol)).or_default().push(id)
                }
            }
        }
        id
    }
}

impl Term<'_> {
    pub(crate) fn is_affinity(&self) -> bool {
        matches!(self, Self::Affinity { .. })
    }
    pub(crate) fn is_spread_by_domain(&self, topology: &Topology) -> bool {
        matches!(*self, Self::Spread { counter, .. } if topology.domain_group_of(counter).is_some())
    }

    pub(crate) fn counters(&self) -> &[usize] {
        match self {
            Self::Affinity { counters, .. } => counters,
            Self::AntiAffinity { counter, .. } | Self::Spread { counter, .. } => {
                std::slice::from_ref(counter)
            }
        }
    }
}
