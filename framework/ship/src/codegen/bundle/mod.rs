//! An operator's bundle for the Operator Lifecycle Manager, in the format registry+v1.
//!
//! The objects that the binary prints are taken apart. `permissions` and `webhooks` take what a
//! ClusterServiceVersion has fields for, `csv` adds the Deployments and the author's `listing`, and
//! the rest become files beside it. OLM puts those into a namespace of the user's choice and changes
//! nothing else in them, so none of them may name it.

mod csv;
mod listing;
mod permissions;
mod webhooks;

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use self::listing::Listing;
use super::files::{HEADER, yaml};
use crate::manifests::{self, CRD, text};
use crate::project::Package;

/// Stands for the namespace that the user installs in.
const OWN_NAMESPACE: &str = "olm-install-namespace";
/// Stands for each namespace of the OperatorGroup.
const TARGET_NAMESPACE: &str = "olm-target-namespace";
/// OLM fails an install for any other kind.
const SUPPORTED_KINDS: [&str; 20] = [
    "ClusterRole",
    "ClusterRoleBinding",
    "ConfigMap",
    "ConsoleCLIDownload",
    "ConsoleLink",
    "ConsolePlugin",
    "ConsoleQuickStart",
    "ConsoleYAMLSample",
    CRD,
    "NetworkPolicy",
    "PodDisruptionBudget",
    "PriorityClass",
    "PrometheusRule",
    "Role",
    "RoleBinding",
    "Secret",
    "Service",
    "ServiceAccount",
    "ServiceMonitor",
    "VerticalPodAutoscaler",
];

/// What an operator's binary prints for a bundle.
struct Printed {
    /// To serve every namespace.
    everywhere: Vec<Value>,
    /// To serve only [`TARGET_NAMESPACE`], if it can.
    confined: Option<Vec<Value>>,
}

/// The text of each file, by its path in the bundle. `namespace` is the operator's default.
///
/// There are none for an operator that OLM cannot install as it was declared. That is an error
/// only if its package has an `olm.yaml`.
pub(super) async fn generate(
    package: &Package,
    binary: &Path,
    namespace: &str,
) -> Result<Vec<(String, String)>> {
    let listing = Listing::read(package)?;
    let mut flags = vec!["--olm", "--secure-metrics", "--namespace", OWN_NAMESPACE];
    if let Some(image) = &listing.image {
        flags.extend(["--image", image]);
    }
    if listing.network_policies == Some(false) {
        flags.push("--no-network-policy");
    }
    let everywhere = manifests::read(binary, &flags).await?;
    flags.extend(["--namespaces", TARGET_NAMESPACE]);
    let confined = manifests::read_or_refusal(binary, &flags).await?.ok();
    let printed = Printed {
        everywhere,
        confined,
    };
    match objects(package, &listing, namespace, printed) {
        Ok(objects) => files(package, &listing, &objects),
        Err(obstacle) => {
            let message = format!("{} can have no OLM bundle: {obstacle}", package.name);
            ensure!(!listing.is_authored, message);
            eprintln!("note: {message}");
            Ok(Vec::new())
        }
    }
}

fn objects(
    package: &Package,
    listing: &Listing,
    namespace: &str,
    printed: Printed,
) -> Result<Vec<Value>> {
    let mut objects = printed.everywhere;
    let webhooks = webhooks::take(&mut objects, &package.name, namespace)?;
    let mut permissions = permissions::take(&mut objects);
    // A definition has one conversion webhook, so OLM allows one install of it.
    let converts = webhooks
        .iter()
        .any(|hook| hook["conversionCRDs"].is_array());
    let confined = printed
        .confined
        .filter(|confined| !converts && confined.iter().any(csv::reads_target_namespaces));
    if let Some(mut confined) = confined {
        permissions.confine_to(permissions::take(&mut confined));
        objects.retain(|object| object["kind"] != "Deployment");
        objects.extend(take_kind(&mut confined, "Deployment"));
    }
    let deployments = take_kind(&mut objects, "Deployment");
    deployments.iter().try_for_each(check_namespace)?;
    ensure!(!deployments.is_empty(), "it has no Deployment");
    take_kind(&mut objects, "Namespace");

    let install = csv::Install {
        namespace,
        deployments,
        permissions,
        webhooks,
    };
    objects.push(csv::object(package, listing, install, &objects)?);
    objects.into_iter().map(without_namespace).collect()
}

