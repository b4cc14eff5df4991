//! The annotations that say why and when a claim is to go. They are the whole state of a
//! disruption.

use seaworthy::jiff::Timestamp;
use seaworthy::k8s_openapi::api::core::v1::Taint;
use seaworthy::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{AVOID, DO_NOT_DISRUPT, NodeClaim, duration, later};

/// On a claim: why it was chosen to go.
const REASON: &str = "seaworthy.dev/disruption-reason";
/// On a claim: the move that removes it. A move is known by the time at which it began.
const MOVE: &str = "seaworthy.dev/move";
/// On a claim: the move that launched it.
pub(crate) const REPLACES: &str = "seaworthy.dev/launched-by-move";
/// On a claim: when its drain ends, whatever is left.
const DEADLINE: &str = "karpenter.sh/nodeclaim-termination-timestamp";

/// Why a node is taken away.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub(crate) enum Reason {
    Empty,
    Underutilized,
    Drifted,
    Expired,
    Unhealthy,
    SpotInterrupted,
    ScheduledChange,
    InstanceStopped,
    ReservationReclaimed,
}

impl Reason {
    /// Whether a node goes only if its pods allow it and have somewhere to go.
    pub(crate) fn is_voluntary(self) -> bool {
        matches!(self, Self::Empty | Self::Drifted | Self::Underutilized)
    }
}

impl std::fmt::Display for Reason {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, formatter)
    }
}

impl NodeClaim {
    pub(crate) fn reason(&self) -> Option<Reason> {
        serde_json::from_value(self.annotations().get(REASON)?.as_str().into()).ok()
    }

    pub(crate) fn is_protected(&self) -> bool {
        self.annotations()
            .get(DO_NOT_DISRUPT)
            .is_some_and(|value| value == "true")
    }

    /// Whether it is being deleted, or has been chosen for that.
    pub(crate) fn is_leaving(&self) -> bool {
        self.is_terminating() || self.reason().is_some()
    }

    /// The move that is to remove it, for as long as that can be called off.
    pub(crate) fn removed_by(&self) -> Option<Timestamp> {
        self.time(MOVE).filter(|_| !self.is_terminating())
    }

    /// Whether a move removes it, or has deleted it.
    pub(crate) fn has_move(&self) -> bool {
        self.time(MOVE).is_some()
    }

    /// The move that launched it.
    pub(crate) fn launched_by(&self) -> Option<Timestamp> {
        self.time(REPLACES)
    }

    pub(crate) fn deleted_at(&self) -> Option<Timestamp> {
        Some(self.metadata.deletion_timestamp.as_ref()?.0)
    }

    pub(crate) fn expires_at(&self) -> Option<Timestamp> {
        // Nothing replaces a node without a pool, so only a lifetime that somebody chose ends it.
        if self.pool().is_none() && self.spec.node.has_default_lifetime() {
            return None;
        }
        let lifetime = duration("", &self.spec.node.expire_after).ok()?;
        Some(later(self.creation_timestamp()?.0, lifetime))
    }

    /// Whether its pool has asked that no pod keep the node for longer than a grace period.
    pub(crate) fn has_grace_period(&self) -> bool {
        self.spec.node.termination_grace_period.is_some()
    }

    /// Whether its drain leaves the pods that have no controller. Neither a saving nor age is worth
    /// their loss.
    pub(crate) fn keeps_bare_pods(&self) -> bool {
        self.reason().is_some_and(|reason| {
            reason.is_voluntary() || (reason == Reason::Expired && !self.has_grace_period())
        })
    }

    /// When its drain ends, whatever is left.
    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        self.deadline_from(self.deleted_at())
    }

    /// When its drain ends, if it is deleted `now` at the latest.
    pub(crate) fn deadline_if_deleted_by(&self, now: Timestamp) -> Option<Timestamp> {
        self.deadline_from(self.deleted_at().or(Some(now)))
    }

    fn deadline_from(&self, deleted_at: Option<Timestamp>) -> Option<Timestamp> {
        let grace = self.spec.node.termination_grace_period.as_ref();
        let by_grace = grace.and_then(|text| Some(later(deleted_at?, duration("", text).ok()?)));
        by_grace.into_iter().chain(self.time(DEADLINE)).min()
    }

    /// The patch that makes it part of a move.
    pub(crate) fn join_move_patch(&self, reason: Reason, id: Timestamp) -> Value {
        self.annotated(json!({REASON: reason, MOVE: id}))
    }

    /// The patch that takes it out of its move.
    pub(crate) fn leave_move_patch(&self) -> Value {
        let mut patch = self.annotated(json!({REASON: null, MOVE: null}));
        // Its removal may have been forced since it was read.
        patch["metadata"]["resourceVersion"] = json!(self.metadata.resource_version);
        patch
    }

    /// The patch after which it is deleted, for a reason that is not voluntary.
    pub(crate) fn forced_removal_patch(
        &self,
        reason: Reason,
        deadline: Option<Timestamp>,
    ) -> Value {
        let mut annotations = json!({REASON: reason, MOVE: null});
        // A notice that comes again must not put the deadline off.
        if let Some(deadline) = deadline.into_iter().chain(self.time(DEADLINE)).min() {
            annotations[DEADLINE] = json!(deadline);
        }
        self.annotated(annotations)
    }

    /// The patch that ends its drain at `deadline`.
    pub(crate) fn deadline_patch(&self, deadline: Timestamp) -> Value {
        self.annotated(json!({DEADLINE: deadline}))
    }

    fn annotated(&self, annotations: Value) -> Value {
        json!({"metadata": {"uid": self.uid(), "annotations": annotations}})
    }

    fn time(&self, annotation: &str) -> Option<Timestamp> {
        self.annotations().get(annotation)?.parse().ok()
    }
}

/// The [`AVOID`] taint. Its value, the kind of a node class, says whose provisioner has set it.
pub(crate) fn avoid_taint(class_kind: &str) -> Taint {
    Taint {
        key: AVOID.into(),
        value: Some(class_kind.into()),
        effect: "PreferNoSchedule".into(),
        ..Taint::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_lifetime_ends_only_a_node_that_a_pool_replaces() {
        let expires = |labels: Value, lifetime: &str| {
            let class = json!({"group": "example.com", "kind": "Class", "name": "default"});
            let claim: NodeClaim = seaworthy::serde_json::from_value(json!({
                "metadata": {"labels": labels, "creationTimestamp": "2026-01-01T00:00:00Z"},
                "spec": {"nodeClassRef": class, "requirements": [], "expireAfter": lifetime},
            }))
            .unwrap();
            claim.expires_at().is_some()
        };
        assert!(expires(json!({"karpenter.sh/nodepool": "default"}), "720h"));
        assert!(!expires(json!({}), "720h"));
        assert!(expires(json!({}), "24h"));
    }
}
