//! A Deployment's last ready pod is evicted only once its successor is ready.

use std::collections::BTreeSet;

use seaworthy::k8s_openapi::api::apps::v1::Deployment;
use seaworthy::kube::api::ListParams;

use super::dashboards::{assert_served, scrape, value};
use super::history::History;
use super::*;

const SUPERSEDED: &str = "seaworthy.dev/superseded";
const HASH: &str = "pod-template-hash";

#[tokio::test(flavor = "multi_thread")]
async fn a_move_starts_the_successor_first_where_it_may() -> Result {
    let env = TestEnv::start().await?;
    tokio::try_join!(
        lone_replica(&env),
        two_nodes_at_once(&env),
        budget_without_spare(&env),
        spread_over_zones(&env),
        recreated(&env),
        under_a_quota(&env),
        quota_without_room_for_a_spare(&env),
        quota_that_refuses_the_spare(&env),
        quota_with_room_for_one(&env),
        selected_by_revision(&env, "Service"),
        selected_by_revision(&env, "PodDisruptionBudget"),
        never_ready(&env),
        changed(&env),
        deleted(&env),
        not_yet_available(&env),
        emptied(&env)
    )?;
    let metrics = scrape(&env).await?;
    assert_served(&metrics);
    let lone = r#"nodepool="lone""#;
    let emptied = r#"nodepool="emptied""#;
    for (metric, labels, expected) in [
        ("karpenter_pods_drained_total", [lone, "drifted"], 1.0),
        ("karpenter_nodes_terminated_total", [lone, ""], 1.0),
        (
            "karpenter_voluntary_disruption_decisions_total",
            ["\"empty\"", "delete"],
            1.0,
        ),
        ("karpenter_nodes_total_pod_requests", [lone, "\"cpu\""], 1.0),
        (
            "seaworthy_nodes_price_usd_per_hour",
            [lone, "m5.large"],
            0.0982,
        ),
        (
            "seaworthy_consolidation_savings_usd_per_hour_total",
            [emptied, ""],
            0.0982,
        ),
    ] {
        env.wait_until(metric, async || {
            let metrics = scrape(&env).await.map_err(|error| error.to_string())?;
            let found = value(&metrics, metric, &labels);
            (found == Some(expected))
                .then_some(())
                .ok_or(format!("{found:?}"))
        })
        .await?;
    }
    uninstalled(&env).await
}

/// A Deployment on the pool of its name, with `changes` merged into its spec. Its pods are ready only
/// once their gate is opened.
fn gated(name: &str, replicas: u32, changes: Value) -> Value {
    let gate = json!({"readinessGates": [{"conditionType": "example.com/warm"}]});
    let mut workload = deployment(name, name, replicas, "1", gate);
    merge(&mut workload["spec"], changes);
    workload
}

/// Makes the pods of `workload` ready on a new pool, and then its nodes drift. Returns the pods and
/// the claims.
async fn drift(
    env: &TestEnv,
    workload: &Value,
    nodes: usize,
) -> Result<(Vec<String>, Vec<DynamicObject>)> {
    let name = workload["metadata"]["name"].as_str().unwrap();
    let replicas = workload["spec"]["replicas"].as_u64().unwrap() as usize;
    let changes = json!({"limits": {"cpu": "100"}, "disruption": {"budgets": [{"nodes": "100%"}]}});
    env.add_pool(name, json!({}), changes).await?;
    env.apply_object(workload).await?;
    let pods = warm_up(env, name, replicas).await?;
    let claims = env.ready_claims(name, nodes).await?;
    env.set_class(name, json!({"image": "two"})).await?;
    Ok((pods, claims))
}

/// Waits until the app has `count` pods, and makes them all ready.
async fn warm_up(env: &TestEnv, app: &str, count: usize) -> Result<Vec<String>> {
    let pods = Vec::from_iter(env.running(&format!("app={app}"), count).await?.into_keys());
    for pod in &pods {
        env.open_readiness_gate(pod).await?;
    }
    Ok(pods)
}

