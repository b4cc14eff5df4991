//! Claims, instances and Nodes come and go together.

use seaworthy::kube::api::{Patch, PatchParams};

use super::*;

async fn assert_all_gone(rig: &Rig) -> Result {
    rig.wait_for_list(&rig.claims, "", "no claim", <[_]>::is_empty).await?;
    rig.wait_for_list(&rig.instances, "", "no instance", <[_]>::is_empty).await?;
    rig.wait_for_list(&rig.all::<Node>(), POOL, "no node", <[_]>::is_empty).await.map(drop)
}

/// Gives pool `a` one Ready node that no pod needs any more, and returns the name of its claim.
async fn idle_node(rig: &Rig) -> Result<String> {
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: once, labels: {app: once}}, \
                spec: {nodeSelector: {team: a}, containers: [{name: app, image: 'app:1'}]}}";
    rig.apply(pod).await?;
    rig.running("app=once", 1).await?;
    rig.delete(pod).await?;
    rig.wait_gone(&rig.api::<Pod>("default"), "once").await?;
    Ok(rig.ready_claims("a", 1).await?[0].name_any())
}

#[tokio::test]
async fn deleting_any_part_of_a_node_removes_the_rest() -> Result {
    let rig = Rig::start().await?;
    rig.add_pool("a", json!({"bootDelay": "0s"}), json!({})).await?;
    let delete = Default::default();

    rig.claims.delete(&idle_node(&rig).await?, &delete).await?;
    assert_all_gone(&rig).await?;

    rig.all::<Node>().delete(&idle_node(&rig).await?, &delete).await?;
    assert_all_gone(&rig).await?;

    idle_node(&rig).await?;
    rig.instances.delete_collection(&delete, &Default::default()).await?;
    assert_all_gone(&rig).await?;

    let (claim, patch) = (idle_node(&rig).await?, Patch::Merge(json!({"metadata": {"finalizers": null}})));
    rig.kill_operator().await?;
    rig.claims.delete(&claim, &delete).await?;
    // The operator may be back, and have let the claim go, already.
    let _ = rig.claims.patch(&claim, &PatchParams::default(), &patch).await;
    assert_all_gone(&rig).await?;

    idle_node(&rig).await?;
    rig.pools.delete("a", &delete).await?;
    assert_all_gone(&rig).await?;
    assert_eq!(rig.created("simulatedinstances").await?, 5);
    rig.assert_settles().await
}

#[tokio::test]
async fn a_restart_in_mid_launch_launches_nothing_twice() -> Result {
    let rig = Rig::start().await?;
    rig.add_pool("a", json!({"bootDelay": "10s"}), json!({})).await?;
    rig.apply_object(&deployment("web", "a", 4, "1", apart_from("web", "kubernetes.io/hostname"))).await?;
    rig.wait_for_list(&rig.instances, "", "an instance", |instances| !instances.is_empty()).await?;
    rig.kill_operator().await?;
    // This is the state that a crash between a launch and its record leaves.
    for claim in rig.claims.list(&Default::default()).await? {
        let forget = Patch::Merge(json!({"status": {"providerID": null, "conditions": null}}));
        rig.claims.patch_status(&claim.name_any(), &PatchParams::default(), &forget).await?;
    }

    rig.running("app=web", 4).await?;
    rig.ready_claims("a", 4).await?;
    rig.assert_settles().await?;
    assert_eq!([rig.created("nodeclaims").await?, rig.created("simulatedinstances").await?], [4, 4]);
    Ok(())
}

#[tokio::test]
async fn a_node_is_held_until_its_startup_taint_goes_and_takes_later_pods_meanwhile() -> Result {
    let rig = Rig::start().await?;
    let startup = json!([{"key": "example.com/warming", "effect": "NoSchedule"}]);
    rig.add_pool("a", json!({}), json!({"template": {"spec": {"startupTaints": startup}}})).await?;
    rig.apply_object(&deployment("web", "a", 1, "100m", json!({}))).await?;
    let claim =
        rig.wait_for_list(&rig.claims, "", "a claim", |claims| claims.len() == 1).await?[0].name_any();
    rig.wait_for_reason(&rig.claims, &claim, "Initialized", "StartupTaintsExist").await?;

    rig.apply_object(&deployment("late", "a", 1, "100m", json!({}))).await?;
    let lists_both =
        |it: &DynamicObject| it.annotations()["seaworthy.dev/planned-pods"].split(',').count() == 2;
    rig.wait_for(&rig.claims, &claim, "to list both pods", lists_both).await?;
    let mut spec = rig.all::<Node>().get(&claim).await?.spec.unwrap();
    assert_eq!(spec.unschedulable, Some(true));

    spec.taints.as_mut().unwrap().retain(|taint| taint.key != "example.com/warming");
    let warm = Patch::Merge(json!({"spec": {"taints": spec.taints}}));
    rig.all::<Node>().patch(&claim, &PatchParams::default(), &warm).await?;
    rig.running("app in (web,late)", 2).await?;
    assert_eq!(rig.created("nodeclaims").await?, 1);

    // A cordon that is not ours stays, and the node's room no longer counts.
    let cordon = Patch::Merge(json!({"spec": {"unschedulable": true}}));
    rig.all::<Node>().patch(&claim, &PatchParams::default(), &cordon).await?;
    rig.apply_object(&deployment("later", "a", 1, "100m", json!({}))).await?;
    rig.wait_for_list(&rig.claims, "", "a second claim", |claims| claims.len() == 2).await?;
    rig.assert_settles().await?;
    assert_eq!(rig.all::<Node>().get(&claim).await?.spec.unwrap().unschedulable, Some(true));
    Ok(())
}
