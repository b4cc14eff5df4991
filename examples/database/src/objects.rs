//! The children of a Database.

use seaworthy::k8s_openapi::api::apps::v1::StatefulSet;
use seaworthy::k8s_openapi::api::core::v1::{Secret, Service};
use seaworthy::{Placement, digest, prelude::*, serde_json::json};

pub(crate) const LABEL: &str = "examples.seaworthy.dev/database";

pub(crate) fn password(name: &str) -> Result<Secret> {
    let password = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
    let metadata = json!({"name": format!("{name}-password")});
    from_json(json!({"metadata": metadata, "stringData": {"PASSWORD": password}}))
}

pub(crate) fn peer_service(name: &str) -> Result<Service> {
    from_json(json!({
        "metadata": {"name": format!("{name}-peers")},
        "spec": {"clusterIP": "None", "publishNotReadyAddresses": true, "selector": {LABEL: name}},
    }))
}

pub(crate) fn client_service(name: &str) -> Result<Service> {
    from_json(json!({"spec": {"selector": {LABEL: name}, "ports": [{"port": 5432}]}}))
}

pub(crate) fn stateful_set(db: &crate::Database, tls: Option<&Secret>) -> Result<StatefulSet> {
    let name = db.name_any();
    let annotations = json!({"tls-digest": digest(&tls.map(|tls| &tls.data))?});
    let tls_volume = match tls {
        Some(tls) => json!({"name": "tls", "secret": {"secretName": tls.name_any()}}),
        None => json!({"name": "tls", "emptyDir": {}}),
    };
    let set = from_json(json!({"spec": {
        "serviceName": format!("{name}-peers"),
        "replicas": db.spec.replicas,
        "selector": {"matchLabels": {LABEL: name}},
        "updateStrategy": {"type": "OnDelete"},
        "template": {
            "metadata": {"labels": {LABEL: name, "app": "database"}, "annotations": annotations},
            "spec": {"volumes": [tls_volume], "containers": [{
                "name": "member",
                "image": db.spec.image,
                "envFrom": [{"secretRef": {"name": format!("{name}-password")}}],
                "volumeMounts": [
                    {"name": "data", "mountPath": "/data"},
                    {"name": "tls", "mountPath": "/tls"},
                ],
            }]},
        },
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": db.spec.storage}},
        }}],
    }}))?;
    Ok(Placement::preferred().apply_to_stateful_set(set))
}
