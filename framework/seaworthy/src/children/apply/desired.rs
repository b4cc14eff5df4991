//! A child as it is sent: what the author gave, with the marks and the owner reference.

use base64::Engine;
use serde_json::{Value, json};

use super::Options;
use super::skip::Digest;
use crate::api::marks::{
    APPLIED, CONFIG_DIGEST, DELETABLE, INHERITED, Inherited, MANAGED_BY, OWNER, OWNER_UID,
};
use crate::api::{Kind, ObjectKey, drop_nulls, text};
use crate::children::Owner;

/// A child with our marks, before it is known whether its pod template gets our label.
#[derive(Clone)]
pub(crate) struct Draft {
    pub(crate) key: ObjectKey,
    pub(crate) object: Value,
    /// Whether an owner reference reaches it.
    pub(crate) is_collected: bool,
    /// The resource version on which the author made the write depend.
    pub(crate) expected: Option<String>,
    /// Whether it has a pod template whose pods a gate may have to find.
    pub(crate) has_pods: bool,
    /// The digest of what the author gave, by which a repeat is told.
    pub(super) input: Option<Digest>,
    operator: String,
}

/// The body of an apply, with the digest that its `applied` annotation holds.
pub(crate) struct Desired {
    pub(crate) key: ObjectKey,
    pub(crate) object: Value,
    pub(crate) digest: String,
}

impl Draft {
    pub(crate) fn new(
        kind: &Kind,
        mut object: Value,
        owner: &Owner,
        default_namespace: &str,
        options: Options,
    ) -> Self {
        let given = |field: &str| {
            object["metadata"][field]
                .as_str()
                .filter(|text| !text.is_empty())
        };
        let key = owner.child_key(kind, given("namespace"), given("name"), default_namespace);
        let expected = given("resourceVersion").map(str::to_owned);

        // An object that was read from the cluster has more, none of which is ours to apply.
        let mut metadata = object["metadata"].as_object().cloned().unwrap_or_default();
        metadata.retain(|field, _| {
            ["labels", "annotations", "finalizers", "ownerReferences"].contains(&field.as_str())
        });
        let mut metadata = Value::Object(metadata);
        drop_nulls(&mut metadata);
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations
                .retain(|key, _| ![DELETABLE, INHERITED, CONFIG_DIGEST].contains(&key.as_str()));
        }
        metadata["name"] = key.name().into();
        if let Some(namespace) = key.namespace() {
            metadata["namespace"] = namespace.into();
        }
        mark(&mut metadata, kind, &key, owner, options.retain);
        metadata["annotations"][APPLIED] = "".into();
        if options.deletable {
            metadata["annotations"][DELETABLE] = "true".into();
        }
        object["metadata"] = metadata;

        if let Some(fields) = object.as_object_mut() {
            fields.retain(|name, field| name != "status" && !field.is_null());
        }
        let name = (kind.api.group.as_str(), kind.api.kind.as_str());
        if name == ("", "Secret") {
            move_string_data(&mut object);
        }
        let has_pods = matches!(
            name,
            ("apps", _) | ("", "ReplicationController") | ("batch", "Job")
        ) && object["spec"]["template"].is_object();
        let is_collected = owner.can_be_referenced_by(&key) && !options.retain;
        Self {
            key,
            object,
            is_collected,
            expected,
            has_pods,
            input: None,
            operator: owner.operator().to_owned(),
        }
    }

    /// Whether the pod template of `workload` has our label.
    pub(crate) fn labels_pods_of(&self, workload: &Value) -> bool {
        workload["spec"]["template"]["metadata"]["labels"][MANAGED_BY] == *self.operator
    }

    pub(crate) fn template_digest(&self) -> String {
        let mut template = self.object["spec"]["template"].clone();
        template.sort_all_objects();
        text::digest(template.to_string())
    }

    /// Its pod template gets our label, unless that is `inherited`.
    pub(crate) fn finish(&self, inherited: Option<&Inherited>) -> Desired {
        let mut object = self.object.clone();
        match inherited {
            Some(inherited) => {
                object["metadata"]["annotations"][INHERITED] = json!(inherited).to_string().into()
            }
            None if self.has_pods => {
                object["spec"]["template"]["metadata"]["labels"][MANAGED_BY] =
                    self.operator.as_str().into();
            }
            None => {}
        }
        object.sort_all_objects();
        let digest = text::digest(object.to_string());
        object["metadata"]["annotations"][APPLIED] = digest.as_str().into();
        Desired {
            key: self.key.clone(),
            object,
            digest,
        }
    }
}

/// Adds to `metadata` what makes the object with this key a child of `owner`.
pub(super) fn mark(
    metadata: &mut Value,
    kind: &Kind,
    key: &ObjectKey,
    owner: &Owner,
    retained: bool,
) {
    let mut mark = json!(owner.mark_for(kind, key, retained));
    mark.sort_all_objects();
    metadata["labels"][MANAGED_BY] = owner.operator().into();
    metadata["annotations"][OWNER] = mark.to_string().into();
    metadata["annotations"][OWNER_UID] = owner.uid().into();
    if owner.can_be_referenced_by(key) {
        let mut references = metadata["ownerReferences"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        references.retain(|reference| reference["uid"] != owner.uid());
        if !retained {
            references.push(owner_reference(owner));
        }
        if !references.is_empty() || !metadata["ownerReferences"].is_null() {
            metadata["ownerReferences"] = references.into();
        }
    }
}

pub(crate) fn owner_reference(owner: &Owner) -> Value {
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
pub(crate) fn move_string_data(secret: &mut Value) {
    let Some(Value::Object(texts)) = secret
        .as_object_mut()
        .and_then(|fields| fields.remove("stringData"))
    else {
        return;
    };
    for (key, text) in texts {
        secret["data"][key] = base64::engine::general_purpose::STANDARD
            .encode(text.as_str().unwrap_or_default())
            .into();
    }
}
