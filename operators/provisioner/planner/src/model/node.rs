//! Nodes, running or on their way.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::meta::{Condition, Metadata};
use super::{Labels, Resources, Taint};
use crate::label;

/// Whether a node takes pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum NodeState {
    /// It does now.
    #[default]
    Running,
    /// It will, once it has booted.
    InFlight,
    /// It does not: it is cordoned, not Ready or being deleted. Its pods and its capacity still
    /// count.
    Closed,
    /// It does not, and it is being drained: its [movable](super::Pod::is_movable) pods are planned
    /// for as if they were pending. It no longer counts against its pool's limits.
    Leaving,
}

impl NodeState {
    pub(crate) fn is_open(self) -> bool {
        matches!(self, Self::Running | Self::InFlight)
    }
}

/// A node that exists or has been asked for.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(from = "WireNode")]
#[non_exhaustive]
pub struct Node {
    /// Its name. For one that has not registered, any name that no other node has.
    pub name: String,
    /// Whether it takes pods.
    pub state: NodeState,
    /// Its labels.
    pub labels: Labels,
    /// Its taints. For one in flight, those that it will keep.
    pub taints: Vec<Taint>,
    /// What it counts for against its pool's limits.
    pub capacity: Resources,
    /// What its pods may use.
    pub allocatable: Resources,
    /// How many volumes of each CSI driver it can attach, where its [`CsiNode`](super::CsiNode)
    /// does not say.
    pub attach_slots: BTreeMap<String, i64>,
    /// The pods that an earlier plan put here, as `namespace/name`. They keep their places while
    /// they fit.
    pub planned: Vec<String>,
    /// Its `status.declaredFeatures`, once it has joined.
    pub(crate) declared_features: Option<Vec<String>>,
}

impl Node {
    /// The value of the well-known label `key`, under that name or one of its
    /// aliases.
    pub fn label(&self, key: &str) -> Option<&str> {
        let aliases = label::ALIASES
            .iter()
            .filter(|(_, canonical)| *canonical == key)
            .map(|(alias, _)| *alias);
        [key]
            .into_iter()
            .chain(aliases)
            .find_map(|key| self.labels.get(key))
            .map(String::as_str)
    }

    /// How it is paid for: `on-demand`, unless its label says otherwise.
    pub fn capacity_type(&self) -> &str {
        self.label(label::CAPACITY_TYPE).unwrap_or("on-demand")
    }
}

#[derive(Deserialize)]
struct WireNode {
    metadata: Metadata,
    #[serde(default)]
    spec: NodeSpec,
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    declared_features: Vec<String>,
    capacity: Resources,
    allocatable: Resources,
    conditions: Vec<Condition>,
}

impl From<WireNode> for Node {
    fn from(wire: WireNode) -> Self {
        let metadata = wire.metadata;
        let mut spec = wire.spec;
        spec.taints.retain(|taint| taint.key != Taint::RESERVED);
        let mut status = wire.status;
        let unready = status
            .conditions
            .iter()
            .any(|condition| condition.r#type == "Ready" && condition.status != "True");
        let closed = unready || spec.unschedulable || metadata.deletion_timestamp.is_some();
        if status.allocatable == Resources::default() {
            status.allocatable.clone_from(&status.capacity);
        }
        status.capacity.fill_from(&status.allocatable);
        Self {
            name: metadata.name,
            state: if closed {
                NodeState::Closed
            } else {
                NodeState::Running
            },
            labels: metadata.labels,
            taints: spec.taints,
            capacity: status.capacity,
            allocatable: status.allocatable,
            declared_features: Some(status.declared_features),
            ..Self::default()
        }
    }
}
