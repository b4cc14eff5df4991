//! One pass of the Store operator, with each variant's flaw.
//!
//! A Store has a ConfigMap, a generated password, a ConfigMap with a generated name and, if it has
//! an image, a StatefulSet. Its status has no conditions and no `observedGeneration`.

use std::time::Duration;

use seaworthy_testkit::kube::{
    Api, Error, Resource, ResourceExt, Result,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::{
    operator::Operator,
    variant::Variant::{self, *},
};

const FINALIZER: &str = "example.com/cleanup";
/// Where a Store is listed, by the variant that does that.
const REGISTRY: &str = "kube-public";

pub(crate) struct Pass<'a> {
    operator: &'a Operator,
    variant: Variant,
    store: &'a DynamicObject,
    name: String,
    namespace: String,
}

impl<'a> Pass<'a> {
    pub(crate) fn new(operator: &'a Operator, store: &'a DynamicObject) -> Self {
        Self {
            operator,
            variant: operator.variant,
            store,
            name: store.name_any(),
            namespace: store.namespace().unwrap(),
        }
    }

    pub(crate) async fn run(&self) -> Result<()> {
        let (spec, status) = (&self.store.data["spec"], &self.store.data["status"]);
        if self.variant == PanicsOnAValue && spec["level"] == "debug" {
            std::process::exit(101);
        }
        if matches!(self.variant, SoundWithFinalizer | DeletesClaimsByName)
            && self.store.finalizers().is_empty()
        {
            return self.set_finalizers(json!([FINALIZER])).await;
        }
        if self.variant == SoundWithFinalizer {
            let entry = json!({"metadata": {"name": self.entry(), "namespace": REGISTRY}, "data": {"spec": spec.to_string()}});
            self.apply("", "ConfigMap", entry).await?;
        }
        self.password().await?;
        self.identity().await?;

        let is_recorded = status["applied"] == *spec;
        let exists = self
            .api("", "ConfigMap")
            .get_opt(&self.name)
            .await?
            .is_some();
        if self.variant == RecordsBeforeActing && !is_recorded {
            self.record().await?;
        }
        if self.variant != RecordsBeforeActing || !is_recorded || !exists {
            self.settings(exists).await?;
        }
        if self.variant.has_pods() {
            self.members().await?;
        }
        if !is_recorded || self.variant == StampsEachPass {
            self.record().await?;
        }
        Ok(())
    }

    async fn record(&self) -> Result<()> {
        let status = json!({"applied": self.store.data["spec"], "updated": jiff::Timestamp::now()});
        let kind = &self.operator.kind;
        let patch = Patch::Apply(
            json!({"apiVersion": kind.api_version, "kind": kind.kind, "status": status}),
        );
        self.stores()
            .patch_status(&self.name, &PatchParams::apply("stores").force(), &patch)
            .await
            .map(drop)
    }

    async fn password(&self) -> Result<()> {
        let stored = self.api("", "Secret").get_opt(&self.name).await?;
        let is_new = self.variant == TrustsItsStatus && self.store.data["status"].is_null();
        if stored.is_some() && !is_new {
            return Ok(());
        }
        let password: String = std::iter::repeat_with(fastrand::alphanumeric)
            .take(20)
            .collect();
        let secret = json!({"metadata": self.metadata(&self.name, true), "stringData": {"password": password}});
        self.apply("", "Secret", secret).await
    }

