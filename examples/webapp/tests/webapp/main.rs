//! The example's binary on a real control plane, installed from its own manifests.

mod check;
mod diff;
mod replicas;
mod restored_lease;
mod upgrade;

use std::collections::BTreeMap;
use std::time::Duration;

use seaworthy::k8s_openapi::api::apps::v1::Deployment;
use seaworthy::k8s_openapi::api::core::v1::{ConfigMap, Pod, Service};
use seaworthy::kube::ResourceExt;
use seaworthy::kube::api::{Api, DynamicObject};
use seaworthy::serde_json::{Value, json};
use seaworthy::tokio;
use seaworthy_testkit::{Cluster, NodeSpec, Result};

const QUIET: Duration = Duration::from_secs(5);

async fn start(nodes: usize) -> Result<(Cluster, Api<DynamicObject>)> {
    let cluster = Cluster::builder()
        .nodes(nodes)
        .timeout(Duration::from_secs(300))
        .start()
        .await?;
    cluster.install(env!("CARGO_BIN_EXE_webapp")).await?;
    let apps = cluster
        .dynamic("examples.seaworthy.dev/v1", "WebApp", Some("default"))
        .await?;
    Ok((cluster, apps))
}

fn web_app(name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "namespace": "default"});
    json!({"apiVersion": "examples.seaworthy.dev/v1", "kind": "WebApp", "metadata": metadata, "spec": spec})
}

fn is_ready(app: &DynamicObject) -> bool {
    let mut conditions = app.data["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

#[tokio::test(flavor = "multi_thread", crate = "seaworthy::tokio")]
async fn two_hundred_apps_cost_five_writes_each_and_a_restart_costs_none() -> Result {
    let (cluster, apps) = start(4).await?;
    // In batches, since a machine so busy that pods wait for a minute earns a further, true,
    // status.
    for batch in 0..8 {
        for number in 0..25 {
            let app = web_app(
                &format!("app-{batch}-{number}"),
                json!({"image": "web:1", "replicas": 2}),
            );
            apps.create(
                &Default::default(),
                &seaworthy::serde_json::from_value(app).unwrap(),
            )
            .await
            .unwrap();
        }
        cluster
            .wait_for_list(&apps, "", "to be ready", |apps| apps.iter().all(is_ready))
            .await?;
    }
    cluster.wait_quiet("webapp", QUIET).await?;
    let writes = cluster.writes_by("webapp").await?;
    let mut by_app: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for write in &writes {
        by_app.entry(&write.name).or_default().push(&write.resource);
        assert!(
            write.user_agent.starts_with("webapp/") && write.user.ends_with(":webapp"),
            "{write:?}"
        );
    }
    assert_eq!(by_app.len(), 200);
    for (name, writes) in by_app {
        assert_eq!(
            writes,
            [
                "configmaps",
                "deployments",
                "webapps",
                "services",
                "webapps"
            ],
            "{name}"
        );
    }

    let pods = cluster.api::<Pod>("seaworthy-system");
    let old = pods
        .list(&Default::default())
        .await
        .unwrap()
        .items
        .remove(0)
        .name_any();
    pods.delete(&old, &Default::default()).await.unwrap();
    cluster.wait_gone(&pods, &old).await?;
    // A later WebApp's status shows that the new operator is at work.
    cluster
        .apply_object(&web_app("later", json!({"image": "web:1"})))
        .await?;
    cluster
        .wait_for_condition(&apps, "later", "Ready", "True")
        .await?;
    cluster.wait_quiet("webapp", QUIET).await?;
    let since: Vec<_> = cluster.writes_by("webapp").await?.split_off(writes.len());
    assert!(since.iter().all(|write| write.name == "later"), "{since:?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread", crate = "seaworthy::tokio")]
async fn an_app_that_is_short_of_nodes_is_served_updated_and_removed() -> Result {
    let (cluster, apps) = start(1).await?;
    let spec = |greeting| json!({"image": "web:1", "replicas": 3, "onePerNode": true, "env": {"GREETING": greeting}});
    let pods = cluster.api::<Pod>("default");
    let services = cluster.api::<Service>("default");
    cluster
        .apply_object(&web_app("shop", spec("hello")))
        .await?;
    assert!(is_ready(
        &cluster
            .wait_for_condition(&apps, "shop", "Degraded", "True")
            .await?
    ));
    assert!(services.get_opt("shop").await.unwrap().is_some());
    let old: Vec<String> = pods
        .list(&Default::default())
        .await
        .unwrap()
        .iter()
        .map(Pod::name_any)
        .collect();

    cluster
        .apply_object(&web_app("shop", spec("goodbye")))
        .await?;
    let all_new =
        |pods: &[Pod]| pods.len() == 3 && pods.iter().all(|pod| !old.contains(&pod.name_any()));
    cluster
        .wait_for_list(&pods, "app=shop", "to roll", all_new)
        .await?;
    assert!(is_ready(
        &cluster
            .wait_for_condition(&apps, "shop", "Degraded", "True")
            .await?
    ));
    assert_eq!(
        cluster
            .api::<ConfigMap>("default")
            .get("shop")
            .await
            .unwrap()
            .data
            .unwrap()["GREETING"],
        "goodbye"
    );

    for (name, spec, field) in [
        ("a", json!({"replicas": 1}), "spec.image"),
        ("a", json!({"image": " web"}), "spec.image"),
        (
            "a",
            json!({"image": "web", "replicas": -1}),
            "spec.replicas",
        ),
        (
            "a",
            json!({"image": "web", "replicas": 3_000_000_000_u32}),
            "spec.replicas",
        ),
        (
            "a",
            json!({"image": "web", "env": {"no spaces": ""}}),
            "spec.env",
        ),
        ("a.b", json!({"image": "web"}), "metadata.name"),
        ("1st", json!({"image": "web"}), "metadata.name"),
    ] {
        let refusal = cluster
            .apply_object(&web_app(name, spec))
            .await
            .unwrap_err()
            .to_string();
        assert!(refusal.contains(field), "{refusal}");
    }

    cluster.add_node(NodeSpec::new("second")).await?;
    cluster.add_node(NodeSpec::new("third")).await?;
    cluster
        .wait_for_condition(&apps, "shop", "Degraded", "False")
        .await?;
    cluster
        .wait_for_condition(&apps, "shop", "Ready", "True")
        .await?;

    apps.delete("shop", &Default::default()).await.unwrap();
    cluster
        .wait_gone(&cluster.api::<Deployment>("default"), "shop")
        .await?;
    cluster.wait_gone(&services, "shop").await?;
    let operator = cluster
        .api::<Pod>("seaworthy-system")
        .list(&Default::default())
        .await
        .unwrap()
        .items
        .remove(0);
    let logs = cluster
        .logs("seaworthy-system", &operator.name_any())
        .await?;
    assert!(
        logs.contains("applied") && !logs.contains("ERROR"),
        "{logs}"
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread", crate = "seaworthy::tokio")]
async fn no_crash_and_no_fault_changes_where_an_app_ends() -> Result {
    let (cluster, _) = start(2).await?;
    let sweep = cluster.sweep("webapp").run(async |trial| {
        // What changes elsewhere, in one trial only, makes no difference.
        let bystander = json!({"name": "bystander", "namespace": "default"});
        trial
            .apply_object(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": bystander}))
            .await?;
        for greeting in ["hello", "goodbye"] {
            let shop = include_str!("../../shop.yaml").replace("hello", greeting);
            trial.apply(&shop).await?;
            trial.wait_ready(&shop).await?;
        }
        trial.state().await
    });
    println!("{}", sweep.await?);
    Ok(())
}
