//! Finds the next place for a pod of one group.

use std::rc::Rc;

use super::assign::{Assignment, Ticket};
use super::class::{Class, Kept, Level};
use super::world::World;
use crate::model::NodeState;
use crate::offers::{Amounts, Dimension, Set, add, fits};
use crate::topology::{Cell, Counts, HostRules, Site, Term, Topology};
use crate::{Price, Reason};

/// Which places a search considers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    /// One node, where an earlier plan put the pod. A spread is not judged again: it may hold only once other
    /// pods of that plan are placed.
    Seat(usize),
    /// Running nodes, judged as kube-scheduler judges them now.
    Running,
    /// Also nodes in flight and new nodes. A spread must then hold for the domains that could be added, too.
    Anywhere,
}

pub(super) enum Spot {
    Host(usize),
    /// With other pods, on the new node of this bundle, within this set of offers.
    Bundle {
        bundle: usize,
        opening: usize,
        set: Set,
    },
    New {
        opening: usize,
    },
}

/// A part of the offers in which a new node could hold the pod.
pub(super) struct Opening {
    pub cell: Cell,
    pub ticket: Ticket,
    /// The item that such pods become, once there is one.
    pub item: Option<usize>,
    cost: (usize, Price),
}

pub(super) struct Search<'a> {
    pub group: usize,
    pub level: Rc<Level<'a>>,
    pub openings: Vec<Opening>,
    scope: Scope,
    host_rules: HostRules,
    /// The nodes that may still have room, the first choice last.
    hosts: Vec<usize>,
    /// For each term that is a spread by domain: the domains that it compares.
    domains: Vec<Vec<u32>>,
    /// For each of those: the count in the emptiest.
    floors: Vec<u32>,
    next_bundle: usize,
}

impl<'a> Search<'a> {
    pub(super) fn new(
        world: &mut World<'a>,
        state: &Assignment,
        group: usize,
        kept: Kept,
        scope: Scope,
    ) -> Self {
        let (class, requests) = (world.demand.groups[group].class, &world.demand.groups[group].requests);
        let level = world.level(class, kept);
        let World { cluster, classes, offers, topology, .. } = world;
        let class = &classes[class];
        let (hosts, host_rules): (Vec<_>, _) = match scope {
            Scope::Seat(node) => {
                (level.nodes.binary_search(&node).iter().map(|_| node).collect(), class.presence.host.clone())
            }
            Scope::Running => {
                let running =
                    level.nodes.iter().rev().filter(|&&node| cluster.nodes[node].state == NodeState::Running);
                let floor = |term: &Term| emptiest_host(term, &cluster.nodes, state);
                (running.copied().collect(), class.host_rules(&level.terms, topology, floor))
            }
            Scope::Anywhere => (level.nodes.iter().rev().copied().collect(), level.host.clone()),
        };

        let present = |term: &Term| match *term {
            Term::Spread { tally, .. } => {
                topology.axis_of(tally).map(|axis| topology.axes[axis].present.clone())
            }
            _ => None,
        };
        let mut domains: Vec<_> = level.terms.iter().map(|term| present(term).unwrap_or_default()).collect();
        let mut openings = Vec::new();
        if scope == Scope::Anywhere {
            // When a limit stops a spread in one domain, its pods in the others cannot be bound either.
            let spreads = |term: &Term| matches!(*term, Term::Spread { tally, .. } if topology.axis_of(tally).is_some());
            let together = level.terms.iter().any(spreads);
            for cell in class.cells.iter() {
                let launchable = offers.sets.and(cell.set, offers.launchable);
                if !together || offers.cheapest(launchable, requests).is_some() {
                    for (term, domains) in
                        level.terms.iter().zip(&mut domains).filter(|(term, _)| spreads(term))
                    {
                        let domain = topology.domain(term.tallies()[0], Site::New(cell));
                        domains.extend(domain.filter(|domain| !domains.contains(domain)));
                    }
                }
                let set = offers.sets.and(launchable, level.set);
                let set = offers.flexible(set, requests);
                if let Some(cost) = offers.best(set, requests) {
                    let ticket = Ticket { group, kept, set: (!together).then_some(set) };
                    openings.push(Opening {
                        cell: Cell { set, domains: cell.domains.clone() },
                        ticket,
                        item: None,
                        cost,
                    });
                }
            }
        }
        let floors = vec![0; domains.len()];
        Self { group, level, openings, scope, host_rules, hosts, domains, floors, next_bundle: 0 }
    }

