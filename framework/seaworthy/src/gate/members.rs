//! Finds the pods and revisions of a workload, and has its gate judged again when they change.
//!
//! One watch by the operator's label serves all its workloads. A workload with pods that lack the
//! label, because it is another's or was taken over, gets a watch by its own selector.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::ControllerRevision;
use seaworthy_gate::members::{MemberKind, MemberSource, Members};
use seaworthy_readiness::{Pod, Revision, Workload};
use serde::Deserialize;
use tokio::time::Instant;

use super::{GateMemory, Gates, Target};
use crate::api::{Access, Error, Kind, Result, Scope, Stop, View};
use crate::cache::{Cache, Topic};
use crate::children::{Pass, SmallPod, SmallReplicaSet};

/// How long a workload's status may count pods that we do not see, before that is more than a late
/// watch.
const WATCH_LAG: Duration = Duration::from_secs(5);

/// What must be watched to judge the objects of `kind` in `scope`.
pub(crate) fn sources(kind: &Kind, scope: &Scope) -> Vec<Access> {
    let scope = Scope {
        namespace: scope.namespace.clone(),
        ..Scope::all()
    };
    MemberKind::of(&kind.api.group, &kind.api.kind)
        .iter()
        .map(|kind| match kind {
            MemberKind::Pod => Access::watch::<SmallPod>(),
            MemberKind::ReplicaSet => Access::watch::<SmallReplicaSet>(),
            MemberKind::ControllerRevision => Access::watch::<SmallControllerRevision>(),
        })
        .map(|access| access.within(scope.clone()))
        .collect()
}

/// Whether all the pods of a workload have our label.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Labelling {
    All,
    /// They had, but since this time its status has counted more pods than we see.
    InDoubt(Instant),
    NotAll,
}

pub(super) struct CachedPod(Arc<SmallPod>);

type CachedMembers = Members<Arc<Revision>, CachedPod>;

/// Which watch shows the members.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WatchBy {
    Label,
    Selector,
}

/// The caches that hold one workload's members.
struct MemberCaches<'a> {
    pass: &'a Pass,
    pods: Option<Arc<Cache>>,
    replica_sets: Option<Arc<Cache>>,
    controller_revisions: Option<Arc<Cache>>,
}

#[derive(Deserialize)]
struct SmallControllerRevision(Arc<Revision>);

impl View for SmallControllerRevision {
    type Of = ControllerRevision;

