//! Finds the changes to definitions that would strand the objects in a user's cluster.
//!
//! This module compares kinds and versions, and `schema` their fields. Neither does I/O.

mod schema;

use serde_json::Value;

use crate::manifests::{items, text};

/// A change after which a stored object could not be read or written, or would lose data.
pub(super) struct BreakingChange {
    /// `KIND`, `KIND/VERSION` or `KIND/VERSION/FIELD`. An author accepts the change by this name.
    pub(super) place: String,
    pub(super) cause: String,
}

pub(super) fn breaking_changes(old: &[Value], new: &[Value]) -> Vec<BreakingChange> {
    let mut changes = Vec::new();
    for old in old {
        let kind = text(&old["spec"]["names"]["kind"]);
        let name = &old["metadata"]["name"];
        let mut report = |place: &str, cause: String| {
            let place = format!("{kind}/{place}");
            let place = place.trim_end_matches('/').to_owned();
            changes.push(BreakingChange { place, cause });
        };
        match new.iter().find(|new| new["metadata"]["name"] == *name) {
            Some(new) => compare(&old["spec"], &new["spec"], &mut report),
            None => report("", format!("the definition {} is removed", text(name))),
        }
    }
    changes
}

fn compare(old: &Value, new: &Value, report: &mut dyn FnMut(&str, String)) {
    for (field, pointer) in [("scope", "/scope"), ("kind", "/names/kind")] {
        if let (Some(old), Some(new)) = (old.pointer(pointer), new.pointer(pointer))
            && old != new
        {
            report("", format!("its {field} changes from {old} to {new}"));
        }
    }
    let storage = items(&new["versions"]).find(|version| version["storage"] == true);
    for version in items(&old["versions"]) {
        let name = text(&version["name"]);
        let was_stored = version["storage"] == true;
        let was_served = version["served"] == true;
        let Some(same) = items(&new["versions"]).find(|new| new["name"] == name) else {
            if was_stored {
                let remedy = "keep it beside the new one, with a conversion";
                report(
                    name,
                    format!("objects are stored in it, and it is removed; {remedy}"),
                );
            } else if was_served {
                let remedy = "first ship it with `served = false`";
                report(name, format!("it is served, and is removed; {remedy}"));
            }
            continue;
        };
        if was_served && same["served"] != true {
            report(
                name,
                "it is no longer served, so its clients fail".to_owned(),
            );
        }
        schema::compare(schema_of(version), schema_of(same), &mut |field, cause| {
            report(&format!("{name}/{field}"), cause);
        });

        // Without a webhook, a stored object is read by the storage version's schema as it stands.
        let is_newly_unconverted = !calls_webhook(new) && (was_stored || calls_webhook(old));
        if let Some(storage) = storage.filter(|storage| storage["name"] != name)
            && is_newly_unconverted
        {
            let target = text(&storage["name"]);
            schema::compare(
                schema_of(version),
                schema_of(storage),
                &mut |field, cause| {
                    let cause = format!("nothing converts it to {target}, where {cause}");
                    report(&format!("{name}/{field}"), cause);
                },
            );
        }
    }
}

fn schema_of(version: &Value) -> &Value {
    &version["schema"]["openAPIV3Schema"]
}

fn calls_webhook(spec: &Value) -> bool {
    spec["conversion"]["strategy"] == "Webhook"
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each version is its name, with `*` if it is stored or `-` if it is not served, and its one field.
    fn definition(versions: &[(&str, &str)], strategy: &str) -> Value {
        let version = |&(name, field): &(&str, &str)| {
            let schema = json!({"type": "object", "properties": {field: {"type": "string"}}});
            json!({
                "name": name.trim_end_matches(['*', '-']),
                "storage": name.ends_with('*'),
                "served": !name.ends_with('-'),
                "schema": {"openAPIV3Schema": schema},
            })
        };
        json!({"metadata": {"name": "disks.example.com"}, "spec": {
            "names": {"kind": "Disk"},
            "scope": "Namespaced",
            "versions": Vec::from_iter(versions.iter().map(version)),
            "conversion": {"strategy": strategy},
        }})
    }

    #[test]
    fn a_version_is_converted_and_unserved_before_it_goes() {
        let first = definition(&[("v1*", "size")], "None");
        let converted = definition(&[("v1", "size"), ("v2*", "bytes")], "Webhook");
        let unconverted = definition(&[("v1", "size"), ("v2*", "bytes")], "None");
        let alike = definition(&[("v1", "size"), ("v2*", "size")], "None");
        let unserved = definition(&[("v1-", "size"), ("v2*", "bytes")], "Webhook");
        let last = definition(&[("v2*", "bytes")], "None");
        let changed = |pointer: &str, value: &str| {
            let mut changed = first.clone();
            *changed.pointer_mut(pointer).unwrap() = value.into();
            changed
        };
        for (old, new, expected) in [
            (&first, &first, ""),
            (&first, &converted, ""),
            (&first, &alike, ""),
            (&unserved, &last, ""),
            (&first, &last, "Disk/v1: objects are stored in it"),
            (&converted, &last, "Disk/v1: it is served, and is removed"),
            (&converted, &unserved, "Disk/v1: it is no longer served"),
            (&first, &unconverted, "Disk/v1/size: nothing converts it"),
            (
                &converted,
                &unconverted,
                "Disk/v1/size: nothing converts it",
            ),
            (
                &first,
                &changed("/spec/scope", "Cluster"),
                "Disk: its scope",
            ),
            (
                &first,
                &changed("/spec/names/kind", "Disc"),
                "Disk: its kind",
            ),
            (
                &first,
                &changed("/metadata/name", "discs"),
                "Disk: the definition",
            ),
        ] {
            let changes = breaking_changes(std::slice::from_ref(old), std::slice::from_ref(new));
            let line = |change: &BreakingChange| format!("{}: {}", change.place, change.cause);
            let lines = Vec::from_iter(changes.iter().map(line));
            assert_eq!(lines.len(), usize::from(!expected.is_empty()), "{lines:?}");
            assert!(lines.concat().starts_with(expected), "{lines:?}");
        }
    }
}
