//! The check's nodes, and a shortage of them for some namespaces only.
//!
//! One pod has an anti-affinity for all pods of the namespaces with a label. While a namespace has
//! that label, its new pods fit only on spare nodes, which have room for one each. Other trials go
//! on meanwhile.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::sync::OwnedMutexGuard;

use super::input::values::MAX_COUNT;
use crate::{
    Admin, Cluster, NodeSpec,
    error::{Result, ignore_not_found},
};

const POOL: &str = "check.seaworthy.dev/pool";
const SHUT_OUT: &str = "check.seaworthy.dev/shut-out";
const SPARE: &str = "check.seaworthy.dev/spare";
const AMPLE: u16 = 5000;

/// Adds the nodes and the pod, unless the cluster has them.
pub(super) async fn prepare(admin: &Admin) -> Result {
    let nodes = (1..=MAX_COUNT).map(|number| node(format!("check-node-{number}"), AMPLE));
    admin.add_missing_nodes(nodes.collect()).await?;
    for node in admin
        .all::<Node>()
        .list_metadata(&Default::default())
        .await?
    {
        if ![POOL, SPARE]
            .iter()
            .any(|label| node.labels().contains_key(*label))
        {
            join_pool(admin, &node.name_any()).await?;
        }
    }
    let term = json!({
        "topologyKey": POOL,
        "labelSelector": {},
        "namespaceSelector": {"matchLabels": {SHUT_OUT: "true"}},
    });
    let admin = admin.in_namespace("check-system").await?;
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "shortage"},
        "spec": {
            "containers": [{"name": "pause", "image": "pause:1"}],
            "nodeSelector": {POOL: "all"},
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
        },
    });
    admin.apply_object(&pod).await?;
    let pods = admin.api::<Pod>(admin.namespace());
    admin
        .wait_for_condition(&pods, "shortage", "PodScheduled", "True")
        .await
        .map(drop)
}

/// A cluster that has room for one pod fewer than ran in it.
pub(super) struct Shortage {
    trial: String,
    namespace: String,
    /// The UIDs of the pods that ran. The room of each but the first to go comes back.
    pods: BTreeSet<String>,
    spares: Vec<String>,
    /// Until it ends. The pods of two shortages would take each other's spare nodes.
    turn: Option<OwnedMutexGuard<()>>,
}

impl Shortage {
    pub(super) async fn begin(
        cluster: &Cluster,
        trial: String,
        namespace: &str,
        pods: BTreeSet<String>,
    ) -> Result<Self> {
        let mut shortage = Self {
            trial,
            namespace: namespace.into(),
            pods,
            spares: Vec::new(),
            turn: Some(cluster.shortage.clone().lock_owned().await),
        };
        shortage.shut_out(cluster, json!("true")).await?;
        // The scheduler tries a pod again for a new node only if some node was too full for it.
        shortage.add_spare(cluster, 0).await?;
        Ok(shortage)
    }

    /// Gives back the room of the pods that have gone.
    pub(super) async fn follow(&mut self, admin: &Admin, present: &BTreeSet<String>) -> Result {
        while self.turn.is_some() && self.spares.len() < self.pods.difference(present).count() {
            self.add_spare(admin, 1).await?;
        }
        Ok(())
    }

    pub(super) async fn end(&mut self, admin: &Admin) -> Result {
        self.shut_out(admin, Value::Null).await?;
        self.add_spare(admin, 1).await?;
        for name in &self.spares {
            join_pool(admin, name).await?;
        }
        self.turn = None;
        Ok(())
    }

    pub(super) async fn remove(self, admin: &Admin) -> Result {
        self.shut_out(admin, Value::Null).await?;
        for name in &self.spares {
            admin.remove_node(name).await?;
        }
        Ok(())
    }

    async fn shut_out(&self, admin: &Admin, value: Value) -> Result {
        let namespaces = admin.all::<Namespace>();
        let patched = namespaces
            .patch(
                &self.namespace,
                &PatchParams::default(),
                &label(SHUT_OUT, value),
            )
            .await;
        Ok(ignore_not_found(patched)?)
    }

    async fn add_spare(&mut self, admin: &Admin, pods: u16) -> Result {
        let name = format!("{}-spare-{}", self.trial, self.spares.len());
        self.spares.push(name.clone());
        let spare = node(name, pods).label(SPARE, "true");
        admin
            .add_node(spare.taint(SPARE, "true", "PreferNoSchedule"))
            .await
    }
}

async fn join_pool(admin: &Admin, node: &str) -> Result {
    let patch = label(POOL, json!("all"));
    admin
        .all::<Node>()
        .patch(node, &PatchParams::default(), &patch)
        .await?;
    Ok(())
}

fn node(name: String, pods: u16) -> NodeSpec {
    NodeSpec::new(name)
        .resource("cpu", "10000")
        .resource("memory", "100Ti")
        .resource("pods", pods.to_string())
        .volume_limit(AMPLE)
}

fn label(key: &str, value: Value) -> Patch<Value> {
    Patch::Merge(json!({"metadata": {"labels": {key: value}}}))
}
