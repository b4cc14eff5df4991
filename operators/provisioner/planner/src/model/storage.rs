//! Claims, volumes, storage classes and what nodes can attach.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::meta::Metadata;
use super::selector::NodeSelector;
use super::{NodeTerm, Operator, Requirement};
use crate::catalog::EBS_DRIVER;

/// A PersistentVolumeClaim, or a template of one.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(from = "Wire<ClaimSpec>")]
#[non_exhaustive]
pub struct VolumeClaim {
    /// Its name.
    pub name: String,
    /// The storage class that it names.
    pub class: Option<String>,
    /// The PersistentVolume that it is bound to.
    pub volume: Option<String>,
    /// Its namespace.
    pub namespace: String,
    pub(crate) selected_node: Option<String>,
    pub(crate) single_pod: bool,
    /// Whether it is `ReadWriteOnce`, and has no mode for many nodes.
    pub(crate) single_node: bool,
    pub(crate) terminating: bool,
}

/// A PersistentVolume.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(from = "Wire<VolumeSpec>")]
pub struct Volume {
    pub(crate) name: String,
    pub(crate) driver: Option<String>,
    pub(crate) nodes: Vec<NodeTerm>,
    /// Whether it can be attached to many nodes, whatever its claim asked for.
    pub(crate) many_nodes: bool,
}

/// A StorageClass.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(from = "WireClass")]
pub struct StorageClass {
    pub(crate) name: String,
    /// `None` if its volumes are made by hand.
    pub(crate) driver: Option<String>,
    pub(crate) waits_for_pod: bool,
    /// Its time of creation, if it is marked as the default: the newest such class is the default.
    pub(crate) default_since: Option<String>,
    pub(crate) nodes: Vec<NodeTerm>,
}

/// A CSINode: the drivers that have registered on a node.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(from = "Wire<CsiNodeSpec>")]
#[non_exhaustive]
pub struct CsiNode {
    /// The node's name.
    pub name: String,
    /// How many volumes each driver can attach; `None` for no limit.
    pub drivers: BTreeMap<String, Option<i64>>,
}

/// A CSIDriver.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(from = "Wire<CsiDriverSpec>")]
#[non_exhaustive]
pub struct CsiDriver {
    /// Its name.
    pub name: String,
    /// Whether its volumes are attached to nodes.
    pub attaches: bool,
    /// Whether kube-scheduler keeps its volumes' pods off the nodes whose CSINode lacks it.
    pub must_be_installed: bool,
}

/// A VolumeAttachment. It takes a slot until it is gone, whatever its state.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(from = "Wire<AttachmentSpec>")]
pub struct VolumeAttachment {
    /// The node's name.
    pub node: String,
    /// The PersistentVolume's name.
    pub volume: String,
    pub(crate) driver: String,
}

impl Volume {
    /// The zones that its node affinity lists.
    #[doc(hidden)]
    pub fn zones(&self) -> impl Iterator<Item = &str> {
        listed_zones(&self.nodes)
    }
}

impl StorageClass {
    /// The zones that its `allowedTopologies` list.
    #[doc(hidden)]
    pub fn zones(&self) -> impl Iterator<Item = &str> {
        listed_zones(&self.nodes)
    }
}

fn listed_zones(terms: &[NodeTerm]) -> impl Iterator<Item = &str> {
    let requirements = terms.iter().flat_map(|term| &term.labels);
    requirements.flat_map(Requirement::listed_zones)
}

#[derive(Deserialize)]
struct Wire<S> {
    #[serde(default)]
    metadata: Metadata,
    spec: S,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    storage_class_name: Option<String>,
    volume_name: Option<String>,
    access_modes: Vec<String>,
}

impl From<Wire<ClaimSpec>> for VolumeClaim {
    fn from(Wire { metadata, spec }: Wire<ClaimSpec>) -> Self {
        Self {
            namespace: metadata.namespace(),
            name: metadata.name,
            class: metadata
                .annotations
                .storage_class
                .or(spec.storage_class_name),
            volume: spec.volume_name.filter(|name| !name.is_empty()),
            selected_node: metadata.annotations.selected_node,
            single_pod: spec
                .access_modes
                .iter()
                .any(|mode| mode == "ReadWriteOncePod"),
            single_node: spec.access_modes.iter().any(|mode| mode == "ReadWriteOnce")
                && !allows_many_nodes(&spec.access_modes),
            terminating: metadata.deletion_timestamp.is_some(),
        }
    }
}

