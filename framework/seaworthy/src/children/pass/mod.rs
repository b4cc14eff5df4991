//! One pass over one owner, as the layers below the controller need it.
//!
//! A [`Pass`] is shared by the children, the gates and the status of one reconcile. It knows the
//! owner, tracks what is read, and collects what the work queue must be told afterwards.

mod cache_misses;
mod finalizers;
mod owner;
mod pods;
mod served;

use std::sync::Arc;
use std::time::Duration;

use kube::api::{Patch, PropagationPolicy};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::Instant;

use self::cache_misses::ReadLog;
pub(crate) use self::cache_misses::Recheck;
pub(crate) use self::owner::Owner;
pub(crate) use self::pods::{SmallPod, SmallReplicaSet};
use super::ChildMemory;
use crate::api::{Error, Kind, ObjectKey, Raw, Result, Role, decode};
use crate::cache::{Cache, CacheReader, CachedClient, Entry, Topic};
use crate::client::Severity;

/// For how long one read of the owner stands for the children that a pass goes on to create.
const OWNER_CONFIRMED_FOR: Duration = Duration::from_secs(1);

/// Whose pass it is, what it has read, and what it has to tell its work queue.
pub(crate) struct Pass {
    pub(crate) owner: Owner,
    pub(crate) reader: CacheReader,
    reads: Mutex<ReadLog>,
    /// Ends the current attempt at the author's code.
    interrupted: Notify,
    /// The resource versions that it has made. Their events are no reason for another pass.
    writes: Mutex<Vec<u64>>,
    requeue: Mutex<Option<Duration>>,
    /// When the API server last showed that the owner exists, and the `removals` before that.
    owner_confirmed: Mutex<Option<(Instant, Vec<usize>)>>,
    /// A listed namespace that a read across all of them has lacked.
    unseen: Mutex<Option<String>>,
}

impl Pass {
    /// `memory` is what earlier passes have learnt of the owner's children.
    pub(crate) fn new(owner: Owner, reader: CacheReader, memory: &ChildMemory) -> Self {
        Self {
            owner,
            reader,
            reads: Mutex::new(ReadLog::new(memory)),
            interrupted: Notify::new(),
            writes: Mutex::default(),
            requeue: Mutex::default(),
            owner_confirmed: Mutex::default(),
            unseen: Mutex::default(),
        }
    }

    pub(crate) fn client(&self) -> &Arc<CachedClient> {
        &self.reader.client
    }

    /// What `cache` has for `topic`, and the children that only the API server has shown.
    pub(crate) fn read(&self, cache: &Arc<Cache>, topic: &Topic) -> Vec<Arc<Entry>> {
        let mut entries = match self.tracked_child(cache, topic) {
            Some(child) => vec![child],
            None => self.reader.read(cache, topic),
        };
        self.add_uncached(cache, topic, &mut entries);
        entries
    }

    /// The object that `topic` names, if it needs no subscription besides that to all the children.
    pub(super) fn tracked_child(&self, cache: &Arc<Cache>, topic: &Topic) -> Option<Arc<Entry>> {
        let Topic::Object(key) = topic else {
            return None;
        };
        let mut owned = self.reader.caches_as(Role::Owned);
        owned.find(|owned| Arc::ptr_eq(owned, cache))?;
        let entry = cache.store().get(key)?;
        entry.is_under(&self.owner.topic()).then_some(entry)
    }

    /// As [`Owner::confirm`], but children that are created one after the other share one request.
    ///
    /// `removals` has that count for each cache of children. A child that has gone since the request
    /// may be the garbage collector's work, so then the owner is read again.
    pub(super) async fn confirm_owner_for_creation(&self, removals: Vec<usize>) -> Result {
        let earlier = self.owner_confirmed.lock().clone();
        if earlier
            .is_none_or(|(time, before)| time.elapsed() > OWNER_CONFIRMED_FOR || before != removals)
        {
            self.owner.confirm(self.client()).await?;
            *self.owner_confirmed.lock() = Some((Instant::now(), removals));
        }
        self.owner.current()?;
        Ok(())
    }

    /// Asks the API server for an object.
    pub(super) async fn fetch_json(
        &self,
        kind: &Kind,
        key: &ObjectKey,
    ) -> Result<Option<Value>, Error> {
        let raw = self.client().fetch(kind, key).await?;
        raw.map(|raw| decode(kind, &raw)).transpose()
    }

    /// Patches an object, such that the watch event of this write triggers no further pass.
    pub(super) async fn patch(
        &self,
        kind: &Kind,
        key: &ObjectKey,
        patch: &Patch<Value>,
    ) -> Result<Raw, Error> {
        let raw = self.client().patch(kind, key, patch).await?;
        self.note_write(raw.version());
        Ok(raw)
    }

    pub(crate) fn note_write(&self, version: u64) {
        self.writes.lock().push(version);
    }

    pub(crate) fn take_writes(&self) -> Vec<u64> {
        std::mem::take(&mut self.writes.lock())
    }

    /// Asks for another pass after `delay` at the latest.
    pub(crate) fn requeue_after(&self, delay: Duration) {
        let mut requeue = self.requeue.lock();
        *requeue = Some(requeue.map_or(delay, |earlier| earlier.min(delay)));
    }

    pub(crate) fn take_requeue(&self) -> Option<Duration> {
        self.requeue.lock().take()
    }

    /// Records an event on the owner.
    pub(crate) fn record_event(&self, severity: Severity, reason: &str, note: &str) {
        self.client()
            .events
            .record(self.owner.reference(), severity, reason, note);
    }

    /// Deletes an object, and says so and `why` in an event on the resource of the pass.
    pub(crate) async fn delete_child(
        &self,
        kind: &Kind,
        key: &ObjectKey,
        uid: &str,
        propagation: PropagationPolicy,
        why: &str,
    ) -> Result<(), Error> {
        self.confirm_reads(Recheck::All).await;
        self.require_writable(kind, key)?;
        let existed = self.client().delete(kind, key, uid, propagation).await?;
        self.record_own_change(kind, key);
        if existed {
            let child = kind.describe(key);
            tracing::info!(child, why, "deleted");
            let note = format!("Deleted {child} (UID {uid}): {why}");
            self.client()
                .events
                .record_always(self.owner.reference(), "ChildDeleted", &note)
                .await;
        }
        Ok(())
    }
}