/// Waits until the pod is marked and its successor runs, and returns the successor.
async fn successor_of(env: &TestEnv, app: &str, pod: &str) -> Result<String> {
    let is_marked = |pod: &Pod| pod.labels().contains_key(SUPERSEDED);
    let marked = env
        .wait_for(&env.api("default"), pod, "to be marked", is_marked)
        .await?;
    assert_eq!(controller_of(&marked), "Deployment");
    let own = env.running(&format!("app={app},{HASH}"), 1).await?;
    Ok(own.into_keys().next().unwrap())
}

fn controller_of(pod: &Pod) -> &str {
    let mut owners = pod.owner_references().iter();
    &owners
        .find(|owner| owner.controller == Some(true))
        .unwrap()
        .kind
}

fn is_restored(pod: &Pod) -> bool {
    pod.labels().contains_key(HASH)
        && !pod.labels().contains_key(SUPERSEDED)
        && pod.owner_references().len() == 1
        && controller_of(pod) == "ReplicaSet"
        && pod.metadata.deletion_timestamp.is_none()
}

async fn was_evicted(env: &TestEnv, pod: &str) -> Result<bool> {
    Ok(env.evicted().await?.iter().any(|evicted| evicted == pod))
}

async fn lone_replica(env: &TestEnv) -> Result {
    let (pods, claims) = drift(env, &gated("lone", 1, json!({})), 1).await?;
    let successor = successor_of(env, "lone", &pods[0]).await?;
    let node = claims[0].name_any();
    env.wait_for(&env.claims, &node, "to wait for the successor", |claim| {
        condition(claim, "Drained")["message"]
            .to_string()
            .contains("until its successor is ready")
    })
    .await?;
    assert!(!was_evicted(env, &pods[0]).await?);
    let set = env
        .api::<Pod>("default")
        .get(&successor)
        .await?
        .owner_references()[0]
        .name
        .clone();

    env.open_readiness_gate(&successor).await?;
    env.replaced("lone", 1, &claims).await?;
    assert!(was_evicted(env, &pods[0]).await?);
    assert!(env.running("app=lone", 1).await?.contains_key(&successor));
    assert_eq!(
        env.api::<Deployment>("default")
            .get("lone")
            .await?
            .metadata
            .generation,
        Some(1)
    );
    let expected = [
        (
            "ReplicaSet",
            &set,
            format!("Evicted from node {node}: Drifted"),
        ),
        (
            "Node",
            &node,
            "Its pods are being evicted: Drifted".to_owned(),
        ),
    ];
    for (kind, name, note) in expected {
        env.wait_until(&format!("one event on the {kind}"), async || {
            let mut events = env.events().await.map_err(|error| error.to_string())?;
            events.retain(|event| {
                let subject = json!(event.regarding);
                subject["kind"] == kind && subject["name"] == **name
            });
            let notes: Vec<_> = events.into_iter().filter_map(|event| event.note).collect();
            (notes == [&*note])
                .then_some(())
                .ok_or(format!("{notes:?}"))
        })
        .await?;
    }
    Ok(())
}

/// Each drain sees a ready pod on the other node, and only one may rely on it.
async fn two_nodes_at_once(env: &TestEnv) -> Result {
    let apart = json!({"template": {"spec": apart_from("pair", "kubernetes.io/hostname")}});
    let (pods, claims) = drift(env, &gated("pair", 2, apart), 2).await?;
    let kept = env.running(&format!("app=pair,{SUPERSEDED}"), 1).await?;
    let is_new = |pod: &Pod| !pods.contains(&pod.name_any());
    let own = format!("app=pair,{HASH}");
    let new = env
        .wait_for_list(&env.api("default"), &own, "two successors", |own| {
            own.len() == 2 && own.iter().all(is_new)
        })
        .await?;
    for pod in &pods {
        assert_eq!(was_evicted(env, pod).await?, !kept.contains_key(pod));
    }
    for pod in new {
        env.open_readiness_gate(&pod.name_any()).await?;
    }
    env.wait_gone(&env.claims, &claims[0].name_any()).await?;
    env.wait_gone(&env.claims, &claims[1].name_any()).await
}

