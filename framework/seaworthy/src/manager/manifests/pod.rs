//! The pod that runs a process.

use k8s_openapi::api::core::v1::{ContainerPort, EnvVar, PodSpec};
use serde_json::{Value, json};

use super::PROCESS_LABEL;
use crate::api::Install;
use crate::manager::{Process, probes, secure_metrics};

/// Tells a process the class for the pods that it starts. The downward API does not offer a pod's
/// own.
pub(in crate::manager) const PRIORITY_CLASS_VARIABLE: &str = "SEAWORTHY_PRIORITY_CLASS";
/// Tells a process that the Operator Lifecycle Manager installed it.
pub(in crate::manager) const OLM_VARIABLE: &str = "SEAWORTHY_OLM";

impl Process {
    /// The labels by which its pods are found. A controller chooses those of the pods that it
    /// starts, and a webhook's declaration names them.
    pub(super) fn pod_selector(&self, install: &Install) -> Value {
        let mut runnables = self.runnables.iter();
        match runnables.find_map(|runnable| runnable.pod_label.as_ref()) {
            Some((key, value)) if !self.deployed => json!({key: value}),
            _ => json!({PROCESS_LABEL: self.full_name(install)}),
        }
    }

    pub(in crate::manager) fn pod_spec(&self, install: &Install) -> PodSpec {
        let field = |name: &str, path: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
        let probe = |path: &str, period: u32, failures: u32| {
            let request = json!({"path": path, "port": "health"});
            json!({"httpGet": request, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures})
        };
        let is_main = self.name.is_empty();
        let pod = json!({
            "serviceAccountName": self.full_name(install),
            "securityContext": {
                "runAsNonRoot": true,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [{
                "name": if is_main { "operator" } else { &self.name },
                "image": install.image,
                "args": if is_main { vec!["run"] } else { vec!["run", &self.name] },
                "env": [
                    field("POD_IP", "status.podIP"),
                    field("POD_NAME", "metadata.name"),
                    field("POD_NAMESPACE", "metadata.namespace"),
                    {"name": "SEAWORTHY_IMAGE", "value": install.image},
                    // Passes run on many threads. glibc would give each a heap of its own, up to
                    // eight for each core of the node, and each heap would stay as large as its
                    // largest pass made it.
                    {"name": "MALLOC_ARENA_MAX", "value": "2"},
                ],
                "ports": [{"name": "health", "containerPort": probes::PORT}],
                "livenessProbe": probe(probes::LIVE, 10, 6),
                "readinessProbe": probe(if self.deployed { probes::READY } else { probes::SERVING }, 2, 3),
                "resources": {"requests": {"cpu": "20m", "memory": "32Mi"}},
                // After a crash, the pod's status then has the end of the log.
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                },
            }],
        });
        let mut pod: PodSpec = serde_json::from_value(pod).expect("the literal is a pod");
        if let Some(class) = &install.priority_class {
            pod.priority_class_name = Some(class.clone());
            set_variable(&mut pod, PRIORITY_CLASS_VARIABLE, class);
        }
        if install.olm {
            set_variable(&mut pod, OLM_VARIABLE, "true");
        }
        if install.secure_metrics {
            set_variable(&mut pod, secure_metrics::VARIABLE, "true");
            let port = ContainerPort {
                name: Some("secure-metrics".to_owned()),
                container_port: secure_metrics::PORT.into(),
                ..ContainerPort::default()
            };
            pod.containers[0].ports.get_or_insert_default().push(port);
        }
        let env = pod.containers[0].env.get_or_insert_default();
        env.extend(install.served.variable());
        for change in &self.pod_changes {
            change(&mut pod);
        }
        pod
    }
}

fn set_variable(pod: &mut PodSpec, name: &str, value: &str) {
    let variable = EnvVar {
        name: name.to_owned(),
        value: Some(value.to_owned()),
        value_from: None,
    };
    pod.containers[0].env.get_or_insert_default().push(variable);
}
