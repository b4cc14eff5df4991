//! The objects that install an operator.
//!
//! They all follow from its declarations: a definition for each controller, a ServiceAccount,
//! roles and a NetworkPolicy for each process, a Deployment for each that is deployed, and what its
//! webhooks and metrics need.

mod deletion_policy;
mod existing;
mod metrics;
mod network_policy;
mod pod;
mod rbac;

use serde_json::{Value, json};

pub(super) use self::deletion_policy::POLICY_FINALIZER;
pub(super) use self::existing::leave_out_foreign;
pub(super) use self::pod::{OLM_VARIABLE, PRIORITY_CLASS_VARIABLE};
use super::{Operator, Process};
use crate::api::{Error, Install, encode};

pub(super) const CRD: &str = "CustomResourceDefinition";
/// On all that installs an operator but the namespace, with the operator's name.
pub(super) const PART_OF: &str = "app.kubernetes.io/part-of";
const NAME_LABEL: &str = "app.kubernetes.io/name";
/// On a process's pods and its NetworkPolicy, with the name of its ServiceAccount. An operator's
/// children may well have its name as their `NAME_LABEL`, and a policy must not isolate those.
const PROCESS_LABEL: &str = "seaworthy.dev/process";
const AGGREGATE_TO_EDIT: &str = "rbac.authorization.k8s.io/aggregate-to-edit";
/// The highest that the API server allows outside its own classes. A class's value is immutable, so
/// another value would need another name.
const PRIORITY: i32 = 1_000_000_000;

impl Operator {
    /// What `manifests --offline` prints: YAML documents in the order in which they can be applied.
    pub fn manifests(&self) -> Result<String, Error> {
        documents(&self.objects(false)?)
    }

    pub(super) fn objects(&self, only_crds: bool) -> Result<Vec<Value>, Error> {
        if !only_crds {
            self.check_namespaces()?;
        }
        let shipped = self.shipped.iter().map(|object| object.as_ref().cloned());
        let shipped: Vec<Value> = shipped
            .collect::<Result<_, _>>()
            .map_err(|error| Error::run("print the manifests", error))?;
        let (shipped_crds, shipped): (Vec<_>, Vec<_>) = shipped
            .into_iter()
            .partition(|object| object["kind"] == CRD);

        let runnables = self.processes.iter().flat_map(|process| &process.runnables);
        let mut objects: Vec<Value> = runnables
            .filter_map(|runnable| runnable.crd.as_ref())
            .map(encode)
            .collect::<Result<_, _>>()?;
        objects.extend(shipped_crds);
        if !only_crds {
            // A pod that names a missing class is refused, so it precedes the Deployments.
            objects.extend(self.priority_class());
            for process in &self.processes {
                let hook_server = self.hook_server(&process.name);
                let migrator = self.storage_migrator(&process.name)?;
                let runnables = process
                    .runnables
                    .iter()
                    .chain(&hook_server)
                    .chain(&migrator);
                let declared = runnables.flat_map(|runnable| &runnable.declared);
                let namespaces = self.install.served.access();
                objects.extend(rbac::objects(
                    &process.full_name(&self.install),
                    declared.chain(&namespaces),
                    &self.install,
                ));
            }
            if self.install.secure_metrics {
                objects.extend(self.secure_metrics_roles());
            }
            if self.has_network_policies {
                let policy = |process| network_policy::object(process, &self.install);
                objects.extend(self.processes.iter().map(policy));
            }
            objects.extend(shipped);
            for process in self.processes.iter().filter(|process| process.deployed) {
                objects.push(deployment(process, &self.install)?);
            }
        }
        self.hooks.add_to(&mut objects, &self.install, only_crds)?;
        // OLM cannot install such a policy, and keeps the namespace and the definitions by itself.
        if self.has_deletion_policy && !only_crds && !self.install.olm {
            objects.extend(self.deletion_policy(&objects));
        }
        if self.has_service_monitor && !only_crds {
            objects.extend(self.service_monitor());
        }
        for object in &mut objects {
            object["metadata"]["labels"][PART_OF] = self.install.name.as_str().into();
        }
        if !only_crds {
            // Operators can share a namespace, so it gets no operator's label.
            objects.insert(0, json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.install.namespace}}));
        }
        Ok(objects)
    }

    fn priority_class(&self) -> Option<Value> {
        let name = &self.install.name;
        (self.has_priority_class && self.install.priority_class.as_ref() == Some(name)).then(|| {
            json!({
                "apiVersion": "scheduling.k8s.io/v1",
                "kind": "PriorityClass",
                "metadata": {"name": name},
                "value": PRIORITY,
                "description": format!("For the pods of {name}, which other pods depend on."),
            })
        })
    }
}

pub(super) fn documents(objects: &[Value]) -> Result<String, Error> {
    let document =
        |object: &Value| serde_saphyr::to_string(object).map(|yaml| format!("---\n{yaml}"));
    let documents: Result<_, _> = objects.iter().map(document).collect();
    documents.map_err(|error| Error::run("print the manifests", &error))
}

/// Empties the roles that extend `edit`. Left out, one that an earlier apply created would stay in
/// force.
pub(super) fn revoke_editor_roles(objects: &mut [Value]) {
    for role in objects
        .iter_mut()
        .filter(|role| role["metadata"]["labels"][AGGREGATE_TO_EDIT] == "true")
    {
        role["rules"] = json!([]);
    }
}

fn deployment(process: &Process, install: &Install) -> Result<Value, Error> {
    let name = process.full_name(install);
    Ok(json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": install.namespace, "labels": {NAME_LABEL: name}},
        "spec": {
            "replicas": 1,
            // The new pod fills its caches and serves its webhooks before the old one hands over.
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
            "selector": {"matchLabels": {NAME_LABEL: name}},
            "template": {
                "metadata": {"labels": {NAME_LABEL: name, PROCESS_LABEL: name}},
                "spec": encode(&process.pod_spec(install))?,
            },
        },
    }))
}
