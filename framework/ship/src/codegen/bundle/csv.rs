//! The ClusterServiceVersion.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::listing::Listing;
use super::permissions::Permissions;
use super::remove_namespace;
use crate::manifests::{CRD, items, text};
use crate::project::Package;

pub(super) const KIND: &str = "ClusterServiceVersion";
/// The oldest that the framework is tested on.
const MIN_KUBERNETES: &str = "1.31.0";
/// OLM uses the name as the value of a label.
const MAX_NAME: usize = 63;
const NAMESPACES_VARIABLE: &str = "SEAWORTHY_NAMESPACES";
const IMAGE_VARIABLE: &str = "SEAWORTHY_IMAGE";
/// Tools that pin a bundle's images to digests rewrite the variables that start so.
const RELATED_IMAGE: &str = "RELATED_IMAGE_";

/// What OLM is to run.
pub(super) struct Install<'a> {
    /// The one that OpenShift's console suggests.
    pub(super) namespace: &'a str,
    pub(super) deployments: Vec<Value>,
    pub(super) permissions: Permissions,
    pub(super) webhooks: Vec<Value>,
}

/// `others` are the bundle's other objects.
pub(super) fn object(
    package: &Package,
    listing: &Listing,
    install: Install<'_>,
    others: &[Value],
) -> Result<Value> {
    let Package { name, version, .. } = package;
    let csv_name = format!("{name}.v{}", version.replace('+', "-").to_lowercase());
    ensure!(
        csv_name.len() <= MAX_NAME,
        "the name {csv_name} has more than {MAX_NAME} characters"
    );
    let summary = package.description.as_ref().unwrap_or(name);
    let definitions = Vec::from_iter(others.iter().filter(|object| object["kind"] == CRD));
    let is_confined = install.deployments.iter().any(reads_target_namespaces);
    let mode = |mode: &str, supported: bool| json!({"type": mode, "supported": supported});
    // Those that the author ships come first.
    let own = install.deployments.last();
    let main_image = own.map(|deployment| &containers(deployment)[0]["image"]);

    let mut annotations = json!({
        "alm-examples": serde_json::to_string_pretty(&examples(listing, &definitions))?,
        "capabilities": listing.capabilities.as_deref().unwrap_or("Basic Install"),
        "containerImage": main_image,
        "description": summary,
        // `codegen` refuses a change of schema that an earlier version's objects would not survive.
        "olm.skipRange": format!("<{version}"),
        "operatorframework.io/suggested-namespace": install.namespace,
    });
    if !listing.categories.is_empty() {
        annotations["categories"] = listing.categories.join(",").into();
    }
    let mut spec = json!({
        "version": version,
        "replaces": listing.replaces,
        "minKubeVersion": MIN_KUBERNETES,
        "displayName": listing.display_name.as_ref().unwrap_or(name),
        "description": listing.description.as_ref().unwrap_or(summary),
        "provider": {"name": listing.provider.as_ref().unwrap_or(name)},
        "maintainers": listing.maintainers,
        "links": listing.links,
        "keywords": listing.keywords,
        "icon": listing.encoded_icon,
        "customresourcedefinitions": {"owned": Vec::from_iter(definitions.iter().flat_map(|crd| owned(crd)))},
        "installModes": [
            mode("AllNamespaces", true),
            mode("OwnNamespace", is_confined),
            mode("SingleNamespace", is_confined),
            mode("MultiNamespace", is_confined),
        ],
        "install": {
            "strategy": "deployment",
            "spec": {
                "deployments": Vec::from_iter(install.deployments.iter().map(deployment)),
                "clusterPermissions": install.permissions.cluster(),
                "permissions": install.permissions.target_namespaces(),
            },
        },
        "relatedImages": related_images(&install.deployments),
        "webhookdefinitions": install.webhooks,
    });
    if let Some(fields) = spec.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && *value != json!([]));
    }
    Ok(json!({
        "apiVersion": "operators.coreos.com/v1alpha1",
        "kind": KIND,
        "metadata": {"name": csv_name, "annotations": annotations},
        "spec": spec,
    }))
}

