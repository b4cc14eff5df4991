//! Applies one child, by server-side apply.
//!
//! A child that the cache lacks is created on the condition that it does not exist. One that exists
//! must be ours, or be adopted, and is written only if it differs from what we last applied.

mod builder;
mod desired;
mod keep;
mod skip;
mod stripped_label;

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::api::Patch;
use kube::core::SelectorExt;
use serde::Deserialize;
use serde_json::Value;

pub(super) use self::builder::Options;
pub use self::builder::{Apply, DynamicChild};
pub(crate) use self::desired::move_string_data;
pub(super) use self::desired::{Desired, Draft, owner_reference};
pub(super) use self::keep::Kept;
pub(super) use self::skip::Accepted;
use self::skip::{Digest, accepted, was_last_applied};
pub(super) use self::stripped_label::Relabel;
use super::Children;
use super::dynamic::not_installed;
use super::managed_fields::reclaim;
use super::ownership::needs_adoption;
use super::replace::{UNWATCHED_POLL, is_only_immutable, is_stateful_set};
use super::workloads::is_config;
use crate::api::{Class, Error, Kind, Object, ObjectKey, Result, Role, Stop, encode_object};
use crate::cache::{Cache, Entry, NO_VERSION, Topic};

impl Children {
    /// The key of `child`, and the object that a plain apply of it would send.
    pub(crate) fn as_applied(&self, kind: &Kind, child: Value) -> (ObjectKey, Value) {
        let home = &self.pass.client().install.namespace;
        let draft = Draft::new(kind, child, &self.pass.owner, home, Options::default());
        let Desired { key, object, .. } = draft.finish(None);
        (key, object)
    }

    async fn apply_typed<K: Object>(
        &mut self,
        kind: &Kind,
        child: K,
        options: Options,
    ) -> Result<Arc<Entry>> {
        let input = self.input_digest(&child, options);
        if let Some(input) = input {
            let metadata = child.meta();
            let home = &self.pass.client().install.namespace;
            let key = self.pass.owner.child_key(
                kind,
                metadata.namespace.as_deref(),
                metadata.name.as_deref(),
                home,
            );
            if let Some(entry) = self.skip_repeated(kind, key, input).await? {
                return Ok(entry);
            }
        }
        // Boxed, since this future is large and most applies never get here.
        Box::pin(self.apply_json(kind, encode_object(&child)?, input, options)).await
    }

    async fn apply_json(
        &mut self,
        kind: &Kind,
        child: Value,
        input: Option<Digest>,
        options: Options,
    ) -> Result<Arc<Entry>> {
        let mut draft = Draft::new(
            kind,
            child,
            &self.pass.owner,
            &self.pass.client().install.namespace,
            options,
        );
        draft.input = input;
        let cache = self
            .cache_for(kind, &draft, options)
            .or_else(|undeclared| {
                self.pass.require_writable(kind, &draft.key)?;
                Err(undeclared)
            })?;
        if !cache.is_installed() {
            return Err(not_installed(&kind.api.api_version, &kind.api.kind));
        }
        let id = (kind.clone(), draft.key.clone());
        self.wanted.insert(id.clone());
        self.ensure_finalizer_for(&draft.key).await?;
        let topic = Topic::Object(draft.key.clone());
        let entry = self.pass.read(&cache, &topic).pop();
        let entry = match entry.filter(|entry| !self.was_deleted(&cache, entry)) {
            Some(entry) => self.update(&cache, draft, entry, options).await?,
            None => self.create_or_update(&cache, draft, options).await?,
        };
        if is_config(kind) && !options.once {
            self.configs.insert(id, entry.clone());
        }
        Ok(entry)
    }

    /// Whether reads show `entry` only because the object that replaces it does not exist yet.
    fn was_deleted(&self, cache: &Cache, entry: &Entry) -> bool {
        let id = (cache.kind.clone(), entry.key.clone());
        !cache.holds(entry) && self.memory.lock().deleted_configs.contains_key(&id)
    }

