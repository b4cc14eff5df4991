//! What each step does, and the two ends that steps wait for: a reference's state, and nothing.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;

use super::{Stop, Symptom, Trial, wait::Until};
use crate::{
    Property,
    check::{
        input::sequence::{Action, Step},
        plan::{Goal, Reference},
        snapshot::Snapshot,
    },
};

impl Trial<'_> {
    pub(super) async fn step(&mut self, step: &Step, goal: &Goal) -> Result<(), Stop> {
        let reference = &goal.reference;
        self.disturb(step.disturbance).await?;
        match &step.action {
            Action::Create => {
                self.tell(format!(
                    "create the resource with the spec {}",
                    reference.spec
                ));
                self.create(&reference.spec).await?;
                match goal.is_bad {
                    true => self.wait_for_first_state(self.pace.hold).await,
                    false => self.reach(reference, self.pace.quiet).await,
                }
            }
            Action::Change(edit) if goal.is_bad => {
                self.tell(format!("{edit}, which does not work, and undo that"));
                self.try_and_undo(edit, reference).await
            }
            Action::Change(edit) => {
                self.tell(edit.to_string());
                let before = self.snapshot.clone();
                self.edit(edit).await?;
                self.reach_or_refuse(edit, &before, goal).await
            }
            Action::BadImage(edit, fault) => self.bad_image(edit, *fault, reference).await,
            Action::DeleteChild(only) => self.delete_children(*only, reference).await,
            Action::Restore => self.restore(reference).await,
            Action::LoseNode(upgrade) => self.lose_node(upgrade.as_ref(), goal).await,
            Action::Recreate => self.recreate(step.disturbance, reference).await,
            Action::Rest => {
                self.tell("change nothing");
                let time = if step.disturbance.is_some() {
                    self.pace.hold
                } else {
                    self.pace.rest
                };
                self.reach(reference, time).await
            }
            Action::Delete => {
                self.tell("delete the resource");
                self.delete().await
            }
        }
    }

    pub(super) async fn delete(&mut self) -> Result<(), Stop> {
        let last = self.begin_deletion();
        self.request_deletion().await?;
        self.wait_for_cleanup(&last).await
    }

    /// Waits for the state of the reference, with the passwords that there were.
    pub(super) async fn reach(
        &mut self,
        reference: &Arc<Reference>,
        quiet: Duration,
    ) -> Result<(), Stop> {
        self.expected = Some(reference.clone());
        let problems = |trial: &Self| {
            let mut problems = trial
                .judge
                .differences(&reference.snapshot, &trial.snapshot);
            for (place, password) in trial.judge.passwords(&trial.snapshot) {
                if trial
                    .passwords
                    .get(&place)
                    .is_some_and(|old| *old != password)
                {
                    problems.push(format!("{place} was generated again"));
                }
            }
            problems.extend(
                trial
                    .snapshot
                    .resource
                    .is_none()
                    .then(|| "the resource is gone".into()),
            );
            problems
        };
        self.wait(Until::Quiet(quiet), Symptom::State, problems)
            .await?;
        self.passwords = self.judge.passwords(&self.snapshot);
        self.remember_claims();
        Ok(())
    }

    /// Returns the last snapshot. A claim with an owner may go with the resource.
    pub(super) fn begin_deletion(&mut self) -> Snapshot {
        self.claims
            .retain(|claim| claim.object.owner_references().is_empty());
        self.snapshot.clone()
    }

    pub(super) async fn wait_for_cleanup(&mut self, last: &Snapshot) -> Result<(), Stop> {
        let problems = |trial: &Self| match trial.skips(Property::Cleanup) {
            true => Vec::from_iter(
                trial
                    .snapshot
                    .resource
                    .as_ref()
                    .map(|_| "the resource stays".into()),
            ),
            false => trial.judge.leftovers(last, &trial.snapshot).0,
        };
        self.wait(Until::Quiet(self.pace.quiet), Symptom::Leftover, problems)
            .await?;
        let retained = self.judge.leftovers(last, &self.snapshot).1;
        self.notes
            .extend(retained.into_iter().map(|name| format!("Retained: {name}")));
        Ok(())
    }
}
