//! Decides whose an existing object is, and so whether an owner may write or delete it.
//!
//! An owner reference does not reach across namespaces or survive a backup, so a child also names
//! its owner in annotations. [`Ownership`] is what the two say together. An object that is not yet
//! a child becomes one in `adopt`.

mod adopt;
mod siblings;

pub(super) use self::adopt::needs_adoption;
pub(crate) use self::siblings::{Interest, SIBLING_POLL, Siblings};
use super::{Children, NOT_OURS, Owner};
use crate::api::marks::{Marks, OwnerMark};
use crate::api::{Class, Error, Kind, ObjectKey, Result, Stop};
use crate::cache::{CachedClient, Entry, Topic};

/// What an existing object is to an owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Ownership {
    Child,
    /// A child that a restore or an orphaning has cut off from the owner, or from an earlier one of
    /// its name.
    Detached,
    /// It names the owner as its controller, but somebody else made it.
    Controlled,
    /// It can be adopted. The text names its former owner, if it is marked.
    Unowned(Option<String>),
    /// It is another owner's, which the text names.
    Foreign(String),
}

impl Ownership {
    /// Whether the owner takes it without being told to adopt it.
    pub(super) fn is_ours(&self) -> bool {
        matches!(self, Self::Child | Self::Detached | Self::Controlled)
    }
}

impl Children {
    /// Stops the pass unless it may write `entry`.
    pub(super) async fn require_ours(
        &mut self,
        kind: &Kind,
        entry: &Entry,
        adopts: bool,
    ) -> Result<Ownership> {
        let client = self.pass.client();
        let ownership = self.pass.owner.ownership_of(client, kind, entry).await?;
        let id = || (kind.clone(), entry.key.clone());
        let owner = &self.pass.owner.kind().api.kind;
        let problem = match &ownership {
            // An earlier attempt of this pass may have asked to adopt it.
            Ownership::Unowned(_) if adopts || self.adopted.contains(&id()) => {
                self.adopted.insert(id());
                return Ok(ownership);
            }
            Ownership::Unowned(Some(whose)) => {
                format!(
                    "was a child of {whose}, and this {owner} does not adopt it; use another name"
                )
            }
            Ownership::Unowned(None) => {
                format!("does not belong to this {owner}; use another name")
            }
            Ownership::Foreign(whose) => {
                let whose = controller_of(entry).unwrap_or_else(|| whose.clone());
                format!("belongs to {whose}; use another name")
            }
            Ownership::Child | Ownership::Detached | Ownership::Controlled => {
                self.require_no_other_controller(kind, entry)?;
                return Ok(ownership);
            }
        };
        Err(Stop::new(
            Class::Blocked,
            NOT_OURS,
            format_args!("{} exists and {problem}", kind.describe(&entry.key)),
        ))
    }
}

impl Owner {
    pub(super) fn mark_for(&self, kind: &Kind, child: &ObjectKey, retained: bool) -> OwnerMark {
        OwnerMark {
            group: self.kind().api.group.as_str().into(),
            kind: self.kind().api.kind.as_str().into(),
            namespace: self.key().namespace().map(Into::into),
            name: self.key().name().into(),
            operator: self.operator().into(),
            controller: (*self.controller).into(),
            child: kind.describe(child).into(),
            retained,
        }
    }

    /// Whether this very owner has applied this very object, and holds it still. Only such an
    /// object is deleted.
    pub(super) fn has_child(&self, kind: &Kind, entry: &Entry) -> bool {
        let Some(marks) = entry.marks.as_deref() else {
            return false;
        };
        let is_held = match entry.controller_uid() {
            Some(uid) => uid == self.uid(),
            // The garbage collector takes the reference off to orphan a child.
            None => {
                let needs_no_reference =
                    entry.is_retained() || !self.can_be_referenced_by(&entry.key);
                needs_no_reference && self.has_marked(marks)
            }
        };
        let is_original = match &marks.owner {
            Some(mark) => *mark.operator == *self.operator() && !is_copy(mark, kind, entry),
            None if entry.controller_uid().is_some() => marks.labelled && marks.fields.is_some(),
            None => !marks.suggest_a_copy(),
        };
        is_held && is_original
    }

    /// Whether this very owner put the marks on, be it on another object of which this is a copy.
    pub(super) fn has_marked(&self, marks: &Marks) -> bool {
        marks.owner_uid.as_deref() == Some(self.uid())
    }