    /// For a child that the cache lacks. It may still exist, without our label.
    async fn create_or_update(
        &mut self,
        cache: &Cache,
        draft: Draft,
        options: Options,
    ) -> Result<Arc<Entry>> {
        let client = self.pass.client();
        let kind = &cache.kind;
        self.pass.require_writable(kind, &draft.key)?;
        let is_speculative = self.pass.confirm_or_speculate().await;
        // Where something was in the way last time, or is expected to be, look first.
        let mut found = if self.was_blocked || options.adopt {
            client.fetch(kind, &draft.key).await?
        } else {
            None
        };
        if found.is_none() && is_speculative {
            let patch = Patch::Apply(draft.finish(None).object);
            let created = client.try_patch(kind, &draft.key, &patch).await?;
            let raw = serde_json::from_str(&created.to_string())?;
            return Ok(Arc::new(cache.entry(&raw)));
        }
        if found.is_none() {
            let removals = self
                .child_caches()
                .map(|cache| cache.store().removals)
                .collect();
            self.pass.confirm_owner_for_creation(removals).await?;
            if is_stateful_set(kind) && client.dry_run.is_none() {
                found = self.recreate_stateful_set(kind, &draft).await?;
            }
        }
        if found.is_none() {
            match self.create(cache, draft.clone(), options).await {
                Err(conflict) if conflict.class == Class::Stale => {
                    found = client.fetch(kind, &draft.key).await?
                }
                other => return other,
            }
        }
        let raw = found.ok_or_else(|| changed(kind, &draft.key))?;
        self.update(cache, draft, Arc::new(cache.entry(&raw)), options)
            .await
    }

    pub(super) async fn create(
        &self,
        cache: &Cache,
        mut draft: Draft,
        options: Options,
    ) -> Result<Arc<Entry>> {
        if options.roll {
            self.roll_on_config(&mut draft, &Value::Null);
        }
        let if_absent = [("resourceVersion", NO_VERSION)];
        let desired = draft.finish(None);
        let entry = self.send(cache, &desired, &if_absent).await?;
        self.remember_input(&cache.kind, &draft, &desired);
        self.require_label(cache, entry)
    }

