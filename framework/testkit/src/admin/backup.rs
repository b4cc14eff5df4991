//! Backs up a namespace and restores it, as Velero does.

use std::collections::BTreeSet;

use kube::{
    Api, Discovery, ResourceExt,
    api::{DynamicObject, Patch, PatchParams, PostParams},
    core::TypeMeta,
    discovery::{Scope, verbs},
};
use serde_json::{Value, json};

use super::{Admin, apply::read, audit::slashed};
use crate::error::{ApiContext, Error, Result, code, ignore_not_found};

/// Velero restores these kinds first, in this order, and the others by their names.
const RESTORE_ORDER: [&str; 8] = [
    "PersistentVolumeClaim",
    "ServiceAccount",
    "Secret",
    "ConfigMap",
    "LimitRange",
    "Pod",
    "ReplicaSet",
    "Service",
];

/// Objects as the API server stored them, with their UIDs, `managedFields` and status.
#[derive(Clone, Debug)]
pub struct Backup {
    objects: Vec<DynamicObject>,
}

impl Backup {
    /// Reads what `kubectl get -o yaml --show-managed-fields` printed, or the same as JSON.
    pub fn read(text: &str) -> Result<Self> {
        let objects = read("backup", text)?
            .into_iter()
            .map(|object| object.decode());
        let objects = objects
            .collect::<Result<_, _>>()
            .map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(Self { objects })
    }

    pub(crate) fn of(objects: Vec<DynamicObject>) -> Self {
        Self { objects }
    }

    /// All that it holds.
    pub fn objects(&self) -> &[DynamicObject] {
        &self.objects
    }

    /// The objects of the kinds that `keep` accepts, for a restore in parts or in another order.
    #[must_use]
    pub fn kinds(&self, keep: impl Fn(&str) -> bool) -> Self {
        let mut objects = self.objects.clone();
        objects.retain(|object| keep(kind(object)));
        Self { objects }
    }

    /// The same objects in another namespace, as with Velero's `--namespace-mappings`.
    #[must_use]
    pub fn moved_to(&self, namespace: &str) -> Self {
        let mut objects = self.objects.clone();
        for object in &mut objects {
            if let Some(own) = &mut object.metadata.namespace {
                namespace.clone_into(own);
            }
        }
        Self { objects }
    }
}

impl Admin {
    /// Reads every object of a namespace, except events and what is being deleted.
    pub async fn backup(&self, namespace: &str) -> Result<Backup> {
        let discovery = Discovery::new(self.client())
            .run_aggregated()
            .await
            .cannot("discover the kinds")?;
        let mut objects = Vec::new();
        let groups = discovery.groups();
        for (resource, capabilities) in groups.flat_map(|group| group.recommended_resources()) {
            let is_stored = capabilities.supports_operation(verbs::LIST)
                && capabilities.supports_operation(verbs::CREATE);
            if capabilities.scope != Scope::Namespaced || !is_stored || resource.kind == "Event" {
                continue;
            }
            let api = Api::<DynamicObject>::namespaced_with(self.client(), namespace, &resource);
            let listed = match api.list(&Default::default()).await {
                // Its definition has just been deleted.
                Err(error) if code(&error) == Some(404) => continue,
                listed => listed.cannot(format!("list the {} of {namespace}", resource.plural))?,
            };
            let types = Some(TypeMeta {
                api_version: resource.api_version,
                kind: resource.kind,
            });
            let staying = listed
                .into_iter()
                .filter(|object| object.metadata.deletion_timestamp.is_none());
            objects.extend(staying.map(|object| DynamicObject {
                types: types.clone(),
                ..object
            }));
        }
        Ok(Backup { objects })
    }

    /// Restores a backup in Velero's order, and creates its namespaces if need be.
    ///
    /// Each object is created without its UID, owner references and status, and then gets its
    /// `managedFields` back. One that exists is left as it is. A pod is scheduled anew, a Service
    /// gets a new address, and a claim a new volume. Pods and Jobs that had ended are left out.
    pub async fn restore(&self, backup: &Backup) -> Result {
        let namespaces: BTreeSet<_> = backup
            .objects
            .iter()
            .filter_map(ResourceExt::namespace)
            .collect();
        for namespace in namespaces {
            self.in_namespace(&namespace).await?;
        }
        let mut objects: Vec<_> = backup
            .objects
            .iter()
            .filter(|object| !has_ended(object))
            .collect();
        objects.sort_by_key(|object| {
            let rank = RESTORE_ORDER
                .iter()
                .position(|first| *first == kind(object));
            (rank.unwrap_or(RESTORE_ORDER.len()), kind(object))
        });
        for stored in objects {
            let api = self.api_for(stored).await?;
            let params = PostParams {
                dry_run: false,
                field_manager: Some("velero-server".into()),
            };
            match api.create(&params, &restored(stored)).await {
                Err(error) if code(&error) == Some(409) => continue,
                created => created.cannot(format!("restore {}", title(stored)))?,
            };
            restore_managed_fields(&api, stored).await?;
        }
        Ok(())
    }

