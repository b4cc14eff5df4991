//! Chooses the sets of candidates to evaluate.
//!
//! Each node is tried alone. The one that saves most for its disruption cost starts the move; if
//! none saves, sets of underused nodes are tried. The move then takes in other nodes while they add
//! to the saving, and drops those that do not. Each step has a fixed amount of work, so the time
//! for a decision grows in proportion to the cluster.

use std::collections::{BTreeMap, VecDeque};

use super::cost::could_repay;
use super::evaluate::{Evaluator, Proposal};
use super::{Consolidation, Unconsolidatable, pool_of};
use crate::label;
use crate::pack::Random;

/// The most nodes with pods that are tried alone: half are the emptiest, and half are random.
const MAX_SINGLE_NODES: usize = 256;
/// The work of each later step, in the unit of [`Evaluator::work`].
const WORK_PER_STEP: usize = 6_000;
/// A move of several nodes evicts at most this many pods.
const MAX_EVICTIONS: usize = 1_000;
/// The most nodes in a set that is drawn at random.
const MAX_RANDOM_SET: usize = 6;

struct MoveSearch<'a, 's> {
    evaluator: Evaluator<'a, 's>,
    allowed: &'s BTreeMap<String, usize>,
    random: Random,
}

pub(super) fn best<'a, 's>(
    evaluator: Evaluator<'a, 's>,
    allowed: &'s BTreeMap<String, usize>,
) -> Consolidation<'a> {
    let candidates = evaluator.candidates;
    // The seed changes with the cluster, so that no node is passed over for good.
    let pods: usize = evaluator.pods.iter().sum();
    let random = Random::seeded((candidates.len() + 7919 * pods) as u64);
    let mut search = MoveSearch {
        evaluator,
        allowed,
        random,
    };
    let mut unconsolidatable = vec![Unconsolidatable::NotTried; candidates.len()];
    let mut singles = Vec::new();
    let mut others = Vec::new();
    let (sample, empty) = search.sample();
    for candidate in sample {
        match search.evaluator.evaluate(vec![candidate]) {
            Ok(proposal) => {
                unconsolidatable[candidate] = Unconsolidatable::Later(proposal.saving);
                singles.push(proposal);
            }
            Err(reason) => {
                let is_tied_down = matches!(
                    reason,
                    Unconsolidatable::PodAwaited(_) | Unconsolidatable::PodUnplaceable { .. }
                );
                if !is_tied_down && could_repay(&candidates[candidate]) {
                    others.push(candidate);
                }
                unconsolidatable[candidate] = reason;
            }
        }
    }
    singles.sort_by(|left, right| search.score(right).total_cmp(&search.score(left)));
    let queue = singles
        .iter()
        .map(|proposal| proposal.members[0])
        .chain(empty)
        .chain(others.iter().copied())
        .collect();
    let start = singles.into_iter().next().or_else(|| search.merge(&others));
    let best = start
        .map(|start| search.grow(start, queue))
        .map(|grown| search.prune(grown));

    let goes = |at: &usize| best.as_ref().is_some_and(|best| best.members.contains(at));
    let unconsolidatable = unconsolidatable
        .into_iter()
        .enumerate()
        .filter(|(at, _)| !goes(at));
    Consolidation {
        unconsolidatable: unconsolidatable
            .map(|(at, reason)| (candidates[at].node, reason))
            .collect(),
        saving: best.as_ref().map(|best| best.saving).unwrap_or_default(),
        best: best.map(|best| best.change),
    }
}

