//! Applies one child.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::api::Patch;
use kube::core::SelectorExt;
use serde::Deserialize;
use serde_json::Value;

use super::dynamic::not_installed;
use super::options::Options;
use super::reclaim::reclaim;
use super::stamp::Desired;
use super::{NOT_OURS, Stamp, fields, finalizer};
use crate::access::Role;
use crate::cache::{Cache, Entry, Raw, Topic};
use crate::object::{Kind, Object, ObjectKey};
use crate::stop::Class;
use crate::{Context, Error, Result, Stop, text};

/// A digest of a desired object together with the field set that the server gave us for it.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Accepted {
    desired: String,
    fields: String,
}

/// No stored object has this resource version, so an apply that names it either creates or conflicts.
pub(crate) const NO_VERSION: &str = "1";

impl Context {
    /// Saves a child from being pruned by this pass, and leaves it as it is. It need not exist.
    ///
    /// The key has the same defaults as in [`Context::apply`].
    pub fn keep<K: Object>(&mut self, key: impl Into<ObjectKey>) {
        let (kind, key) = (Kind::of::<K>(), key.into());
        let key = self.owner.child_key(&kind, key.namespace(), Some(key.name()), self.operator_namespace());
        self.findings.wanted.insert((kind, key));
    }

    pub(super) async fn apply_json(
        &mut self,
        kind: &Kind,
        child: Value,
        options: Options,
    ) -> Result<Arc<Entry>> {
        let install = &self.cluster.hub.install;
        let desired = Desired::new(kind, child, &self.owner, &install.name, &install.namespace);
        let cache = self.cache_for(kind, &desired, options)?;
        if !cache.is_installed() {
            return Err(not_installed(&kind.api.api_version, &kind.api.kind));
        }
        self.findings.wanted.insert((kind.clone(), desired.key.clone()));
        if !desired.collected || self.owner.ordered_deletion {
            self.add_finalizer(&finalizer(&install.name)).await?;
        }
        if let Some(entry) = self.cluster.read(&cache, &Topic::Object(desired.key.clone())).pop() {
            return self.update(&cache, &desired, entry, options).await;
        }

        // The cache cannot show an object without our label. Where one was in the way last time, look first.
        let mut found =
            if self.was_blocked { self.cluster.hub.fetch(kind, &desired.key).await? } else { None };
        if found.is_none() {
            self.owner.confirm(&self.cluster.hub).await?;
            match self.send(&cache, &desired, &[("resourceVersion", NO_VERSION.into())]).await {
                Err(error) if error.is_conflict() => {
                    found = self.cluster.hub.fetch(kind, &desired.key).await?
                }
                other => return Ok(other?),
            }
        }
        let raw = found.ok_or_else(|| changed(kind, &desired.key))?;
        let entry = Arc::new(cache.entry(&raw));
        if options.adopt && entry.is_free() {
            // Whoever else wants it may have been first.
            return Ok(self
                .send(&cache, &desired, &[("resourceVersion", raw.version().to_string().into())])
                .await?);
        }
        self.require_ours(kind, &entry, Some(&raw))?;
        if cache.selection.matches(&raw) && !self.is_current(&cache, &desired, &entry) {
            // The cache was behind. The pass may have made up a password or a key because it saw none.
            return Err(changed(kind, &desired.key));
        }
        self.update(&cache, &desired, entry, options).await
    }

    async fn update(
        &mut self,
        cache: &Cache,
        desired: &Desired,
        entry: Arc<Entry>,
        options: Options,
    ) -> Result<Arc<Entry>> {
        let kind = &cache.kind;
        self.require_ours(kind, &entry, None)?;
        if entry.terminating {
            let child = kind.describe(&entry.key);
            return Err(Stop::waiting(
                "ChildTerminating",
                format_args!("{child} is being deleted, and will be made again"),
            ));
        }
        if self.is_current(cache, desired, &entry) {
            self.cluster.hub.metrics.writes_avoided.inc();
            return Ok(entry);
        }
        if desired.collected && !entry.stamp.as_ref().is_some_and(|stamp| stamp.referenced) {
            // The garbage collector takes the reference off to orphan a child. To put it back would delete it.
            self.owner.confirm(&self.cluster.hub).await?;
        }
        self.owner.current()?;
        // With the UID named, the apply can neither create the object anew nor land on a replacement.
        let mut conditions = vec![("uid", Value::from(&*entry.uid))];
        conditions.extend(desired.expected.clone().map(|version| ("resourceVersion", version)));
        match self.send(cache, desired, &conditions).await {
            Err(error) if error.code() == Some(422) && error.to_string().contains("metadata.uid") => {
                Err(changed(kind, &desired.key))
            }
            Err(error) if options.replace && is_only_immutable(&error) => {
                self.cluster.hub.delete(kind, &desired.key, &entry.uid).await?;
                tracing::info!(child = kind.describe(&desired.key), "deleted, to change an immutable field");
                // Its going runs the pass again.
                Err(Stop::waiting(
                    "ChildTerminating",
                    format_args!("{} is being replaced", kind.describe(&desired.key)),
                ))
            }
            // This very object was accepted before, so what is invalid now is somebody else's doing.
            Err(error) if error.code() == Some(422) && stamp_of(desired, &entry).is_some() => {
                if reclaim(&self.cluster.hub, kind, &desired.key, &error).await? {
                    Ok(self.send(cache, desired, &conditions).await?)
                } else {
                    Err(error.into())
                }
            }
            other => Ok(other?),
        }
    }

