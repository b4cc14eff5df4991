//! Turns selectors and tolerations into sets of options.

use fixedbitset::FixedBitSet;

use super::{LaunchOptions, OptionSet};
use crate::Interner;
use crate::label;
use crate::model::{NodeTerm, Requirement, Rules};

/// The name of a node that does not exist yet. It is no valid name, so no selector lists it.
const NEW_NAME: &str = "(a new node)";

/// One label's value on every option.
#[derive(Default)]
pub(crate) struct LabelIndex {
    /// The label's values. Topology adds those of existing nodes, and uses their numbers as
    /// domains.
    pub values: Interner<String>,
    pub by_option: Vec<Option<u32>>,
}

impl LabelIndex {
    /// The number of `value`, which is added if it is new.
    pub(crate) fn intern(&mut self, value: &str) -> u32 {
        let known = self.values.get_index_of(value);
        known.unwrap_or_else(|| self.values.insert_full(value.to_owned()).0) as u32
    }

    /// Numbered in the order of the values. Ties between domains go by number, and must not depend
    /// on what other pools offer.
    fn sorted(self) -> Self {
        let mut sorted = Self {
            values: self.values.clone(),
            by_option: Vec::new(),
        };
        sorted.values.sort_unstable();
        let numbers = Vec::from_iter(self.values.iter().map(|value| sorted.intern(value)));
        let renumber = |number: &Option<u32>| number.map(|number| numbers[number as usize]);
        sorted.by_option = self.by_option.iter().map(renumber).collect();
        sorted
    }
}

impl<'a> LaunchOptions<'a> {
    /// The value of the label `key` on a node launched from `option`.
    pub(crate) fn label(&self, option: usize, key: &str) -> Option<&str> {
        let option = &self.list[option];
        let own = || match key {
            label::HOSTNAME => Some(NEW_NAME),
            label::REGISTERED | label::INITIALIZED => Some("true"),
            _ => self.variants[option.variant].get(key).map(String::as_str),
        };
        option
            .instance_type
            .label(option.offering, key)
            .or_else(own)
    }

    pub(crate) fn label_index(&mut self, key: &'a str) -> &mut LabelIndex {
        if !self.label_indices.contains_key(key) {
            let mut found = LabelIndex::default();
            for option in 0..self.list.len() {
                let number = self.label(option, key).map(|value| found.intern(value));
                found.by_option.push(number);
            }
            let label_index = found.sorted();
            self.label_indices.insert(key, label_index);
        }
        self.label_indices
            .get_mut(key)
            .expect("it was just inserted")
    }

    /// The value of the label `key` that has this number.
    pub(crate) fn value(&self, key: &str, number: u32) -> String {
        self.label_indices
            .get(key)
            .and_then(|label_index| label_index.values.get_index(number as usize))
            .cloned()
            .unwrap_or_default()
    }

    /// The distinct values of the label `key` among `set`.
    pub(crate) fn values(&self, set: OptionSet, key: &str) -> Vec<String> {
        let Some(label_index) = self.label_indices.get(key) else {
            return Vec::new();
        };
        let members = self.sets[set].ones();
        let numbers: FixedBitSet = members
            .filter_map(|option| Some(label_index.by_option[option]? as usize))
            .collect();
        let mut values: Vec<_> = numbers
            .ones()
            .map(|number| label_index.values[number].clone())
            .collect();
        values.sort_by_cached_key(|value| (value.parse::<i64>().ok(), value.clone()));
        values
    }

    pub(crate) fn meeting(&mut self, requirement: &'a Requirement) -> OptionSet {
        if let Some(set) = self.by_requirement.get(requirement) {
            return *set;
        }
        let set = self.with_label(&requirement.key, |value| requirement.accepts(value));
        self.by_requirement.insert(requirement, set);
        set
    }

    /// The options whose value of the label `key`, or lack of one, `accept` allows.
    pub(crate) fn with_label(
        &mut self,
        key: &'a str,
        accept: impl Fn(Option<&str>) -> bool,
    ) -> OptionSet {
        self.label_index(key);
        let label_index = &self.label_indices[key];
        let absent = accept(None);
        let accepted = label_index
            .values
            .iter()
            .map(|value| accept(Some(value)))
            .collect::<Vec<_>>();
        if accepted.iter().all(|is_accepted| *is_accepted == absent) {
            return if absent {
                self.sets.all
            } else {
                OptionSet::EMPTY
            };
        }
        let is_accepted = |&option: &usize| match label_index.by_option[option] {
            Some(value) => accepted[value as usize],
            None => absent,
        };
        self.sets.of((0..self.list.len()).filter(is_accepted))
    }

    pub(crate) fn meeting_all(
        &mut self,
        mut set: OptionSet,
        requirements: &'a [Requirement],
    ) -> OptionSet {
        for requirement in requirements {
            let met = self.meeting(requirement);
            set = self.sets.and(set, met);
        }
        set
    }

    /// Those of `set` that match one of `terms`.
    pub(crate) fn matching(&mut self, set: OptionSet, terms: &'a [NodeTerm]) -> OptionSet {
        let mut union = OptionSet::EMPTY;
        for term in terms {
            if !term.is_empty() && term.unmet_by_new_name().is_none() {
                let matched = self.meeting_all(set, &term.labels);
                union = self.sets.or(union, matched);
            }
        }
        union
    }

    /// The options that meet the node selector and the required node affinity.
    pub(crate) fn selected_by(&mut self, rules: &'a Rules) -> OptionSet {
        let set = self.meeting_all(self.sets.all, &rules.node_selector);
        rules
            .node_terms
            .as_ref()
            .map_or(set, |terms| self.matching(set, terms))
    }

    /// Those of `set` whose taints are tolerated. `PreferNoSchedule` counts only if `soft` is set.
    pub(crate) fn tolerated_by(
        &mut self,
        mut set: OptionSet,
        rules: &Rules,
        soft: bool,
    ) -> OptionSet {
        for (pool, options) in self.pools.iter().zip(&self.by_pool) {
            if rules.untolerated(&pool.taints, soft).is_some() {
                set = self.sets.minus(set, *options);
            }
        }
        set
    }
}

impl NodeTerm {
    /// A requirement on the node's name that no new node meets.
    pub(crate) fn unmet_by_new_name(&self) -> Option<&Requirement> {
        self.name
            .iter()
            .find(|requirement| !requirement.accepts(Some(NEW_NAME)))
    }
}
