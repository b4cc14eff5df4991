//! Restarts the pods of a StatefulSet in the author's order, for as long as its floor has a margin.
//!
//! `step` decides, and this module reads and deletes. It reads from the API server, since a cache
//! that still showed the last deleted pod as ready would let a second one go.

mod step;

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Api, ListParams, Patch, PropagationPolicy};
use seaworthy_gate::members::selector_of;
use seaworthy_readiness::Policy;
use seaworthy_readiness::conditions::{OwnerState, Summary};
use serde_json::json;

use self::step::{Member, Rollout, Step};
use crate::api::marks::FIRST_RESTART;
use crate::api::{Kind, ObjectKey, Result, Stop, decode, encode_object};
use crate::children::Children;
use crate::children::apply::changed;

/// No watch sees what the author's check looks at, or the end of `minReadySeconds`.
const RECHECK: Duration = Duration::from_secs(5);

/// In which order [`Context::restart_in_order`](crate::Context::restart_in_order) restarts pods, and
/// how many must stay available.
#[derive(Clone, Debug)]
#[must_use]
pub struct RestartOrder {
    policy: Policy,
    last: Vec<String>,
    allows_downtime: bool,
}

impl RestartOrder {
    /// From the highest ordinal down, and only while the floor of `policy` holds without the next pod.
    pub fn keeping(policy: Policy) -> Self {
        Self {
            policy,
            last: Vec::new(),
            allows_downtime: false,
        }
    }

    /// The pods with these names go after all others, in this order.
    pub fn ending_with(mut self, pods: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.last = pods.into_iter().map(Into::into).collect();
        self
    }

    /// Restarts a pod even if that breaks the floor, as it must with a single replica. Pods still go
    /// one at a time.
    pub fn allowing_downtime(mut self) -> Self {
        self.allows_downtime = true;
        self
    }
}

/// How far a restart is, and what the status should say of it.
pub(crate) enum Restart {
    Done,
    Underway(Summary),
    Held(Summary),
}

impl Children {
    /// Takes the next step.
    pub(crate) async fn restart_in_order<F: Future<Output = Result<(), String>>>(
        &self,
        set: &StatefulSet,
        order: &RestartOrder,
        check: impl FnOnce(String) -> F,
    ) -> Result<Restart> {
        let key = ObjectKey::of(set);
        let name = Kind::of::<StatefulSet>().describe(&key);
        require_on_delete(&name, set)?;
        if self.pass.client().dry_run.is_some() {
            return Ok(Restart::Done);
        }
        if is_up_to_date(set) {
            return self.end_restart(set).await;
        }
        // To be woken by the pods.
        self.pass
            .pods_selected_by(&key, &encode_object(set)?)
            .await?;

        let summary = |reason: &str, detail: &str| {
            Summary::new(
                OwnerState::Progressing,
                reason,
                &format!("{name}: {detail}."),
            )
        };
        let underway = |detail: &str| Restart::Underway(summary("Restarting", detail));
        let restart = match self.rollout(set).await?.next_step(order) {
            Step::Done => return self.end_restart(set).await,
            Step::Wait(detail) => underway(&detail),
            Step::Blocked(detail) => Restart::Held(summary("RestartBlocked", &detail)),
            Step::ReplaceUnavailable(members) => {
                for member in &members {
                    self.delete_member(&key, member, "it is outdated, and not ready")
                        .await?;
                }
                underway("the pods that were not ready are being replaced")
            }
            Step::Restart(member) => match check(member.name.clone()).await {
                Ok(()) => {
                    self.restart(set, order, &member).await?;
                    underway(&format!("pod {} is restarting", member.name))
                }
                Err(veto) => {
                    let detail = format!("pod {} is next, but {veto}", member.name);
                    Restart::Held(summary("RestartVetoed", &detail))
                }
            },
        };
        self.pass.requeue_after(RECHECK);
        Ok(restart)
    }

    /// Its record would count against a later rollout of the same revision, after a rollback.
    async fn end_restart(&self, set: &StatefulSet) -> Result<Restart> {
        if set.annotations().contains_key(FIRST_RESTART) {
            self.record_first_restart(set, None).await?;
        }
        Ok(Restart::Done)
    }

    async fn record_first_restart(&self, set: &StatefulSet, record: Option<String>) -> Result {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {FIRST_RESTART: record}}}));
        let kind = Kind::of::<StatefulSet>();
        let key = ObjectKey::of(set);
        self.pass.require_writable(&kind, &key)?;
        self.pass.patch(&kind, &key, &patch).await?;
        Ok(())
    }

    async fn restart(&self, set: &StatefulSet, order: &RestartOrder, member: &Member) -> Result {
        let kind = Kind::of::<StatefulSet>();
        let key = ObjectKey::of(set);
        // The author's check may have taken long.
        let rollout = self.rollout(set).await?;
        if rollout.next_step(order) != Step::Restart(member.clone()) {
            return Err(changed(&kind, &key));
        }
        if let Some(record) = rollout.first_restart_record(member) {
            self.record_first_restart(set, Some(record)).await?;
        }
        self.delete_member(&key, member, "it is outdated, and its turn has come")
            .await
    }

    async fn delete_member(&self, set: &ObjectKey, member: &Member, why: &str) -> Result {
        self.pass.owner.require_unchanged()?;
        let key = ObjectKey::new(set.namespace(), &member.name);
        let propagation = PropagationPolicy::Background;
        let deleted = self
            .pass
            .delete_child(&Kind::of::<Pod>(), &key, &member.uid, propagation, why)
            .await;
        match deleted {
            Err(error) if error.code() == Some(403) => Err(Stop::retry(
                "RequestFailed",
                format_args!("{error}; is `uses(Access::to::<Pod>().delete())` declared?"),
            )),
            other => Ok(other?),
        }
    }

    async fn rollout(&self, set: &StatefulSet) -> Result<Rollout> {
        let client = self.pass.client();
        let kind = Kind::of::<StatefulSet>();
        let key = ObjectKey::of(set);
        let selector = selector_of(&encode_object(set)?)?;
        let pods = Api::<Pod>::namespaced(client.kube.clone(), key.namespace().unwrap_or_default())
            .list(&ListParams::default().labels_from(&selector))
            .await?;
        // After the pods, so that none of them is of a newer revision than it knows.
        let raw = client.fetch(&kind, &key).await?;
        let fresh: StatefulSet = decode(&kind, &raw.ok_or_else(|| changed(&kind, &key))?)?;
        Ok(Rollout::read(&fresh, &pods.items, Timestamp::now()))
    }
}

fn require_on_delete(name: &str, set: &StatefulSet) -> Result {
    let strategy = set
        .spec
        .as_ref()
        .and_then(|spec| spec.update_strategy.as_ref());
    if strategy.is_some_and(|strategy| strategy.type_.as_deref() == Some("OnDelete")) {
        return Ok(());
    }
    Err(Stop::terminal(
        "InvalidChild",
        format_args!("{name}: spec.updateStrategy.type must be OnDelete for `restart_in_order`"),
    ))
}

fn is_up_to_date(set: &StatefulSet) -> bool {
    set.status.as_ref().is_some_and(|status| {
        status.observed_generation == set.metadata.generation
            && status.updated_replicas.unwrap_or_default() == status.replicas
    })
}
