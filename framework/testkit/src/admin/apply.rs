//! Applies and deletes manifests.

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams},
    core::GroupVersion,
    discovery::{self, Scope},
};
use seaworthy_manifest::Object;
use serde::Serialize;
use serde_json::Value;

use super::Admin;
use crate::error::{ApiContext, Error, Result, ignore_not_found};

const MANAGER: &str = "seaworthy-testkit";

impl Admin {
    /// Applies each object of a YAML or JSON text in order, server-side, taking over fields that
    /// others set.
    ///
    /// Objects without a namespace go to [`namespace`](Self::namespace). It waits until a CRD is
    /// served and until a new namespace admits pods, so one text can hold those and their users. An
    /// unknown field is an error.
    pub async fn apply(&self, manifests: &str) -> Result {
        self.apply_all(&read("manifest", manifests)?).await
    }

    /// Applies one object, typed or from `json!`, as [`apply`](Self::apply) does.
    pub async fn apply_object(&self, object: &impl Serialize) -> Result {
        let text = serde_json::to_string(object)
            .map_err(|error| Error::Invalid(format!("cannot apply an object: {error}")))?;
        self.apply(&text).await
    }

    /// Asks for the deletion of each object of a text, last first. One that does not exist is no
    /// error.
    pub async fn delete(&self, manifests: &str) -> Result {
        for object in read("manifest", manifests)?.iter().rev() {
            let api = self.api_of(object).await?;
            let deleted = api.delete(object.name(), &DeleteParams::background()).await;
            ignore_not_found(deleted).cannot(format!("delete {object}"))?;
        }
        Ok(())
    }

    /// Waits until each object of a text has the condition `Ready`, for its present generation.
    pub async fn wait_ready(&self, manifests: &str) -> Result {
        for object in read("manifest", manifests)? {
            self.wait_for_condition(&self.api_of(&object).await?, object.name(), "Ready", "True")
                .await?;
        }
        Ok(())
    }

    /// The objects of a kind that has no Rust type, in one namespace or in all.
    pub async fn dynamic(
        &self,
        api_version: &str,
        kind: &str,
        namespace: Option<&str>,
    ) -> Result<Api<DynamicObject>> {
        let version: GroupVersion = api_version
            .parse()
            .map_err(|error| Error::Invalid(format!("{error}")))?;
        let found = discovery::pinned_kind(&self.client, &version.with_kind(kind)).await;
        let (resource, capabilities) =
            found.cannot(format!("find the kind {kind:?} in {api_version:?}"))?;
        Ok(match namespace {
            Some(namespace) if capabilities.scope == Scope::Namespaced => {
                Api::namespaced_with(self.client(), namespace, &resource)
            }
            _ => Api::all_with(self.client(), &resource),
        })
    }

    pub(crate) async fn apply_all(&self, objects: &[Object]) -> Result {
        let params = PatchParams::apply(MANAGER).force().validation_strict();
        for object in objects {
            let patch = Patch::Apply(object.decode::<Value>().map_err(invalid)?);
            let api = self.api_of(object).await?;
            let applied = api
                .patch(object.name(), &params, &patch)
                .await
                .cannot(format!("apply {object}"))?;
            match (object.group(), object.kind()) {
                ("apiextensions.k8s.io", "CustomResourceDefinition") => {
                    self.wait_until_served(&api, &applied).await?
                }
                ("", "Namespace") if applied.metadata.deletion_timestamp.is_none() => {
                    let accounts = self.api::<ServiceAccount>(object.name());
                    self.wait_for(&accounts, "default", "to exist", |_| true)
                        .await?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn api_of(&self, object: &Object) -> Result<Api<DynamicObject>> {
        if object.name().is_empty() {
            return Err(invalid(object.error("metadata.name", "is missing")));
        }
        let namespace = object.namespace().unwrap_or(self.namespace());
        self.dynamic(object.api_version(), object.kind(), Some(namespace))
            .await
    }

    /// Discovery lags behind the Established condition.
    async fn wait_until_served(
        &self,
        definitions: &Api<DynamicObject>,
        definition: &DynamicObject,
    ) -> Result {
        self.wait_for_condition(definitions, &definition.name_any(), "Established", "True")
            .await?;
        let spec = &definition.data["spec"];
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let versions = spec["versions"].as_array().into_iter().flatten();
        for version in versions.filter(|version| version["served"] == true) {
            let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
            let kind = text(&spec["names"]["kind"]);
            let served = || async {
                self.dynamic(&api_version, &kind, None)
                    .await
                    .map_err(|error| error.to_string())
            };
            super::wait::poll(&format!("{kind} to be served"), self.timeout, served).await?;
        }
        Ok(())
    }
}

pub(crate) fn read(name: &str, text: &str) -> Result<Vec<Object>> {
    seaworthy_manifest::read_str(name, text).map_err(invalid)
}

pub(crate) fn invalid(error: seaworthy_manifest::Error) -> Error {
    Error::Invalid(error.to_string())
}
