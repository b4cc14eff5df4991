//! What the real API server makes of the webhook's answers.

use std::process::Stdio;

use fastrand::Rng;
use seaworthy::k8s_openapi::api::core::v1::Pod;
use seaworthy::kube::ResourceExt;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::fixture::*;
use crate::resources::namespaced;
use crate::{Result, seeded};

fn limit_range(namespace: &str, number: usize, item: &Value) -> Value {
    let metadata = json!({"name": format!("range-{number}"), "namespace": namespace});
    json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": {"limits": [item]}})
}

#[tokio::test]
async fn the_api_server_accepts_what_the_webhook_returns() -> Result {
    let fixture = Fixture::serving().await?;
    pod_level_resources_are_scaled(&fixture).await?;
    a_bound_gives_a_warning_and_the_metrics_count_what_is_freed(&fixture).await?;
    seeded_pods_stay_valid_and_a_second_pass_changes_nothing(&fixture).await
}

async fn pod_level_resources_are_scaled(fixture: &Fixture) -> Result {
    // An older server drops the field, unless a feature gate is set.
    if !seaworthy_testkit::has_kubernetes((1, 34), "pod-level resources").await? {
        return Ok(());
    }
    fixture.requests_become(SHOP, "500Mi").await?;
    for (container, expected) in [
        (json!({}), "256Mi"),
        (json!({"limits": {"memory": "200Mi"}}), "100Mi"),
        (json!({"requests": {"memory": "400Mi"}}), "400Mi"),
    ] {
        let mut pod = sample();
        pod["spec"]["resources"] = json!({"limits": {"cpu": "2", "memory": "512Mi"}});
        pod["spec"]["containers"][0]["resources"] = container;
        let stored = dry_run(&fixture.api(SHOP), &pod).await?;
        assert_eq!(
            stored["spec"]["resources"]["requests"],
            json!({"cpu": "2", "memory": expected})
        );
    }
    Ok(())
}

async fn a_bound_gives_a_warning_and_the_metrics_count_what_is_freed(fixture: &Fixture) -> Result {
    fixture
        .apply_object(&limit_range(
            SHOP,
            0,
            &json!({"type": "Container", "min": {"memory": "600Mi"}}),
        ))
        .await?;
    fixture.requests_become(SHOP, "600Mi").await?;
    let mut kubectl = tokio::process::Command::new(fixture.kubectl());
    kubectl
        .arg("--kubeconfig")
        .arg(fixture.kubeconfig())
        .arg("--cache-dir")
        .arg(fixture.dir().join("kubectl"));
    kubectl
        .args(["-n", SHOP, "create", "-f", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let mut kubectl = kubectl.spawn()?;
    kubectl
        .stdin
        .take()
        .unwrap()
        .write_all(sample().to_string().as_bytes())
        .await?;
    assert_eq!(
        String::from_utf8(kubectl.wait_with_output().await?.stderr)?,
        "Warning: container \"app\": memory request is 600Mi instead of 500Mi, because of a LimitRange's min\n"
    );
    let stored = fixture.api::<Pod>(SHOP).get("sample").await?;
    assert!(
        stored.annotations()[seaworthy_override_mutator::ANNOTATION]
            .contains(r#""requests":{"memory":"1000Mi"}"#)
    );

    let mut metrics = String::new();
    for pod in fixture.pods(WEBHOOK_PODS).await? {
        let mut stream =
            tokio::net::TcpStream::connect((pod.status.unwrap().pod_ip.unwrap(), 8081)).await?;
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
        stream.read_to_string(&mut metrics).await?;
    }
    let sum = |name| {
        metrics
            .lines()
            .filter_map(|line| line.strip_prefix(name)?.trim().parse::<f64>().ok())
            .sum::<f64>()
    };
    assert_eq!(sum("seaworthy_override_pods_total"), 1.0, "{metrics}");
    assert_eq!(
        sum(r#"seaworthy_override_freed_total{resource="memory"}"#),
        f64::from(400 << 20),
        "{metrics}"
    );
    Ok(())
}

async fn seeded_pods_stay_valid_and_a_second_pass_changes_nothing(fixture: &Fixture) -> Result {
    let mut samples = Vec::new();
    for seed in 0..30 {
        let name = format!("seed-{seed}");
        let mut rng = Rng::with_seed(seed);
        let (overrides, limits) = seeded::namespace(&mut rng);
        fixture.apply_object(&namespace(&name, json!({}))).await?;
        fixture
            .apply_object(&namespaced(
                &name,
                "seeded",
                json!({"podResourceOverride": overrides}),
            ))
            .await?;
        // Of several defaults, the API server picks one by chance, so only one LimitRange may imply
        // any.
        let mut has_defaults = false;
        for (number, item) in limits.as_array().unwrap().iter().enumerate() {
            let implies_defaults =
                item["type"] == "Container" && (item["min"].is_object() || item["max"].is_object());
            if !(implies_defaults && has_defaults) {
                // The API server also refuses some that are drawn, such as a ratio over max / min.
                let is_valid = fixture
                    .apply_object(&limit_range(&name, number, item))
                    .await
                    .is_ok();
                has_defaults |= implies_defaults && is_valid;
            }
        }
        samples.push((name, rng, Vec::new()));
    }
    // Watches keep their order, so once this shows, so does all of the above.
    fixture
        .apply_object(&namespace("last", json!({OPT_IN: "true"})))
        .await?;
    fixture
        .apply_object(&namespaced(
            "last",
            "a",
            json!({"podResourceOverride": {"memoryRequestToLimitPercent": 1}}),
        ))
        .await?;
    fixture
        .apply_object(&limit_range(
            "last",
            0,
            &json!({"type": "Container", "min": {"memory": "20Mi"}}),
        ))
        .await?;
    fixture.requests_become("last", "20Mi").await?;

    for (name, rng, accepted) in &mut samples {
        for pod in (0..40).map(|_| seeded::pod(rng)) {
            if let Ok(plain) = dry_run(&fixture.api(name), &pod).await {
                accepted.push((pod, plain));
            }
        }
        fixture
            .apply_object(&namespace(name, json!({OPT_IN: "true"})))
            .await?;
    }
    fixture.apply_object(&namespace("last", json!({}))).await?;
    fixture.requests_become("last", "1000Mi").await?;

    let resources = |pod: &Value| {
        let lists = ["initContainers", "containers"].map(|list| pod["spec"][list].as_array());
        let containers = Value::from_iter(
            lists
                .into_iter()
                .flatten()
                .flatten()
                .map(|container| container["resources"].clone()),
        );
        json!([
            containers,
            pod["spec"]["resources"],
            pod["metadata"]["annotations"][seaworthy_override_mutator::ANNOTATION]
        ])
    };
    let mut valid = 0;
    let mut changed = 0;
    for (name, _, accepted) in &samples {
        for (pod, plain) in accepted {
            let once = dry_run(&fixture.api(name), pod)
                .await
                .unwrap_or_else(|error| panic!("{name}: {pod}: {error}"));
            let copy = json!({"metadata": {"name": "copy", "annotations": once["metadata"]["annotations"]}, "spec": once["spec"]});
            assert_eq!(
                resources(&dry_run(&fixture.api(name), &copy).await?),
                resources(&once),
                "{name}: {pod}"
            );
            valid += 1;
            changed += usize::from(resources(&once) != resources(plain));
        }
    }
    println!("{valid} pods accepted without the webhook and with it, {changed} of them changed");
    assert!(valid > 300 && changed * 10 > valid * 8);
    Ok(())
}
