//! Typed hooks: defaults, validation and conversion, in the test's process and in pods.

mod disk;
mod olm;
mod shell;
mod uninstall;

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use clap::{FromArgMatches, Subcommand};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, Secret};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{CustomResourceExt, ResourceExt};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use seaworthy::webhook::Certificates;
use serde_json::{Value, json};

use self::disk::{Disk, NAME, operator};
use crate::rig::{Outcome, QUIET, Rig, run_alone};

fn disks(rig: &Rig<'_>, version: &str) -> Api<DynamicObject> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(
        "test.seaworthy.dev",
        version,
        "Disk",
    ));
    Api::namespaced_with(rig.client(), NAME, &kind)
}

fn disk(version: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "namespace": NAME});
    json!({
        "apiVersion": format!("test.seaworthy.dev/{version}"),
        "kind": "Disk",
        "metadata": metadata,
        "spec": spec,
    })
}

/// The spec that a server-side apply results in, or why it is refused.
async fn put(rig: &Rig<'_>, version: &str, name: &str, spec: Value) -> Result<Value, String> {
    let params = PatchParams::apply("user").force();
    let disk = Patch::Apply(disk(version, name, spec));
    let stored = disks(rig, version)
        .patch(name, &params, &disk)
        .await
        .map_err(|error| error.to_string())?;
    Ok(stored.data["spec"].clone())
}

async fn refused(rig: &Rig<'_>, version: &str, spec: Value, why: &str) {
    let refusal = put(rig, version, "a", spec).await.unwrap_err();
    assert!(refusal.contains(why), "{refusal}");
}

async fn wait_reconciled(rig: &Rig<'_>, name: &str, size: i32) -> Outcome {
    let has_size = |disk: &DynamicObject| disk.data["status"]["size"] == size;
    rig.wait_for(&disks(rig, "v1"), name, "to be reconciled", has_size)
        .await?;
    Ok(())
}

#[test]
fn hooks_default_validate_and_convert_and_never_hold_a_finalizer() {
    run_alone(NAME, async |rig| {
        rig.start_operator(operator()).await?;
        assert_eq!(
            put(rig, "v1", "a", json!({"size": 5})).await?,
            json!({"size": 5, "zone": "north"})
        );
        wait_reconciled(rig, "a", 5).await?;
        refused(rig, "v1", json!({"size": 4}), "spec.size cannot shrink").await;
        refused(
            rig,
            "v1alpha1",
            json!({"gigabytes": 4}),
            "spec.size cannot shrink",
        )
        .await;
        refused(rig, "v1", json!({"size": 13}), "panicked").await;
        refused(rig, "v1", json!({"size": 3_000_000_000_u32}), "spec.size").await;
        let mut kubectl = tokio::process::Command::new(rig.kubectl());
        kubectl
            .env("KUBECONFIG", rig.kubeconfig())
            .env("HOME", rig.dir());
        kubectl.args([
            "patch",
            "disk/a",
            "-n",
            NAME,
            "--type=merge",
            "--dry-run=server",
        ]);
        let said = kubectl
            .args(["-p", r#"{"spec":{"size":101}}"#])
            .output()
            .await?
            .stderr;
        assert_eq!(String::from_utf8(said)?, "Warning: spec.size is large\n");

        // A client of the old version reads, changes and writes an object that it cannot wholly
        // express.
        put(rig, "v1", "b", json!({"size": 1, "zone": "south"})).await?;
        wait_reconciled(rig, "b", 1).await?;
        let mut old = disks(rig, "v1alpha1").get("b").await?;
        assert_eq!(
            (&old.data["spec"], &old.data["status"]["size"]),
            (&json!({"gigabytes": 1}), &json!(1))
        );
        old.data["spec"]["gigabytes"] = 2.into();
        disks(rig, "v1alpha1")
            .replace("b", &Default::default(), &old)
            .await?;
        let new = disks(rig, "v1").get("b").await?;
        assert_eq!(new.data["spec"], json!({"size": 2, "zone": "south"}));
        assert!(new.annotations().is_empty(), "{:?}", new.annotations());
        // A manifest moves from one version to the other.
        put(rig, "v1alpha1", "c", json!({"gigabytes": 1})).await?;
        put(rig, "v1alpha1", "c", json!({"gigabytes": 2})).await?;
        let spec = json!({"size": 3, "zone": "east"});
        assert_eq!(put(rig, "v1", "c", spec.clone()).await?, spec);
        wait_reconciled(rig, "c", 3).await?;

        a_large_list_is_converted(rig).await?;

        rig.patch::<Disk>("b", json!({"metadata": {"labels": {"keep": "backups"}}}))
            .await?;
        let refusal = disks(rig, "v1")
            .delete("b", &Default::default())
            .await
            .unwrap_err();
        assert!(refusal.to_string().contains("backups"), "{refusal}");
        rig.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: frozen, namespace: disks}}")
            .await?;
        let frozen = async || match put(rig, "v1", "d", json!({"size": fresh_size()})).await {
            Err(refusal) if refusal.contains("disks are frozen") => Ok(()),
            other => Err(format!("{other:?}")),
        };
        rig.wait_until("the hook to read the ConfigMap", frozen)
            .await?;
        disks(rig, "v1").delete("a", &Default::default()).await?;
        rig.wait_gone(&disks(rig, "v1"), "a").await?;

        rig.stop().await?;
        refused(rig, "v1", json!({"size": 1}), "failed calling webhook").await;
        let release = Patch::Merge(json!({"metadata": {"finalizers": null}}));
        disks(rig, "v1")
            .patch("c", &Default::default(), &release)
            .await?;
        Ok(())
    });
}