impl<'a> MoveSearch<'a, '_> {
    /// What a move saves for each unit of disruption cost.
    fn score(&self, proposal: &Proposal) -> f64 {
        let cost = |&member: &usize| self.evaluator.candidates[member].disruption;
        let disruption: f64 = proposal.members.iter().map(cost).sum();
        proposal.saving.usd() / disruption.max(1e-3)
    }

    /// The candidates to try alone, emptiest first, and the other candidates that have no pod to
    /// move.
    fn sample(&mut self) -> (Vec<usize>, Vec<usize>) {
        let Evaluator {
            utilization, pods, ..
        } = &self.evaluator;
        let mut all: Vec<_> = (0..utilization.len()).collect();
        let emptier =
            |&left: &usize, &right: &usize| utilization[left].total_cmp(&utilization[right]);
        all.sort_by(emptier);
        if all.len() > MAX_SINGLE_NODES {
            for at in MAX_SINGLE_NODES / 2..MAX_SINGLE_NODES {
                all.swap(at, at + self.random.below(utilization.len() - at));
            }
        }
        let mut rest = all.split_off(MAX_SINGLE_NODES.min(utilization.len()));
        rest.retain(|&candidate| pods[candidate] == 0);
        all.sort_by(emptier);
        (all, rest)
    }

    /// `members`, and as many as `count` of `more` that the budgets have room for.
    fn extended(
        &self,
        members: &[usize],
        more: impl IntoIterator<Item = usize>,
        count: usize,
    ) -> Vec<usize> {
        let mut left = self.allowed.clone();
        let mut pods = 0;
        let mut set = Vec::new();
        for candidate in members.iter().copied().chain(more) {
            if set.len() == members.len() + count {
                break;
            }
            if let Some(left @ 1..) =
                left.get_mut(pool_of(self.evaluator.candidates[candidate].node))
                && (set.is_empty() || pods + self.evaluator.pods[candidate] <= MAX_EVICTIONS)
                && !set.contains(&candidate)
            {
                *left -= 1;
                pods += self.evaluator.pods[candidate];
                set.push(candidate);
            }
        }
        set
    }

    /// Looks for nodes that are cheaper to replace together, though none is alone. `nodes` are the
    /// emptiest first.
    fn merge(&mut self, nodes: &[usize]) -> Option<Proposal<'a>> {
        // Pods are most often tied to a pool or to a zone, so nodes that share those are the
        // likeliest to merge.
        let mut families = BTreeMap::<_, Vec<_>>::new();
        for &candidate in nodes {
            let node = self.evaluator.candidates[candidate].node;
            let pool = Some(pool_of(node));
            let zone = node.label(label::ZONE);
            for family in [(None, None), (pool, None), (pool, zone)] {
                families.entry(family).or_default().push(candidate);
            }
        }
        let families: Vec<_> = families
            .into_values()
            .filter(|family| family.len() > 1)
            .collect();
        let mut sets = Vec::new();
        for size in (1..=nodes.len().next_power_of_two().ilog2()).map(|power| 1 << power) {
            for family in &families {
                sets.push(self.extended(&[], family.iter().copied(), size));
            }
        }
        for family in families.iter().cycle().take(WORK_PER_STEP / 20) {
            let size = 2 + self.random.below(MAX_RANDOM_SET - 1);
            let random = &mut self.random;
            let drawn: Vec<_> = (0..size)
                .map(|_| family[random.below(family.len())])
                .collect();
            // Random sets are mixed in among the large ones, which could use up all the work.
            let at = self.random.below(sets.len() + 1);
            sets.insert(at, self.extended(&[], drawn, size));
        }
        let end = self.evaluator.work + WORK_PER_STEP;
        let mut tried = std::collections::BTreeSet::new();
        let mut best: Option<Proposal> = None;
        for mut set in sets {
            set.sort_unstable();
            if set.len() > 1
                && self.evaluator.work < end
                && tried.insert(set.clone())
                && let Ok(found) = self.evaluator.evaluate(set)
                && best
                    .as_ref()
                    .is_none_or(|best| self.score(&found) > self.score(best))
            {
                best = Some(found);
            }
        }
        best
    }

    /// Adds nodes from the front of `queue`: twice as many after a success, and half as many after
    /// a failure.
    fn grow(&mut self, mut best: Proposal<'a>, mut queue: VecDeque<usize>) -> Proposal<'a> {
        let end = self.evaluator.work + WORK_PER_STEP;
        let mut step = 1;
        while self.evaluator.work < end {
            let set = self.extended(&best.members, queue.iter().copied(), step);
            let added = set[best.members.len()..].to_vec();
            if added.is_empty() {
                break;
            }
            match self.evaluator.evaluate(set) {
                Ok(larger) if larger.margin > best.margin => {
                    best = larger;
                    step *= 2;
                }
                _ if added.len() > 1 => {
                    step = added.len() / 2;
                    continue;
                }
                _ => {}
            }
            queue.retain(|candidate| !added.contains(candidate));
        }
        best
    }

    /// Drops the nodes that were added along with others and save nothing, the most disruptive
    /// first.
    fn prune(&mut self, mut best: Proposal<'a>) -> Proposal<'a> {
        let end = self.evaluator.work + WORK_PER_STEP;
        let candidates = self.evaluator.candidates;
        let mut members = best.members.clone();
        let cost = |member: usize| candidates[member].disruption;
        members.sort_by(|&left, &right| cost(right).total_cmp(&cost(left)));
        for member in members {
            // Each node of a move that launches nothing saves its whole price.
            if self.evaluator.work >= end
                || best.change.new_nodes.is_empty()
                || best.members.len() == 1
            {
                break;
            }
            let mut rest = best.members.clone();
            rest.retain(|&other| other != member);
            if rest.len() < best.members.len()
                && let Ok(smaller) = self.evaluator.evaluate(rest)
                && smaller.margin > best.margin
            {
                best = smaller;
            }
        }
        best
    }
}