/// Whether this is a Deployment that takes a list of the namespaces to serve.
pub(super) fn reads_target_namespaces(object: &Value) -> bool {
    let mut variables = items(containers(object)).flat_map(|container| items(&container["env"]));
    variables.any(|variable| variable["name"] == NAMESPACES_VARIABLE)
}

fn containers(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]["containers"]
}

fn deployment(object: &Value) -> Value {
    let mut spec = object["spec"].clone();
    let containers = spec.pointer_mut("/template/spec/containers");
    for container in containers
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        if let Some(variables) = container.get_mut("env") {
            *variables = items(variables).flat_map(for_olm).collect();
        }
    }
    let metadata = &object["metadata"];
    let mut deployment = json!({"name": metadata["name"], "spec": spec});
    if let Some(labels) = metadata.get("labels") {
        deployment["label"] = labels.clone();
    }
    deployment
}

/// What stands in a variable's place.
fn for_olm(variable: &Value) -> Vec<Value> {
    let name = text(&variable["name"]);
    match name {
        NAMESPACES_VARIABLE => {
            let field = json!({"fieldPath": "metadata.annotations['olm.targetNamespaces']"});
            vec![json!({"name": name, "valueFrom": {"fieldRef": field}})]
        }
        IMAGE_VARIABLE => {
            let related = format!("{RELATED_IMAGE}OPERATOR");
            vec![
                json!({"name": related, "value": variable["value"]}),
                json!({"name": name, "value": format!("$({related})")}),
            ]
        }
        _ => vec![variable.clone()],
    }
}

/// What a cluster without a way to the registry has to mirror.
fn related_images(deployments: &[Value]) -> Value {
    let mut names = BTreeMap::new();
    for deployment in deployments {
        let pod = &deployment["spec"]["template"]["spec"];
        for container in items(&pod["containers"]).chain(items(&pod["initContainers"])) {
            let name = text(&container["name"]).to_owned();
            names.entry(text(&container["image"])).or_insert(name);
            for variable in items(&container["env"]) {
                if let Some(name) = text(&variable["name"]).strip_prefix(RELATED_IMAGE)
                    && let Some(image) = variable["value"].as_str()
                {
                    names.entry(image).or_insert(name.to_lowercase());
                }
            }
        }
    }
    let entry = |(image, name)| json!({"name": name, "image": image});
    names.into_iter().map(entry).collect()
}

fn served(definition: &Value) -> impl Iterator<Item = &Value> {
    items(&definition["spec"]["versions"]).filter(|version| version["served"] == true)
}

fn owned(definition: &Value) -> impl Iterator<Item = Value> {
    let kind = &definition["spec"]["names"]["kind"];
    served(definition).map(move |version| {
        let schema = &version["schema"]["openAPIV3Schema"];
        json!({
            "name": definition["metadata"]["name"],
            "version": version["name"],
            "kind": kind,
            "displayName": kind,
            "description": schema.get("description").unwrap_or(kind),
        })
    })
}

/// The samples of the operator's own kinds, which the console offers in any namespace.
fn examples(listing: &Listing, definitions: &[&Value]) -> Vec<Value> {
    let defines = |definition: &Value, sample: &Value| {
        let group = text(&definition["spec"]["group"]);
        let api_version = |version: &Value| format!("{group}/{}", text(&version["name"]));
        sample["kind"] == definition["spec"]["names"]["kind"]
            && served(definition).any(|version| sample["apiVersion"] == api_version(version))
    };
    let mut samples = listing.samples.clone();
    samples.retain(|sample| definitions.iter().any(|crd| defines(crd, sample)));
    for sample in &mut samples {
        remove_namespace(&mut sample["metadata"]);
    }
    samples
}
