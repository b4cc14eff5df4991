//! Runs the seeds' sequences, side by side where the operator allows.
//!
//! These trials are impatient, and so a failure among them is only a suspicion. `confirm` repeats
//! it alone, shrinks it, and repeats it once more with all the patience that the check has.

mod confirm;
mod references;

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use futures::future::try_join_all;

use super::{
    Check, Checked, Seeds,
    input::{
        generate::Generator,
        sequence::{Action, Batch, Sequence},
    },
    operator::Operator,
    plan::{Knowledge, Plan},
    trial::{Ending, Outcome, Pace, Trial},
};
use crate::error::{Error, Result};

const SIDE_BY_SIDE: usize = 8;
/// Enough for each batch to run side by side.
const SEEDS_AT_A_TIME: usize = 25;
const MAX_NAMED_FIELDS: usize = 10;
const FIRST_PACE: Pace = Pace {
    quiet: Duration::from_millis(800),
    hold: Duration::from_millis(2500),
    rest: Duration::from_secs(11),
    patience: Duration::from_secs(5),
};

pub(super) struct Search<'a> {
    check: &'a Check,
    operator: &'a Operator<'a>,
    knowledge: Knowledge,
    pace: Pace,
    /// How many trials run at once.
    width: usize,
    trials: AtomicUsize,
    checked: Checked,
}

impl<'a> Search<'a> {
    pub(super) fn new(check: &'a Check, operator: &'a Operator<'a>) -> Self {
        Self {
            check,
            operator,
            knowledge: Knowledge::default(),
            pace: Pace {
                rest: FIRST_PACE.rest.min(check.patience),
                patience: FIRST_PACE.patience.min(check.patience),
                ..FIRST_PACE
            },
            width: 1,
            trials: AtomicUsize::new(1),
            checked: Checked::default(),
        }
    }

    pub(super) async fn run(mut self, seeds: Option<Seeds>) -> Result<Checked> {
        if seeds.as_ref().is_some_and(|seeds| seeds.0.is_empty()) {
            return Err(Error::Invalid("the range of seeds is empty".into()));
        }
        let reference = self.study_the_sample().await?;
        let sample = &self.operator.sample;
        let images = reference.snapshot.images();
        let generator = Generator::new(&sample.schema, &sample.spec, &images);
        let seeds = seeds.unwrap_or_else(|| generator.default_seeds().into()).0;
        if !images.is_empty() && !generator.has_image() {
            self.checked.notes.insert(
                "Not tried: a bad image and an upgrade, as no field chooses the image".into(),
            );
        }
        let untried = generator.untried(&seeds);
        if !untried.is_empty() {
            let named = untried[..untried.len().min(MAX_NAMED_FIELDS)].join(", ");
            let note = format!("Not changed by these seeds ({}): {named}", untried.len());
            self.checked.notes.insert(note);
        }

        for seeds in Vec::from_iter(seeds).chunks(SEEDS_AT_A_TIME) {
            let sequences = seeds.iter().flat_map(|seed| generator.sequences(*seed));
            let mut sequences: Vec<_> = sequences
                .filter_map(|sequence| sequence.without(&self.check.skipped))
                .filter(|sequence| {
                    sequence.batch() != Batch::Rewinds || self.operator.accepts_stale_lists()
                })
                .collect();
            // Plain changes come first, since the others build on them.
            sequences.sort_by_key(|sequence| (sequence.batch(), sequence.seed == 0));
            for batch in sequences.chunk_by(|one, other| one.batch() == other.batch()) {
                self.run_batch(batch.iter().cloned().collect()).await?;
            }
            self.checked.seeds += seeds.len();
            tracing::info!("{} seeds have passed", self.checked.seeds);
        }
        Ok(self.checked)
    }

    async fn run_batch(&mut self, mut pending: VecDeque<Sequence>) -> Result {
        while !pending.is_empty() {
            let sequences: Vec<_> = pending.drain(..self.width.min(pending.len())).collect();
            let (plans, suspicions) = self.plan(&sequences).await?;
            if !suspicions.is_empty() {
                for suspicion in suspicions {
                    self.investigate(&suspicion.sequence.clone(), suspicion)
                        .await?;
                }
                // The references have been taken again.
                sequences
                    .into_iter()
                    .rev()
                    .for_each(|sequence| pending.push_front(sequence));
                continue;
            }
            let outcomes = match plans.len() <= self.width {
                true => {
                    try_join_all(plans.iter().map(|plan| self.attempt(plan, self.pace))).await?
                }
                false => Vec::new(),
            };
            if self.stop_sharing() || outcomes.is_empty() {
                sequences
                    .into_iter()
                    .rev()
                    .for_each(|sequence| pending.push_front(sequence));
                continue;
            }
            for (mut plan, mut outcome) in plans.into_iter().zip(outcomes) {
                if let Ending::Failed(failure) = outcome.ending {
                    (plan, outcome) = self.investigate(&plan.sequence, *failure).await?;
                }
                pending.extend(self.record(plan, outcome));
            }
        }
        Ok(())
    }

    /// Returns the sequence to run again, without the step that was refused.
    fn record(&mut self, mut plan: Plan, outcome: Outcome) -> Option<Sequence> {
        self.checked.notes.extend(outcome.notes);
        self.checked.crashes += outcome.crashes;
        let steps = &mut plan.sequence.steps;
        match outcome.ending {
            Ending::Passed => {
                self.checked.sequences += 1;
                self.checked.changes += steps
                    .iter()
                    .filter(|step| matches!(step.action, Action::Change(_)))
                    .count();
                self.knowledge.accept(&plan);
                None
            }
            // Its property is skipped, or its resource could not be created or deleted.
            Ending::Failed(_) | Ending::Refused(0) => None,
            Ending::Refused(index) => {
                match &steps[index].action {
                    Action::Change(edit) | Action::LoseNode(Some(edit)) => {
                        self.knowledge
                            .refuse(edit, &plan.goals[index - 1].reference.spec);
                    }
                    _ => drop(steps.remove(index)),
                }
                Some(plan.sequence)
            }
        }
    }

    /// Once the operator has written outside their namespaces, trials may have got in each other's
    /// way. From then on they take turns. Returns whether that has just happened.
    fn stop_sharing(&mut self) -> bool {
        let must_stop = self.width > 1 && self.operator.has_strayed.load(Ordering::Relaxed);
        if must_stop {
            self.width = 1;
        }
        must_stop
    }

    async fn attempt(&self, plan: &Plan, pace: Pace) -> Result<Outcome> {
        Box::pin(self.trial(pace).await?.run(plan)).await
    }

    async fn trial(&self, pace: Pace) -> Result<Trial<'a>> {
        let number = self.trials.fetch_add(1, Ordering::Relaxed);
        Trial::new(
            self.check,
            self.operator,
            &self.knowledge.generated,
            pace,
            number,
        )
        .await
    }
}