async fn budget_without_spare(env: &TestEnv) -> Result {
    env.apply_object(&pod_budget("full", 0)).await?;
    let (pods, claims) = drift(env, &gated("full", 1, json!({})), 1).await?;
    let why = env
        .warning(&claims[0].name_any(), "DisruptionBlocked")
        .await?;
    assert!(why.contains("PodDisruptionBudget default/full"), "{why}");

    let mut budget = pod_budget("full", 0);
    budget["spec"] = json!({"minAvailable": "100%", "selector": budget["spec"]["selector"]});
    env.apply_object(&budget).await?;
    let successor = successor_of(env, "full", &pods[0]).await?;
    env.open_readiness_gate(&successor).await?;
    env.replaced("full", 1, &claims).await.map(drop)
}

/// The old pod counts in its zone while its successor is scheduled, so only another zone will do.
async fn spread_over_zones(env: &TestEnv) -> Result {
    let constraint = json!({
        "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "zoned"}},
    });
    let spread = json!({"topologySpreadConstraints": [constraint]});
    env.add_pool("zoned", json!({}), json!({})).await?;
    env.apply_object(&deployment("zoned", "zoned", 1, "1", spread))
        .await?;
    let old = env.ready_claims("zoned", 1).await?.remove(0);
    assert_eq!(old.labels()[ZONE], "us-east-2a");
    let elsewhere = json!({"nodeSelector": {ZONE: "us-east-2b"}});
    let fixed = protected(deployment("zoned-other", "zoned", 1, "1500m", elsewhere));
    env.apply_object(&fixed).await?;
    env.running("app in (zoned, zoned-other)", 2).await?;
    env.ready_claims("zoned", 2).await?;

    env.set_class("zoned", json!({"image": "two"})).await?;
    let old_zone = old.labels()[ZONE].clone();
    let claims = env.replaced("zoned", 2, &[old]).await?;
    assert!(claims.iter().all(|claim| claim.labels()[ZONE] != old_zone));
    // No node was launched in the old zone first.
    let mut launches = env.writes_by(OPERATOR).await?;
    launches.retain(|write| write.verb == "create" && write.resource == "nodeclaims");
    launches.retain(|write| write.name.starts_with("zoned-"));
    assert_eq!(launches.len(), 3, "{launches:#?}");
    Ok(())
}

async fn recreated(env: &TestEnv) -> Result {
    let workload = gated("recreated", 1, json!({"strategy": {"type": "Recreate"}}));
    let (pods, claims) = drift(env, &workload, 1).await?;
    env.replaced("recreated", 1, &claims).await?;
    let writes = env.writes_by(OPERATOR).await?;
    let mut own = writes.iter().filter(|write| write.name == pods[0]);
    assert!(own.all(|write| !write.subresource.is_empty()));
    Ok(())
}

/// The quota forbids two at once, so the pod is evicted without a successor.
async fn under_a_quota(env: &TestEnv) -> Result {
    let claim = drift_under_quota(env, "quota", json!({"hard": {"pods": "1"}}), &[]).await?;
    env.wait_gone(&env.claims, &claim).await?;
    env.running(&format!("app=quota,{HASH}"), 1).await.map(drop)
}

fn quota(spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}, "spec": spec})
}

fn budget_of_one(app: &str) -> Value {
    let mut budget = pod_budget(app, 0);
    budget["spec"] = json!({"minAvailable": 1, "selector": budget["spec"]["selector"]});
    budget
}

/// Runs a lone replica and `others` in a namespace with this quota, on a node that then drifts.
/// Returns its claim.
async fn drift_under_quota(
    env: &TestEnv,
    name: &str,
    spec: Value,
    others: &[Value],
) -> Result<String> {
    let space = env.in_namespace(name).await?;
    space.apply_object(&quota(spec)).await?;
    let lone = deployment(name, name, 1, "1", json!({}));
    space
        .apply(&json!([&[lone], others].concat()).to_string())
        .await?;
    let count = 1 + others
        .iter()
        .filter(|other| other["kind"] == "Deployment")
        .count();
    let pods = env.api::<Pod>(name);
    env.wait_for_list(&pods, "", "to exist", |pods| pods.len() == count)
        .await?;
    env.add_pool(name, json!({}), json!({})).await?;
    let all_ready = |pods: &[Pod]| pods.iter().all(is_serving);
    env.wait_for_list(&pods, "", "to be ready", all_ready)
        .await?;
    let claims = env.ready_claims(name, 1).await?;
    env.set_class(name, json!({"image": "two"})).await?;
    Ok(claims[0].name_any())
}

