//! Says whether a namespace is served now, and subscribes a pass to a change of that.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use kube::core::Selector;
use serde::Deserialize;

use super::{Cache, CacheReader, Caches, Selection, Topic};
use crate::api::{Error, Kind, ObjectKey, Projection, ServedNamespaces, View};

/// A namespace of which only its being in the selection matters.
#[derive(Deserialize)]
struct SelectedNamespace {}

impl View for SelectedNamespace {
    type Of = Namespace;

    fn same_as(&self, _: &Self) -> bool {
        true
    }
}

impl Topic {
    /// Whether `namespace` is served. In the cache of selected namespaces, that is the Namespace
    /// itself. In a cache of a namespaced kind, no object has this key.
    pub(super) fn serving(namespace: &str) -> Self {
        Self::Object(namespace.into())
    }
}

impl Caches {
    /// The cache of the namespaces with `labels`.
    pub(super) fn open_selected(&self, labels: &Selector) -> Arc<Cache> {
        let selection = Selection {
            labels: labels.clone(),
            ..Selection::default()
        };
        let projection = Projection::of::<SelectedNamespace>();
        let cache = self.open(&Kind::of::<Namespace>(), selection, projection);
        cache.store().listen(|key, _, new| match new {
            Some(_) => tracing::info!(namespace = key.name(), "a namespace is served"),
            None => tracing::info!(namespace = key.name(), "a namespace is no longer served"),
        });
        cache
    }
}

impl CacheReader {
    /// Fails unless passes may run in `namespace`. One that fails runs again when that changes.
    pub(crate) fn require_served(&self, namespace: &str) -> Result<(), Error> {
        let selector = match &self.client.install.served {
            ServedNamespaces::All => return Ok(()),
            ServedNamespaces::Listed(names) if names.contains(namespace) => {
                return self
                    .caches()
                    .try_for_each(|cache| self.require_watched(cache, namespace));
            }
            ServedNamespaces::Listed(_) => {
                return Err(not_served(namespace, NOT_LISTED.to_owned()));
            }
            ServedNamespaces::Selected(selector) => selector,
        };
        let selected = self.client.caches.selected();
        if selected.is_some_and(|cache| !self.read(cache, &Topic::serving(namespace)).is_empty()) {
            return Ok(());
        }
        let problem = format!("its labels do not match --namespace-selector {selector}");
        Err(not_served(namespace, problem))
    }

    /// Has the pass run again when `cache` loses the right to watch a listed namespace.
    pub(crate) fn track_serving(&self, cache: &Arc<Cache>, namespace: &str) {
        if cache.selection.listed.is_some() {
            self.track(cache, &Topic::serving(namespace));
        }
    }

    /// Fails unless the object is in a namespace that is served, or that a declaration of its kind
    /// names.
    pub(crate) fn require_writable(&self, kind: &Kind, key: &ObjectKey) -> Result<(), Error> {
        match key.namespace() {
            Some(namespace) if !self.declares(kind, namespace) => self.require_served(namespace),
            _ => Ok(()),
        }
    }

    /// Fails if a miss of `cache` in `namespace` would not mean that there is no such object.
    pub(crate) fn require_watched(&self, cache: &Arc<Cache>, namespace: &str) -> Result<(), Error> {
        if cache.why_unwatched(namespace).is_none() {
            return Ok(());
        }
        self.track_serving(cache, namespace);
        // It may have changed before the subscription.
        let problem = cache.why_unwatched(namespace);
        problem.map_or(Ok(()), |problem| Err(not_served(namespace, problem)))
    }
}

pub(super) const NOT_LISTED: &str = "it is not among those of --namespaces";

fn not_served(namespace: &str, problem: String) -> Error {
    Error::NotServed {
        namespace: namespace.to_owned(),
        problem,
    }
}
