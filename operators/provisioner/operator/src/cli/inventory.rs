//! Sorts a heap of objects, from files or from a cluster, into the planner's input.

use std::collections::{BTreeSet, HashMap};

use seaworthy::jiff::Timestamp;
use seaworthy::k8s_openapi::api::{
    apps::v1 as apps, batch::v1 as batch, core::v1 as core, node::v1 as node, policy::v1 as policy,
    scheduling::v1 as scheduling, storage::v1 as storage,
};
use seaworthy::schemars::JsonSchema;
use seaworthy_manifest::{Error, Object};
use seaworthy_planner::catalog::Table;
use seaworthy_planner::model::{self, Node, Pod, PodTemplate, Pool};
use seaworthy_planner::{Snapshot, label};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::admission::Admission;
use super::convert::Provisioner;
use super::fields::{Checker, Rigour, decode, tree};
use super::pools::{Catalogs, PROVISIONER_NAME};
use super::storage::Storage;
use super::workloads::{self, MAX_PODS, Workload, namespace};
use super::{beta, doubts};
use crate::api::{CapacityBuffer, NodeClaim, NodePool, Source};
use crate::disruption::{Pdb, Review};
use crate::fleet;
use crate::scene::Nodes;
use crate::simulated::SimulatedNodeClass;
use crate::views::Machine;

/// The most pools that one input may have.
const MAX_POOLS: usize = 1_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Files,
    /// The API server has checked the objects, and the operator has judged the pools.
    Cluster,
}

#[derive(Default)]
pub(super) struct Inventory {
    pub pods: Vec<Pod>,
    pub warnings: Vec<String>,
    /// In the order of `pools`.
    sources: Vec<NodePool>,
    pub pools: Vec<Pool>,
    pub nodes: Vec<Node>,
    /// For each node that has a claim, by its name.
    claims: HashMap<String, NodeClaim>,
    machines: Vec<Machine>,
    pod_budgets: Vec<Pdb>,
    daemon_sets: Vec<model::DaemonSet>,
    limit_ranges: Vec<model::LimitRange>,
    namespaces: Vec<model::Namespace>,
    volume_claims: Vec<model::VolumeClaim>,
    volumes: Vec<model::Volume>,
    storage_classes: Vec<model::StorageClass>,
    csi_nodes: Vec<model::CsiNode>,
    attachments: Vec<model::VolumeAttachment>,
}

impl Inventory {
    pub(super) fn new(objects: &[Object], origin: Origin, table: &Table) -> Result<Self, super::Error> {
        let mut reader = Reader {
            inventory: Self::default(),
            origin,
            checker: Checker::default(),
            admission: Admission::default(),
            catalogs: Catalogs::new(table),
            notes: BTreeSet::new(),
            claims: Vec::new(),
            workloads: Vec::new(),
            templates: HashMap::new(),
            buffers: Vec::new(),
            storage: Storage::default(),
            selects_members: false,
        };
        let mut objects = reader.distinct(objects);
        // What other objects refer to is read first.
        let classes = ["PriorityClass", "RuntimeClass", "LimitRange", "SimulatedNodeClass"];
        objects.sort_by_key(|object| !classes.contains(&object.kind()));
        for object in objects {
            match reader.add(object) {
                Err(error) if origin == Origin::Cluster => reader.inventory.warnings.push(error.to_string()),
                outcome => outcome?,
            }
        }
        Ok(reader.finish()?)
    }

    /// The nodes with their claims, for [`Inventory::review`].
    pub(super) fn fleet(&self) -> Vec<(Node, Option<&NodeClaim>)> {
        self.nodes.iter().map(|node| (node.clone(), self.claims.get(&node.name))).collect()
    }