    pub(super) fn find(&mut self, world: &mut World<'a>, state: &Assignment<'a>, pod: usize) -> Option<Spot> {
        self.update_floors(&state.counts);
        if let Some(host) = self.find_host(world, state, pod) {
            return Some(Spot::Host(host));
        }
        let (class, topology) = (&world.classes[world.demand.groups[self.group].class], &world.topology);
        let open = |(_, it): &(usize, &Opening)| {
            state.has_quota(it.ticket)
                && self.obstacle(class, topology, &state.counts, Site::New(&it.cell)).is_none()
        };
        let open = self.openings.iter().enumerate().filter(open);
        if let Some(tally) = self.missing_companion(topology, &state.counts, None) {
            let open: Vec<_> = open.map(|(index, _)| index).collect();
            return self.find_bundle(world, state, tally, &open);
        }
        // Between equal prices, keep even the spreads of other pods that count this one.
        let crowding = |cell| -> u32 {
            let spreads = class.presence.counted.iter().filter(|&&tally| topology.is_for_spread(tally));
            spreads.filter_map(|&it| Some(state.counts.pods(it, topology.domain(it, Site::New(cell))?))).sum()
        };
        open.min_by_key(|(_, it)| (it.cost, crowding(&it.cell))).map(|(opening, _)| Spot::New { opening })
    }

    /// The rule, if any, that keeps the pod off a node of its own in `cell`.
    pub(super) fn explain(&mut self, world: &World, counts: &Counts, cell: &Cell) -> Option<Reason> {
        self.update_floors(counts);
        let (class, topology) = (&world.classes[world.demand.groups[self.group].class], &world.topology);
        let alone =
            || self.missing_companion(topology, counts, None).map(|tally| (Reason::Affinity as _, tally));
        let (reason, tally) = self.obstacle(class, topology, counts, Site::New(cell)).or_else(alone)?;
        Some(reason(topology.key_of(tally).to_owned()))
    }

    fn update_floors(&mut self, counts: &Counts) {
        for ((term, domains), floor) in self.level.terms.iter().zip(&self.domains).zip(&mut self.floors) {
            if let Term::Spread { tally, spread, .. } = *term
                && domains.len() >= spread.min_domains as usize
            {
                *floor = domains.iter().map(|&domain| counts.pods(tally, domain)).min().unwrap_or(0);
            }
        }
    }

    fn find_host(&mut self, world: &World<'a>, state: &Assignment<'a>, pod: usize) -> Option<usize> {
        let class = &world.classes[world.demand.groups[self.group].class];
        for at in (0..self.hosts.len()).rev() {
            let (node, host) = (self.hosts[at], &state.hosts[self.hosts[at]]);
            if !fits(&self.needs(world, state, pod, node), &host.free)
                || host.rules.room_for(&self.host_rules) == 0
            {
                self.hosts.remove(at);
            } else if self.obstacle(class, &world.topology, &state.counts, Site::Node(node)).is_none()
                && (matches!(self.scope, Scope::Seat(_))
                    || self.missing_companion(&world.topology, &state.counts, Some(&host.rules)).is_none())
            {
                return Some(node);
            }
        }
        None
    }

