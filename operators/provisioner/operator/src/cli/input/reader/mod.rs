//! Checks and decodes a list of objects, from files or from a cluster, by their kind.

mod buffers;
mod custom;
mod defaults;
mod node_overlays;
mod reservations;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use seaworthy::jiff::Timestamp;
use seaworthy::k8s_openapi::api::{
    apps::v1 as apps, autoscaling, batch::v1 as batch, core::v1 as core, node::v1 as node,
    policy::v1 as policy, resource::v1 as resource, scheduling::v1 as scheduling,
    storage::v1 as storage,
};
use seaworthy::k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use seaworthy::schemars::JsonSchema;
use seaworthy_manifest::Strictness::Lenient;
use seaworthy_manifest::{Error, FieldChecker, Object, Strictness, check_limit_range};
use seaworthy_planner::catalog::Table;
use seaworthy_planner::label;
use seaworthy_planner::model::{self, PodTemplate};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::admission::Admission;
use super::autoscaler::Autoscaler;
use super::copy_budget::CopyBudget;
use super::overlay::{Layer, Origin, overlay};
use super::pools::{Catalogs, PROVISIONER_NAME};
use super::rollouts::Rollouts;
use super::storage::{Storage, decode_all};
use super::workloads::{self, Workload, namespace};
use super::{Goal, Input, custom_workloads, warnings};
use crate::api::{CapacityBuffer, NodeOverlay};
use crate::state::{ClusterState, NodeView, Objects, Pdb, models};
use reservations::ClassReservations;

/// The kinds that other objects refer to.
const READ_FIRST: [&str; 5] = [
    "PriorityClass",
    "RuntimeClass",
    "LimitRange",
    "SimulatedNodeClass",
    "HorizontalPodAutoscaler",
];

pub(super) fn read(
    cluster: &[Object],
    files: &[Object],
    table: &Table,
    goal: Goal,
) -> Result<Input, crate::cli::Error> {
    let mut reader = Reader {
        origin: Origin::Files,
        replaced: None,
        rollouts: Rollouts::default(),
        skipped: Vec::new(),
        checker: FieldChecker::new::<ObjectMeta>(),
        catalogs: Catalogs::new(table),
        objects: Objects::default(),
        pdbs: Vec::new(),
        warnings: Vec::new(),
        notes: BTreeSet::new(),
        admission: Admission::default(),
        copies: CopyBudget::default(),
        workloads: Vec::new(),
        autoscalers: HashMap::new(),
        templates: HashMap::new(),
        buffers: Vec::new(),
        overlays: Vec::new(),
        reservations: ClassReservations::default(),
        storage: Storage::default(),
        selects_members: false,
    };
    let mut layers = overlay(cluster, files, &mut reader.notes);
    layers.sort_by_key(|layer| !READ_FIRST.contains(&layer.object.kind()));
    // A pool may take its zones from the other objects.
    let (pools, others): (Vec<Layer>, _) = layers
        .into_iter()
        .partition(|layer| matches!(layer.object.kind(), "NodePool" | "Provisioner"));
    reader.add_all(others)?;
    reader.note_zones();
    reader.catalogs.finish_zones();
    reader.add_all(pools)?;
    reader.apply_overlays()?;
    Ok(reader.finish(!files.is_empty() || cluster.is_empty(), goal)?)
}

