//! The kit, tested on the real control plane.

mod control_plane;
mod faults;
mod hosted;
mod pod_program;
mod simulated;
mod storage;
mod versions;

use std::fs;

use seaworthy_testkit::{Cluster, Result, k8s_openapi::api::core::v1::Pod};
use serde_json::{Value, json};

/// A pod of one container, with `more` merged into its spec.
fn pod(name: &str, image: &str, more: Value) -> Value {
    let mut spec = json!({"containers": [{"name": "main", "image": image}]});
    spec.as_object_mut()
        .unwrap()
        .extend(more.as_object().cloned().unwrap());
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec})
}

/// Waits until the value at a JSON pointer into a pod's status is `expected`, and returns the
/// status.
async fn status_is(
    cluster: &Cluster,
    name: &str,
    pointer: &str,
    expected: impl Into<Value>,
) -> Result<Value> {
    let expected = expected.into();
    let holds = |pod: &Pod| json!(pod.status).pointer(pointer) == Some(&expected);
    let pod = cluster
        .wait_for(
            &cluster.api("default"),
            name,
            &format!("to have {pointer} = {expected}"),
            holds,
        )
        .await?;
    Ok(json!(pod.status))
}

async fn ready(cluster: &Cluster, name: &str, status: &str) -> Result<Value> {
    Ok(json!(
        cluster
            .wait_for_condition(&cluster.api::<Pod>("default"), name, "Ready", status)
            .await?
            .status
    ))
}

/// The command lines of the processes that have `text` in theirs.
fn processes(text: impl AsRef<std::path::Path>) -> Vec<String> {
    let lines = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| fs::read(entry.path().join("cmdline")).ok());
    let lines = lines.map(|line| String::from_utf8_lossy(&line).replace('\0', " "));
    lines
        .filter(|line| line.contains(text.as_ref().to_str().unwrap()))
        .collect()
}
