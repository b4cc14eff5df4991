//! `status` and `wait` against a real control plane.

use kube::api::{Patch, PatchParams};
use seaworthy_testkit::{Cluster, Fault, NodeSpec, Result, Target};
use serde_json::json;

use crate::{
    run::{Finished, Running, command},
    workloads::{Rule, namespace, set_image, workload},
};

async fn start(cluster: &Cluster, arguments: &str) -> Running {
    Running::start(command(cluster.kubeconfig(), arguments), "").await
}

async fn plugin(cluster: &Cluster, arguments: &str) -> Finished {
    start(cluster, arguments).await.finish().await
}

/// The stories share a cluster, each in namespaces of its own.
#[tokio::test]
async fn the_commands_work_on_a_cluster() -> Result {
    let cluster = Cluster::start().await?;
    tokio::try_join!(
        one_of_two_is_tolerated_unless_the_floor_is_all(&cluster),
        a_crash_ends_the_wait_long_before_the_timeout(&cluster),
        rendered_manifests_are_awaited_together(&cluster),
        many_workloads_are_selected_across_namespaces(&cluster),
        mistakes_and_missing_permissions_are_named(&cluster),
        crate::pipelines::stories(&cluster),
        crate::newer_servers::a_pod_that_waits_for_its_volume_preempts_nothing(&cluster),
    )?;
    Ok(())
}

async fn one_of_two_is_tolerated_unless_the_floor_is_all(cluster: &Cluster) -> Result {
    const CAUSE: &str = "didn't match pod anti-affinity rules";
    namespace(cluster, "short").await?;
    let mut wait = start(cluster, "wait deploy/app -n short --timeout 1h").await;
    wait.says("Deployment short/app is Progressing (NotFound)")
        .await;
    cluster
        .apply_object(&workload("Deployment", "short", 2, 1, Rule::Required))
        .await?;
    wait.finish()
        .await
        .exits(0)
        .prints("Degraded (Unschedulable)")
        .prints(CAUSE)
        .prints("will deadlock");

    let all = |more: &str| format!("wait deployments.apps app -n short --floor all {more}");
    plugin(cluster, &all("--timeout 2s"))
        .await
        .exits(1)
        .says("timed out after 2s")
        .says(CAUSE)
        .prints("BelowFloor");
    plugin(cluster, &all("--timeout 0"))
        .await
        .exits(1)
        .says(CAUSE);
    // Its pods have lacked a node for longer than this deadline, though the wait has only begun.
    plugin(cluster, &all("--timeout 0 --deadline 1s"))
        .await
        .exits(1)
        .says("Stalled (BelowFloor)");
    // No object changes at a deadline, so only the plugin's own timer can end this wait.
    plugin(cluster, &all("--timeout 1h --deadline 15s"))
        .await
        .exits(1)
        .says("Stalled (BelowFloor)")
        .says(CAUSE);
    assert_eq!(
        plugin(cluster, "-n short status -o json")
            .await
            .exits(0)
            .states(),
        ["Deployment/app Degraded"]
    );
    Ok(())
}

async fn a_crash_ends_the_wait_long_before_the_timeout(cluster: &Cluster) -> Result {
    namespace(cluster, "crash").await?;
    cluster.inject(Target::image("app:crashing"), Fault::Crash);
    let mut deployment = workload("Deployment", "crash", 2, 1, Rule::Required);
    set_image(&mut deployment, "app:crashing");
    cluster.apply_object(&deployment).await?;
    let wait = plugin(cluster, "wait deploy/app -n crash --grace 3s --timeout 1h").await;
    wait.exits(1)
        .says("error: Deployment crash/app is Stalled (PodFailing)")
        .says("container app");
    Ok(())
}

async fn rendered_manifests_are_awaited_together(cluster: &Cluster) -> Result {
    let chart = include_str!("fixtures/chart.yaml");
    let mut set = workload("StatefulSet", "shop", 3, 1, Rule::Preferred);
    let mut widget =
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}});
    let hook =
        "{apiVersion: v1, kind: Pod, metadata: {name: t, annotations: {helm.sh/hook: test}}}";
    set["metadata"].as_object_mut().unwrap().remove("namespace");
    let rendered = format!("{chart}---\n{hook}\n---\n{set}\n---\n{widget}\n");
    let arguments = "wait -f - -n shop --grace 1h --timeout 1h -o json";
    let mut wait = Running::start(command(cluster.kubeconfig(), arguments), &rendered).await;
    wait.says("Pod t: skipped").await;

    namespace(cluster, "shop").await?;
    cluster.apply(chart).await?;
    for object in [&mut set, &mut widget] {
        object["metadata"]["namespace"] = json!("shop");
        cluster.apply_object(object).await?;
    }
    wait.says("Widget shop/w is Progressing (NotObserved)")
        .await;
    let status = json!({"status": {"observedGeneration": 1, "conditions": [
        {"type": "Ready", "status": "True"},
        {"type": "Degraded", "status": "True", "reason": "Unschedulable", "message": "Pod a has no node."},
    ]}});
    let widgets = cluster
        .dynamic("example.com/v1", "Widget", Some("shop"))
        .await?;
    widgets
        .patch_status("w", &PatchParams::default(), &Patch::Merge(status))
        .await
        .unwrap();

    let expected = [
        "CustomResourceDefinition/widgets.example.com Ready",
        "ConfigMap/settings Ready",
        "Job/migrate Ready",
        "Service/web Ready",
        "StatefulSet/app Ready",
        "Widget/w Degraded",
    ];
    assert_eq!(wait.finish().await.exits(0).states(), expected);
    let by_short_name = plugin(cluster, "status wg/w cm/settings po/app-2 -n shop -o json")
        .await
        .exits(0);
    assert_eq!(
        by_short_name.states(),
        [
            "ConfigMap/settings Ready",
            "Pod/app-2 Ready",
            "Widget/w Degraded"
        ]
    );
    Ok(())
}

