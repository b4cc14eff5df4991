//! Keeps a simulated node Ready and its Lease fresh.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::{
    api::{
        coordination::v1::Lease,
        core::v1::{Node, NodeCondition},
    },
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::ResourceExt;
use parking_lot::Mutex;
use seaworthy_quantity::Quantity;
use serde_json::{Value, json};
use tokio::{sync::watch, time::Instant};

use super::{
    Shared, now,
    objects::{Outcome, RETRY, Watched, latest, uid},
};
use crate::fault;

/// kwok's mark for a node that has no real kubelet.
pub(crate) const SIMULATED: (&str, &str) = ("kwok.x-k8s.io/node", "fake");
pub(crate) const SILENT: &str = "silent";
pub(crate) const DEFAULT_CAPACITY: [(&str, &str); 4] = [
    ("cpu", "4"),
    ("memory", "16Gi"),
    ("pods", "110"),
    ("ephemeral-storage", "100Gi"),
];
/// Those that a kubelet of 1.36 or 1.37 declares by default, and that decide what is admitted or
/// scheduled. They must be sorted. An older API server drops them.
const DECLARED_FEATURES: [&str; 3] = [
    "InPlacePodLevelResourcesVerticalScaling",
    "InPlacePodVerticalScalingInitContainers",
    "RestartAllContainersOnContainerExits",
];
/// Asks the controller manager to create the node's VolumeAttachments.
const MANAGED_VOLUMES: &str = "volumes.kubernetes.io/controller-managed-attach-detach";

/// What a node is to its pods.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Mode {
    /// It does not exist, or it is not simulated.
    #[default]
    Absent,
    Serving,
    /// Cut off from the API server.
    Silent,
}

#[derive(Default)]
pub(super) struct Nodes(Mutex<HashMap<String, Entry>>);

#[derive(Default)]
struct Entry {
    node: Option<Arc<Node>>,
    mode: watch::Sender<Mode>,
}

impl Nodes {
    pub(super) fn mode(&self, name: &str) -> watch::Receiver<Mode> {
        let mut nodes = self.0.lock();
        nodes.entry(name.into()).or_default().mode.subscribe()
    }

    pub(super) fn get(&self, name: &str) -> Option<Arc<Node>> {
        self.0.lock().get(name)?.node.clone()
    }

    fn update(&self, node: &Arc<Node>, mode: Mode) {
        let mut nodes = self.0.lock();
        let entry = nodes.entry(node.name_any()).or_default();
        entry.node = Some(node.clone());
        entry
            .mode
            .send_if_modified(|old| std::mem::replace(old, mode) != mode);
    }

    fn remove(&self, node: &Node) {
        let mut nodes = self.0.lock();
        let is_this = |entry: &&mut Entry| {
            entry
                .node
                .as_ref()
                .is_some_and(|known| uid(&**known) == uid(node))
        };
        if let Some(entry) = nodes.get_mut(&node.name_any()).filter(is_this) {
            entry.node = None;
            entry.mode.send_replace(Mode::Absent);
        }
        nodes.retain(|_, entry| entry.node.is_some() || !entry.mode.is_closed());
    }
}

pub(super) async fn serve(shared: Arc<Shared>, mut watched: Watched<Node>) {
    let mut registered = false;
    let mut renew_at = Instant::now();
    loop {
        let node = latest(&mut watched);
        let mode = mode(&node);
        shared.nodes.update(&node, mode);
        let mut outcome = Outcome::Done;
        if mode == Mode::Serving {
            // Once registered, undo only what the node controller sets after a missed heartbeat,
            // and not a person's edit.
            let lost = ready(&node)
                .is_some_and(|ready| ready.reason.as_deref() == Some("NodeStatusUnknown"));
            if !registered || lost {
                let patch = registration(&shared, &node);
                outcome = shared.writer.patch_status(&*node, patch).await;
                registered = outcome == Outcome::Done;
            }
            if renew_at <= Instant::now() {
                renew_at = Instant::now() + renew_lease(&shared, &node).await;
            }
        } else {
            registered = false;
        }
        tokio::select! {
            changed = watched.changed() => if changed.is_err() {
                return shared.nodes.remove(&node);
            },
            () = tokio::time::sleep_until(renew_at), if mode == Mode::Serving => {}
            () = outcome.due() => {}
        }
    }
}