/// No drain begins that could not end, and the claim says what to change.
async fn quota_without_room_for_a_spare(env: &TestEnv) -> Result {
    let cpu = |amount: &str| json!({"hard": {"requests.cpu": amount}});
    let name = drift_under_quota(env, "short", cpu("1900m"), &[budget_of_one("short")]).await?;
    env.wait_for_reason(&env.claims, &name, "DisruptionBlocked", "ResourceQuota")
        .await?;
    let claim = env.ready_claims("short", 1).await?.remove(0);
    let why = &condition(&claim, "DisruptionBlocked")["message"];
    assert!(
        why.to_string().contains("ResourceQuota short/team"),
        "{why}"
    );
    tokio::task::block_in_place(|| env.assert_explains(&claim, "DisruptionBlocked"));
    let space = env.in_namespace("short").await?;
    space.apply_object(&quota(cpu("2"))).await?;
    env.wait_gone(&env.claims, &name).await
}

/// Whether a quota with scopes applies is left to the API server.
async fn quota_that_refuses_the_spare(env: &TestEnv) -> Result {
    let spec = json!({"hard": {"pods": "1"}, "scopes": ["NotTerminating"]});
    let name = drift_under_quota(env, "scoped", spec, &[budget_of_one("scoped")]).await?;
    let names_quota = |claim: &DynamicObject| {
        let why = condition(claim, "Drained")["message"].to_string();
        why.contains("exceeded quota: team")
    };
    env.wait_for(&env.claims, &name, "to name the quota", names_quota)
        .await
        .map(drop)
}

/// Two lone replicas take turns at the one place that is left.
async fn quota_with_room_for_one(env: &TestEnv) -> Result {
    let other = deployment("turns-other", "turns", 1, "100m", json!({}));
    let spec = json!({"hard": {"pods": "3"}});
    let claim = drift_under_quota(env, "turns", spec, &[other]).await?;
    let history = History::new();
    let check = || {
        history.pods.read(|pods| {
            let serving = pods.iter().filter(|pod| is_serving(pod));
            let apps: BTreeSet<_> = serving.map(|pod| &pod.labels()["app"]).collect();
            assert_eq!(apps.len(), 2, "{}", history.text());
        });
    };
    tokio::select! {
        outcome = env.wait_gone(&env.claims, &claim) => outcome,
        () = history.follow(env, "turns", check) => unreachable!(),
    }
}

/// The pod keeps the label by which an object of this kind finds it.
async fn selected_by_revision(env: &TestEnv, kind: &str) -> Result {
    let name = &kind.to_lowercase();
    env.add_pool(name, json!({}), json!({})).await?;
    env.apply_object(&gated(name, 1, json!({}))).await?;
    let pod = warm_up(env, name, 1).await?.remove(0);
    let api = env.api::<Pod>("default");
    let labels = api.get(&pod).await?.labels().clone();
    let mut selecting = budget_of_one(name);
    selecting["spec"]["selector"] = json!({"matchLabels": labels});
    if kind == "Service" {
        let spec = json!({"selector": labels, "ports": [{"port": 80}]});
        selecting =
            json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    }
    env.apply_object(&selecting).await?;
    let claims = env.ready_claims(name, 1).await?;
    env.set_class(name, json!({"image": "two"})).await?;

    let is_marked = |pod: &Pod| pod.labels().contains_key(SUPERSEDED);
    let marked = env.wait_for(&api, &pod, "to be marked", is_marked).await?;
    assert_eq!(marked.labels().get(HASH), labels.get(HASH));
    let successor = env.running(&format!("app={name},!{SUPERSEDED}"), 1).await?;
    assert!(!was_evicted(env, &pod).await?);
    env.open_readiness_gate(successor.keys().next().unwrap())
        .await?;
    env.replaced(name, 1, &claims).await.map(drop)
}