fn allows_many_nodes(access_modes: &[String]) -> bool {
    access_modes.iter().any(|mode| mode.ends_with("Many"))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    csi: Option<Csi>,
    aws_elastic_block_store: Option<IgnoredAny>,
    node_affinity: VolumeAffinity,
    access_modes: Vec<String>,
}

#[derive(Deserialize)]
struct Csi {
    driver: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VolumeAffinity {
    required: NodeSelector,
}

impl From<Wire<VolumeSpec>> for Volume {
    fn from(Wire { metadata, spec }: Wire<VolumeSpec>) -> Self {
        let migrated = spec.aws_elastic_block_store.map(|_| EBS_DRIVER.to_owned());
        let mut nodes = spec.node_affinity.required.node_selector_terms;
        // Older volumes state their zones in a label.
        let zones = metadata
            .labels
            .iter()
            .find(|(key, _)| crate::label::canonical(key) == crate::label::ZONE);
        if let Some((_, zones)) = zones.filter(|_| nodes.is_empty()) {
            let zone = Requirement::new(crate::label::ZONE, Operator::In, zones.split("__"));
            nodes.push(NodeTerm {
                labels: vec![zone],
                name: Vec::new(),
            });
        }
        Self {
            name: metadata.name,
            driver: spec.csi.map(|csi| csi.driver).or(migrated),
            nodes,
            many_nodes: allows_many_nodes(&spec.access_modes),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireClass {
    metadata: Metadata,
    provisioner: String,
    volume_binding_mode: Option<String>,
    #[serde(default)]
    allowed_topologies: Vec<TopologyTerm>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TopologyTerm {
    match_label_expressions: Vec<TopologyLabel>,
}

#[derive(Deserialize)]
struct TopologyLabel {
    key: String,
    values: Vec<String>,
}

impl From<WireClass> for StorageClass {
    fn from(wire: WireClass) -> Self {
        let metadata = wire.metadata;
        let term = |term: TopologyTerm| {
            let labels = term.match_label_expressions.into_iter();
            let labels =
                labels.map(|label| Requirement::new(&label.key, Operator::In, label.values));
            NodeTerm {
                labels: labels.collect(),
                name: Vec::new(),
            }
        };
        let is_default = metadata.annotations.default_class.as_deref() == Some("true");
        Self {
            name: metadata.name,
            driver: match wire.provisioner.as_str() {
                "kubernetes.io/no-provisioner" => None,
                "kubernetes.io/aws-ebs" => Some(EBS_DRIVER.to_owned()),
                _ => Some(wire.provisioner),
            },
            waits_for_pod: wire.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
            default_since: is_default.then(|| metadata.creation_timestamp.unwrap_or_default()),
            nodes: wire.allowed_topologies.into_iter().map(term).collect(),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CsiDriverSpec {
    attach_required: Option<bool>,
    prevent_pod_scheduling_if_missing: Option<bool>,
}

impl From<Wire<CsiDriverSpec>> for CsiDriver {
    fn from(Wire { metadata, spec }: Wire<CsiDriverSpec>) -> Self {
        Self {
            name: metadata.name,
            attaches: spec.attach_required != Some(false),
            must_be_installed: spec.prevent_pod_scheduling_if_missing == Some(true),
        }
    }
}

#[derive(Deserialize)]
struct CsiNodeSpec {
    drivers: Option<Vec<CsiNodeDriver>>,
}

#[derive(Deserialize)]
struct CsiNodeDriver {
    name: String,
    allocatable: Option<Allocatable>,
}

#[derive(Deserialize)]
struct Allocatable {
    count: Option<i64>,
}

impl From<Wire<CsiNodeSpec>> for CsiNode {
    fn from(Wire { metadata, spec }: Wire<CsiNodeSpec>) -> Self {
        let drivers = spec.drivers.into_iter().flatten();
        let drivers = drivers.map(|driver| {
            (
                driver.name,
                driver.allocatable.and_then(|limit| limit.count),
            )
        });
        Self {
            name: metadata.name,
            drivers: drivers.collect(),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttachmentSpec {
    attacher: String,
    node_name: String,
    source: AttachmentSource,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Option<String>,
}

impl From<Wire<AttachmentSpec>> for VolumeAttachment {
    fn from(Wire { metadata, spec }: Wire<AttachmentSpec>) -> Self {
        let volume = spec.source.persistent_volume_name.unwrap_or(metadata.name);
        Self {
            node: spec.node_name,
            driver: spec.attacher,
            volume,
        }
    }
}
