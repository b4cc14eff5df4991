//! A nomination is only a hint: pods get their nodes though it is refused or cleared.

use futures::TryStreamExt;
use seaworthy::kube::api::Patch;
use seaworthy::kube::runtime::{WatchStreamExt, watcher};

use super::newer_servers::of_type;
use super::useless_nodes::launches;
use super::*;

pub(super) async fn stories(env: &TestEnv) -> Result {
    // A new policy costs the control plane much work, so these come one by one, before any launch.
    for (name, code) in [("forbidden", 403), ("invalid", 422), ("cleared", 200)] {
        env.in_namespace(name).await?;
        refuse_writes(env, name, code).await?;
    }
    let cleared = async {
        tokio::select! {
            outcome = pods_run(env, "cleared", 200) => outcome,
            outcome = clear_nominations(env, "cleared") => outcome,
        }
    };
    tokio::try_join!(
        pods_run(env, "forbidden", 403),
        pods_run(env, "invalid", 422),
        cleared
    )?;
    Ok(())
}

/// In the namespace and the pool `name`, each nomination is answered with `code`. Tolerations are
/// refused, or there would be no nominations.
async fn pods_run(env: &TestEnv, name: &str, code: u16) -> Result {
    let namespace = env.in_namespace(name).await?;
    // A node holds a large pod and a small one. Two small ones leave no room for a large one.
    for (app, cpu) in [("large", "1200m"), ("small", "600m")] {
        let mut workload = deployment(app, name, 2, cpu, json!({}));
        workload["spec"]["template"]["metadata"]["labels"]["story"] = json!(name);
        namespace.apply_object(&workload).await?;
    }
    let all_wait = |pods: &[Pod]| {
        let is_tried = |pod: &&Pod| json!(pod.status)["conditions"][0]["reason"] == "Unschedulable";
        pods.iter().filter(is_tried).count() == 4
    };
    let selector = format!("story={name}");
    env.wait_for_list(&env.all(), &selector, "to be tried", all_wait)
        .await?;
    env.add_pool(name, json!({}), of_type("m5.large")).await?;
    env.running(&selector, 4).await?;

    // Two nodes would do. The small pods may take one of them.
    assert!((2..=3).contains(&launches(env, name).await?));
    let mut writes = env.writes_by(OPERATOR).await?;
    writes.retain(|write| {
        write.namespace == name && write.resource == "pods" && write.subresource == "status"
    });
    assert!(writes.iter().any(|write| write.code == code), "{writes:#?}");
    // A pod is nominated five times at most for each node that it is planned for.
    assert!(writes.len() <= 5 * 5, "{writes:#?}");
    Ok(())
}

async fn refuse_writes(env: &TestEnv, name: &str, code: u16) -> Result {
    let (resources, reason) = match code {
        403 => (json!(["pods", "pods/status"]), "Forbidden"),
        422 => (json!(["pods", "pods/status"]), "Invalid"),
        _ => (json!(["pods"]), "Forbidden"),
    };
    let object = |kind: &str, spec: Value| {
        let version = "admissionregistration.k8s.io/v1";
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
    };
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": resources});
    let others = format!("request.userInfo.username != '{OPERATOR}' && !request.dryRun");
    let policy = json!({
        "matchConstraints": {
            "resourceRules": [rule],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
        },
        "validations": [{"expression": others, "reason": reason}],
    });
    env.apply_object(&object("ValidatingAdmissionPolicy", policy))
        .await?;
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    env.apply_object(&object("ValidatingAdmissionPolicyBinding", binding))
        .await?;

    // The policy refuses dry runs too, which shows when it is in force.
    let probe = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe", "namespace": name},
        "spec": {"containers": [{"name": "app", "image": "app:1"}]}});
    let pods = env.api::<Pod>(name);
    let dry_run = seaworthy::kube::api::PatchParams::default().dry_run();
    let patch = Patch::Merge(json!({"metadata": {"labels": {"probed": "true"}}}));
    env.wait_until("the policy to be in force", async || {
        env.apply_object(&probe)
            .await
            .map_err(|error| error.to_string())?;
        match pods.patch("probe", &dry_run, &patch).await {
            Err(error) if error.to_string().contains("ValidatingAdmissionPolicy") => Ok(()),
            other => Err(format!("{:?}", other.map(drop))),
        }
    })
    .await
}

/// Clears each nomination at once, as a scheduler does that tries the pod too early. It never ends.
async fn clear_nominations(env: &TestEnv, namespace: &str) -> Result {
    let pods = env.api::<Pod>(namespace);
    let patch = Patch::Merge(json!({"status": {"nominatedNodeName": null}}));
    let changes = watcher(pods.clone(), Default::default()).applied_objects();
    let mut changes = std::pin::pin!(changes);
    while let Some(pod) = changes.try_next().await.unwrap() {
        if json!(pod.status)["nominatedNodeName"].is_string() {
            pods.patch_status(&pod.name_any(), &Default::default(), &patch)
                .await?;
        }
    }
    unreachable!("a watcher does not end")
}
