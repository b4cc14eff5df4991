//! `Context::keep`: a child that a pass wants, and does not apply.

use kube::api::Patch;
use serde_json::json;

use super::Options;
use super::desired::mark;
use crate::api::{Kind, Object, ObjectKey, Result};
use crate::cache::{Entry, Topic};
use crate::children::ownership::Ownership;
use crate::children::{ChildId, Children};

/// A child that gets our marks at the end of the pass, if it lacks them, and no other change.
pub(crate) struct Kept {
    id: ChildId,
    /// `None` leaves that as it is.
    retained: Option<bool>,
}

impl Children {
    pub(crate) fn keep<K: Object>(&mut self, key: impl Into<ObjectKey>) {
        let kind = Kind::of::<K>();
        let key = key.into();
        let key = self.pass.owner.child_key(
            &kind,
            key.namespace(),
            Some(key.name()),
            &self.pass.client().install.namespace,
        );
        if self.find_cached(&kind, &key).is_none() {
            self.pass
                .record_read(&kind, &Topic::Object(key.clone()), &[]);
        }
        self.wanted.insert((kind.clone(), key.clone()));
        self.kept.push(Kept {
            id: (kind, key),
            retained: None,
        });
    }

    pub(super) fn mark_later(&mut self, kind: &Kind, entry: &Entry, options: Options) {
        self.kept.push(Kept {
            id: (kind.clone(), entry.key.clone()),
            retained: Some(options.retain),
        });
    }

    /// An apply leaves an owner reference that another write has set, such as ours after a restore.
    pub(super) fn release_if_retained(&mut self, kind: &Kind, entry: &Entry, options: Options) {
        if options.retain && entry.controller_uid().is_some() {
            self.mark_later(kind, entry, options);
        }
    }

    /// Puts the marks and the owner reference on the kept objects that are ours and lack them.
    pub(crate) async fn mark_kept(&mut self) -> Result {
        for kept in std::mem::take(&mut self.kept) {
            self.mark_one(&kept).await?;
        }
        Ok(())
    }

    async fn mark_one(&self, kept: &Kept) -> Result {
        let id = &kept.id;
        let (kind, key) = id;
        let client = self.pass.client();
        let Some((cache, entry)) = self.find_cached(kind, key) else {
            return Ok(());
        };
        if entry.terminating || self.was_deleted(cache, &entry) {
            return Ok(());
        }
        if !self.is_relabel_due(cache, &entry) {
            self.require_label(cache, entry.clone())?;
        }
        let marked = entry.marks.as_ref().and_then(|marks| marks.owner.as_ref());
        let retained = kept.retained.unwrap_or(entry.is_retained());
        let needs_marks = match self.pass.owner.ownership_of(client, kind, &entry).await? {
            Ownership::Child => {
                !cache.holds(&entry)
                    || marked != Some(&self.pass.owner.mark_for(kind, key, retained))
                    || (retained && entry.controller_uid().is_some())
            }
            Ownership::Detached | Ownership::Controlled => true,
            Ownership::Unowned(_) => self.adopted.contains(id),
            Ownership::Foreign(_) => false,
        };
        if !needs_marks || self.require_no_other_controller(kind, &entry).is_err() {
            return Ok(());
        }
        self.pass.require_writable(kind, key)?;
        self.pass.owner.confirm(client).await?;
        self.ensure_finalizer_for(key).await?;
        let mut metadata = json!({"resourceVersion": entry.version.to_string()});
        if let Some(references) =
            entry.stored().unwrap_or_default()["metadata"].get("ownerReferences")
        {
            metadata["ownerReferences"] = references.clone();
        }
        mark(&mut metadata, kind, key, &self.pass.owner, retained);
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let raw = self.pass.patch(kind, key, &patch).await?;
        self.record_label(cache, &raw);
        self.require_label(cache, entry)?;
        Ok(())
    }
}
