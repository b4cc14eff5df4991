//! The cluster at one moment, and the one place where the planner's snapshot is made of it.
//!
//! The operator fills it from its watches, and `plan` and `explain` from files or from lists.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use seaworthy::jiff::Timestamp;
use seaworthy::{Access, Cluster, Result, Scope};
use seaworthy_planner::Snapshot;
use seaworthy_planner::model::{
    CsiDriver, CsiNode, DaemonSet, LimitRange, Namespace, Node, NodeState, Pod, PodGroup, Pool,
    StorageClass, Volume, VolumeAttachment, VolumeClaim,
};

use super::capacity_blocks::close_ending_reservations;
use super::held_pods::held_pods;
use super::pool_backoff::apply_backoffs;
use super::successors::size_successors;
use super::surge::surging_owners;
use super::{
    Cached, CachedList, NodeView, OwnerTemplates, Pdb, PoolRevisions, PoolSpec, StateNode,
    all_buffer_pods, buffer_access, join_nodes, models,
};
use super::{CorrectedCatalogs, DeploymentView, Devices, QuotaView, ReplicaSetView};
use crate::api::{CapacityBuffer, NodeClaim};

pub(crate) struct ClusterState {
    pub now: Timestamp,
    pub objects: Objects,
    /// Every node that exists or is in flight. One that a move has chosen is leaving.
    pub nodes: Vec<StateNode>,
    /// By UID: the pods on leaving nodes that cannot leave yet, and when each will need a node.
    pub held: HashMap<String, Timestamp>,
    /// When a pool may next launch again for a workload whose launches have failed.
    pub next_backoff_end: Option<Timestamp>,
    surging_owners: Vec<String>,
}

/// What a [`ClusterState`] is made from.
#[derive(Default)]
pub(crate) struct Objects {
    pub pools: StatePools,
    pub corrected_catalogs: Arc<CorrectedCatalogs>,
    pub claims: Vec<Arc<NodeClaim>>,
    pub node_views: Vec<Arc<NodeView>>,
    pub pods: CachedList<Pod>,
    pub templates: OwnerTemplates,
    /// The placeholders that CapacityBuffers keep room for.
    pub buffer_pods: Vec<Pod>,
    pub deployments: Vec<Arc<DeploymentView>>,
    pub replica_sets: Vec<Arc<ReplicaSetView>>,
    pub daemon_sets: CachedList<DaemonSet>,
    pub limit_ranges: CachedList<LimitRange>,
    pub namespaces: CachedList<Namespace>,
    pub volume_claims: CachedList<VolumeClaim>,
    pub volumes: CachedList<Volume>,
    pub storage_classes: CachedList<StorageClass>,
    pub csi_nodes: CachedList<CsiNode>,
    pub csi_drivers: CachedList<CsiDriver>,
    pub attachments: CachedList<VolumeAttachment>,
    pub devices: Devices,
    pub pod_groups: CachedList<PodGroup>,
    pub pdbs: Vec<Arc<Pdb>>,
    pub quotas: Vec<Arc<QuotaView>>,
    pub expected: Expected,
}

/// What the running operator knows of the pods that are being moved, and no object shows.
#[derive(Default)]
pub(crate) struct Expected {
    /// A pending pod for each successor that does not exist yet, with its predecessor's name and
    /// UID.
    pub awaited: Vec<Pod>,
    /// When the first of those is given up.
    pub next_timeout: Option<Timestamp>,
    /// The UIDs of the successors that exist and have no node yet.
    pub arrived: HashSet<String>,
    /// The node that each pod is planned for, by `namespace/name`.
    pub places: HashMap<String, String>,
}

/// Pools by name.
pub(crate) type StatePools = BTreeMap<String, StatePool>;

/// A pool as the planner sees it, and what that was made from.
pub(crate) struct StatePool {
    pub model: Pool,
    pub source: Arc<PoolSpec>,
    pub revisions: PoolRevisions,
}

