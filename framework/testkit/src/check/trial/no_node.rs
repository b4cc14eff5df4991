//! The step in which a replica has no node.

use std::collections::BTreeSet;

use super::{Stop, Symptom, Trial, wait::Until};
use crate::check::{
    input::edit::Edit,
    judge::status,
    nodes::Shortage,
    plan::Goal,
    snapshot::{Snapshot, Stored, WORKLOADS},
};

impl Trial<'_> {
    pub(super) async fn lose_node(
        &mut self,
        upgrade: Option<&Edit>,
        goal: &Goal,
    ) -> Result<(), Stop> {
        let before = self.snapshot.clone();
        if let Some(victim) = victim(&before) {
            self.tell(format!("leave no room for {}", victim.title()));
            let peers = peers(&before, victim)
                .map(|pod| pod.uid().to_owned())
                .collect();
            let name = format!("{}-{}", before.trial, self.story.len());
            self.shortage = Some(
                Shortage::begin(self.operator.cluster, name, victim.namespace(), peers).await?,
            );
            self.delete_object(victim).await?;
            let harm = |trial: &Self| harm(&before, &trial.snapshot, victim);
            self.wait(Until::Held(self.pace.hold), Symptom::Shortage, harm)
                .await?;
            if let Some(edit) = upgrade {
                self.tell(format!(", {edit}"));
                self.edit(edit).await?;
                self.upgrade_short_of_a_node(&before, victim, goal).await?;
            }
            self.tell(", and make room");
            if let Some(shortage) = &mut self.shortage {
                shortage.end(&self.admin).await?;
            }
        } else if let Some(edit) = upgrade {
            self.tell(edit.to_string());
            self.edit(edit).await?;
        }
        match upgrade {
            Some(edit) => self.reach_or_refuse(edit, &before, goal).await,
            None => self.reach(&goal.reference, self.pace.quiet).await,
        }
    }

    async fn upgrade_short_of_a_node(
        &mut self,
        before: &Snapshot,
        victim: &Stored,
        goal: &Goal,
    ) -> Result<(), Stop> {
        let reference = &goal.reference.snapshot;
        let is_down = |trial: &Self| !peers(&trial.snapshot, victim).any(Stored::is_ready);
        let problems = |trial: &Self| {
            let now = &trial.snapshot;
            let says_why = !status::news(now, &[before, reference]).is_empty();
            if is_down(trial) {
                vec!["no replica runs".into()]
            } else if says_why || is_upgrading(now, reference, victim) {
                Vec::new()
            } else {
                vec![format!(
                    "it neither upgrades nor says why it waits. Its status: {}",
                    status::summary(now)
                )]
            }
        };
        let waited = self
            .wait(Until::Held(self.pace.hold * 2), Symptom::Shortage, problems)
            .await;
        if let Err(Stop::Failed(Symptom::Shortage, _)) = waited
            && !is_down(self)
            && !self
                .warnings_since(before.resource.as_ref())
                .await?
                .is_empty()
        {
            return Ok(());
        }
        waited
    }
}

/// The last pod of a workload that has several. A DaemonSet's pods would take the spare nodes.
fn victim(snapshot: &Snapshot) -> Option<&Stored> {
    let has_peers = |pod: &&Stored| peers(snapshot, pod).filter(|peer| peer.is_ready()).count() > 1;
    let last = snapshot
        .replicas()
        .filter(has_peers)
        .max_by_key(|pod| pod.name());
    last.filter(|_| snapshot.of("daemonsets").next().is_none())
}

/// The pods of the victim's workload.
fn peers<'a>(
    snapshot: &'a Snapshot,
    victim: &Stored,
) -> impl Iterator<Item = &'a Stored> + use<'a> {
    let workload = victim.workload();
    snapshot
        .replicas()
        .filter(move |pod| pod.workload() == workload)
}

/// What the loss of one pod has cost besides.
fn harm(before: &Snapshot, now: &Snapshot, victim: &Stored) -> Vec<String> {
    let ready = |snapshot| peers(snapshot, victim).filter(|pod| pod.is_ready()).count();
    let services = |snapshot: &Snapshot| -> BTreeSet<_> {
        snapshot.of("services").map(Stored::title).collect()
    };
    let mut lines: Vec<_> = services(before)
        .difference(&services(now))
        .map(|title| format!("{title} is gone"))
        .collect();
    if ready(now) + 1 < ready(before) {
        lines.push(format!(
            "only {} of {} replicas run",
            ready(now),
            ready(before)
        ));
    }
    lines
}

/// Whether the pods that run are new. A rollout that is left to Kubernetes counts too, since its
/// workload says why it waits, unless the resource claims to be ready meanwhile.
fn is_upgrading(now: &Snapshot, reference: &Snapshot, victim: &Stored) -> bool {
    let wanted = reference.images();
    let is_new = |stored: &Stored| stored.images().iter().all(|image| wanted.contains(image));
    let mut workloads = now
        .children()
        .filter(|child| WORKLOADS.contains(&&*child.resource));
    let is_handed_over = workloads.any(|workload| {
        workload.name() == victim.workload()
            && is_new(workload)
            && workload.spec()["updateStrategy"]["type"] != "OnDelete"
    });
    peers(now, victim).filter(|pod| pod.is_ready()).all(is_new)
        || (is_handed_over && status::is_ready(now) != Some(true))
}
