//! The few launch options that are worth packing the given items into.
//!
//! Options that are in the same sets form a *class*: no item can tell them apart, except by size.
//! Within a class, an option that is no larger than a cheaper one is dropped. That leaves about a
//! hundred *bin types* of a catalog.

use fixedbitset::FixedBitSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Bin, Contents, Item, load};
use crate::Interner;
use crate::options::{Amounts, LaunchOptions, OptionSet, RemainingLimits, charges, fits};
use crate::topology::HostRules;

pub(super) struct BinType<'s> {
    pub class: usize,
    pub price: u64,
    pub room: &'s [i64],
    pub pool: usize,
    /// What it counts for against its pool's limits.
    pub charges: Amounts,
    pub reservation: Option<&'s str>,
    option: usize,
    has_min_values: bool,
}

/// The bin types that one set of options allows.
pub(super) struct AllowedTypes {
    pub classes: FixedBitSet,
    /// Cheapest first.
    pub types: Vec<usize>,
    /// Those that no cheaper one matches in room, whatever its class.
    frontier: Vec<usize>,
}

/// What an item costs on nodes that hold nothing else.
#[derive(Clone, Copy)]
pub(super) struct SoloCost {
    /// The least price for each.
    pub value: f64,
    /// The bin type that gives it.
    pub best: usize,
    /// The cheapest bin type that holds one.
    pub cheapest: usize,
}

pub(super) struct BinTypes<'s> {
    pub items: &'s Interner<Item>,
    /// Cheapest first.
    pub list: Vec<BinType<'s>>,
    pub allowed_lists: Vec<AllowedTypes>,
    /// By item: its index in `allowed_lists`.
    pub allowed_index: Vec<usize>,
    /// By item; `None` if no bin type holds it.
    pub solo_cost: Vec<Option<SoloCost>>,
    /// By item: whether all that it can use, in any tier, is limited or reserved.
    pub only_limited_pools: Vec<bool>,
    options: &'s LaunchOptions<'s>,
}

/// What makes two items part of one problem.
#[derive(PartialEq, Eq, Hash)]
enum Shared<'s> {
    Class(usize),
    Limits(usize),
    Reservation(&'s str),
}

impl<'s> BinTypes<'s> {
    pub(super) fn new(
        options: &'s mut LaunchOptions,
        items: &'s Interner<Item>,
        counts: &[u32],
        tier: OptionSet,
    ) -> Self {
        let mut unlimited = OptionSet::EMPTY;
        for (pool, &set) in options.pools.iter().zip(&options.by_pool) {
            if !pool.has_limits() {
                unlimited = options.sets.or(unlimited, set);
            }
        }
        let unlimited = options.sets.minus(unlimited, options.reserved);
        let only_limited_pools = items
            .iter()
            .map(|item| options.sets.and(item.set, unlimited) == OptionSet::EMPTY)
            .collect();
        let mut sets = Interner::default();
        let mut allowed_index = Vec::new();
        for (item, &count) in items.iter().zip(counts) {
            let set = match count {
                0 => OptionSet::EMPTY,
                _ => options.sets.and(item.set, tier),
            };
            allowed_index.push(sets.insert_full(set).0);
        }

        let options = &*options;
        let requested = RequestedDimensions::of(items);
        let (list, classes) = undominated(options, &sets, &requested);
        let allowed = |&set: &OptionSet| {
            let types: Vec<_> = (0..list.len())
                .filter(|&bin_type| options.sets[set][list[bin_type].option])
                .collect();
            let mut allowed = AllowedTypes {
                classes: FixedBitSet::with_capacity(classes),
                frontier: Vec::new(),
                types,
            };
            for &bin_type in &allowed.types {
                allowed.classes.insert(list[bin_type].class);
                let dominates =
                    |&cheaper: &usize| requested.fit(list[bin_type].room, list[cheaper].room);
                if !allowed.frontier.iter().rev().any(dominates) {
                    allowed.frontier.push(bin_type);
                }
            }
            allowed
        };
        let allowed_lists: Vec<_> = sets.iter().map(allowed).collect();

        let mut known = FxHashMap::default();
        let solo_cost = items.iter().zip(&allowed_index).map(|(item, &allowed)| {
            let most = HostRules::default().room_for(&item.rules);
            *known
                .entry((allowed, &item.requests, most))
                .or_insert_with(|| solo_cost(&list, &allowed_lists[allowed], &item.requests, most))
        });
        Self {
            items,
            solo_cost: solo_cost.collect(),
            list,
            allowed_lists,
            allowed_index,
            only_limited_pools,
            options,
        }
    }

