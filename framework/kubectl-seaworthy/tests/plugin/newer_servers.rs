//! What newer schedulers write on a pod. The story runs on the cluster of `live`.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use seaworthy_testkit::{Cluster, Result};
use serde_json::json;

use crate::{
    run::{Running, command},
    workloads::{Rule, namespace, workload},
};

/// From Kubernetes 1.35 the scheduler nominates the pod while its volume is made.
pub(crate) async fn a_pod_that_waits_for_its_volume_preempts_nothing(cluster: &Cluster) -> Result {
    namespace(cluster, "volume").await?;
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "absent"},
        "provisioner": "absent.example.com", "volumeBindingMode": "WaitForFirstConsumer",
    });
    cluster.apply_object(&class).await?;
    let mut set = workload("StatefulSet", "volume", 1, 1, Rule::Preferred);
    set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": {
        "storageClassName": "absent", "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }}]);
    cluster.apply_object(&set).await?;

    let claims = cluster.api::<PersistentVolumeClaim>("volume");
    let selected = "volume.kubernetes.io/selected-node";
    let has_node = |claim: &PersistentVolumeClaim| claim.annotations().contains_key(selected);
    cluster
        .wait_for(&claims, "data-app-0", "to have a node", has_node)
        .await?;
    if cluster.version().await? >= (1, 35) {
        let is_nominated = |pod: &Pod| json!(pod.status)["nominatedNodeName"] == "node-1";
        let pods = cluster.api("volume");
        cluster
            .wait_for(&pods, "app-0", "to be nominated", is_nominated)
            .await?;
    }
    let status = command(
        cluster.kubeconfig(),
        "status statefulset/app -n volume -o json",
    );
    let verdict = &Running::start(status, "").await.finish().await.json()[0];
    assert_eq!(verdict["reason"], "AwaitingScheduler", "{verdict:#}");
    assert!(
        verdict["message"]
            .as_str()
            .unwrap()
            .contains("volumes are being provisioned")
    );
    Ok(())
}