    async fn update(
        &mut self,
        cache: &Cache,
        mut draft: Draft,
        entry: Arc<Entry>,
        options: Options,
    ) -> Result<Arc<Entry>> {
        let kind = &cache.kind;
        let ownership = self.require_ours(kind, &entry, options.adopt).await?;
        let client = self.pass.client();
        if !cache.holds(&entry) {
            self.pass.show_uncached(kind, &entry);
        }
        self.pass.require_seen(kind, &entry).await;
        if entry.terminating {
            if !cache.holds(&entry) {
                self.pass.requeue_after(UNWATCHED_POLL);
            }
            return Err(terminating(kind, &entry.key));
        }
        if options.once {
            self.mark_later(kind, &entry, options);
            return Ok(entry);
        }

        if options.roll {
            self.roll_on_config(&mut draft, &entry.stored().unwrap_or_default());
        }
        let inherited = entry
            .marks
            .as_ref()
            .and_then(|marks| marks.inherited.as_deref());
        let inherited = inherited.filter(|inherited| inherited.digest == draft.template_digest());
        let desired = draft.finish(inherited);
        if self.is_current(cache, &desired, &entry) && !self.is_relabel_due(cache, &entry) {
            self.remember_input(kind, &draft, &desired);
            client.writes_avoided.inc();
            return self.require_label(cache, entry);
        }

        self.pass.require_writable(kind, &entry.key)?;
        if self.pass.confirm_or_speculate().await {
            return Ok(entry);
        }
        if draft.is_collected && entry.controller_uid().is_none() {
            // The garbage collector takes the reference off to orphan a child. To put it back would
            // delete it.
            self.pass.owner.confirm(client).await?;
        }
        self.pass.owner.current()?;
        let live = entry.stored().unwrap_or_default();
        self.record_config_change(kind, &draft, &live);
        let sent = if needs_adoption(&ownership, &draft, &entry, &live, inherited.is_some()) {
            self.adopt(cache, &draft, &entry, &ownership).await?
        } else {
            self.overwrite(cache, &draft, &desired, &entry).await
        };
        match sent {
            Ok(entry) => {
                self.remember_input(kind, &draft, &desired);
                self.require_label(cache, entry)
            }
            Err(error)
                if error.code() == Some(422) && error.to_string().contains("metadata.uid") =>
            {
                Err(changed(kind, &draft.key))
            }
            Err(error) if is_only_immutable(&error) => {
                if options.replace || self.only_resizes(kind, &desired, &live).await {
                    self.replace(cache, draft, &entry, options, &error).await
                } else {
                    Err(error.into())
                }
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn overwrite(
        &self,
        cache: &Cache,
        draft: &Draft,
        desired: &Desired,
        entry: &Entry,
    ) -> Result<Arc<Entry>, Error> {
        // With the UID named, the apply can neither create the object nor change a replacement.
        let mut conditions = vec![("uid", &*entry.uid)];
        if let Some(version) = &draft.expected {
            conditions.push(("resourceVersion", version));
        }
        match self.send(cache, desired, &conditions).await {
            // This very object was accepted before, so another manager has made it invalid.
            Err(error) if error.code() == Some(422) && was_last_applied(desired, entry) => {
                if reclaim(self.pass.client(), &cache.kind, &desired.key, &error).await? {
                    self.send(cache, desired, &conditions).await
                } else {
                    Err(error)
                }
            }
            other => other,
        }
    }

    pub(super) async fn send(
        &self,
        cache: &Cache,
        desired: &Desired,
        conditions: &[(&str, &str)],
    ) -> Result<Arc<Entry>, Error> {
        let mut object = desired.object.clone();
        for (field, value) in conditions {
            object["metadata"][field] = Value::from(*value);
        }
        let patch = Patch::Apply(object);
        let raw = self.pass.patch(&cache.kind, &desired.key, &patch).await?;
        tracing::info!(child = cache.kind.describe(&desired.key), "applied");
        // The cache has just decoded this reply, unless it was a dry run or is outside the selection.
        let is_reply = |entry: &Arc<Entry>| {
            entry.version == raw.version()
                && was_last_applied(desired, entry)
                && self.pass.client().dry_run.is_none()
        };
        let cached = cache.store().get(&desired.key).filter(is_reply);
        let entry = cached.unwrap_or_else(|| Arc::new(cache.entry(&raw)));
        self.pass.record_own_change(&cache.kind, &desired.key);

        self.record_label(cache, &raw);
        let id = (cache.kind.clone(), desired.key.clone());
        let memory = &mut *self.memory.lock();
        memory.deleted_configs.remove(&id);
        if let Some(accepted) = accepted(desired, &entry) {
            memory.accepted.insert(id, accepted);
        }
        Ok(entry)
    }

    fn cache_for(&self, kind: &Kind, draft: &Draft, options: Options) -> Result<Arc<Cache>, Error> {
        let labels = BTreeMap::deserialize(&draft.object["metadata"]["labels"]).unwrap_or_default();
        let holds = |cache: &&Arc<Cache>| {
            cache.kind == *kind
                && cache.selection.covers(&draft.key)
                && cache.selection.labels.matches(&labels)
        };
        let (found, remedy) = if options.dynamic {
            (
                self.dynamic.iter().find(holds),
                "owns_dynamic(Scope::all(), resources)",
            )
        } else {
            (
                self.pass.reader.caches_as(Role::Owned).find(holds),
                "owns::<K>()",
            )
        };
        found.cloned().ok_or_else(|| Error::Undeclared {
            object: kind.describe(&draft.key),
            remedy: remedy.replace('K', &kind.api.kind),
        })
    }
}

pub(super) fn terminating(kind: &Kind, key: &ObjectKey) -> Stop {
    Stop::waiting(
        "ChildTerminating",
        format_args!(
            "{} is being deleted, and will be made again",
            kind.describe(key)
        ),
    )
}

pub(super) fn changed(kind: &Kind, key: &ObjectKey) -> Stop {
    Stop::new(
        Class::Stale,
        "Conflict",
        format_args!("{} changed while it was being applied", kind.describe(key)),
    )
}
