//! The hooks of an operator that runs in a shell, as the tutorial has it.

use std::fs::File;
use std::path::{Path, PathBuf};

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration as Mutating, ValidatingWebhookConfiguration as Validating,
};
use k8s_openapi::api::core::v1::{Namespace, Pod, Service};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::process::{Child, Command};

use super::disk::{NAME, operator};
use super::{fresh_size, put, refused, wait_reconciled, write_program};
use crate::rig::{Outcome, Rig, run_alone};

/// `NAME run`. Dropping it kills it.
struct Shell {
    process: Child,
    log: PathBuf,
}

impl Shell {
    fn start(rig: &Rig<'_>, kubeconfig: &Path) -> std::io::Result<Self> {
        let log = rig.dir().join(format!("shell-{}.log", fresh_size()));
        let file = File::create(&log)?;
        let process = Command::new(rig.dir().join(NAME))
            .arg("run")
            .env("KUBECONFIG", kubeconfig)
            .env_remove("POD_IP")
            .env_remove("RUST_LOG")
            .stdout(file.try_clone()?)
            .stderr(file)
            .kill_on_drop(true)
            .spawn()?;
        Ok(Self { process, log })
    }

    async fn serving(rig: &Rig<'_>) -> Result<Self, Box<dyn std::error::Error>> {
        let shell = Self::start(rig, rig.kubeconfig())?;
        shell
            .wait_to_say(rig, "the webhooks are served from this shell")
            .await?;
        Ok(shell)
    }

    async fn wait_to_say(&self, rig: &Rig<'_>, text: &str) -> Outcome {
        let check = async || {
            let log = std::fs::read_to_string(&self.log).unwrap();
            if log.contains(text) { Ok(()) } else { Err(log) }
        };
        Ok(rig.wait_until(text, check).await?)
    }

    async fn interrupt(mut self) -> Outcome {
        let id = self.process.id().unwrap().to_string();
        let kill = ["-c", r#"kill -INT "$0""#, &id];
        assert!(Command::new("sh").args(kill).status().await?.success());
        self.process.wait().await?;
        let log = std::fs::read_to_string(&self.log)?;
        assert!(!log.contains("error:") && log.contains("1 passed"), "{log}");
        Ok(())
    }
}

#[test]
fn a_shell_serves_the_local_cluster_only_and_leaves_an_install_whole() {
    run_alone(NAME, async |rig| {
        write_program(rig)?;
        let manifests = operator().manifests()?;
        let mut documents = manifests.split("---\n");
        let definition =
            documents.find(|document| document.contains("kind: CustomResourceDefinition"));
        rig.apply(definition.unwrap()).await?;
        a_tunnel_gets_no_webhooks(rig).await?;

        let mut shell = Shell::serving(rig).await?;
        hooks_work(rig).await?;
        wait_reconciled(rig, "a", put_larger(rig).await?).await?;
        shell.process.kill().await?;
        put(rig, "v1", "b", json!({"size": 1})).await?;

        let shell = Shell::serving(rig).await?;
        hooks_work(rig).await?;
        shell.interrupt().await?;
        assert!(registrations(rig).await?.is_empty());
        assert!(fallback(rig).await?.is_none());

        // An install that takes no field by force finds nothing in its way after a kill.
        Shell::serving(rig).await?.process.kill().await?;
        let file = rig.dir().join("manifests.yaml");
        std::fs::write(&file, &manifests)?;
        let install = Command::new(rig.kubectl())
            .args(["apply", "--server-side", "-f"])
            .arg(&file)
            .env("KUBECONFIG", rig.kubeconfig())
            .env("HOME", rig.dir())
            .output()
            .await?;
        assert!(install.status.success(), "{install:?}");

        the_operators_own_role_gets_no_webhooks(rig).await?;

        // Its pod only pretends to run, so the shell gets the calls.
        let shell = Shell::serving(rig).await?;
        hooks_work(rig).await?;
        assert_eq!(registrations(rig).await?, [NAME, NAME]);

        rig.register(rig.dir().join(NAME)).await?;
        let pods = rig.here::<Pod>();
        pods.delete_collection(&Default::default(), &Default::default())
            .await?;
        shell.interrupt().await?;
        let converts = async || put_larger(rig).await;
        rig.wait_until("the pod to serve", converts).await?;
        hooks_work(rig).await?;

        let mut shell = Shell::serving(rig).await?;
        shell.process.kill().await?;
        hooks_work(rig).await
    });
}

/// In the older version, which needs the conversion.
async fn put_larger(rig: &Rig<'_>) -> Result<i32, String> {
    let size = fresh_size();
    put(rig, "v1alpha1", "a", json!({"gigabytes": size})).await?;
    Ok(size)
}

async fn hooks_work(rig: &Rig<'_>) -> Outcome {
    put_larger(rig).await?;
    refused(rig, "v1", json!({"size": 4}), "spec.size cannot shrink").await;
    let name = format!("disk-{}", fresh_size());
    let defaulted = put(rig, "v1", &name, json!({"size": 1})).await?;
    assert_eq!(defaulted["zone"], "north");
    Ok(())
}

async fn registrations(rig: &Rig<'_>) -> kube::Result<Vec<String>> {
    let mutating = rig.all::<Mutating>().list(&Default::default()).await?;
    let validating = rig.all::<Validating>().list(&Default::default()).await?;
    let names = mutating.iter().map(ResourceExt::name_any);
    Ok(names
        .chain(validating.iter().map(ResourceExt::name_any))
        .collect())
}

async fn fallback(rig: &Rig<'_>) -> kube::Result<Option<String>> {
    let mut service = rig.here::<Service>().get("disks-webhooks").await?;
    Ok(service
        .annotations_mut()
        .remove("seaworthy.dev/fallback-port"))
}

async fn the_operators_own_role_gets_no_webhooks(rig: &Rig<'_>) -> Outcome {
    // So that it can tell that the cluster is the local one.
    rig.apply_object(&json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "disks-view"},
        "roleRef": {"kind": "ClusterRole", "name": "system:aggregate-to-view"},
        "subjects": [{"kind": "ServiceAccount", "namespace": NAME, "name": NAME}],
    }))
    .await?;
    let account = rig.service_account(NAME, NAME).await?;
    let shell = Shell::start(rig, account.kubeconfig())?;
    shell.wait_to_say(rig, "rights are limited").await
}

