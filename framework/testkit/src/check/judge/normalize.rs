//! What two resources of one spec should have in common, of each object.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Value, json};

use crate::{
    check::snapshot::{CLAIMS, PODS, Stored},
    sweep::state::remove,
};

/// The part of an object to compare, if any.
pub(super) fn essence(stored: &Stored) -> Option<Value> {
    let mut object = json!(stored.object);
    let place = json!({"namespace": stored.namespace(), "name": stored.name()});
    let spec = stored.spec();
    match &*stored.resource {
        // The nodes decide how many of these there are.
        PODS if !stored.is_replica() || stored.is_owned_by("DaemonSet") => return None,
        PODS => {
            let fields = ["name", "image", "command", "args", "env", "resources"];
            let brief = |container: &Value| {
                Map::from_iter(fields.map(|key| (key.into(), container[key].clone())))
            };
            let containers = spec["containers"].as_array().into_iter().flatten();
            let containers: Vec<_> = containers.map(brief).collect();
            object =
                json!({"metadata": place, "containers": containers, "ready": stored.is_ready()});
            if stored.is_owned_by("ReplicaSet") {
                object["metadata"]["name"] = format!("{}-*", stored.workload()).into();
            }
        }
        CLAIMS => {
            let wanted = json!({"resources": spec["resources"], "storageClassName": spec["storageClassName"]});
            object = json!({"metadata": place, "spec": wanted});
        }
        "secrets" => {
            for value in object["data"]
                .as_object_mut()
                .into_iter()
                .flat_map(Map::values_mut)
            {
                decode(value);
            }
        }
        "mutatingwebhookconfigurations" | "validatingwebhookconfigurations" => {
            let webhooks = object["webhooks"].as_array_mut().into_iter().flatten();
            webhooks
                .filter_map(|webhook| webhook.pointer_mut("/clientConfig/caBundle"))
                .for_each(decode);
        }
        // A template cannot change, so an operator may grow only the claims, which are compared.
        "statefulsets" => {
            let templates = object
                .pointer_mut("/spec/volumeClaimTemplates")
                .and_then(Value::as_array_mut);
            for template in templates.into_iter().flatten() {
                remove(template, "/spec/resources");
            }
        }
        _ => {}
    }
    for pointer in [
        "/status",
        "/metadata/generateName",
        "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration",
    ] {
        remove(&mut object, pointer);
    }
    Some(object)
}

/// Makes order and emptiness no difference. Items that have names are compared by those.
pub(super) fn canonicalize(key: &str, value: &mut Value) {
    match value {
        Value::Object(fields) => {
            for (key, field) in fields.iter_mut() {
                canonicalize(key, field);
            }
            let is_empty =
                |field: &Value| field.is_null() || field.as_object().is_some_and(Map::is_empty);
            fields.retain(|_, field| !is_empty(field));
        }
        Value::Array(items) => {
            items.iter_mut().for_each(|item| canonicalize("", item));
            let named = |item: &Value| Some((item["name"].as_str()?.to_owned(), item.clone()));
            let by_name: Map<_, _> = items.iter().filter_map(named).collect();
            if by_name.len() == items.len() {
                *value = by_name.into();
            } else if !["args", "command"].contains(&key) {
                items.sort_by_cached_key(Value::to_string);
            }
        }
        _ => {}
    }
}

/// Replaces each of these texts wherever it stands in a text of `value`.
pub(super) fn replace(value: &mut Value, texts: &[(String, String)]) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|field| replace(field, texts)),
        Value::Array(items) => items.iter_mut().for_each(|item| replace(item, texts)),
        Value::String(text) => {
            for (old, new) in texts {
                *text = text.replace(old, new);
            }
        }
        _ => {}
    }
}

/// Replaces base64 by its text, if it is one.
fn decode(value: &mut Value) {
    let bytes = STANDARD.decode(value.as_str().unwrap_or_default());
    if let Some(text) = bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok()) {
        *value = text.into();
    }
}
