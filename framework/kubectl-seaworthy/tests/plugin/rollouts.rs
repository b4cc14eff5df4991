//! Replays the rollout table of `docs/readiness.md` on the real controllers, and checks each verdict on the way.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use seaworthy_readiness::{Reason, State};
use seaworthy_testkit::{Cluster, Fault, NodeSpec, Result, Target, has_kubernetes};
use serde_json::{Value, json};

use crate::{
    observer::{Observation, Observer},
    run::{Running, command},
    workloads::{Rule, Rule::*, namespace, set_image, workload},
};

const NEW: &str = "app:2";
const CRASHING: &str = "app:crashing";

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    /// It finishes; and whether a pod serves throughout.
    Rolls { without_gap: bool },
    /// It stops with these pods (see [`Observation::pods`]), and finishes with this maxUnavailable.
    Deadlocks([usize; 4], u32),
    /// A StatefulSet's stops with these pods, and finishes when scaled to what fits and back.
    NeedsScaling([usize; 4]),
    /// The new image crashes, and an old pod serves on.
    Crashes,
}
use Outcome::*;

fn rolling(max_unavailable: impl Into<Value>, max_surge: impl Into<Value>) -> Value {
    let budget = json!({"maxUnavailable": max_unavailable.into(), "maxSurge": max_surge.into()});
    json!({"type": "RollingUpdate", "rollingUpdate": budget})
}

fn deployment(name: &str, (replicas, nodes): (u32, u32), rule: Rule, strategy: Value) -> Value {
    let mut deployment = workload("Deployment", name, replicas, nodes, rule);
    deployment["spec"]["strategy"] = strategy;
    deployment
}

fn stateful_set(name: &str, policy: &str) -> Value {
    let mut set = workload("StatefulSet", name, 2, 1, Required);
    set["spec"]["podManagementPolicy"] = json!(policy);
    set
}

/// On node-1, and on node-3, which is too small for it.
fn daemon_set(name: &str, strategy: Value) -> Value {
    let mut set = workload("DaemonSet", name, 0, 0, Preferred);
    let spec = set["spec"].as_object_mut().unwrap();
    spec.remove("replicas");
    spec.insert("updateStrategy".into(), strategy);
    let pod = &mut set["spec"]["template"]["spec"];
    pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
        [0]["matchExpressions"][0]["values"] = json!(["node-1", "node-3"]);
    pod["containers"][0]["resources"] = json!({"requests": {"cpu": "200m"}});
    set
}

#[rustfmt::skip]
fn table() -> Vec<(Value, Outcome)> {
    let default = || rolling("25%", "25%");
    let with_gap = Rolls { without_gap: false };
let without_gap = Rolls { without_gap: true };
    vec![
        (deployment("default",        (2, 1), Required,    default()),                   Deadlocks([1, 1, 0, 1], 2)),
        (deployment("no-surge",       (2, 1), Required,    rolling(1, 0)),               Deadlocks([1, 0, 0, 1], 2)),
        (deployment("surge",          (2, 1), Required,    rolling(1, 1)),               Deadlocks([1, 0, 0, 2], 2)),
        (deployment("all-at-once",    (2, 1), Required,    rolling("100%", "25%")),      with_gap),
        (deployment("recreate",       (2, 1), Required,    json!({"type": "Recreate"})), with_gap),
        (deployment("keys-default",   (2, 1), PerRevision, default()),                   Deadlocks([1, 0, 1, 1], 1)),
        (deployment("keys-no-surge",  (2, 1), PerRevision, rolling(1, 0)),               without_gap),
        (deployment("keys-surge",     (2, 1), PerRevision, rolling(1, 1)),               without_gap),
        (deployment("keys-crash",     (2, 1), PerRevision, rolling(1, 1)),               Crashes),
        (deployment("keys-three-1",   (3, 1), PerRevision, rolling(1, 1)),               Deadlocks([1, 0, 1, 2], 2)),
        (deployment("keys-three-2",   (3, 1), PerRevision, rolling(2, 1)),               without_gap),
        (deployment("preferred",      (2, 1), Preferred,   default()),                   without_gap),
        (deployment("one-on-one",     (1, 1), Required,    default()),                   Deadlocks([1, 0, 0, 1], 1)),
        (deployment("two-on-two",     (2, 2), Required,    default()),                   Deadlocks([2, 0, 0, 1], 1)),
        (deployment("two-on-two-1",   (2, 2), Required,    rolling(1, 0)),               without_gap),
        (deployment("three-on-two-1", (3, 2), Required,    rolling(1, 0)),               Deadlocks([2, 0, 0, 1], 2)),
        (deployment("three-on-two-2", (3, 2), Required,    rolling(2, 0)),               without_gap),
        (stateful_set("ordered", "OrderedReady"),                                        NeedsScaling([1, 1, 0, 0])),
        (stateful_set("parallel", "Parallel"),                                           NeedsScaling([1, 0, 0, 1])),
        (daemon_set("daemon-default", rolling(1, 0)),                                    Deadlocks([1, 0, 0, 1], 2)),
        (daemon_set("daemon-surge", rolling(0, 1)),                                      without_gap),
    ]
}

