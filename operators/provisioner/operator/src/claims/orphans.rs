//! Removes the instances and Nodes whose claim is gone, as after someone removed its finalizer by hand.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use seaworthy::kube::Resource;
use seaworthy::{Access, Cluster, Rerun, Result, Task, View, Worker};
use serde::Deserialize;

use crate::api::{FINALIZER, NodeClaim};
use crate::views::Machine;
use crate::{Cloud, Provisioner};

const PERIOD: Duration = Duration::from_secs(120);

pub(crate) fn task<C: Cloud>(provisioner: &Arc<Provisioner<C>>) -> Task {
    let task = Task::new("orphans", Orphans(provisioner.clone()))
        .watches::<ClaimId>()
        .uses(Access::watch::<Machine>().patch());
    provisioner.cloud_access().fold(task, Task::uses)
}

/// A claim's identity alone, so that even one that cannot be decoded keeps its instance.
#[derive(Deserialize)]
struct ClaimId {
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    uid: String,
}

impl View for ClaimId {
    type Of = NodeClaim;

    fn same_as(&self, other: &Self) -> bool {
        self.metadata.uid == other.metadata.uid
    }
}

struct Orphans<C>(Arc<Provisioner<C>>);

impl<C: Cloud> Worker for Orphans<C> {
    async fn work(&mut self, cluster: &Cluster) -> Result<Rerun> {
        let mut instances = self.0.cloud.instances(cluster).await?;
        let cached = cluster.list::<ClaimId>()?;
        let cached: HashSet<_> = cached.iter().map(|claim| &claim.metadata.uid).collect();
        instances.retain(|instance| !instance.terminating && !cached.contains(&instance.claim_uid));
        // Nodes of another provider have the same finalizer, but not this label.
        let class = format!("{}/{}", C::Class::group(&()), C::Class::kind(&()).to_lowercase());
        let is_held = |machine: &Machine, claims: &HashSet<&String>| {
            machine.terminating
                && machine.finalizers.iter().any(|it| it == FINALIZER)
                && machine.node.labels.contains_key(&class)
                && machine.owners.iter().all(|owner| !claims.contains(&owner.uid))
        };
        let mut machines = cluster.list::<Machine>()?;
        machines.retain(|machine| is_held(machine, &cached));
        if !instances.is_empty() || !machines.is_empty() {
            // Terminating cannot be undone, so a cache is not evidence enough.
            let api = seaworthy::kube::Api::<NodeClaim>::all(cluster.client());
            let stored = api.list_metadata(&Default::default()).await?;
            let stored: HashSet<_> = stored.iter().filter_map(|claim| claim.metadata.uid.as_ref()).collect();
            for instance in instances.iter().filter(|instance| !stored.contains(&instance.claim_uid)) {
                seaworthy::tracing::info!(
                    instance = instance.provider_id,
                    "terminating an instance that has no claim"
                );
                self.0.cloud.terminate(cluster, &instance.claim_uid).await?;
            }
            for machine in machines.iter().filter(|machine| is_held(machine, &stored)) {
                super::termination::let_go(machine, cluster).await?;
            }
        }
        Ok(Rerun::Within(PERIOD))
    }
}
