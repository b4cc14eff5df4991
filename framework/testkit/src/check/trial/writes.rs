//! What a trial writes, as the resource's user would.

use std::collections::BTreeSet;

use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{Stop, Trial};
use crate::{
    admin::wait::poll,
    check::{
        input::edit::merge_patch,
        snapshot::{CLAIMS, PODS, Stored},
    },
    error::{Result, code, describe, ignore_not_found},
};

/// Controllers make objects again while their owners are being removed.
const WIPE_ROUNDS: usize = 4;

impl Trial<'_> {
    pub(super) async fn create(&mut self, spec: &Value) -> Result<(), Stop> {
        self.apply_companions(false).await?;
        let resource = Patch::Apply(self.operator.sample.with_spec(spec));
        self.write(
            spec,
            resource,
            PatchParams::apply("seaworthy-check").validation_strict(),
        )
        .await?;
        Ok(self.apply_companions(true).await?)
    }

    pub(super) async fn change(&mut self, spec: &Value) -> Result<(), Stop> {
        self.judge.has_history = true;
        let patch = Patch::Merge(json!({"spec": merge_patch(&self.spec, spec)}));
        self.write(spec, patch, PatchParams::default()).await
    }

    /// Returns the resource's version once it is marked for deletion, or else its last.
    pub(super) async fn request_deletion(&mut self) -> Result<String, Stop> {
        for companion in self
            .operator
            .sample
            .companions
            .iter()
            .filter(|companion| companion.is_managed)
        {
            self.admin.delete(&companion.object.to_string()).await?;
        }
        let (api, name) = (self.resources(), &self.operator.sample.name);
        let params = DeleteParams::background();
        let reply = self.send(|| api.delete(name, &params)).await?.left();
        let resource = reply.as_ref().or(self.snapshot.resource.as_ref());
        Ok(resource
            .and_then(ResourceExt::resource_version)
            .unwrap_or_default())
    }

    pub(super) async fn delete_object(&self, stored: &Stored) -> Result {
        let deleted = self
            .api_of(stored)
            .delete(stored.name(), &DeleteParams::background())
            .await;
        Ok(ignore_not_found(deleted)?)
    }

    pub(super) async fn apply_companions(&self, are_managed: bool) -> Result {
        let companions = self.operator.sample.companions.iter();
        for companion in companions.filter(|companion| companion.is_managed == are_managed) {
            self.admin.apply_object(&companion.object).await?;
        }
        Ok(())
    }

    pub(super) async fn clean_up(&mut self) -> Result {
        self.wipe().await?;
        match self.shortage.take() {
            Some(shortage) => shortage.remove(&self.admin).await,
            None => Ok(()),
        }
    }

    /// Removes the resource and all that is left of it, whatever the operator does.
    pub(super) async fn wipe(&mut self) -> Result {
        self.claims.clear();
        for _ in 0..WIPE_ROUNDS {
            self.look().await?;
            if self.snapshot.resource.is_some() {
                if let Err(Stop::Error(error)) = self.request_deletion().await {
                    return Err(error);
                }
                remove_finalizers(&self.resources(), &self.operator.sample.name).await?;
            } else if self.snapshot.objects.is_empty() {
                break;
            }
            for stored in &self.snapshot.objects {
                self.delete_object(stored).await?;
                let mut finalizers = stored.object.finalizers().iter();
                let is_of_kubernetes = [CLAIMS, PODS].contains(&&*stored.resource)
                    && finalizers.all(|finalizer| finalizer.contains("kubernetes.io/"));
                if !stored.object.finalizers().is_empty() && !is_of_kubernetes {
                    remove_finalizers(&self.api_of(stored), stored.name()).await?;
                }
            }
            let deleted: BTreeSet<_> = self
                .snapshot
                .objects
                .iter()
                .map(|stored| stored.uid().to_owned())
                .collect();
            let admin = self.admin.clone();
            let look = async || {
                self.look().await.map_err(|error| error.to_string())?;
                // A claim stays for as long as a pod uses it, even a new one.
                let objects = &self.snapshot.objects;
                let has_new = objects.iter().any(|stored| !stored.is_leaving());
                let left = objects
                    .iter()
                    .find(|stored| deleted.contains(stored.uid()) && !has_new);
                left.map_or(Ok(()), |stored| Err(stored.title()))
            };
            admin.wait_until("a trial's objects to go", look).await?;
        }
        Ok(())
    }

    async fn write(
        &mut self,
        spec: &Value,
        patch: Patch<Value>,
        params: PatchParams,
    ) -> Result<(), Stop> {
        let (api, name) = (self.resources(), &self.operator.sample.name);
        self.send(|| api.patch(name, &params, &patch)).await?;
        self.judge.remember(spec);
        self.spec = spec.clone();
        Ok(())
    }

    /// Sends again while the operator's webhook is away, and for that lets it come back.
    async fn send<T, F>(&mut self, request: impl Fn() -> F) -> Result<T, Stop>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let answer = || async {
            match request().await {
                Err(error) if code(&error).is_none_or(|code| code == 429 || code >= 500) => {
                    Err(describe(&error))
                }
                answer => Ok(answer.map_err(|error| Stop::Refused(describe(&error)))),
            }
        };
        if let Ok(answer) = answer().await {
            return answer;
        }
        self.end_stall();
        poll(
            "the API server to take a write of the resource",
            self.admin.timeout,
            answer,
        )
        .await?
    }
}

async fn remove_finalizers(api: &Api<DynamicObject>, name: &str) -> Result {
    let patch = Patch::Merge(json!({"metadata": {"finalizers": null}}));
    let remove = || async {
        ignore_not_found(api.patch(name, &PatchParams::default(), &patch).await)
            .map_err(|error| describe(&error))
    };
    poll(
        "finalizers to be removed",
        crate::cluster::DEFAULT_TIMEOUT,
        remove,
    )
    .await
}
