//! Caches: one watch for each kind, selection and projection, as with client-go's informers.
//!
//! Unlike those, a cache is also shown the reply to each of this process's requests, so a read never
//! lags a write of our own. And each read by a pass subscribes it to what it read, which takes the
//! place of event handlers.
//!
//! For an operator with a list of namespaces, a cache has one watch for each, and they fill one store.
//!
//! It imports `api` and `client`.

mod cached_client;
mod entry;
mod health;
mod reader;
mod registry;
mod selection;
mod served;
mod store;
mod tracker;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::DropGuard;

pub(crate) use self::cached_client::{CachedClient, NO_VERSION};
pub(crate) use self::entry::{Entry, Topic};
pub(crate) use self::health::Health;
pub(crate) use self::reader::CacheReader;
pub(crate) use self::registry::Caches;
pub(crate) use self::selection::Selection;
pub(crate) use self::store::Store;
pub(crate) use self::tracker::{ReadBy, Tracker, Wake};
use crate::api::{Dictionaries, Kind, Projection, Raw};

/// How long a watch may fail before somebody who needs its first list gives up.
const FIRST_LIST_TIMEOUT: Duration = Duration::from_secs(5);
/// The same for a list that is throttled, which gets through in the end.
const THROTTLED_LIST_TIMEOUT: Duration = Duration::from_secs(45);

/// The objects of one selection. Its watches end when the last handle is dropped.
pub(crate) struct Cache {
    pub(crate) kind: Kind,
    pub(crate) selection: Selection,
    pub(crate) projection: Projection,
    pub(crate) health: tokio::sync::watch::Sender<Health>,
    /// That of the watch of each listed namespace, which `health` sums up.
    listed_health: Mutex<BTreeMap<String, Health>>,
    manager: Arc<str>,
    keeps_status: AtomicBool,
    dictionaries: Dictionaries,
    store: Mutex<Store>,
    _watch: DropGuard,
}

impl Cache {
    pub(crate) fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock()
    }

    /// Makes entries keep their status as JSON. Call it before the watch starts.
    pub(crate) fn keep_status(&self) {
        self.keeps_status.store(true, Ordering::Relaxed);
    }

    pub(crate) fn entry(&self, raw: &Raw) -> Entry {
        Entry::new(
            raw,
            &self.projection,
            &self.manager,
            self.keeps_status.load(Ordering::Relaxed),
            &self.dictionaries.choose(raw),
        )
    }

    /// The operator's name.
    pub(crate) fn manager(&self) -> &str {
        &self.manager
    }

    /// Whether the object is among those that it shows, in whatever state.
    pub(crate) fn holds(&self, entry: &Entry) -> bool {
        self.store()
            .get(&entry.key)
            .is_some_and(|held| held.uid == entry.uid)
    }

    /// Waits for the first complete list.
    pub(crate) async fn synced(&self) {
        // The sender lives as long as `self`, so this cannot fail.
        let _ = self
            .health
            .subscribe()
            .wait_for(|health| health.synced)
            .await;
    }

    /// As [`Cache::synced`], but it says why where the list keeps failing.
    pub(crate) async fn first_list(&self) -> Result<(), String> {
        let began = tokio::time::Instant::now();
        while tokio::time::timeout(FIRST_LIST_TIMEOUT, self.synced())
            .await
            .is_err()
        {
            let health = self.health.borrow();
            if let Some(problem) = &health.problem
                && (!health.throttled || began.elapsed() > THROTTLED_LIST_TIMEOUT)
            {
                return Err(format!("cannot watch {}: {problem}", self.describe()));
            }
        }
        Ok(())
    }

    pub(crate) fn is_installed(&self) -> bool {
        !self.health.borrow().absent
    }

    /// How logs and `/readyz` name this watch.
    pub(crate) fn describe(&self) -> String {
        let api = &self.kind.api;
        let dot = if api.group.is_empty() { "" } else { "." };
        format!("{}{dot}{}{}", api.plural, api.group, self.selection)
    }
}