    /// The items that can be packed, split into problems that share no node and no limit.
    pub(super) fn independent_problems(&self, counts: &[u32]) -> Vec<Contents> {
        // A union-find, which joins the lists that share a class, a pool with limits or a
        // reservation.
        let mut parents: Vec<_> = (0..self.allowed_lists.len()).collect();
        let root = |parents: &[usize], mut allowed: usize| {
            while parents[allowed] != allowed {
                allowed = parents[allowed];
            }
            allowed
        };
        let mut users = FxHashMap::default();
        for (index, allowed) in self.allowed_lists.iter().enumerate() {
            for bin_type in allowed.types.iter().map(|&bin_type| &self.list[bin_type]) {
                let shared = if bin_type.charges.is_empty() {
                    Shared::Class(bin_type.class)
                } else {
                    Shared::Limits(bin_type.pool)
                };
                let reservation = bin_type.reservation.map(Shared::Reservation);
                for shared in [shared].into_iter().chain(reservation) {
                    let first = root(&parents, *users.entry(shared).or_insert(index));
                    let second = root(&parents, index);
                    parents[first.max(second)] = first.min(second);
                }
            }
        }
        let mut problems = vec![Contents::new(); self.allowed_lists.len()];
        for item in (0..counts.len()).filter(|&item| self.solo_cost[item].is_some()) {
            problems[root(&parents, self.allowed_index[item])].push((item, counts[item]));
        }
        problems.retain(|problem| !problem.is_empty());
        problems
    }

    /// The bin types that `item` may go on, cheapest first.
    pub(super) fn allowed(&self, item: usize) -> &[usize] {
        &self.allowed_lists[self.allowed_index[item]].types
    }

    pub(super) fn allows(&self, item: usize, bin_type: usize) -> bool {
        self.allowed_lists[self.allowed_index[item]].classes[self.list[bin_type].class]
    }

    pub(super) fn max_nodes(&self, limits: &RemainingLimits, bin_type: usize) -> u32 {
        let bin_type = &self.list[bin_type];
        let slots = limits.slots.max_nodes(bin_type.reservation);
        slots.min(limits.max_nodes(bin_type.pool, &bin_type.charges))
    }

    pub(super) fn add_bin(
        &self,
        limits: &mut RemainingLimits,
        bin_type: usize,
        contents: Contents,
        copies: u32,
    ) -> Bin {
        let BinType { pool, charges, .. } = &self.list[bin_type];
        limits.spend(*pool, charges, copies.into());
        let reservation = self.list[bin_type].reservation;
        limits.slots.take(reservation, copies.into());
        Bin {
            option: self.list[bin_type].option,
            contents,
            copies,
            bin_type,
        }
    }

    /// Whether a node of `bin_type` can be added with `contents`, whose summed requests are `load`.
    pub(super) fn holds(
        &self,
        bin_type: usize,
        contents: &[(usize, u32)],
        load: &[i64],
        limits: &RemainingLimits,
    ) -> bool {
        fits(load, self.list[bin_type].room)
            && contents
                .iter()
                .all(|&(item, _)| self.allows(item, bin_type))
            && self.max_nodes(limits, bin_type) > 0
            && self.meets_min_values(bin_type, || contents.to_vec())
    }

    /// Whether these contents leave the bin type's pool as many types as its `minValues` ask for.
    pub(super) fn meets_min_values(
        &self,
        bin_type: usize,
        contents: impl FnOnce() -> Contents,
    ) -> bool {
        if !self.list[bin_type].has_min_values {
            return true;
        }
        let contents = contents();
        let sets: Vec<_> = contents
            .iter()
            .map(|&(item, _)| self.items[item].set)
            .collect();
        let load = load(self.items, &contents);
        let pool = self.list[bin_type].pool;
        self.options.unmet_min_values(pool, &sets, &load).is_none()
    }

