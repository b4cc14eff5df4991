//! Secure metrics, the ServiceMonitor and the dashboard, against what the override's pods serve.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use seaworthy_testkit::k8s_openapi::api::core::v1::Secret;
use seaworthy_testkit::kube::{self, api::GetParams};
use serde_json::{Value, json};

use super::network::selects;
use super::shell::Shell;
use super::{HOME, OVERRIDE};
use crate::bundle::items;

/// Prometheus adds these to each series of a target.
const TARGET_LABELS: [&str; 3] = ["job", "namespace", "pod"];

/// A client of one pod's port, which verifies no certificate.
fn client_of(pod: &Value, scheme: &str, port: u64, token: Option<&str>) -> kube::Config {
    let address = pod["status"]["podIP"].as_str().unwrap();
    let mut config = kube::Config::new(format!("{scheme}://{address}:{port}").parse().unwrap());
    config.accept_invalid_certs = true;
    config.auth_info.token = token.map(Into::into);
    config
}

/// The page, or the code of the refusal. It is 0 if there is no answer.
async fn get(config: kube::Config, page: &str) -> Result<String, u16> {
    let request = kube::core::Request::new("").get(page, &GetParams::default());
    let client = kube::Client::try_from(config).unwrap();
    match client.request_text(request.unwrap()).await {
        Ok(text) => Ok(text),
        Err(kube::Error::Api(status)) => Err(status.code),
        Err(_) => Err(0),
    }
}

pub(super) async fn only_a_readers_token_gets_the_metrics(
    shell: &Shell,
    namespace: &str,
) -> Result<()> {
    let token = async |account: &str| {
        let create =
            format!("kubectl create serviceaccount {account} >&2; kubectl create token {account}");
        anyhow::Ok(shell.run(&create).await?.trim().to_owned())
    };
    let binding =
        format!("--clusterrole {OVERRIDE}-metrics-reader --serviceaccount default:reader");
    shell
        .run(&format!(
            "kubectl create clusterrolebinding reader {binding}"
        ))
        .await?;
    let (reader, stranger) = (token("reader").await?, token("stranger").await?);
    // The webhook counts no dry run.
    let container =
        json!({"name": "app", "image": "app:1", "resources": {"limits": {"memory": "1Gi"}}});
    let metadata = json!({"name": "counted", "namespace": "shop"});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}});
    shell.apply_object(&pod).await?;

    let pods = shell.list(&format!("pods -n {namespace}")).await?;
    assert_eq!(pods.len(), 3);
    let mut scrapes = String::new();
    for pod in &pods {
        let secure = async |token| get(client_of(pod, "https", 8082, token), "metrics").await;
        assert_eq!(secure(None).await, Err(401));
        assert_eq!(secure(Some("expired")).await, Err(401));
        assert_eq!(secure(Some(&stranger)).await, Err(403));
        for _ in 0..5 {
            scrapes += &secure(Some(&reader)).await.unwrap();
        }
        let plain = async |port, page| get(client_of(pod, "http", port, None), page).await;
        assert_eq!(plain(8081, "metrics").await, Err(404));
        assert_eq!(plain(8082, "metrics").await, Err(0));
        assert_eq!(plain(8081, "healthz").await.as_deref(), Ok("ok\n"));
    }
    // One for each token and pod. On a slow machine a token's minute may have ended meanwhile.
    let writes = shell.writes().await?;
    let reviews = writes
        .iter()
        .filter(|write| write.resource == "tokenreviews" && write.user.contains(namespace));
    assert!((9..=12).contains(&reviews.count()));
    assert_dashboard_reads(&scrapes, shell.dir());

    let host = format!("{OVERRIDE}-metrics.{namespace}.svc");
    let issued = rcgen::generate_simple_self_signed([host.clone()])?;
    let verified = async |pod: &Value| {
        let mut config = client_of(pod, "https", 8082, Some(&reader));
        config.accept_invalid_certs = false;
        config.root_cert = Some(vec![issued.cert.der().to_vec()]);
        config.tls_server_name = Some(host.clone());
        get(config, "metrics")
            .await
            .map_err(|code| code.to_string())
    };
    verified(&pods[0]).await.unwrap_err();
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": format!("{OVERRIDE}-metrics-tls"), "namespace": namespace},
        "stringData": {"tls.crt": issued.cert.pem(), "tls.key": issued.signing_key.serialize_pem()},
    });
    shell.apply_object(&secret).await?;
    for pod in &pods {
        let look = async || verified(pod).await;
        shell.wait_until("the Secret's certificate", look).await?;
    }
    Ok(shell.delete(&secret.to_string()).await?)
}

