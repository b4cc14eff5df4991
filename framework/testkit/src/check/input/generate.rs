//! The sequences of each seed.
//!
//! The first seeds share the fields out, so that a few seeds try each field's first value, and a
//! few more its others. Later seeds draw at random.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    edit::Edit,
    fields::{Field, fields},
    sequence::{Action, Disturbance, Sequence, Step},
    values::{self, mentions},
};
use crate::Fault;

const EDITS_PER_SEED: usize = 3;
const MAX_DEFAULT_SEEDS: usize = 9;
const EACH_CRASH: Disturbance = Disturbance::Crash(None);

pub(crate) struct Generator {
    schema: Value,
    sample: Value,
    fields: Vec<Field>,
    /// Each field's first value, then each one's second, and so on, as indexes.
    deck: Vec<(usize, usize)>,
    /// The field that chooses the pods' image.
    image: Option<Field>,
}

impl Generator {
    /// `images` are those that the sample's pods run.
    pub(crate) fn new(schema: &Value, sample: &Value, images: &BTreeSet<String>) -> Self {
        let fields = fields(schema, sample);
        let mut deck = Vec::new();
        for (index, field) in fields.iter().enumerate() {
            deck.extend((0..field.values.len()).map(|value| (index, value)));
        }
        deck.sort_by_key(|(_, value)| *value);
        let is_in_use = |field: &&Field| {
            let text = field.current.as_str().unwrap_or_default();
            let is_part = |image: &String| !text.is_empty() && image.contains(text);
            images.contains(text)
                || (mentions(&field.name(), "image version tag") && images.iter().any(is_part))
        };
        let is_unset = |field: &&Field| {
            let is_text = field.values[0].is_string();
            field.name() == "image" && field.current.is_null() && is_text && !images.is_empty()
        };
        let image = fields.iter().find(is_in_use);
        Self {
            schema: schema.clone(),
            sample: sample.clone(),
            image: image.or_else(|| fields.iter().find(is_unset)).cloned(),
            fields,
            deck,
        }
    }

    pub(crate) fn default_seeds(&self) -> std::ops::Range<u64> {
        let seeds = 1 + self.deck.len().div_ceil(EDITS_PER_SEED);
        0..seeds.min(MAX_DEFAULT_SEEDS) as u64
    }

    pub(crate) fn has_image(&self) -> bool {
        self.image.is_some()
    }

    /// The fields that these seeds do not change.
    pub(crate) fn untried(&self, seeds: &BTreeSet<u64>) -> Vec<String> {
        let cards = seeds.iter().flat_map(|seed| self.cards(*seed));
        let tried: BTreeSet<_> = cards.map(|(field, _)| field).collect();
        let untried = (0..self.fields.len()).filter(|index| !tried.contains(index));
        untried
            .map(|index| self.fields[index].path.join("."))
            .collect()
    }

    pub(crate) fn sequences(&self, seed: u64) -> Vec<Sequence> {
        let sequence = |(start, steps)| Sequence { seed, start, steps };
        let lives = match seed {
            0 => self.faults_on_the_sample(),
            _ => self.changes(seed),
        };
        lives.into_iter().map(sequence).collect()
    }

    fn faults_on_the_sample(&self) -> Vec<(Vec<Edit>, Vec<Step>)> {
        use {Action::*, Disturbance::*};
        let upgrade = self.upgrade(&self.sample);
        let mut repairs = vec![Create, DeleteChild(None)];
        repairs.extend(self.bad_image(&self.sample, Fault::PullFailure));
        repairs.extend([Recreate, Restore]);
        repairs.extend(upgrade.clone().map(Change));
        repairs.push(Delete);
        let undisturbed = |actions: Vec<Action>| actions.into_iter().map(Step::from).collect();
        let of_sample = |steps| (Vec::new(), steps);
        vec![
            of_sample(undisturbed(repairs)),
            (
                self.several_replicas().into_iter().collect(),
                undisturbed(vec![Create, LoseNode(upgrade), Delete]),
            ),
            of_sample(vec![
                Create.during(EACH_CRASH),
                Rest.during(Down),
                Delete.during(EACH_CRASH),
            ]),
            of_sample(vec![
                Create.during(Down),
                Recreate.during(Down),
                Delete.during(Down),
            ]),
            of_sample(vec![Create.during(Lag), Delete.during(Lag)]),
            of_sample(vec![Create.into(), Recreate.during(Rewind)]),
        ]
    }

