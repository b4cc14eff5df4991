//! A resource and all that the operator has made for it, at one moment.

use std::collections::BTreeSet;

use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;

use crate::admin::audit::slashed;

pub(super) const CLAIMS: &str = "persistentvolumeclaims";
pub(super) const PODS: &str = "pods";
pub(super) const WORKLOADS: [&str; 4] =
    ["deployments", "statefulsets", "replicasets", "daemonsets"];

#[derive(Clone, Debug, Default)]
pub(super) struct Snapshot {
    /// The trial's name, which is also that of its namespace if it has its own.
    pub(super) trial: String,
    pub(super) resource: Option<DynamicObject>,
    /// The children, and their pods and claims.
    pub(super) objects: Vec<Stored>,
}

#[derive(Clone, Debug)]
pub(super) struct Stored {
    pub(super) api_version: String,
    /// The plural name.
    pub(super) resource: String,
    pub(super) object: DynamicObject,
    /// Whether the operator made it, and not a controller of Kubernetes.
    pub(super) is_child: bool,
}

impl Snapshot {
    pub(super) fn status(&self) -> &Value {
        let resource = self.resource.as_ref();
        resource.map_or(&Value::Null, |resource| &resource.data["status"])
    }

    pub(super) fn of<'a>(&'a self, resource: &'a str) -> impl Iterator<Item = &'a Stored> {
        self.objects
            .iter()
            .filter(move |stored| stored.resource == resource)
    }

    pub(super) fn children(&self) -> impl Iterator<Item = &Stored> {
        self.objects.iter().filter(|stored| stored.is_child)
    }

    /// The pods that are meant to keep running, and are not on their way out.
    pub(super) fn replicas(&self) -> impl Iterator<Item = &Stored> {
        self.of(PODS)
            .filter(|pod| pod.is_replica() && !pod.is_leaving())
    }

    pub(super) fn images(&self) -> BTreeSet<String> {
        self.replicas().flat_map(Stored::images).collect()
    }

    /// Differs between two snapshots if anything was stored between them.
    pub(super) fn versions(&self) -> Vec<Option<String>> {
        let objects = self.objects.iter().map(|stored| &stored.object);
        objects
            .chain(&self.resource)
            .map(ResourceExt::resource_version)
            .collect()
    }

    /// Whether Kubernetes has more to do, which an operator may be waiting for.
    pub(super) fn is_in_progress(&self) -> bool {
        self.objects.iter().any(Stored::is_in_progress)
    }
}

impl Stored {
    pub(super) fn name(&self) -> &str {
        self.object.metadata.name.as_deref().unwrap_or_default()
    }

    pub(super) fn namespace(&self) -> &str {
        self.object
            .metadata
            .namespace
            .as_deref()
            .unwrap_or_default()
    }

    pub(super) fn uid(&self) -> &str {
        self.object.metadata.uid.as_deref().unwrap_or_default()
    }

    pub(super) fn title(&self) -> String {
        format!(
            "{} {}",
            self.resource,
            slashed(self.namespace(), self.name())
        )
    }

    pub(super) fn spec(&self) -> &Value {
        &self.object.data["spec"]
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.object.metadata.deletion_timestamp.is_some()
    }

    pub(super) fn is_owned_by(&self, kind: &str) -> bool {
        self.object
            .owner_references()
            .iter()
            .any(|owner| owner.kind == kind)
    }

    pub(super) fn is_replica(&self) -> bool {
        self.resource == PODS && self.spec()["restartPolicy"] == "Always"
    }

    /// A pod that runs to completion, and has not yet.
    pub(super) fn is_unfinished(&self) -> bool {
        let phase = &self.object.data["status"]["phase"];
        self.resource == PODS && !self.is_replica() && phase != "Succeeded" && phase != "Failed"
    }

    pub(super) fn is_ready(&self) -> bool {
        self.condition("Ready")["status"] == "True"
    }

    pub(super) fn has_no_node(&self) -> bool {
        self.condition("PodScheduled")["status"] == "False"
    }

    /// Of a pod, or of a workload's template.
    pub(super) fn images(&self) -> Vec<String> {
        let template = self.spec().pointer("/template/spec");
        let containers = template.unwrap_or(self.spec())["containers"].as_array();
        let images = containers
            .into_iter()
            .flatten()
            .map(|container| &container["image"]);
        images.filter_map(Value::as_str).map(String::from).collect()
    }

    /// For a pod, a name that the pods of one workload share.
    pub(super) fn workload(&self) -> String {
        let owner = self.object.owner_references().first();
        let name = owner.map_or("", |owner| &owner.name);
        let hash = self.object.labels().get("pod-template-hash");
        let of_deployment = hash.and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-'));
        of_deployment.unwrap_or(name).into()
    }

    fn condition(&self, kind: &str) -> &Value {
        let conditions = self.object.data["status"]["conditions"].as_array();
        let mut conditions = conditions.into_iter().flatten();
        conditions
            .find(|condition| condition["type"] == kind)
            .unwrap_or(&Value::Null)
    }

    fn is_in_progress(&self) -> bool {
        let status = &self.object.data["status"];
        let number = |field: &str| status[field].as_i64().unwrap_or(0);
        match &*self.resource {
            PODS if self.is_leaving() => self.object.finalizers().is_empty(),
            PODS => {
                // Its containers are ready, so what it lacks is a readiness gate.
                let is_gated = self.condition("ContainersReady")["status"] == "True";
                let is_starting = self.is_replica() && !self.is_ready() && !is_gated;
                let is_stuck = self.has_no_node() || self.is_failing();
                (is_starting || self.is_unfinished()) && !is_stuck
            }
            "namespaces" => self.is_leaving(),
            "deployments" | "statefulsets" | "replicasets" => {
                Some(number("observedGeneration")) < self.object.metadata.generation
                    || number("availableReplicas") < number("readyReplicas")
            }
            _ => false,
        }
    }

    fn is_failing(&self) -> bool {
        let status = &self.object.data["status"];
        let lists =
            ["initContainerStatuses", "containerStatuses"].map(|list| status[list].as_array());
        lists.into_iter().flatten().flatten().any(|container| {
            let reason = container["state"]["waiting"]["reason"].as_str();
            reason.is_some_and(|reason| reason.ends_with("BackOff") || reason.ends_with("Error"))
        })
    }
}
