//! GPUs that DRA serves. The tests play the driver.

use seaworthy::kube::api::Patch;
use seaworthy_testkit::has_kubernetes;

use super::newer_servers::of_type;
use super::useless_nodes::launches;
use super::*;

const GPU: &str = "nvidia.com/gpu";
const DRIVER: &str = "gpu.example.com";

pub(super) async fn stories(env: &TestEnv) -> Result {
    let selector = json!({"cel": {"expression": format!("device.driver == '{DRIVER}'")}});
    let class = json!({"extendedResourceName": GPU, "selectors": [selector]});
    env.apply_object(&object("DeviceClass", "gpu", class))
        .await?;
    tokio::try_join!(
        a_node_waits_for_its_slices_and_is_filled_by_their_devices(env),
        the_implicit_name_gets_a_node(env)
    )?;
    Ok(())
}

async fn a_node_waits_for_its_slices_and_is_filled_by_their_devices(env: &TestEnv) -> Result {
    // The type has four GPUs.
    add_gpu_pool(env, "gpus", "g4dn.12xlarge").await?;
    env.apply_object(&asking("gpus", GPU, 1)).await?;
    let node = boot_without_device_plugin(env, "gpus").await?;
    env.apply_object(&slice(&node, 0, 2)).await?;
    tokio::time::sleep(Duration::from_secs(2)).await;
    let claim = env.claims.get(&node).await?;
    assert_eq!(
        condition(&claim, "Initialized")["reason"],
        "ResourceNotRegistered"
    );
    env.apply_object(&slice(&node, 1, 2)).await?;
    env.running("app=gpus", 1).await?;
    let counts_them = |pool: &DynamicObject| pool.data["status"]["resources"][GPU] == "4";
    env.wait_for(&env.pools, "gpus", "to count the GPUs", counts_them)
        .await?;

    // A pod with a claim of its own takes one, which leaves two for the Deployment.
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu"}});
    let template = json!({"spec": {"devices": {"requests": [request]}}});
    env.apply_object(&object("ResourceClaimTemplate", "gpu", template))
        .await?;
    let claims = json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]});
    env.apply_object(&deployment("direct", "gpus", 1, "1", claims))
        .await?;
    env.running("app=direct", 1).await?;
    env.apply_object(&asking("gpus", GPU, 3)).await?;
    env.running("app=gpus", 3).await?;
    assert_eq!(launches(env, "gpus").await?, 1);

    env.apply_object(&asking("gpus", GPU, 4)).await?;
    let second = boot_without_device_plugin(env, "gpus").await?;
    env.apply_object(&slice(&second, 0, 1)).await?;
    env.running("app=gpus", 4).await?;
    assert_eq!(launches(env, "gpus").await?, 2);
    let plan = env.cli(&["plan", "-o", "json"]).json();
    assert_eq!(plan["warnings"], json!([]), "{plan:#}");
    Ok(())
}

async fn the_implicit_name_gets_a_node(env: &TestEnv) -> Result {
    if !has_kubernetes((1, 35), "a DeviceClass's implicit resource name").await? {
        return Ok(());
    }
    add_gpu_pool(env, "implicit", "g4dn.xlarge").await?;
    let name = "deviceclass.resource.kubernetes.io/gpu";
    env.apply_object(&asking("implicit", name, 1)).await?;
    let node = boot_without_device_plugin(env, "implicit").await?;
    env.apply_object(&slice(&node, 0, 1)).await?;
    env.running("app=implicit", 1).await?;
    assert_eq!(launches(env, "implicit").await?, 1);
    Ok(())
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// One of the `count` slices of a node's pool, with two devices.
fn slice(node: &str, index: u32, count: u32) -> Value {
    let devices = ["a", "b"].map(|letter| json!({"name": format!("gpu-{index}{letter}")}));
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": count});
    let spec = json!({"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices});
    object("ResourceSlice", &format!("{node}-{index}"), spec)
}

/// A Deployment named for its pool, whose pods each ask for one of `resource`.
fn asking(pool: &str, resource: &str, replicas: u32) -> Value {
    let mut workload = deployment(pool, pool, replicas, "1", json!({}));
    let container = &mut workload["spec"]["template"]["spec"]["containers"][0];
    container["resources"]["limits"] = json!({resource: 1});
    workload
}

/// Its instances boot only when they are told to.
async fn add_gpu_pool(env: &TestEnv, name: &str, instance_type: &str) -> Result {
    env.add_pool(name, json!({"bootDelay": "1h"}), of_type(instance_type))
        .await
}

/// Boots the pool's next instance with no GPU in its Node's status. Returns its name once that is
/// all that its claim waits for.
async fn boot_without_device_plugin(env: &TestEnv, pool: &str) -> Result<String> {
    let waits = |instance: &&DynamicObject| {
        let spec = &instance.data["spec"];
        spec["bootDelay"] == "1h" && spec["joinLabels"]["team"] == pool
    };
    let has_one = |all: &[DynamicObject]| all.iter().any(|instance| waits(&instance));
    let instances = env
        .wait_for_list(&env.instances, "", "one to wait for its boot", has_one)
        .await?;
    let instance = instances.iter().find(waits).unwrap();
    let node = instance.data["spec"]["nodeName"].as_str().unwrap();
    env.wait_for_condition(&env.claims, node, "Launched", "True")
        .await?;
    let spec = json!({"bootDelay": "0s", "capacity": {GPU: null}, "allocatable": {GPU: null}});
    let patch = Patch::Merge(json!({"spec": spec}));
    env.instances
        .patch(&instance.name_any(), &Default::default(), &patch)
        .await?;
    env.wait_for_reason(&env.claims, node, "Initialized", "ResourceNotRegistered")
        .await?;
    Ok(node.to_owned())
}
