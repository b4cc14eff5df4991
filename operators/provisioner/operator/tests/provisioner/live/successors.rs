//! Nodes are kept or replaced for the pods that will come: successors, daemons and rollouts.

use futures::{StreamExt, TryStreamExt};
use seaworthy::kube::api::{DeleteParams, ListParams, Patch, WatchEvent, WatchParams};

use super::history::is_unschedulable;
use super::*;

#[tokio::test]
async fn moves_are_planned_for_the_pods_that_will_come() -> Result {
    let env = TestEnv::start().await?;
    let kept = tokio::try_join!(
        shared_disk(&env),
        prepaid(&env),
        resized(&env),
        slower_node(&env),
        outgrown_node(&env),
        jobs_on_a_full_node(&env),
        unlike_pods(&env),
        node_that_opens_meanwhile(&env)
    )?;
    new_daemon(&env).await?;
    files_over_the_cluster(&env);
    // Meanwhile the others have been quiet for longer than `consolidateAfter`.
    for (app, before) in [
        ("cms", kept.0),
        ("paid", kept.1),
        ("jvm", kept.2),
        ("first", kept.5),
    ] {
        let now = env.running(&format!("app={app}"), before.len()).await?;
        assert!(now.keys().eq(before.keys()), "{app} was moved");
    }
    for (pool, nodes) in [("disk", 1), ("prepaid", 2), ("overflow", 0), ("resized", 1)] {
        env.replaced(pool, nodes, &[]).await?;
    }
    Ok(())
}

/// What makes a pool consolidate after 10 s, with on-demand nodes of these types.
fn eager(types: &[&str]) -> Value {
    let requirements = json!([
        {"key": TYPE, "operator": "In", "values": types},
        {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]},
    ]);
    json!({"disruption": {"consolidateAfter": "10s"}, "template": {"spec": {"requirements": requirements}}})
}

/// Two smaller nodes would be cheaper for the four pods that are left.
async fn shared_disk(env: &TestEnv) -> Result<BTreeMap<String, Node>> {
    let types = ["m5.large", "m5.xlarge", "m5.2xlarge"];
    let mount = add_shared_claim(env, "shared").await?;
    env.apply_object(&deployment("cms", "disk", 7, "1", mount.clone()))
        .await?;
    // All must be there when their node is chosen.
    let is_tried = |pod: &Pod| {
        pod.status
            .as_ref()
            .is_some_and(|status| status.conditions.is_some())
    };
    let are_tried = |pods: &[Pod]| pods.len() == 7 && pods.iter().all(is_tried);
    env.wait_for_list(&env.all::<Pod>(), "app=cms", "7 verdicts", are_tried)
        .await?;
    env.add_pool("disk", json!({}), eager(&types)).await?;
    env.running("app=cms", 7).await?;
    env.apply_object(&deployment("cms", "disk", 4, "1", mount))
        .await?;
    env.running("app=cms", 4).await
}

/// Makes a ReadWriteOnce claim, and returns the part of a pod's spec that mounts it.
async fn add_shared_claim(env: &TestEnv, name: &str) -> Result<Value> {
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": {
        "accessModes": ["ReadWriteOnce"], "storageClassName": "standard", "resources": {"requests": {"storage": "1Gi"}},
    }});
    env.apply_object(&claim).await?;
    Ok(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}))
}

/// The first pod of a claim gets a node of its own size, and three more come later.
async fn outgrown_node(env: &TestEnv) -> Result {
    let mount = add_shared_claim(env, "wiki").await?;
    env.add_pool("wiki", json!({"bootDelay": "3s"}), json!({}))
        .await?;
    env.apply_object(&deployment("wiki", "wiki", 1, "1", mount.clone()))
        .await?;
    env.running("app=wiki", 1).await?;
    let old = env.ready_claims("wiki", 1).await?;
    env.apply_object(&deployment("wiki", "wiki", 4, "1", mount))
        .await?;
    env.replaced("wiki", 1, &old).await?;
    let nodes = env.running("app=wiki", 4).await?;
    assert_eq!(count_by_label(nodes.values(), TYPE), [("m5.2xlarge", 4)]);
    // The new node was empty for a while, but not in vain.
    let pool = env.pools.get("wiki").await?;
    let failures = pool.annotations().get("seaworthy.dev/launch-failures");
    assert_eq!(failures, None);
    Ok(())
}

