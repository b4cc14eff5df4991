//! Takes the references that sequences need.

use std::{sync::Arc, time::Duration};

use futures::future::try_join_all;
use serde_json::Value;

use super::{SIDE_BY_SIDE, Search};
use crate::{
    check::{
        input::{
            edit::Edit,
            sequence::{Action, Sequence},
        },
        judge::status,
        plan::{Missing, Plan, Reference, edited},
        snapshot::Stored,
        trial::{Failure, Pace, Symptom},
    },
    error::{Error, Result},
    sweep::state::listed,
};

/// A reference, and what went wrong while it was taken. The error is the API server's refusal.
type Taken = Result<(Reference, Option<(Symptom, String)>), String>;

impl Search<'_> {
    /// Learns from the sample how long the operator pauses, what it generates, and whether it keeps
    /// to a resource's namespace.
    pub(super) async fn study_the_sample(&mut self) -> Result<Arc<Reference>> {
        let sample = &self.operator.sample;
        let mut pace = self.pace;
        // It has to get there once, however slow it is.
        pace.patience = self.check.patience;
        let refused = |why| Error::Invalid(format!("the API server refuses the sample: {why}"));
        let (first, failure) = self
            .take(&sample.spec, pace.rest, Some(pace))
            .await?
            .map_err(refused)?;
        if !matches!(failure, Some((Symptom::Unsettled | Symptom::Exit, _))) {
            self.require_working(&first).await?;
        }
        self.pace.hold = self
            .pace
            .hold
            .max(first.longest_pause * 3 / 2)
            .min(self.check.patience);
        self.pace.patience = self
            .pace
            .patience
            .max(self.pace.hold * 2)
            .min(self.check.patience);
        self.knowledge.set_reference(&sample.spec, Some(first));
        self.take_again(&sample.spec, self.pace.hold).await?;
        if let Some(failure) = failure {
            let suspicion = self.suspicion(0, Vec::new(), failure);
            self.investigate(&suspicion.sequence.clone(), suspicion)
                .await?;
        }
        if sample.can_be_copied() {
            self.width = SIDE_BY_SIDE;
            self.stop_sharing();
        }
        let reference = self.knowledge.reference(&sample.spec);
        reference.ok_or_else(|| refused("it took it only once".into()))
    }

    /// Also returns what went wrong with the references that it took.
    pub(super) async fn plan(
        &mut self,
        sequences: &[Sequence],
    ) -> Result<(Vec<Plan>, Vec<Failure>)> {
        let sample = &self.operator.sample.spec;
        let mut suspicions = Vec::new();
        loop {
            let mut plans = Vec::new();
            let mut missing: Vec<(Value, u64, Vec<Edit>)> = Vec::new();
            for sequence in sequences {
                match self.knowledge.plan(sample, sequence) {
                    Ok(plan) => plans.push(plan),
                    Err(Missing(edits)) => {
                        let spec = edited(sample, &edits);
                        if missing.iter().all(|(other, ..)| *other != spec) {
                            missing.push((spec, sequence.seed, edits));
                        }
                    }
                }
            }
            if missing.is_empty() {
                return Ok((plans, suspicions));
            }
            missing.truncate(self.width);
            let taken = try_join_all(
                missing
                    .iter()
                    .map(|(spec, ..)| self.take(spec, self.pace.hold, None)),
            )
            .await?;
            if self.stop_sharing() {
                continue;
            }
            for ((spec, seed, edits), taken) in missing.into_iter().zip(taken) {
                match taken {
                    Ok((reference, failure)) => {
                        self.knowledge.set_reference(&spec, Some(reference));
                        suspicions
                            .extend(failure.map(|failure| self.suspicion(seed, edits, failure)));
                    }
                    Err(why) => {
                        self.knowledge.set_reference(&spec, None);
                        self.checked
                            .notes
                            .extend(edits.last().map(|edit| format!("Refused: {edit}: {why}")));
                    }
                }
            }
        }
    }

    /// Takes a reference again, alone, and learns from how it differs. Returns whether it did.
    pub(super) async fn take_again(&mut self, spec: &Value, hold: Duration) -> Result<bool> {
        let Some(old) = self.knowledge.reference(spec) else {
            return Ok(false);
        };
        let Ok((new, _)) = self.take(spec, hold, None).await? else {
            return Ok(false);
        };
        let known = self.knowledge.generated.clone();
        self.knowledge.generated.learn(&old.snapshot, &new.snapshot);
        let better = if new.held >= old.held {
            new
        } else {
            Reference::clone(&old)
        };
        self.knowledge.set_reference(
            spec,
            Some(Reference {
                is_repeated: true,
                ..better
            }),
        );
        Ok(known != self.knowledge.generated)
    }

    async fn take(&self, spec: &Value, hold: Duration, pace: Option<Pace>) -> Result<Taken> {
        let trial = self.trial(pace.unwrap_or(self.pace)).await?;
        Box::pin(trial.take_reference(spec, hold)).await
    }

    fn suspicion(
        &self,
        seed: u64,
        start: Vec<Edit>,
        (symptom, detail): (Symptom, String),
    ) -> Failure {
        let last = if symptom == Symptom::Unsettled {
            Action::Rest
        } else {
            Action::Delete
        };
        Failure {
            spec: edited(&self.operator.sample.spec, &start),
            sequence: Sequence {
                seed,
                start,
                steps: vec![Action::Create.into(), last.into()],
            },
            symptom,
            detail,
            story: Vec::new(),
            crashes: 0,
        }
    }

    /// An operator that does nothing would have each property.
    async fn require_working(&mut self, reference: &Reference) -> Result {
        let snapshot = &reference.snapshot;
        let problem = if status::is_ready(snapshot) == Some(false) || status::is_behind(snapshot) {
            format!(
                "the sample does not become ready: {}",
                status::summary(snapshot)
            )
        } else if snapshot.children().next().is_none() && snapshot.status().is_null() {
            "the operator creates nothing for the sample, and writes no status".into()
        } else {
            let unready = snapshot
                .replicas()
                .filter(|pod| !pod.is_ready())
                .map(Stored::title);
            let notes = unready.map(|pod| format!("Never ready, even for the sample: {pod}"));
            self.checked.notes.extend(notes);
            let refused = reference.refused_writes.iter();
            self.checked.notes.extend(
                refused
                    .map(|write| format!("The API server refuses, even for the sample: {write}")),
            );
            return Ok(());
        };
        let refused = match &reference.refused_writes[..] {
            [] => String::new(),
            writes => format!("\nThe API server refuses:{}", listed(writes)),
        };
        let log = self.operator.log().await?;
        let problem = seaworthy_printable::escape(&problem);
        Err(Error::Invalid(format!(
            "nothing can be checked, as {problem}{refused}\nThe operator's log ends:\n{log}"
        )))
    }
}