    /// The cheapest bin type that holds what `bin_type` holds.
    pub(super) fn shrink(
        &self,
        bin_type: usize,
        contents: &[(usize, u32)],
        limits: &RemainingLimits,
    ) -> usize {
        let load = load(self.items, contents);
        let allowed = self.allowed(contents[0].0).iter().copied();
        allowed
            .take_while(|&cheaper| cheaper < bin_type)
            .find(|&cheaper| self.holds(cheaper, contents, &load, limits))
            .unwrap_or(bin_type)
    }
}

/// The dimensions that some item asks for. Room in any other makes no option better.
struct RequestedDimensions(Vec<usize>);

impl RequestedDimensions {
    fn of(items: &Interner<Item>) -> Self {
        let width = items.first().map_or(0, |item| item.requests.len());
        let is_requested = |&at: &usize| items.iter().any(|item| item.requests[at] > 0);
        Self((0..width).filter(is_requested).collect())
    }

    fn fit(&self, amounts: &[i64], room: &[i64]) -> bool {
        self.0.iter().all(|&at| amounts[at] <= room[at])
    }
}

/// The bin types among the options of `sets`, and the number of classes.
fn undominated<'s>(
    options: &'s LaunchOptions,
    sets: &Interner<OptionSet>,
    requested: &RequestedDimensions,
) -> (Vec<BinType<'s>>, usize) {
    // Partition refinement: options end with equal labels if they are in the same sets, and with 0
    // if they are in none.
    let mut labels = vec![0; options.list.len()];
    let mut next = 0;
    for &set in sets {
        let mut split = FxHashMap::default();
        for option in options.sets[set].ones() {
            labels[option] = *split.entry(labels[option]).or_insert_with(|| {
                next += 1;
                next
            });
        }
    }
    let min_values: Vec<_> = (0..options.pools.len())
        .map(|pool| options.has_min_values(pool))
        .collect();
    let mut classes = Interner::default();
    let mut seen = FxHashSet::default();
    let mut list = Vec::<BinType>::new();
    let mut by_class = Vec::<Vec<usize>>::new();
    for (index, option) in options.list.iter().enumerate() {
        if labels[index] == 0 {
            continue;
        }
        let pool = options.pools[option.pool];
        let has_min_values = min_values[option.pool];
        let needs_own_class = has_min_values || pool.has_limits();
        let own_pool = needs_own_class.then_some(option.pool);
        let reservation = option.offering.reservation_id();
        let (class, _) = classes.insert_full((labels[index], own_pool, reservation));
        if !seen.insert((class, option.room)) {
            continue;
        }
        by_class.resize_with(classes.len(), Vec::new);
        let room = options.room(index);
        let charges = charges(pool, &option.instance_type.capacity);
        let dominates = |&cheaper: &usize| {
            requested.fit(room, list[cheaper].room) && fits(&list[cheaper].charges, &charges)
        };
        if room.iter().all(|room| *room >= 0) && !by_class[class].iter().rev().any(dominates) {
            by_class[class].push(list.len());
            let price = option.price.0;
            list.push(BinType {
                class,
                price,
                room,
                pool: option.pool,
                charges,
                reservation,
                option: index,
                has_min_values,
            });
        }
    }
    (list, classes.len())
}

fn solo_cost(
    list: &[BinType],
    allowed: &AllowedTypes,
    requests: &[i64],
    most: u32,
) -> Option<SoloCost> {
    let mut found: Option<SoloCost> = None;
    for &bin_type in &allowed.frontier {
        let BinType { price, room, .. } = list[bin_type];
        // One is added to each price, so that free nodes still compare by what they hold.
        let price = (price + 1) as f64;
        let ratios = requests
            .iter()
            .zip(room)
            .filter(|(request, _)| **request > 0)
            .map(|(request, room)| *room as f64 / *request as f64);
        let count = ratios.fold(f64::from(most), f64::min) as u32;
        if count > 0 && fits(requests, room) {
            let value = price / f64::from(count);
            let known = found.get_or_insert(SoloCost {
                value,
                best: bin_type,
                cheapest: bin_type,
            });
            if value < known.value {
                known.value = value;
                known.best = bin_type;
            }
        }
    }
    found
}
