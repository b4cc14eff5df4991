//! The daemon that keeps the operator on standby while the fleet is Karpenter's.

use std::marker::PhantomData;
use std::time::{Duration, Instant};

use seaworthy::jiff::Timestamp;
use seaworthy::k8s_openapi::api::coordination::v1::Lease;
use seaworthy::k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use seaworthy::kube::Resource;
use seaworthy::prelude::*;
use seaworthy::prometheus_client::metrics::gauge::Gauge;
use seaworthy::{Access, Cluster, Daemon, Lifecycle, Object, View, tokio, tracing};
use serde::Deserialize;

use super::class_hash;
use super::presence::{LEASE, RECENT, renewed_at};
use crate::api::{NodeClaim, NodePool, TAKEN_OVER, time_left};
use crate::cloud::Adopt;
use crate::state::PoolSpec;

/// Where Karpenter's guides install it.
const USUAL_NAMESPACES: [&str; 2] = ["kube-system", "karpenter"];
/// How often the reason is said again. Events last an hour.
const REMINDER_INTERVAL: Duration = Duration::from_secs(600);
/// How soon it notices that a Lease is no longer recent.
const RECHECK_INTERVAL: Duration = Duration::from_secs(10);
/// The least time between two looks, each of which reads every claim.
const PAUSE: Duration = Duration::from_millis(100);

pub(super) fn daemon<C: Adopt>(cloud: C) -> Daemon {
    Daemon::new("standby", move |cluster, life| run(cloud, cluster, life))
        .starts_on_standby()
        .listens_on(&[])
        .uses(Access::watch::<Lease>().within(Scope::all().named(LEASE)))
        .watches::<PoolSpec>()
        .watches::<NodeClaim>()
        .watches::<ClassMetadata<C::Class>>()
        // For `takeover`, which is best run in the operator's pod.
        .uses(Access::to::<NodePool>().patch())
        .uses(Access::to::<NodeClaim>().patch())
        .uses(Access::to::<C::Class>().patch())
}

/// A class's metadata alone, so that even one that cannot be decoded counts.
#[derive(Deserialize)]
#[serde(bound = "")]
struct ClassMetadata<K> {
    metadata: ObjectMeta,
    #[serde(skip)]
    kind: PhantomData<K>,
}

impl<K: Object> View for ClassMetadata<K> {
    type Of = K;

    fn same_as(&self, other: &Self) -> bool {
        self.metadata.annotations == other.metadata.annotations
    }
}

/// Why the operator must not act.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Cause {
    Running,
    Returned,
    Claims,
}

impl Cause {
    fn message(self) -> &'static str {
        match self {
            Self::Running => {
                "Seaworthy changes nothing, since Karpenter runs or has just run. \
                 To switch, stop Karpenter and run `takeover`"
            }
            Self::Returned => {
                "Seaworthy changes nothing, since Karpenter has run since the takeover. \
                 To go back to Karpenter, run `uninstall`; or else stop it and run `takeover` again"
            }
            Self::Claims => {
                "Seaworthy changes nothing, since Karpenter has NodeClaims that are not adopted. \
                 To switch, stop Karpenter and run `takeover`"
            }
        }
    }
}

async fn run<C: Adopt>(cloud: C, cluster: Cluster, mut life: Lifecycle) -> Result {
    let gauge: Gauge = Gauge::default();
    let help = "Whether the provisioner changes nothing, since the fleet is Karpenter's";
    cluster.register_metric("seaworthy_provisioner_standby", help, gauge.clone());
    let stopping = life.clone();
    let mut announced: Option<(Cause, Instant)> = None;
    loop {
        let cause = cause::<C>(&cluster)?;
        if cause.is_none() && announced.take().is_some() {
            cloud.expire_instances();
            tracing::info!("the standby has ended");
        }
        cluster.set_standby(cause.is_some());
        gauge.set(cause.is_some().into());
        life.ready();
        let is_said = |cause| {
            announced
                .is_some_and(|(said, time)| said == cause && time.elapsed() < REMINDER_INTERVAL)
        };
        if let Some(cause) = cause.filter(|cause| !is_said(*cause)) {
            announce::<C>(cause, &cluster)?;
            announced = Some((cause, Instant::now()));
        }
        tokio::time::sleep(PAUSE).await;
        tokio::select! {
            () = stopping.stopping() => return Ok(()),
            _ = tokio::time::timeout(RECHECK_INTERVAL, life.changed()) => {}
        }
    }
}

fn cause<C: Adopt>(cluster: &Cluster) -> Result<Option<Cause>> {
    let classes = cluster.list::<ClassMetadata<C::Class>>()?;
    let annotation = |key: &str| -> Vec<String> {
        let all = classes.iter().flat_map(|class| &class.metadata.annotations);
        all.filter_map(|annotations| annotations.get(key).cloned())
            .collect()
    };
    // A tenant can make a Lease of any name, but cannot write to a class as Karpenter does.
    let has_marked_a_class = !annotation(&class_hash::<C>().version_key()).is_empty();
    let mut leases = cluster.list::<Lease>()?;
    leases.retain(|lease| {
        has_marked_a_class || USUAL_NAMESPACES.contains(&&*lease.namespace().unwrap_or_default())
    });
    let renewal = leases.iter().filter_map(|lease| renewed_at(lease)).max();
    let records = annotation(TAKEN_OVER);
    let stopped = records.iter().filter_map(|time| time.parse().ok()).max();

    let claims = cluster.list::<NodeClaim>()?;
    let has_claims = claims
        .iter()
        .any(|claim| claim.spec.node.node_class_ref.is::<C::Class>() && claim.is_karpenters());
    Ok(lease_cause(renewal, stopped).or(has_claims.then_some(Cause::Claims)))
}

/// `stopped` is the last renewal before the takeover, if there has been one.
fn lease_cause(renewal: Option<Timestamp>, stopped: Option<Timestamp>) -> Option<Cause> {
    let renewal = renewal?;
    match stopped {
        Some(stopped) => (renewal > stopped).then_some(Cause::Returned),
        // Removing Karpenter leaves its Lease behind.
        None => time_left(renewal, RECENT).map(|_| Cause::Running),
    }
}

fn announce<C: Adopt>(cause: Cause, cluster: &Cluster) -> Result {
    tracing::warn!("{}", cause.message());
    for pool in cluster.list::<PoolSpec>()? {
        if pool.class_ref().is::<C::Class>() {
            cluster.warn_about(pool.object_ref(&()), "AwaitingTakeover", cause.message());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_counts_while_it_is_recent_or_newer_than_the_takeover() {
        let now = Timestamp::now();
        let ago = |seconds| Some(now - Duration::from_secs(seconds));
        for (renewal, stopped, expected) in [
            (None, None, None),
            (None, ago(5), None),
            (ago(60), None, Some(Cause::Running)),
            (ago(3600), None, None),
            (ago(5), ago(5), None),
            (ago(3600), ago(7200), Some(Cause::Returned)),
        ] {
            assert_eq!(lease_cause(renewal, stopped), expected);
        }
    }
}
