//! Requests to the API server, for objects that are not applied as children.

use kube::api::{Patch, PropagationPolicy};
use serde_json::Value;

use super::Cluster;
use crate::api::{Error, Kind, Object, ObjectKey, decode, encode_object};

impl Cluster {
    /// Reads an object from the API server, past the caches.
    pub async fn fetch<K: Object>(&self, key: impl Into<ObjectKey>) -> Result<Option<K>, Error> {
        let kind = Kind::of::<K>();
        let key = key.into();
        let Some(raw) = self.reader.client.fetch(&kind, &key).await? else {
            self.note_not_found(&kind, key);
            return Ok(None);
        };
        decode(&kind, &raw).map(Some)
    }

    /// Creates an object that the framework neither repairs nor prunes. `generateName` works.
    ///
    /// After a timeout or a 5xx the object may exist all the same, so the request is not sent again.
    pub async fn create<K: Object>(&self, object: &K) -> Result<K, Error> {
        let kind = Kind::of::<K>();
        let key = ObjectKey::of(object);
        self.prepare_write(&kind, &key).await?;
        decode(
            &kind,
            &self
                .reader
                .client
                .create(&kind, &key, &encode_object(object)?)
                .await?,
        )
    }

    /// Patches an object. Put `metadata.resourceVersion` in the patch to make it conditional.
    ///
    /// The request is always sent, so look first whether it would change anything.
    pub async fn patch<K: Object>(
        &self,
        key: impl Into<ObjectKey>,
        patch: Patch<Value>,
    ) -> Result<K, Error> {
        let kind = Kind::of::<K>();
        let key = key.into();
        self.prepare_write(&kind, &key).await?;
        decode(&kind, &self.reader.client.patch(&kind, &key, &patch).await?)
    }

    /// As [`Cluster::patch`], on the status of an object other than the one that is being reconciled.
    pub async fn patch_status<K: Object>(
        &self,
        key: impl Into<ObjectKey>,
        patch: Patch<Value>,
    ) -> Result<K, Error> {
        let kind = Kind::of::<K>();
        let key = key.into();
        self.prepare_write(&kind, &key).await?;
        decode(
            &kind,
            &self.reader.client.patch_status(&kind, &key, &patch).await?,
        )
    }

    /// Deletes the object with this key and UID. It is no error if it is gone, or was replaced by another.
    pub async fn delete<K: Object>(
        &self,
        key: impl Into<ObjectKey>,
        uid: &str,
    ) -> Result<(), Error> {
        let kind = Kind::of::<K>();
        let key = key.into();
        if let Some(pass) = self.pass.as_ref().filter(|pass| pass.owns(&kind)) {
            let why = "the reconciler asked for it";
            return pass
                .delete_child(&kind, &key, uid, PropagationPolicy::Background, why)
                .await;
        }
        self.prepare_write(&kind, &key).await?;
        self.reader
            .client
            .delete(&kind, &key, uid, PropagationPolicy::Background)
            .await
            .map(drop)
    }

    async fn prepare_write(&self, kind: &Kind, key: &ObjectKey) -> Result<(), Error> {
        self.confirm_reads().await;
        self.reader.require_writable(kind, key)
    }
}
