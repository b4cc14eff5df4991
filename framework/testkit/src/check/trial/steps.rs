//! What each step does, and what it expects then.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use serde_json::Value;

use super::{Stop, Symptom, Trial, wait::Until};
use crate::{
    Backup, Fault, Property, Target,
    check::{
        input::{
            edit::{Edit, at, leaves},
            sequence::{Action, Disturbance, Step},
            values::{is_count, mentions},
        },
        judge::status,
        plan::{Goal, Reference},
        snapshot::{CLAIMS, PODS, Snapshot, Stored},
    },
    sweep::state::listed,
};

/// Nobody expects these to be made again: they hold data, or run once.
const NOT_DELETED: [&str; 5] = [
    CLAIMS,
    "persistentvolumes",
    "namespaces",
    "customresourcedefinitions",
    "jobs",
];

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

    pub(super) async fn edit(&mut self, edit: &Edit) -> Result<(), Stop> {
        // Any other change may well ask for a new password.
        let name = edit.path.join(".").to_lowercase();
        let keeps_passwords = mentions(&name, "image") || is_count(&name);
        let is_token = |text: &str| {
            text.chars()
                .all(|character| character.is_alphanumeric() || "+/=_-".contains(character))
        };
        self.passwords
            .retain(|_, password| keeps_passwords && is_token(password));
        match self.change(&edit.applied_to(&self.spec)).await {
            Err(Stop::Refused(why)) => Err(Stop::Refused(format!("{edit}: {why}"))),
            changed => changed,
        }
    }

    /// A change that the operator declines, and says so, has to be undone without a trace.
    pub(super) async fn reach_or_refuse(
        &mut self,
        edit: &Edit,
        before: &Snapshot,
        goal: &Goal,
    ) -> Result<(), Stop> {
        let earlier = self.expected.clone();
        let reached = self.reach(&goal.reference, self.pace.quiet).await;
        let (Err(Stop::Failed(Symptom::State | Symptom::Unsettled, _)), Some(earlier)) =
            (&reached, earlier)
        else {
            return reached;
        };
        match self.refusal(before, &goal.reference).await? {
            Some(why) if goal.may_refuse => {
                self.tell(", which the operator refuses, and undo that");
                self.undo(&earlier).await?;
                Err(Stop::Refused(format!(
                    "{edit} from {}: {why}",
                    at(&earlier.spec, &edit.path)
                )))
            }
            _ => reached,
        }
    }

    /// What the operator says to decline what was done since `before`, if anything.
    async fn refusal(
        &self,
        before: &Snapshot,
        reference: &Reference,
    ) -> Result<Option<String>, Stop> {
        if status::is_refusal(&status::news(
            &self.snapshot,
            &[before, &reference.snapshot],
        )) {
            return Ok(Some(status::summary(&self.snapshot)));
        }
        Ok(self.warnings_since(before.resource.as_ref()).await?.pop())
    }

    async fn try_and_undo(&mut self, edit: &Edit, reference: &Arc<Reference>) -> Result<(), Stop> {
        self.edit(edit).await?;
        // Nothing is asked of the operator meanwhile. It only has to have seen the spec.
        let unseen =
            |trial: &Self| Vec::from_iter(status::is_behind(&trial.snapshot).then(String::new));
        match self
            .wait(Until::Held(self.pace.hold), Symptom::State, unseen)
            .await
        {
            Ok(()) | Err(Stop::Failed(Symptom::State, _)) => self.undo(reference).await,
            stopped => stopped,
        }
    }

    async fn undo(&mut self, reference: &Arc<Reference>) -> Result<(), Stop> {
        let before = self.snapshot.clone();
        self.change(&reference.spec).await?;
        match self.reach(reference, self.pace.quiet).await {
            Err(Stop::Failed(Symptom::State, detail)) => {
                let mut news = status::news(&self.snapshot, &[&before, &reference.snapshot]);
                news.extend(self.warnings_since(before.resource.as_ref()).await?);
                match status::is_irreversible(&news) {
                    true => Err(Stop::Refused(format!("a way back: {}", news.join("; ")))),
                    false => Err(Stop::Failed(Symptom::Stuck, detail)),
                }
            }
            reached => reached,
        }
    }

    async fn bad_image(
        &mut self,
        edit: &Edit,
        fault: Fault,
        reference: &Arc<Reference>,
    ) -> Result<(), Stop> {
        let how = if fault == Fault::Crash {
            "crashes"
        } else {
            "cannot be pulled"
        };
        self.tell(format!("{edit}, which {how}, and undo that"));
        // The field may have only a part of the image, and may have a default.
        let stored = self
            .snapshot
            .resource
            .as_ref()
            .map_or(&Value::Null, |resource| &resource.data["spec"]);
        let good = at(stored, &edit.path).as_str();
        let new = leaves(&edit.value);
        for bad in new.iter().filter_map(|(_, leaf)| leaf.as_str()) {
            let whole = self.snapshot.images().into_iter();
            let whole = whole.filter_map(|image| {
                good.filter(|good| image.contains(good))
                    .map(|good| image.replace(good, bad))
            });
            for image in whole.chain(bad.contains(':').then(|| bad.into())) {
                self.operator.cluster.inject(Target::image(image), fault);
            }
        }
        self.try_and_undo(edit, reference).await
    }

    async fn delete_children(
        &mut self,
        only: Option<usize>,
        reference: &Arc<Reference>,
    ) -> Result<(), Stop> {
        self.judge.has_history = true;
        for number in only.map_or(0..self.deletable_children().len(), |number| {
            number..number + 1
        }) {
            let Some((has_password, child)) =
                self.deletable_children().into_iter().cycle().nth(number)
            else {
                break;
            };
            self.story.pop();
            self.story.push(format!("delete {}", child.title()));
            self.deleted_child = Some(number);
            self.passwords.retain(|_, _| !has_password);
            self.claims.retain(|claim| {
                claim
                    .object
                    .owner_references()
                    .iter()
                    .all(|owner| owner.uid != child.uid())
            });
            let before = self.snapshot.clone();
            self.delete_object(&child).await?;
            let reached = self.reach(reference, self.pace.quiet).await;
            // A new password may not open the data, so the operator may ask for the old one.
            if has_password
                && let Err(Stop::Failed(Symptom::State, _)) = reached
                && let Some(why) = self.refusal(&before, reference).await?
            {
                return Err(Stop::Refused(format!(
                    "a new Secret {}: {why}",
                    child.name()
                )));
            }
            reached?;
        }
        Ok(())
    }

    /// Those with passwords come last, and are marked.
    fn deletable_children(&self) -> Vec<(bool, Stored)> {
        let is_deletable = |child: &&Stored| {
            !NOT_DELETED.contains(&&*child.resource)
                && child.object.finalizers().is_empty()
                && (child.resource != PODS || child.is_replica())
        };
        let marked = |child: &Stored| {
            (
                self.judge.has_password(&self.snapshot, child),
                child.clone(),
            )
        };
        let mut children: Vec<_> = self
            .snapshot
            .children()
            .filter(is_deletable)
            .map(marked)
            .collect();
        children.sort_by_key(|(has_password, child)| (*has_password, child.title()));
        children
    }

    async fn restore(&mut self, reference: &Arc<Reference>) -> Result<(), Stop> {
        self.tell(
            "back up, delete everything, and restore without UIDs, owner references and status",
        );
        let stored = self
            .snapshot
            .objects
            .iter()
            .filter(|stored| stored.resource != PODS);
        let objects = stored
            .map(|stored| &stored.object)
            .chain(&self.snapshot.resource);
        let backup = Backup::of(objects.cloned().collect());
        self.delete().await?;
        self.wipe().await?;
        self.judge.has_history = true;
        self.admin.restore(&backup).await?;
        self.apply_companions(true).await?;
        self.reach(reference, self.pace.hold).await
    }

    async fn recreate(
        &mut self,
        disturbance: Option<Disturbance>,
        reference: &Arc<Reference>,
    ) -> Result<(), Stop> {
        self.tell("delete the resource, and create another of its name");
        let last = self.begin_deletion();
        let version = self.request_deletion().await?;
        self.look().await?;
        if disturbance != Some(Disturbance::Down) || self.snapshot.resource.is_some() {
            self.wait_for_cleanup(&last).await?;
        }
        self.passwords.clear();
        self.judge.has_history = true;
        self.create(&reference.spec).await?;
        self.reach(reference, self.pace.quiet).await?;
        if disturbance != Some(Disturbance::Rewind) {
            return Ok(());
        }
        self.tell(", and restart the operator on an API server that still shows the first");
        // Most operators make children again for the old resource, which does no lasting harm.
        self.claims.clear();
        self.passwords.clear();
        let deletions = self.activity.claim_deletions;
        self.rewind(&version).await?;
        let reached = self.reach(reference, self.pace.hold).await;
        if self.activity.claim_deletions > deletions {
            return Err(Stop::Failed(
                Symptom::State,
                listed(&["it deletes the claims of the new resource"]),
            ));
        }
        reached
    }

    /// Returns the last snapshot. A claim with an owner may go with the resource.
    fn begin_deletion(&mut self) -> Snapshot {
        self.claims
            .retain(|claim| claim.object.owner_references().is_empty());
        self.snapshot.clone()
    }

    async fn wait_for_cleanup(&mut self, last: &Snapshot) -> Result<(), Stop> {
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
