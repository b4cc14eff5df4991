//! The planning task: whenever pods are unschedulable, it asks the planner and writes claims.
//!
//! It keeps no plan of its own. What was decided is in the claims, so a restart carries on from them.

mod batch;
mod claim;
mod notices;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use futures::{StreamExt, stream};
use seaworthy::jiff::Timestamp;
use seaworthy::k8s_openapi::api::apps::v1::{ReplicaSet, StatefulSet};
use seaworthy::k8s_openapi::api::batch::v1::Job;
use seaworthy::kube::Resource;
use seaworthy::kube::api::Patch;
use seaworthy::prelude::*;
use seaworthy::{Access, Cluster, Rerun, Task, Worker};
use seaworthy_planner::model::{
    CsiNode, DaemonSet, LimitRange, Namespace, Node, NodeState, Pod, Pool, StorageClass, Volume,
    VolumeAttachment, VolumeClaim,
};
use seaworthy_planner::{NewNode, Plan, Snapshot};
use serde_json::json;

use crate::api::{CapacityBuffer, NodeClaim, NodePool, PLANNED_PODS};
use crate::setbacks::Setup;
use crate::views::{Machine, PENDING, Seen, inner};
use crate::{Cloud, Provisioner, buffers, fleet, time_left};
use batch::{Arrivals, Scale};
use notices::Notices;

/// How many claims are created at once.
const WRITES: usize = 16;

pub(crate) fn task<C: Cloud>(provisioner: &Arc<Provisioner<C>>) -> Task {
    let planning = Planning {
        provisioner: provisioner.clone(),
        arrivals: Arrivals::default(),
        notices: Notices::default(),
        rest_until: Instant::now(),
    };
    let task = Task::new("planning", planning)
        .uses(Access::watch::<NodePool>().subresource("finalizers", "update"))
        .uses(Access::watch::<NodeClaim>().create().patch())
        .watches::<CapacityBuffer>()
        .watches::<Machine>()
        .watches::<Seen<Pod>>()
        .watches::<Seen<DaemonSet>>()
        .watches::<Seen<LimitRange>>()
        .watches::<Seen<Namespace>>()
        .watches::<Seen<VolumeClaim>>()
        .watches::<Seen<Volume>>()
        .watches::<Seen<StorageClass>>()
        .watches::<Seen<CsiNode>>()
        .watches::<Seen<VolumeAttachment>>()
        .watches::<Scale<ReplicaSet>>()
        .watches::<Scale<StatefulSet>>()
        .watches::<Scale<Job>>();
    provisioner.cloud_access().chain(buffers::access()).fold(task, Task::uses)
}

struct Planning<C> {
    provisioner: Arc<Provisioner<C>>,
    arrivals: Arrivals,
    notices: Notices,
    /// It rests as long as the last plan took, so that a busy cluster cannot keep it planning all the time.
    rest_until: Instant,
}

impl<C: Cloud> Worker for Planning<C> {
    async fn work(&mut self, cluster: &Cluster) -> Result<Rerun> {
        let now = Instant::now();
        // A buffer that is not valid says so itself.
        let buffers = cluster.list::<CapacityBuffer>()?;
        let room: Vec<_> =
            buffers.iter().flat_map(|buffer| buffers::pods(buffer, cluster).unwrap_or_default()).collect();
        self.arrivals.update(inner(&cluster.find(PENDING)?).into_iter().chain(&room), now);
        if self.arrivals.is_empty() {
            self.notices = Notices::default();
            self.provisioner.metrics.unschedulable.set(0);
            return Ok(Rerun::OnChange);
        }
        if now < self.rest_until {
            return Ok(Rerun::Within(self.rest_until - now));
        }

        let (mut sources, mut pools) = (HashMap::new(), Vec::new());
        for source in cluster.list::<NodePool>()? {
            if source.spec.template.spec.node_class_ref.is::<C::Class>() {
                let (pool, setup) = self.provisioner.resolve(cluster, &source, now).await;
                sources.insert(pool.name.clone(), (source, setup));
                pools.push(pool);
            }
        }
        let objects = Objects::read(cluster)?;
        let machines: Vec<_> = objects.machines.iter().map(|it| &**it).collect();
        fleet::learn_attach_slots(&mut pools, &machines, &inner(&objects.csi_nodes));
        let nodes = fleet::nodes(objects.claims.iter().map(|it| &**it), &machines, &pools, Timestamp::now());
        let mut snapshot = objects.snapshot(&pools, &nodes);
        snapshot.pods.extend(&room);
        let plan = seaworthy_planner::plan(&snapshot);
        self.rest_until = Instant::now() + now.elapsed();
        let metrics = &self.provisioner.metrics;
        metrics.planning_seconds.observe(now.elapsed().as_secs_f64());
        metrics.unschedulable.set(plan.unplaced.iter().map(|group| group.pods.len() as i64).sum());

        let reseated = reseated(&plan, &nodes);
        let launching = plan.new_nodes.iter().flat_map(|node| &node.pods);
        let waiting: Vec<_> = launching.chain(reseated.iter().flat_map(|(_, pods)| pods)).copied().collect();
        let patience = self.arrivals.patience(&waiting, cluster, now)?;
        if patience.is_none() {
            self.create_claims(&plan.new_nodes, &sources, &objects, cluster).await?;
            for (claim, pods) in reseated {
                let patch = json!({"metadata": {"annotations": {PLANNED_PODS: claim::pod_list(&pods)}}});
                cluster.patch::<NodeClaim>(&claim.name_any(), Patch::Merge(patch)).await?;
            }
        }

        let seats_end = objects
            .claims
            .iter()
            .filter_map(|claim| time_left(claim.since("Initialized")?, fleet::SEATS_KEPT));
        let timers = [
            patience.map(|left| left.saturating_sub(now.elapsed())),
            self.notices.tell(&plan, cluster, now),
            self.provisioner.setbacks.next_expiry(now),
            seats_end.min(),
        ];
        Ok(timers.into_iter().flatten().min().map_or(Rerun::OnChange, Rerun::Within))
    }
}

