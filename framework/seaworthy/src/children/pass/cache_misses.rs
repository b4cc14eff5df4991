//! Keeps a pass from acting on a cache miss as if the object were absent.
//!
//! The cache of children is selected by our label, so it lacks a child that has lost the label or
//! never had it. A pass that reads such a miss may make up a new password. So each miss is checked
//! with the API server before anything depends on it. If the child exists, the author's code is
//! cancelled and runs again, and this time its reads show the child.
//!
//! A miss can also be an unowned object, which the code may adopt further on. Until then reads must
//! not show it, since it may be a tenant's Secret. So the code goes on speculatively, with applies
//! that change nothing, until it is known whether it adopts the object.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Pass;
use crate::api::{Error, Kind, ObjectKey, Result, Role};
use crate::cache::{Cache, Entry, Topic};
use crate::children::ownership::Ownership;
use crate::children::workloads::is_config;
use crate::children::{ChildId, ChildMemory};

/// Which misses are checked with the API server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Recheck {
    /// Before a write.
    All,
    /// Those that the last pass did not have too. A pass that changes nothing then costs no
    /// request.
    New,
}

/// The reads of one pass, as far as they are of kinds that it owns.
#[derive(Default)]
pub(super) struct ReadLog {
    /// What the author's code has read in the current attempt.
    reads: Vec<Read>,
    /// What it has asked for by key and not found, of any kind.
    not_found: Vec<ChildId>,
    /// The objects that reads show though no cache has them.
    uncached: HashMap<ChildId, Arc<Entry>>,
    /// The objects that cause no further attempt: they have caused one, or the pass wrote them.
    resolved: HashSet<ChildId>,
    /// The misses that the API server has confirmed in this pass.
    absent: HashSet<ChildId>,
    absent_in_last_pass: HashSet<ChildId>,
    /// The misses that could be adopted, for as long as it is not known whether they will be.
    adoptable: HashSet<ChildId>,
    is_speculative: bool,
    failure: Option<Error>,
    is_running: bool,
}

struct Read {
    kind: Kind,
    topic: Topic,
    shown: Vec<Arc<Entry>>,
}

impl Pass {
    /// Runs the author's code. `None` means that it relied on a wrong miss, and has to run again.
    pub(crate) async fn attempt(&self, code: impl Future<Output = Result>) -> Option<Result> {
        {
            let mut log = self.reads.lock();
            log.reads.clear();
            log.not_found.clear();
            log.is_running = true;
            log.is_speculative = false;
        }
        let checked = async {
            let result = code.await;
            // The status, and what is pruned, depend on the reads too.
            self.confirm_reads(Recheck::New).await;
            result
        };
        let result = tokio::select! {
            result = checked => Some(result),
            () = self.interrupted.notified() => None,
        };
        let mut log = self.reads.lock();
        log.is_running = false;
        match log.failure.take() {
            Some(error) => Some(Err(error.into())),
            None => result,
        }
    }

    /// Returns only if no child that was read as absent exists. Otherwise the code runs again.
    pub(crate) async fn confirm_reads(&self, recheck: Recheck) {
        let was_speculative = {
            let mut log = self.reads.lock();
            if log.is_speculative {
                log.adoptable.clear();
            }
            log.is_running && log.is_speculative
        };
        // The code has reached a step that has no dry run, and has adopted none of the misses.
        if was_speculative {
            self.interrupt(None).await;
        }
        self.require_no_missed_child(recheck).await;
    }

    /// The misses that the next pass need not check again, unless it writes.
    pub(crate) fn confirmed_absent(&self) -> HashSet<ChildId> {
        let log = self.reads.lock();
        log.misses()
            .filter(|id| log.absent.contains(id) || log.absent_in_last_pass.contains(id))
            .filter(|id| !log.uncached.contains_key(id))
            .collect()
    }

    /// Whether the controller declares children of this kind.
    pub(crate) fn owns(&self, kind: &Kind) -> bool {
        self.reader
            .caches_as(Role::Owned)
            .any(|cache| cache.kind == *kind)
    }

    /// Records what a read by the author's code has shown.
    pub(crate) fn record_read(&self, kind: &Kind, topic: &Topic, shown: &[Arc<Entry>]) {
        let is_hit = matches!(topic, Topic::Object(_)) && !shown.is_empty();
        // A Secret that is read and applied again must not lose a change that came between the two.
        if (is_hit && !is_config(kind)) || !self.owns(kind) {
            return;
        }
        let mut log = self.reads.lock();
        let is_same = |read: &Read| read.kind == *kind && read.topic == *topic;
        if log.is_running && !log.reads.iter().any(is_same) {
            log.reads.push(Read {
                kind: kind.clone(),
                topic: topic.clone(),
                shown: shown.to_vec(),
            });
        }
    }

    /// Records that the author's code has asked for this object, and there was none.
    pub(crate) fn record_not_found(&self, kind: &Kind, key: ObjectKey) {
        self.reads.lock().not_found.push((kind.clone(), key));
    }

    /// The objects of `kind` that the author's code has not found and not made, the latest first.
    pub(crate) fn not_found(&self, kind: &Kind) -> Vec<ObjectKey> {
        let log = self.reads.lock();
        let mut seen = HashSet::new();
        let missing = log.not_found.iter().rev();
        missing
            .filter(|id| id.0 == *kind && !log.resolved.contains(id) && seen.insert(*id))
            .map(|(_, key)| key.clone())
            .collect()
    }

