//! The Database resource, and its reconciler.

use std::sync::Arc;

use seaworthy::k8s_openapi::api::core::v1::{Pod, Secret};
use seaworthy::k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use seaworthy::{RestartOrder, prelude::*};

use crate::objects;

/// A database that works while a majority of its members are in sync.
#[seaworthy::resource(group = "examples.seaworthy.dev", version = "v1", kind = "Database")]
#[kube(namespaced, status = "DatabaseStatus")]
pub struct DatabaseSpec {
    /// The members' image.
    #[schemars(length(min = 1, max = 1024), pattern(r"^\S+$"))]
    pub image: String,
    /// How many members there are. With fewer than three, a restart means downtime.
    #[schemars(range(min = 1, max = 9))]
    pub replicas: u8,
    /// The size of each member's volume. It can grow, but not shrink.
    #[schemars(extend("pattern" = r"^\d+(\.\d+)?([KMGTPE]i|[kMGTPE]|[eE]\d+)?$"))]
    pub storage: Quantity,
    /// A Secret with the members' certificate. They restart when it changes.
    #[schemars(length(min = 1, max = 253))]
    pub tls_secret: Option<String>,
}

/// What the operator reports, beside the conditions.
#[seaworthy::schema]
pub struct DatabaseStatus {
    /// The pod that takes writes.
    primary: Option<String>,
}

pub(crate) struct Databases;

impl Reconciler for Databases {
    type Resource = Database;

    async fn reconcile(&self, db: &Database, cx: &mut Context) -> Result {
        let name = db.name_any();
        let namespace = db.namespace().unwrap_or_default();
        let mut members = cx.list_in::<Pod>(&namespace)?;
        members.retain(|pod| pod.labels().get(objects::LABEL) == Some(&name) && is_ready(pod));
        // Members label their own pods, as Patroni's do. Until one is elected, the first leads.
        let leader = members.iter().find(|pod| is(pod, "leader"));
        let primary = leader.or(members.first()).map(|pod| pod.name_any());
        let status = DatabaseStatus { primary };
        cx.set_status(&status)?;

        let mut tls = None;
        if let Some(name) = &db.spec.tls_secret {
            let missing = Stop::waiting("NoTlsSecret", format!("Secret {name} does not exist"));
            tls = Some(cx.get::<Secret>((&namespace, name))?.ok_or(missing)?);
        }
        // The claims outlive the Database, so the password that opens them must too.
        cx.apply(objects::password(&name)?)
            .once()
            .retained()
            .await?;
        cx.apply(objects::peer_service(&name)?).await?;
        let set = cx.apply(objects::stateful_set(db, tls.as_deref())?).await?;

        let mut order = RestartOrder::keeping(Policy::majority()).ending_with(status.primary);
        if db.spec.replicas < 3 {
            order = order.allowing_downtime();
        }
        let all_in_sync = |_| in_sync(&members, members.len());
        cx.restart_in_order(&set, order, all_in_sync).await?;

        // Ready pods prove no quorum: they may not have found each other.
        let quorum = |_| in_sync(&members, usize::from(db.spec.replicas) / 2 + 1);
        let gate = Gate::serving(Policy::majority());
        let verdict = cx.gate_if(&set, gate, quorum).await?;
        cx.apply(objects::client_service(&name)?).await?;
        cx.budget_disruptions(&set, &verdict).await
    }
}

async fn in_sync(members: &[Arc<Pod>], needed: usize) -> Result<(), String> {
    match members.iter().filter(|pod| !is(pod, "syncing")).count() {
        count if count >= needed => Ok(()),
        count => Err(format!("{count} of {needed} needed members are in sync")),
    }
}

fn is(pod: &Pod, role: &str) -> bool {
    pod.labels().get("role").is_some_and(|own| own == role)
}

fn is_ready(pod: &Pod) -> bool {
    let conditions = pod.status.iter().flat_map(|status| &status.conditions);
    let mut conditions = conditions.flatten();
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
