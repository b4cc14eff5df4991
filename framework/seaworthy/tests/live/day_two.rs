//! Children that are made once or retained, Jobs that run once, volumes that grow, and restarts in
//! order.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use kube::api::{DeleteParams, DynamicObject, Patch};
use seaworthy::{Access, Controller, Scope};
use seaworthy_testkit::{ApiFault, Fault, NodeSpec, Requests, Target};
use serde_json::json;

use crate::rig::{
    ApplyOptions, GateOptions, QUIET, RestartOptions, Rig, Step, config_map, run, run_alone,
    stateful_set,
};

fn password(value: &str, once: bool, retain: bool) -> Step {
    let secret =
        json!({"kind": "Secret", "metadata": {"name": "password"}, "stringData": {"value": value}});
    Step::With(
        secret,
        ApplyOptions {
            once,
            retain,
            ..ApplyOptions::default()
        },
    )
}

#[test]
fn a_secret_is_made_once_and_outlives_its_owner_for_the_next() {
    run("once", async |rig| {
        let secrets = rig.here::<Secret>();
        rig.start_with(Controller::ordered_deletion).await?;
        rig.put("a", [password("first", true, false)]).await?;
        rig.expect_reconciled("a").await;
        assert_eq!(secrets.get("password").await?.owner_references().len(), 1);

        // Out of the cache's sight, too.
        let unlabel = json!({"metadata": {"labels": {"seaworthy.dev/managed-by": null}}});
        rig.patch::<Secret>("password", unlabel).await?;
        rig.put(
            "a",
            [password("second", true, true), config_map("other", "1")],
        )
        .await?;
        rig.expect_reconciled("a").await;
        rig.put("a", [config_map("other", "1")]).await?;
        rig.expect_reconciled("a").await;
        rig.api.delete("a", &DeleteParams::default()).await?;
        rig.wait_gone(&rig.api, "a").await?;
        rig.wait_gone(&rig.here::<ConfigMap>(), "other").await?;
        assert_eq!(secrets.get("password").await?.owner_references(), []);

        rig.put("b", [password("third", true, true)]).await?;
        rig.expect("b", "Stalled", true, "NotOurs").await;
        rig.api.delete("b", &DeleteParams::default()).await?;
        rig.wait_gone(&rig.api, "b").await?;
        rig.put("a", [password("fourth", true, true)]).await?;
        rig.expect_reconciled("a").await;
        assert_eq!(rig.password().await, "first");
        rig.settled_passes("a").await;
        rig.assert_quiet(rig.name, QUIET).await?;

        for retain in [false, true, false] {
            rig.put("a", [password("first", false, retain)]).await?;
            rig.expect_reconciled("a").await;
            let secret = secrets.get("password").await?;
            assert_eq!(secret.owner_references().is_empty(), retain);
        }
        rig.api.delete("a", &DeleteParams::default()).await?;
        Ok(rig.wait_gone(&secrets, "password").await?)
    });
}

#[test]
fn a_job_runs_once_for_a_key_whatever_becomes_of_it() {
    run("run-once", async |rig| {
        let steps = |key: &str, image: &str| {
            let pod =
                json!({"restartPolicy": "Never", "containers": [{"name": "job", "image": image}]});
            let job = json!({"spec": {"ttlSecondsAfterFinished": 0, "template": {"spec": pod}}});
            [Step::RunOnce(key.into(), job), config_map("after", key)]
        };
        let declare =
            |controller: Controller| controller.owns_within::<Job>(Scope::namespace("run-once"));
        let jobs = rig.here::<Job>();
        let running = async |rig: &Rig| {
            let is_active =
                |jobs: &[Job]| jobs.iter().any(|job| json!(job)["status"]["active"] == 1);
            rig.wait_for_list(&jobs, "", "to run", is_active)
                .await
                .unwrap()
                .remove(0)
        };
        rig.start_with(declare).await?;

        // As long as it is not recorded, it does not start.
        let refusal = Requests::writes().of("scripts");
        let refusal = rig.proxy().kit.inject(refusal, ApiFault::ServerError);
        rig.put("a", steps("1", "once:1")).await?;
        refusal.wait_hit().await?;
        let created = jobs.list(&Default::default()).await?.items.remove(0);
        assert_eq!(json!(created)["spec"]["suspend"], true);
        rig.stop().await?;
        drop(refusal);
        rig.start_with(declare).await?;
        assert_eq!(running(rig).await.uid(), created.uid());

        rig.put("a", steps("1", "once:2")).await?;
        let is_seen = |script: &DynamicObject| script.data["status"]["observedGeneration"] == 2;
        rig.wait_for(&rig.api, "a", "to be seen", is_seen).await?;
        assert_eq!(rig.value("after").await, None);
        // Its time to live does not take the outcome from an operator that is down.
        rig.stop().await?;
        rig.inject(Target::image("once:1"), Fault::Complete);
        rig.wait_for_condition(&jobs, &created.name_any(), "Complete", "True")
            .await?;
        rig.start_with(declare).await?;
        rig.expect_value("after", "1").await?;
        rig.wait_gone(&jobs, &created.name_any()).await?;

        rig.put("a", steps("2", "once:2")).await?;
        let second = running(rig).await.name_any();
        jobs.delete(&second, &DeleteParams::background()).await?;
        assert!(
            rig.expect("a", "Stalled", true, "JobLost")
                .await
                .contains(&second)
        );

        rig.start_with(declare).await?;
        rig.put("a", steps("1", "once:2")).await?;
        rig.expect_reconciled("a").await;
        assert_eq!(jobs.list(&Default::default()).await?.items, []);
        Ok(())
    });
}