async fn many_workloads_are_selected_across_namespaces(cluster: &Cluster) -> Result {
    for index in 0..10 {
        let name = format!("many-{index}");
        namespace(cluster, &name).await?;
        let mut deployment = workload("Deployment", &name, 1, 1, Rule::Preferred);
        deployment["metadata"]["labels"]["suite"] = json!("many");
        cluster.apply_object(&deployment).await?;
    }
    let wait = plugin(cluster, "wait -A -l suite=many --timeout 1h -o json")
        .await
        .exits(0);
    assert_eq!(wait.states(), ["Deployment/app Ready"; 10]);
    plugin(cluster, "status deploy -A -l suite=many")
        .await
        .exits(0)
        .prints("10 of 10 gates open");
    Ok(())
}

async fn mistakes_and_missing_permissions_are_named(cluster: &Cluster) -> Result {
    namespace(cluster, "guarded").await?;
    plugin(cluster, "status frobs/app")
        .await
        .exits(2)
        .says(r#"unknown kind "frobs""#);
    plugin(cluster, "status -n guarded")
        .await
        .exits(2)
        .says("no workload found")
        .says("in namespace guarded");
    plugin(cluster, "wait -n guarded -l a=b")
        .await
        .exits(2)
        .says("no workload found with the labels a=b");
    plugin(cluster, "status deploy/absent")
        .await
        .exits(1)
        .prints("NotFound");
    plugin(cluster, "status deploy/app -A")
        .await
        .exits(2)
        .says("use -n, not -A");
    plugin(cluster, "status --context absent")
        .await
        .exits(2)
        .says("absent");
    let frob = "{apiVersion: apps/v1, kind: Frob, metadata: {name: f}}";
    let wait = Running::start(
        command(cluster.kubeconfig(), "wait -f - --timeout 1h"),
        frob,
    )
    .await;
    wait.finish()
        .await
        .exits(2)
        .says("standard input:1: Frob f: unknown kind");

    cluster
        .apply_object(&workload("Deployment", "guarded", 2, 1, Rule::Required))
        .await?;
    plugin(cluster, "wait deploy/app -n guarded --timeout 1h")
        .await
        .exits(0);
    let everything = ["deployments", "replicasets", "pods"];
    let cases = [
        (
            "no-pods",
            &everything[..2],
            "status",
            2,
            "no permission to list pods in namespace guarded",
        ),
        (
            "no-watch",
            &everything,
            "wait --floor all --timeout 1h",
            2,
            "no permission to watch",
        ),
        ("list-only", &everything, "status", 0, ""),
    ];
    for (name, resources, arguments, code, words) in cases {
        let version = "rbac.authorization.k8s.io/v1";
        let metadata = json!({"name": name, "namespace": "guarded"});
        let rules = json!([{"apiGroups": ["", "apps"], "resources": resources, "verbs": ["list"]}]);
        let role =
            json!({"apiVersion": version, "kind": "Role", "metadata": metadata, "rules": rules});
        let binding = json!({
            "apiVersion": version, "kind": "RoleBinding", "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "guarded"}],
        });
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
        cluster
            .apply(&json!([account, role, binding]).to_string())
            .await?;
        let account = cluster.service_account("guarded", name).await?;
        let deployments = kube::Api::<k8s_openapi::api::apps::v1::Deployment>::namespaced(
            account.client()?,
            "guarded",
        );
        let may_list = async || {
            deployments
                .list(&Default::default())
                .await
                .map_err(|error| error.to_string())
        };
        cluster
            .wait_until("the role to take effect", may_list)
            .await?;

        let mut plugin = command(
            cluster.kubeconfig(),
            &format!("{arguments} deploy/app -n guarded --kubeconfig"),
        );
        plugin.arg(account.kubeconfig());
        Running::start(plugin, "")
            .await
            .finish()
            .await
            .exits(code)
            .says(words);
        let arguments = format!("--as {} {arguments} deploy/app -n guarded", account.user());
        self::plugin(cluster, &arguments)
            .await
            .exits(code)
            .says(words);
    }
    Ok(())
}

#[tokio::test]
async fn a_wait_outlasts_a_restart_of_the_api_server_and_a_restore_of_etcd() -> Result {
    let cluster = Cluster::start().await?;
    cluster
        .apply_object(&workload("Deployment", "default", 2, 2, Rule::Required))
        .await?;
    let backup = cluster.back_up_etcd().await?;
    // The revision that the wait starts from lies far beyond the backup's.
    for count in 0..300 {
        let metadata = json!({"name": "counter", "namespace": "default", "labels": {"count": count.to_string()}});
        cluster
            .apply_object(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))
            .await?;
    }
    let mut wait = start(&cluster, "wait deploy/app --floor all --timeout 1h").await;
    wait.says("BelowFloor").await;

    cluster.stop_api_server().await?;
    wait.says("trying again").await;
    plugin(&cluster, "status deploy/app")
        .await
        .exits(2)
        .says("cannot list deployments in namespace default at https://");
    cluster.restore_etcd(&backup).await?;
    cluster.add_node(NodeSpec::new("node-2")).await?;
    wait.finish().await.exits(0).prints("Ready, serving");
    Ok(())
}