    pub(super) fn review<'a>(&'a self, fleet: &'a Nodes<'a>) -> Review<'a> {
        let (machines, pods) = (Vec::from_iter(&self.machines), Vec::from_iter(&self.pods));
        let pools = self.sources.iter().zip(&self.pools);
        Review::new(pools, fleet, &machines, &pods, &Vec::from_iter(&self.pod_budgets), Timestamp::now())
    }

    pub(super) fn snapshot(&self) -> Snapshot<'_> {
        let mut snapshot = Snapshot::default();
        snapshot.pools.extend(&self.pools);
        snapshot.nodes.extend(&self.nodes);
        snapshot.pods.extend(&self.pods);
        snapshot.daemon_sets.extend(&self.daemon_sets);
        snapshot.limit_ranges.extend(&self.limit_ranges);
        snapshot.namespaces.extend(&self.namespaces);
        snapshot.volume_claims.extend(&self.volume_claims);
        snapshot.volumes.extend(&self.volumes);
        snapshot.storage_classes.extend(&self.storage_classes);
        snapshot.csi_nodes.extend(&self.csi_nodes);
        snapshot.volume_attachments.extend(&self.attachments);
        snapshot
    }
}

struct Reader<'a> {
    inventory: Inventory,
    origin: Origin,
    checker: Checker,
    admission: Admission,
    catalogs: Catalogs<'a>,
    /// Warnings that many objects may share.
    notes: BTreeSet<String>,
    claims: Vec<NodeClaim>,
    workloads: Vec<(&'a Object, Workload)>,
    templates: HashMap<(&'a str, &'a str), PodTemplate>,
    buffers: Vec<(&'a Object, CapacityBuffer)>,
    storage: Storage<'a>,
    /// Whether a rule selects single members of a StatefulSet.
    selects_members: bool,
}

impl<'a> Reader<'a> {
    /// As with `kubectl apply`, the last of several objects of one name holds.
    fn distinct(&mut self, objects: &'a [Object]) -> Vec<&'a Object> {
        let (mut distinct, mut places) = (Vec::<&Object>::new(), HashMap::new());
        for object in objects {
            let kind = if object.kind() == "Provisioner" { "NodePool" } else { object.kind() };
            let at = *places
                .entry((object.group(), kind, namespace(object), object.name()))
                .or_insert(distinct.len());
            match distinct.get_mut(at).filter(|_| !object.name().is_empty()) {
                Some(earlier) if object.kind() == "Namespace" || tree(earlier).ok() == tree(object).ok() => {
                    *earlier = object
                }
                Some(earlier) => {
                    let earlier = std::mem::replace(earlier, object);
                    self.notes.insert(format!(
                        "{object}: it replaces the one at {}:{}",
                        earlier.file(),
                        earlier.line()
                    ));
                }
                None => distinct.push(object),
            }
        }
        distinct
    }

    fn add(&mut self, object: &'a Object) -> Result<(), Error> {
        macro_rules! keep {
            ($kind:ty => $($list:ident).+) => {{
                let decoded = self.read::<$kind, _>(object, Rigour::Lenient)?;
                self.$($list).+.push(decoded);
            }};
        }
        match (object.group(), object.kind()) {
            ("", "Pod") => self.add_pod(object)?,
            ("", "Node") => keep!(core::Node => inventory.machines),
            ("", "Namespace") => keep!(core::Namespace => inventory.namespaces),
            ("", "LimitRange") => keep!(core::LimitRange => inventory.limit_ranges),
            ("", "PersistentVolumeClaim") => {
                let json = self.checked::<core::PersistentVolumeClaim>(object, Rigour::Lenient)?;
                decode::<model::VolumeClaim>(object, &json)?;
                self.storage.claims.push((object, json));
            }
            ("", "PersistentVolume") => {
                let json = self.checked::<core::PersistentVolume>(object, Rigour::Lenient)?;
                decode::<model::Volume>(object, &json)?;
                self.storage.volumes.push((object, json));
            }
            ("storage.k8s.io", "StorageClass") => keep!(storage::StorageClass => inventory.storage_classes),
            ("storage.k8s.io", "CSINode") => keep!(storage::CSINode => inventory.csi_nodes),
            ("storage.k8s.io", "VolumeAttachment") => {
                keep!(storage::VolumeAttachment => inventory.attachments)
            }
            ("policy", "PodDisruptionBudget") => keep!(policy::PodDisruptionBudget => inventory.pod_budgets),
            ("apps", "DaemonSet") => {
                let json = self.admitted::<apps::DaemonSet>(object, "/spec/template/spec")?;
                self.inventory.daemon_sets.push(decode(object, &json)?);
            }
            ("apps", "Deployment") => self.add_workload::<apps::Deployment>(object)?,
            ("apps", "StatefulSet") => self.add_workload::<apps::StatefulSet>(object)?,
            ("apps", "ReplicaSet") => self.add_workload::<apps::ReplicaSet>(object)?,
            ("", "ReplicationController") => self.add_workload::<core::ReplicationController>(object)?,
            ("batch", "Job") => self.add_workload::<batch::Job>(object)?,
            ("", "PodTemplate") => {
                #[derive(serde::Deserialize)]
                struct Wrapper {
                    template: PodTemplate,
                }
                let Wrapper { template } =
                    decode(object, &self.admitted::<core::PodTemplate>(object, "/template/spec")?)?;
                self.templates.insert((namespace(object), object.name()), template);
            }
            ("scheduling.k8s.io", "PriorityClass") => {
                let json = self.checked::<scheduling::PriorityClass>(object, Rigour::Lenient)?;
                self.admission.add_priority_class(object.name(), &json);
            }
            ("node.k8s.io", "RuntimeClass") => {
                let json = self.checked::<node::RuntimeClass>(object, Rigour::Lenient)?;
                self.admission.add_runtime_class(object.name(), json);
            }
            _ => self.add_custom(object)?,
        }
        Ok(())
    }

    fn add_custom(&mut self, object: &'a Object) -> Result<(), Error> {
        match (object.api_version(), object.kind()) {
            ("karpenter.sh/v1", "NodePool") => {
                let mut json = self.checked::<NodePool>(object, Rigour::Strict)?;
                let status =
                    json.as_object_mut().and_then(|fields| fields.remove("status")).unwrap_or_default();
                self.add_pool(object, &decode(object, &json)?, &status)?;
            }
            ("karpenter.sh/v1beta1", "NodePool") => {
                let mut json = tree(object)?;
                if beta::upgrade(&mut json) {
                    self.notes.insert(format!("{object}: {}", doubts::ignored_settings("kubelet")));
                }
                json.as_object_mut().and_then(|fields| fields.remove("status"));
                json["apiVersion"] = "karpenter.sh/v1".into();
                self.checker.check::<NodePool>(object, &json, Rigour::Strict)?;
                self.add_pool(object, &decode(object, &json)?, &Value::Null)?;
            }
            ("karpenter.sh/v1beta1", "NodeClaim") => {
                self.notes.insert("v1beta1 NodeClaims are skipped: only their Nodes count".into());
            }
            ("karpenter.sh/v1alpha5", "Provisioner") => {
                let provisioner = self.read::<Provisioner, Provisioner>(object, Rigour::Strict)?;
                let settings = provisioner.node_settings().map(|fields| doubts::ignored_settings(&fields));
                self.notes.extend(settings.map(|note| format!("{object}: {note}")));
                self.add_pool(object, &provisioner.node_pool(object)?, &Value::Null)?;
            }
            ("karpenter.sh/v1", "NodeClaim") => {
                let claim = self.read::<NodeClaim, _>(object, Rigour::Strict)?;
                self.claims.push(claim);
            }
            ("seaworthy.dev/v1", "SimulatedNodeClass") => {
                let SimulatedNodeClass { spec, .. } =
                    self.read::<SimulatedNodeClass, _>(object, Rigour::Strict)?;
                spec.check().map_err(|invalid| object.error(invalid.field, invalid.cause))?;
                self.catalogs.classes.insert(object.name().to_owned(), spec);
            }
            ("autoscaling.x-k8s.io/v1beta1", "CapacityBuffer") => {
                let buffer = self.read::<CapacityBuffer, _>(object, Rigour::Strict)?;
                self.buffers.push((object, buffer));
            }
            (other, "NodePool" | "NodeClaim" | "Provisioner") if object.group() == "karpenter.sh" => {
                let known = if object.kind() == "Provisioner" { "v1alpha5" } else { "v1" };
                return Err(
                    object.error("apiVersion", format!("{other} is not supported; karpenter.sh/{known} is"))
                );
            }
            _ => self.notes.extend(doubts::of_skipped(object)?),
        }
        Ok(())
    }

    fn add_pool(&mut self, object: &Object, pool: &NodePool, status: &Value) -> Result<(), Error> {
        if self.inventory.pools.len() == MAX_POOLS {
            return Err(object.error("metadata.name", format!("the input has more than {MAX_POOLS} pools")));
        }
        let model = self.catalogs.pool((object, pool, status), self.origin, &mut self.inventory.warnings)?;
        self.inventory.pools.push(model);
        self.inventory.sources.push(pool.clone());
        Ok(())
    }

    fn add_pod(&mut self, object: &'a Object) -> Result<(), Error> {
        let json = self.admitted::<core::Pod>(object, "/spec")?;
        let mut pod: Pod = decode(object, &json)?;
        if pod.name.is_empty() {
            let prefix = json["metadata"]["generateName"]
                .as_str()
                .ok_or_else(|| object.error("metadata.name", "it is missing"))?;
            pod.name = format!("{prefix}{}", self.inventory.pods.len());
        }
        // A pod that was never stored has yet to be given the defaults of its namespace.
        if pod.uid.is_empty() && pod.is_pending() && !self.inventory.limit_ranges.is_empty() {
            let (template, ranges): (PodTemplate, Vec<_>) =
                (decode(object, &json)?, self.inventory.limit_ranges.iter().collect());
            if let Some(mut admitted) = template.pods(namespace(object), [pod.name.clone()], &ranges).next() {
                admitted.owner = pod.owner;
                pod = admitted;
            }
        }
        self.inventory.pods.push(pod);
        Ok(())
    }

    fn add_workload<K: JsonSchema>(&mut self, object: &'a Object) -> Result<(), Error> {
        let workload = decode(object, &self.admitted::<K>(object, "/spec/template/spec")?)?;
        self.workloads.push((object, workload));
        Ok(())
    }

    fn read<K: JsonSchema, T: DeserializeOwned>(
        &mut self,
        object: &Object,
        rigour: Rigour,
    ) -> Result<T, Error> {
        decode(object, &self.checked::<K>(object, rigour)?)
    }

    /// The object, with its pod spec at `pointer` as admission would leave it.
    fn admitted<K: JsonSchema>(&mut self, object: &'a Object, pointer: &str) -> Result<Value, Error> {
        let mut json = self.checked::<K>(object, Rigour::Lenient)?;
        if let Some(spec) = json.pointer(pointer).filter(|_| self.origin == Origin::Files) {
            doubts::check_pod(object, &pointer[1..].replace('/', "."), spec)?;
            self.notes.extend(doubts::of_pod(spec, &self.catalogs.any()));
            self.storage.note_templates(object, &json, spec);
            self.selects_members = self.selects_members || workloads::selects_members(spec);
            self.notes
                .extend(json.pointer_mut(pointer).into_iter().flat_map(|spec| self.admission.admit(spec)));
        }
        Ok(json)
    }

    fn checked<K: JsonSchema>(&mut self, object: &Object, rigour: Rigour) -> Result<Value, Error> {
        let json = tree(object)?;
        if self.origin == Origin::Files {
            self.checker.check::<K>(object, &json, rigour)?;
        }
        Ok(json)
    }

    fn finish(mut self) -> Result<Inventory, Error> {
        let inventory = &mut self.inventory;
        let ranges: Vec<_> = inventory.limit_ranges.iter().collect();
        // In a cluster, the pods that exist are the ones that the operator plans for.
        if self.origin == Origin::Files {
            inventory.pods.extend(workloads::missing_pods(
                &self.workloads,
                &inventory.pods,
                &ranges,
                self.selects_members,
            )?);
            self.storage.bind_static_volumes();
            self.storage.assume_the_rest(&inventory.pods, &mut inventory.storage_classes, &mut self.notes)?;
            if inventory.pods.is_empty() && self.buffers.is_empty() {
                self.notes.insert("the input has no pod, and no workload that wants one".into());
            }
        }
        (inventory.volume_claims, inventory.volumes) = self.storage.decode()?;
        let sources = self.workloads.iter().map(|(object, Workload { spec, .. })| {
            (
                (namespace(object), object.kind(), object.name()),
                (&spec.template, spec.replicas.unwrap_or(1).min(1 << 32) as i64),
            )
        });
        let sources: HashMap<_, _> = sources.collect();
        for (object, buffer) in &self.buffers {
            let pods = buffer.source().and_then(|(source, name)| {
                let found = match source {
                    Source::PodTemplate => {
                        self.templates.get(&(namespace(object), name)).map(|template| (template, 0))
                    }
                    _ => sources.get(&(namespace(object), &*format!("{source:?}"), name)).copied(),
                };
                let Some((template, scale)) = found else {
                    self.notes.insert(format!(
                        "{object}: {source:?} {name} is not in the input, so no room is kept"
                    ));
                    return Ok(Vec::new());
                };
                buffer.pods(template, scale, &ranges)
            });
            match pods.map_err(|invalid| object.error(invalid.field, invalid.cause)) {
                Err(error) if self.origin == Origin::Cluster => inventory.warnings.push(error.to_string()),
                pods => inventory.pods.extend(pods?),
            }
            if inventory.pods.len() > MAX_PODS {
                return Err(object.error("spec", format!("the input is over the limit of {MAX_PODS} pods")));
            }
        }

        for Machine { node, .. } in &mut inventory.machines {
            if let Some(pool) = node.labels.get(PROVISIONER_NAME).cloned() {
                node.labels.entry(label::NODE_POOL.into()).or_insert(pool);
            }
            if node.allocatable.get("pods").is_none() {
                self.notes.insert("a Node without status.allocatable.pods has room for no pod".into());
            }
            node.labels.entry(label::HOSTNAME.into()).or_insert_with(|| node.name.clone());
        }
        let machines: Vec<_> = inventory.machines.iter().collect();
        fleet::learn_attach_slots(
            &mut inventory.pools,
            &machines,
            &inventory.csi_nodes.iter().collect::<Vec<_>>(),
        );
        let nodes = fleet::nodes(&self.claims, &machines, &inventory.pools, Timestamp::now());
        let claims = nodes.iter().filter_map(|(node, claim)| Some((node.name.clone(), (*claim)?.clone())));
        inventory.claims = claims.collect();
        inventory.nodes = nodes.into_iter().map(|(node, _)| node).collect();

        let names: BTreeSet<_> = inventory.nodes.iter().map(|node| &node.name).collect();
        let strays = inventory
            .pods
            .iter()
            .filter(|pod| !pod.finished && pod.node.as_ref().is_some_and(|it| !names.contains(it)));
        if let strays @ [first, ..] = &strays.collect::<Vec<_>>()[..] {
            let (pods, example) = (super::count(strays.len(), "pod"), first.key());
            self.notes.insert(format!(
                "the input lacks the Nodes of {pods}, such as {example}; rules between pods do not see them"
            ));
        }
        inventory.warnings.extend(self.notes.into_iter().chain(self.checker.warnings()));
        Ok(self.inventory)
    }
}
