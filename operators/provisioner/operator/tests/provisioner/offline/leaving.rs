//! `plan` treats what is on its way out as the running operator does.

use super::consolidate::{command, node, pod};
use super::*;

/// An initialized Node, and its claim with these annotations.
pub(super) fn claimed(name: &str, annotations: Value) -> [Value; 2] {
    let mut node = node(name);
    node["spec"]["providerID"] = name.into();
    node["metadata"]["labels"]["karpenter.sh/initialized"] = "true".into();
    let class = json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"});
    let claim = json!({
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"nodeClassRef": class, "requirements": []},
        "status": {"providerID": name, "conditions": [
            {"type": "Initialized", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"},
        ]},
    });
    [node, claim]
}

fn expired(name: &str) -> [Value; 2] {
    claimed(name, json!({"seaworthy.dev/disruption-reason": "Expired"}))
}

fn pods_on_new_nodes(dump: &[Value]) -> Value {
    planned_pods(&command(&["plan", "-o", "json"], dump).json())
}

#[test]
fn a_pod_without_a_controller_gets_no_node_when_its_own_goes() {
    let mut bare = pod("bare", Some("old"), "1");
    bare["metadata"]["ownerReferences"] = json!([]);
    let mut dump = vec![bare, pod("owned", Some("old"), "1")];
    dump.extend(expired("old"));
    assert_eq!(pods_on_new_nodes(&dump), json!(["default/owned"]));
}

#[test]
fn the_pods_of_a_move_that_can_be_called_off_are_left_to_that_move() {
    let marks = json!({
        "seaworthy.dev/disruption-reason": "Drifted",
        "seaworthy.dev/move": "2020-01-01T00:00:00Z",
    });
    let mut dump = vec![pod("moving", Some("old"), "1"), pod("pending", None, "1")];
    dump.extend(claimed("old", marks));
    assert_eq!(pods_on_new_nodes(&dump), json!(["default/pending"]));
}

#[test]
fn a_pod_that_waits_for_its_eviction_keeps_its_place_on_the_replacement() {
    let planned = json!({"seaworthy.dev/planned-pods": "default/moving"});
    let mut dump = vec![pod("moving", Some("old"), "9"), pod("larger", None, "10")];
    dump.extend(expired("old"));
    dump.extend(claimed("new", planned));
    assert_eq!(pods_on_new_nodes(&dump), json!(["default/larger"]));
}

#[test]
fn a_pool_that_is_being_deleted_launches_nothing() {
    let deleted = "{name: pool, deletionTimestamp: '2020-01-01T00:00:00Z'}";
    let pool = POOL.replace("{name: pool}", deleted);
    let report = plan(&format!("{pool}---\n{}", pod("a", None, "1"))).json();
    let message = report["unplaced"][0]["reasons"][0]["message"].to_string();
    assert!(message.contains("it is being deleted"), "{report:#}");
}
