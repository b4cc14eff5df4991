//! Adds, removes and silences simulated nodes.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{
    core::v1::{Node, Pod},
    storage::v1::CSINode,
};
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use super::Admin;
use crate::{
    error::{ApiContext, Result, code, ignore_not_found},
    fault,
    kubelet::{node, storage},
};

const UNREADY_TAINTS: [&str; 2] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
];

/// A node to add.
#[derive(Clone, Debug)]
#[must_use]
pub struct NodeSpec {
    name: String,
    labels: BTreeMap<String, String>,
    taints: Vec<Value>,
    capacity: BTreeMap<String, String>,
    volume_limit: u16,
}

impl NodeSpec {
    /// A Linux amd64 node in us-east-2a, with 4 CPUs, 16Gi of memory, and room for 110 pods and 25
    /// volumes.
    pub fn new(name: impl Into<String>) -> Self {
        let name = name.into();
        let labels = [
            ("kubernetes.io/hostname", name.as_str()),
            ("kubernetes.io/os", "linux"),
            ("kubernetes.io/arch", "amd64"),
            (storage::ZONE, storage::DEFAULT_ZONE),
        ];
        let owned = |(key, value): (&str, &str)| (key.to_owned(), value.to_owned());
        let labels = labels.map(owned).into();
        let capacity = node::DEFAULT_CAPACITY.map(owned).into();
        Self {
            name,
            labels,
            taints: Vec::new(),
            capacity,
            volume_limit: 25,
        }
    }

    /// Sets a label.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Adds a taint. The effect is `NoSchedule`, `PreferNoSchedule` or `NoExecute`.
    pub fn taint(mut self, key: &str, value: &str, effect: &str) -> Self {
        self.taints
            .push(json!({"key": key, "value": value, "effect": effect}));
        self
    }

    /// Sets how much of a resource is allocatable, such as `("cpu", "8")` or `("nvidia.com/gpu",
    /// "1")`.
    pub fn resource(mut self, name: impl Into<String>, quantity: impl Into<String>) -> Self {
        self.capacity.insert(name.into(), quantity.into());
        self
    }

    /// Sets how many volumes can be attached.
    pub fn volume_limit(mut self, count: u16) -> Self {
        self.volume_limit = count;
        self
    }
}

impl Admin {
    /// Adds a node, and waits until pods can be scheduled on it.
    pub async fn add_node(&self, spec: NodeSpec) -> Result {
        self.create_node(&spec)
            .await
            .cannot(format!("add node {}", spec.name))?;
        self.wait_until_usable(&spec.name).await
    }

    /// Deletes a node and its pods at once, as if the machine had vanished and been cleaned up
    /// after.
    pub async fn remove_node(&self, name: &str) -> Result {
        let remove = async {
            let now = DeleteParams::default().grace_period(0);
            self.all::<Node>().delete(name, &now).await?;
            let on_node = ListParams::default().fields(&format!("spec.nodeName={name}"));
            for pod in self.all::<Pod>().list_metadata(&on_node).await? {
                let pods = self.api::<Pod>(&pod.namespace().unwrap_or_default());
                ignore_not_found(pods.delete(&pod.name_any(), &now).await)?;
            }
            ignore_not_found(self.all::<CSINode>().delete(name, &now).await)
        };
        remove.await.cannot(format!("remove node {name}"))
    }

    /// Cuts a node off: no heartbeat, no pod status, no finished deletion. Its processes run on.
    ///
    /// Kubernetes notices after the [grace period](crate::Builder::node_grace_period).
    pub async fn silence_node(&self, name: &str) -> Result {
        self.set_node_fault(name, Some(node::SILENT)).await
    }

    /// Ends a node's silence, and waits until pods can be scheduled on it.
    pub async fn resume_node(&self, name: &str) -> Result {
        self.set_node_fault(name, None).await?;
        self.wait_until_usable(name).await
    }

    /// Adds those of `node-1` to `node-COUNT` that are missing.
    pub(crate) async fn add_default_nodes(&self, count: usize) -> Result {
        let specs = (1..=count).map(|number| NodeSpec::new(format!("node-{number}")));
        self.add_missing_nodes(specs.collect()).await
    }

    pub(crate) async fn add_missing_nodes(&self, specs: Vec<NodeSpec>) -> Result {
        let add = |spec: NodeSpec| async move {
            match self.create_node(&spec).await {
                Err(error) if code(&error) == Some(409) => Ok(()),
                Err(error) => Err(error).cannot(format!("add node {}", spec.name)),
                Ok(()) => self.wait_until_usable(&spec.name).await,
            }
        };
        stream::iter(specs)
            .map(add)
            .buffer_unordered(32)
            .try_collect()
            .await
    }

    async fn create_node(&self, spec: &NodeSpec) -> kube::Result<()> {
        let node = json!({
            "metadata": {"name": spec.name, "labels": spec.labels, "annotations": {node::SIMULATED.0: node::SIMULATED.1}},
            "spec": {"taints": spec.taints},
            "status": {"capacity": spec.capacity, "allocatable": spec.capacity},
        });
        let node = serde_json::from_value(node).map_err(kube::Error::SerdeError)?;
        let node = self
            .all::<Node>()
            .create(&PostParams::default(), &node)
            .await?;
        let driver = json!({
            "name": storage::DRIVER, "nodeID": spec.name, "topologyKeys": [storage::ZONE],
            "allocatable": {"count": spec.volume_limit},
        });
        let csi_node = json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "CSINode",
            "metadata": {"name": spec.name, "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": spec.name, "uid": node.uid()}]},
            "spec": {"drivers": [driver]},
        });
        let params = PatchParams::apply(env!("CARGO_PKG_NAME")).force();
        self.all::<CSINode>()
            .patch(&spec.name, &params, &Patch::Apply(csi_node))
            .await
            .map(drop)
    }

    async fn wait_until_usable(&self, name: &str) -> Result {
        let usable = |node: &Node| {
            let mut taints = node
                .spec
                .iter()
                .flat_map(|spec| spec.taints.iter().flatten());
            node::ready(node).is_some_and(|ready| ready.status == "True")
                && !taints.any(|taint| UNREADY_TAINTS.contains(&&*taint.key))
        };
        self.wait_for(&self.all(), name, "to be Ready and untainted", usable)
            .await
            .map(drop)
    }

    async fn set_node_fault(&self, name: &str, fault: Option<&str>) -> Result {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {fault::ANNOTATION: fault}}}));
        self.all::<Node>()
            .patch(name, &PatchParams::default(), &patch)
            .await
            .map(drop)
            .cannot(format!("annotate node {name}"))
    }
}
