//! All that happens to a database after its first day. The stories share one cluster.

use std::time::Duration;

use seaworthy::k8s_openapi::api::apps::v1::StatefulSet;
use seaworthy::k8s_openapi::api::batch::v1::Job;
use seaworthy::k8s_openapi::api::core::v1::{Node, Pod, Service};
use seaworthy::k8s_openapi::api::policy::v1::PodDisruptionBudget;
use seaworthy::kube::ResourceExt;
use seaworthy::kube::api::{DeleteParams, ListParams};
use seaworthy::serde_json::json;
use seaworthy::tokio;
use seaworthy_testkit::{Cluster, Fault, Target};

use crate::ledger::{BACKUP, Ledger, Outcome, SAMPLE};

const QUIET: Duration = Duration::from_secs(2);

#[tokio::test(crate = "seaworthy::tokio")]
async fn a_database_goes_through_day_two() -> Outcome {
    let cluster = Cluster::start().await?;
    cluster.install(env!("CARGO_BIN_EXE_database")).await?;
    // For the garbage collector to learn of the new kinds.
    cluster.restart_controller_manager().await?;
    tokio::try_join!(upgrades(&cluster), storage(&cluster), backups(&cluster))?;
    a_member_without_a_node(&cluster).await?;
    a_restart_of_the_operator_writes_nothing(&cluster).await
}

/// A bad image and its rollback, a good one, and a new certificate.
async fn upgrades(cluster: &Cluster) -> Outcome {
    let ledger = Ledger::in_namespace(cluster, "upgrades").await?;
    let certify = async |certificate: &str| {
        let data = json!({"tls.crt": certificate, "tls.key": "key"});
        let metadata = json!({"name": "tls"});
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
        ledger.apply_object(&secret).await
    };
    ledger.apply(&format!("{SAMPLE}  tlsSecret: tls\n")).await?;
    ledger.expect("NoTlsSecret").await?;
    certify("first").await?;
    ledger.expect("Ready").await?;
    ledger.expect_primary("ledger-0").await?;
    let allows_one =
        |budget: &PodDisruptionBudget| json!(budget)["status"]["disruptionsAllowed"] == 1;
    ledger
        .wait_for(
            &ledger.api("upgrades"),
            "ledger",
            "to allow one",
            allows_one,
        )
        .await?;

    cluster.inject(Target::image("ledger:bad"), Fault::PullFailure);
    ledger.change(json!({"image": "ledger:bad"})).await?;
    ledger
        .expect_images(&["ledger:1", "ledger:1", "ledger:bad"])
        .await?;
    tokio::time::sleep(QUIET).await;
    ledger.change(json!({"image": "ledger:1"})).await?;
    ledger.expect_images(&["ledger:1"; 3]).await?;
    ledger.expect("Ready").await?;
    assert_eq!(ledger.written("delete", "pods").await?, ["ledger-2"; 2]);
    // A record of that rollout would count against a second try of the image.
    let has_no_record = |set: &StatefulSet| {
        !set.annotations()
            .contains_key("seaworthy.dev/first-restart")
    };
    let sets = ledger.api("upgrades");
    ledger
        .wait_for(&sets, "ledger", "to have no record", has_no_record)
        .await?;

    ledger.give_role("ledger-1", Some("syncing")).await?;
    ledger.give_role("ledger-2", Some("leader")).await?;
    ledger.expect_primary("ledger-2").await?;
    ledger.change(json!({"image": "ledger:2"})).await?;
    let message = ledger.expect("RestartVetoed").await?;
    assert!(message.contains("2 of 3 needed members"), "{message}");
    ledger.give_role("ledger-1", None).await?;
    ledger.expect_images(&["ledger:2"; 3]).await?;
    ledger.expect("Ready").await?;
    assert_eq!(
        ledger.written("delete", "pods").await?[2..],
        ["ledger-1", "ledger-0", "ledger-2"]
    );

    ledger.give_role("ledger-1", Some("leader")).await?;
    ledger.expect_primary("ledger-1").await?;
    certify("second").await?;
    ledger.expect_primary("ledger-0").await?;
    ledger.expect("Ready").await?;
    assert_eq!(
        ledger.written("delete", "pods").await?[5..],
        ["ledger-2", "ledger-0", "ledger-1"]
    );
    Ok(())
}

/// Growth, a refused shrinking, and a new owner for the same data.
async fn storage(cluster: &Cluster) -> Outcome {
    let ledger = Ledger::in_namespace(cluster, "storage").await?;
    ledger.apply(SAMPLE).await?;
    ledger.expect("Ready").await?;
    let before = ledger.identities().await?;
    let password = ledger.password().await?;

    ledger.change(json!({"storage": "2Gi"})).await?;
    ledger.expect("Ready").await?;
    ledger.expect_volumes("2Gi").await?;
    ledger.change(json!({"storage": "1Gi"})).await?;
    ledger.expect("CannotShrink").await?;
    ledger.change(json!({"storage": "2Gi"})).await?;
    ledger.expect("Ready").await?;
    assert_eq!(ledger.identities().await?, before);

    ledger.delete(SAMPLE).await?;
    ledger.expect_images(&[]).await?;
    for service in ["ledger", "ledger-peers"] {
        ledger
            .wait_gone(&ledger.api::<Service>("storage"), service)
            .await?;
    }
    ledger.apply(&SAMPLE.replace("1Gi", "3Gi")).await?;
    ledger.expect("Ready").await?;
    ledger.expect_volumes("3Gi").await?;
    assert_eq!(ledger.password().await?, password);
    let after = ledger.identities().await?;
    for claim in ["data-ledger-0", "data-ledger-1", "data-ledger-2"] {
        assert_eq!(after[claim], before[claim]);
    }
    Ok(())
}