    /// Changes and the changes back, with another event between them, or with a disturbance.
    fn changes(&self, seed: u64) -> Vec<(Vec<Edit>, Vec<Step>)> {
        let mut random = Rng::with_seed(seed);
        let mut spec = self.sample.clone();
        let mut edits = Vec::new();
        let mut undos = Vec::new();
        for (field, value) in self.cards(seed) {
            let field = &self.fields[field];
            let edit = field.edit(&self.schema, &spec, field.values[value].clone());
            undos.insert(0, Action::Change(edit.undoing(&spec)));
            spec = edit.applied_to(&spec);
            edits.push(Action::Change(edit));
        }
        let event = match random.usize(..4) {
            0 => Some(Action::DeleteChild(Some(random.usize(..4)))),
            1 => self.bad_image(&spec, Fault::Crash),
            2 => Some(Action::Restore),
            _ => Some(Action::LoseNode(None)),
        };
        let life = |event: Option<Action>, disturbance| {
            let changes = edits.iter().chain(&event).chain(&undos).cloned();
            let mut steps = vec![Action::Create.into()];
            steps.extend(changes.map(|action| Step {
                action,
                disturbance,
            }));
            steps.push(Action::Delete.into());
            (Vec::new(), steps)
        };
        let has_new_field = seed <= self.fields.len().div_ceil(EDITS_PER_SEED) as u64;
        let disturbances = [EACH_CRASH, Disturbance::Down, Disturbance::Lag];
        if has_new_field {
            vec![life(event, None), life(None, Some(EACH_CRASH))]
        } else if self.hand(seed).is_some() || random.bool() {
            vec![life(event, None)]
        } else {
            vec![life(None, random.choice(disturbances))]
        }
    }

    /// The seed's share of the deck, if it is one of the first.
    fn hand(&self, seed: u64) -> Option<&[(usize, usize)]> {
        let number = usize::try_from(seed.checked_sub(1)?).ok()?;
        self.deck.chunks(EDITS_PER_SEED).nth(number)
    }

    fn cards(&self, seed: u64) -> Vec<(usize, usize)> {
        let mut random = Rng::with_seed(!seed);
        match self.hand(seed) {
            Some(hand) => hand.into(),
            None if seed == 0 => Vec::new(),
            None => {
                let draws = 0..random.usize(1..=EDITS_PER_SEED);
                draws
                    .filter_map(|_| random.choice(&self.deck))
                    .copied()
                    .collect()
            }
        }
    }

    fn upgrade(&self, spec: &Value) -> Option<Edit> {
        let field = self.image.as_ref()?;
        let value = field.values.iter().find(|value| value.is_string())?;
        Some(field.edit(&self.schema, spec, value.clone()))
    }

    /// The fault is staged by image, so each has a number that no other image has.
    fn bad_image(&self, spec: &Value, fault: Fault) -> Option<Action> {
        let field = self.image.as_ref()?;
        let number = if fault == Fault::Crash { 9098 } else { 9099 };
        let good = field.current.as_str().unwrap_or(values::MADE_UP);
        let bad = match values::renumbered(good, |_| number) {
            tagged if field.name().ends_with("image") || good.contains(':') => tagged,
            version => version.replace(':', "-"),
        };
        Some(Action::BadImage(
            field.edit(&self.schema, spec, json!(bad)),
            fault,
        ))
    }

    /// One replica cannot both lack a node and keep working.
    fn several_replicas(&self) -> Option<Edit> {
        let is_count = |field: &&Field| values::is_count(&field.name()) && field.values[0].is_i64();
        let field = self.fields.iter().find(is_count)?;
        let is_short = field.current.as_i64().is_none_or(|count| count < 2);
        is_short.then(|| field.edit(&self.schema, &self.sample, json!(3)))
    }
}
