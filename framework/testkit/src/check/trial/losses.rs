//! The steps that delete something which has to come back: a child, the resource, or everything.

use std::sync::Arc;

use kube::ResourceExt;

use super::{Stop, Symptom, Trial};
use crate::{
    Backup,
    check::{
        input::sequence::Disturbance,
        plan::Reference,
        snapshot::{CLAIMS, PODS, Stored},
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
    pub(super) async fn delete_children(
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

    pub(super) async fn restore(&mut self, reference: &Arc<Reference>) -> Result<(), Stop> {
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

    pub(super) async fn recreate(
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
}
