//! Typed hooks where the Operator Lifecycle Manager provides the certificate and the registrations.

use std::path::Path;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Pod;
use kube::api::Patch;
use serde_json::{Value, json};

use super::disk::NAME;
use super::{disks, fresh_size, put};
use crate::rig::{Outcome, Rig};

/// `program` is installed, and is now moved to what OLM would make.
pub(super) async fn the_hooks_are_served_with_its_certificate(
    rig: &Rig<'_>,
    program: &Path,
) -> Outcome {
    let run = async |args: &[&str]| {
        let mut command = tokio::process::Command::new(program);
        command.args(args).env("KUBECONFIG", rig.kubeconfig());
        String::from_utf8(command.output().await.unwrap().stdout).unwrap()
    };
    run(&["uninstall"]).await;

    let issued = rcgen::generate_simple_self_signed(["disks-service.disks.svc".to_owned()])?;
    let ca = json!(ByteString(issued.cert.pem().into_bytes()));
    rig.apply_object(&json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "disks-service-cert", "namespace": NAME},
        "stringData": {"tls.crt": issued.cert.pem(), "tls.key": issued.signing_key.serialize_pem()},
    }))
    .await?;
    // The test harness prints a line before the manifests, and others after them.
    let printed = run(&["manifests", "--olm", "--offline"]).await;
    let start = printed.find("---\n").unwrap();
    let lines = printed[start..].lines();
    let lines = lines.take_while(|line| !line.starts_with("test ") && *line != "ok");
    for object in seaworthy_manifest::read_str("manifests", &Vec::from_iter(lines).join("\n"))? {
        let mut object: Value = object.decode()?;
        assert_ne!(object["kind"], "Secret");
        assert!(
            !object["rules"]
                .to_string()
                .contains("webhookconfigurations")
        );
        let hooks = object.get_mut("webhooks").and_then(Value::as_array_mut);
        for hook in hooks.into_iter().flatten() {
            hook["clientConfig"]["caBundle"] = ca.clone();
            hook["matchConditions"] = json!([]);
        }
        if let Some(config) = object.pointer_mut("/spec/conversion/webhook/clientConfig") {
            config["caBundle"] = ca.clone();
        }
        rig.apply_object(&object).await?;
    }

    let create = async || put(rig, "v1alpha1", "olm", json!({"gigabytes": 2})).await;
    rig.wait_until("the hooks to answer", create).await?;
    assert_eq!(
        disks(rig, "v1").get("olm").await?.data["spec"],
        json!({"size": 2, "zone": "north"})
    );
    assert_eq!(
        rig.here::<Pod>()
            .list(&Default::default())
            .await?
            .items
            .len(),
        1
    );

    rig.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: frozen, namespace: disks}}")
        .await?;
    let frozen = async || match put(rig, "v1", "olm", json!({"size": fresh_size()})).await {
        Err(refusal) if refusal.contains("disks are frozen") => Ok(()),
        other => Err(format!("{other:?}")),
    };
    rig.wait_until("the hook to refuse", frozen).await?;
    let patch = async |metadata: Value| {
        let patch = Patch::Merge(json!({"metadata": metadata}));
        disks(rig, "v1")
            .patch("olm", &Default::default(), &patch)
            .await
    };
    patch(json!({"labels": {"tier": "gold"}}))
        .await
        .unwrap_err();
    patch(json!({"finalizers": ["example.com/other"]})).await?;
    Ok(())
}