fn with_volume(size: &str, replicas: u32) -> [Step; 1] {
    let mut set = stateful_set("web:1", replicas);
    let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "growing", "resources": {"requests": {"storage": size}}});
    set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": spec}]);
    set["spec"]["template"]["spec"]["containers"][0]["ports"] =
        json!([{"containerPort": 80, "hostPort": 80}]);
    let gate = Some(GateOptions::default());
    [Step::With(
        set,
        ApplyOptions {
            gate,
            ..ApplyOptions::default()
        },
    )]
}

#[test]
fn volumes_grow_without_a_restart_and_what_cannot_be_done_is_refused() {
    run_alone("growing", async |rig| {
        let class = json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": "growing"},
            "provisioner": "ebs.csi.aws.com",
            "volumeBindingMode": "WaitForFirstConsumer",
        });
        rig.apply_object(&class).await?;
        rig.add_node(NodeSpec::new("second")).await?;
        let claims = rig.here::<PersistentVolumeClaim>();
        let sizes = |claims: &[PersistentVolumeClaim]| {
            let size = |claim| {
                json!(claim)["status"]["capacity"]["storage"]
                    .as_str()
                    .unwrap_or("none")
                    .to_owned()
            };
            let mut sizes = Vec::from_iter(claims.iter().map(size));
            sizes.sort();
            sizes
        };
        rig.start().await?;
        // The third replica has no node, and so no volume.
        rig.put("a", with_volume("1Gi", 3)).await?;
        rig.expect("a", "Degraded", true, "Unschedulable").await;
        let uids = |pods: Vec<Pod>| BTreeSet::from_iter(pods.iter().map(Pod::uid));
        let pods = uids(rig.pods(3).await);

        rig.put("a", with_volume("2Gi", 3)).await?;
        let message = rig.expect("a", "Stalled", true, "CannotGrow").await;
        assert!(
            message.contains("data-web-") && message.contains("storageclass"),
            "{message}"
        );
        rig.put("a", with_volume("500Mi", 3)).await?;
        rig.expect("a", "Stalled", true, "CannotShrink").await;
        rig.put("a", with_volume("3GB", 3)).await?;
        rig.expect("a", "Stalled", true, "Refused").await;

        // The operator ends after the first claim: the three before that are dry runs.
        let expands = Patch::Merge(json!({"allowVolumeExpansion": true}));
        rig.all::<StorageClass>()
            .patch("growing", &Default::default(), &expands)
            .await?;
        let later = Requests::writes().of("persistentvolumeclaims").skip(4);
        let refusal = rig.proxy().kit.inject(later, ApiFault::ServerError);
        rig.put("a", with_volume("2Gi", 3)).await?;
        refusal.wait_hit().await?;
        rig.stop().await?;
        drop(refusal);
        rig.start().await?;
        rig.expect("a", "Degraded", true, "Unschedulable").await;
        assert_eq!(
            sizes(&claims.list(&Default::default()).await?.items),
            ["2Gi", "2Gi", "none"]
        );
        let set = json!(rig.here::<StatefulSet>().get("web").await?);
        assert_eq!(
            set["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"],
            "2Gi"
        );

        rig.start().await?;
        rig.add_node(NodeSpec::new("third")).await?;
        rig.wait_for_list(&claims, "", "to have grown", |claims| {
            sizes(claims) == ["2Gi"; 3]
        })
        .await?;
        assert_eq!(uids(rig.pods(3).await), pods);
        Ok(())
    });
}