/// An API server may send a whole list in one review. Ours sends the objects one by one, so the
/// test sends it.
async fn a_large_list_is_converted(rig: &Rig<'_>) -> Outcome {
    let definition = rig
        .all::<CustomResourceDefinition>()
        .get(Disk::crd_name())
        .await?;
    let webhook = definition
        .spec
        .conversion
        .unwrap()
        .webhook
        .unwrap()
        .client_config
        .unwrap();
    let url: http::Uri = webhook.url.unwrap().parse()?;
    let mut config = kube::Config::new(format!("https://{}", url.authority().unwrap()).parse()?);
    let authority = CertificateDer::from_pem_slice(&webhook.ca_bundle.unwrap().0)?;
    config.root_cert = Some(vec![authority.to_vec()]);

    let mut large = disk("v1", "large", json!({"size": 1}));
    large["metadata"]["annotations"] = json!({"notes": "n".repeat(17_000)});
    let request = json!({
        "uid": "u",
        "desiredAPIVersion": "test.seaworthy.dev/v1alpha1",
        "objects": vec![large; 500],
    });
    let review =
        http::Request::post(url.path()).body(json!({"request": request}).to_string().into())?;
    let answer: Value = kube::Client::try_from(config)?.request(review).await?;
    let converted = answer["response"]["convertedObjects"].as_array().unwrap();
    assert_eq!(
        converted
            .iter()
            .filter(|disk| disk["spec"] == json!({"gigabytes": 1}))
            .count(),
        500
    );
    Ok(())
}

/// A larger size each time, so that each apply changes something.
fn fresh_size() -> i32 {
    static SIZE: std::sync::atomic::AtomicI32 = std::sync::atomic::AtomicI32::new(20);
    SIZE.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
}

/// A program that is the operator: this binary, with the test that then stands in for `main`.
fn write_program(rig: &Rig<'_>) -> std::io::Result<PathBuf> {
    let program = rig.dir().join(NAME);
    let tests = std::env::current_exe()?;
    let main = "hooks::every_replica_serves_and_converts_what_an_older_release_stored";
    std::fs::write(
        &program,
        format!("#!/bin/sh\nAS_OPERATOR=\"$*\" exec {tests:?} --nocapture --exact {main}\n"),
    )?;
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755))?;
    Ok(program)
}

