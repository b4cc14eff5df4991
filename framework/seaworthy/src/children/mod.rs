//! Children: the objects that a pass applies for its resource, which is their owner.
//!
//! A child is written only when it differs, and is deleted when a complete pass no longer applies
//! it. Its label and annotations say whose it is, and stay valid across a backup. An object that
//! exists already is adopted only by the rules in `ownership`, and is never overwritten by a pass
//! that had read it as absent.
//!
//! [`Children`] holds what one pass has asked for, and [`ChildMemory`] what outlasts the pass. Each
//! module adds the methods of one step to `Children`.
//!
//! It imports `api`, `client` and `cache`.

mod apply;
mod delete;
mod dynamic;
mod managed_fields;
mod ownership;
mod pass;
mod replace;
mod workloads;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use self::apply::move_string_data;
pub use self::apply::{Apply, DynamicChild};
pub(crate) use self::ownership::{Interest, SIBLING_POLL, Siblings};
pub(crate) use self::pass::{Owner, Pass, Recheck, SmallPod, SmallReplicaSet};
pub(crate) use self::replace::is_stateful_set;
pub use self::workloads::{Placement, Replicated, RestartOrder};
pub(crate) use self::workloads::{RUN_ID_LENGTH, Restart};
use crate::api::{Kind, ObjectKey, Role};
use crate::cache::{Cache, Entry, Topic};

/// Holds an owner until the children that the garbage collector cannot handle are gone.
///
/// It has the operator's name, since two operators can reconcile one kind.
pub(crate) fn finalizer(operator: &str) -> String {
    format!("{operator}.seaworthy.dev/children")
}

/// The reason for a child's name being taken by an object of somebody else.
pub(crate) const NOT_OURS: &str = "NotOurs";

pub(crate) type ChildId = (Kind, ObjectKey);

/// The children of one owner, during one pass.
pub(crate) struct Children {
    pass: Arc<Pass>,
    memory: Arc<Mutex<ChildMemory>>,
    siblings: Arc<dyn Siblings>,
    /// Whether the last pass found another's object under a child's name.
    was_blocked: bool,
    /// What the pass has applied or kept.
    pub(crate) wanted: HashSet<ChildId>,
    /// Those of them that it keeps without applying.
    kept: Vec<apply::Kept>,
    /// The objects that it has asked to adopt, and may.
    adopted: HashSet<ChildId>,
    /// The ConfigMaps and Secrets that it has applied.
    configs: HashMap<ChildId, Arc<Entry>>,
    /// The caches that were opened for dynamic children.
    dynamic: Vec<Arc<Cache>>,
}

impl Children {
    pub(crate) fn new(
        pass: Arc<Pass>,
        memory: Arc<Mutex<ChildMemory>>,
        siblings: Arc<dyn Siblings>,
        was_blocked: bool,
    ) -> Self {
        Self {
            pass,
            memory,
            siblings,
            was_blocked,
            wanted: HashSet::new(),
            kept: Vec::new(),
            adopted: HashSet::new(),
            configs: HashMap::new(),
            dynamic: Vec::new(),
        }
    }

    /// Forgets what the author's code has asked for, since it is to run again. What it adopted
    /// stays.
    pub(crate) fn start_over(&mut self) {
        self.wanted.clear();
        self.kept.clear();
        self.configs.clear();
        self.dynamic.clear();
    }

    /// Makes any change to a child trigger a pass, even if this one stops before that child.
    pub(crate) fn track_children(&self) {
        for cache in self.pass.reader.caches_as(Role::Owned) {
            self.pass.reader.track(cache, &self.pass.owner.topic());
        }
    }

    /// The caches of this owner's children: the declared ones in their order, then the dynamic.
    fn child_caches(&self) -> impl DoubleEndedIterator<Item = &Arc<Cache>> {
        self.pass.reader.caches_as(Role::Owned).chain(&self.dynamic)
    }

    /// The owner's children, whichever of the operator's controllers applied them.
    fn children_in(&self, cache: &Arc<Cache>) -> Vec<Arc<Entry>> {
        let mut entries = self.pass.read(cache, &self.pass.owner.topic());
        entries.retain(|entry| self.pass.owner.has_child(&cache.kind, entry));
        entries
    }

    /// Reads one object from the first cache of children that has it.
    fn find_cached(&self, kind: &Kind, key: &ObjectKey) -> Option<(&Arc<Cache>, Arc<Entry>)> {
        let topic = Topic::Object(key.clone());
        self.child_caches()
            .filter(|cache| cache.kind == *kind)
            .find_map(|cache| Some((cache, self.pass.read(cache, &topic).pop()?)))
    }
}

/// What is kept of an owner's children from one pass to the next. None of it has to survive a
/// restart.
#[derive(Default)]
pub(crate) struct ChildMemory {
    accepted: HashMap<ChildId, apply::Accepted>,
    /// The children that came back from a write without our label.
    unlabelled: HashMap<ChildId, apply::Relabel>,
    /// The names of the ConfigMaps and Secrets that we have changed since the last complete pass.
    changed_configs: BTreeSet<String>,
    /// Each StatefulSet that is being replaced, as it was last stored.
    replaced: HashMap<ObjectKey, serde_json::Value>,
    /// Each ConfigMap and Secret that was deleted to be replaced, until the new one exists. Reads
    /// still show it.
    pub(crate) deleted_configs: HashMap<ChildId, Arc<Entry>>,
    /// The children that are not pruned because they hold data, and have had their event.
    spared: HashSet<ChildId>,
    /// What the last pass read as absent, and the API server agreed.
    pub(crate) absent: HashSet<ChildId>,
    /// The UID and replicas of each StatefulSet that has no claim left to grow.
    grown: HashMap<ObjectKey, (Arc<str>, Option<i32>)>,
    has_orphan_lease: bool,
    /// Since when each disruption budget has been due to be relaxed.
    short_budgets: HashMap<ObjectKey, Instant>,
    /// The digest of the replicas and template for which each disruption budget was last worked out.
    budgeted_pods: HashMap<ObjectKey, String>,
    blocked_rollouts: HashMap<ObjectKey, workloads::Blocked>,
}