    fn same_as(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Gates {
    pub(super) async fn members(&self, target: &Arc<Target>) -> Result<CachedMembers> {
        if !target.is_labelled {
            self.memory.lock().remember(target, Labelling::NotAll);
            return self.members_by(WatchBy::Selector, target).await;
        }
        let workload = &target.workload;
        let labelled = self.members_by(WatchBy::Label, target).await?;
        let earlier = self
            .memory
            .lock()
            .workload(workload.uid())
            .map(|(_, labelling)| *labelling);
        let labelling = Labelling::next(earlier, workload, labelled.pods.len());
        self.memory.lock().remember(target, labelling);
        match labelling {
            Labelling::All => Ok(labelled),
            Labelling::InDoubt(since) => {
                self.pass
                    .requeue_after(WATCH_LAG.saturating_sub(since.elapsed()));
                Ok(labelled)
            }
            Labelling::NotAll => {
                let all = self.members_by(WatchBy::Selector, target).await?;
                let sees_all = all.pods.len() >= workload.pod_counts().active as usize;
                if sees_all && are_same(&all, &labelled) {
                    self.memory.lock().remember(target, Labelling::All);
                }
                Ok(all)
            }
        }
    }

    async fn members_by(&self, by: WatchBy, target: &Target) -> Result<CachedMembers> {
        let workload = &target.workload;
        let mut caches = MemberCaches {
            pass: &self.pass,
            pods: None,
            replica_sets: None,
            controller_revisions: None,
        };
        for kind in MemberKind::of(workload.group(), workload.kind()) {
            match kind {
                MemberKind::Pod => caches.pods = Some(self.cache::<SmallPod>(by, target).await?),
                MemberKind::ReplicaSet => {
                    caches.replica_sets = Some(self.cache::<SmallReplicaSet>(by, target).await?);
                }
                MemberKind::ControllerRevision => {
                    let cache = self.cache::<SmallControllerRevision>(by, target).await?;
                    caches.controller_revisions = Some(cache);
                }
            }
        }
        Ok(Members::of(workload, &caches)?)
    }

    async fn cache<V: View>(&self, by: WatchBy, target: &Target) -> Result<Arc<Cache>> {
        let shared = self.pass.cache_by_label::<V>(&target.key);
        if let Some(shared) = shared.filter(|_| by == WatchBy::Label) {
            return Ok(shared.clone());
        }
        let selector = target.selector.clone().ok_or_else(|| {
            let name = format!("{} {}", target.workload.kind(), target.key);
            Stop::terminal(
                "InvalidSelector",
                format_args!("{name} has no valid spec.selector"),
            )
        })?;
        self.pass
            .cache_by_selector::<V>(&target.key, selector)
            .await
    }
}

/// Whether two watches show the same. While the one by label trails the other, a return to it would
/// take the verdict back in time.
fn are_same(one: &CachedMembers, other: &CachedMembers) -> bool {
    fn pods(members: &CachedMembers) -> HashMap<&str, &Pod> {
        members
            .pods
            .iter()
            .map(|pod| (pod.name(), &**pod))
            .collect()
    }
    fn revisions(members: &CachedMembers) -> HashMap<&str, &Revision> {
        let revisions = members.revisions.iter();
        revisions
            .map(|revision| (revision.uid(), &**revision))
            .collect()
    }
    one.pods.len() == other.pods.len()
        && pods(one) == pods(other)
        && revisions(one) == revisions(other)
}

impl GateMemory {
    pub(super) fn workload(&self, uid: &str) -> Option<&(Arc<Target>, Labelling)> {
        self.workloads
            .iter()
            .find(|(known, _)| known.workload.uid() == uid)
    }

    /// Takes the place of what was known of this workload, or of the one that it replaces.
    fn remember(&mut self, target: &Arc<Target>, labelling: Labelling) {
        let workload = &target.workload;
        self.workloads.retain(|(known, _)| {
            known.key != target.key
                || known.workload.kind() != workload.kind()
                || known.workload.group() != workload.group()
        });
        self.workloads.reserve_exact(1);
        self.workloads.push((target.clone(), labelling));
    }
}

impl Labelling {
    /// What follows from seeing `seen` pods by our label, where the workload's controller counts
    /// its own.
    fn next(earlier: Option<Self>, workload: &Workload, seen: usize) -> Self {
        let seen = u32::try_from(seen).unwrap_or(u32::MAX);
        let counts = workload.pod_counts();
        let desired = counts.replicas.unwrap_or(u32::MAX);
        let is_as_created = workload.generation() == Some(1);
        match earlier {
            Some(Self::NotAll) => Self::NotAll,
            None if !is_as_created && seen < counts.active => Self::NotAll,
            // A rollout's surge is left out, since the status trails each old pod that goes.
            _ if seen >= counts.active.min(desired) => Self::All,
            _ if seen < counts.ready.min(desired) => Self::NotAll,
            Some(Self::InDoubt(since)) if since.elapsed() >= WATCH_LAG => Self::NotAll,
            Some(Self::InDoubt(since)) => Self::InDoubt(since),
            Some(Self::All) | None => Self::InDoubt(Instant::now()),
        }
    }
}

impl MemberCaches<'_> {
    fn owned_by<V: View>(
        &self,
        cache: Option<&Arc<Cache>>,
        owners: &[&str],
    ) -> Result<Vec<Arc<V>>, Error> {
        let Some(cache) = cache else {
            return Ok(Vec::new());
        };
        owners
            .iter()
            .flat_map(|&owner| {
                let topic = Topic::Owner(owner.into());
                self.pass.reader.track_for_gate(cache, &topic);
                cache.store().select(&topic)
            })
            .map(|entry| entry.view(&cache.kind))
            .collect()
    }
}

impl MemberSource for MemberCaches<'_> {
    type Revision = Arc<Revision>;
    type Pod = CachedPod;
    type Error = Error;

    fn revisions(&self, owner: &str) -> Result<Vec<Arc<Revision>>, Error> {
        let sets = self.owned_by::<SmallReplicaSet>(self.replica_sets.as_ref(), &[owner])?;
        let others =
            self.owned_by::<SmallControllerRevision>(self.controller_revisions.as_ref(), &[owner])?;
        let sets = sets.iter().map(|set| set.0.clone());
        Ok(sets
            .chain(others.iter().map(|revision| revision.0.clone()))
            .collect())
    }

    fn pods(&self, owners: &[&str]) -> Result<Vec<CachedPod>, Error> {
        let pods = self.owned_by(self.pods.as_ref(), owners)?;
        Ok(pods.into_iter().map(CachedPod).collect())
    }
}

impl Deref for CachedPod {
    type Target = Pod;

    fn deref(&self) -> &Pod {
        &self.0.0
    }
}
