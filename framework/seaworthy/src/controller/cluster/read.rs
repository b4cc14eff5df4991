//! Reads from the caches.

use std::any::{TypeId, type_name};
use std::sync::Arc;

use kube::Resource;

use super::Cluster;
use crate::api::{Error, Kind, ObjectKey, View};
use crate::cache::{Cache, Entry, Topic};

/// An object that has changed, from [`Cluster::changes`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Change<V> {
    /// Which object it is.
    pub key: ObjectKey,
    /// Its present state. `None` if it is gone or cannot be decoded.
    pub object: Option<Arc<V>>,
}

impl Cluster {
    /// The object with this key, if there is one among those declared: `owns` alone shows only children.
    ///
    /// That cache selects by the operator's label, which a child can lack. So before the pass writes anything, the API
    /// server is asked about a child that was read as absent. If it exists, the pass begins again and this returns it.
    pub fn get<V: View>(&self, key: impl Into<ObjectKey>) -> Result<Option<Arc<V>>, Error> {
        let key = key.into();
        let topic = Topic::Object(key.clone());
        let mut covered = None;
        let caches = self.caches_of::<V>()?;
        // Before the read: a namespace whose first list ends in between was not seen.
        let watched = self.require_watched(&caches, &key);
        for cache in caches {
            if cache.kind.namespaced != key.namespace().is_some() {
                return Err(cache.kind.misaddressed(&key));
            }
            if cache.selection.covers(&key) {
                covered = Some(cache);
                if let Some(entry) = self.read(cache, &topic).pop() {
                    self.note_read(cache, &topic, std::slice::from_ref(&entry));
                    return entry.view(&cache.kind).map(Some);
                }
            }
        }
        watched?;
        let cache =
            covered.ok_or_else(|| undeclared::<V>(format!("{} {key}", V::Of::kind(&()))))?;
        self.note_read(cache, &topic, &[]);
        self.note_not_found(&cache.kind, key);
        Ok(None)
    }

    /// Every cached object of a kind, by namespace and name. One that cannot be decoded is logged and left out.
    ///
    /// So is a namespace of `--namespaces` that the operator has not been allowed to list. The pass then prunes nothing.
    pub fn list<V: View>(&self) -> Result<Vec<Arc<V>>, Error> {
        self.views(&Topic::All)
    }

    /// As [`Cluster::list`], in one namespace.
    pub fn list_in<V: View>(&self, namespace: &str) -> Result<Vec<Arc<V>>, Error> {
        self.views(&Topic::Namespace(namespace.into()))
    }

    /// As [`Cluster::list`], for the objects whose [`View::index`] has `value`.
    pub fn find<V: View>(&self, value: &str) -> Result<Vec<Arc<V>>, Error> {
        self.views(&Topic::Index(value.into()))
    }

    /// As [`Cluster::list`], for the objects that name `owner` in an owner reference.
    pub fn owned_by<V: View>(&self, owner: &impl Resource) -> Result<Vec<Arc<V>>, Error> {
        self.views(&Topic::Owner(
            owner.meta().uid.as_deref().unwrap_or_default().into(),
        ))
    }

    /// The objects that have changed since the last call, and all of them at the first.
    ///
    /// It lets a [`Worker`](crate::Worker) keep a model of the cluster up to date. Each change is handed
    /// out once, so take it in before anything that can fail.
    pub fn changes<V: View>(&self) -> Result<Vec<Change<V>>, Error> {
        let caches = self.caches_of::<V>()?;
        let change = |key: ObjectKey| {
            let object = caches.iter().find_map(|cache| {
                let entry = cache.store().get(&key)?;
                entry.view(&cache.kind).ok()
            });
            Change { key, object }
        };
        Ok(self
            .reader
            .changed_keys(TypeId::of::<V>(), &caches)
            .into_iter()
            .map(change)
            .collect())
    }

    fn read(&self, cache: &Arc<Cache>, topic: &Topic) -> Vec<Arc<Entry>> {
        match &self.pass {
            Some(pass) => pass.read(cache, topic),
            None => self.reader.read(cache, topic),
        }
    }

    fn views<V: View>(&self, topic: &Topic) -> Result<Vec<Arc<V>>, Error> {
        let caches = self.caches_of::<V>()?;
        match (topic, &self.pass) {
            (Topic::Namespace(namespace), _) => {
                self.require_watched(&caches, &ObjectKey::new(Some(namespace), ""))?;
            }
            (Topic::All | Topic::Index(_), Some(pass)) => {
                caches
                    .iter()
                    .for_each(|cache| pass.record_read_of_all(cache));
            }
            _ => {}
        }
        let mut entries: Vec<Arc<Entry>> = caches
            .iter()
            .flat_map(|cache| self.read(cache, topic))
            .collect();
        if caches.len() > 1 {
            entries.sort_by(|a, b| a.key.cmp(&b.key));
            entries.dedup_by(|a, b| a.key == b.key);
        }
        self.note_read(caches[0], topic, &entries);
        Ok(entries
            .iter()
            .filter_map(|entry| entry.view(&caches[0].kind).ok())
            .collect())
    }

    /// Fails if no cache would have the object, only because its namespace is not served.
    fn require_watched(&self, caches: &[&Arc<Cache>], key: &ObjectKey) -> Result<(), Error> {
        let names_it =
            |cache: &&Arc<Cache>| cache.selection.listed.is_none() && cache.selection.covers(key);
        match key.namespace() {
            Some(namespace) if !caches.iter().any(names_it) => caches
                .iter()
                .try_for_each(|cache| self.reader.require_watched(cache, namespace)),
            _ => Ok(()),
        }
    }

    fn note_read(&self, cache: &Cache, topic: &Topic, shown: &[Arc<Entry>]) {
        if let Some(pass) = &self.pass {
            pass.record_read(&cache.kind, topic, shown);
        }
    }

    pub(super) fn note_not_found(&self, kind: &Kind, key: ObjectKey) {
        if let Some(pass) = &self.pass {
            pass.record_not_found(kind, key);
        }
    }

    fn caches_of<V: View>(&self) -> Result<Vec<&Arc<Cache>>, Error> {
        let caches: Vec<_> = self
            .reader
            .caches()
            .filter(|cache| cache.projection.id == TypeId::of::<V>())
            .collect();
        if caches.is_empty() {
            Err(undeclared::<V>(V::Of::kind(&()).into_owned()))
        } else {
            Ok(caches)
        }
    }
}

fn undeclared<V>(object: String) -> Error {
    let view = type_name::<V>().rsplit("::").next().unwrap_or_default();
    Error::Undeclared {
        object,
        remedy: format!("watches::<{view}>()"),
    }
}
