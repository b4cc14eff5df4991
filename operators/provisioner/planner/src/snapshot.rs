//! The planner's input.

use std::collections::BTreeMap;

use crate::model::{
    CsiDriver, CsiNode, DaemonSet, LimitRange, Namespace, Node, Pod, PodGroup, Pool, StorageClass,
    Volume, VolumeAttachment, VolumeClaim,
};

/// A cluster at one moment. It borrows its objects, so it costs little to make from a cache.
///
/// The order of the lists does not change the plan.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Snapshot<'a> {
    /// What may be launched.
    pub pools: Vec<&'a Pool>,
    /// The nodes that exist or are in flight.
    pub nodes: Vec<&'a Node>,
    /// Bound pods, and the pods to plan for: those that are [pending](Pod::is_pending).
    pub pods: Vec<&'a Pod>,
    /// PodGroups. One that is missing is taken to need all of its pods.
    pub pod_groups: Vec<&'a PodGroup>,
    /// DaemonSets, whose pods take room on new nodes.
    pub daemon_sets: Vec<&'a DaemonSet>,
    /// LimitRanges, which may give those pods their requests.
    pub limit_ranges: Vec<&'a LimitRange>,
    /// Namespaces, for namespace selectors.
    pub namespaces: Vec<&'a Namespace>,
    /// PersistentVolumeClaims.
    pub volume_claims: Vec<&'a VolumeClaim>,
    /// PersistentVolumes.
    pub volumes: Vec<&'a Volume>,
    /// StorageClasses.
    pub storage_classes: Vec<&'a StorageClass>,
    /// CSINodes, whose counts outrank a node's own `attach_slots`.
    pub csi_nodes: Vec<&'a CsiNode>,
    /// CSIDrivers.
    pub csi_drivers: Vec<&'a CsiDriver>,
    /// VolumeAttachments.
    pub volume_attachments: Vec<&'a VolumeAttachment>,
    /// The UIDs of the controllers whose pods are evicted only once their successors run.
    #[doc(hidden)]
    pub surging_owners: Vec<&'a str>,
}

impl<'a> Snapshot<'a> {
    /// Each set of pods that must run on one node, since they mount the same `ReadWriteOnce` claim.
    #[doc(hidden)]
    pub fn pods_by_shared_claim(&self) -> Vec<Vec<&'a Pod>> {
        let shared = crate::topology::SharedClaims::new(self);
        let mut sets = BTreeMap::<_, Vec<_>>::new();
        for &pod in &self.pods {
            if let Some(claim) = shared.of(pod) {
                sets.entry(claim).or_default().push(pod);
            }
        }
        sets.into_values().collect()
    }
}
