//! `plan`, `explain` and `convert` on files.

mod bad_input;
mod consolidate;
mod convert;
mod devices;
mod ec2_classes;
mod leaving;
mod limits;
mod moves;
mod overlays;
mod partial;
mod plan;
mod printable;
mod reservations;
mod rollouts;
mod sources;

use serde_json::{Value, json};

use crate::{binary, plan, run};

/// A pool of on-demand m5 nodes.
const POOL: &str = "
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: pool}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [m5]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
";

/// [`POOL`] and a Deployment `web` with these lines in its pod's spec.
fn with_deployment(replicas: &str, spec: &str) -> String {
    format!(
        "{POOL}---\n{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: web}}, spec: {{replicas: {replicas}, \
         selector: {{matchLabels: {{app: web}}}}, template: {{metadata: {{labels: {{app: web}}}}, spec: {{{spec}}}}}}}}}\n"
    )
}

fn each<'v>(list: &'v Value, field: &str) -> Vec<&'v Value> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| &item[field])
        .collect()
}

fn plan_files(arguments: &[&str]) -> crate::Outcome {
    run(
        &mut binary(&[&["plan", "-o", "json", "-f"], arguments].concat()),
        "",
    )
}

fn planned_pods(plan: &Value) -> Value {
    let mut pods: Vec<_> = each(&plan["nodes"], "pods")
        .into_iter()
        .flat_map(|pods| pods.as_array().unwrap())
        .collect();
    pods.sort_by_key(|pod| pod.as_str());
    json!(pods)
}
