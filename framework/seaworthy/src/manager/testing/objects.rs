//! The given objects, with what the pass has written over them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::api::marks::{APPLIED, DELETABLE};
use crate::api::{Kind, ObjectKey, text};

/// Above [`NO_VERSION`](crate::cache::NO_VERSION).
const FIRST_VERSION: u64 = 100;

#[derive(Clone, Default)]
pub(super) struct Objects {
    /// By group, plural and key.
    stored: BTreeMap<(String, String, ObjectKey), Stored>,
    changes: u64,
}

#[derive(Clone)]
pub(super) struct Stored {
    pub(super) kind: Kind,
    pub(super) key: ObjectKey,
    pub(super) object: Value,
    /// The body of the last apply, or null.
    pub(super) applied: Value,
}

impl Objects {
    pub(super) fn get(&self, kind: &Kind, key: &ObjectKey) -> Option<&Stored> {
        self.stored.get(&id(kind, key))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Stored> {
        self.stored.values()
    }

    pub(super) fn remove(&mut self, kind: &Kind, key: &ObjectKey) {
        self.stored.remove(&id(kind, key));
    }

    pub(super) fn version(&self) -> String {
        (FIRST_VERSION + self.changes).to_string()
    }

    /// Stores it with the metadata that every object has, and returns it so.
    pub(super) fn put(&mut self, mut stored: Stored) -> Stored {
        self.changes += 1;
        let (kind, key) = (&stored.kind, &stored.key);
        let name = format!("{} {}", kind.describe(key), self.changes);
        let has_generation = !kind.api.group.is_empty() && stored.object["spec"].is_object();
        let metadata = &mut stored.object["metadata"];
        let first = [
            ("uid", json!(uid_for(&name))),
            ("creationTimestamp", seconds_ago(0)),
            ("generation", json!(has_generation.then_some(1))),
        ];
        for (field, value) in first {
            if metadata[field].is_null() && !value.is_null() {
                metadata[field] = value;
            }
        }
        metadata["name"] = key.name().into();
        if let Some(namespace) = key.namespace() {
            metadata["namespace"] = namespace.into();
        }
        metadata["resourceVersion"] = self.version().into();
        self.stored.insert(id(kind, key), stored.clone());
        stored
    }

    /// As [`Objects::put`] for an object of the test's, which may be an edit of an earlier one.
    pub(super) fn give(&mut self, mut given: Stored, operator: &str) -> Stored {
        let object = &mut given.object;
        if let Some(earlier) = self.get(&given.kind, &given.key) {
            let mut metadata = earlier.object["metadata"].clone();
            if is_new_generation(&earlier.object, object) {
                next_generation(&mut metadata);
            }
            if object["metadata"]["labels"].is_object() {
                metadata["labels"] = json!({});
            }
            json_patch::merge(&mut metadata, &object["metadata"]);
            object["metadata"] = metadata;
            if object["status"].is_null() && !earlier.object["status"].is_null() {
                object["status"] = earlier.object["status"].clone();
            }
        }
        // kubectl leaves them out.
        if object["metadata"]["managedFields"].is_null() {
            note_manager(object, operator);
        }
        self.put(given)
    }
}

impl Stored {
    pub(super) fn new(kind: Kind, key: ObjectKey, object: Value) -> Self {
        Self {
            kind,
            key,
            object,
            applied: Value::Null,
        }
    }

    pub(super) fn uid(&self) -> &str {
        self.object["metadata"]["uid"].as_str().unwrap_or_default()
    }

    pub(super) fn is_owned_by(&self, uid: &str) -> bool {
        let owners = self.object["metadata"]["ownerReferences"].as_array();
        owners
            .into_iter()
            .flatten()
            .any(|owner| owner["uid"] == uid)
    }
}

/// Says in `managedFields` that `operator` has applied this child. The entry has only the marks, so a
/// pass sends its apply again, and the comparison of the result shows whether anything has drifted.
pub(super) fn note_manager(object: &mut Value, operator: &str) {
    let metadata = &mut object["metadata"];
    let has = |mark: &&str| metadata["annotations"][mark].is_string();
    if !has(&APPLIED) {
        return;
    }
    let marks = [APPLIED, DELETABLE].into_iter().filter(has);
    let marks: Map<_, _> = marks.map(|mark| (format!("f:{mark}"), json!({}))).collect();
    metadata["managedFields"] = json!([{
        "manager": operator,
        "operation": "Apply",
        "fieldsType": "FieldsV1",
        "fieldsV1": {"f:metadata": {"f:annotations": marks}},
    }]);
}

pub(super) fn is_new_generation(old: &Value, new: &Value) -> bool {
    let names = [old, new].into_iter().filter_map(Value::as_object);
    names
        .flat_map(Map::keys)
        .any(|name| name != "metadata" && name != "status" && old[name] != new[name])
}

pub(super) fn next_generation(metadata: &mut Value) {
    if let Some(generation) = metadata["generation"].as_i64() {
        metadata["generation"] = generation.saturating_add(1).into();
    }
}

/// The same in every run of a test.
pub(super) fn uid_for(name: &str) -> String {
    let mut uid = text::digest(name);
    for place in [20, 16, 12, 8] {
        uid.insert(place, '-');
    }
    uid
}

pub(super) fn seconds_ago(seconds: i64) -> Value {
    json!(Timestamp::from_second(Timestamp::now().as_second() - seconds).ok())
}

fn id(kind: &Kind, key: &ObjectKey) -> (String, String, ObjectKey) {
    (kind.api.group.clone(), kind.api.plural.clone(), key.clone())
}
