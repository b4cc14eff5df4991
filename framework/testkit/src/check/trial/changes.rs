//! The steps that change the spec, and undo a change that is refused or does not work.

use std::sync::Arc;

use serde_json::Value;

use super::{Stop, Symptom, Trial, wait::Until};
use crate::{
    Fault, Target,
    check::{
        input::{
            edit::{Edit, at, leaves},
            values::{is_count, mentions},
        },
        judge::status,
        plan::{Goal, Reference},
        snapshot::Snapshot,
    },
};

impl Trial<'_> {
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
    pub(super) async fn refusal(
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

    pub(super) async fn try_and_undo(
        &mut self,
        edit: &Edit,
        reference: &Arc<Reference>,
    ) -> Result<(), Stop> {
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

    pub(super) async fn bad_image(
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
}
