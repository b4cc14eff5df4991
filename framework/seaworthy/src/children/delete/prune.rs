//! Prunes the children that a complete pass no longer applies.

use std::collections::HashSet;

use super::holds_data;
use crate::api::{Class, Kind, ObjectKey, Result, Stop};
use crate::children::{ChildId, Children, Recheck};
use crate::client::Severity;

impl Children {
    /// Deletes the children that this pass did not ask for. Only a complete pass may call it.
    pub(crate) async fn prune(&mut self) -> Result {
        self.open_recorded_kinds().await?;
        let mut spared = Vec::new();
        for cache in self.child_caches().rev() {
            for child in self.children_in(cache) {
                if self.wants(&cache.kind, &child.key)
                    || child.terminating
                    || !self.may_prune(&cache.kind, &child)
                {
                    continue;
                }
                let is_deletable = child.marks.as_ref().is_some_and(|marks| marks.deletable);
                if child.is_retained() && !is_deletable {
                    continue;
                }
                if holds_data(&cache.kind) && !is_deletable {
                    spared.push((cache.kind.clone(), child.key.clone()));
                    continue;
                }
                if !self.may_delete_now(&cache.kind, &child.key) {
                    continue;
                }
                // A newer spec may want it again, and so may a pass that sees all the children.
                self.pass.owner.require_unchanged()?;
                if self.pass.find_missed_child(Recheck::All).await? {
                    return Err(Stop::new(
                        Class::Stale,
                        "Conflict",
                        "a child that was read as absent exists",
                    ));
                }
                self.delete(&cache.kind, &child, "it is no longer applied")
                    .await?;
            }
        }
        self.report_spared(spared);
        self.forget_pruned();
        self.forget_unused_kinds().await
    }

    /// A child stays while its namespace is not served, or while the pass may have left it out only
    /// because it could not see another namespace.
    fn may_delete_now(&self, kind: &Kind, key: &ObjectKey) -> bool {
        let why = match (
            self.pass.require_writable(kind, key),
            self.pass.unseen_namespace(),
        ) {
            (Ok(()), None) => return true,
            (Err(error), _) => error.to_string(),
            (Ok(()), Some(namespace)) => {
                format!("the pass could not list the namespace {namespace}")
            }
        };
        if self.pass.require_served().is_ok() {
            let note = format!(
                "{} is no longer applied, but stays: {why}",
                kind.describe(key)
            );
            self.pass
                .record_event(Severity::Warning, "ChildKept", &note);
        }
        false
    }

    /// Records an event for each child that was not spared by the last pass too.
    fn report_spared(&self, spared: Vec<ChildId>) {
        let mut memory = self.memory.lock();
        for (kind, key) in spared.iter().filter(|id| !memory.spared.contains(id)) {
            let child = kind.describe(key);
            let note = format!(
                "{child} is no longer applied. It holds data, so it stays until you delete it or \
                 its owner"
            );
            self.pass.record_event(Severity::Normal, "ChildKept", &note);
        }
        memory.spared = HashSet::from_iter(spared);
    }

    /// Drops what is remembered of unwanted children, and of changes that are now complete.
    fn forget_pruned(&self) {
        let mut memory = self.memory.lock();
        memory.accepted.retain(|id, _| self.wanted.contains(id));
        memory.unlabelled.clear();
        memory.changed_configs.clear();
        memory.replaced.clear();
        memory.deleted_configs.clear();
    }

    fn wants(&self, kind: &Kind, key: &ObjectKey) -> bool {
        let wanted = &self.wanted;
        // A cache of another version of the kind shows the same object.
        wanted.contains(&(kind.clone(), key.clone()))
            || wanted
                .iter()
                .any(|(wanted_kind, wanted_key)| wanted_key == key && wanted_kind.is(kind))
    }
}
