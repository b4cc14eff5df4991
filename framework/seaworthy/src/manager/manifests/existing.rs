//! Keeps what `manifests` prints from replacing what something else installed.

use kube::api::ListParams;
use serde_json::Value;

use super::{CRD, PART_OF, PROCESS_LABEL};
use crate::api::Error;
use crate::manager::admin_client::{AdminClient, items, string, title};

/// The objects without the definitions and the PriorityClass that the cluster has from something
/// else, and without NetworkPolicies that would widen an administrator's.
///
/// Where there is no cluster that the user could apply them to, they all stay.
pub(in crate::manager) async fn leave_out_foreign(
    objects: Vec<Value>,
    context: Option<&str>,
) -> Result<Vec<Value>, Error> {
    let admin = match AdminClient::new(context).await {
        Err(_) if context.is_none() => return Ok(objects),
        admin => admin?,
    };
    let mut kept = Vec::new();
    let mut has_answered = false;
    for wanted in &objects {
        if wanted["kind"] == CRD || wanted["kind"] == "PriorityClass" {
            let stored = match admin.get(wanted).await {
                Err(error) if context.is_none() && !has_answered && is_out_of_reach(&error) => {
                    eprintln!(
                        "warning: printing everything, without a look at {}: {error}",
                        admin.server
                    );
                    return Ok(objects);
                }
                stored => stored?,
            };
            has_answered = true;
            if !stored.map_or(Ok(true), |stored| may_replace(&stored, wanted))? {
                eprintln!(
                    "Leaving out {}, which something else installed at {}",
                    title(wanted),
                    admin.server
                );
                continue;
            }
        }
        kept.push(wanted.clone());
    }
    let is_ours = |object: &Value| {
        object["kind"] == "NetworkPolicy" && object["metadata"]["labels"][PROCESS_LABEL].is_string()
    };
    let policy = kept.iter().find(|object| is_ours(object));
    let deployment = kept.iter().find(|object| object["kind"] == "Deployment");
    if let Some((policy, deployment)) = policy.zip(deployment) {
        match runs_under_other_policies(&admin, policy, deployment).await {
            Ok(true) => {
                eprintln!(
                    "Leaving out the NetworkPolicies, since {} runs under others. --offline prints them",
                    title(deployment)
                );
                kept.retain(|object| !is_ours(object));
            }
            Err(error) if !is_out_of_reach(&error) => return Err(error),
            _ => {}
        }
    }
    Ok(kept)
}

/// Whether the operator is installed without our policy, in a namespace that has someone else's.
/// Policies add up, so ours would allow what those deny.
async fn runs_under_other_policies(
    admin: &AdminClient,
    policy: &Value,
    deployment: &Value,
) -> Result<bool, Error> {
    if admin.get(deployment).await?.is_none() || admin.get(policy).await?.is_some() {
        return Ok(false);
    }
    let kind = ("networking.k8s.io/v1", "NetworkPolicy");
    let namespace = policy["metadata"]["namespace"].as_str();
    let foreign = ListParams::default().labels(&format!("!{PROCESS_LABEL}"));
    Ok(!admin.list(kind, namespace, foreign).await?.is_empty())
}

/// A server that is only overloaded might still take the apply, so that is an error.
fn is_out_of_reach(error: &Error) -> bool {
    matches!(error.code(), None | Some(401 | 403))
}

fn may_replace(stored: &Value, wanted: &Value) -> Result<bool, Error> {
    let refuse = |problem: String| {
        Err(Error::Run {
            step: format!("install {}", title(wanted)),
            problem,
        })
    };
    if wanted["kind"] == CRD && !stored["metadata"]["deletionTimestamp"].is_null() {
        return refuse(
            "it is being deleted, and the operator would clean up after each of its resources; \
             to let that happen, give --offline"
                .to_owned(),
        );
    }
    if stored["metadata"]["labels"][PART_OF] == wanted["metadata"]["labels"][PART_OF] {
        return Ok(true);
    }
    match served(wanted).find(|needed| served(stored).all(|version| version != *needed)) {
        Some(missing) => refuse(format!(
            "something else installed it, and it does not serve {missing}; update it, or give --offline to replace it"
        )),
        None => Ok(false),
    }
}

fn served(definition: &Value) -> impl Iterator<Item = &str> {
    let versions = items(&definition["spec"]["versions"]);
    versions
        .filter(|version| version["served"] == true)
        .map(|version| string(&version["name"]))
}