/// Through `kubectl proxy` or `ssh -L`, any cluster is on loopback.
async fn a_tunnel_gets_no_webhooks(rig: &Rig<'_>) -> Outcome {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let kubeconfig = rig.dir().join("tunnel");
    let server = format!("http://{}", listener.local_addr()?);
    let config = json!({
        "current-context": "far",
        "contexts": [{"name": "far", "context": {"cluster": "far"}}],
        "clusters": [{"name": "far", "cluster": {"server": server}}],
    });
    std::fs::write(&kubeconfig, config.to_string())?;
    let routes = axum::Router::new()
        .fallback(as_if_remote)
        .with_state(rig.client());
    let tunnel = tokio::spawn(axum::serve(listener, routes).into_future());

    let shell = Shell::start(rig, &kubeconfig)?;
    shell
        .wait_to_say(rig, "its Services are not on this machine")
        .await?;
    shell.wait_to_say(rig, "leading").await?;
    shell.interrupt().await?;
    tunnel.abort();
    assert!(registrations(rig).await?.is_empty());
    assert!(rig.all::<Namespace>().get_opt(NAME).await?.is_none());
    Ok(())
}

/// Forwards to the cluster, but shows an address from the range for documentation as that of a Service.
async fn as_if_remote(State(client): State<kube::Client>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let is_first_service = head.uri.path().ends_with("/services/kubernetes");
    let body = to_bytes(body, usize::MAX).await.unwrap();
    let request = http::Request::from_parts(head, body.into());
    let response = client.send(request).await.unwrap();
    if !is_first_service {
        return response.map(Body::new);
    }
    let body = response.into_body().collect_bytes().await.unwrap();
    let mut service: Value = serde_json::from_slice(&body).unwrap();
    service["spec"]["clusterIP"] = "192.0.2.1".into();
    axum::Json(service).into_response()
}
