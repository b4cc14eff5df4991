//! All the caches of a process: shared between their users, and fed with every reply.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{Cache, Health, Selection, Store, watch};
use crate::api::{
    Dictionaries, Install, Kind, NamespaceList, ObjectKey, Projection, Raw, ServedNamespaces,
};
use crate::client::watcher::Restores;

/// How many namespaces a cache lists at once at its start, so that hundreds are no burst.
const FIRST_LISTS: usize = 4;

pub(crate) struct Caches {
    client: kube::Client,
    manager: Arc<str>,
    listed: Option<NamespaceList>,
    selected: Option<Arc<Cache>>,
    open: Mutex<Vec<Weak<Cache>>>,
    restores: Restores,
    started: CancellationToken,
    stopped: CancellationToken,
}

impl Caches {
    pub(crate) fn new(client: kube::Client, install: &Install, stopped: CancellationToken) -> Self {
        let mut caches = Self {
            client,
            manager: install.name.as_str().into(),
            listed: install.served.listed().cloned(),
            selected: None,
            open: Mutex::default(),
            restores: Restores::default(),
            started: CancellationToken::new(),
            stopped,
        };
        if let ServedNamespaces::Selected(labels) = &install.served {
            caches.selected = Some(caches.open_selected(labels));
        }
        caches
    }

    /// The namespaces that are served, if they are chosen by label.
    pub(crate) fn selected(&self) -> Option<&Arc<Cache>> {
        self.selected.as_ref()
    }

    /// Lets the watches begin, once everybody who listens from the first event on has subscribed.
    pub(crate) fn start(&self) {
        self.started.cancel();
    }

    pub(crate) fn open(
        &self,
        kind: &Kind,
        mut selection: Selection,
        projection: Projection,
    ) -> Arc<Cache> {
        let spans_namespaces = kind.namespaced && selection.namespace.is_none();
        selection.listed = self.listed.clone().filter(|_| spans_namespaces);
        let mut open = self.open.lock();
        open.retain(|cache| cache.strong_count() > 0);
        let shared = (open.iter().filter_map(Weak::upgrade)).find(|cache| {
            cache.projection.id == projection.id
                && cache.kind == *kind
                && cache.selection == selection
        });
        if let Some(cache) = shared {
            return cache;
        }
        let stopped = self.stopped.child_token();
        let listed = selection.listed.as_deref().cloned().unwrap_or_default();
        let unsynced = |namespace: &String| (namespace.clone(), Health::default());
        let cache = Arc::new(Cache {
            kind: kind.clone(),
            selection,
            projection,
            health: tokio::sync::watch::Sender::new(Health::default()),
            listed_health: Mutex::new(listed.iter().map(unsynced).collect()),
            manager: self.manager.clone(),
            keeps_status: AtomicBool::new(false),
            dictionaries: Dictionaries::default(),
            store: Mutex::new(Store::new(projection, &listed)),
            _watch: stopped.clone().drop_guard(),
        });
        open.push(Arc::downgrade(&cache));
        let turns = Arc::new(Semaphore::new(FIRST_LISTS));
        let spawn = |namespace| {
            let started = self.started.clone();
            let client = self.client.clone();
            let watch = watch::run(
                &cache,
                namespace,
                turns.clone(),
                client,
                self.restores.clone(),
            );
            tokio::spawn(stopped.clone().run_until_cancelled_owned(async move {
                started.cancelled().await;
                watch.await;
            }));
        };
        if listed.is_empty() {
            spawn(None);
        }
        listed.into_iter().map(Some).for_each(spawn);
        cache
    }

    pub(crate) fn all(&self) -> Vec<Arc<Cache>> {
        self.open.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Shows every cache of `kind` the state that a reply carried.
    pub(crate) fn replied(&self, kind: &Kind, raw: &Raw) {
        let key = ObjectKey::of(raw);
        if raw.is_removed() {
            return self.removed(kind, &key, raw.uid());
        }
        for cache in self.all().into_iter().filter(|cache| cache.kind == *kind) {
            if cache.selection.matches(raw) {
                let entry = cache.entry(raw);
                cache.store().replied(entry);
            } else {
                cache.store().replied_unselected(&key, raw.version());
            }
        }
    }

    pub(crate) fn removed(&self, kind: &Kind, key: &ObjectKey, uid: &str) {
        for cache in self.all().into_iter().filter(|cache| cache.kind.is(kind)) {
            cache.store().replied_removal(key, uid);
        }
    }
}
