//! Deletes children: those no longer wanted, and all of them when their owner goes.

use std::sync::Arc;

use crate::access::Role;
use crate::cache::{Cache, Entry, Topic};
use crate::object::{Kind, Object, ObjectKey};
use crate::{Context, Result, Stop};

impl Context {
    /// Deletes the children that this pass did not ask for. Only a complete pass may call it.
    pub(crate) async fn prune(&mut self) -> Result {
        self.open_noted_kinds().await?;
        for cache in self.child_caches().rev() {
            for child in self.children_in(cache) {
                if !self.wants(&cache.kind, &child.key) {
                    // A newer spec may want it again.
                    self.owner.require_unchanged()?;
                    self.remove(cache, &child).await?;
                }
            }
        }
        self.memory.lock().accepted.retain(|child, _| self.findings.wanted.contains(child));
        self.forget_unused_kinds().await
    }

    /// Deletes every child, in the reverse order of the declarations. Each kind is gone before the next is begun.
    pub(crate) async fn remove_children(&mut self) -> Result {
        self.open_noted_kinds().await?;
        for cache in self.child_caches().rev() {
            for child in self.children_in(cache) {
                self.remove(cache, &child).await?;
            }
            if let Some(child) = self.children_in(cache).first() {
                let child = cache.kind.describe(&child.key);
                return Err(Stop::waiting("ChildTerminating", format_args!("waiting for {child} to go")));
            }
        }
        Ok(())
    }

    /// Deletes one child now, if it exists and is ours.
    pub(crate) async fn remove_child<K: Object>(&self, key: &ObjectKey) -> Result {
        let kind = Kind::of::<K>();
        for cache in self.cluster.caches_as(Role::Owned).filter(|cache| cache.kind == kind) {
            if let Some(child) = self.children_in(cache).iter().find(|child| child.key == *key) {
                self.remove(cache, child).await?;
            }
        }
        Ok(())
    }

    /// Makes any change to a child run the pass again, whether or not this pass gets as far as that child.
    pub(crate) fn track_children(&self) {
        for cache in self.cluster.caches_as(Role::Owned) {
            self.cluster.track(cache, &Topic::Owner(self.owner.uid().into()));
        }
    }

    fn wants(&self, kind: &Kind, key: &ObjectKey) -> bool {
        let wanted = &self.findings.wanted;
        // A cache of another version of the kind shows the same object.
        wanted.contains(&(kind.clone(), key.clone())) || wanted.iter().any(|it| it.1 == *key && it.0.is(kind))
    }

    pub(super) fn children_in(&self, cache: &Arc<Cache>) -> Vec<Arc<Entry>> {
        let mut entries = self.cluster.read(cache, &Topic::Owner(self.owner.uid().into()));
        entries.retain(|entry| {
            entry.stamp.as_ref().is_some_and(|stamp| {
                let orphaned = !stamp.referenced && self.owner.can_be_referenced_by(&entry.key);
                stamp.owner == self.owner.uid() && stamp.fields.is_some() && !orphaned
            })
        });
        entries
    }

    async fn remove(&self, cache: &Cache, child: &Entry) -> Result {
        if !child.terminating {
            self.cluster.hub.delete(&cache.kind, &child.key, &child.uid).await?;
            tracing::info!(child = cache.kind.describe(&child.key), "deleted");
        }
        Ok(())
    }
}
