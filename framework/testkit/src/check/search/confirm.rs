//! Turns a suspicion into a report, or dismisses it.

use serde_json::Value;

use super::Search;
use crate::{
    check::{
        input::{sequence::Sequence, shrink},
        plan::{Plan, Reference},
        seeds::VARIABLE,
        trial::{Ending, Failure, Outcome, Pace, Symptom},
    },
    error::{Error, Result},
};

const MAX_SHRINKING_TRIALS: usize = 60;

impl Search<'_> {
    /// Fails if `sequence` does so again and again. Otherwise returns how it went at last.
    pub(super) async fn investigate(
        &mut self,
        sequence: &Sequence,
        mut failure: Failure,
    ) -> Result<(Plan, Outcome)> {
        // Each round gets further, or is the last.
        let failure = loop {
            tracing::info!(
                "seed {} may show a fault: repeating it alone",
                sequence.seed
            );
            tracing::debug!("{:?}: {}", failure.story, failure.detail);
            // The first reference may have been hasty, or may differ in what is generated.
            let has_learned = failure.rests_on_a_reference()
                && self.take_again(&failure.spec, self.pace.hold).await?;
            let (plan, outcome) = self.repeat(sequence, self.pace).await?;
            let Ending::Failed(again) = outcome.ending else {
                if !has_learned {
                    let property = failure.property();
                    self.checked.notes.insert(format!(
                        "Failed once, and then passed alone: seed {} ({property})",
                        sequence.seed
                    ));
                }
                return Ok((plan, outcome));
            };
            if again.sequence.steps.len() <= failure.sequence.steps.len() {
                break *again;
            }
            failure = *again;
        };

        tracing::info!("it does so alone too: shrinking");
        let shortest = self.shrink(failure).await?;
        tracing::info!(
            "confirming, with {} s of patience",
            self.check.patience.as_secs()
        );
        let mut last = self.confirm(&shortest.sequence).await?;
        if !matches!(last.1.ending, Ending::Failed(_)) && shortest.sequence != *sequence {
            last = self.confirm(sequence).await?;
        }
        match &last.1.ending {
            Ending::Failed(failure) if self.check.skipped.contains(&failure.property()) => {}
            Ending::Failed(failure) => return Err(self.report(failure).await?),
            _ => {
                let needed = self.pace.patience.max(last.1.longest_pause) * 2;
                self.pace.patience = needed.min(self.check.patience);
            }
        }
        Ok(last)
    }

    async fn shrink(&mut self, mut failure: Failure) -> Result<Failure> {
        let mut tried = vec![failure.sequence.clone()];
        while tried.len() < MAX_SHRINKING_TRIALS {
            let mut candidates = shrink::simpler(&failure.sequence, failure.crashes).into_iter();
            let Some(candidate) = candidates.find(|candidate| !tried.contains(candidate)) else {
                break;
            };
            if let Ending::Failed(shorter) = self.repeat(&candidate, self.pace).await?.1.ending
                && shorter.symptom == failure.symptom
            {
                failure = *shorter;
            }
            tried.push(candidate);
        }
        Ok(failure)
    }

    /// Runs a sequence with all patience. It fails only against a reference that had as much.
    async fn confirm(&mut self, sequence: &Sequence) -> Result<(Plan, Outcome)> {
        let patience = self.check.patience;
        let mut renewed = Vec::new();
        let mut pace = self.pace;
        loop {
            let (plan, outcome) = self.repeat(sequence, Pace { patience, ..pace }).await?;
            let Ending::Failed(failure) = &outcome.ending else {
                return Ok((plan, outcome));
            };
            let reference = self.knowledge.reference(&failure.spec);
            let is_certain = !failure.rests_on_a_reference()
                || renewed.contains(&failure.spec)
                || reference
                    .as_ref()
                    .is_none_or(|reference| reference.is_repeated && reference.held >= patience);
            if is_certain {
                return Ok((plan, outcome));
            }
            renewed.push(failure.spec.clone());
            let has_learned = self.take_again(&failure.spec, patience).await?;
            let pause = self
                .knowledge
                .reference(&failure.spec)
                .map(|reference| reference.longest_pause);
            let was_hasty = pause > Some(pace.hold / 2);
            if !has_learned && !was_hasty && self.is_like(&failure.spec, reference.as_deref()) {
                return Ok((plan, outcome));
            }
            pace.hold = pace
                .hold
                .max(pause.unwrap_or_default() * 3 / 2)
                .min(patience);
            self.pace.hold = pace.hold;
        }
    }

    /// Whether the reference of `spec` is now as an earlier one was.
    fn is_like(&self, spec: &Value, earlier: Option<&Reference>) -> bool {
        let both = self.knowledge.reference(spec).zip(earlier);
        both.is_some_and(|(new, old)| {
            self.knowledge
                .generated
                .are_alike(&old.snapshot, &new.snapshot)
        })
    }

    async fn repeat(&mut self, sequence: &Sequence, pace: Pace) -> Result<(Plan, Outcome)> {
        let (mut plans, _) = self.plan(std::slice::from_ref(sequence)).await?;
        let plan = plans.remove(0);
        let outcome = self.attempt(&plan, pace).await?;
        Ok((plan, outcome))
    }

    async fn report(&self, failure: &Failure) -> Result<Error> {
        let property = failure.property();
        let seed = failure.sequence.seed;
        let mut report = format!(
            "{property}: the operator {}.\n\nThe shortest sequence that shows it:",
            property.violation()
        );
        for (number, line) in (1..).zip(failure.story.iter().filter(|line| !line.is_empty())) {
            report += &format!("\n  {number}. {line}");
        }
        let heading = match failure.symptom {
            Symptom::State | Symptom::Stuck => "Beside a resource that was created with that spec:",
            Symptom::Shortage | Symptom::Claim | Symptom::Leftover => "Then:",
            Symptom::Unsettled | Symptom::Exit => "",
        };
        report += &format!("\n\n{heading}{}", failure.detail);
        if failure.symptom != Symptom::Exit {
            report += &format!(
                "\n\nThe operator's log ends:\n{}",
                self.operator.log().await?
            );
        }
        let lines: Vec<_> = report
            .trim_end()
            .lines()
            .map(seaworthy_printable::escape)
            .collect();
        // The test harness names a thread after its test.
        let thread = std::thread::current();
        let test = thread
            .name()
            .filter(|name| *name != "main" && !name.starts_with("tokio"));
        let command = format!("{VARIABLE}={seed} cargo test {}", test.unwrap_or_default());
        Ok(Error::Check {
            property,
            seed,
            report: lines.join("\n"),
            repeat: command.trim_end().into(),
        })
    }
}

impl Failure {
    fn rests_on_a_reference(&self) -> bool {
        matches!(
            self.symptom,
            Symptom::State | Symptom::Stuck | Symptom::Leftover
        )
    }
}
