//! The NetworkPolicies. The local cluster does not enforce them, so they are held against the pods.

use std::net::TcpStream;

use anyhow::Result;
use serde_json::{Value, json};

use super::shell::Shell;
use crate::bundle::items;

/// As if the namespace denied all other traffic: each pod may call anything, and anything may call
/// each port that it listens on, and no port that is not declared.
pub(super) async fn assert_every_pod_is_reachable(shell: &Shell, namespace: &str) -> Result<()> {
    let policies = shell
        .list(&format!("networkpolicies -n {namespace}"))
        .await?;
    let pods = shell.list(&format!("pods -n {namespace}")).await?;
    assert!(!pods.is_empty());
    for pod in pods {
        let name = &pod["metadata"]["name"];
        let mut own = policies.iter().map(|policy| &policy["spec"]);
        let policy = own
            .find(|policy| selects(&policy["podSelector"]["matchLabels"], &pod))
            .unwrap_or_else(|| panic!("no policy selects {name}"));
        assert_eq!(policy["egress"], json!([{}]), "{name}");
        let admits = |port: u16| {
            items(&policy["ingress"]).any(|rule| {
                let ports = &rule["ports"];
                rule["from"].is_null()
                    && (ports.is_null() || items(ports).any(|listed| listed["port"] == port))
            })
        };
        let address = pod["status"]["podIP"].as_str().unwrap();
        for port in [8081, 8082, 9400, 9443] {
            let listens = TcpStream::connect((address, port)).is_ok();
            assert!(admits(port) || !listens, "{name} on {port}");
        }
        assert!(admits(8081) && !admits(22), "{name}");
    }
    Ok(())
}

pub(super) fn selects(selector: &Value, object: &Value) -> bool {
    let mut terms = selector.as_object().unwrap().iter();
    terms.all(|(key, value)| object["metadata"]["labels"][key] == *value)
}
