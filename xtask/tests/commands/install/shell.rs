//! A cluster, and a user's shell that has both operators, kubectl and Helm.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use seaworthy_testkit::k8s_openapi::api::core::v1::Pod;
use seaworthy_testkit::kube::api::PostParams;
use seaworthy_testkit::{Admin, Cluster};
use serde_json::{Value, from_value, json};
use tokio::process::Command;

use super::{HOME, OVERRIDE, PROVISIONER};

pub(super) struct Shell {
    cluster: Cluster,
    folders: Vec<PathBuf>,
}

impl Deref for Shell {
    type Target = Admin;

    fn deref(&self) -> &Admin {
        &self.cluster
    }
}

impl Shell {
    /// It has the namespace `shop`, which has opted in to the override.
    pub(super) async fn start(nodes: usize) -> Result<Self> {
        let cluster = Cluster::builder().nodes(nodes).start().await?;
        // `cargo test` builds the operators for their own tests.
        let programs = Path::new(env!("CARGO_BIN_EXE_xtask")).parent().unwrap();
        for operator in [OVERRIDE, PROVISIONER] {
            cluster.register(programs.join(operator)).await?;
        }
        let labels =
            json!({"clusterresourceoverrides.admission.autoscaling.openshift.io/enabled": "true"});
        let shop = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "labels": labels}});
        cluster.apply_object(&shop).await?;
        let helm = crate::ship::helm::HELM.fetch().await?;
        let folders = vec![
            programs.into(),
            cluster.kubectl().parent().unwrap().into(),
            helm,
        ];
        Ok(Self { cluster, folders })
    }

    /// Runs a line in `deploy/`, and returns its output.
    pub(super) async fn run(&self, line: &str) -> Result<String> {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-ec", line])
            .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy"));
        command
            .env_clear()
            .env("PATH", std::env::join_paths(&self.folders)?);
        let output = command
            .env("KUBECONFIG", self.kubeconfig())
            .env("HOME", self.dir())
            .output()
            .await?;
        ensure!(
            output.status.success(),
            "`{line}` failed: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    /// The objects that `kubectl get` finds with these arguments.
    pub(super) async fn list(&self, arguments: &str) -> Result<Vec<Value>> {
        let text = self
            .run(&format!("kubectl get {arguments} -o json"))
            .await?;
        let mut list: Value = serde_json::from_str(&text)?;
        Ok(from_value(list["items"].take())?)
    }

    /// Runs a line that must fail, and returns its complaint.
    pub(super) async fn refusal(&self, line: &str) -> String {
        self.run(line).await.expect_err(line).to_string()
    }

    /// The name, UID and time of deletion of these objects, as kubectl names them.
    pub(super) async fn identities(&self, objects: &str) -> Result<String> {
        let columns = "NAME:metadata.name,UID:metadata.uid,DELETED:metadata.deletionTimestamp";
        self.run(&format!(
            "kubectl -n {HOME} get {objects} --no-headers -o custom-columns={columns}"
        ))
        .await
    }

    /// Waits until `count` pods run beside the operators, all of them of this priority.
    pub(super) async fn wait_for_pods(&self, count: usize, priority: i32) -> Result<()> {
        let is_right = |pod: &Pod| {
            let pod = json!(pod);
            pod["spec"]["priority"] == priority
                && pod["status"]["containerStatuses"][0]["ready"] == true
        };
        let what = format!("to be {count} at priority {priority}");
        let are_right = |pods: &[Pod]| pods.len() == count && pods.iter().all(is_right);
        self.wait_for_list(&self.api(HOME), "", &what, are_right)
            .await?;
        Ok(())
    }

    /// Whether a new pod in `shop` is overridden. It is an error if the pod is refused.
    pub(super) async fn is_overriding(&self) -> Result<bool> {
        let container =
            json!({"name": "app", "image": "app:1", "resources": {"limits": {"memory": "1000Mi"}}});
        let pod = from_value(
            json!({"metadata": {"name": "sample"}, "spec": {"containers": [container]}}),
        )?;
        let dry_run = PostParams {
            dry_run: true,
            field_manager: None,
        };
        let pod = json!(self.api::<Pod>("shop").create(&dry_run, &pod).await?);
        Ok(pod["spec"]["containers"][0]["resources"]["requests"]["memory"] == "500Mi")
    }

    /// Sends pods until they are overridden. None may be refused meanwhile.
    pub(super) async fn wait_for_override(&self) -> Result<()> {
        let look = async || match self.is_overriding().await {
            Ok(false) => Err("a pod is admitted as it was written".to_owned()),
            answer => Ok(answer),
        };
        self.wait_until("pods to be overridden", look)
            .await?
            .map(drop)
    }

    /// Runs a line, during and after which no pod may be refused.
    pub(super) async fn run_refusing_no_pod(&self, line: &str) -> Result<String> {
        let send_pods = async {
            loop {
                self.is_overriding().await?;
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
        };
        let output = tokio::select! {
            output = self.run(line) => output,
            refusal = send_pods => refusal,
        };
        self.is_overriding().await.and(output)
    }
}
