//! Single passes, recorded without a cluster.

use database::{Database, operator};
use seaworthy::k8s_openapi::api::apps::v1::StatefulSet;
use seaworthy::k8s_openapi::api::policy::v1::PodDisruptionBudget;
use seaworthy::prelude::*;
use seaworthy::serde_json::json;
use seaworthy::testing::{Given, Pods, Recorded};

use crate::ledger::SAMPLE;

fn pass_with(replicas: u32, pods: Pods) -> Result<Recorded> {
    let sample = SAMPLE.replace("replicas: 3", &format!("replicas: {replicas}"));
    let given = || Given::new(operator()).yaml(&sample);
    // The reconciler reads the members first, so an earlier pass has to have made their StatefulSet.
    let first = given().reconcile::<Database>("ledger")?;
    let second = given().after(&first).pods::<StatefulSet>("ledger", pods);
    Ok(second.reconcile::<Database>("ledger")?)
}

#[test]
fn a_member_restarts_only_while_a_majority_stays() -> Result {
    let whole = pass_with(3, Pods::new().ready(3).outdated(3))?;
    assert_eq!(whole.deleted(), ["Pod default/ledger-2"]);
    let status = json!(whole.object::<Database>("ledger")?.status);
    assert_eq!(status["primary"], "ledger-0");

    let short = pass_with(3, Pods::new().ready(2).unschedulable(1).outdated(2))?;
    assert_eq!(short.deleted(), [""; 0]);
    assert_eq!(short.condition("Ready").unwrap().reason, "RestartBlocked");

    let single = pass_with(1, Pods::new().ready(1).outdated(1))?;
    assert_eq!(single.deleted(), ["Pod default/ledger-0"]);
    Ok(())
}

#[test]
fn a_name_clash_grows_no_claim_of_the_other_workload() -> Result {
    let theirs = "
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: ledger}, spec: {selector: {}, template: {}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data-ledger-0}
spec: {resources: {requests: {storage: 1Mi}}}
status: {phase: Bound, capacity: {storage: 1Mi}}";
    let given = Given::new(operator()).yaml(SAMPLE).yaml(theirs);
    let pass = given.reconcile::<Database>("ledger")?;
    assert_eq!(pass.condition("Ready").unwrap().reason, "NotOurs", "{pass}");
    assert!(!pass.writes().concat().contains("data-ledger-0"), "{pass}");
    Ok(())
}

#[test]
fn a_budget_tightens_with_a_scale_down_while_a_member_starts() -> Result {
    let five = pass_with(5, Pods::new().ready(4).unschedulable(1))?;
    let wide = five.applied::<PodDisruptionBudget>("ledger")?;
    let given = || Given::new(operator()).yaml(SAMPLE).child(&wide);
    let first = given().reconcile::<Database>("ledger")?;
    let pods = Pods::new().ready(2).starting(1);
    let three = given().after(&first).pods::<StatefulSet>("ledger", pods);
    let three = three.reconcile::<Database>("ledger")?;
    let budget = json!(three.object::<PodDisruptionBudget>("ledger")?);
    assert_eq!(budget["spec"]["maxUnavailable"], 1, "{three}");
    Ok(())
}

#[test]
fn a_drain_never_takes_the_majority() -> Result {
    // Two members have no majority to keep, and go one at a time.
    for (ready, without_node, max_unavailable) in
        [(3, 0, 1), (2, 1, 1), (4, 1, 2), (3, 2, 2), (2, 0, 1)]
    {
        let pods = Pods::new()
            .ready(ready as usize)
            .unschedulable(without_node as usize);
        let pass = pass_with(ready + without_node, pods)?;
        let budget = json!(pass.applied::<PodDisruptionBudget>("ledger")?);
        assert_eq!(budget["spec"]["maxUnavailable"], max_unavailable, "{pass}");
    }
    Ok(())
}
