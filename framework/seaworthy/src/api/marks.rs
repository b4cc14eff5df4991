//! The label and annotations that mark an object as a child. Clusters and backups store them for good.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::{Dictionary, Packed, Raw, text};

/// On every child, and on the pod templates that we have written, with the operator's name. Caches select by it.
pub(crate) const MANAGED_BY: &str = "seaworthy.dev/managed-by";
/// An [`OwnerMark`], as JSON.
pub(crate) const OWNER: &str = "seaworthy.dev/owner";
/// The UID of the owner that last applied the child. Unlike an owner reference it reaches across namespaces.
pub(crate) const OWNER_UID: &str = "seaworthy.dev/owner-uid";
/// A digest of what was last applied. Values cannot be compared, since `1000m` is stored as `1`.
pub(crate) const APPLIED: &str = "seaworthy.dev/applied";
/// `true` on a child that holds data and may be pruned all the same.
pub(crate) const DELETABLE: &str = "seaworthy.dev/deletable";
/// On a workload whose pod template is still as we found it: an [`Inherited`], as JSON.
pub(crate) const INHERITED: &str = "seaworthy.dev/inherited-template";
/// On a workload that rolls on its configuration: the digest of that configuration.
pub(crate) const CONFIG_DIGEST: &str = "seaworthy.dev/config-digest";
/// After the operator's name, the key of an owner's annotation: the kinds in which to look for children to prune.
pub(crate) const KINDS: &str = ".seaworthy.dev/child-kinds";
/// After the operator's name, the key of an owner's annotation: the Jobs that it has run once.
pub(crate) const RUNS: &str = ".seaworthy.dev/runs";
/// On such a Job, until we have resumed it.
pub(crate) const UNSTARTED: &str = "seaworthy.dev/unstarted";
/// `true` on a claim that had no volume when its StatefulSet asked for more.
pub(crate) const GROW_WHEN_BOUND: &str = "seaworthy.dev/grow-when-bound";
/// On a StatefulSet: a revision, a slash, and the UID of the first available pod that went for it.
pub(crate) const FIRST_RESTART: &str = "seaworthy.dev/first-restart";
/// On a Deployment that is yet to be applied: its `maxUnavailable` is to follow the nodes. It is not stored.
pub(crate) const FOLLOWS_NODES: &str = "seaworthy.dev/follows-nodes";
/// On such a Deployment, while its `maxUnavailable` is raised for a rollout that was blocked: how many
/// new pods were available then.
pub(crate) const MADE_ROOM: &str = "seaworthy.dev/made-room";
/// On a resource: it gets no pass, unless it is being deleted.
pub(crate) const PAUSE: &str = "seaworthy.dev/paused";

/// An object's creation time is set a moment after the time in its `managedFields`, and both are whole seconds.
const CREATION_DELAY: SignedDuration = SignedDuration::from_secs(1);

/// Whose child an object is. It has no UID, since none survives a backup.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OwnerMark {
    pub(crate) group: Box<str>,
    pub(crate) kind: Box<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) namespace: Option<Box<str>>,
    pub(crate) name: Box<str>,
    pub(crate) operator: Box<str>,
    pub(crate) controller: Box<str>,
    /// The child's own kind, namespace and name, by which a copy is told from it.
    pub(crate) child: Box<str>,
    /// Whether it outlives its owner, and so has no owner reference.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) retained: bool,
}

/// Why a pod template lacks our label: to add it would restart the pods.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Inherited {
    /// Of the author's template at the takeover.
    pub(crate) digest: String,
    /// The earlier field manager, whose fields go with the next change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) manager: Option<String>,
}

/// What a stored child says of itself.
pub(crate) struct Marks {
    pub(crate) owner_uid: Option<Box<str>>,
    /// Absent on a child that was last applied before there was such a mark.
    pub(crate) owner: Option<OwnerMark>,
    /// Whether it has this operator's label.
    pub(crate) labelled: bool,
    pub(crate) applied: Option<Box<str>>,
    pub(crate) deletable: bool,
    pub(crate) inherited: Option<Box<Inherited>>,
    /// The fields that are still ours. Absent if we never applied this very object.
    pub(crate) fields: Option<Packed>,
    pub(crate) fields_hash: u64,
    /// Whether it was created after our last apply, as only a restored copy can be.
    pub(crate) is_younger_than_its_fields: bool,
}

impl Marks {
    /// `None` for an object that no operator has marked, and that this one has not applied.
    pub(crate) fn read(raw: &Raw, operator: &str, dictionary: &Dictionary) -> Option<Self> {
        let applied_by_us = raw.applied_by(operator);
        let owner_uid = raw.annotation(OWNER_UID);
        let owner = raw
            .annotation(OWNER)
            .and_then(|json| serde_json::from_str(json).ok());
        if applied_by_us.is_none() && owner_uid.is_none() && owner.is_none() {
            return None;
        }
        let label = raw
            .meta
            .labels
            .as_ref()
            .and_then(|labels| labels.get(MANAGED_BY));
        let applied_at = applied_by_us.as_ref().and_then(|entry| entry.time);
        let created_at = raw.meta.creation_timestamp.as_ref().map(|time| time.0);
        let fields = applied_by_us.and_then(|entry| Some(entry.fields_v1?.get()));
        Some(Self {
            owner_uid: owner_uid.map(Into::into),
            owner,
            labelled: label.is_some_and(|label| label == operator),
            applied: raw.annotation(APPLIED).map(Into::into),
            // Whoever restores a child can come to hold the annotation too, and then our apply does not remove it.
            deletable: raw.annotation(DELETABLE) == Some("true")
                && fields.is_some_and(|fields| fields.contains(&format!("\"f:{DELETABLE}\""))),
            inherited: raw
                .annotation(INHERITED)
                .and_then(|json| serde_json::from_str(json).ok()),
            fields: fields.map(|fields| Packed::new(fields, dictionary)),
            fields_hash: text::hash(fields),
            is_younger_than_its_fields: created_at
                .zip(applied_at)
                .is_some_and(|(created, applied)| created.duration_since(applied) > CREATION_DELAY),
        })
    }

    /// Whether it is a copy, as far as that can be told without an [`OwnerMark`].
    ///
    /// A restore drops the owner references and keeps our claim to them. The garbage collector drops both.
    pub(crate) fn suggest_a_copy(&self) -> bool {
        self.is_younger_than_its_fields
            || self
                .fields
                .as_ref()
                .is_none_or(|fields| fields.text().contains("\"f:ownerReferences\""))
    }
}
