//! Finds the pods and revisions of a workload, and has the pass woken when they change.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::{ControllerRevision, ReplicaSet};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use seaworthy_readiness::{Pod, Revision, Workload};
use serde::Deserialize;
use serde_json::Value;

use crate::access::{Access, Role, Scope};
use crate::cache::{Cache, Projection, Selection, Topic};
use crate::children::MANAGED_BY;
use crate::object::{Kind, ObjectKey, View};
use crate::{Context, Result, Stop};

#[derive(Deserialize)]
pub(super) struct SmallPod(pub(super) Pod);

#[derive(Deserialize)]
struct SmallReplicaSet(Arc<Revision>);

#[derive(Deserialize)]
struct SmallControllerRevision(Arc<Revision>);

macro_rules! views {
    ($($view:ty => $kind:ty),*) => {$(
        impl View for $view {
            type Of = $kind;

            fn same_as(&self, other: &Self) -> bool {
                self.0 == other.0
            }
        }
    )*};
}

views!(SmallPod => core::Pod, SmallReplicaSet => ReplicaSet, SmallControllerRevision => ControllerRevision);

#[derive(Clone, Copy)]
enum History {
    ReplicaSets,
    ControllerRevisions,
    None,
}

/// Where the revisions of `kind` are, if it has pods at all.
fn revisions_of(kind: &Kind) -> Option<History> {
    match (kind.api.group.as_str(), kind.api.kind.as_str()) {
        ("apps", "Deployment") => Some(History::ReplicaSets),
        ("apps", "StatefulSet" | "DaemonSet") => Some(History::ControllerRevisions),
        ("apps", "ReplicaSet") | ("", "ReplicationController") | ("batch", "Job") => Some(History::None),
        _ => None,
    }
}

/// What must be watched to judge the objects of `kind` in `scope`.
pub(crate) fn sources(kind: &Kind, scope: &Scope) -> Vec<Access> {
    let sources = match revisions_of(kind) {
        Some(History::ReplicaSets) => vec![Access::watch::<SmallPod>(), Access::watch::<SmallReplicaSet>()],
        Some(History::ControllerRevisions) => {
            vec![Access::watch::<SmallPod>(), Access::watch::<SmallControllerRevision>()]
        }
        Some(History::None) => vec![Access::watch::<SmallPod>()],
        None => Vec::new(),
    };
    let scope = Scope { namespace: scope.namespace.clone(), ..Scope::all() };
    sources.into_iter().map(|access| access.within(scope.clone())).collect()
}

impl Context {
    pub(super) async fn members(
        &self,
        kind: &Kind,
        key: &ObjectKey,
        workload: &Workload,
        json: &Value,
    ) -> Result<(Vec<Arc<Revision>>, Vec<Arc<SmallPod>>)> {
        let uid = [workload.uid()];
        let revisions: Vec<Arc<Revision>> = match revisions_of(kind) {
            None => return Ok((Vec::new(), Vec::new())),
            Some(History::None) => Vec::new(),
            Some(History::ReplicaSets) => self
                .owned::<SmallReplicaSet>(&uid, key, json)
                .await?
                .iter()
                .map(|set| set.0.clone())
                .collect(),
            Some(History::ControllerRevisions) => self
                .owned::<SmallControllerRevision>(&uid, key, json)
                .await?
                .iter()
                .map(|it| it.0.clone())
                .collect(),
        };
        let owners: Vec<&str> = match revisions_of(kind) {
            Some(History::ReplicaSets) => revisions.iter().map(|set| set.uid()).collect(),
            _ => uid.to_vec(),
        };
        let pods = self.owned::<SmallPod>(&owners, key, json).await?;
        Ok((revisions, pods))
    }

    async fn owned<V: View>(
        &self,
        owners: &[&str],
        key: &ObjectKey,
        workload: &Value,
    ) -> Result<Vec<Arc<V>>> {
        let cache = self.source(&Kind::of::<V::Of>(), Projection::of::<V>(), key, workload).await?;
        let entries =
            owners.iter().flat_map(|owner| self.cluster.read(&cache, &Topic::Owner((*owner).into())));
        Ok(entries.map(|entry| entry.view(&cache.kind)).collect::<Result<_, _>>()?)
    }

    /// The shared cache for a workload of ours, and a watch by its own selector for any other.
    async fn source(
        &self,
        kind: &Kind,
        projection: Projection,
        key: &ObjectKey,
        workload: &Value,
    ) -> Result<Arc<Cache>> {
        let hub = &self.cluster.hub;
        let ours =
            workload["spec"]["template"]["metadata"]["labels"][MANAGED_BY] == hub.install.name.as_str();
        let mut shared = self.cluster.caches_as(Role::Descendant);
        if let Some(cache) =
            shared.find(|cache| ours && cache.projection.id == projection.id && cache.selection.covers(key))
        {
            return Ok(cache.clone());
        }
        let labels = Selector::try_from(LabelSelector::deserialize(&workload["spec"]["selector"])?)?;
        let selection =
            Selection { namespace: key.namespace().map(str::to_owned), labels, ..Selection::default() };
        let cache = hub.caches.open(kind, selection, projection);
        // The subscription keeps the watch open until the next pass.
        self.cluster.track(&cache, &Topic::All);
        cache.first_list().await.map_err(|problem| {
            Stop::retry("WatchDown", format_args!("{problem}; is the workload declared with `gates_on`?"))
        })?;
        Ok(cache)
    }
}