async fn never_ready(env: &TestEnv) -> Result {
    let workload = gated("cold", 1, json!({"progressDeadlineSeconds": 5}));
    let (pods, claims) = drift(env, &workload, 1).await?;
    let blocked = env
        .wait_for_reason(
            &env.claims,
            &claims[0].name_any(),
            "Drained",
            "DrainBlocked",
        )
        .await?;
    assert!(
        blocked["message"]
            .to_string()
            .contains("was not ready in time"),
        "{blocked}"
    );
    let is_alone =
        |all: &[Pod]| matches!(all, [pod] if pod.name_any() == pods[0] && is_restored(pod));
    env.wait_for_list(
        &env.api("default"),
        "app=cold",
        "only the old pod",
        is_alone,
    )
    .await
    .map(drop)
}

/// The rollout takes the pod over, and removes it by the Deployment's own strategy.
async fn changed(env: &TestEnv) -> Result {
    let (pods, claims) = drift(env, &gated("changed", 1, json!({})), 1).await?;
    successor_of(env, "changed", &pods[0]).await?;
    let next = json!({"template": {"metadata": {"labels": {"version": "two"}}}});
    env.apply_object(&gated("changed", 1, next)).await?;
    let api = env.api::<Pod>("default");
    env.wait_for(&api, &pods[0], "to be restored", is_restored)
        .await?;
    let new = env.running("app=changed,version=two", 1).await?;
    assert!(is_restored(&api.get(&pods[0]).await?));
    env.open_readiness_gate(new.keys().next().unwrap()).await?;
    env.wait_gone(&env.claims, &claims[0].name_any()).await?;
    assert!(env.running("app=changed", 1).await?.keys().eq(new.keys()));
    Ok(())
}

/// A successor that is ready, but not for `minReadySeconds`, is no reason to evict. When the pod is
/// given back, its ReplicaSet deletes that successor.
async fn not_yet_available(env: &TestEnv) -> Result {
    let patient = |limit: u32| {
        let changes = json!({"minReadySeconds": 500, "revisionHistoryLimit": limit});
        gated("patient", 1, changes)
    };
    let (pods, _) = drift(env, &patient(5), 1).await?;
    let successor = successor_of(env, "patient", &pods[0]).await?;
    env.open_readiness_gate(&successor).await?;
    env.apply_object(&patient(6)).await?;
    env.wait_gone(&env.api::<Pod>("default"), &successor)
        .await?;
    successor_of(env, "patient", &pods[0]).await?;
    assert!(!was_evicted(env, &pods[0]).await?);
    Ok(())
}

async fn deleted(env: &TestEnv) -> Result {
    let workload = gated("deleted", 1, json!({}));
    let (pods, claims) = drift(env, &workload, 1).await?;
    successor_of(env, "deleted", &pods[0]).await?;
    env.delete(&workload.to_string()).await?;
    env.wait_gone(&env.api::<Pod>("default"), &pods[0]).await?;
    env.wait_gone(&env.claims, &claims[0].name_any()).await
}

/// A saving, for the metrics.
async fn emptied(env: &TestEnv) -> Result {
    let eager = json!({"disruption": {"consolidateAfter": "0s"}});
    env.add_pool("emptied", json!({}), eager).await?;
    let workload = deployment("emptied", "emptied", 1, "1", json!({}));
    env.apply_object(&workload).await?;
    env.running("app=emptied", 1).await?;
    let claims = env.ready_claims("emptied", 1).await?;
    env.delete(&workload.to_string()).await?;
    env.wait_gone(&env.claims, &claims[0].name_any()).await
}

async fn uninstalled(env: &TestEnv) -> Result {
    env.add_pool("left", json!({}), json!({})).await?;
    env.apply_object(&gated("left", 1, json!({}))).await?;
    let pod = warm_up(env, "left", 1).await?.remove(0);
    let claim = env.ready_claims("left", 1).await?[0].name_any();
    env.claims.delete(&claim, &Default::default()).await?;
    successor_of(env, "left", &pod).await?;

    let outcome = tokio::task::block_in_place(|| env.cli(&["uninstall"]));
    assert_eq!(outcome.code, 0, "{}", outcome.stderr);
    let marked = ListParams::default().labels(SUPERSEDED);
    assert!(env.all::<Pod>().list(&marked).await?.items.is_empty());
    let is_alone =
        |all: &[Pod]| matches!(all, [only] if only.name_any() == pod && is_restored(only));
    env.wait_for_list(
        &env.api("default"),
        "app=left",
        "only the old pod",
        is_alone,
    )
    .await
    .map(drop)
}