    async fn send(
        &mut self,
        cache: &Cache,
        desired: &Desired,
        conditions: &[(&str, Value)],
    ) -> Result<Arc<Entry>, Error> {
        let mut object = desired.object.clone();
        for (field, value) in conditions {
            object["metadata"][field] = value.clone();
        }
        let raw = self.cluster.hub.patch(&cache.kind, &desired.key, &Patch::Apply(object)).await?;
        tracing::info!(child = cache.kind.describe(&desired.key), "applied");
        let entry = Arc::new(cache.entry(&raw));
        self.findings.written.push(entry.version);
        if let Some(accepted) = entry.stamp.as_deref().and_then(|stamp| accepted(desired, stamp)) {
            self.memory.lock().accepted.insert((cache.kind.clone(), desired.key.clone()), accepted);
        }
        Ok(entry)
    }

    fn is_current(&self, cache: &Cache, desired: &Desired, entry: &Entry) -> bool {
        let Some(stamp) = stamp_of(desired, entry) else { return false };
        let (Some(fields), Some(now)) = (&stamp.fields, accepted(desired, stamp)) else { return false };
        let (mut memory, id) = (self.memory.lock(), (cache.kind.clone(), desired.key.clone()));
        // The server's own answer to this very object is exact. The walk is for what an earlier run applied.
        if let Some(known) = memory.accepted.get(&id).filter(|known| known.desired == now.desired) {
            return *known == now;
        }
        let live = entry.to_json(&cache.projection).unwrap_or_default();
        let covered = serde_json::from_str(fields.get())
            .is_ok_and(|fields| fields::covers(&fields, &desired.object, &live));
        if covered {
            memory.accepted.insert(id, now);
        }
        covered
    }

    fn require_ours(&self, kind: &Kind, entry: &Entry, raw: Option<&Raw>) -> Result {
        if entry.belongs_to(self.owner.uid()) {
            return Ok(());
        }
        let controller = (raw.iter().flat_map(|raw| raw.meta.owner_references.iter().flatten()))
            .find(|owner| owner.controller == Some(true));
        let whose = match controller {
            Some(owner) => format!("belongs to {} {} (UID {})", owner.kind, owner.name, owner.uid),
            None => format!("does not belong to this {}", self.owner.kind().api.kind),
        };
        let message =
            format!("{} exists and {whose}; delete it or use another name", kind.describe(&entry.key));
        Err(Stop::new(Class::Blocked, NOT_OURS, message))
    }

    fn cache_for(&self, kind: &Kind, desired: &Desired, options: Options) -> Result<Arc<Cache>, Error> {
        let labels = BTreeMap::deserialize(&desired.object["metadata"]["labels"]).unwrap_or_default();
        let holds = |cache: &&Arc<Cache>| {
            cache.kind == *kind
                && cache.selection.covers(&desired.key)
                && cache.selection.labels.matches(&labels)
        };
        let (found, remedy) = match options.dynamic {
            true => (self.findings.dynamic.iter().find(holds), "owns_dynamic(Scope::all(), resources)"),
            false => (self.cluster.caches_as(Role::Owned).find(holds), "owns::<K>()"),
        };
        found.cloned().ok_or_else(|| Error::Undeclared {
            object: kind.describe(&desired.key),
            remedy: remedy.replace('K', &kind.api.kind),
        })
    }
}

/// The child's stamp, if `desired` is what was last applied.
fn stamp_of<'a>(desired: &Desired, entry: &'a Entry) -> Option<&'a Stamp> {
    entry.stamp.as_deref().filter(|stamp| stamp.applied.as_ref() == Some(&desired.digest))
}

fn accepted(desired: &Desired, stamp: &Stamp) -> Option<Accepted> {
    Some(Accepted { desired: desired.digest.clone(), fields: text::digest(stamp.fields.as_ref()?.get()) })
}

/// Whether a new object would be free of all that the API server objects to. It has no code for that, only words.
fn is_only_immutable(error: &Error) -> bool {
    const WORDS: [&str; 4] =
        ["immutable", "may not change", "updates to statefulset spec", "cannot change roleRef"];
    let causes = error.causes();
    !causes.is_empty() && causes.iter().all(|cause| WORDS.iter().any(|words| cause.message.contains(words)))
}

fn changed(kind: &Kind, key: &ObjectKey) -> Stop {
    Stop::new(
        Class::Stale,
        "Conflict",
        format_args!("{} changed while it was being applied", kind.describe(key)),
    )
}
