//! The labels, annotations and owner reference that mark an object as a child. Clusters store them for good.

use base64::Engine;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::cache::Raw;
use crate::controller::Owner;
use crate::object::{Kind, ObjectKey};
use crate::text;

/// On every child and on its pod template, with the operator's name. Caches select by it.
pub(crate) const MANAGED_BY: &str = "seaworthy.dev/managed-by";
/// The owner's UID. Unlike an owner reference it reaches across namespaces.
const OWNER: &str = "seaworthy.dev/owner-uid";
/// A digest of what was last applied. Values cannot be compared, since `1000m` is stored as `1`.
pub(crate) const APPLIED: &str = "seaworthy.dev/applied";

/// What a stored child says of itself.
pub(crate) struct Stamp {
    /// The UID of its controller, or else of the owner that applied it.
    pub(crate) owner: String,
    /// Whether an owner reference says so.
    pub(super) referenced: bool,
    pub(super) applied: Option<String>,
    /// The fields that are still ours. Absent on a copy, which has the marks but was never applied by us.
    pub(super) fields: Option<Box<RawValue>>,
}

impl Stamp {
    pub(crate) fn read(raw: &Raw, manager: &str) -> Option<Self> {
        let fields = raw.fields_applied_by(manager);
        let marked = raw.annotation(OWNER);
        if fields.is_none() && marked.is_none() {
            return None;
        }
        let controller =
            raw.meta.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        Some(Self {
            owner: controller.map(|owner| owner.uid.as_str()).or(marked)?.to_owned(),
            referenced: controller.is_some(),
            applied: raw.annotation(APPLIED).map(str::to_owned),
            fields: fields.map(ToOwned::to_owned),
        })
    }
}

/// A child as it is sent.
pub(super) struct Desired {
    pub(super) key: ObjectKey,
    pub(super) object: Value,
    pub(super) digest: String,
    /// Whether an owner reference reaches it.
    pub(super) collected: bool,
    /// The resource version on which the author made the write depend.
    pub(super) expected: Option<Value>,
}

impl Desired {
    pub(super) fn new(kind: &Kind, mut object: Value, owner: &Owner, operator: &str, home: &str) -> Self {
        let given = |field: &str| object["metadata"][field].as_str().filter(|text| !text.is_empty());
        let key = owner.child_key(kind, given("namespace"), given("name"), home);
        let expected = given("resourceVersion").map(Value::from);

        // An object that was read from the cluster has more, none of which is ours to apply.
        let mut metadata = object["metadata"].as_object().cloned().unwrap_or_default();
        metadata.retain(|field, _| {
            ["labels", "annotations", "finalizers", "ownerReferences"].contains(&field.as_str())
        });
        let mut metadata = Value::Object(metadata);
        metadata["name"] = key.name().into();
        if let Some(namespace) = key.namespace() {
            metadata["namespace"] = namespace.into();
        }
        metadata["labels"][MANAGED_BY] = operator.into();
        metadata["annotations"][OWNER] = owner.uid().into();
        metadata["annotations"][APPLIED] = "".into();
        let collected = owner.can_be_referenced_by(&key);
        if collected {
            let mut references = metadata["ownerReferences"].as_array().cloned().unwrap_or_default();
            references.retain(|reference| reference["uid"] != owner.uid());
            references.push(owner_reference(owner));
            metadata["ownerReferences"] = references.into();
        }
        object["metadata"] = metadata;

        if let Some(fields) = object.as_object_mut() {
            fields.retain(|name, field| name != "status" && !field.is_null());
        }
        match (kind.api.group.as_str(), kind.api.kind.as_str()) {
            ("apps", _) | ("", "ReplicationController") | ("batch", "Job")
                if object["spec"]["template"].is_object() =>
            {
                object["spec"]["template"]["metadata"]["labels"][MANAGED_BY] = operator.into();
            }
            ("", "Secret") => move_string_data(&mut object),
            _ => {}
        }
        object.sort_all_objects();
        let digest = text::digest(object.to_string());
        object["metadata"]["annotations"][APPLIED] = digest.as_str().into();
        Self { key, object, digest, collected, expected }
    }
}

fn owner_reference(owner: &Owner) -> Value {
    json!({
        "apiVersion": owner.kind().api.api_version,
        "kind": owner.kind().api.kind,
        "name": owner.key().name(),
        "uid": owner.uid(),
        "controller": true,
        "blockOwnerDeletion": true,
    })
}

/// The server stores `stringData` as `data`, so we would own no field whose change we could notice.
fn move_string_data(secret: &mut Value) {
    let Some(Value::Object(texts)) = secret.as_object_mut().and_then(|fields| fields.remove("stringData"))
    else {
        return;
    };
    for (key, text) in texts {
        secret["data"][key] =
            base64::engine::general_purpose::STANDARD.encode(text.as_str().unwrap_or_default()).into();
    }
}
