//! The manifests of a trace's workloads. Their own times are shortened like all others.

use std::time::Duration;

use serde_json::{Value, json};

use super::SPEED;

pub(super) const NAMESPACE: &str = "default";
/// On a pod of a Deployment that may start a further pod beside it.
pub(super) const MAY_SURGE: &str = "replay.seaworthy.dev/may-surge";
/// On a Job's pod: for how many milliseconds of real time it works.
pub(super) const WORKS_FOR: &str = "replay.seaworthy.dev/works-for";

const STARTUP: Duration = Duration::from_secs(20);
const SHUTDOWN: Duration = Duration::from_secs(10);
const GRACE_PERIOD: Duration = Duration::from_secs(30);
/// From this length a Job asks not to be disrupted, as Karpenter's documentation advises.
const LONG_JOB: Duration = Duration::from_secs(600);
const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Size {
    pub(super) millicores: u32,
    pub(super) mebibytes: u32,
}

pub(super) struct Service {
    pub(super) name: String,
    pub(super) size: Size,
    pub(super) placement: Placement,
    pub(super) has_budget: bool,
    pub(super) may_surge: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Placement {
    Anywhere,
    SpreadOverZones,
    PreferablyOverZones,
    OnePerNode,
}

/// Three replicas with a volume each, on demand and in three zones.
pub(super) struct Database {
    pub(super) name: String,
    pub(super) size: Size,
}

#[derive(Debug, PartialEq)]
pub(super) struct Job {
    pub(super) name: String,
    pub(super) size: Size,
    pub(super) pods: u32,
    /// A pod that is evicted starts over.
    pub(super) duration: Duration,
}

impl Service {
    pub(super) fn objects(&self, replicas: u32) -> Vec<Value> {
        let name = &self.name;
        let mut template = template(name, self.size);
        let spec = &mut template["spec"];
        match self.placement {
            Placement::Anywhere => {}
            Placement::SpreadOverZones => {
                spec["topologySpreadConstraints"] = spread(name, "DoNotSchedule");
            }
            Placement::PreferablyOverZones => {
                spec["topologySpreadConstraints"] = spread(name, "ScheduleAnyway");
            }
            Placement::OnePerNode => {
                let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": selector(name)});
                spec["affinity"]["podAntiAffinity"] =
                    json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
            }
        }
        let mut strategy = "Recreate";
        if self.may_surge {
            strategy = "RollingUpdate";
            template["metadata"]["annotations"][MAY_SURGE] = json!("true");
        }
        let spec = json!({
            "replicas": replicas,
            "selector": selector(name),
            "strategy": {"type": strategy},
            "template": template,
        });
        let mut objects = vec![object("apps/v1", "Deployment", name, spec)];
        if self.has_budget {
            objects.push(budget(name, json!("25%")));
        }
        objects
    }
}

impl Database {
    pub(super) fn objects(&self) -> Vec<Value> {
        let name = &self.name;
        let mut template = template(name, self.size);
        template["spec"]["nodeSelector"] = json!({"karpenter.sh/capacity-type": "on-demand"});
        template["spec"]["topologySpreadConstraints"] = spread(name, "DoNotSchedule");
        template["spec"]["topologySpreadConstraints"][0]["minDomains"] = json!(3);
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}});
        let spec = json!({
            "replicas": 3,
            "podManagementPolicy": "Parallel",
            "selector": selector(name),
            "template": template,
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
        });
        vec![
            object("apps/v1", "StatefulSet", name, spec),
            budget(name, json!(1)),
        ]
    }
}

impl Job {
    pub(super) fn object(&self) -> Value {
        let mut template = template(&self.name, self.size);
        template["spec"]["restartPolicy"] = json!("Never");
        let annotations = &mut template["metadata"]["annotations"];
        annotations[WORKS_FOR] = json!((self.duration / SPEED).as_millis().to_string());
        if self.duration >= LONG_JOB {
            annotations["karpenter.sh/do-not-disrupt"] = json!("true");
        }
        let spec = json!({
            "completions": self.pods,
            "parallelism": self.pods,
            "backoffLimit": 1000,
            "ttlSecondsAfterFinished": 0,
            "template": template,
        });
        object("batch/v1", "Job", &self.name, spec)
    }
}

/// A CNI, kube-proxy and a log shipper.
pub(super) fn daemon_sets() -> Vec<Value> {
    let daemon_set = |(name, millicores, mebibytes): (&str, u32, u32)| {
        let size = Size {
            millicores,
            mebibytes,
        };
        let mut template = template(name, size);
        template["metadata"]["annotations"] = json!({});
        template["spec"]["priorityClassName"] = json!("system-node-critical");
        template["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
        let spec = json!({"selector": selector(name), "template": template});
        let mut set = object("apps/v1", "DaemonSet", name, spec);
        set["metadata"]["namespace"] = json!("kube-system");
        set
    };
    let sizes = [("cni", 50, 64), ("proxy", 100, 64), ("logs", 100, 200)];
    sizes.map(daemon_set).into()
}

fn template(name: &str, size: Size) -> Value {
    let shortened = |time: Duration| format!("{}ms", (time / SPEED).as_millis());
    let requests =
        json!({"cpu": format!("{}m", size.millicores), "memory": format!("{}Mi", size.mebibytes)});
    json!({
        "metadata": {
            "labels": {"app": name},
            "annotations": {
                "seaworthy.dev/ready-after": shortened(STARTUP),
                "seaworthy.dev/stop-after": shortened(SHUTDOWN),
            },
        },
        "spec": {
            "containers": [{"name": "main", "image": "app:1", "resources": {"requests": requests}}],
            "terminationGracePeriodSeconds": (GRACE_PERIOD / SPEED).as_secs(),
        },
    })
}

fn spread(name: &str, when_unsatisfiable: &str) -> Value {
    json!([{
        "topologyKey": ZONE,
        "maxSkew": 1,
        "whenUnsatisfiable": when_unsatisfiable,
        "labelSelector": selector(name),
    }])
}

fn budget(name: &str, max_unavailable: Value) -> Value {
    let spec = json!({"maxUnavailable": max_unavailable, "selector": selector(name)});
    object("policy/v1", "PodDisruptionBudget", name, spec)
}

fn selector(name: &str) -> Value {
    json!({"matchLabels": {"app": name}})
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "namespace": NAMESPACE});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}