    /// The pod's requests, less the slots of its volumes that the node has attached already.
    pub(super) fn needs(
        &self,
        world: &World<'a>,
        state: &Assignment<'a>,
        pod: usize,
        node: usize,
    ) -> std::borrow::Cow<'a, Amounts> {
        let mut needs = std::borrow::Cow::Borrowed(&world.demand.groups[self.group].requests);
        for (driver, _) in
            world.mounts[pod].attachments.iter().filter(|(_, it)| state.hosts[node].volumes.contains(it))
        {
            if let Some(slot) = world.demand.dimensions.index(Dimension::Slots(driver)) {
                needs.to_mut()[slot] -= 1;
            }
        }
        needs
    }

    /// Takes the bundles of `tally` in turn, so that followers are shared among the pods that they follow.
    fn find_bundle(
        &mut self,
        world: &mut World,
        state: &Assignment,
        tally: usize,
        open: &[usize],
    ) -> Option<Spot> {
        let bundles = state.bundles_with.get(&tally)?;
        for _ in 0..bundles.len() {
            let index = bundles[self.next_bundle % bundles.len()];
            self.next_bundle += 1;
            let bundle = &state.bundles[index].item;
            if bundle.rules.room_for(&self.host_rules) == 0
                || self.missing_companion(&world.topology, &state.counts, Some(&bundle.rules)).is_some()
            {
                continue;
            }
            let mut load = bundle.requests.clone();
            add(&mut load, &world.demand.groups[self.group].requests, 1);
            let offers = &mut world.offers;
            let choices = open.iter().filter_map(|&opening| {
                let set = offers.sets.and(bundle.set, self.openings[opening].cell.set);
                let set = offers.flexible(set, &load);
                Some((offers.best(set, &load)?, opening, set))
            });
            if let Some((_, opening, set)) = choices.min() {
                return Some(Spot::Bundle { bundle: index, opening, set });
            }
        }
        None
    }

    /// A tally by node that the pod must be near, and that a node with these pods, or a new one, does not have.
    fn missing_companion(
        &self,
        topology: &Topology,
        counts: &Counts,
        on: Option<&HostRules>,
    ) -> Option<usize> {
        self.level.terms.iter().find_map(|term| match term {
            Term::Near { daemons, .. } if on.is_none() && *daemons != Set::EMPTY => None,
            Term::Near { tallies, itself, .. } if !is_first(tallies, *itself, counts) => {
                let by_node = tallies.iter().copied().filter(|&tally| topology.axis_of(tally).is_none());
                by_node.into_iter().find(|&tally| on.is_none_or(|on| on.count(tally) == 0))
            }
            _ => None,
        })
    }

    /// The first rule by domain that keeps the pod from `site`, as the reason to give and its tally.
    fn obstacle(&self, class: &Class, topology: &Topology, counts: &Counts, site: Site) -> Option<Obstacle> {
        let pods = |tally| topology.domain(tally, site).map(|domain| counts.pods(tally, domain));
        let seated = matches!(self.scope, Scope::Seat(_));
        for (term, floor) in self.level.terms.iter().zip(&self.floors) {
            for &tally in term.tallies().iter().filter(|&&tally| topology.axis_of(tally).is_some()) {
                let (reason, allowed): (fn(String) -> Reason, _) = match term {
                    Term::Apart { .. } => (Reason::AntiAffinity, pods(tally).is_none_or(|pods| pods == 0)),
                    Term::Near { tallies, itself, daemons } => {
                        let brought = matches!(site, Site::New(_)) && *daemons != Set::EMPTY;
                        let waived = seated || brought || is_first(tallies, *itself, counts);
                        (Reason::Affinity, pods(tally).is_some_and(|pods| pods > 0 || waived))
                    }
                    Term::Spread { itself, spread, .. } => {
                        let within =
                            |pods| pods + u32::from(*itself) <= floor.saturating_add(spread.max_skew);
                        (Reason::Spread, pods(tally).is_some_and(|pods| seated || within(pods)))
                    }
                };
                if !allowed {
                    return Some((reason, tally));
                }
            }
        }
        let guarded =
            |&&tally: &&usize| topology.domain(tally, site).is_some_and(|it| counts.is_guarded(tally, it));
        class.presence.counted.iter().find(guarded).map(|&tally| (Reason::AntiAffinity as _, tally))
    }
}

type Obstacle = (fn(String) -> Reason, usize);

/// The first pod of a set that is attracted to itself may go anywhere.
fn is_first(tallies: &[usize], itself: bool, counts: &Counts) -> bool {
    itself && tallies.iter().all(|&tally| counts.total(tally) == 0)
}

/// The count on the emptiest node that a spread by hostname takes into account.
fn emptiest_host(term: &Term, nodes: &[&crate::model::Node], state: &Assignment) -> u32 {
    let Term::Spread { tally, spread, nodes: eligible, .. } = term else { return 0 };
    let hosts = nodes.iter().zip(&state.hosts).filter(|(node, _)| eligible.includes(node));
    let counts: Vec<_> = hosts.map(|(_, host)| host.rules.count(*tally)).collect();
    counts.iter().min().copied().filter(|_| counts.len() >= spread.min_domains as usize).unwrap_or(0)
}
