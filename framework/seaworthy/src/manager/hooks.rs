//! Adds typed webhooks to the main process.

use k8s_openapi::api::core::v1::{ContainerPort, PodSpec};

use super::{Operator, probes};
use crate::api::{Error, Object};
use crate::controller::Runnable;
use crate::webhook::{self, Certificates, Hooks};

impl Operator {
    /// Adds the webhooks of one kind to the main process. Call it once for each kind.
    pub fn hooks<K: Object>(mut self, hooks: Hooks<K>) -> Self {
        if self.hooks.is_empty() {
            self = self.pod(open_port);
        }
        self.hooks.add(hooks);
        self
    }

    /// Sets who provides the certificate for [`Operator::hooks`]. The default is the operator
    /// itself.
    ///
    /// The Service is called `OPERATOR-webhooks`, and the Secret `OPERATOR-webhooks-tls`.
    pub fn certificates(mut self, certificates: Certificates) -> Self {
        self.hooks.certificates = certificates;
        self
    }

    /// Outside a pod, the main process serves its hooks only to the local cluster.
    pub(super) async fn prepare_hooks(
        &mut self,
        process: &str,
        config: &kube::Config,
    ) -> Result<(), Error> {
        if process.is_empty() && !self.hooks.is_empty() && webhook::pod_ip()?.is_none() {
            let definitions = self.objects(true)?;
            self.hooks
                .serve_if_local(config, &self.install, &definitions)
                .await;
        }
        Ok(())
    }

    /// What serves the hooks, if `process` is the main one and there are any.
    pub(super) fn hook_server(&self, process: &str) -> Option<Runnable> {
        let serves = process.is_empty() && !self.hooks.is_empty();
        serves.then(|| self.hooks.clone().daemon(&self.install).into())
    }
}

fn open_port(pod: &mut PodSpec) {
    let container = &mut pod.containers[0];
    let port = ContainerPort {
        name: Some("webhooks".to_owned()),
        container_port: webhook::PORT.into(),
        ..Default::default()
    };
    container.ports.get_or_insert_default().push(port);
    // A controller's cache may be waiting for this very pod to convert its objects.
    if let Some(probe) = &mut container.readiness_probe
        && let Some(request) = &mut probe.http_get
    {
        request.path = Some(probes::SERVING.to_owned());
    }
}