    pub(super) async fn ownership_of(
        &self,
        client: &CachedClient,
        kind: &Kind,
        entry: &Entry,
    ) -> Result<Ownership, Error> {
        if self.has_child(kind, entry) {
            return Ok(Ownership::Child);
        }
        let marks = entry
            .marks
            .as_deref()
            .filter(|marks| marks.owner.is_some() || marks.owner_uid.is_some());
        let is_by_us = |marks: &Marks| match &marks.owner {
            Some(mark) => *mark.operator == *self.operator(),
            None => marks.labelled || marks.fields.is_some(),
        };
        match (entry.controller_uid(), marks) {
            (Some(uid), _) if uid != self.uid() => {
                Ok(Ownership::Foreign(format!("the owner with the UID {uid}")))
            }
            (Some(_), Some(marks)) if is_by_us(marks) => Ok(Ownership::Detached),
            (Some(_), _) => Ok(Ownership::Controlled),
            (None, None) => Ok(Ownership::Unowned(None)),
            (None, Some(marks)) => match &marks.owner {
                Some(mark) => self.ownership_by_name(client, kind, entry, mark).await,
                None => {
                    self.ownership_by_uid(client, entry, marks, is_by_us(marks))
                        .await
                }
            },
        }
    }

    async fn ownership_by_name(
        &self,
        client: &CachedClient,
        kind: &Kind,
        entry: &Entry,
        mark: &OwnerMark,
    ) -> Result<Ownership, Error> {
        let marked = ObjectKey::new(mark.namespace.as_deref(), &mark.name);
        let is_our_kind =
            *mark.group == *self.kind().api.group && *mark.kind == *self.kind().api.kind;
        let is_copy = is_copy(mark, kind, entry);
        let was_restored_here =
            is_copy && marked.name() == self.key().name() && self.shares_namespace(entry);
        if is_our_kind
            && *mark.operator == *self.operator()
            && (marked == *self.key() || was_restored_here)
        {
            return Ok(Ownership::Detached);
        }
        let is_abandoned = if is_copy {
            true
        } else if is_our_kind {
            match client.fetch(self.kind(), &marked).await {
                Ok(owner) => owner.is_none(),
                // It is outside what the operator may read, so it may well exist.
                Err(error) if error.code() == Some(403) => false,
                Err(error) => return Err(error),
            }
        } else {
            // It would have an owner reference, had it not been orphaned.
            marked
                .namespace()
                .is_none_or(|namespace| entry.key.namespace() == Some(namespace))
        };
        let whose = format!("{} {marked}", mark.kind);
        Ok(if is_abandoned {
            Ownership::Unowned(Some(whose))
        } else {
            Ownership::Foreign(whose)
        })
    }

    /// For a child that was last applied before there was an [`OwnerMark`], or a backup of one.
    async fn ownership_by_uid(
        &self,
        client: &CachedClient,
        entry: &Entry,
        marks: &Marks,
        is_by_us: bool,
    ) -> Result<Ownership, Error> {
        let uid = marks.owner_uid.as_deref().unwrap_or_default();
        let whose = format!("the owner with the UID {uid}");
        let is_local_copy = self.shares_namespace(entry) && marks.suggest_a_copy();
        if !is_by_us {
            return Ok(if is_local_copy {
                Ownership::Unowned(Some(whose))
            } else {
                Ownership::Foreign(whose)
            });
        }
        if uid == self.uid() || is_local_copy || !self.is_uid_in_use(client, uid).await? {
            Ok(Ownership::Detached)
        } else {
            Ok(Ownership::Foreign(whose))
        }
    }

    /// Whether any resource that the operator reconciles has this UID.
    async fn is_uid_in_use(&self, client: &CachedClient, uid: &str) -> Result<bool, Error> {
        let mut cached = client
            .caches
            .all()
            .into_iter()
            .flat_map(|cache| cache.store().select(&Topic::All));
        if cached.any(|entry| *entry.uid == *uid) {
            return Ok(true);
        }
        // It may be in a namespace that cannot be asked.
        if self.cache.selection.listed.is_some() {
            return Ok(true);
        }
        // A shard's cache lacks the other shards' resources.
        let selection = &self.cache.selection;
        if selection.labels.selects_all() || selection.name.is_some() {
            return Ok(false);
        }
        client
            .has_uid(self.kind(), selection.namespace.as_deref(), uid)
            .await
    }

    fn shares_namespace(&self, entry: &Entry) -> bool {
        self.key().namespace().is_some() && self.key().namespace() == entry.key.namespace()
    }
}

pub(super) fn is_copy(mark: &OwnerMark, kind: &Kind, entry: &Entry) -> bool {
    *mark.child != *kind.describe(&entry.key)
}

fn controller_of(entry: &Entry) -> Option<String> {
    let stored = entry.stored()?;
    let references = stored["metadata"]["ownerReferences"].as_array()?;
    let controller = references
        .iter()
        .find(|reference| reference["controller"] == true)?;
    let field = |name: &str| controller[name].as_str().unwrap_or_default();
    Some(format!(
        "{} {} (UID {})",
        field("kind"),
        field("name"),
        field("uid")
    ))
}
