//! Karpenter's kinds (NodePool, NodeClaim, NodeOverlay and CapacityBuffer), and the labels, taints
//! and annotations that go with them. All that the provisioner stores in a cluster is defined here,
//! with its validation and its conversion to the planner's types.
//!
//! This is the first layer: it imports no other folder.

mod budget;
mod buffer;
mod claim;
mod claim_disruption;
mod claim_launch;
mod conditions;
mod karpenter;
mod newer_kinds;
mod node_spec;
mod overlay;
mod own_pods;
mod pool;
mod pool_launches;
mod records;
mod superseded;
mod time;
mod timeouts;
mod unsupported;
mod values;

pub(crate) use budget::{ConsolidationPolicy, Disruption};
pub(crate) use buffer::{CapacityBuffer, CapacityBufferStatus, Source};
pub(crate) use claim::{ClaimResources, NodeClaim, NodeClaimSpec, NodeClaimStatus, launch_uid};
pub(crate) use claim_disruption::{REPLACES, Reason, avoid_taint};
pub(crate) use claim_launch::{ATTACH_SLOTS, LAUNCH_INTENT, LaunchIntent, REFUSED_LAUNCHES};
pub(crate) use conditions::record_condition;
pub(crate) use karpenter::{
    ADOPTED, HashAnnotation, INHERITED_DRIFT, OWN_CONDITION, POOL_HASH, TAKEN_OVER,
};
pub(crate) use newer_kinds::{DeviceTaintRule, PodGroup};
pub(crate) use node_spec::{NodeSpec, Operator, Requirement, Taint};
pub(crate) use overlay::{NodeOverlay, Overlay, PRICE_OVERLAY_APPLIED};
pub(crate) use own_pods::{keep_off_pools, run_as_critical_addon};
pub(crate) use pool::{NodePool, NodePoolStatus, STATIC_POOL};
pub(crate) use pool_launches::{LaunchFailure, LaunchFailures, NodeReport, NodeReports};
pub(crate) use records::{ConsolidationRecord, QuietRecord};
pub(crate) use superseded::{SUPERSEDED, SupersededPod, TEMPLATE_HASH, successor_failed_at};
pub use time::speed_up_timers;
pub(crate) use time::{between, later, pause_for, real_time, time_left, time_until};
pub(crate) use timeouts::Timeouts;
pub(crate) use unsupported::check_supported;
pub(crate) use values::{Amounts, Invalid, check_label_value, duration};

/// Holds a claim and its Node until the instance is gone.
pub(crate) const FINALIZER: &str = "karpenter.sh/termination";
/// The taint with which a node joins, so that no pod lands before its labels and taints are in
/// place.
pub(crate) const UNREGISTERED: &str = "karpenter.sh/unregistered";
/// On a node: its cordon is ours.
pub(crate) const HELD: &str = "seaworthy.dev/held";
/// On a claim: the pods that it was planned for, as `namespace/name` with commas between.
pub(crate) const PLANNED_PODS: &str = "seaworthy.dev/planned-pods";
/// On a claim: the most capacity that its pool's limits leave it, as JSON.
pub(crate) const CEILING: &str = "seaworthy.dev/capacity-ceiling";
/// On a claim: the digest of the template that it was made from.
pub(crate) const TEMPLATE_DIGEST: &str = "seaworthy.dev/template-digest";
/// The taint of a node that is to go.
pub(crate) const DISRUPTED: &str = "karpenter.sh/disrupted";
/// The `PreferNoSchedule` taint of a node on which the pods that are being moved should not land.
pub(crate) const AVOID: &str = "seaworthy.dev/avoid";
/// On a pod, a node or a claim: it is not to be disturbed by choice.
pub(crate) const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
/// On a node or a claim: it is not to be replaced for being unhealthy.
pub(crate) const DO_NOT_REPAIR: &str = "karpenter.sh/do-not-repair";
/// A label with which a Node joins: it has brought its claim's taints along.
pub(crate) const DO_NOT_SYNC_TAINTS: &str = "karpenter.sh/do-not-sync-taints";
/// On a claim: `NAME/UID` of the claim that its instance was launched for. A backup keeps this,
/// unlike the UID.
pub(crate) const LAUNCHED_FOR: &str = "seaworthy.dev/launched-for";
