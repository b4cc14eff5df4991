//! The sample Database in one namespace, and what the tests do to it. They stand in for its members,
//! which label their own pods.

use std::collections::BTreeMap;
use std::ops::Deref;

use seaworthy::k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret};
use seaworthy::kube::api::{DynamicObject, Patch};
use seaworthy::kube::{Api, ResourceExt};
use seaworthy::serde_json::{Value, json};
use seaworthy_testkit::{Admin, Cluster};

pub(crate) const SAMPLE: &str = include_str!("../../sample.yaml");
pub(crate) const BACKUP: &str = include_str!("../../backup.yaml");
const MEMBERS: &str = "examples.seaworthy.dev/database=ledger";

pub(crate) type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub(crate) struct Ledger {
    admin: Admin,
    pub(crate) databases: Api<DynamicObject>,
    pub(crate) backups: Api<DynamicObject>,
    pub(crate) pods: Api<Pod>,
}

impl Ledger {
    pub(crate) async fn in_namespace(cluster: &Cluster, namespace: &str) -> Outcome<Self> {
        let api = |kind| cluster.dynamic("examples.seaworthy.dev/v1", kind, Some(namespace));
        Ok(Self {
            admin: cluster.in_namespace(namespace).await?,
            databases: api("Database").await?,
            backups: api("Backup").await?,
            pods: cluster.api(namespace),
        })
    }

    pub(crate) async fn change(&self, spec: Value) -> Outcome {
        let patch = Patch::Merge(json!({"spec": spec}));
        self.databases
            .patch("ledger", &Default::default(), &patch)
            .await?;
        Ok(())
    }

    pub(crate) async fn give_role(&self, pod: &str, role: Option<&str>) -> Outcome {
        let patch = Patch::Merge(json!({"metadata": {"labels": {"role": role}}}));
        self.pods.patch(pod, &Default::default(), &patch).await?;
        Ok(())
    }

    /// Waits until the Ready condition of the present spec has `reason`, and returns its message.
    pub(crate) async fn expect(&self, reason: &str) -> Outcome<String> {
        let holds = |db: &DynamicObject| {
            let ready = ready_condition(db);
            ready["reason"] == reason
                && ready["observedGeneration"] == json!(db.metadata.generation)
        };
        let db = self
            .wait_for(&self.databases, "ledger", reason, holds)
            .await?;
        Ok(ready_condition(&db)["message"].to_string())
    }

    pub(crate) async fn expect_primary(&self, pod: &str) -> Outcome {
        let holds = |db: &DynamicObject| db.data["status"]["primary"] == pod;
        self.wait_for(&self.databases, "ledger", pod, holds).await?;
        Ok(())
    }

    /// Waits until the members have these images, by ordinal.
    pub(crate) async fn expect_images(&self, images: &[&str]) -> Outcome {
        let image = |pod: &Pod| json!(pod)["spec"]["containers"][0]["image"].clone();
        let holds = |pods: &[Pod]| pods.iter().map(image).eq(images.iter().copied());
        self.wait_for_list(&self.pods, MEMBERS, &images.join(", "), holds)
            .await?;
        Ok(())
    }

    /// Waits until there are three claims, all of this size.
    pub(crate) async fn expect_volumes(&self, size: &str) -> Outcome {
        let has_size = |claim| json!(claim)["status"]["capacity"]["storage"] == size;
        let holds = |claims: &[PersistentVolumeClaim]| {
            claims.len() == 3 && claims.iter().cloned().all(has_size)
        };
        self.wait_for_list(&self.api(self.namespace()), "", size, holds)
            .await?;
        Ok(())
    }

    /// The UID of each pod and claim.
    pub(crate) async fn identities(&self) -> Outcome<BTreeMap<String, Option<String>>> {
        let claims = self.api::<PersistentVolumeClaim>(self.namespace());
        let claims = claims.list(&Default::default()).await?.into_iter();
        let pods = self.pods.list(&Default::default()).await?.into_iter();
        let claims = claims.map(|claim| (claim.name_any(), claim.uid()));
        Ok(claims
            .chain(pods.map(|pod| (pod.name_any(), pod.uid())))
            .collect())
    }

    pub(crate) async fn password(&self) -> Outcome<Vec<u8>> {
        let secrets = self.api::<Secret>(self.namespace());
        let data = secrets.get("ledger-password").await?.data.unwrap();
        Ok(data["PASSWORD"].0.clone())
    }

    /// The objects here on which the operator has used `verb`, in order.
    pub(crate) async fn written(&self, verb: &str, resource: &str) -> Outcome<Vec<String>> {
        let mut writes = self.writes_by("database").await?;
        writes.retain(|write| {
            write.namespace == self.namespace() && write.verb == verb && write.resource == resource
        });
        Ok(writes.into_iter().map(|write| write.name).collect())
    }
}

impl Deref for Ledger {
    type Target = Admin;

    fn deref(&self) -> &Admin {
        &self.admin
    }
}

fn ready_condition(db: &DynamicObject) -> &Value {
    let mut conditions = db.data["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions
        .find(|condition| condition["type"] == "Ready")
        .unwrap_or(&Value::Null)
}
