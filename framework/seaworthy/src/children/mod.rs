//! Children: the objects that a pass applies for its resource, which is their owner.
//!
//! A child is written only when it differs, and is deleted when a complete pass no longer applies it. Its marks say
//! whose it is, in words that outlast a backup. An object that exists already is taken over only by the rules in
//! `ownership`, and never overwritten by a pass that had read it as absent.

mod apply;
mod config;
mod desired;
mod dynamic;
mod field_set;
mod fields;
mod keep;
mod label;
mod managers;
mod marks;
mod options;
mod orphaning;
mod ownership;
mod prune;
mod reclaim;
mod replace;
mod stateful_set;
mod successor;
mod takeover;
mod unseen;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

pub(crate) use self::apply::NO_VERSION;
pub(crate) use self::dynamic::KINDS;
pub(crate) use self::marks::{APPLIED, MANAGED_BY, Marks};
pub use self::options::{Apply, DynamicChild};
pub(crate) use self::stateful_set::is_stateful_set;
pub(crate) use self::unseen::{Recheck, Unseen};
use crate::cache::Entry;
use crate::object::{Kind, ObjectKey};

/// Holds an owner until the children that the garbage collector cannot handle are gone.
///
/// It has the operator's name, since two operators can reconcile one kind.
pub(crate) fn finalizer(operator: &str) -> String {
    format!("{operator}.seaworthy.dev/children")
}

/// The reason for a child's name being taken by an object of somebody else.
pub(crate) const NOT_OURS: &str = "NotOurs";

pub(crate) type ChildId = (Kind, ObjectKey);

/// What is kept of an owner's children from one pass to the next. None of it has to survive a restart.
#[derive(Default)]
pub(crate) struct Known {
    accepted: HashMap<ChildId, apply::Accepted>,
    /// The children that came back from a write without our label.
    unlabelled: HashMap<ChildId, label::Relabel>,
    /// The names of the ConfigMaps and Secrets that we have changed since the last complete pass.
    changed_configs: BTreeSet<String>,
    /// Each StatefulSet that is being replaced, as it was last stored.
    replaced: HashMap<ObjectKey, serde_json::Value>,
    /// Each ConfigMap and Secret that was deleted to be replaced, until the new one exists. Reads still show it.
    pub(crate) deleted_configs: HashMap<ChildId, Arc<Entry>>,
    /// The children that are spared from pruning, and have had their event.
    spared: HashSet<ChildId>,
    /// What the last pass read as absent, and the API server agreed.
    pub(crate) absent: HashSet<ChildId>,
    has_orphan_lease: bool,
}
