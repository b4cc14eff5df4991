//! Reads the pods of one workload. A watch by its own selector lasts for as long as a pass reads them.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::Pod;
use kube::core::Selector;
use seaworthy_gate::members::selector_of;
use seaworthy_readiness::Revision;
use serde::Deserialize;
use serde_json::Value;

use super::Pass;
use crate::api::marks::MANAGED_BY;
use crate::api::{Error, Kind, ObjectKey, Projection, Result, Role, Stop, View};
use crate::cache::{Cache, Entry, Selection, Topic};

/// What the readiness rules read of a pod.
#[derive(Deserialize)]
pub(crate) struct SmallPod(pub(crate) seaworthy_readiness::Pod);

impl View for SmallPod {
    type Of = Pod;

    fn same_as(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

/// What they read of a ReplicaSet.
#[derive(Deserialize)]
pub(crate) struct SmallReplicaSet(pub(crate) Arc<Revision>);

impl View for SmallReplicaSet {
    type Of = ReplicaSet;

    fn same_as(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

type DeploymentMembers = (Vec<Arc<SmallReplicaSet>>, Vec<Arc<SmallPod>>);

impl Pass {
    /// The ReplicaSets and pods of the stored Deployment `live`. A change to them runs the pass again.
    pub(crate) async fn members_of_deployment(
        &self,
        key: &ObjectKey,
        live: &Value,
    ) -> Result<DeploymentMembers> {
        let uid = live["metadata"]["uid"].as_str().unwrap_or_default();
        let members = |sets: &Arc<Cache>, pods: &Arc<Cache>| -> Result<DeploymentMembers> {
            let sets = self.owned_by::<SmallReplicaSet>(sets, uid)?;
            let mut all_pods = Vec::new();
            for set in &sets {
                all_pods.extend(self.owned_by(pods, set.0.uid())?);
            }
            Ok((sets, all_pods))
        };
        if live["spec"]["template"]["metadata"]["labels"][MANAGED_BY] == self.owner.operator()
            && let Some(sets) = self.cache_by_label::<SmallReplicaSet>(key)
            && let Some(pods) = self.cache_by_label::<SmallPod>(key)
        {
            let (sets, pods) = members(sets, pods)?;
            // After a takeover, the old pods lack our label.
            if pods.len() as u64 >= live["status"]["readyReplicas"].as_u64().unwrap_or(0) {
                return Ok((sets, pods));
            }
        }
        let selector = selector_of(live)?;
        let sets = self
            .cache_by_selector::<SmallReplicaSet>(key, selector.clone())
            .await?;
        let pods = self.cache_by_selector::<SmallPod>(key, selector).await?;
        members(&sets, &pods)
    }

    fn owned_by<V: View>(&self, cache: &Arc<Cache>, uid: &str) -> Result<Vec<Arc<V>>, Error> {
        let entries = self.reader.read(cache, &Topic::Owner(uid.into()));
        entries
            .iter()
            .map(|entry| entry.view(&cache.kind))
            .collect()
    }

    /// The cache of the pods or revisions with our label, in the namespace of `key`.
    pub(crate) fn cache_by_label<V: View>(&self, key: &ObjectKey) -> Option<&Arc<Cache>> {
        let view = Projection::of::<V>().id;
        let mut caches = self.reader.caches_as(Role::Descendant);
        caches.find(|cache| cache.projection.id == view && cache.selection.covers(key))
    }

    /// Every pod that the selector of `workload` matches, whoever owns it.
    pub(crate) async fn pods_selected_by(
        &self,
        key: &ObjectKey,
        workload: &Value,
    ) -> Result<Vec<Arc<Entry>>> {
        let cache = self
            .cache_by_selector::<SmallPod>(key, selector_of(workload)?)
            .await?;
        Ok(self.read(&cache, &Topic::All))
    }

    /// A cache of the pods or revisions with `labels`, in the namespace of `key`.
    pub(crate) async fn cache_by_selector<V: View>(
        &self,
        key: &ObjectKey,
        labels: Selector,
    ) -> Result<Arc<Cache>> {
        let selection = Selection {
            namespace: key.namespace().map(str::to_owned),
            labels,
            ..Selection::default()
        };
        let cache =
            self.client()
                .caches
                .open(&Kind::of::<V::Of>(), selection, Projection::of::<V>());
        // The subscription keeps the watch open until the next pass.
        self.reader.track_for_gate(&cache, &Topic::All);
        cache.first_list().await.map_err(|problem| {
            Stop::retry(
                "WatchDown",
                format_args!("{problem}; is the workload declared with `gates_on`?"),
            )
        })?;
        Ok(cache)
    }
}
