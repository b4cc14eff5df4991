//! The children of an Ensemble.

use seaworthy::k8s_openapi::api::apps::v1::StatefulSet;
use seaworthy::k8s_openapi::api::batch::v1::Job;
use seaworthy::k8s_openapi::api::core::v1::Service;
use seaworthy::prelude::*;
use seaworthy::serde_json::{Value, json};

use crate::members::ROLE_PORT;
use crate::resource::Ensemble;

pub(crate) const ROLE: &str = "examples.seaworthy.dev/role";
const CLIENT_PORT: u16 = 7001;

/// Members find each other through it before any is ready, so it comes before the gate.
pub(crate) fn peer_service(ensemble: &Ensemble) -> Result<Service> {
    from_json(json!({
        "metadata": {"name": peers(ensemble)},
        "spec": {"clusterIP": "None", "publishNotReadyAddresses": true, "selector": labels(ensemble)},
    }))
}

pub(crate) fn stateful_set(ensemble: &Ensemble) -> Result<StatefulSet> {
    let selector = json!({"matchLabels": labels(ensemble)});
    from_json(json!({"spec": {
        "serviceName": peers(ensemble),
        "replicas": ensemble.spec.members,
        // With the default, one member that has no node keeps the later ones from being created.
        "podManagementPolicy": "Parallel",
        "selector": selector,
        "template": {
            "metadata": {"labels": labels(ensemble)},
            "spec": {
                "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [
                    {"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"},
                ]}},
                "containers": [{
                    "name": "member",
                    "image": ensemble.spec.image,
                    "ports": [{"containerPort": ROLE_PORT}, {"containerPort": CLIENT_PORT}],
                }],
            },
        },
    }}))
}

pub(crate) fn client_service(ensemble: &Ensemble) -> Result<Service> {
    from_json(json!({"spec": {"selector": labels(ensemble), "ports": [{"port": CLIENT_PORT}]}}))
}

/// A Job cannot be changed, so its name follows from all that it holds.
pub(crate) fn backup_job(ensemble: &Ensemble, backup: &str) -> Result<Job> {
    let container = json!({
        "name": "backup",
        "image": ensemble.spec.image,
        // Kubernetes would expand `$(NAME)` in an argument.
        "args": ["backup", format!("--from={}", ensemble.name_any()), format!("--to={}", backup.replace('$', "$$"))],
    });
    from_json(json!({
        "metadata": {"name": format!("{}-{:.10}", ensemble.name_any(), seaworthy::digest(&container)?)},
        "spec": {"template": {
            "metadata": {"labels": {ROLE: "backup"}},
            "spec": {"restartPolicy": "Never", "containers": [container]},
        }},
    }))
}

fn peers(ensemble: &Ensemble) -> String {
    format!("{}-peers", ensemble.name_any())
}

fn labels(ensemble: &Ensemble) -> Value {
    json!({"examples.seaworthy.dev/ensemble": ensemble.name_any(), ROLE: "member"})
}
