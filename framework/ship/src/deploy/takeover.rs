//! Keeps an install from overwriting what another one made.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::{Api, api::ListParams};
use serde_json::Value;

use super::client::{ClusterClient, title};
use crate::manifests::{CRD, PROCESS_LABEL, is_process_policy, items, text};

/// `manifests` puts the operator's name here.
const PART_OF: &str = "/metadata/labels/app.kubernetes.io~1part-of";

/// The objects that may be applied: all but the definitions and priority classes that something
/// else installed, and NetworkPolicies that would widen an administrator's.
pub(super) async fn permitted(cluster: &ClusterClient, objects: Vec<Value>) -> Result<Vec<Value>> {
    let mut permitted = Vec::new();
    for wanted in objects {
        let found = match text(&wanted["kind"]) {
            CRD | "PriorityClass" | "Deployment" | "ClusterRoleBinding" => {
                cluster.get(&wanted).await?
            }
            _ => None,
        };
        if found.map_or(Ok(true), |found| may_replace(&found, &wanted))? {
            permitted.push(wanted);
        } else {
            eprintln!("Keeping {}, which something else installed", title(&wanted));
        }
    }
    if runs_under_other_policies(cluster, &permitted).await? {
        eprintln!("Leaving out the NetworkPolicies, since the operator runs under others");
        permitted.retain(|object| !is_process_policy(object));
    }
    Ok(permitted)
}

/// Policies add up, so ours would allow what those deny.
async fn runs_under_other_policies(cluster: &ClusterClient, objects: &[Value]) -> Result<bool> {
    let policy = objects.iter().find(|object| is_process_policy(object));
    let deployment = objects.iter().find(|object| object["kind"] == "Deployment");
    let Some((policy, deployment)) = policy.zip(deployment) else {
        return Ok(false);
    };
    if cluster.get(deployment).await?.is_none() || cluster.get(policy).await?.is_some() {
        return Ok(false);
    }
    let namespace = text(&policy["metadata"]["namespace"]);
    let others = Api::<NetworkPolicy>::namespaced(cluster.client.clone(), namespace)
        .list_metadata(&ListParams::default().labels(&format!("!{PROCESS_LABEL}")))
        .await
        .with_context(|| format!("cannot list the NetworkPolicies in {namespace}"))?;
    Ok(!others.items.is_empty())
}

fn may_replace(found: &Value, wanted: &Value) -> Result<bool> {
    let title = title(wanted);
    let is_ours = found.pointer(PART_OF) == wanted.pointer(PART_OF);
    if wanted["kind"] == "PriorityClass" {
        return Ok(is_ours);
    }
    if wanted["kind"] == CRD {
        ensure!(
            found["metadata"]["deletionTimestamp"].is_null(),
            "{title} is being deleted, and the operator would clean up after each of its resources"
        );
        let missing: Vec<_> = served(wanted)
            .filter(|ours| served(found).all(|theirs| theirs != *ours))
            .collect();
        ensure!(
            is_ours || missing.is_empty(),
            "{title} was installed by something else, and does not serve {missing:?}: update it first"
        );
        return Ok(is_ours);
    }
    if let Some(release) = found["metadata"]["annotations"]["meta.helm.sh/release-name"].as_str() {
        bail!("{title} belongs to the Helm release {release}: upgrade that, or uninstall it first");
    }
    ensure!(is_ours, "{title} was installed by something else");
    // Binding the role to a new namespace would leave the operator in the old one without its
    // rights.
    let old = text(&found["subjects"][0]["namespace"]);
    let new = text(&wanted["subjects"][0]["namespace"]);
    ensure!(
        old == new,
        "{title} serves an install in the namespace {old}: give --namespace {old}"
    );
    Ok(true)
}

fn served(definition: &Value) -> impl Iterator<Item = &str> {
    let versions = items(&definition["spec"]["versions"]);
    versions
        .filter(|version| version["served"] == true)
        .map(|version| text(&version["name"]))
}
