//! Spends the budget of steps: tries several greedy packings, then repacks a few nodes at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::bin_types::BinTypes;
use super::fill::Heuristic;
use super::greedy::{self, Strategy};
use super::random::Random;
use super::{Contents, Packing, exact};
use crate::options::RemainingLimits;

/// The most steps that an exact solution may take: for a whole problem, and for a few of its nodes.
const MAX_EXACT_STEPS: u64 = 1_000_000;
const MAX_REPACK_STEPS: u64 = 30_000;
/// The most greedy packings of one problem.
const MAX_ROUNDS: usize = 400;
/// The first rounds, which add no noise.
const NOISELESS_ROUNDS: usize = 9;
const NOISE_LEVELS: [f64; 3] = [0.05, 0.15, 0.4];
const HEURISTICS: [Heuristic; 3] = [
    Heuristic::DenseAndLarge,
    Heuristic::Dense,
    Heuristic::Largest,
];

pub(super) fn solve(
    types: &BinTypes,
    problem: &Contents,
    limits: &RemainingLimits,
    budget: u64,
) -> Packing {
    if exact::steps(problem) <= MAX_EXACT_STEPS.min(budget.max(MAX_REPACK_STEPS))
        && let Some(packing) = exact::pack(types, problem, limits)
    {
        return packing;
    }
    let mut random = Random::seeded(0);
    let half = budget / 2;
    let (mut best, _) = rounds(types, problem, limits, 0..MAX_ROUNDS, half, &mut random);
    if !best.left_over.is_empty() || reaches_limit(types, &best) {
        best = pack_for_limits(types, problem, limits, best, budget / 8);
    }
    repack(types, &mut best, half, &mut random);
    if !best.left_over.is_empty() {
        // Repacking may have freed some of a limit.
        let values = ranked_values(types, &best.left_over);
        let strategy = Strategy {
            values: &values,
            markups: &[],
            heuristic: Heuristic::Dense,
            limit_weight: 1.0,
            budget: budget / 8,
        };
        let (more, _) = greedy::pack(types, &best.left_over, &best.limits, strategy);
        best.bins.extend(more.bins);
        best.left_over = more.left_over;
        best.limits = more.limits;
    }
    best
}

fn values(types: &BinTypes, problem: &Contents) -> Vec<f64> {
    problem
        .iter()
        .map(|&(item, _)| types.solo_cost[item].map_or(1.0, |solo_cost| solo_cost.value))
        .collect()
}

/// Packs greedily, once for each round. The first rounds move the values toward what the items
/// really cost the time before, so that those that ended on wasteful nodes are placed earlier. The
/// later ones add noise to values and prices, to find packings that begin with a node that is not
/// the best. Returns the best packing, and the steps taken.
fn rounds(
    types: &BinTypes,
    problem: &Contents,
    limits: &RemainingLimits,
    rounds: Range<usize>,
    budget: u64,
    random: &mut Random,
) -> (Packing, u64) {
    let mut values = values(types, problem);
    let mut run = |values: &[f64], round: usize| {
        let noise = if round < NOISELESS_ROUNDS {
            0.0
        } else {
            NOISE_LEVELS[round / HEURISTICS.len() % NOISE_LEVELS.len()]
        };
        let values: Vec<_> = values
            .iter()
            .map(|value| value * random.factor(noise))
            .collect();
        let mut markups = Vec::new();
        if noise > 0.0 {
            markups.resize_with(types.list.len(), || random.factor(noise));
        }
        let heuristic = HEURISTICS[round % HEURISTICS.len()];
        let strategy = Strategy {
            values: &values,
            markups: &markups,
            heuristic,
            limit_weight: 0.0,
            budget: budget / 3,
        };
        greedy::pack(types, problem, limits, strategy)
    };
    let (mut best, mut spent) = run(&values, rounds.start);
    let mut last = None;
    for (done, round) in rounds.enumerate().skip(1) {
        if spent + spent / done as u64 > budget {
            break;
        }
        if round < NOISELESS_ROUNDS {
            adjust_values(types, problem, last.as_ref().unwrap_or(&best), &mut values);
        }
        let (packing, steps) = run(&values, round);
        spent += steps;
        last = keep_better(types, &mut best, packing);
    }
    (best, spent)
}

/// Moves each item's value halfway, geometrically, toward what it paid in `packing`.
fn adjust_values(types: &BinTypes, problem: &Contents, packing: &Packing, values: &mut [f64]) {
    let index_of: FxHashMap<_, _> = problem
        .iter()
        .enumerate()
        .map(|(at, &(item, _))| (item, at))
        .collect();
    let mut paid = vec![(0.0, 0.0); problem.len()];
    for bin in &packing.bins {
        let value: f64 = bin
            .contents
            .iter()
            .map(|(item, count)| values[index_of[item]] * f64::from(*count))
            .sum();
        let rate = (types.list[bin.bin_type].price + 1) as f64 / value;
        for (item, count) in &bin.contents {
            let units = f64::from(count * bin.copies);
            let paid = &mut paid[index_of[item]];
            *paid = (paid.0 + rate * units, paid.1 + units);
        }
    }
    for (value, (rates, units)) in values.iter_mut().zip(paid) {
        if units > 0.0 {
            *value *= (rates / units).sqrt();
        }
    }
}