impl Objects {
    /// What a task must declare to list the pools and call [`Objects::from_watches`].
    pub(crate) fn access() -> impl Iterator<Item = Access> {
        let others = buffer_access().into_iter().chain(Devices::access());
        others.chain([
            Access::watch::<Cached<PodGroup>>().within(Scope::all().if_installed()),
            OwnerTemplates::access(),
            Access::watch::<PoolSpec>(),
            Access::watch::<NodeClaim>(),
            Access::watch::<CapacityBuffer>(),
            Access::watch::<NodeView>(),
            Access::watch::<Pdb>(),
            Access::watch::<QuotaView>(),
            Access::watch::<Cached<Pod>>(),
            Access::watch::<DeploymentView>(),
            Access::watch::<ReplicaSetView>(),
            Access::watch::<Cached<DaemonSet>>(),
            Access::watch::<Cached<Namespace>>(),
            Access::watch::<Cached<VolumeClaim>>(),
            Access::watch::<Cached<Volume>>(),
            Access::watch::<Cached<StorageClass>>(),
            Access::watch::<Cached<CsiNode>>(),
            Access::watch::<Cached<CsiDriver>>(),
            Access::watch::<Cached<VolumeAttachment>>(),
        ])
    }

    /// What the caches hold. The pools are given, since their catalogs come from the cloud.
    pub(crate) fn from_watches(pools: StatePools, cluster: &Cluster) -> Result<Self> {
        let mut objects = Self {
            pools,
            corrected_catalogs: Arc::default(),
            node_views: cluster.list()?,
            csi_nodes: cluster.list()?,
            csi_drivers: cluster.list()?,
            claims: cluster.list()?,
            pods: cluster.list()?,
            templates: OwnerTemplates::default(),
            buffer_pods: all_buffer_pods(cluster)?,
            deployments: cluster.list()?,
            replica_sets: cluster.list()?,
            daemon_sets: cluster.list()?,
            limit_ranges: cluster.list()?,
            namespaces: cluster.list()?,
            volume_claims: cluster.list()?,
            volumes: cluster.list()?,
            storage_classes: cluster.list()?,
            attachments: cluster.list()?,
            devices: Devices::from_watches(cluster)?,
            pod_groups: cluster.list()?,
            pdbs: cluster.list()?,
            quotas: cluster.list()?,
            expected: Expected::default(),
        };
        objects.templates = OwnerTemplates::from_watches(&objects.pods, cluster)?;
        Ok(objects)
    }
}

impl ClusterState {
    pub(crate) fn new(mut objects: Objects, now: Timestamp) -> Self {
        let aliases = objects.devices.aliases();
        objects
            .corrected_catalogs
            .apply(&mut objects.pools, &aliases);
        let next_backoff_end = apply_backoffs(&mut objects.pools, now);
        close_ending_reservations(&mut objects, now);
        size_successors(&mut objects);
        let mut nodes = join_nodes(&objects.claims, &objects.node_views, &objects.pools, now);
        objects.devices.add_to(&mut nodes, &objects.pods);
        reserve_for_displaced_pods(&mut nodes, &objects.pods);
        let is_leaving = |known: &&StateNode| known.node.state == NodeState::Leaving;
        let held = held_pods(nodes.iter().filter(is_leaving), &objects, now);
        Self {
            now,
            surging_owners: surging_owners(&objects),
            objects,
            nodes,
            held,
            next_backoff_end,
        }
    }

    /// Adds the awaited pods, and keeps each pod on the move in its place.
    pub(crate) fn add_expected(&mut self, expected: Expected) {
        let mut by_node = HashMap::<_, Vec<_>>::new();
        for (pod, node) in &expected.places {
            by_node.entry(node).or_default().push(pod.clone());
        }
        for StateNode { node, .. } in &mut self.nodes {
            node.planned
                .retain(|pod| !expected.places.contains_key(pod));
            node.planned
                .extend(by_node.remove(&node.name).unwrap_or_default());
        }
        self.objects.expected = expected;
    }

    /// The UIDs of the pods that would have to stay for now if `going` were drained.
    pub(crate) fn held_on(&self, going: &[&Node]) -> HashSet<String> {
        let is_going = |known: &&StateNode| going.iter().any(|node| node.name == known.node.name);
        let held = held_pods(self.nodes.iter().filter(is_going), &self.objects, self.now);
        held.into_keys().collect()
    }

