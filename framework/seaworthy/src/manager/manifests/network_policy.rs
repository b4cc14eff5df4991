//! The NetworkPolicy that lets a process work in a namespace that denies all traffic.
//!
//! A policy also isolates the pods that it selects, so it must admit all that reached them before.
//! It limits the ports, and not the peers: no selector matches the API server, and we cannot know
//! where Prometheus, DNS, a cloud or an author's database is.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::PROCESS_LABEL;
use crate::api::Install;
use crate::manager::{Process, probes, secure_metrics};

/// Where the proxies of Linkerd and Istio take traffic for the pod, and serve their own metrics.
/// They are injected, so no declaration shows them.
const MESH_PORTS: [i32; 5] = [4143, 4191, 15008, 15020, 15090];
const TCP: &str = "TCP";

/// Of the policy for the process with this ServiceAccount.
pub(super) fn name(account: &str) -> String {
    format!("{account}-traffic")
}

/// The first rule is for the probes and metrics, so that the chart can limit its peers.
pub(super) fn object(process: &Process, install: &Install) -> Value {
    let observed = [probes::PORT, secure_metrics::PORT].map(|port| (i32::from(port), TCP.into()));
    let served = match served_ports(process, install) {
        Some(ports) => rule(ports.iter().filter(|port| !observed.contains(port))),
        None => json!({}),
    };
    let account = process.full_name(install);
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": name(&account), "namespace": install.namespace, "labels": {PROCESS_LABEL: account}},
        "spec": {
            "podSelector": {"matchLabels": process.pod_selector(install)},
            "policyTypes": ["Ingress", "Egress"],
            "ingress": [rule(observed.iter()), served],
            "egress": [{}],
        },
    })
}

/// Each port with its protocol. `None` if the pod may listen on one that is not declared.
fn served_ports(process: &Process, install: &Install) -> Option<BTreeSet<(i32, String)>> {
    let pod = process.pod_spec(install);
    if pod.containers.len() > 1 || pod.init_containers.is_some() {
        return None;
    }
    let mut ports = BTreeSet::from(MESH_PORTS.map(|port| (port, TCP.to_owned())));
    for runnable in &process.runnables {
        let declared = runnable.ports.as_ref()?;
        ports.extend(declared.iter().map(|port| ((*port).into(), TCP.to_owned())));
    }
    let containers = pod.containers.into_iter();
    for port in containers.flat_map(|container| container.ports.unwrap_or_default()) {
        let protocol = port.protocol.unwrap_or_else(|| TCP.to_owned());
        ports.insert((port.container_port, protocol));
    }
    Some(ports)
}

fn rule<'a>(ports: impl Iterator<Item = &'a (i32, String)>) -> Value {
    let ports = ports.map(|(port, protocol)| json!({"port": port, "protocol": protocol}));
    json!({"ports": Vec::from_iter(ports)})
}