fn without_namespace(mut object: Value) -> Result<Value> {
    let title = title(&object);
    let kind = text(&object["kind"]);
    ensure!(
        kind == csv::KIND || SUPPORTED_KINDS.contains(&kind),
        "OLM does not install the kind of {title}"
    );
    check_namespace(&object)?;
    remove_namespace(&mut object["metadata"]);
    // In a RoleBinding, an account without a namespace is one of the binding's own.
    if object["kind"] == "RoleBinding" {
        let subjects = object["subjects"].as_array_mut().into_iter().flatten();
        for subject in subjects.filter(|subject| subject["namespace"] == OWN_NAMESPACE) {
            remove_namespace(subject);
        }
    }
    let json = object.to_string();
    ensure!(
        !json.contains(OWN_NAMESPACE) && !json.contains(TARGET_NAMESPACE),
        "{title} names a namespace that only OLM's user knows"
    );
    Ok(object)
}

fn check_namespace(object: &Value) -> Result<()> {
    let namespace = &object["metadata"]["namespace"];
    ensure!(
        namespace.is_null() || namespace == OWN_NAMESPACE,
        "{} is in the namespace {namespace}, and OLM installs in only one",
        title(object)
    );
    Ok(())
}

fn remove_namespace(fields: &mut Value) {
    if let Some(fields) = fields.as_object_mut() {
        fields.remove("namespace");
    }
}

fn files(package: &Package, listing: &Listing, objects: &[Value]) -> Result<Vec<(String, String)>> {
    let channels = listing.channels();
    let annotations = [
        ("mediatype.v1", "registry+v1"),
        ("manifests.v1", "manifests/"),
        ("metadata.v1", "metadata/"),
        ("package.v1", &package.name),
        ("channels.v1", &channels.join(",")),
        ("channel.default.v1", channels[0]),
    ];
    let mut dockerfile = format!("{HEADER}FROM scratch\n");
    let mut metadata = json!({});
    for (key, value) in annotations {
        let key = format!("operators.operatorframework.io.bundle.{key}");
        dockerfile += &format!("LABEL {key}={value}\n");
        metadata["annotations"][key] = value.into();
    }
    dockerfile += "COPY manifests /manifests/\nCOPY metadata /metadata/\n";

    let document = |object: &Value| anyhow::Ok(format!("{HEADER}{}", yaml(object)?));
    let mut files = vec![
        ("bundle.Dockerfile".to_owned(), dockerfile),
        ("metadata/annotations.yaml".to_owned(), document(&metadata)?),
    ];
    for object in objects {
        let kind = text(&object["kind"]);
        let name = match kind {
            csv::KIND => &package.name,
            _ => text(&object["metadata"]["name"]),
        };
        // OLM unpacks the files into a ConfigMap, whose keys allow no other characters.
        let is_odd = |symbol: char| !symbol.is_ascii_alphanumeric() && !"-._".contains(symbol);
        let file = format!("{}.{}.yaml", name.replace(is_odd, "_"), kind.to_lowercase());
        files.push((format!("manifests/{file}"), document(object)?));
    }
    Ok(files)
}

fn take_kind(objects: &mut Vec<Value>, kind: &str) -> Vec<Value> {
    let taken = objects.extract_if(.., |object| object["kind"] == kind);
    taken.collect()
}

fn title(object: &Value) -> String {
    let name = text(&object["metadata"]["name"]);
    format!("{} {name}", text(&object["kind"]))
}
