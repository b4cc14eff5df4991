//! What the parts of one process share, and the requests that they make. Every reply goes to the caches.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::PodSpec;
use kube::api::{Api, DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Discovery;
use crate::Error;
use crate::cache::{Caches, Raw};
use crate::diff::DryRun;
use crate::events::Events;
use crate::metrics::Metrics;
use crate::object::{Kind, ObjectKey};
use crate::operator::{Install, Term};

pub(crate) struct Hub {
    pub(crate) install: Install,
    /// The pod of each further process, by its name.
    pub(crate) pods: HashMap<String, PodSpec>,
    pub(crate) client: kube::Client,
    pub(crate) caches: Caches,
    pub(crate) discovery: Discovery,
    pub(crate) events: Events,
    pub(crate) metrics: Metrics,
    pub(crate) term: Term,
    /// Present under the `diff` command, whose client changes nothing.
    pub(crate) dry_run: Option<Arc<DryRun>>,
}

impl Hub {
    pub(crate) async fn fetch(&self, kind: &Kind, key: &ObjectKey) -> Result<Option<Raw>, Error> {
        match self.settle("get", kind, key, self.api(kind, key)?.get(key.name()).await) {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }

    pub(crate) async fn create(&self, kind: &Kind, key: &ObjectKey, object: &Value) -> Result<Raw, Error> {
        let params = PostParams { field_manager: Some(self.install.name.clone()), ..PostParams::default() };
        let reply = match Request::new(self.api(kind, key)?.resource_url())
            .create(&params, object.to_string().into())
        {
            Ok(request) => self.client.request(request).await,
            Err(error) => Err(kube::Error::BuildRequest(error)),
        };
        self.settle("create", kind, key, reply)
    }

    pub(crate) async fn patch(
        &self,
        kind: &Kind,
        key: &ObjectKey,
        patch: &Patch<Value>,
    ) -> Result<Raw, Error> {
        let verb = if matches!(patch, Patch::Apply(_)) { "apply" } else { "patch" };
        let reply = self.api(kind, key)?.patch(key.name(), &self.params(patch), patch).await;
        self.settle(verb, kind, key, reply)
    }

    pub(crate) async fn patch_status(
        &self,
        kind: &Kind,
        key: &ObjectKey,
        patch: &Patch<Value>,
    ) -> Result<Raw, Error> {
        let reply = self.api(kind, key)?.patch_status(key.name(), &self.params(patch), patch).await;
        self.settle("write the status of", kind, key, reply)
    }

    pub(crate) async fn delete(&self, kind: &Kind, key: &ObjectKey, uid: &str) -> Result<(), Error> {
        let this_one = Preconditions { uid: Some(uid.to_owned()), resource_version: None };
        // A Job's default is to orphan its pods.
        let params = DeleteParams::background().preconditions(this_one);
        match self.api(kind, key)?.delete(key.name(), &params).await.map(|reply| reply.left()) {
            Ok(Some(raw)) if raw.meta.deletion_timestamp.is_some() => self.caches.replied(kind, &raw),
            Ok(_) => self.caches.removed(kind, key, uid),
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {
                // A conflict is nearly always the precondition, but a namespace that is going gives one too.
                if status.code == 404 || status.message.contains("UID") {
                    self.caches.removed(kind, key, uid);
                }
            }
            Err(error) => return Err(failed("delete", kind, key, error)),
        }
        Ok(())
    }

    fn api(&self, kind: &Kind, key: &ObjectKey) -> Result<Api<Raw>, Error> {
        match (key.namespace(), kind.namespaced) {
            (Some(namespace), true) => Ok(Api::namespaced_with(self.client.clone(), namespace, &*kind.api)),
            (None, false) => Ok(Api::all_with(self.client.clone(), &*kind.api)),
            // The server would answer 404, which reads as "it does not exist".
            _ => Err(kind.misaddressed(key)),
        }
    }

    fn params(&self, patch: &Patch<Value>) -> PatchParams {
        let mut params = PatchParams::apply(&self.install.name);
        params.force = matches!(patch, Patch::Apply(_));
        params
    }

    fn settle(
        &self,
        verb: &'static str,
        kind: &Kind,
        key: &ObjectKey,
        reply: kube::Result<Raw>,
    ) -> Result<Raw, Error> {
        let raw = reply.map_err(|error| failed(verb, kind, key, error))?;
        self.caches.replied(kind, &raw);
        Ok(raw)
    }
}

fn failed(verb: &'static str, kind: &Kind, key: &ObjectKey, error: kube::Error) -> Error {
    Error::Request { verb, object: kind.describe(key).trim_end().to_owned(), error: Box::new(error) }
}

pub(crate) fn decode<T: DeserializeOwned>(kind: &Kind, raw: &Raw) -> Result<T, Error> {
    raw.decode().map_err(|problem| Error::Decode { object: kind.describe(&ObjectKey::of(raw)), problem })
}

/// `value` as JSON. A null means the same as an absent field to the API server, so only the top level keeps any.
pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Value, Error> {
    let mut json = serde_json::to_value(value)
        .map_err(|source| Error::Encode { object: std::any::type_name::<T>().to_owned(), source })?;
    json.as_object_mut().into_iter().flat_map(|fields| fields.values_mut()).for_each(drop_nulls);
    Ok(json)
}

pub(crate) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
