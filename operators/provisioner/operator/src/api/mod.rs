//! Karpenter's kinds, and the names that go with them.

mod buffer;
mod claim;
mod node_spec;
mod pool;
mod values;

pub(crate) use buffer::{CapacityBuffer, CapacityBufferStatus, Source, is_placeholder};
pub(crate) use claim::{ClaimResources, NodeClaim, NodeClaimSpec, NodeClaimStatus};
pub(crate) use node_spec::{NodeSpec, Operator, Requirement, Taint};
pub(crate) use pool::{NodePool, NodePoolStatus};
pub(crate) use values::{Amounts, Invalid, duration};

/// Holds a claim until its instance is gone.
pub(crate) const FINALIZER: &str = "karpenter.sh/termination";
/// The taint with which a node joins, so that no pod lands before its labels and taints are in place.
pub(crate) const UNREGISTERED: &str = "karpenter.sh/unregistered";
/// On a node: its cordon is ours.
pub(crate) const HELD: &str = "seaworthy.dev/held";
/// On a claim: the pods that it was planned for, as `namespace/name` with commas between.
pub(crate) const PLANNED_PODS: &str = "seaworthy.dev/planned-pods";
/// On a claim: the most capacity that its pool's limits leave it, as JSON.
pub(crate) const CEILING: &str = "seaworthy.dev/capacity-ceiling";
