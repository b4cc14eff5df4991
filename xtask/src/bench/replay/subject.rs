//! Installs the simulated cloud, and one of the two provisioners with its pool.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use seaworthy_testkit::{
    Cluster,
    k8s_openapi::api::core::v1::Node,
    kube::api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{SPEED, bill::Catalog, trace::Profile};
use crate::{
    PROVISIONER,
    bench::{
        HOME, OURS,
        process::Process,
        programs::{KARPENTER, Programs},
    },
};

const BOOT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Subject {
    Seaworthy,
    Karpenter,
}

impl Subject {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Seaworthy => OURS,
            Self::Karpenter => "Karpenter",
        }
    }

    /// Karpenter runs in our provisioner's Deployment, under its own definitions.
    pub(super) async fn install(
        self,
        cluster: &Cluster,
        programs: &Programs,
        catalog: &Catalog,
    ) -> Result<Process> {
        reserve_first_node(cluster).await?;
        let ours = programs.get(PROVISIONER)?;
        let image = cluster.register(ours).await?;
        let mut command = Command::new(ours);
        let manifests = output(command.args(["manifests", "--offline", "--image", &image])).await?;
        let mut objects = Vec::new();
        for object in seaworthy_manifest::read_str("manifests", &manifests)? {
            objects.push(object.decode::<Value>()?);
        }
        if self == Self::Karpenter {
            let crds = output(Command::new(programs.get(KARPENTER)?).arg("crds")).await?;
            cluster.apply(&crds).await?;
            cluster.apply_object(&administrator_binding()).await?;
            let kinds = ["NodePool", "NodeClaim"].map(Value::from);
            objects.retain(|object| !kinds.contains(&object["spec"]["names"]["kind"]));
        }
        for mut object in objects {
            if object["kind"] == "Deployment" {
                let is_provisioner = object["metadata"]["name"] == PROVISIONER;
                let pod = &mut object["spec"]["template"]["spec"];
                pod["tolerations"] = json!([{"key": "CriticalAddonsOnly", "operator": "Exists"}]);
                if is_provisioner {
                    let container = &mut pod["containers"][0];
                    self.set_up(container, cluster, programs, catalog).await?;
                }
            }
            cluster.apply_object(&object).await?;
        }
        Process::of(cluster, &format!("app.kubernetes.io/name={PROVISIONER}")).await
    }

    async fn set_up(
        self,
        container: &mut Value,
        cluster: &Cluster,
        programs: &Programs,
        catalog: &Catalog,
    ) -> Result<()> {
        let variables = container["env"].as_array_mut().context("it has no env")?;
        let mut set =
            |name: &str, value: &str| variables.push(json!({"name": name, "value": value}));
        if self == Self::Seaworthy {
            set("SEAWORTHY_TIMER_SPEED", &SPEED.to_string());
            return Ok(());
        }
        set("TIMER_SPEED", &SPEED.to_string());
        set("CATALOG", &catalog.file.to_string_lossy());
        set("LEADER_ELECTION_NAMESPACE", HOME);
        set("FEATURE_GATES", "SpotToSpotConsolidation=true");
        container["image"] = json!(cluster.register(programs.get(KARPENTER)?).await?);
        container["args"] = json!([]);
        container["livenessProbe"] = Value::Null;
        container["readinessProbe"] = Value::Null;
        Ok(())
    }
}

pub(super) fn pool(profile: Profile) -> String {
    let capacity_types = match profile {
        Profile::Spot => "[spot, on-demand]",
        Profile::Services | Profile::Batch => "[on-demand]",
    };
    include_str!("pool.yaml")
        .replace("BOOT_DELAY", &format!("{}ms", (BOOT / SPEED).as_millis()))
        .replace("CAPACITY_TYPES", capacity_types)
}

/// So that every pod of the trace is on the bill.
async fn reserve_first_node(cluster: &Cluster) -> Result<()> {
    let taint = json!({"key": "CriticalAddonsOnly", "effect": "NoSchedule"});
    let patch = Patch::Merge(json!({
        "metadata": {"labels": {"topology.kubernetes.io/zone": null}},
        "spec": {"taints": [taint]},
    }));
    let nodes = cluster.all::<Node>();
    nodes
        .patch("node-1", &PatchParams::default(), &patch)
        .await?;
    Ok(())
}

fn administrator_binding() -> Value {
    let group = "rbac.authorization.k8s.io";
    json!({
        "apiVersion": format!("{group}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "karpenter"},
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": HOME, "name": PROVISIONER}],
    })
}

pub(super) async fn output(command: &mut Command) -> Result<String> {
    let output = command.output().await?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {errors}");
    Ok(String::from_utf8(output.stdout)?)
}