#[tokio::test]
async fn every_row_of_the_rollout_table_is_judged_rightly_as_it_happens() -> Result {
    let cluster = Cluster::builder().nodes(2).start().await?;
    cluster
        .add_node(NodeSpec::new("node-3").resource("cpu", "100m"))
        .await?;
    cluster.inject(Target::image(CRASHING), Fault::Crash);
    let mut table = table();
    if has_kubernetes((1, 37), "a StatefulSet's maxUnavailable").await? {
        let mut set = workload("StatefulSet", "two-at-once", 3, 2, Required);
        set["spec"]["podManagementPolicy"] = json!("Parallel");
        set["spec"]["updateStrategy"] = json!({"rollingUpdate": {"maxUnavailable": 2}});
        table.push((set, Rolls { without_gap: true }));
    }
    stream::iter(table)
        .map(|(workload, outcome)| replay(&cluster, workload, outcome))
        .buffer_unordered(8)
        .try_collect()
        .await
}

async fn replay(cluster: &Cluster, mut workload: Value, outcome: Outcome) -> Result {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let kind = text(&workload["kind"]);
    let name = text(&workload["metadata"]["namespace"]);
    namespace(cluster, &name).await?;
    let mut observer = Observer::start(cluster, &kind, &name).await?;
    cluster.apply_object(&workload).await?;
    let installed = observer
        .until("open", |observation| observation.verdict.is_open())
        .await;

    let quiet = [
        Reason::NotObserved,
        Reason::RollingOut,
        Reason::PodsMissing,
        Reason::AwaitingScheduler,
        Reason::PodsNotReady,
    ];
    for observation in std::mem::take(&mut observer.history)
        .iter()
        .filter(|observation| !observation.verdict.is_open())
    {
        assert!(
            quiet.contains(&observation.verdict.reason()),
            "{name}: alarming during the install: {observation:#?}"
        );
    }
    let deadlocks = matches!(outcome, Deadlocks(..) | NeedsScaling(_));
    let warned = !installed.verdict.warnings().is_empty();
    assert_eq!(
        warned,
        deadlocks && installed.verdict.state() == State::Degraded,
        "{name}: {installed:#?}"
    );

    let image = if outcome == Crashes { CRASHING } else { NEW };
    set_image(&mut workload, image);
    cluster.apply_object(&workload).await?;
    let arguments = format!("wait {kind}/app -n {name} --floor 1 --grace 2s --timeout 1h");
    let wait = Running::start(command(cluster.kubeconfig(), &arguments), "").await;

    match outcome {
        Rolls { .. } => {}
        Crashes => {
            let failing = observer
                .until("failing", |observation| {
                    observation.verdict.reason() == Reason::PodFailing
                })
                .await;
            assert!(failing.verdict.is_serving(), "{name}: {failing:#?}");
            wait.finish()
                .await
                .exits(1)
                .prints("Stalled (PodFailing), serving");
            return Ok(());
        }
        Deadlocks(pods, remedy) => {
            let message = blocked(&mut observer, &name, pods).await;
            assert!(
                message.contains(&format!("set maxUnavailable to {remedy}")),
                "{name}: {message}"
            );
            let strategy = if kind == "Deployment" {
                "strategy"
            } else {
                "updateStrategy"
            };
            workload["spec"][strategy]["rollingUpdate"]["maxUnavailable"] = json!(remedy);
            cluster.apply_object(&workload).await?;
        }
        NeedsScaling(pods) => {
            let message = blocked(&mut observer, &name, pods).await;
            assert!(message.contains("scale to 1 and back"), "{name}: {message}");
            workload["spec"]["replicas"] = json!(1);
            cluster.apply_object(&workload).await?;
            observer
                .until("updated", |observation| {
                    observation.verdict.state() == State::Ready
                })
                .await;
            workload["spec"]["replicas"] = json!(2);
            cluster.apply_object(&workload).await?;
        }
    }

    let state = installed.verdict.state();
    let [_, _, ready, waiting] = installed.pods;
    observer
        .until("rolled out", |observation| {
            observation.image == image
                && observation.verdict.state() == state
                && observation.pods == [0, 0, ready, waiting]
        })
        .await;
    wait.finish().await.exits(0);
    for observation in observer
        .history
        .iter()
        .filter(|observation| observation.image == image)
    {
        let Observation {
            verdict,
            pods: [old_ready, old_waiting, new_ready, _],
            whole,
            ..
        } = observation;
        assert!(
            !verdict.is_open() || (old_ready + old_waiting == 0 && *new_ready > 0),
            "{name}: open early: {observation:#?}"
        );
        assert!(
            verdict.is_open() || verdict.state() == State::Progressing,
            "{name}: {observation:#?}"
        );
        if *whole {
            assert_eq!(
                verdict.is_serving(),
                old_ready + new_ready > 0,
                "{name}: {observation:#?}"
            );
            assert!(
                verdict.is_serving() || outcome != Rolls { without_gap: true },
                "{name}: a gap: {observation:#?}"
            );
        }
    }
    Ok(())
}

/// Waits for the deadlock, sees that nothing moves, and returns the verdict's message.
async fn blocked(observer: &mut Observer, name: &str, pods: [usize; 4]) -> String {
    let is_blocked = |observation: &Observation| {
        observation.image == NEW
            && observation.pods == pods
            && observation.verdict.reason() == Reason::RolloutBlocked
    };
    let verdict = observer.until("blocked", is_blocked).await.verdict;
    assert!(verdict.is_serving(), "{name}");
    for observation in observer.during(Duration::from_secs(3)).await {
        assert!(
            is_blocked(observation),
            "{name}: called blocked, and then moved: {observation:#?}"
        );
    }
    verdict.message().to_owned()
}