/// Two pods of one claim are between their nodes when another node opens, which could take one.
async fn node_that_opens_meanwhile(env: &TestEnv) -> Result {
    let mut spec = add_shared_claim(env, "files").await?;
    spec["terminationGracePeriodSeconds"] = 600.into();
    let mut set = deployment("files", "files", 2, "100m", spec);
    set["kind"] = "StatefulSet".into();
    set["spec"]["template"]["metadata"]["annotations"] =
        json!({"seaworthy.dev/stop-after": "600s"});
    env.add_pool("files", json!({}), json!({})).await?;
    env.add_pool("late", json!({}), json!({})).await?;
    env.apply_object(&set).await?;
    env.running("app=files", 2).await?;
    env.set_class("files", json!({"image": "two"})).await?;
    let pods = env.api::<Pod>("default");
    let are_ending = |pods: &[Pod]| !pods.iter().any(is_serving);
    env.wait_for_list(&pods, "app=files", "to be evicted", are_ending)
        .await?;

    let opened = WatchParams::default()
        .disable_bookmarks()
        .labels("team=late,karpenter.sh/initialized=true");
    let mut nodes = env.all::<Node>().watch(&opened, "0").await?.boxed();
    env.apply_object(&deployment("late", "late", 1, "1", json!({})))
        .await?;
    let Some(WatchEvent::Added(node)) = nodes.try_next().await? else {
        panic!("no node opened");
    };
    let is_avoided = |node: &Node| json!(node.spec).to_string().contains("seaworthy.dev/avoid");
    assert!(is_avoided(&node), "{node:#?}");
    env.running("app=late", 1).await?;

    env.delete(&set.to_string()).await?;
    let at_once = DeleteParams::default().grace_period(0);
    pods.delete_collection(&at_once, &ListParams::default().labels("app=files"))
        .await?;
    let is_free = |node: &Node| !is_avoided(node);
    env.wait_for(&env.all(), &node.name_any(), "to lose its taint", is_free)
        .await?;
    Ok(())
}

/// A Job will end and make room, so it is not evicted for the next.
async fn jobs_on_a_full_node(env: &TestEnv) -> Result<BTreeMap<String, Node>> {
    let mut spec = add_shared_claim(env, "work").await?;
    spec["restartPolicy"] = "Never".into();
    let job = |name: &str| {
        let template = &deployment(name, "work", 1, "1", spec.clone())["spec"]["template"];
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": template}})
    };
    env.add_pool("work", json!({}), json!({})).await?;
    env.apply_object(&job("first")).await?;
    let pods = env.running("app=first", 1).await?;
    env.apply_object(&job("second")).await?;
    Ok(pods)
}

/// The heavier pool is exactly at its limit, and the lighter one is cheaper.
async fn prepaid(env: &TestEnv) -> Result<BTreeMap<String, Node>> {
    let mut heavy = eager(&["c5.2xlarge"]);
    merge(&mut heavy, json!({"weight": 100, "limits": {"cpu": 16}}));
    env.add_pool("prepaid", json!({}), heavy).await?;
    env.apply_object(&deployment("paid", "prepaid", 2, "7", json!({})))
        .await?;
    let pods = env.running("app=paid", 2).await?;
    let mut light = eager(&["c5a.2xlarge"]);
    light["template"]["metadata"] = json!({"labels": {"team": "prepaid"}});
    env.add_pool("overflow", json!({}), light).await?;
    Ok(pods)
}

async fn resized(env: &TestEnv) -> Result<BTreeMap<String, Node>> {
    env.add_pool("resized", json!({}), eager(&["m5.large", "m5.xlarge"]))
        .await?;
    env.apply_object(&deployment("jvm", "resized", 1, "3", json!({})))
        .await?;
    let pods = env.running("app=jvm", 1).await?;
    if env.version().await? >= (1, 33) {
        let name = pods.keys().next().unwrap();
        env.resize_pod("default", name, "app", ("cpu", "500m"))
            .await?;
    }
    Ok(pods)
}

