//! A pass for a unit test: outside any queue, and with its report.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::Value;

use super::ControllerLoop;
use crate::api::{Kind, ObjectKey, Result};
use crate::children::ChildId;
use crate::workqueue::{Next, WorkItem};

/// What a pass leaves besides its writes.
pub(crate) struct Ending {
    pub(crate) result: Result,
    pub(crate) requeue: Option<Duration>,
    /// The children that it has applied or kept.
    pub(crate) wanted: HashSet<ChildId>,
}

impl ControllerLoop {
    pub(crate) fn has_pass_for(&self, key: &ObjectKey) -> bool {
        self.begin(&self.item(key)).is_some()
    }

    /// The key and the object that an apply of `child` would store for this owner.
    pub(crate) fn as_child(
        &self,
        owner: &ObjectKey,
        kind: &Kind,
        child: Value,
    ) -> Option<(ObjectKey, Value)> {
        let (cx, _) = self.begin(&self.item(owner))?;
        Some(cx.children.as_applied(kind, child))
    }

    /// Those that its passes give a resource. `has_distant_child` is for one that no owner reference reaches.
    pub(crate) fn finalizers(&self, has_distant_child: bool) -> Vec<String> {
        let deletes_children = self.settings.ordered_deletion || has_distant_child;
        let for_children = deletes_children.then(|| self.children_finalizer());
        let own = self.settings.finalizer.clone();
        own.into_iter().chain(for_children).collect()
    }

    pub(crate) async fn pass_alone(&self, key: &ObjectKey) -> Option<Ending> {
        let mut item = self.item(key);
        let (mut cx, memory) = self.begin(&item)?;
        let result = self.act(&mut item, &mut cx, &memory).await;
        let requeue = match self.conclude(&mut cx, &memory, result.clone()).await {
            Next::Rest(delay) => delay,
            _ => None,
        };
        Some(Ending {
            result,
            requeue,
            wanted: std::mem::take(&mut cx.children.wanted),
        })
    }

    fn item(&self, key: &ObjectKey) -> WorkItem {
        WorkItem::alone(key.clone(), self.limits)
    }
}
