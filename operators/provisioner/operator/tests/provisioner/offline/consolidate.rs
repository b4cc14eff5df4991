//! `plan --consolidate` and `explain node/NAME` on a dump.

use super::*;

/// An m5.4xlarge, as a Karpenter that left no NodeClaim in the dump made it.
pub(super) fn node(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {
        "karpenter.sh/nodepool": "pool",
        "karpenter.sh/capacity-type": "on-demand",
        "node.kubernetes.io/instance-type": "m5.4xlarge",
        "topology.kubernetes.io/zone": "us-east-2a",
    }}, "status": {
        "allocatable": {"cpu": "15890m", "memory": "56Gi", "pods": "234"},
        "conditions": [{"type": "Ready", "status": "True"}],
    }})
}

pub(super) fn pod(name: &str, node: Option<&str>, cpu: &str) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": true});
    json!({"apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name}, "ownerReferences": [owner]},
        "spec": {"nodeName": node, "containers": [{"name": "app", "resources": {"requests": {"cpu": cpu}}}]},
        "status": {"phase": node.map_or("Pending", |_| "Running"), "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

pub(super) fn command(arguments: &[&str], objects: &[Value]) -> crate::Outcome {
    run(
        &mut binary(&[arguments, &["-f", "-"]].concat()),
        &format!("{POOL}---\n{}", json!(objects)),
    )
}

#[test]
fn one_node_becomes_several_cheaper_ones_though_a_pod_can_never_be_placed() {
    let dump = [
        node("big"),
        node("idle"),
        pod("a", Some("big"), "7"),
        pod("b", Some("big"), "1500m"),
        pod("huge", None, "999"),
    ];
    let report = command(&["plan", "--consolidate", "-o", "json"], &dump).json();
    let types = |at: usize| {
        Vec::from_iter(
            report["moves"][at]["launch"]
                .as_array()
                .unwrap()
                .iter()
                .map(|node| node["instanceType"].clone()),
        )
    };
    assert_eq!(
        (&report["moves"][0]["reason"], types(0)),
        (&json!("Empty"), vec![])
    );
    assert_eq!(types(1).len(), 2, "{report:#}");
    assert!(types(1).contains(&json!("m5.2xlarge")) && types(1).contains(&json!("m5.large")));
    assert_eq!(
        [&report["price"], &report["saving"], &report["complete"]],
        [&json!(1.5404), &json!(1.056), &json!(true)]
    );
    let text = command(&["plan", "--consolidate"], &dump).stdout;
    assert!(
        text.contains("2 moves would save 1.056 of 1.5404 USD an hour (69%)."),
        "{text}"
    );
}

#[test]
fn a_node_that_stays_says_why() {
    let check = |change: &dyn Fn(&mut Vec<Value>), expected: &str| {
        let mut dump = vec![node("big"), pod("a", Some("big"), "1")];
        change(&mut dump);
        let answer = command(&["explain", "node/big"], &dump).stdout;
        assert!(answer.contains(expected), "{answer}");
    };
    let protection = json!({"karpenter.sh/do-not-disrupt": "true"});
    check(&|_| (), "1 node out and 1 in saves 0.672 USD an hour");
    check(
        &|dump| dump[0]["metadata"]["annotations"] = protection.clone(),
        "(DoNotDisrupt): it has",
    );
    check(
        &|dump| dump[1]["metadata"]["annotations"] = protection.clone(),
        "(DoNotDisrupt): pod default/a",
    );
    check(
        &|dump| dump[1]["metadata"]["ownerReferences"] = json!([]),
        "(BarePod)",
    );
    check(&|dump| dump[1] = pod("a", Some("big"), "15"), "(NoSaving)");
    check(
        &|dump| dump[1]["spec"]["nodeSelector"] = json!({"special": "yes"}),
        "(PodUnplaceable)",
    );
    let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "tight"},
        "spec": {"selector": {"matchLabels": {"app": "a"}}}, "status": {"disruptionsAllowed": 0}});
    check(
        &|dump| dump.push(budget.clone()),
        "PodDisruptionBudget default/tight allows no eviction of pod default/a",
    );
    assert_eq!(
        command(&["explain", "node/other"], &[node("big")]).stderr,
        "error: there is no node other\n"
    );
}

#[test]
fn an_empty_node_that_a_buffer_keeps_is_made_smaller() {
    let template = json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "warm"}, "template": pod("a", None, "1")});
    let buffer = json!({"apiVersion": "autoscaling.x-k8s.io/v1beta1", "kind": "CapacityBuffer", "metadata": {"name": "warm"},
        "spec": {"podTemplateRef": {"name": "warm"}, "replicas": 1}});
    let report = command(
        &["plan", "--consolidate", "-o", "json"],
        &[node("idle"), template, buffer],
    )
    .json();
    assert_eq!(
        report["moves"][0]["launch"][0]["instanceType"], "m5.large",
        "{report:#}"
    );
    assert_eq!(report["stays"][0]["reason"], "CapacityBuffer");
}

#[test]
fn a_daemons_budget_keeps_an_empty_node() {
    let mut daemon = pod("a", Some("idle"), "100m");
    daemon["metadata"]["ownerReferences"][0]["kind"] = "DaemonSet".into();
    let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "tight"}, "spec": {"selector": {}}});
    let answer = command(&["explain", "node/idle"], &[node("idle"), daemon, budget]).stdout;
    assert!(
        answer.contains("It stays (PodDisruptionBudget)"),
        "{answer}"
    );
}

#[test]
fn every_node_of_a_large_cluster_is_tried() {
    let names: Vec<_> = (0..400).map(|index| format!("n{index}")).collect();
    let dump: Vec<_> = names
        .iter()
        .flat_map(|name| [node(name), pod(name, Some(name), "15")])
        .collect();
    let report = command(&["plan", "--consolidate", "-o", "json"], &dump).json();
    assert!(
        report["complete"] == true
            && report["stays"]
                .as_array()
                .unwrap()
                .iter()
                .all(|kept| kept["reason"] != "NotTried")
    );
}

#[test]
fn a_busy_pool_evicts_only_for_a_large_saving_until_the_node_is_old() {
    let answer = |busy_until: &str, cpu: &str, age_in_hours: u64| {
        let annotations = format!("annotations: {{seaworthy.dev/busy-until: '{busy_until}'}}");
        let pool = POOL.replace("{name: pool}", &format!("{{name: pool, {annotations}}}"));
        let age = std::time::Duration::from_secs(age_in_hours * 3600);
        let mut dump = Vec::from(super::leaving::claimed("big", json!({})));
        dump[1]["metadata"]["creationTimestamp"] = json!(seaworthy::jiff::Timestamp::now() - age);
        dump[1]["status"]["conditions"][0]["type"] = json!("Ready");
        dump.extend((0..10).map(|at| pod(&format!("pod-{at}"), Some("big"), cpu)));
        let input = format!("{pool}---\n{}", json!(dump));
        run(&mut binary(&["explain", "node/big", "-f", "-"]), &input).stdout
    };
    let (past, future) = ("2020-01-01T00:00:00Z", "2999-01-01T00:00:00Z");
    for (busy_until, cpu, age_in_hours, expected) in [
        (past, "1100m", 1, "It can go"),
        (future, "1100m", 1, "(NoPayback)"),
        (future, "1100m", 48, "It can go"),
        (future, "300m", 1, "It can go"),
    ] {
        let answer = answer(busy_until, cpu, age_in_hours);
        let case = format!("{busy_until}, {cpu}, {age_in_hours} h");
        assert!(answer.contains(expected), "{case}: {answer}");
    }
}
