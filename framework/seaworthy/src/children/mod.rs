//! Owned resources: applied only when they differ, never adopted unasked, and pruned when no longer wanted.

mod apply;
mod dynamic;
mod fields;
mod options;
mod prune;
mod reclaim;
mod stamp;

pub(crate) use self::apply::{Accepted, NO_VERSION};
pub(crate) use self::dynamic::KINDS;
pub use self::options::{Apply, DynamicChild};
pub(crate) use self::stamp::{APPLIED, MANAGED_BY, Stamp};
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
