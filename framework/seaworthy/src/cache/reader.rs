//! The caches that one controller, task or daemon has declared, and its reads from them.

use std::any::TypeId;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use kube::core::Expression;
use parking_lot::Mutex;

use super::{Cache, CachedClient, Entry, ReadBy, Selection, Topic, Tracker};
use crate::api::marks::MANAGED_BY;
use crate::api::{Access, Kind, ObjectKey, Role};

#[derive(Clone)]
pub(crate) struct CacheReader {
    pub(crate) client: Arc<CachedClient>,
    tracker: Option<Arc<Tracker>>,
    declared_caches: Arc<DeclaredCaches>,
}

struct DeclaredCaches {
    /// In the order of their declaration.
    caches: Vec<(Role, Arc<Cache>)>,
    /// Where children of other kinds may be.
    dynamic: Option<Selection>,
    /// The kinds that are declared within one namespace, with that. `None` stands for any kind.
    by_namespace: Vec<(Option<Kind>, String)>,
    /// For each view whose changes are followed, the keys that are yet to be handed out.
    feeds: Mutex<HashMap<TypeId, Feed>>,
}

type Feed = Arc<Mutex<BTreeSet<ObjectKey>>>;

impl CacheReader {
    pub(crate) fn open(client: &Arc<CachedClient>, declared: &[Access]) -> Self {
        let select = |access: &Access| {
            let mut selection = Selection {
                namespace: access
                    .scope
                    .namespace_of(&access.kind, &client.install.namespace)
                    .map(str::to_owned),
                listed: None,
                name: access.scope.name.clone(),
                labels: access.scope.labels.clone(),
                optional: access.scope.optional,
            };
            if matches!(access.role, Role::Owned | Role::Descendant | Role::Dynamic) {
                selection.labels.extend([Expression::Equal(
                    MANAGED_BY.to_owned(),
                    client.install.name.clone(),
                )]);
            }
            selection
        };
        let open = |access: &Access| {
            Some((
                access.role,
                client
                    .caches
                    .open(&access.kind, select(access), access.projection?),
            ))
        };
        let by_namespace = |access: &Access| {
            let kind = (access.role != Role::Dynamic).then(|| access.kind.clone());
            Some((kind, select(access).namespace?))
        };
        let declared_caches = DeclaredCaches {
            caches: declared.iter().filter_map(open).collect(),
            dynamic: declared
                .iter()
                .find(|access| access.role == Role::Dynamic)
                .map(select),
            by_namespace: declared.iter().filter_map(by_namespace).collect(),
            feeds: Mutex::default(),
        };
        Self {
            client: client.clone(),
            tracker: None,
            declared_caches: Arc::new(declared_caches),
        }
    }

    pub(crate) fn tracked_by(&self, tracker: &Arc<Tracker>) -> Self {
        Self {
            tracker: Some(tracker.clone()),
            ..self.clone()
        }
    }

    pub(crate) fn caches(&self) -> impl Iterator<Item = &Arc<Cache>> {
        self.declared_caches.caches.iter().map(|(_, cache)| cache)
    }

    pub(crate) fn caches_as(&self, role: Role) -> impl DoubleEndedIterator<Item = &Arc<Cache>> {
        self.declared_caches
            .caches
            .iter()
            .filter(move |(declared, _)| *declared == role)
            .map(|(_, cache)| cache)
    }

    pub(crate) fn dynamic_selection(&self) -> Option<&Selection> {
        self.declared_caches.dynamic.as_ref()
    }

    /// Whether a declaration of `kind` names this very namespace.
    pub(super) fn declares(&self, kind: &Kind, namespace: &str) -> bool {
        let mut named = self.declared_caches.by_namespace.iter();
        named.any(|(declared, name)| {
            name == namespace && declared.as_ref().is_none_or(|declared| declared.is(kind))
        })
    }

    /// The declared caches, and that of the selected namespaces.
    pub(crate) fn needed_caches(&self) -> impl Iterator<Item = &Arc<Cache>> {
        self.caches().chain(self.client.caches.selected())
    }

    pub(crate) async fn synced(&self) {
        for cache in Vec::from_iter(self.needed_caches()) {
            cache.synced().await;
        }
    }

    /// The entries of `topic`. A change to them runs the pass again.
    pub(crate) fn read(&self, cache: &Arc<Cache>, topic: &Topic) -> Vec<Arc<Entry>> {
        self.track(cache, topic);
        cache.store().select(topic)
    }

    pub(crate) fn track(&self, cache: &Arc<Cache>, topic: &Topic) {
        if let Some(tracker) = &self.tracker {
            tracker.track(cache, topic, ReadBy::Pass);
        }
    }

    /// As [`CacheReader::track`], but a change only has the gates judged again.
    pub(crate) fn track_for_gate(&self, cache: &Arc<Cache>, topic: &Topic) {
        if let Some(tracker) = &self.tracker {
            tracker.track(cache, topic, ReadBy::Gate);
        }
    }

    /// The keys that have changed in `caches` since the last call for this view.
    pub(crate) fn changed_keys(&self, view: TypeId, caches: &[&Arc<Cache>]) -> BTreeSet<ObjectKey> {
        for cache in caches {
            self.track(cache, &Topic::All);
        }
        let mut feeds = self.declared_caches.feeds.lock();
        let feed = feeds.entry(view).or_insert_with(|| {
            let feed = Feed::default();
            for cache in caches {
                let mut store = cache.store();
                let keys = feed.clone();
                feed.lock().extend(
                    store
                        .select(&Topic::All)
                        .iter()
                        .map(|entry| entry.key.clone()),
                );
                store.listen(move |key, _, _| {
                    keys.lock().insert(key.clone());
                });
            }
            feed
        });
        std::mem::take(&mut *feed.lock())
    }
}
