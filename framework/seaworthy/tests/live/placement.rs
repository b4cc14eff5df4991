//! Rollouts and drains of a workload that is short of nodes.

use std::error::Error;
use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::api::{Api, Patch, WatchEvent};
use kube::config::Kubeconfig;
use seaworthy::testing::{Given, Pods};
use seaworthy::{Operator, Placement, from_json};
use seaworthy_testkit::NodeSpec;
use serde_json::{Value, json};

use crate::rig::{
    GateOptions, Outcome, Rig, Script, Scripts, Step, deployment, run, run_alone, script_object,
};

#[test]
fn a_rollout_finishes_on_one_node_with_any_number_of_replicas() {
    run("rollouts", async |rig| {
        rig.start().await?;
        for (number, (replicas, one_per_node)) in [
            (2, false),
            (2, true),
            (2, true),
            (1, true),
            (5, true),
            (5, true),
            (3, true),
            (3, false),
        ]
        .into_iter()
        .enumerate()
        {
            let image = format!("web:{number}");
            rig.put(
                "a",
                [Step::Run(
                    deployment(&image, replicas),
                    GateOptions {
                        one_per_node,
                        ..GateOptions::default()
                    },
                )],
            )
            .await?;
            rig.expect(
                "a",
                "Ready",
                true,
                if one_per_node && replicas > 1 {
                    "Unschedulable"
                } else {
                    "Ready"
                },
            )
            .await;
            for pod in rig.pods(replicas as usize).await {
                assert_eq!(pod.spec.unwrap().containers[0].image.as_ref(), Some(&image));
            }
        }
        let unavailable = rig.api.get("a").await?;
        assert_eq!(
            crate::rig::condition(&unavailable, "Available")["status"],
            "True"
        );
        Ok(())
    });
}

#[test]
fn a_budget_lets_one_pod_go_at_a_time_and_never_blocks_a_drain() {
    run_alone("drain", async |rig| {
        // kube would retry a refused eviction for minutes.
        let kubeconfig = Kubeconfig::read_from(rig.kubeconfig())?;
        let mut config = kube::Config::try_from(kubeconfig)?;
        config.default_retry = false;
        let pods: Api<Pod> = Api::namespaced(config.try_into()?, rig.name);
        let budgets = rig.here::<PodDisruptionBudget>();
        rig.add_node(NodeSpec::new("second")).await?;
        // A pod is ready only once the test says so.
        let mut server = deployment("web:1", 3);
        server["spec"]["template"]["spec"]["readinessGates"] =
            json!([{"conditionType": "example.com/warm"}]);
        rig.start().await?;
        rig.put(
            "a",
            [Step::Run(
                server,
                GateOptions {
                    one_per_node: true,
                    budget: true,
                    ..GateOptions::default()
                },
            )],
        )
        .await?;
        let is_bound = |pod: &Pod| pod.spec.as_ref().unwrap().node_name.is_some();
        let two_bound = |pods: &[Pod]| pods.iter().filter(|pod| is_bound(pod)).count() == 2;
        let mut running = rig
            .wait_for_list(&pods, "app=web", "to fill both nodes", two_bound)
            .await?;
        running.retain(is_bound);
        for pod in &running {
            let warm =
                json!({"status": {"conditions": [{"type": "example.com/warm", "status": "True"}]}});
            pods.patch_status(
                &pod.name_any(),
                &Default::default(),
                &Patch::Strategic(warm),
            )
            .await?;
        }
        rig.expect("a", "Ready", true, "Unschedulable").await;
        let allows = |count| {
            move |budget: &PodDisruptionBudget| {
                budget.status.as_ref().unwrap().disruptions_allowed == count
            }
        };
        rig.wait_for(&budgets, "web", "to allow one disruption", allows(1))
            .await?;

        // While the first pod's replacement is starting, the second may not go.
        pods.evict(&running[0].name_any(), &Default::default())
            .await?;
        rig.wait_gone(&pods, &running[0].name_any()).await?;
        rig.wait_for_list(&pods, "app=web", "to have a replacement", two_bound)
            .await?;
        rig.settled_passes("a").await;
        let refusal = pods
            .evict(&running[1].name_any(), &Default::default())
            .await
            .unwrap_err();
        assert!(matches!(refusal, kube::Error::Api(status) if status.code == 429));

        // Once no replacement can come, the last pod does not hold up the drain.
        let node = running[0].spec.as_ref().unwrap().node_name.clone().unwrap();
        rig.all::<Node>().cordon(&node).await?;
        let on_node = kube::api::ListParams::default().fields(&format!("spec.nodeName={node}"));
        pods.delete_collection(&Default::default(), &on_node)
            .await?;
        rig.wait_gone(&budgets, "web").await?;
        pods.evict(&running[1].name_any(), &Default::default())
            .await?;
        Ok(())
    });
}

