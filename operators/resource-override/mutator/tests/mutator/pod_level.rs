//! Pod-level resources, whether the API server fills in their requests before the webhook or after
//! it.

use seaworthy_override_mutator::ANNOTATION;
use serde_json::{Value, json};

use crate::api_server::{accepts, with_defaults};
use crate::{quantity, run};

fn usual() -> Value {
    json!({"memoryRequestToLimitPercent": 50, "cpuRequestToLimitPercent": 25, "limitCPUToMemoryPercent": 200})
}

fn pod(pod_level: Value, containers: &[Value]) -> Value {
    let container =
        |(index, resources)| json!({"name": format!("c{index}"), "resources": resources});
    let containers = Value::from_iter(containers.iter().enumerate().map(container));
    json!({"metadata": {}, "spec": {"resources": pod_level, "containers": containers}})
}

fn limits(cpu: &str, memory: &str) -> Value {
    json!({"limits": {"cpu": cpu, "memory": memory}})
}

/// `expected` is the pod's CPU limit, CPU request and memory request. Returns the warnings.
#[track_caller]
fn check(pod: &Value, overrides: &Value, ranges: &Value, expected: [&str; 3]) -> Vec<String> {
    let (early, warnings) = run(&with_defaults(pod.clone(), ranges), overrides, ranges);
    for patched in [early, run(pod, overrides, ranges).0] {
        let stored = with_defaults(patched, ranges);
        let resources = &stored["spec"]["resources"];
        let values = [
            &resources["limits"]["cpu"],
            &resources["requests"]["cpu"],
            &resources["requests"]["memory"],
        ];
        assert_eq!(
            values.map(quantity),
            expected.map(|text| text.parse().ok()),
            "{resources}"
        );
        assert!(accepts(&stored, ranges), "{stored}");
        assert_eq!(run(&stored, overrides, ranges).0, stored);
    }
    warnings
}

#[test]
fn they_are_scaled_as_a_containers_are() {
    let bare = pod(limits("2", "512Mi"), &[json!({})]);
    assert!(check(&bare, &usual(), &json!([]), ["1", "250m", "256Mi"]).is_empty());
    check(
        &bare,
        &json!({"cpuRequestToRequestPercent": 10}),
        &json!([]),
        ["2", "200m", "512Mi"],
    );
    check(
        &bare,
        &json!({"limitCPUToMemoryPercent": 100}),
        &json!([]),
        ["500m", "500m", "512Mi"],
    );
    let mut both = pod(limits("4", "1Gi"), &[limits("2", "512Mi")]);
    both["spec"]["resources"]["requests"] = json!({"cpu": "3", "memory": "1Gi"});
    assert!(check(&both, &usual(), &json!([]), ["2", "500m", "512Mi"]).is_empty());
    let no_limits = pod(json!({"requests": {"cpu": "2"}}), &[json!({})]);
    check(
        &no_limits,
        &json!({"cpuRequestToRequestPercent": 10}),
        &json!([]),
        ["none", "200m", "none"],
    );
}

#[test]
fn they_stay_large_enough_for_the_containers() {
    let asking = pod(
        limits("2", "512Mi"),
        &[json!({"requests": {"cpu": "1500m", "memory": "400Mi"}})],
    );
    let warnings = check(&asking, &usual(), &json!([]), ["1500m", "1500m", "400Mi"]);
    assert_eq!(
        warnings[0],
        "pod-level cpu limit is 1500m instead of 1, because of the containers' resources"
    );
    let limited = pod(limits("4", "512Mi"), &[json!({"limits": {"cpu": "3"}})]);
    check(&limited, &usual(), &json!([]), ["3", "750m", "256Mi"]);
}

#[test]
fn a_request_that_is_the_containers_total_follows_it() {
    let pod = pod(
        json!({"limits": {"cpu": "4"}}),
        &[limits("2", "512Mi"), limits("2", "512Mi")],
    );
    check(
        &pod,
        &json!({"memoryRequestToLimitPercent": 50}),
        &json!([]),
        ["4", "4", "512Mi"],
    );
}

#[test]
fn a_default_request_follows_the_containers_only_if_each_has_a_limit() {
    let limited = pod(limits("4", "1Gi"), &[limits("2", "512Mi")]);
    assert!(check(&limited, &usual(), &json!([]), ["2", "250m", "256Mi"]).is_empty());
    let one_is_not = pod(limits("4", "1Gi"), &[limits("2", "512Mi"), json!({})]);
    check(&one_is_not, &usual(), &json!([]), ["2", "500m", "512Mi"]);
}

#[test]
fn a_limit_that_the_api_server_adds_afterwards_is_not_scaled_in_a_copy() {
    let asking = pod(
        json!({"requests": {"memory": "1Gi"}}),
        &[limits("2", "512Mi")],
    );
    let (mut stored, _) = run(&asking, &usual(), &json!([]));
    stored["spec"]["resources"] = json!({
        "requests": {"cpu": "250m", "memory": "1Gi"},
        "limits": {"cpu": "1", "memory": "1Gi"},
    });
    assert_eq!(run(&stored, &usual(), &json!([])).0, stored);
}

#[test]
fn limit_ranges_for_pods_bound_them() {
    let pod = pod(limits("500m", "1Gi"), &[json!({})]);
    let item = json!({"type": "Pod", "max": {"cpu": "1"}, "min": {"memory": "600Mi"}, "maxLimitRequestRatio": {"cpu": "2"}});
    assert_eq!(
        check(&pod, &usual(), &json!([item]), ["1", "500m", "600Mi"]).len(),
        3
    );
}

#[test]
fn a_second_pass_makes_room_for_an_injected_sidecar() {
    let tenth = json!({"cpuRequestToRequestPercent": 10, "memoryRequestToLimitPercent": 10});
    let (mut once, _) = run(
        &pod(limits("2", "1000Mi"), &[json!({})]),
        &tenth,
        &json!([]),
    );
    let record: Value = serde_json::from_str(
        once["metadata"]["annotations"][ANNOTATION]
            .as_str()
            .unwrap(),
    )
    .unwrap();
    assert_eq!(
        record["spec.resources"]["original"]["requests"],
        json!({"cpu": "2", "memory": "1000Mi"})
    );
    once["spec"]["initContainers"] = json!([{"name": "proxy", "restartPolicy": "Always", "resources": {"requests": {"memory": "300Mi"}}}]);
    check(&once, &tenth, &json!([]), ["2", "200m", "300Mi"]);
}
