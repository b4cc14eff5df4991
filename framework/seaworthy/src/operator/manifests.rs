//! The objects that install an operator.

use serde_json::{Value, json};

use super::{Install, Operator, Process, rbac};
use crate::Error;
use crate::cluster::encode;

const NAME_LABEL: &str = "app.kubernetes.io/name";

impl Operator {
    /// What the `manifests` command prints: YAML documents in the order in which they can be applied.
    pub fn manifests(&self) -> Result<String, Error> {
        self.render(false)
    }

    pub(super) fn render(&self, only_crds: bool) -> Result<String, Error> {
        let shipped = self.shipped.iter().map(|object| object.as_ref().cloned());
        let shipped: Vec<Value> =
            shipped.collect::<Result<_, _>>().map_err(|error| Error::run("print the manifests", error))?;
        let (shipped_crds, shipped): (Vec<_>, Vec<_>) =
            shipped.into_iter().partition(|object| object["kind"] == "CustomResourceDefinition");

        let parts = self.processes.iter().flat_map(|process| &process.parts);
        let mut objects: Vec<Value> =
            parts.filter_map(|part| part.crd.as_ref()).map(encode).collect::<Result<_, _>>()?;
        objects.extend(shipped_crds);
        if !only_crds {
            objects.extend(self.processes.iter().flat_map(|process| rbac::objects(process, &self.install)));
            objects.extend(shipped);
            for process in self.processes.iter().filter(|process| process.deployed) {
                objects.push(deployment(process, &self.install)?);
            }
        }
        self.served.add_to(&mut objects, &self.install, only_crds)?;
        for object in &mut objects {
            object["metadata"]["labels"]["app.kubernetes.io/part-of"] = self.install.name.as_str().into();
        }
        if !only_crds {
            // Operators can share a namespace, so it gets no operator's label.
            objects.insert(0, json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.install.namespace}}));
        }
        let document = |object: &Value| serde_saphyr::to_string(object).map(|yaml| format!("---\n{yaml}"));
        objects
            .iter()
            .map(document)
            .collect::<Result<_, _>>()
            .map_err(|error| Error::run("print the manifests", &error))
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
            "template": {"metadata": {"labels": {NAME_LABEL: name}}, "spec": encode(&process.pod_spec(install))?},
        },
    }))
}
