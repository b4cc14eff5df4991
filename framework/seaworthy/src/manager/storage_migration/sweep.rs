//! Writes each object of a kind as it is, which makes the API server store it in the storage version.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::api::{Api, DynamicObject, ListParams, Patch};
use serde_json::{Value, json};

use super::stored_kind;
use crate::api::{Error, Kind, ObjectKey, Result, Stop, decode};
use crate::cache::CachedClient;

const PAGE_SIZE: u32 = 100;
/// For an object that others keep writing.
const MAX_ATTEMPTS: usize = 5;
/// How many failures the event names. The log has all.
const NAMED_FAILURES: usize = 3;

pub(super) struct Sweep<'a> {
    client: &'a CachedClient,
    definition: &'a CustomResourceDefinition,
    kind: Kind,
}

/// Which objects are written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Writes {
    All,
    /// Those whose `managedFields` name a version that is not served.
    StaleManagers,
}

/// The objects that were stored anew.
#[derive(Default)]
pub(super) struct Stored {
    pub(super) count: usize,
    pub(super) first: Option<String>,
}

impl<'a> Sweep<'a> {
    pub(super) fn new(client: &'a CachedClient, definition: &'a CustomResourceDefinition) -> Self {
        Self {
            client,
            definition,
            kind: stored_kind(definition),
        }
    }

    /// An object that fails holds up no other.
    pub(super) async fn run(&self, writes: Writes) -> Result<Stored> {
        let mut stored = Stored::default();
        let mut failures = Vec::new();
        for (key, patch) in self.plan(writes).await? {
            self.client.fence.until_leading().await;
            match self.write(&key, patch).await {
                Ok(false) => {}
                Ok(true) => {
                    stored.count += 1;
                    stored.first.get_or_insert_with(|| self.kind.describe(&key));
                }
                Err(stop) => {
                    tracing::warn!("{stop}");
                    failures.push(stop.message);
                }
            }
        }
        if failures.is_empty() {
            return Ok(stored);
        }
        let count = failures.len();
        failures.truncate(NAMED_FAILURES);
        let message = format!("{count} of the objects failed: {}", failures.join("; "));
        Err(Stop::retry("ObjectsFailed", message))
    }

    /// All pages are read before any write, since a list expires within minutes.
    async fn plan(&self, writes: Writes) -> Result<Vec<(ObjectKey, Result<Value>)>, Error> {
        let api = Api::<DynamicObject>::all_with(self.client.kube.clone(), &self.kind.api);
        let mut params = ListParams::default().limit(PAGE_SIZE);
        let mut plan = Vec::new();
        loop {
            let page = api.list(&params).await.map_err(|error| Error::Request {
                verb: "list",
                object: self.kind.api.plural.clone(),
                error: Box::new(error),
            })?;
            for object in &page.items {
                if writes == Writes::All || self.renewed_managers(object).is_some() {
                    plan.push((self.key(object), self.patch_for(object)));
                }
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(plan);
            }
        }
    }

    /// Returns whether the object was stored anew.
    ///
    /// A conflict does not show that it has moved: the other write may have gone to an API server
    /// that still stores the old version.
    async fn write(&self, key: &ObjectKey, mut patch: Result<Value>) -> Result<bool> {
        for _ in 0..MAX_ATTEMPTS {
            let body = patch?;
            let before = body["metadata"]["resourceVersion"].clone();
            match self
                .client
                .patch(&self.kind, key, &Patch::Merge(body))
                .await
            {
                Ok(raw) => return Ok(before.as_str() != Some(&raw.version().to_string())),
                // An admission webhook can answer 404 too, so the object is looked for.
                Err(error) if error.is_conflict() || error.is_not_found() => {}
                Err(error) => return Err(error.into()),
            }
            let Some(raw) = self.client.fetch(&self.kind, key).await? else {
                return Ok(false);
            };
            patch = self.patch_for(&decode(&self.kind, &raw)?);
        }
        let message = format!("{} keeps changing", self.kind.describe(key));
        Err(Stop::retry("Conflict", message))
    }

    fn patch_for(&self, object: &DynamicObject) -> Result<Value> {
        // The API server does not validate what a write leaves as it is.
        let versions = self.definition.spec.versions.iter();
        let schema = versions
            .filter(|version| version.storage)
            .find_map(|version| version.schema.as_ref()?.open_api_v3_schema.as_ref());
        if let Some(field) = schema.and_then(|schema| missing_field(schema, &object.data, true)) {
            let name = self.kind.describe(&self.key(object));
            let version = &self.kind.api.version;
            let message = format!(
                "{name} lacks {}, which {version} requires",
                field.trim_start_matches('.')
            );
            return Err(Stop::retry("Invalid", message));
        }
        let mut metadata = json!({"resourceVersion": object.metadata.resource_version});
        if let Some(managers) = self.renewed_managers(object) {
            metadata["managedFields"] = json!(managers);
        }
        Ok(json!({"metadata": metadata}))
    }

    /// Its `managedFields` with the storage version in place of any that is not served, if there is
    /// one. Once that version is removed, such an entry makes every server-side apply fail.
    fn renewed_managers(&self, object: &DynamicObject) -> Option<Vec<ManagedFieldsEntry>> {
        let is_served = |entry: &ManagedFieldsEntry| {
            let name = entry
                .api_version
                .as_deref()
                .and_then(|both| both.rsplit('/').next());
            let mut versions = self.definition.spec.versions.iter();
            versions.any(|version| version.served && Some(version.name.as_str()) == name)
        };
        let entries = object.metadata.managed_fields.iter().flatten().cloned();
        let (mut kept, stale): (Vec<_>, Vec<_>) = entries.partition(is_served);
        if stale.is_empty() {
            return None;
        }
        for mut entry in stale {
            entry.api_version = Some(self.kind.api.api_version.clone());
            let is_same = |other: &ManagedFieldsEntry| {
                other.manager == entry.manager
                    && other.operation == entry.operation
                    && other.subresource == entry.subresource
                    && other.api_version == entry.api_version
            };
            if !kept.iter().any(is_same) {
                kept.push(entry);
            }
        }
        Some(kept)
    }

    fn key(&self, object: &DynamicObject) -> ObjectKey {
        let metadata = &object.metadata;
        ObjectKey::new(
            metadata.namespace.as_deref(),
            metadata.name.as_deref().unwrap_or_default(),
        )
    }
}

/// The path of a field that `schema` requires and `value` lacks.
fn missing_field(schema: &JSONSchemaProps, value: &Value, is_root: bool) -> Option<String> {
    if let (Value::Array(items), Some(JSONSchemaPropsOrArray::Schema(item))) =
        (value, &schema.items)
    {
        let within =
            |(index, value)| Some(format!("[{index}]{}", missing_field(item, value, false)?));
        return items.iter().enumerate().find_map(within);
    }
    let fields = value.as_object()?;
    // A `DynamicObject` keeps these apart from its data.
    let is_kept_apart = |name: &str| is_root && ["apiVersion", "kind", "metadata"].contains(&name);
    let mut required = schema.required.iter().flatten();
    if let Some(name) = required.find(|name| !fields.contains_key(*name) && !is_kept_apart(name)) {
        return Some(format!(".{name}"));
    }
    fields.iter().find_map(|(name, value)| {
        let property = schema.properties.as_ref().and_then(|all| all.get(name));
        let schema = match (property, &schema.additional_properties) {
            (Some(schema), _) => schema,
            (None, Some(JSONSchemaPropsOrBool::Schema(schema))) => schema,
            (None, _) => return None,
        };
        Some(format!(".{name}{}", missing_field(schema, value, false)?))
    })
}