/// Each metric of each query is served, with each label that the query or its legend names.
fn assert_dashboard_reads(scrapes: &str, scratch: &Path) {
    let file = format!("../deploy/dashboards/{OVERRIDE}-operator.json");
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    let dashboard: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let mut rules = Vec::new();
    for target in targets {
        let query = target["expr"].as_str().unwrap();
        let (before, _) = query.split_once('{').unwrap();
        let metric = before.rsplit('(').next().unwrap();
        let series = Vec::from_iter(
            scrapes
                .lines()
                .filter(|line| line.split(['{', ' ']).next() == Some(metric)),
        );
        assert!(!series.is_empty(), "{metric} is not served");
        let mut labels = words(query);
        labels.retain(|word| {
            ![
                metric,
                "sum",
                "max",
                "by",
                "rate",
                "increase",
                "histogram_quantile",
            ]
            .contains(word)
        });
        for field in target["legendFormat"].as_str().unwrap().split("{{").skip(1) {
            let (label, _) = field.split_once("}}").unwrap();
            assert!(labels.contains(label), "{query} drops {label}");
        }
        for label in labels.iter().filter(|label| !TARGET_LABELS.contains(label)) {
            let has = |line: &&str| {
                ["{", ","]
                    .iter()
                    .any(|mark| line.contains(&format!("{mark}{label}=\"")))
            };
            assert!(series.iter().any(has), "{metric} has no label {label}");
        }
        let query = query.replace("$__rate_interval", "5m");
        rules.push(json!({"record": format!("query{}", rules.len()), "expr": query}));
    }
    assert!(rules.len() > 15);

    let file = scratch.join("queries.json");
    let groups = json!({"groups": [{"name": "dashboard", "rules": rules}]});
    std::fs::write(&file, groups.to_string()).unwrap();
    match Command::new("promtool")
        .args(["check", "rules"])
        .arg(file)
        .output()
    {
        Ok(output) => assert!(output.status.success(), "{output:?}"),
        Err(error) => eprintln!("promtool, which CI has, did not parse the queries: {error}"),
    }
}

/// The names in a query, outside its strings, variables and numbers.
fn words(query: &str) -> BTreeSet<&str> {
    let is_separator = |symbol: char| !symbol.is_alphanumeric() && !"_$".contains(symbol);
    let code = query.split('"').step_by(2);
    code.flat_map(|code| code.split(is_separator))
        .filter(|word| word.starts_with(char::is_alphabetic))
        .collect()
}

/// Finds and scrapes the targets as Prometheus would, and returns the scheme of each.
pub(super) async fn scrape_by_the_monitor(shell: &Shell) -> Result<Vec<String>> {
    let list = async |kind: &str| shell.list(&format!("{kind} -n {HOME}")).await;
    let monitor = &list("servicemonitors").await?[0]["spec"];
    let endpoint = &monitor["endpoints"][0];
    assert_eq!(endpoint["relabelings"][0]["replacement"], OVERRIDE);
    let scheme = endpoint["scheme"].as_str().unwrap_or("http");
    let mut token = None;
    if let Some(name) = endpoint["authorization"]["credentials"]["name"].as_str() {
        let key = endpoint["authorization"]["credentials"]["key"]
            .as_str()
            .unwrap();
        let is_filled = |secret: &Secret| secret.data.iter().any(|data| data.contains_key(key));
        let secrets = shell.api::<Secret>(HOME);
        let secret = shell
            .wait_for(&secrets, name, "to have a token", is_filled)
            .await?;
        token = Some(String::from_utf8(secret.data.unwrap()[key].0.clone())?);
    }
    let pods = list("pods").await?;
    let mut schemes = Vec::new();
    for service in list("services").await? {
        if !selects(&monitor["selector"]["matchLabels"], &service) {
            continue;
        }
        let port = items(&service["spec"]["ports"]).find(|port| port["name"] == endpoint["port"]);
        let port = port.unwrap()["targetPort"].as_u64().unwrap();
        for pod in pods
            .iter()
            .filter(|pod| selects(&service["spec"]["selector"], pod))
        {
            // Prometheus names the container by it, and an alert selects by that.
            let declared = &pod["spec"]["containers"][0]["ports"];
            assert!(items(declared).any(|declared| declared["containerPort"] == port));
            let page = get(client_of(pod, scheme, port, token.as_deref()), "metrics").await;
            assert!(page.unwrap().contains("seaworthy_watches_down 0"));
            schemes.push(scheme.to_owned());
        }
    }
    Ok(schemes)
}