#[test]
fn every_replica_serves_and_converts_what_an_older_release_stored() {
    if let Ok(action) = std::env::var("AS_OPERATOR") {
        let line = seaworthy::Command::augment_subcommands(clap::Command::new(NAME));
        let words = [NAME].into_iter().chain(action.split(' '));
        let command = seaworthy::Command::from_arg_matches(&line.get_matches_from(words));
        operator().execute(command.unwrap());
        return;
    }
    run_alone(NAME, async |rig| {
        let mut first_release = json!(Disk::crd());
        let version = &mut first_release["spec"]["versions"][0];
        version["name"] = "v1alpha1".into();
        version["schema"]["openAPIV3Schema"] =
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        rig.apply(&format!(
            "{{apiVersion: v1, kind: Namespace, metadata: {{name: {NAME}}}}}"
        ))
        .await?;
        rig.apply_object(&first_release).await?;
        rig.apply_object(&disk("v1alpha1", "old", json!({"gigabytes": 7})))
            .await?;

        let program = write_program(rig)?;
        rig.register(&program).await?;
        rig.apply(&operator().manifests()?).await?;
        rig.patch::<Deployment>(NAME, json!({"spec": {"replicas": 2}}))
            .await?;
        let ready = |server: &Deployment| {
            server
                .status
                .as_ref()
                .is_some_and(|status| status.ready_replicas == Some(2))
        };
        rig.wait_for(
            &rig.here::<Deployment>(),
            NAME,
            "to have two ready replicas",
            ready,
        )
        .await?;
        wait_reconciled(rig, "old", 7).await?;

        let pods = rig.here::<Pod>().list(&Default::default()).await?.items;
        assert_eq!(pods.len(), 2);
        let secret = rig.here::<Secret>().get("disks-webhooks-tls").await?;
        for pod in pods {
            let address = pod.status.unwrap().pod_ip.unwrap();
            assert!(
                validates_at(&address, &secret)
                    .await?
                    .contains("spec.size is large")
            );
        }

        rig.here::<Secret>()
            .delete("disks-webhooks-tls", &Default::default())
            .await?;
        let renewed =
            |new: &Secret| new.uid() != secret.uid() && json!(new)["data"]["ca.crt"].is_string();
        let size = async || put(rig, "v1alpha1", "old", json!({"gigabytes": fresh_size()})).await;
        let look = async || {
            size()
                .await
                .expect("no request fails while the certificate is replaced");
            let new = rig
                .here::<Secret>()
                .get_opt("disks-webhooks-tls")
                .await
                .unwrap();
            new.filter(renewed)
                .ok_or_else(|| "no new certificate".to_owned())
        };
        rig.wait_until("a new certificate", look).await?;
        rig.wait_quiet(NAME, QUIET).await?;
        size().await?;
        let validating = json!(
            rig.all::<ValidatingWebhookConfiguration>()
                .get(NAME)
                .await?
        );
        let definition = json!(
            rig.all::<CustomResourceDefinition>()
                .get(Disk::crd_name())
                .await?
        );
        assert_eq!(
            validating["webhooks"][0]["clientConfig"]["caBundle"],
            definition["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"],
        );
        uninstall::leaves_the_resources_usable(rig, &program).await?;
        olm::the_hooks_are_served_with_its_certificate(rig, &program).await
    });
}

/// What the pod at `address` answers for a large disk, to a client that trusts only the Secret's
/// CA.
async fn validates_at(
    address: &str,
    secret: &Secret,
) -> Result<String, Box<dyn std::error::Error>> {
    use rustls::pki_types::{CertificateDer, pem::PemObject};
    let mut config = kube::Config::new(format!("https://{address}:9443").parse()?);
    let ca = CertificateDer::from_pem_slice(&secret.data.as_ref().unwrap()["ca.crt"].0)?;
    config.root_cert = Some(vec![ca.to_vec()]);
    config.tls_server_name = Some("disks-webhooks.disks.svc".to_owned());
    let request =
        json!({"uid": "u", "operation": "CREATE", "object": disk("v1", "a", json!({"size": 101}))});
    let review = json!({"apiVersion": "admission.k8s.io/v1", "request": request});
    let request = http::Request::post("/validate/disks.test.seaworthy.dev")
        .body(review.to_string().into())?;
    Ok(kube::Client::try_from(config)?
        .request_text(request)
        .await?)
}

#[test]
fn with_another_issuer_the_operator_may_only_read_its_secret() -> Outcome {
    let manifests = operator()
        .certificates(Certificates::cert_manager())
        .manifests()?;
    assert_eq!(
        manifests
            .matches("cert-manager.io/inject-ca-from: disks/disks-webhooks")
            .count(),
        3
    );
    for unwanted in ["kind: Secret", "validatingwebhookconfigurations"] {
        assert!(!manifests.contains(unwanted), "{unwanted}");
    }
    // The storage migration reads the definition, and writes only its status.
    for object in seaworthy_manifest::read_str("manifests", &manifests)? {
        let object: Value = object.decode()?;
        for rule in object["rules"].as_array().into_iter().flatten() {
            if rule["resources"] == json!(["customresourcedefinitions"]) {
                assert_eq!(rule["verbs"], json!(["get"]));
            }
        }
    }
    Ok(())
}
