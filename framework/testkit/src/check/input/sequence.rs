//! The life of one resource, as a list of steps.

use super::edit::Edit;
use crate::{Fault, Property};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sequence {
    pub(crate) seed: u64,
    /// How the resource differs from the sample when it is created.
    pub(crate) start: Vec<Edit>,
    /// The first is [`Action::Create`].
    pub(crate) steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Step {
    pub(crate) action: Action,
    pub(crate) disturbance: Option<Disturbance>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    Create,
    Change(Edit),
    /// Change to an image that fails in this way, and back.
    BadImage(Edit, Fault),
    /// Delete the child of this number, or each in turn.
    DeleteChild(Option<usize>),
    /// Back everything up, delete it, and restore it.
    Restore,
    /// Leave a replica without a node, upgrade, and give it a node again.
    LoseNode(Option<Edit>),
    /// Delete the resource, and create another of its name.
    Recreate,
    /// Do nothing for a while.
    Rest,
    Delete,
}

/// What happens to the operator during a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Disturbance {
    /// It is killed after the write of this number, from 0, or after each.
    Crash(Option<usize>),
    /// It is killed before the step, and comes back after it.
    Down,
    /// Its watches of all but the resource's own kind are behind.
    Lag,
    /// After the step it restarts, and an API server that is behind answers its first list.
    Rewind,
}

/// The sequences that can run side by side. A restart would repair what another's operator missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Batch {
    Undisturbed,
    Restarts,
    Lags,
    Rewinds,
}

impl Action {
    pub(crate) fn during(self, disturbance: Disturbance) -> Step {
        Step {
            action: self,
            disturbance: Some(disturbance),
        }
    }
}

impl From<Action> for Step {
    fn from(action: Action) -> Self {
        Self {
            action,
            disturbance: None,
        }
    }
}

impl Step {
    /// The property that this step tests, unless it is part of any resource's life.
    pub(crate) fn property(&self) -> Option<Property> {
        match (self.disturbance, &self.action) {
            (Some(Disturbance::Crash(_)), _) | (Some(Disturbance::Down), Action::Rest) => {
                Some(Property::Crash)
            }
            (Some(Disturbance::Down), _) => Some(Property::MissedEvents),
            (Some(Disturbance::Lag | Disturbance::Rewind), _) => Some(Property::StaleCache),
            (None, Action::BadImage(..)) => Some(Property::Recovery),
            (None, Action::DeleteChild(_)) => Some(Property::DeletedChild),
            (None, Action::Restore) => Some(Property::Restore),
            (None, Action::LoseNode(_)) => Some(Property::NoNode),
            (None, _) => None,
        }
    }
}

impl Sequence {
    /// Whether it only creates the resource and perhaps deletes it, as for a reference.
    pub(crate) fn is_left_alone(&self) -> bool {
        let is_plain =
            |step: &Step| matches!(step.action, Action::Create | Action::Rest | Action::Delete);
        self.steps
            .iter()
            .all(|step| is_plain(step) && step.disturbance.is_none())
    }

    pub(crate) fn batch(&self) -> Batch {
        let batch = |step: &Step| match step.disturbance {
            None => Batch::Undisturbed,
            Some(Disturbance::Crash(_) | Disturbance::Down) => Batch::Restarts,
            Some(Disturbance::Lag) => Batch::Lags,
            Some(Disturbance::Rewind) => Batch::Rewinds,
        };
        self.steps
            .iter()
            .map(batch)
            .max()
            .unwrap_or(Batch::Undisturbed)
    }

    /// The same without the steps that test these properties. It is created and deleted anyway.
    pub(crate) fn without(mut self, skipped: &[Property]) -> Option<Self> {
        let batch = self.batch();
        let is_skipped = |step: &Step| step.property().is_some_and(|own| skipped.contains(&own));
        self.steps.retain_mut(|step| {
            if is_skipped(step) {
                step.disturbance = None;
            }
            !is_skipped(step)
        });
        (self.batch() == batch).then_some(self)
    }
}