fn restarting(image: &str, replicas: u32, options: RestartOptions) -> [Step; 1] {
    let mut set = stateful_set(image, replicas);
    set["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
    [Step::Restart(set, options)]
}

fn may_delete_pods(controller: Controller) -> Controller {
    controller.uses(Access::to::<Pod>().delete())
}

async fn deleted_pods(rig: &Rig<'_>) -> Vec<String> {
    let writes = rig.operator_writes().await.into_iter();
    writes
        .filter(|write| write.resource == "pods")
        .map(|write| write.name)
        .collect()
}

async fn wait_for_image(rig: &Rig<'_>, image: &str, count: usize) {
    let has_image = |pod: &&Pod| json!(pod)["spec"]["containers"][0]["image"] == image;
    let updated = |pods: &[Pod]| pods.iter().filter(has_image).count() == count;
    rig.wait_for_list(&rig.here(), "app=web", image, updated)
        .await
        .unwrap();
}

#[test]
fn pods_restart_in_order_and_a_bad_image_costs_one_until_the_rollback() {
    run("in-order", async |rig| {
        let options = RestartOptions {
            last: vec!["web-2".into()],
            ..RestartOptions::default()
        };
        rig.inject(Target::image("in-order:bad"), Fault::PullFailure);
        rig.start_with(may_delete_pods).await?;
        rig.put("a", restarting("in-order:1", 3, options.clone()))
            .await?;
        rig.ready_pods(3).await;
        let budgets = rig.here::<PodDisruptionBudget>();
        let allows_one =
            |budget: &PodDisruptionBudget| json!(budget)["status"]["disruptionsAllowed"] == 1;
        rig.wait_for(&budgets, "web", "to allow one", allows_one)
            .await?;

        rig.put("a", restarting("in-order:bad", 3, options.clone()))
            .await?;
        wait_for_image(rig, "in-order:bad", 1).await;
        rig.wait_passes("a", rig.passes("a") + 2).await?;
        rig.put("a", restarting("in-order:1", 3, options.clone()))
            .await?;
        wait_for_image(rig, "in-order:1", 3).await;
        rig.ready_pods(3).await;
        assert_eq!(deleted_pods(rig).await, ["web-1", "web-1"]);

        rig.flag("veto", true);
        rig.put("a", restarting("in-order:2", 3, options)).await?;
        let message = rig.expect("a", "Ready", false, "RestartVetoed").await;
        assert!(
            message.contains("web-1 is next, but there is no leader"),
            "{message}"
        );
        rig.flag("veto", false);
        wait_for_image(rig, "in-order:2", 3).await;
        rig.expect("a", "Ready", true, "Ready").await;
        assert_eq!(deleted_pods(rig).await[2..], ["web-1", "web-0", "web-2"]);
        Ok(())
    });
}

#[test]
fn without_a_margin_a_restart_says_why_it_waits_unless_downtime_is_allowed() {
    run_alone("margin", async |rig| {
        let options = RestartOptions {
            one_per_node: true,
            ..RestartOptions::default()
        };
        rig.add_node(NodeSpec::new("second")).await?;
        rig.start_with(may_delete_pods).await?;
        rig.put("a", restarting("web:1", 3, options.clone()))
            .await?;
        rig.expect("a", "Degraded", true, "Unschedulable").await;

        rig.put("a", restarting("web:2", 3, options.clone()))
            .await?;
        let message = rig.expect("a", "Ready", false, "RestartBlocked").await;
        assert!(
            message.contains("2 of 3 pods are available and 2 must be"),
            "{message}"
        );
        assert_eq!(deleted_pods(rig).await.len(), 1);

        let downtime = RestartOptions {
            downtime: true,
            ..options
        };
        rig.put("a", restarting("web:2", 3, downtime)).await?;
        wait_for_image(rig, "web:2", 3).await;
        assert_eq!(deleted_pods(rig).await.len(), 3);
        Ok(())
    });
}

#[test]
fn no_pod_restarts_while_a_scale_down_is_stopping_another() {
    run("scale-and-restart", async |rig| {
        let steps = |image, replicas| restarting(image, replicas, RestartOptions::default());
        rig.start_with(may_delete_pods).await?;
        rig.put("a", steps("web:1", 4)).await?;
        rig.ready_pods(4).await;
        let finalizers = |list: &[&str]| json!({"metadata": {"finalizers": list}});
        rig.patch::<Pod>("web-3", finalizers(&["test.seaworthy.dev/slow"]))
            .await?;
        rig.put("a", steps("web:2", 3)).await?;
        rig.expect("a", "Ready", false, "Restarting").await;
        tokio::time::sleep(QUIET).await;
        assert_eq!(deleted_pods(rig).await, [""; 0]);
        rig.patch::<Pod>("web-3", finalizers(&[])).await?;
        wait_for_image(rig, "web:2", 3).await;
        Ok(())
    });
}
