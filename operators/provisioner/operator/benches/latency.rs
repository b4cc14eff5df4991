//! Measures the waits that the provisioner causes, on the real control plane.
//!
//! `cargo bench --bench latency`, or `cargo test --bench latency` for a debug build.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use seaworthy::k8s_openapi::api::core::v1::Pod;
use seaworthy::k8s_openapi::api::events::v1::Event;
use seaworthy::kube::api::{Api, DynamicObject, ListParams, WatchEvent, WatchParams};
use seaworthy::kube::{Resource, ResourceExt};
use seaworthy_testkit::{Cluster, Result};
use serde_json::{Value, json};

const TRIALS: usize = 15;
const HEADROOM: &str = include_str!("../tests/fixtures/headroom.yaml");
const STORM: &str = include_str!("../tests/fixtures/event-storm.yaml");

#[tokio::main]
async fn main() -> Result {
    let cluster = Cluster::start().await?;
    cluster.install(env!("CARGO_BIN_EXE_seaworthy-provisioner")).await?;
    report("creation to binding, with a buffer", buffered_pods(&cluster).await?);
    drop(cluster);

    let cluster = Cluster::builder().timeout(Duration::from_secs(600)).start().await?;
    cluster.install(env!("CARGO_BIN_EXE_seaworthy-provisioner")).await?;
    let claims = cluster.dynamic("karpenter.sh/v1", "NodeClaim", None).await?;
    let (without_buffer, _) = HEADROOM.rsplit_once("---").expect("the buffer is the last document");

    cluster
        .apply(
            &without_buffer.replace("replicas: 2", "replicas: 0").replace("bootDelay: 30s", "bootDelay: 1h"),
        )
        .await?;
    cluster.wait_quiet("seaworthy-provisioner", Duration::from_secs(3)).await?;
    report("verdict to NodeClaim", lone_pods(&cluster, &claims, "calm").await?);

    let storm_ends = Instant::now() + Duration::from_secs(300);
    cluster.apply(STORM).await?;
    cluster
        .wait_for_list(&cluster.api::<Pod>("event-storm"), "", "3,000 pods", |pods| pods.len() == 3000)
        .await?;
    cluster.wait_quiet("system:kube-scheduler", Duration::from_secs(5)).await?;
    report("the same, beside 3,000 hopeless pods", lone_pods(&cluster, &claims, "storm").await?);
    tokio::time::sleep_until(storm_ends.into()).await;
    let writes = cluster.writes_by("seaworthy-provisioner").await?;
    let mut events = cluster.all::<Event>().list(&Default::default()).await?.items;
    events.retain(|event| event.reporting_controller.as_deref() == Some("seaworthy-provisioner"));
    let longest = events.iter().filter_map(|event| event.note.as_ref()).map(String::len).max().unwrap_or(0);
    let writes = writes.iter().filter(|write| write.resource == "events").count();
    println!(
        "five minutes of those pods: {} events, {writes} writes, the longest of {longest} bytes",
        events.len()
    );
    Ok(())
}

/// Each pod fills a node, so each needs a claim of its own.
async fn lone_pods(cluster: &Cluster, claims: &Api<DynamicObject>, prefix: &str) -> Result<Vec<Duration>> {
    let (pods, mut waits) = (cluster.api::<Pod>("headroom"), Vec::new());
    for name in (0..TRIALS).map(|trial| format!("{prefix}-{trial}")) {
        let judged = |pod: &Pod| {
            pod.name_any() == name && pod.status.as_ref().is_some_and(|it| it.conditions.is_some())
        };
        let claimed = |claim: &DynamicObject| {
            claim.annotations()["seaworthy.dev/planned-pods"] == format!("headroom/{name}")
        };
        let (verdict, claim) = (watch_for(&pods, judged).await?, watch_for(claims, claimed).await?);
        let pod = pod(&name, "3");
        let (verdict, claim, ()) = tokio::try_join!(verdict, claim, cluster.apply_object(&pod))?;
        waits.push(claim.saturating_duration_since(verdict));
        cluster.wait_quiet("seaworthy-provisioner", Duration::from_millis(500)).await?;
    }
    Ok(waits)
}

/// A node takes 30 s to boot, and the buffer has room for every trial's pod.
async fn buffered_pods(cluster: &Cluster) -> Result<Vec<Duration>> {
    let (workload, buffer) = HEADROOM.rsplit_once("---").expect("the buffer is the last document");
    cluster
        .apply(&format!("{workload}---{}", buffer.replace("replicas: 2", &format!("replicas: {TRIALS}"))))
        .await?;
    let (pods, mut waits) = (cluster.api::<Pod>("headroom"), Vec::new());
    let is_bound = |pod: &Pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
    cluster
        .wait_for_list(&pods, "", "two bound pods", |pods| {
            pods.iter().filter(|pod| is_bound(pod)).count() == 2
        })
        .await?;
    cluster.wait_quiet("seaworthy-provisioner", Duration::from_secs(3)).await?;
    for name in (0..TRIALS).map(|trial| format!("warm-{trial}")) {
        let bound = watch_for(&pods, |pod| pod.name_any() == name && is_bound(pod)).await?;
        let (pod, start) = (pod(&name, "1500m"), Instant::now());
        waits.push(tokio::try_join!(bound, cluster.apply_object(&pod))?.0 - start);
    }
    Ok(waits)
}

fn pod(name: &str, cpu: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "headroom"}, "spec": {
        "nodeSelector": {"scenario": "headroom"},
        "tolerations": [{"key": "scenario", "operator": "Exists"}],
        "containers": [{"name": "app", "image": "app:1", "resources": {"requests": {"cpu": cpu}}}],
    }})
}

/// Starts a watch, and returns the future of the time at which it shows an object for which `holds`.
async fn watch_for<K>(
    api: &Api<K>,
    holds: impl Fn(&K) -> bool,
) -> Result<impl Future<Output = Result<Instant>>>
where
    K: Resource + Clone + serde::de::DeserializeOwned + std::fmt::Debug + Send + 'static,
{
    // A watch from "0" is a streaming list, which this etcd cannot serve.
    let now = api.list(&ListParams::default().limit(1)).await?.metadata.resource_version.unwrap_or_default();
    let mut events = api.watch(&WatchParams::default(), &now).await?.boxed();
    Ok(async move {
        loop {
            match events.try_next().await?.expect("the watch ended first") {
                WatchEvent::Added(object) | WatchEvent::Modified(object) if holds(&object) => {
                    return Ok(Instant::now());
                }
                _ => {}
            }
        }
    })
}

fn report(what: &str, mut waits: Vec<Duration>) {
    waits.sort();
    let [least, median, most] = [0, TRIALS / 2, TRIALS - 1].map(|at| waits[at].as_millis());
    println!("{what:<40} median {median:>5} ms, from {least} to {most}");
}