/// Rolls the Deployment `web` out, and returns the fewest pods that were available meanwhile.
async fn fewest_available(
    rig: &Rig<'_>,
    server: Value,
    reason: &str,
) -> Result<i32, Box<dyn Error>> {
    let deployments = rig.here::<Deployment>();
    let before = deployments.get("web").await?.resource_version().unwrap();
    let image = server["spec"]["template"]["spec"]["containers"][0]["image"].clone();
    rig.put("a", one_per_node(server)).await?;
    rig.expect("a", "Ready", true, reason).await;
    let is_rolled_out = |server: &Deployment| {
        let server = json!(server);
        server["status"]["updatedReplicas"] == server["status"]["replicas"]
            && server["spec"]["template"]["spec"]["containers"][0]["image"] == image
    };
    let last = rig
        .wait_for(&deployments, "web", "to roll out", is_rolled_out)
        .await?;

    let mut fewest = i32::MAX;
    let mut events = pin!(deployments.watch(&Default::default(), &before).await?);
    while let Some(WatchEvent::Modified(server)) = events.try_next().await? {
        let available = server.status.as_ref().unwrap().available_replicas;
        fewest = fewest.min(available.unwrap_or(0));
        if server.resource_version() == last.resource_version() {
            return Ok(fewest);
        }
    }
    Err("the watch has ended early".into())
}

fn one_per_node(server: Value) -> [Step; 1] {
    let options = GateOptions {
        one_per_node: true,
        ..GateOptions::default()
    };
    [Step::Run(server, options)]
}

#[test]
fn a_rollout_takes_down_only_the_pods_that_the_lack_of_nodes_forces() {
    run_alone("forced", async |rig| {
        let asking = |image: &str, replicas: u32, cpu: &str| {
            let mut server = deployment(image, replicas);
            server["spec"]["template"]["spec"]["containers"][0]["resources"] =
                json!({"requests": {"cpu": cpu}});
            server
        };
        for node in ["second", "third", "fourth"] {
            rig.add_node(NodeSpec::new(node)).await?;
        }
        rig.start().await?;
        let deployments = rig.here::<Deployment>();
        let mut fewest = Vec::new();
        // A spare node, none, too few, and none again. Each node has 4 CPUs.
        for (replicas, reason) in [
            (3, "Ready"),
            (4, "Ready"),
            (6, "Unschedulable"),
            (4, "Ready"),
        ] {
            let image = format!("web:{}", fewest.len());
            rig.put("a", one_per_node(asking(&image, replicas, "1")))
                .await?;
            rig.expect("a", "Ready", true, reason).await;
            let placed = replicas.min(4);
            let is_settled = |server: &Deployment| {
                let status = &json!(server)["status"];
                status["replicas"] == replicas
                    && status["updatedReplicas"] == replicas
                    && status["availableReplicas"] == placed
            };
            rig.wait_for(&deployments, "web", "to settle", is_settled)
                .await?;
            let next = asking(&format!("{image}.1"), replicas, "1");
            fewest.push(fewest_available(rig, next, reason).await?);
        }
        assert_eq!(fewest, [3, 4, 4, 4]);

        // A new pod does not fit beside an old one, so one has to go first.
        assert_eq!(
            fewest_available(rig, asking("web:large", 4, "3500m"), "Ready").await?,
            3
        );

        // A template that fits no node costs one pod, also across a restart of the operator.
        rig.put("a", one_per_node(asking("web:huge", 4, "5")))
            .await?;
        let has_three = |server: &Deployment| json!(server)["status"]["availableReplicas"] == 3;
        rig.wait_for(&deployments, "web", "to lose a pod", has_three)
            .await?;
        rig.start().await?;
        tokio::time::sleep(Duration::from_secs(20)).await;
        assert!(has_three(&deployments.get("web").await?));
        assert_eq!(
            fewest_available(rig, asking("web:large", 4, "3500m"), "Ready").await?,
            3
        );

        // So does one that fits a single node.
        let mut picky = asking("web:picky", 4, "100m");
        picky["spec"]["template"]["spec"]["nodeSelector"] =
            json!({"kubernetes.io/hostname": "second"});
        rig.put("a", one_per_node(picky)).await?;
        let has_made_room = |server: &Deployment| {
            let mark = server.annotations().get("seaworthy.dev/made-room");
            has_three(server) && mark.is_some_and(|new_pods| new_pods == "1")
        };
        rig.wait_for(&deployments, "web", "to lose a pod", has_made_room)
            .await?;
        tokio::time::sleep(Duration::from_secs(20)).await;
        assert!(has_three(&deployments.get("web").await?));
        Ok(())
    });
}

#[test]
fn an_upgrade_changes_only_max_unavailable_and_an_autoscaler_gets_a_percentage() -> Outcome {
    let mut autoscaled = deployment("web:1", 3);
    autoscaled["spec"]["replicas"] = Value::Null;
    for (server, ready, expected) in [
        (deployment("web:1", 3), 3, json!(0)),
        (deployment("web:1", 3), 2, json!(1)),
        (deployment("web:1", 3), 0, json!(2)),
        (autoscaled, 2, json!("34%")),
    ] {
        // As the last release applied it, with all pods but one.
        let mut stored = Placement::required().apply_to(from_json(deployment("web:1", 3))?);
        stored.metadata.annotations = None;
        let script = script_object(json!({"name": "a"}), one_per_node(server));
        let controller = Scripts::default().controller("default");
        let pass = Given::new(Operator::new("scripts", "1.0.0").controller(controller))
            .yaml(&script.to_string())
            .child(&stored)
            .pods::<Deployment>("web", Pods::new().ready(ready).unschedulable(3 - ready))
            .reconcile::<Script>("a")?;
        let applied = json!(pass.applied::<Deployment>("web")?)["spec"].take();
        assert_eq!(
            applied["strategy"]["rollingUpdate"]["maxUnavailable"], expected,
            "{pass}"
        );
        assert_eq!(
            applied["template"]["spec"],
            json!(stored)["spec"]["template"]["spec"]
        );
    }
    Ok(())
}