fn mode(node: &Node) -> Mode {
    let annotation = |key: &str| node.annotations().get(key).map(String::as_str);
    if annotation(SIMULATED.0) != Some(SIMULATED.1) {
        Mode::Absent
    } else if annotation(fault::ANNOTATION) == Some(SILENT) {
        Mode::Silent
    } else {
        Mode::Serving
    }
}

pub(crate) fn ready(node: &Node) -> Option<&NodeCondition> {
    node.status
        .as_ref()?
        .conditions
        .as_ref()?
        .iter()
        .find(|condition| condition.type_ == "Ready")
}

/// A healthy node's conditions, and defaults for what the node's author left out.
fn registration(shared: &Shared, node: &Node) -> Value {
    let old = node.status.clone().unwrap_or_default();
    let conditions = [
        ("Ready", "True", "KubeletReady"),
        ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
        ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
        ("PIDPressure", "False", "KubeletHasSufficientPID"),
    ]
    .map(|(kind, status, reason)| {
        let same = old.conditions.iter().flatten().find(|old| old.type_ == kind && old.status == status);
        json!({
            "type": kind, "status": status, "reason": reason, "message": "the kubelet is simulated",
            "lastHeartbeatTime": now(),
            "lastTransitionTime": same.and_then(|old| old.last_transition_time.clone()).unwrap_or_else(now),
        })
    });
    let mut status = json!({"conditions": conditions, "daemonEndpoints": {"kubeletEndpoint": {"Port": shared.port}}});
    let mut capacity = json!(old.capacity.as_ref().or(old.allocatable.as_ref()));
    let mut allocatable = json!(old.allocatable.as_ref().or(old.capacity.as_ref()));
    for (resource, amount) in DEFAULT_CAPACITY {
        for list in [&mut capacity, &mut allocatable] {
            if list[resource].is_null() {
                list[resource] = json!(amount);
            }
        }
    }
    let is_new = old
        .node_info
        .is_none_or(|info| info.kubelet_version.is_empty());
    if is_new
        && node
            .spec
            .as_ref()
            .is_some_and(|spec| spec.provider_id.is_some())
    {
        let instance_type = node.labels().get("node.kubernetes.io/instance-type");
        let missing = shared.delays.missing_memory(instance_type);
        for list in [&mut capacity, &mut allocatable] {
            if let Some(real) = less_memory(&list["memory"], missing) {
                list["memory"] = json!(real);
            }
        }
    }
    status["capacity"] = capacity;
    status["allocatable"] = allocatable;
    if old.addresses.is_none_or(|addresses| addresses.is_empty()) {
        status["addresses"] = json!([{"type": "InternalIP", "address": shared.host}]);
    }
    if is_new {
        let architecture = node
            .labels()
            .get("kubernetes.io/arch")
            .map_or("amd64", String::as_str);
        status["nodeInfo"] = json!({"kubeletVersion": "simulated", "operatingSystem": "linux", "architecture": architecture});
        status["declaredFeatures"] = json!(DECLARED_FEATURES);
    }
    json!({"metadata": {"annotations": {MANAGED_VOLUMES: "true"}}, "status": status})
}

fn less_memory(listed: &Value, kibibytes: u64) -> Option<Quantity> {
    let listed: Quantity = listed.as_str()?.parse().ok()?;
    let missing: Quantity = format!("{kibibytes}Ki").parse().ok()?;
    (missing < listed).then(|| listed - missing)
}

/// Returns the time until the next renewal.
async fn renew_lease(shared: &Shared, node: &Node) -> Duration {
    let name = node.name_any();
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": name, "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.uid()}]},
        "spec": {
            "holderIdentity": name,
            "leaseDurationSeconds": (shared.heartbeat * 4).as_secs().max(1),
            "renewTime": MicroTime(jiff::Timestamp::now()),
        },
    });
    let writer = &shared.writer;
    match writer.apply::<Lease>("kube-node-lease", &name, lease).await {
        // Jitter spreads out the renewals of nodes that were created together.
        Outcome::Done => shared.heartbeat.mul_f64(0.8 + 0.4 * fastrand::f64()),
        Outcome::Retry => RETRY,
    }
}