    /// Adds the children that only the API server has shown to what `cache` has for `topic`.
    pub(super) fn add_uncached(
        &self,
        cache: &Arc<Cache>,
        topic: &Topic,
        entries: &mut Vec<Arc<Entry>>,
    ) {
        let log = self.reads.lock();
        let mut owned = self.reader.caches_as(Role::Owned);
        if log.uncached.is_empty() || !owned.any(|owned| Arc::ptr_eq(owned, cache)) {
            return;
        }
        for ((kind, key), entry) in &log.uncached {
            let belongs =
                *kind == cache.kind && cache.selection.covers(key) && entry.is_under(topic);
            if belongs && entries.iter().all(|known| known.key != *key) {
                entries.push(entry.clone());
            }
        }
        entries.sort_by(|first, second| first.key.cmp(&second.key));
    }

    /// Makes reads show `entry` for the rest of the pass.
    pub(crate) fn show_uncached(&self, kind: &Kind, entry: &Arc<Entry>) {
        let id = (kind.clone(), entry.key.clone());
        let mut log = self.reads.lock();
        log.adoptable.remove(&id);
        log.uncached.insert(id, entry.clone());
    }

    /// Records that the pass has itself written or deleted this object.
    pub(crate) fn record_own_change(&self, kind: &Kind, key: &ObjectKey) {
        if self.owns(kind) {
            let id = (kind.clone(), key.clone());
            let mut log = self.reads.lock();
            log.uncached.remove(&id);
            log.resolved.insert(id);
        }
    }

    /// Returns only if no read has left out `entry`, which is about to be written, or shown older
    /// data of it.
    pub(crate) async fn require_seen(&self, kind: &Kind, entry: &Entry) {
        let is_entry = |shown: &Arc<Entry>| {
            shown.key == entry.key && (shown.version == entry.version || !is_config(kind))
        };
        let left_out = |read: &Read| {
            read.kind == *kind && entry.is_under(&read.topic) && !read.shown.iter().any(is_entry)
        };
        let was_missed = {
            let mut log = self.reads.lock();
            log.reads.iter().any(left_out) && log.resolved.insert((kind.clone(), entry.key.clone()))
        };
        if was_missed {
            self.interrupt(None).await;
        }
    }

    /// As [`Pass::confirm_reads`], before an apply. Returns whether the code runs speculatively, in
    /// which case the apply must change nothing.
    pub(crate) async fn confirm_or_speculate(&self) -> bool {
        self.require_no_missed_child(Recheck::All).await;
        let mut log = self.reads.lock();
        log.is_speculative |= !log.adoptable.is_empty();
        log.is_speculative
    }

    /// Asks the API server about the misses, and returns whether a child was among them.
    pub(crate) async fn find_missed_child(&self, recheck: Recheck) -> Result<bool, Error> {
        let unchecked = self.reads.lock().unchecked_misses(recheck);
        let mut found = false;
        for (kind, key) in unchecked {
            match self.fetch_miss(&kind, &key).await? {
                Some((entry, ownership)) if ownership.is_ours() => {
                    self.show_uncached(&kind, &entry);
                    self.reads.lock().resolved.insert((kind, key));
                    found = true;
                }
                other => {
                    let mut log = self.reads.lock();
                    if matches!(other, Some((_, Ownership::Unowned(_)))) {
                        log.adoptable.insert((kind.clone(), key.clone()));
                    }
                    log.absent.insert((kind, key));
                }
            }
        }
        Ok(found)
    }

    async fn require_no_missed_child(&self, recheck: Recheck) {
        if !self.reads.lock().is_running {
            return;
        }
        if let Err(error) = self.require_served() {
            self.interrupt(Some(error)).await;
        }
        match self.find_missed_child(recheck).await {
            Ok(false) => {}
            Ok(true) => self.interrupt(None).await,
            Err(error) => self.interrupt(Some(error)).await,
        }
    }

    async fn fetch_miss(
        &self,
        kind: &Kind,
        key: &ObjectKey,
    ) -> Result<Option<(Arc<Entry>, Ownership)>, Error> {
        let cache = self
            .reader
            .caches_as(Role::Owned)
            .find(|cache| cache.kind == *kind && cache.selection.covers(key));
        let Some(cache) = cache.filter(|cache| cache.is_installed()) else {
            return Ok(None);
        };
        let Some(raw) = self.client().fetch(kind, key).await? else {
            return Ok(None);
        };
        let entry = Arc::new(cache.entry(&raw));
        let ownership = self.owner.ownership_of(self.client(), kind, &entry).await?;
        Ok(Some((entry, ownership)))
    }

    /// Never returns, since the author's code could ignore an error and go on.
    async fn interrupt(&self, failure: Option<Error>) {
        self.reads.lock().failure = failure;
        self.interrupted.notify_one();
        std::future::pending().await
    }
}

impl ReadLog {
    pub(super) fn new(memory: &ChildMemory) -> Self {
        Self {
            absent_in_last_pass: memory.absent.clone(),
            uncached: memory.deleted_configs.clone(),
            ..Self::default()
        }
    }

    fn misses(&self) -> impl Iterator<Item = ChildId> {
        self.reads.iter().filter_map(|read| match &read.topic {
            Topic::Object(key) if read.shown.is_empty() => Some((read.kind.clone(), key.clone())),
            _ => None,
        })
    }

    fn unchecked_misses(&self, recheck: Recheck) -> Vec<ChildId> {
        let is_checked = |id: &ChildId| {
            self.resolved.contains(id)
                || self.absent.contains(id)
                || (recheck == Recheck::New && self.absent_in_last_pass.contains(id))
        };
        self.misses().filter(|id| !is_checked(id)).collect()
    }
}
