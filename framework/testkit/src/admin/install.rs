//! Installs an operator from its binary.

use std::{fs, path::Path};

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube::{ResourceExt, api::ListParams, core::Selector};
use seaworthy_manifest::Object;
use tokio::process::Command;

use super::{Admin, apply, explain::why_unready, wait::poll};
use crate::{
    error::{Error, IoContext, Result, describe},
    images,
    process::{self, Process},
};

/// A pod that has been restarted this often is not going to come up.
const MAX_RESTARTS: i32 = 3;

impl Admin {
    /// Makes a program an image, and returns its reference, `NAME:HASH`.
    ///
    /// From now on a container whose image is `NAME`, with any tag, runs the program as a process.
    pub async fn register(&self, program: impl AsRef<Path>) -> Result<String> {
        images::register(&self.folder, program.as_ref(), self.images)
    }

    /// Registers an operator's binary, applies what `BINARY manifests --image NAME:HASH` prints,
    /// and waits until each Deployment in that has rolled out. Returns the image's reference.
    pub async fn install(&self, program: impl AsRef<Path>) -> Result<String> {
        let program = program.as_ref();
        let image = self.register(program).await?;
        let objects = self.manifests(program, &image).await?;
        self.apply_all(&objects).await?;
        for object in &objects {
            if object.group() == "apps" && object.kind() == "Deployment" {
                let namespace = object.namespace().unwrap_or("default");
                self.wait_for_rollout(namespace, object.name(), &image)
                    .await?;
            }
        }
        Ok(image)
    }

    pub(crate) async fn manifests(&self, program: &Path, image: &str) -> Result<Vec<Object>> {
        let scratch = tempfile::tempdir_in(self.folder.state("")).cannot("write to", self.dir())?;
        let output = scratch.path().join("output");
        let errors = scratch.path().join("errors");
        let mut command = Command::new(program.canonicalize().cannot("open", program)?);
        command
            .args(["manifests", "--image", image])
            .env_clear()
            .env("KUBECONFIG", self.kubeconfig())
            .stdout(process::append_to(&output)?)
            .stderr(process::append_to(&errors)?);
        let mut running = Process::spawn(&mut command)?;

        let source = format!("`{} manifests`", program.display());
        let ended = tokio::time::timeout(self.timeout, running.wait()).await;
        let status = ended.map_err(|_| Error::Invalid(format!("{source} does not end")))??;
        if !status.success() {
            let tail = process::tail(&errors);
            return Err(Error::Invalid(format!(
                "{source} failed ({status}):\n{tail}"
            )));
        }
        let text = fs::read_to_string(&output).cannot("read", &output)?;
        apply::read(&source, &text)
    }

    /// Gives up early if a pod of `image` keeps crashing.
    async fn wait_for_rollout(&self, namespace: &str, name: &str, image: &str) -> Result {
        let what = format!("Deployment {namespace}/{name} to roll out");
        let look = || self.check_rollout(namespace, name, image);
        poll(&what, self.timeout, look).await?
    }

    /// The outer error says what is still missing. The inner one is a failure that ends the wait.
    async fn check_rollout(
        &self,
        namespace: &str,
        name: &str,
        image: &str,
    ) -> Result<Result, String> {
        let deployment = self.api::<Deployment>(namespace).get(name).await;
        let deployment = deployment.map_err(|error| describe(&error))?;
        let spec = deployment.spec.unwrap_or_default();
        let status = deployment.status.unwrap_or_default();
        let is_full = |count: Option<i32>| count.unwrap_or(0) == spec.replicas.unwrap_or(1);
        if status.observed_generation >= deployment.metadata.generation
            && is_full(status.replicas)
            && is_full(status.updated_replicas)
            && is_full(status.available_replicas)
        {
            return Ok(Ok(()));
        }

        let selector = Selector::try_from(spec.selector).map_err(|error| error.to_string())?;
        let params = ListParams::default().labels_from(&selector);
        let pods = self.api::<Pod>(namespace).list(&params).await;
        let pods = pods.map_err(|error| describe(&error))?.items;
        if let Some(pod) = pods.iter().find(|pod| keeps_crashing(pod, image)) {
            let why = self.explain_pod(pod);
            let problem = format!("Deployment {namespace}/{name} keeps crashing:{why}");
            return Ok(Err(Error::Invalid(problem)));
        }
        let conditions = status.conditions.into_iter().flatten();
        let refusals = conditions.filter(|condition| condition.type_ == "ReplicaFailure");
        let mut seen: Vec<_> = refusals.filter_map(|condition| condition.message).collect();
        seen.extend(pods.iter().map(|pod| self.explain_pod(pod)));
        Err(format!("{} pods {}", pods.len(), seen.concat()))
    }

    /// Why a pod is not ready, with the end of its log.
    fn explain_pod(&self, pod: &Pod) -> String {
        let name = pod.name_any();
        let namespace = pod.namespace().unwrap_or_default();
        let why = why_unready(pod).unwrap_or_else(|| "ready".into());
        let mut text = format!("\n  pod {name}: {why}");
        for log in self.log_files(&namespace, &name).unwrap_or_default() {
            let tail = process::tail(&log);
            text += &format!("; read {}, which ends:\n{tail}", log.display());
        }
        text
    }
}

fn keeps_crashing(pod: &Pod, image: &str) -> bool {
    let mut containers = pod
        .status
        .iter()
        .flat_map(|status| status.container_statuses.iter().flatten());
    containers.any(|container| {
        let waits = container
            .state
            .as_ref()
            .is_some_and(|state| state.waiting.is_some());
        container.image == image && waits && container.restart_count >= MAX_RESTARTS
    })
}
