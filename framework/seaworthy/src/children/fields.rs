//! Whether a `managedFields` entry still holds every field of an object.
//!
//! Whoever changes or removes a field takes it out of our entry, so a gap there is drift.

use serde_json::{Map, Value};

/// Whether the field set `fields`, in the FieldsV1 format, covers all that `object` sets.
pub(super) fn covers(fields: &Value, object: &Value) -> bool {
    let Some(object) = object.as_object() else { return false };
    object.iter().all(|(name, value)| match (name.as_str(), value) {
        // The server records no manager for the identity of an object.
        ("apiVersion" | "kind", _) => true,
        ("metadata", Value::Object(metadata)) => (metadata.iter())
            .filter(|(name, _)| !matches!(name.as_str(), "name" | "namespace"))
            .all(|(name, value)| holds(&fields["f:metadata"][format!("f:{name}")], value)),
        _ => holds(&fields[format!("f:{name}")], value),
    })
}

fn holds(set: &Value, value: &Value) -> bool {
    let Some(members) = set.as_object() else { return is_blank(value) };
    match value {
        // A set without members is a scalar, or a map or list that is owned as a whole.
        _ if members.is_empty() => true,
        Value::Object(fields) => fields.iter().all(|(name, field)| holds(&set[format!("f:{name}")], field)),
        Value::Array(items) => items.iter().all(|item| holds_item(members, item)),
        _ => true,
    }
}

fn holds_item(members: &Map<String, Value>, item: &Value) -> bool {
    members.iter().any(|(member, set)| {
        let Some((form, json)) = member.split_once(':') else { return false };
        match (form, serde_json::from_str(json)) {
            ("v", Ok(value)) => *item == value,
            // A key field that the item lacks was defaulted, as a port's protocol is.
            ("k", Ok(Value::Object(key))) => {
                key.iter().all(|(name, value)| item.get(name).is_none_or(|own| own == value))
                    && holds(set, item)
            }
            _ => false,
        }
    })
}

/// Whether a value sets nothing, so that the server may record no field for it.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_blank),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn service() -> Value {
        json!({
            "kind": "Service",
            "metadata": {"name": "a", "finalizers": ["x/y"]},
            "spec": {"ports": [{"port": 80, "name": "http"}], "selector": {"app": "a"}, "externalIPs": []},
        })
    }

    fn fields() -> Value {
        json!({
            "f:metadata": {"f:finalizers": {r#"v:"x/y""#: {}}},
            "f:spec": {
                "f:ports": {r#"k:{"port":80,"protocol":"TCP"}"#: {".": {}, "f:name": {}, "f:port": {}}},
                "f:selector": {},
            },
        })
    }

    #[test]
    fn defaulted_keys_whole_maps_and_empty_lists_are_covered() {
        assert!(covers(&fields(), &service()));
    }

    #[test]
    fn any_lost_field_is_noticed() {
        let port = r#"/f:spec/f:ports/k:{"port":80,"protocol":"TCP"}"#;
        for (parent, member) in
            [("/f:spec", "f:selector"), (port, "f:name"), ("", "f:metadata"), ("/f:spec", "f:ports")]
        {
            let mut fields = fields();
            fields.pointer_mut(parent).unwrap().as_object_mut().unwrap().remove(member).unwrap();
            assert!(!covers(&fields, &service()), "without {member}");
        }
    }

    #[test]
    fn a_lost_list_item_is_noticed() {
        let mut service = service();
        service["spec"]["ports"].as_array_mut().unwrap().push(json!({"port": 81}));
        assert!(!covers(&fields(), &service));
    }
}