impl<C: Cloud> Planning<C> {
    async fn create_claims(
        &self,
        nodes: &[NewNode<'_>],
        pools: &HashMap<String, (Arc<NodePool>, Setup)>,
        objects: &Objects,
        cluster: &Cluster,
    ) -> Result {
        let names = objects.claims.iter().map(|claim| claim.name_any());
        let mut taken: HashSet<_> =
            names.chain(objects.machines.iter().map(|it| it.node.name.clone())).collect();
        let creates = nodes.iter().map(|node| {
            let (pool, setup) = &pools[&node.pool.name];
            let claim = claim::claim(node, pool, &mut taken);
            async move {
                match cluster.create(&claim).await {
                    Ok(claim) => {
 self.provisioner.metrics.claims_created.count(claim.pool(), Some("provisioned"));
                        let (claim, instance_type, pods) = (claim.name_any(), &node.instance_type.name, node.pods.len());
                        seaworthy::tracing::info!(claim, instance_type, pods, price = %node.offering.price, "created a claim");
                        Ok(())
                    }
                    // A refusal, as by an admission policy, is the pool's own trouble and must not stop the others.
                    Err(error) if matches!(error.code(), Some(400 | 403 | 413 | 422)) => {
                        let (reason, message) = ("ClaimRefused", error.to_string().replace(&claim.name_any(), "…"));
                        self.provisioner.setbacks.note_failure(&node.pool.name, setup.clone(), reason, &message, Instant::now());
                        cluster.warn_about(pool.object_ref(&()), reason, &message);
                        Err(Stop::retry(reason, message))
                    }
                    Err(error) => Err(error.into()),
                }
            }
        });
        let creates: Vec<_> = creates.collect();
        stream::iter(creates).buffer_unordered(WRITES).collect::<Vec<_>>().await.into_iter().collect()
    }
}

/// The claims in flight whose pods are no longer those that they list, each with its pods.
fn reseated<'a>(
    plan: &Plan<'a>,
    nodes: &'a [(Node, Option<&'a NodeClaim>)],
) -> Vec<(&'a NodeClaim, Vec<&'a Pod>)> {
    let placed: HashMap<_, _> = plan.placements.iter().map(|it| (&it.node.name, &it.pods)).collect();
    let moved =
        plan.placements.iter().flat_map(|it| &it.pods).chain(plan.new_nodes.iter().flat_map(|it| &it.pods));
    let has_place: HashSet<_> = moved.map(|pod| pod.key()).collect();
    let changed = |(node, claim): &'a (Node, Option<&'a NodeClaim>)| {
        let claim = claim.filter(|_| node.state == NodeState::InFlight)?;
        let pods = placed.get(&node.name).map_or_else(Vec::new, |pods| pods.to_vec());
        let listed: HashSet<_> = claim.planned_pods().filter(|key| has_place.contains(*key)).collect();
        let list = claim::pod_list(&pods);
        (listed != list.split(',').filter(|key| !key.is_empty()).collect()).then_some((claim, pods))
    };
    nodes.iter().filter_map(changed).collect()
}

/// What the caches hold at one moment.
struct Objects {
    claims: Vec<Arc<NodeClaim>>,
    machines: Vec<Arc<Machine>>,
    pods: Vec<Arc<Seen<Pod>>>,
    daemon_sets: Vec<Arc<Seen<DaemonSet>>>,
    limit_ranges: Vec<Arc<Seen<LimitRange>>>,
    namespaces: Vec<Arc<Seen<Namespace>>>,
    volume_claims: Vec<Arc<Seen<VolumeClaim>>>,
    volumes: Vec<Arc<Seen<Volume>>>,
    storage_classes: Vec<Arc<Seen<StorageClass>>>,
    csi_nodes: Vec<Arc<Seen<CsiNode>>>,
    attachments: Vec<Arc<Seen<VolumeAttachment>>>,
}

impl Objects {
    fn read(cluster: &Cluster) -> Result<Self> {
        Ok(Self {
            claims: cluster.list()?,
            machines: cluster.list()?,
            pods: cluster.list()?,
            daemon_sets: cluster.list()?,
            limit_ranges: cluster.list()?,
            namespaces: cluster.list()?,
            volume_claims: cluster.list()?,
            volumes: cluster.list()?,
            storage_classes: cluster.list()?,
            csi_nodes: cluster.list()?,
            attachments: cluster.list()?,
        })
    }

    fn snapshot<'a>(&'a self, pools: &'a [Pool], nodes: &'a [(Node, Option<&NodeClaim>)]) -> Snapshot<'a> {
        let mut snapshot = Snapshot::default();
        snapshot.pools = pools.iter().collect();
        snapshot.nodes = nodes.iter().map(|(node, _)| node).collect();
        snapshot.pods = inner(&self.pods);
        // A pod that kube-scheduler has not tried yet may need nothing from us.
        snapshot.pods.retain(|pod| pod.node.is_some() || pod.unschedulable);
        snapshot.daemon_sets = inner(&self.daemon_sets);
        snapshot.limit_ranges = inner(&self.limit_ranges);
        snapshot.namespaces = inner(&self.namespaces);
        snapshot.volume_claims = inner(&self.volume_claims);
        snapshot.volumes = inner(&self.volumes);
        snapshot.storage_classes = inner(&self.storage_classes);
        snapshot.csi_nodes = inner(&self.csi_nodes);
        snapshot.volume_attachments = inner(&self.attachments);
        snapshot
    }
}
