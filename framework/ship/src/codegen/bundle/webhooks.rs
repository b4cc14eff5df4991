//! Typed hooks, as a ClusterServiceVersion's `webhookdefinitions`.
//!
//! From those OLM makes the Service, the certificate and the registrations.

use anyhow::{Result, ensure};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::{OWN_NAMESPACE, take_kind};
use crate::manifests::{CRD, items, text};

/// OLM uses a webhook's name as the value of a label.
const MAX_NAME: usize = 63;
const COPIED_FIELDS: [&str; 8] = [
    "admissionReviewVersions",
    "failurePolicy",
    "matchPolicy",
    "objectSelector",
    "reinvocationPolicy",
    "rules",
    "sideEffects",
    "timeoutSeconds",
];

/// Takes out the registrations and their Service. `namespace` is the operator's default.
pub(super) fn take(
    objects: &mut Vec<Value>,
    operator: &str,
    namespace: &str,
) -> Result<Vec<Value>> {
    let service = format!("{operator}-service");
    let definition = |kind: &str, name: &str, client_config: &Value| {
        let called = &client_config["service"];
        ensure!(
            called["name"] == service && called["namespace"] == OWN_NAMESPACE,
            "the webhook {name} is not served by the operator's main process"
        );
        Ok(json!({
            "type": kind,
            "generateName": shortened(name),
            "deploymentName": operator,
            "containerPort": called["port"],
            "targetPort": called["port"],
            "webhookPath": called["path"],
        }))
    };

    let mut definitions = Vec::new();
    for action in ["Mutating", "Validating"] {
        let registrations = take_kind(objects, &format!("{action}WebhookConfiguration"));
        let lists = registrations.iter().map(|object| &object["webhooks"]);
        for hook in lists.flat_map(items) {
            let name = text(&hook["name"]);
            let selector = hook["namespaceSelector"].as_object();
            ensure!(
                selector.is_none_or(|selector| selector.is_empty()),
                "the webhook {name} is for only some namespaces, and OLM would have it called for all"
            );
            let kind = format!("{action}AdmissionWebhook");
            let mut admission = definition(&kind, name, &hook["clientConfig"])?;
            for field in COPIED_FIELDS {
                if let Some(value) = hook.get(field) {
                    admission[field] = value.clone();
                }
            }
            definitions.push(admission);
        }
    }
    for crd in objects.iter_mut().filter(|object| object["kind"] == CRD) {
        let name = text(&crd["metadata"]["name"]).to_owned();
        let Some(hook) = crd.pointer_mut("/spec/conversion/webhook") else {
            continue;
        };
        let hook_name = format!("convert.{name}");
        let mut conversion = definition("ConversionWebhook", &hook_name, &hook["clientConfig"])?;
        conversion["admissionReviewVersions"] = hook["conversionReviewVersions"].clone();
        conversion["conversionCRDs"] = json!([name]);
        conversion["sideEffects"] = "None".into();
        definitions.push(conversion);
        // OLM applies the definition as it is, and puts this right a moment later. Meanwhile a
        // conversion must fail, and not be skipped.
        hook["clientConfig"]["service"]["namespace"] = namespace.into();
    }
    if !definitions.is_empty() {
        objects
            .retain(|object| object["kind"] != "Service" || object["metadata"]["name"] != service);
    }
    Ok(definitions)
}

fn shortened(name: &str) -> String {
    if name.len() <= MAX_NAME {
        return name.to_owned();
    }
    let action = name.split('.').next().unwrap_or_default();
    let digest = hex::encode(digest(&SHA256, name.as_bytes()));
    format!("{action:.20}-{digest:.16}.seaworthy.dev")
}
