//! The parts of Kubernetes objects that scheduling depends on.
//!
//! Each type deserializes from the object's ordinary JSON and drops the rest, so it is cheap to
//! cache. A private `Wire*` type mirrors the JSON, and its conversion applies what the API server
//! and kube-scheduler would: defaults, `matchLabelKeys`, and the sum of a pod's requests. Replicas
//! share one copy of their labels, requests and rules.

mod meta;
mod node;
mod pod;
mod pod_group;
mod pool;
mod relations;
mod resources;
mod rules;
mod selector;
mod shared;
mod spec;
mod storage;
mod successor;
mod surge;
mod taint;
mod template;

pub use meta::{Labels, Namespace, Owner};
pub use node::{Node, NodeState};
pub use pod::{Phase, Pod};
pub use pod_group::PodGroup;
pub use pool::Pool;
pub use resources::Resources;
pub use selector::{LabelSelector, Operator, Requirement};
pub use storage::{CsiDriver, CsiNode, StorageClass, Volume, VolumeAttachment, VolumeClaim};
pub use successor::TemplateSize;
pub use taint::{Effect, Taint};
pub use template::{DaemonSet, LimitRange, PodTemplate};

pub(crate) use pod::ClaimRef;
pub(crate) use rules::{PodSelector, PodTerm, Rules, Spread};
pub(crate) use selector::NodeTerm;
pub(crate) use taint::Toleration;
