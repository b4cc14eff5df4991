//! Bin packing with prices: which nodes to launch, and what goes on each.
//!
//! An [`Item`] is a size with the launch options that it may use, and a *bin type* is an option
//! that no cheaper one makes redundant. Pools are tried in order of weight. Within one weight the
//! items split into *problems* that share no node and no limit. A small problem is solved exactly
//! (`exact`). A larger one is packed greedily (`greedy`, which calls `fill` for each node), several
//! times over, and then improved by local search (`improve`). Work is counted in steps, never in
//! time, so the result does not depend on the machine, and the steps grow in proportion to the
//! pods.

mod bin_types;
mod exact;
mod fill;
mod greedy;
mod improve;
mod random;

use crate::Interner;
use crate::options::{Amounts, LaunchOptions, OptionSet, RemainingLimits, add};
use crate::topology::HostRules;
use bin_types::BinTypes;
pub(crate) use random::Random;

/// Steps for trying alternatives, on a problem of up to [`FULL_BUDGET_UNITS`] units. A larger
/// problem gets fewer: what it can waste at its ends is a smaller part of its price.
const STEP_BUDGET: u64 = 6_000_000;
const FULL_BUDGET_UNITS: u64 = 1_000;
/// The most steps for each unit, in an [`Effort::Quick`] packing.
const QUICK_STEPS_PER_UNIT: u64 = 3_000;

/// How much work a packing is given.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Effort {
    #[default]
    Thorough,
    /// For the simulations of consolidation, of which there are many.
    Quick,
}

/// Something to pack, of which there may be many.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Item {
    /// The options that it may go on.
    pub set: OptionSet,
    pub requests: Amounts,
    pub rules: HostRules,
    pub priority: i32,
}

impl Item {
    /// More than one if they must share a node.
    fn pods(&self) -> u32 {
        // Dimension 0 is `pods`.
        self.requests[0] as u32
    }
}

/// Items, each with a count.
pub(crate) type Contents = Vec<(usize, u32)>;

/// The summed requests of `contents`.
pub(crate) fn load(items: &Interner<Item>, contents: &[(usize, u32)]) -> Amounts {
    let mut load = vec![0; items[0].requests.len()];
    for &(item, count) in contents {
        add(&mut load, &items[item].requests, count.into());
    }
    load
}

/// Identical nodes with identical contents.
#[derive(Clone, Debug)]
pub(crate) struct Bin {
    pub option: usize,
    pub contents: Contents,
    pub copies: u32,
    bin_type: usize,
}

/// Packs `counts` of each item. It leaves some out only where `limits` runs short.
pub(crate) fn pack(
    options: &mut LaunchOptions,
    items: &Interner<Item>,
    mut counts: Vec<u32>,
    limits: &mut RemainingLimits,
    effort: Effort,
) -> Vec<Bin> {
    let total = units(counts.iter().copied()).max(1);
    let mut budget = STEP_BUDGET * FULL_BUDGET_UNITS / total.max(FULL_BUDGET_UNITS);
    if effort == Effort::Quick {
        budget = budget.min(QUICK_STEPS_PER_UNIT * total);
    }
    let mut bins = Vec::new();
    for tier in options.tiers.clone() {
        let types = BinTypes::new(options, items, &counts, tier);
        for problem in types.independent_problems(&counts) {
            let share = units(problem.iter().map(|(_, count)| *count));
            let packing = improve::solve(&types, &problem, limits, budget * share / total);
            for bin in &packing.bins {
                for &(item, count) in &bin.contents {
                    counts[item] -= count * bin.copies;
                }
            }
            *limits = packing.limits;
            bins.extend(packing.bins);
        }
    }
    bins
}

fn units(counts: impl Iterator<Item = u32>) -> u64 {
    counts.map(u64::from).sum()
}

/// One solution of a problem.
#[derive(Clone)]
struct Packing {
    bins: Vec<Bin>,
    left_over: Contents,
    /// What is left after adding the bins.
    limits: RemainingLimits,
}

impl Packing {
    fn empty(limits: &RemainingLimits) -> Self {
        Self {
            bins: Vec::new(),
            left_over: Contents::new(),
            limits: limits.clone(),
        }
    }
    /// The price, then the number of nodes.
    fn cost(&self, types: &BinTypes) -> (u64, u64) {
        let mut price = 0u64;
        for bin in &self.bins {
            let each = types.list[bin.bin_type].price;
            price = price.saturating_add(each.saturating_mul(bin.copies.into()));
        }
        (price, units(self.bins.iter().map(|bin| bin.copies)))
    }
}