    pub(crate) async fn api_for(&self, object: &DynamicObject) -> Result<Api<DynamicObject>> {
        let api_version = object.types.as_ref().map_or("", |types| &types.api_version);
        let namespace = object.metadata.namespace.as_deref();
        self.dynamic(api_version, kind(object), namespace).await
    }
}

/// A creation makes its sender the manager of every field, so the recorded managers need a write of
/// their own.
pub(crate) async fn restore_managed_fields(
    api: &Api<DynamicObject>,
    stored: &DynamicObject,
) -> Result {
    let patch =
        Patch::Merge(json!({"metadata": {"managedFields": stored.metadata.managed_fields}}));
    let name = stored.name_any();
    let patched = api.patch(&name, &PatchParams::default(), &patch).await;
    // A controller may have deleted it already.
    ignore_not_found(patched).cannot(format!("restore the managedFields of {}", title(stored)))
}

/// The object without what the API server assigns.
pub(crate) fn without_server_fields(stored: &DynamicObject) -> DynamicObject {
    let mut object = stored.clone();
    let metadata = &mut object.metadata;
    metadata.uid = None;
    metadata.resource_version = None;
    metadata.generation = None;
    metadata.creation_timestamp = None;
    if kind(stored) == "Service" && stored.data["spec"]["clusterIP"] != "None" {
        let assigned = ["clusterIP", "clusterIPs", "healthCheckNodePort"];
        remove(&mut object.data, "/spec", &assigned);
        let ports = object.data["spec"]["ports"].as_array_mut();
        for port in ports.into_iter().flatten() {
            remove(port, "", &["nodePort"]);
        }
    }
    if kind(stored) == "Pod" {
        unmerge_label_keys(&mut object.data["spec"]);
    }
    object
}

/// The API server adds a pod's `matchLabelKeys` to the selector beside them, and refuses a pod that
/// has both.
fn unmerge_label_keys(value: &mut Value) {
    let lists = ["matchLabelKeys", "mismatchLabelKeys"]
        .iter()
        .filter_map(|list| value[list].as_array());
    let keys: Vec<Value> = lists.flatten().cloned().collect();
    if let Some(Value::Array(expressions)) = value.pointer_mut("/labelSelector/matchExpressions") {
        expressions.retain(|expression| !keys.contains(&expression["key"]));
    }
    match value {
        Value::Object(fields) => fields.values_mut().for_each(unmerge_label_keys),
        Value::Array(items) => items.iter_mut().for_each(unmerge_label_keys),
        _ => {}
    }
}

pub(crate) fn kind(object: &DynamicObject) -> &str {
    object.types.as_ref().map_or("", |types| &types.kind)
}

pub(crate) fn title(object: &DynamicObject) -> String {
    let namespace = object.namespace().unwrap_or_default();
    let name = slashed(&namespace, &object.name_any());
    format!("{} {name}", kind(object))
}

fn restored(stored: &DynamicObject) -> DynamicObject {
    let mut object = without_server_fields(stored);
    object.metadata.owner_references = None;
    object.metadata.generate_name = None;
    for label in ["velero.io/backup-name", "velero.io/restore-name"] {
        object
            .labels_mut()
            .insert(label.into(), "seaworthy-testkit".into());
    }
    remove(&mut object.data, "", &["status"]);
    match kind(stored) {
        "Pod" => remove(&mut object.data, "/spec", &["nodeName", "priority"]),
        "PersistentVolumeClaim" => {
            remove(&mut object.data, "/spec", &["volumeName"]);
            let of_binding = [
                "pv.kubernetes.io/",
                "volume.kubernetes.io/",
                "volume.beta.kubernetes.io/",
            ];
            object
                .annotations_mut()
                .retain(|key, _| !of_binding.iter().any(|prefix| key.starts_with(prefix)));
        }
        "Job" => {
            let of_uid = ["controller-uid", "batch.kubernetes.io/controller-uid"];
            remove(&mut object.data, "/spec/selector/matchLabels", &of_uid);
            remove(&mut object.data, "/spec/template/metadata/labels", &of_uid);
        }
        _ => {}
    }
    object
}

fn has_ended(object: &DynamicObject) -> bool {
    let status = &object.data["status"];
    match kind(object) {
        "Pod" => status["phase"] == "Succeeded" || status["phase"] == "Failed",
        "Job" => !status["completionTime"].is_null(),
        _ => false,
    }
}

fn remove(value: &mut Value, pointer: &str, names: &[&str]) {
    if let Some(Value::Object(fields)) = value.pointer_mut(pointer) {
        fields.retain(|name, _| !names.contains(&name.as_str()));
    }
}