/// The first node has room for both pods, and opens well before the second.
async fn slower_node(env: &TestEnv) -> Result {
    let in_zone =
        |zone: &str| json!({"template": {"metadata": {"labels": {"team": "zonal", ZONE: zone}}}});
    let term = json!({"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "pair"}}});
    let apart = json!({"affinity": {"podAntiAffinity": {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": term}],
    }}});
    env.add_pool("quick", json!({}), in_zone("us-east-2a"))
        .await?;
    env.add_pool("slow", json!({"bootDelay": "4s"}), in_zone("us-east-2b"))
        .await?;
    env.apply_object(&deployment("pair", "zonal", 2, "100m", apart))
        .await?;
    let nodes = env.running("app=pair", 2).await?;
    assert_eq!(
        count_by_label(nodes.values(), POOL),
        [("quick", 1), ("slow", 1)]
    );
    let is_open = |node: &Node| node.spec.as_ref().is_some_and(|spec| spec.taints.is_none());
    let are_open = |nodes: &[Node]| nodes.iter().all(is_open);
    env.wait_for_list(&env.all::<Node>(), "team=zonal", "no taint", are_open)
        .await?;
    Ok(())
}

/// The large pod's node opens first. A nomination would not keep the small pod off it, which has the
/// higher priority, and its own node would then stay empty.
async fn unlike_pods(env: &TestEnv) -> Result {
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1});
    env.apply_object(&class).await?;
    let urgent = json!({"priorityClassName": "urgent"});
    let small = deployment("small", "unlike", 1, "1500m", urgent);
    let large = deployment("large", "unlike", 1, "3", json!({}));
    env.apply(&json!([small, large]).to_string()).await?;
    let pods = env.all::<Pod>();
    let both = "app in (small, large)";
    let are_tried = |pods: &[Pod]| pods.len() == 2 && pods.iter().all(is_unschedulable);
    env.wait_for_list(&pods, both, "2 verdicts", are_tried)
        .await?;
    let warming = "example.com/warming";
    let startup = json!([{"key": warming, "effect": "NoSchedule"}]);
    let changes = json!({"template": {"spec": {"startupTaints": startup}}});
    env.add_pool("unlike", json!({}), changes).await?;

    for (size, expected) in [("m5.xlarge", "large"), ("m5.large", "small")] {
        let is_warming = |claims: &[DynamicObject]| matches!(claims, [claim] if condition(claim, "Initialized")["reason"] == "StartupTaintsExist");
        let selector = format!("{POOL}=unlike,{TYPE}={size}");
        let claims = env.wait_for_list(&env.claims, &selector, "to warm up", is_warming);
        let name = claims.await?[0].name_any();
        let nodes = env.all::<Node>();
        let spec = nodes.get(&name).await?.spec;
        let mut taints = spec.and_then(|spec| spec.taints).unwrap();
        taints.retain(|taint| taint.key != warming);
        let warm = Patch::Merge(json!({"spec": {"taints": taints}}));
        nodes.patch(&name, &Default::default(), &warm).await?;
        let is_on_it = |pod: &Pod| node_of(pod) == Some(&name);
        let landed = |pods: &[Pod]| pods.iter().any(is_on_it);
        let mut found = env.wait_for_list(&pods, both, "to land", landed).await?;
        found.retain(is_on_it);
        assert_eq!(found[0].labels()["app"], expected);
    }
    Ok(())
}

/// Only the node that is too full is replaced, and only once the budget allows it.
async fn new_daemon(env: &TestEnv) -> Result {
    let budget = |nodes: &str| json!({"disruption": {"budgets": [{"nodes": nodes}]}});
    env.add_pool("agents", json!({}), budget("0")).await?;
    let in_zone = |zone: &str| json!({"nodeSelector": {ZONE: zone}});
    let full = deployment("full", "agents", 1, "1700m", in_zone("us-east-2a"));
    let roomy = deployment("roomy", "agents", 1, "500m", in_zone("us-east-2b"));
    env.apply(&json!([full, roomy]).to_string()).await?;
    env.ready_claims("agents", 2).await?;
    let old = env
        .running("app=full", 1)
        .await?
        .into_values()
        .next()
        .unwrap();
    let roomy = env.running("app=roomy", 1).await?;

    let mut daemons = deployment("agent", "agents", 0, "500m", json!({}));
    daemons["kind"] = "DaemonSet".into();
    daemons["spec"].as_object_mut().unwrap().remove("replicas");
    env.apply_object(&daemons).await?;
    let name = old.name_any();
    let drifted = env
        .wait_for_reason(&env.claims, &name, "Drifted", "DaemonSetDoesNotFit")
        .await?;
    assert_eq!(
        drifted["message"],
        "its node has too little cpu left for DaemonSet default/agent"
    );
    // That is longer than a new node's nomination window.
    env.wait_quiet(OPERATOR, Duration::from_secs(16)).await?;
    let explained = env.cli(&["explain", &format!("node/{name}")]).stdout;
    assert!(
        explained.contains("It has drifted, but") && explained.contains("budget"),
        "{explained}"
    );

    env.apply_object(&pool("agents", budget("1"))).await?;
    env.wait_gone(&env.claims, &name).await?;
    let nodes = env.running("app=agent", 2).await?;
    assert_eq!(
        count_by_label(nodes.values(), TYPE),
        [("m5.large", 1), ("m5.xlarge", 1)]
    );
    assert!(env.running("app=roomy", 1).await?.keys().eq(roomy.keys()));
    Ok(())
}

fn files_over_the_cluster(env: &TestEnv) {
    let plan = |cpu| {
        let file = deployment(
            "roomy",
            "agents",
            1,
            cpu,
            json!({"nodeSelector": {ZONE: "us-east-2b"}}),
        );
        let mut command = crate::binary(&["plan", "--cluster", "-o", "json", "-f", "-"]);
        crate::run(
            command.env("KUBECONFIG", env.kubeconfig()),
            &file.to_string(),
        )
        .json()
    };
    let unchanged = plan("0.5");
    assert_eq!(
        [&unchanged["nodes"], &unchanged["warnings"]],
        [&json!([]); 2]
    );
    let grown = plan("6");
    assert_eq!(grown["nodes"][0]["instanceType"], "m5.2xlarge", "{grown:#}");
    assert_eq!(grown["nodes"][0]["pods"], json!(["default/roomy-0"]));
}
