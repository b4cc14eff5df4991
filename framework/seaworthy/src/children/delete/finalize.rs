//! Our finalizer on an owner: when it is added, and the deletion of children that it waits for.

use std::sync::Arc;

use crate::api::{ObjectKey, Result, Stop};
use crate::cache::{Cache, Entry};
use crate::children::{Children, finalizer};
use crate::client::Severity;

impl Children {
    /// Adds our finalizer to the owner, if we have to delete this child and not the garbage
    /// collector.
    pub(crate) async fn ensure_finalizer_for(&self, child: &ObjectKey) -> Result {
        let is_collected = self.pass.owner.can_be_referenced_by(child);
        if !is_collected || self.pass.owner.ordered_deletion {
            self.pass
                .add_finalizer(&finalizer(self.pass.owner.operator()))
                .await?;
        }
        if !is_collected {
            self.ensure_orphan_lease().await?;
        }
        Ok(())
    }

    /// Deletes every child that is not retained, in the reverse order of the declarations, unless they were orphaned.
    ///
    /// Each kind is gone before the next is begun.
    pub(crate) async fn remove_children(&mut self) -> Result {
        self.open_recorded_kinds().await?;
        if self.was_orphaned().await? {
            return Ok(());
        }
        // All the operator's controllers share the finalizer.
        let mut caches = self.siblings.child_caches();
        caches.extend(self.child_caches().cloned());
        for cache in caches.iter().rev() {
            for child in self.unretained_in(cache) {
                self.delete(&cache.kind, &child, "its owner is being deleted")
                    .await?;
            }
            if let Some(child) = self.unretained_in(cache).first() {
                let child = cache.kind.describe(&child.key);
                return Err(Stop::waiting(
                    "ChildTerminating",
                    format_args!("waiting for {child} to go"),
                ));
            }
        }
        // To wait for them would let one tenant's missing Role hold up every other's deletions.
        if let Some(namespace) = caches
            .iter()
            .find_map(|cache| cache.unseen_namespaces().pop())
        {
            let note =
                format!("Any children in the namespace {namespace} stay, since it is not served");
            self.pass
                .record_event(Severity::Warning, "ChildKept", &note);
        }
        Ok(())
    }

    fn unretained_in(&self, cache: &Arc<Cache>) -> Vec<Arc<Entry>> {
        let mut children = self.children_in(cache);
        children.retain(|child| !child.is_retained());
        children
    }
}