    async fn identity(&self) -> Result<()> {
        let prefix = format!("{}-id-", self.name);
        let is_it = |map: &DynamicObject| {
            map.name_any().starts_with(&prefix) && map.namespace().as_ref() == Some(&self.namespace)
        };
        let cached = || {
            self.operator
                .config_maps
                .find(is_it)
                .map(|map| (*map).clone())
        };
        let api = self.api("", "ConfigMap");
        let found = match self.variant {
            TrustsItsCache => cached(),
            _ => api
                .list(&ListParams::default())
                .await?
                .into_iter()
                .find(is_it),
        };
        let mut metadata = self.metadata("", true);
        match found {
            Some(map) if json!(map.owner_references()) == metadata["ownerReferences"] => {}
            Some(map) => {
                let patch = Patch::Merge(
                    json!({"metadata": {"ownerReferences": metadata["ownerReferences"]}}),
                );
                api.patch(&map.name_any(), &PatchParams::default(), &patch)
                    .await?;
            }
            None => {
                metadata["generateName"] = prefix.clone().into();
                let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"id": fastrand::u64(..).to_string()}});
                api.create(&Default::default(), &serde_json::from_value(map).unwrap())
                    .await?;
                // Time enough for a cache that is not behind.
                if self.variant == TrustsItsCache {
                    tokio::time::sleep(Duration::from_millis(700)).await;
                }
            }
        }
        Ok(())
    }

    async fn settings(&self, exists: bool) -> Result<()> {
        let spec = &self.store.data["spec"];
        let mut data = spec["settings"].as_object().cloned().unwrap_or_default();
        data.insert(
            "level".into(),
            spec["level"].as_str().unwrap_or("info").into(),
        );
        let is_owned = !matches!(self.variant, CleansUpOnAnEvent | ForgetsAnOwner);
        let map = json!({"metadata": self.metadata(&self.name, is_owned), "data": data});
        if self.variant == NeverRemovesAKey && exists {
            let api = self.api("", "ConfigMap");
            api.patch(&self.name, &PatchParams::default(), &Patch::Merge(map))
                .await?;
        } else {
            self.apply("", "ConfigMap", map).await?;
        }
        let name = format!("{}-metrics", self.name);
        match spec["metrics"].as_bool() {
            Some(true) => {
                self.apply(
                    "",
                    "ConfigMap",
                    json!({"metadata": self.metadata(&name, true)}),
                )
                .await
            }
            _ if self.variant == NeverPrunes || !self.variant.has_metrics() => Ok(()),
            _ => self.delete("ConfigMap", &name).await,
        }
    }

    async fn members(&self) -> Result<()> {
        let spec = &self.store.data["spec"];
        let replicas = spec["replicas"].as_i64().unwrap_or(1);
        let pods = self.api("", "Pod").list(&ListParams::default()).await?;
        let lacks = |kind: &str| {
            let mut conditions = pods
                .iter()
                .filter_map(|pod| pod.data["status"]["conditions"].as_array())
                .flatten();
            conditions.any(|condition| condition["type"] == kind && condition["status"] == "False")
        };
        let exists = self
            .api("apps", "StatefulSet")
            .get_opt(&self.name)
            .await?
            .is_some();
        let waits = match self.variant {
            WaitsForHealthFirst => lacks("Ready"),
            WaitsForANodeInSilence => lacks("PodScheduled"),
            _ => false,
        };
        if waits && exists {
            return Ok(());
        }
        let labels = json!({"app": self.name});
        let claim = json!({"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
        let has_claims = matches!(self.variant, DeletesClaimsOnScaleDown | DeletesClaimsByName);
        let set = json!({"metadata": self.metadata(&self.name, true), "spec": {
            "replicas": replicas,
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "store", "image": spec["image"].as_str().unwrap_or("store:1")}]}},
            "volumeClaimTemplates": Vec::from_iter(has_claims.then_some(claim)),
        }});
        self.apply("apps", "StatefulSet", set).await?;
        if self.variant == DeletesClaimsOnScaleDown {
            self.delete_claim(replicas).await?;
        }
        Ok(())
    }

    pub(crate) async fn clean_up(&self) -> Result<()> {
        match self.variant {
            SoundWithFinalizer => {
                let api = Api::namespaced_with(
                    self.operator.client.clone(),
                    REGISTRY,
                    &resource("", "ConfigMap"),
                );
                delete(&api, &self.entry()).await?;
            }
            DeletesClaimsByName => self.delete_claim(0).await?,
            _ => {}
        }
        self.set_finalizers(json!([])).await
    }

    async fn set_finalizers(&self, finalizers: Value) -> Result<()> {
        let patch = json!({"metadata": {"uid": self.store.uid(), "finalizers": finalizers}});
        self.stores()
            .patch(&self.name, &PatchParams::default(), &Patch::Merge(patch))
            .await
            .map(drop)
    }

    fn entry(&self) -> String {
        format!("{}.{}", self.namespace, self.name)
    }

    fn metadata(&self, name: &str, is_owned: bool) -> Value {
        let owner = self
            .store
            .controller_owner_ref(&self.operator.kind)
            .filter(|_| is_owned);
        json!({"name": name, "labels": {"variant": self.variant.name()}, "ownerReferences": Vec::from_iter(owner)})
    }

    async fn apply(&self, group: &str, kind: &str, mut object: Value) -> Result<()> {
        let resource = resource(group, kind);
        object["apiVersion"] = resource.api_version.clone().into();
        object["kind"] = kind.into();
        let namespace = object["metadata"]["namespace"]
            .as_str()
            .unwrap_or(&self.namespace);
        let api = Api::<DynamicObject>::namespaced_with(
            self.operator.client.clone(),
            namespace,
            &resource,
        );
        let name = object["metadata"]["name"].as_str().unwrap();
        api.patch(
            name,
            &PatchParams::apply("stores").force(),
            &Patch::Apply(&object),
        )
        .await
        .map(drop)
    }

    async fn delete_claim(&self, ordinal: i64) -> Result<()> {
        self.delete(
            "PersistentVolumeClaim",
            &format!("data-{}-{ordinal}", self.name),
        )
        .await
    }

    pub(crate) async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        delete(&self.api("", kind), name).await
    }

    fn stores(&self) -> Api<DynamicObject> {
        Api::namespaced_with(
            self.operator.client.clone(),
            &self.namespace,
            &self.operator.kind,
        )
    }

    fn api(&self, group: &str, kind: &str) -> Api<DynamicObject> {
        Api::namespaced_with(
            self.operator.client.clone(),
            &self.namespace,
            &resource(group, kind),
        )
    }
}

async fn delete(api: &Api<DynamicObject>, name: &str) -> Result<()> {
    match api.delete(name, &Default::default()).await {
        Err(Error::Api(status)) if status.code == 404 => Ok(()),
        deleted => deleted.map(drop),
    }
}

pub(crate) fn resource(group: &str, kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind))
}