/// A Backup waits for a quorum and runs once, whatever becomes of its Job, its Database and itself.
async fn backups(cluster: &Cluster) -> Outcome {
    let ledger = Ledger::in_namespace(cluster, "backups").await?;
    let jobs = ledger.api::<Job>("backups");
    let services = ledger.api::<Service>("backups");
    let syncing = ["ledger-1", "ledger-2"];
    cluster.inject(Target::image("ledger:slow"), Fault::Unready);
    ledger.apply(BACKUP).await?;
    ledger
        .apply(&SAMPLE.replace("ledger:1", "ledger:slow"))
        .await?;
    ledger.expect_images(&["ledger:slow"; 3]).await?;
    for pod in syncing {
        ledger.give_role(pod, Some("syncing")).await?;
    }
    cluster.heal(Target::image("ledger:slow"));
    ledger.expect("Vetoed").await?;
    assert!(services.get_opt("ledger").await?.is_none());
    assert_eq!(jobs.list(&Default::default()).await?.items, []);

    ledger.give_role(syncing[0], None).await?;
    let has_pod = |pods: &[Pod]| !pods.is_empty();
    let running = ledger
        .wait_for_list(&ledger.pods, "job-name", "to start", has_pod)
        .await?;
    assert!(services.get_opt("ledger").await?.is_some());
    ledger
        .wait_for_condition(&ledger.backups, "first", "Ready", "False")
        .await?;
    cluster.inject(
        Target::pod("backups", running[0].name_any()),
        Fault::Complete,
    );
    ledger.wait_ready(BACKUP).await?;
    let old_version = cluster.dynamic("examples.seaworthy.dev/v1alpha1", "Backup", Some("backups"));
    assert_eq!(
        old_version.await?.get("first").await?.data["spec"],
        json!({"source": "ledger"})
    );

    let saved = cluster.backup("backups").await?;
    cluster.restore(&saved.moved_to("copy")).await?;
    let copy = Ledger::in_namespace(cluster, "copy").await?;
    copy.wait_ready(SAMPLE).await?;
    copy.wait_ready(BACKUP).await?;
    assert_eq!(copy.password().await?, ledger.password().await?);
    assert_eq!(copy.written("patch", "jobs").await?, [""; 0]);

    let writes = ledger.written("patch", "jobs").await?;
    ledger.delete(SAMPLE).await?;
    jobs.delete_collection(&DeleteParams::background(), &Default::default())
        .await?;
    ledger.expect_images(&[]).await?;
    tokio::time::sleep(QUIET).await;
    ledger.wait_ready(BACKUP).await?;
    assert_eq!(ledger.written("patch", "jobs").await?, writes);
    Ok(())
}

/// Two members of three serve and are backed up. An upgrade says why it waits, and ends once there
/// is a node.
async fn a_member_without_a_node(cluster: &Cluster) -> Outcome {
    let ledger = Ledger::in_namespace(cluster, "storage").await?;
    let nodes = cluster.all::<Node>();
    nodes.cordon("node-1").await?;
    ledger.pods.delete("ledger-0", &Default::default()).await?;
    ledger.expect("Unschedulable").await?;
    ledger.expect_primary("ledger-1").await?;
    for condition in ["Ready", "Degraded"] {
        ledger
            .wait_for_condition(&ledger.databases, "ledger", condition, "True")
            .await?;
    }
    ledger.apply(BACKUP).await?;
    let has_job = |jobs: &[Job]| !jobs.is_empty();
    ledger
        .wait_for_list(&ledger.api("storage"), "", "to start", has_job)
        .await?;

    ledger.change(json!({"image": "ledger:2"})).await?;
    let message = ledger.expect("RestartBlocked").await?;
    assert!(
        message.contains("2 of 3 pods are available and 2 must be"),
        "{message}"
    );
    ledger
        .expect_images(&["ledger:2", "ledger:1", "ledger:1"])
        .await?;
    cluster.inject(Target::image("database-backup"), Fault::Complete);
    nodes.uncordon("node-1").await?;
    ledger.expect_images(&["ledger:2"; 3]).await?;
    ledger.expect("Ready").await?;
    Ok(ledger.wait_ready(BACKUP).await?)
}

async fn a_restart_of_the_operator_writes_nothing(cluster: &Cluster) -> Outcome {
    cluster.wait_quiet("database", QUIET).await?;
    let before = cluster.writes_by("database").await?.len();
    let operators = ListParams::default().labels("app.kubernetes.io/name=database");
    for pod in cluster.all::<Pod>().list(&operators).await? {
        let pods = cluster.api::<Pod>(&pod.namespace().unwrap());
        pods.delete(&pod.name_any(), &Default::default()).await?;
        cluster.wait_gone(&pods, &pod.name_any()).await?;
    }
    // A new leader makes this one's Service again, after its passes over the others have begun.
    let services = cluster.api::<Service>("upgrades");
    services.delete("ledger", &Default::default()).await?;
    cluster
        .wait_for(&services, "ledger", "to be back", |_| true)
        .await?;
    cluster.wait_quiet("database", QUIET).await?;
    let writes = cluster.writes_by("database").await?;
    let written = writes[before..].iter().map(|write| &write.resource);
    assert_eq!(Vec::from_iter(written), ["services"]);
    Ok(())
}
