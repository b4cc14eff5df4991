//! Compares our launches with those of Karpenter's AWS provider, field by field.
//!
//! `cargo xtask interop` runs it, since it needs Go: for the provider's examples, and to run its
//! code, which `xtask/baselines/karpenter/aws/templates` does.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use seaworthy::k8s_openapi::api::core::v1::Service;
use seaworthy::kube::ResourceExt;
use seaworthy_provisioner::planner::catalog::Table;
use seaworthy_provisioner::planner::model::Resources;

use super::classes::{Provider, Template, is_launched};
use super::*;

const INSTANCE_LABELS: &str = "karpenter.k8s.aws/instance-";
const BANDWIDTH: &str = "karpenter.k8s.aws/instance-network-bandwidth";
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
const AUTHORITY: &str = "Q0E=";
const IPV6_DNS: &str = "fd00::a";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it needs Go: cargo xtask interop"]
async fn every_example_but_windows_is_ready_and_launches_as_with_karpenter() -> Result {
    let provider = start("172.20.0.0/16").await?;
    let cluster = &provider.env.cluster;
    let dns = "{apiVersion: v1, kind: Service, metadata: {name: kube-dns, namespace: kube-system}, spec: {ports: [{port: 53}]}}";
    cluster.apply(dns).await?;
    let dns = cluster
        .api::<Service>("kube-system")
        .get("kube-dns")
        .await?;
    let dns = dns.spec.unwrap().cluster_ip.unwrap();

    let mut claims = Vec::new();
    for file in karpenter::MODULE.join("examples/v1").read_dir().unwrap() {
        let path = file.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let text = std::fs::read_to_string(&path).unwrap();
        apply_example(&provider, name, &text).await?;
        if name.starts_with("windows") {
            let is_refused = |class: &DynamicObject| {
                let message = condition(class, "Ready")["message"].as_str();
                message.is_some_and(|message| message.contains("Windows is not supported"))
            };
            let refused = cluster.wait_for(&provider.classes, name, "a refusal", is_refused);
            refused.await?;
        } else {
            claims.push(launch_from_pool(&provider, name).await?);
        }
    }
    assert_eq!(claims.len(), 18);
    claims.extend(launch_our_own(&provider, None).await?);
    compare(&provider, &dns, &claims).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it needs Go: cargo xtask interop"]
async fn with_ipv6_classes_launch_as_with_karpenter() -> Result {
    let provider = start("fd00::/108").await?;
    // The local cluster's Services cannot have such an address.
    let claims = launch_our_own(&provider, Some(IPV6_DNS)).await?;
    compare(&provider, IPV6_DNS, &claims).await
}

#[test]
#[ignore = "it needs Go: cargo xtask interop"]
fn the_built_in_catalog_has_karpenters_labels_and_resources() {
    let types = Table::built_in().catalog(&[]).types;
    let class = json!({"spec": {"amiFamily": "AL2023"}});
    let launches = types.iter();
    let launches = launches.map(|kind| json!({"class": class, "instanceType": kind.name}));
    let results = karpenter(json!({}), launches.collect());
    assert_eq!(results.len(), 1120);
    for (kind, theirs) in types.iter().zip(results) {
        assert_eq!(
            (
                instance_labels(&json!(kind.labels)),
                counted(&kind.capacity)
            ),
            (
                instance_labels(&theirs["labels"]),
                counted_of(&theirs["capacity"])
            ),
            "{}",
            kind.name
        );
    }
}

/// A provider in an account that has what the examples select.
async fn start(service_range: &str) -> Result<Provider> {
    let mut env = TestEnv::start().await?;
    env.settings.insert("CLUSTER_CIDR", service_range.into());
    env.settings.insert("CLUSTER_CA_BUNDLE", AUTHORITY.into());
    let subnets = env.ec2.describe_subnets().send().await.unwrap();
    let groups = env.ec2.describe_security_groups().send().await.unwrap();
    let subnets = subnets
        .subnets()
        .iter()
        .map(|subnet| subnet.subnet_id.clone());
    let ids = subnets.chain([groups.security_groups()[0].group_id.clone()]);
    let tag = ec2::Tag::builder()
        .key("karpenter.sh/discovery")
        .value("test");
    let tagging = env.ec2.create_tags().set_resources(ids.collect());
    tagging.tags(tag.build()).send().await.unwrap();
    let role = aws_sdk_iam::Client::new(&env.moto.admin).create_role();
    let role = role.role_name("KarpenterNodeRole-test");
    role.assume_role_policy_document("{}").send().await.unwrap();
    let images = env.ec2.describe_images().send().await.unwrap();
    let is_arm = |image: &&ec2::Image| image.architecture == Some(ec2::ArchitectureValues::Arm64);
    *env.proxy.arm_image.lock() = images
        .images()
        .iter()
        .find(is_arm)
        .unwrap()
        .image_id
        .clone();
    Provider::install(env).await
}

/// Fills in its blanks, and gives its pool and class the name of its file. One pool for Windows has a
/// reference that Karpenter's own definition refuses, so each is written anew.
async fn apply_example(provider: &Provider, name: &str, text: &str) -> Result {
    let text = text
        .replace("${CLUSTER_NAME}", "test")
        .replace("ami-123", &provider.env.image);
    for mut object in serde_saphyr::from_multiple::<Value>(&text).unwrap() {
        object["metadata"]["name"] = name.into();
        if object["kind"] == "NodePool" {
            object["spec"]["template"]["spec"]["nodeClassRef"] =
                json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": name});
        }
        provider.env.cluster.apply_object(&object).await?;
    }
    Ok(())
}

async fn launch_from_pool(provider: &Provider, name: &str) -> Result<DynamicObject> {
    let cluster = &provider.env.cluster;
    let pools = cluster.dynamic("karpenter.sh/v1", "NodePool", None).await?;
    for (kinds, condition) in [
        (&provider.classes, "ValidationSucceeded"),
        (&provider.classes, "Ready"),
        (&pools, "Ready"),
    ] {
        cluster
            .wait_for_condition(kinds, name, condition, "True")
            .await?;
    }
    let spec = json!({
        "nodeSelector": {"karpenter.sh/nodepool": name},
        "containers": [{"name": "web", "image": "web:1", "resources": {"requests": {"cpu": "1"}}}],
    });
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
    cluster.apply_object(&pod).await?;
    let selector = format!("karpenter.sh/nodepool={name}");
    let any_launched = |claims: &[DynamicObject]| claims.iter().any(is_launched);
    let claims = cluster.wait_for_list(&provider.claims, &selector, "a claim", any_launched);
    Ok(claims.await?.remove(0))
}

async fn launch_our_own(provider: &Provider, dns: Option<&str>) -> Result<Vec<DynamicObject>> {
    let cases = include_str!("../fixtures/compared.yaml");
    let cases: Vec<Value> = serde_saphyr::from_str(cases).unwrap();
    let mut claims = Vec::new();
    for (index, mut case) in cases.into_iter().enumerate() {
        let name = format!("own-{index}");
        let mut spec = case["spec"].take();
        if let Some(dns) = dns {
            spec["kubelet"]["clusterDNS"] = json!([dns]);
        }
        provider.env.set_class(&name, spec).await?;
        let more = json!({
            "resources": {"requests": case.get("requests").unwrap_or(&json!({}))},
            "taints": [{"key": "team", "value": "a", "effect": "NoSchedule"}],
            "startupTaints": [{"key": "team", "effect": "NoExecute"}],
        });
        let types = [case["type"].as_str().unwrap()];
        claims.push(provider.launch(&name, &name, &types, more).await?);
    }
    Ok(claims)
}

async fn compare(provider: &Provider, dns: &str, claims: &[DynamicObject]) -> Result {
    let mut launches = Vec::new();
    for claim in claims {
        let class = claim.data["spec"]["nodeClassRef"]["name"].as_str().unwrap();
        let class = provider.classes.get(class).await?;
        let mut before_launch = claim.clone();
        let labels = before_launch.labels_mut();
        labels.retain(|key, _| !key.starts_with(INSTANCE_LABELS) && !key.starts_with("topology."));
        for requirement in claim.data["spec"]["requirements"].as_array().unwrap() {
            if let Some([only]) = requirement["values"].as_array().map(Vec::as_slice)
                && requirement["operator"] == "In"
            {
                let text = |value: &Value| value.as_str().unwrap().to_owned();
                labels.insert(text(&requirement["key"]), text(only));
            }
        }
        let kind = &claim.labels()[INSTANCE_TYPE];
        launches.push(json!({"class": class, "claim": before_launch, "instanceType": kind}));
    }
    let settings = &provider.env.settings;
    let cluster = json!({
        "clusterName": settings["CLUSTER_NAME"],
        "clusterEndpoint": settings["CLUSTER_ENDPOINT"],
        "clusterCIDR": settings["CLUSTER_CIDR"],
        "caBundle": AUTHORITY,
        "kubeDNSIP": dns,
    });
    let mut differences = Vec::new();
    for (claim, theirs) in claims.iter().zip(karpenter(cluster, launches)) {
        // moto launches the first choice of the first template.
        let mut ours = fields(&provider.templates(claim)[0]);
        let request = serde_json::from_value(theirs["template"].clone()).unwrap();
        let mut expected = fields(&Template::of(&request));
        let capacity = &claim.data["status"]["capacity"];
        let mut labels = claim.labels().clone();
        // We ask EC2. Karpenter has a table, which lacks some old types.
        labels.retain(|key, _| key != BANDWIDTH || !theirs["labels"][BANDWIDTH].is_null());
        ours.insert("labels".into(), instance_labels(&json!(labels)));
        expected.insert("labels".into(), instance_labels(&theirs["labels"]));
        ours.insert("pods".into(), capacity["pods"].clone());
        expected.insert("pods".into(), theirs["capacity"]["pods"].clone());
        let keys = std::collections::BTreeSet::from_iter(ours.keys().chain(expected.keys()));
        for key in keys {
            let (ours, expected) = (json!(ours.get(key)), json!(expected.get(key)));
            if ours != expected {
                let name = claim.name_any();
                differences.push(format!("{name}: {key}\n  {ours}\n  {expected}"));
            }
        }
        println!("{}: {} fields", claim.name_any(), expected.len());
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    Ok(())
}

/// Runs Karpenter's code.
fn karpenter(cluster: Value, launches: Vec<Value>) -> Vec<Value> {
    let input =
        json!({"instanceTypes": moto::instance_types(), "cluster": cluster, "launches": launches});
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..");
    let mut process = Command::new("go")
        // With the flags of the baseline, whose compiled packages it then shares.
        .args(["run", "-gcflags=all=-N -l -dwarf=false", "./templates"])
        .env("CGO_ENABLED", "0")
        .env("GOTOOLCHAIN", "auto")
        .current_dir(root.join("xtask/baselines/karpenter/aws"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut pipe = process.stdin.take().unwrap();
    pipe.write_all(input.to_string().as_bytes()).unwrap();
    drop(pipe);
    let output = process.wait_with_output().unwrap();
    assert!(output.status.success());
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Without the tenancy, of which Karpenter lists both values.
fn instance_labels(labels: &Value) -> Value {
    let mut labels = labels.as_object().unwrap().clone();
    labels.retain(|key, _| key.starts_with(INSTANCE_LABELS) && !key.ends_with("tenancy"));
    labels.into()
}

/// Without memory and disk, for which we count what the kernel and the file system take.
fn counted(capacity: &Resources) -> Vec<(String, i64)> {
    let amounts = capacity.iter();
    amounts
        .filter(|(name, amount)| *amount > 0 && !["memory", "ephemeral-storage"].contains(name))
        .map(|(name, amount)| (name.to_owned(), amount))
        .collect()
}

fn counted_of(capacity: &Value) -> Vec<(String, i64)> {
    counted(&serde_json::from_value(capacity.clone()).unwrap())
}

/// A template's fields, with its user data decoded. We give the image to the fleet, have tags of our
/// own, and say that a volume goes with its instance, which is EC2's default.
fn fields(template: &Template) -> BTreeMap<String, Value> {
    let mut fields = BTreeMap::new();
    for (key, value) in &template.0 {
        let is_default = key.ends_with("DeleteOnTermination") && value == "true";
        if !is_default && key != "ImageId" && !key.contains(".Tag.") {
            fields.insert(key.clone(), json!(value));
        }
    }
    fields.insert("UserData".into(), user_data(&template.user_data()));
    fields
}

fn user_data(text: &str) -> Value {
    if let Ok(settings) = text.parse::<toml::Table>() {
        return json!(settings);
    }
    let archive = mailparse::parse_mail(text.as_bytes()).unwrap();
    let parts = archive.subparts.iter().map(|part| {
        let kind = &part.ctype.mimetype;
        let body = part.get_body().unwrap().replace('\r', "");
        let content = match body.split_once("/etc/eks/bootstrap.sh '") {
            Some((_, arguments)) => bootstrap_options(arguments),
            None if kind == "application/node.eks.aws" => {
                let mut config = without_blanks(serde_saphyr::from_str(&body).unwrap());
                // systemd removes the quotes that Karpenter puts around the labels.
                if let Some(Value::String(flag)) = config.pointer_mut("/spec/kubelet/flags/0") {
                    flag.retain(|symbol| symbol != '"');
                }
                config
            }
            None => body.trim().into(),
        };
        json!([kind, content])
    });
    parts.collect()
}

/// Each option of the script and of the kubelet, in no order and without quotes.
fn bootstrap_options(arguments: &str) -> Value {
    let arguments = arguments.replace(['\'', '"', '\\'], "");
    let options = arguments.split(" --").flat_map(|text| text.split("\n--"));
    let mut options = Vec::from_iter(options.map(|option| {
        let option = option.trim();
        let (name, values) = option.split_once(['=', ' ']).unwrap_or((option, ""));
        let mut values = Vec::from_iter(values.split(','));
        values.sort_unstable();
        format!("{name} {}", values.join(","))
    }));
    options.sort();
    json!(options)
}

/// Go writes the fields that have no value too.
fn without_blanks(value: Value) -> Value {
    let Value::Object(fields) = value else {
        return value;
    };
    let fields = fields.into_iter();
    fields
        .map(|(name, field)| (name, without_blanks(field)))
        .filter(|(_, field)| !field.is_null() && *field != json!({}))
        .collect()
}