    /// The state in which to plan for pending pods. It leaves alone the pods of a move that can
    /// still be called off, since a move launches its own replacements.
    pub(crate) fn for_provisioning(mut self) -> Self {
        suspend_moves(&mut self.nodes, |_| true);
        self
    }

    /// The planner's input. It has the pods that kube-scheduler has yet to try, and the buffers'.
    pub(crate) fn snapshot(&self) -> Snapshot<'_> {
        self.snapshot_with(&self.nodes)
    }

    /// The planner's input, with other nodes than the cluster's own.
    pub(crate) fn snapshot_with<'a>(&'a self, nodes: &'a [StateNode]) -> Snapshot<'a> {
        let objects = &self.objects;
        let mut snapshot = Snapshot::default();
        snapshot.pools = objects.pools.values().map(|pool| &pool.model).collect();
        snapshot.nodes = nodes.iter().map(|StateNode { node, .. }| node).collect();
        snapshot.pods = models(&objects.pods);
        // A pod without a controller does not come back after its eviction, so it needs no node.
        // Nor does one that cannot leave yet.
        let leaving = leaving_names(nodes);
        let needs_node = |pod: &Pod| pod.owner.is_some() && !self.held.contains_key(&pod.uid);
        let awaited = &objects.expected.awaited;
        let succeeded: HashSet<_> = awaited.iter().map(|pod| &pod.uid).collect();
        snapshot.pods.retain(|pod| {
            !is_on(pod, &leaving) || (needs_node(pod) && !succeeded.contains(&pod.uid))
        });
        snapshot.pods.extend(awaited);
        snapshot.pods.extend(&objects.buffer_pods);
        snapshot.pod_groups = models(&objects.pod_groups);
        snapshot.daemon_sets = models(&objects.daemon_sets);
        snapshot.limit_ranges = models(&objects.limit_ranges);
        snapshot.namespaces = models(&objects.namespaces);
        snapshot.volume_claims = models(&objects.volume_claims);
        snapshot.volumes = models(&objects.volumes);
        snapshot.storage_classes = models(&objects.storage_classes);
        snapshot.csi_nodes = models(&objects.csi_nodes);
        snapshot.csi_drivers = models(&objects.csi_drivers);
        snapshot.volume_attachments = models(&objects.attachments);
        snapshot.surging_owners = self.surging_owners.iter().map(String::as_str).collect();
        snapshot
    }
}

/// Keeps pods where they are on the nodes of each `chosen` move that can still be called off.
pub(crate) fn suspend_moves(nodes: &mut [StateNode], chosen: impl Fn(Timestamp) -> bool) {
    for state_node in nodes {
        if state_node.removed_by().is_some_and(&chosen) {
            state_node.node.state = NodeState::Closed;
        }
    }
}

/// A pod keeps its place on a replacement for as long as it waits to be evicted.
fn reserve_for_displaced_pods(nodes: &mut [StateNode], pods: &[Arc<Cached<Pod>>]) {
    let leaving = leaving_names(nodes);
    let displaced = pods.iter().filter(|pod| is_on(pod, &leaving));
    let displaced: HashSet<_> = displaced.map(|pod| pod.key()).collect();
    if displaced.is_empty() {
        return;
    }
    for StateNode { node, claim } in nodes {
        if let Some(claim) = claim
            && node.state == NodeState::Running
            && node.planned.is_empty()
        {
            let waiting = claim.planned_pods().filter(|key| displaced.contains(*key));
            node.planned = waiting.map(str::to_owned).collect();
        }
    }
}

fn leaving_names(nodes: &[StateNode]) -> HashSet<&str> {
    let nodes = nodes.iter().map(|StateNode { node, .. }| node);
    let leaving = nodes.filter(|node| node.state == NodeState::Leaving);
    leaving.map(|node| node.name.as_str()).collect()
}

fn is_on(pod: &Pod, nodes: &HashSet<&str>) -> bool {
    pod.node.as_deref().is_some_and(|node| nodes.contains(node))
}