struct Reader<'a> {
    objects: Objects,
    pdbs: Vec<Arc<Pdb>>,
    warnings: Vec<String>,
    /// Where the object that is being read comes from, and what it replaces.
    origin: Origin,
    replaced: Option<&'a Object>,
    rollouts: Rollouts<'a>,
    /// The custom resources that may stand for pods.
    skipped: Vec<&'a Object>,
    checker: FieldChecker,
    admission: Admission,
    copies: CopyBudget,
    catalogs: Catalogs<'a>,
    /// Warnings that many objects may share.
    notes: BTreeSet<String>,

    workloads: Vec<(&'a Object, Workload)>,
    /// By namespace, and the kind and name of their workload.
    autoscalers: HashMap<(&'a str, (String, String)), Autoscaler>,
    templates: HashMap<(&'a str, &'a str), PodTemplate>,
    buffers: Vec<(&'a Object, Origin, CapacityBuffer)>,
    overlays: Vec<(&'a Object, NodeOverlay)>,
    reservations: ClassReservations<'a>,
    storage: Storage<'a>,
    /// Whether a rule selects single members of a StatefulSet.
    selects_members: bool,
}

impl<'a> Reader<'a> {
    fn add_all(&mut self, layers: Vec<Layer<'a>>) -> Result<(), Error> {
        for layer in layers {
            self.origin = layer.origin;
            self.replaced = layer.replaces;
            self.rollouts.add(layer);
            let outcome = self.add(layer.object);
            self.tolerate(outcome)?;
        }
        Ok(())
    }

    fn note_zones(&mut self) {
        let zones = &mut self.catalogs.input_zones;
        for view in &self.objects.node_views {
            zones.add_node(&view.node);
        }
        for class in &self.objects.storage_classes {
            zones.add_class(class);
        }
        for pod in &self.objects.pods {
            zones.add_pod(pod);
        }
        for (_, workload) in self
            .workloads
            .iter()
            .filter(|(_, workload)| !workload.is_running)
        {
            for pod in workload.spec.template.pods("", [String::new()], &[]) {
                zones.add_pod(&pod);
            }
        }
    }

    /// One bad object of a cluster is only a warning, as the operator goes on without it too.
    fn tolerate(&mut self, outcome: Result<(), Error>) -> Result<(), Error> {
        match outcome {
            Err(error) if self.origin == Origin::Cluster => self.warnings.push(error.to_string()),
            outcome => outcome?,
        }
        Ok(())
    }

    fn add(&mut self, object: &'a Object) -> Result<(), Error> {
        macro_rules! keep {
            ($kind:ty => $($list:ident).+) => {{
                let decoded = self.decode::<$kind, _>(object, Lenient)?;
                self.$($list).+.push(Arc::new(decoded));
            }};
        }
        match (object.group(), object.kind()) {
            ("", "Pod") => self.add_pod(object)?,
            ("", "Node") => self.add_node(object)?,
            ("", "Namespace") => keep!(core::Namespace => objects.namespaces),
            ("", "LimitRange") => {
                let json = self.checked::<core::LimitRange>(object, Lenient)?;
                check_limit_range(object, &json)?;
                let range = object.decode_tree(&json)?;
                self.objects.limit_ranges.push(Arc::new(range));
                self.admission.add_limit_range(namespace(object), &json);
            }
            ("", "ResourceQuota") => {
                if let Ok(view) = object.decode_tree(&object.tree()?) {
                    self.objects.quotas.push(Arc::new(view));
                }
            }
            ("", "PersistentVolumeClaim") => {
                let json = self.checked::<core::PersistentVolumeClaim>(object, Lenient)?;
                object.decode_tree::<model::VolumeClaim>(&json)?;
                self.storage.claims.push((object, json));
            }
            ("", "PersistentVolume") => {
                let json = self.checked::<core::PersistentVolume>(object, Lenient)?;
                let volume = object.decode_tree::<model::Volume>(&json)?;
                self.catalogs.input_zones.add_volume(&volume);
                self.storage.volumes.push((object, json));
            }
            ("storage.k8s.io", "StorageClass") => {
                keep!(storage::StorageClass => objects.storage_classes)
            }
            ("storage.k8s.io", "CSINode") => keep!(storage::CSINode => objects.csi_nodes),
            ("storage.k8s.io", "CSIDriver") => keep!(storage::CSIDriver => objects.csi_drivers),
            ("storage.k8s.io", "VolumeAttachment") => {
                keep!(storage::VolumeAttachment => objects.attachments)
            }
            ("resource.k8s.io", _) if object.api_version() != "resource.k8s.io/v1" => {
                let note = "objects of resource.k8s.io are read only in the version v1";
                self.notes.insert(note.into());
            }
            ("resource.k8s.io", "DeviceClass") => {
                keep!(resource::DeviceClass => objects.devices.classes)
            }
            ("resource.k8s.io", "ResourceSlice") => {
                keep!(resource::ResourceSlice => objects.devices.slices)
            }
            ("resource.k8s.io", "ResourceClaim") => {
                keep!(resource::ResourceClaim => objects.devices.claims)
            }
            ("resource.k8s.io", "DeviceTaintRule") => {
                let rule = object.decode_tree(&object.tree()?)?;
                self.objects.devices.taint_rules.push(Arc::new(rule));
            }
            ("scheduling.k8s.io", "PodGroup") => {
                let group = object.decode_tree(&object.tree()?)?;
                self.objects.pod_groups.push(Arc::new(group));
            }
            ("policy", "PodDisruptionBudget") => keep!(policy::PodDisruptionBudget => pdbs),
            ("apps", "DaemonSet") => {
                let json = self.admitted::<apps::DaemonSet>(object, "/spec/template/spec")?;
                let daemon_set = object.decode_tree(&json)?;
                self.objects.daemon_sets.push(Arc::new(daemon_set));
            }
            ("apps", "Deployment") => {
                self.add_workload::<apps::Deployment>(object)?;
                if let Ok(view) = object.decode_tree(&object.tree()?) {
                    self.objects.deployments.push(Arc::new(view));
                }
            }
            ("apps", "StatefulSet") => self.add_workload::<apps::StatefulSet>(object)?,
            ("apps", "ReplicaSet") => {
                self.add_workload::<apps::ReplicaSet>(object)?;
                if let Ok(view) = object.decode_tree(&object.tree()?) {
                    self.objects.replica_sets.push(Arc::new(view));
                }
            }
            ("", "ReplicationController") => {
                self.add_workload::<core::ReplicationController>(object)?
            }
            ("batch", "Job") => self.add_workload::<batch::Job>(object)?,
            ("autoscaling", "HorizontalPodAutoscaler") => {
                let autoscaler: Autoscaler = if object.api_version() == "autoscaling/v1" {
                    self.decode::<autoscaling::v1::HorizontalPodAutoscaler, _>(object, Lenient)?
                } else {
                    self.decode::<autoscaling::v2::HorizontalPodAutoscaler, _>(object, Lenient)?
                };
                let key = (namespace(object), autoscaler.target());
                self.autoscalers.insert(key, autoscaler);
            }
            ("", "PodTemplate") => {
                #[derive(serde::Deserialize)]
                struct Wrapper {
                    template: PodTemplate,
                }
                let json = self.admitted::<core::PodTemplate>(object, "/template/spec")?;
                let Wrapper { template } = object.decode_tree(&json)?;
                let key = (namespace(object), object.name());
                self.templates.insert(key, template);
            }
            ("scheduling.k8s.io", "PriorityClass") => {
                let json = self.checked::<scheduling::PriorityClass>(object, Lenient)?;
                self.admission.add_priority_class(object.name(), &json);
            }
            ("node.k8s.io", "RuntimeClass") => {
                let json = self.checked::<node::RuntimeClass>(object, Lenient)?;
                self.admission.add_runtime_class(object.name(), &json);
            }
            _ => {
                self.add_custom(object)?;
                self.note_reservations(object)?;
            }
        }
        Ok(())
    }

    fn add_node(&mut self, object: &Object) -> Result<(), Error> {
        let mut view = self.decode::<core::Node, NodeView>(object, Lenient)?;
        let node = &mut view.node;
        if let Some(pool) = node.labels.get(PROVISIONER_NAME).cloned() {
            node.labels.entry(label::NODE_POOL.into()).or_insert(pool);
        }
        if node.allocatable.get("pods").is_none() {
            let note = "a Node without status.allocatable.pods has room for no pod";
            self.notes.insert(note.into());
        }
        let hostname = node.labels.entry(label::HOSTNAME.into());
        hostname.or_insert_with(|| node.name.clone());
        self.objects.node_views.push(Arc::new(view));
        Ok(())
    }

    fn decode<K: JsonSchema, T: DeserializeOwned>(
        &mut self,
        object: &Object,
        strictness: Strictness,
    ) -> Result<T, Error> {
        object.decode_tree(&self.checked::<K>(object, strictness)?)
    }

    fn checked<K: JsonSchema>(
        &mut self,
        object: &Object,
        strictness: Strictness,
    ) -> Result<Value, Error> {
        let json = object.tree()?;
        self.check::<K>(object, &json, strictness)?;
        Ok(json)
    }

    fn check<K: JsonSchema>(
        &mut self,
        object: &Object,
        json: &Value,
        strictness: Strictness,
    ) -> Result<(), Error> {
        if self.origin == Origin::Files {
            object.check_name()?;
            self.checker.check::<K>(object, json, strictness)?;
        }
        Ok(())
    }

    fn finish(mut self, has_files: bool, goal: Goal) -> Result<Input, Error> {
        let custom = custom_workloads::warnings(&self.skipped, &models(&self.objects.pods));
        self.notes.extend(custom);
        // In a cluster, the pods that exist are the ones that the operator plans for.
        if has_files {
            self.add_what_a_cluster_would(goal)?;
        }
        self.objects.templates = workloads::owner_templates(&self.workloads, &self.objects.pods);
        self.objects.volume_claims = decode_all(&self.storage.claims)?;
        self.objects.volumes = decode_all(&self.storage.volumes)?;
        self.add_buffers()?;
        self.objects.pdbs.clone_from(&self.pdbs);
        let state = ClusterState::new(self.objects, Timestamp::now());
        self.notes.extend(warnings::of_missing_nodes(&state));
        self.notes.extend(warnings::of_daemons(&state));
        self.notes.extend(state.objects.devices.problems());
        self.warnings.extend(self.notes);
        self.warnings.extend(self.checker.warnings());
        Ok(Input {
            state,
            pdbs: self.pdbs,
            warnings: self.warnings,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invalid_pool_of_a_cluster_launches_nothing_even_before_its_status_says_so() {
        let pool = "{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: bad}, spec: {\
            weight: 500, \
            template: {spec: {nodeClassRef: {group: g, kind: K, name: a}, requirements: []}}}}";
        let objects = seaworthy_manifest::read_str("the cluster", pool).unwrap();
        let input = read(&objects, &[], Table::built_in(), Goal::Provision).unwrap();
        let blocked = input.state.snapshot().pools[0].blocked.clone();
        assert_eq!(blocked.unwrap(), "spec.weight: it must be from 1 to 100");
    }
}