/// Whether a limit may have changed the packing: it would not allow one more of some node in it.
fn reaches_limit(types: &BinTypes, packing: &Packing) -> bool {
    packing
        .bins
        .iter()
        .any(|bin| types.max_nodes(&packing.limits, bin.bin_type) == 0)
}

/// Tries packings that use less of the limits, and that place the items of highest rank first.
fn pack_for_limits(
    types: &BinTypes,
    problem: &Contents,
    limits: &RemainingLimits,
    mut best: Packing,
    budget: u64,
) -> Packing {
    let plain = values(types, problem);
    let ranked = ranked_values(types, problem);
    let mut valuations = vec![plain, ranked];
    valuations.dedup();
    for values in &valuations {
        for (limit_weight, heuristic) in [
            (0.05, Heuristic::DenseAndLarge),
            (0.5, Heuristic::Dense),
            (50.0, Heuristic::Dense),
            (50.0, Heuristic::Largest),
        ] {
            let strategy = Strategy {
                values,
                markups: &[],
                heuristic,
                limit_weight,
                budget,
            };
            let (packing, _) = greedy::pack(types, problem, limits, strategy);
            keep_better(types, &mut best, packing);
        }
    }
    best
}

/// Higher priority comes first, and then having no other pool to go to.
fn rank(types: &BinTypes, item: usize) -> (i32, bool) {
    (types.items[item].priority, types.only_limited_pools[item])
}

/// Values by which an item outweighs many of a lower rank.
fn ranked_values(types: &BinTypes, problem: &Contents) -> Vec<f64> {
    let ranks: BTreeSet<_> = problem.iter().map(|&(item, _)| rank(types, item)).collect();
    let ranks = Vec::from_iter(ranks);
    let step = 1e4_f64.min(1e200_f64.powf(1.0 / ranks.len() as f64));
    let boost = |item| step.powi(ranks.partition_point(|lower| *lower < rank(types, item)) as i32);
    problem
        .iter()
        .zip(values(types, problem))
        .map(|(&(item, _), value)| value * boost(item))
        .collect()
}

/// The better packing leaves fewer pods over, from the highest rank down, or else costs less.
/// Returns `other` unless it took the place of `best`.
fn keep_better(types: &BinTypes, best: &mut Packing, other: Packing) -> Option<Packing> {
    let badness = |packing: &Packing| {
        let mut left = BTreeMap::new();
        for &(item, count) in &packing.left_over {
            *left.entry(rank(types, item)).or_insert(0) += count * types.items[item].pods();
        }
        let highest_first: Vec<_> = left.into_iter().rev().collect();
        (highest_first, packing.cost(types))
    };
    if badness(&other) < badness(best) {
        *best = other;
        return None;
    }
    Some(other)
}

/// Takes a few nodes apart and packs their items again, keeping the result if it is cheaper.
fn repack(types: &BinTypes, packing: &mut Packing, budget: u64, random: &mut Random) {
    let mut tried = FxHashSet::default();
    let mut spent = 0;
    let mut failures = 0;
    while spent < budget && failures < 400 && !packing.bins.is_empty() {
        let count = packing.bins.len();
        // The last nodes to be added are the most wasteful. The least of three draws favours them.
        let from_end = random
            .below(count)
            .min(random.below(count))
            .min(random.below(count));
        let mut picks = vec![count - 1 - from_end];
        for _ in 0..1 + random.below(4) {
            let pick = random.below(count);
            let times_picked = picks.iter().filter(|known| **known == pick).count();
            if times_picked < packing.bins[pick].copies as usize {
                picks.push(pick);
            }
        }
        let mut old = Packing::empty(&packing.limits);
        let mut problem = BTreeMap::new();
        for bin in picks.iter().map(|&pick| &packing.bins[pick]) {
            for &(item, count) in &bin.contents {
                *problem.entry(item).or_insert(0) += count;
            }
            let bin_type = &types.list[bin.bin_type];
            old.limits.spend(bin_type.pool, &bin_type.charges, -1);
            old.limits.slots.take(bin_type.reservation, -1);
            old.bins.push(super::Bin {
                copies: 1,
                ..bin.clone()
            });
        }
        let problem: Contents = problem.into_iter().collect();
        spent += 200;
        failures += 1;
        if !tried.insert((problem.clone(), old.cost(types))) {
            continue;
        }
        let exact_steps = exact::steps(&problem);
        let new = if exact_steps <= MAX_REPACK_STEPS {
            spent += exact_steps + types.list.len() as u64;
            exact::pack(types, &problem, &old.limits)
        } else {
            let first = NOISELESS_ROUNDS - 1 + random.below(HEURISTICS.len() * NOISE_LEVELS.len());
            let range = first..first + 3;
            let budget = MAX_REPACK_STEPS * 3;
            let (new, steps) = rounds(types, &problem, &old.limits, range, budget, random);
            spent += steps;
            Some(new)
        };
        if let Some(new) = new
            && new.left_over.is_empty()
            && new.cost(types) <= old.cost(types)
        {
            // One of the same price is kept too: it gives the next tries other nodes to take apart.
            if new.cost(types) < old.cost(types) {
                tried.remove(&(problem, old.cost(types)));
                failures = 0;
            }
            for &pick in picks.iter() {
                packing.bins[pick].copies -= 1;
            }
            packing.bins.retain(|bin| bin.copies > 0);
            packing.bins.extend(new.bins);
            packing.limits = new.limits;
        }
    }
}
