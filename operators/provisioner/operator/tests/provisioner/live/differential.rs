//! The planner against the real scheduler, on random cases.
//!
//! `SEAWORTHY_SEEDS=0..200`, or a list such as `7,40..43`, runs other seeds than the few that run by default.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use seaworthy_provisioner::planner::catalog::Table;
use seaworthy_testkit::NodeSpec;

use super::random::{Case, seeds};
use super::*;

/// How many cases share a cluster: with the operator, and without.
const LIVE_BATCH: usize = 10;
const PINNED_BATCH: usize = 20;
const DEFAULT_SEEDS: &str = "0..6";

#[tokio::test]
async fn the_real_scheduler_accepts_each_pod_on_its_planned_node() -> Result {
    let mut faults = Vec::new();
    for seeds in seeds(DEFAULT_SEEDS).chunks(PINNED_BATCH) {
        let builder = Cluster::builder().timeout(Duration::from_secs(180));
        let cluster = builder.start().await?;
        let cases = cases(&cluster, "pinned", seeds).await?;
        let checks = cases.iter().map(|case| is_accepted(&cluster, case));
        faults.extend(try_join_all(checks).await?.concat());
    }
    assert!(faults.is_empty(), "{faults:#?}");
    Ok(())
}

#[tokio::test]
async fn the_real_scheduler_agrees_with_the_plan() -> Result {
    let mut faults = Vec::new();
    for seeds in seeds(DEFAULT_SEEDS).chunks(LIVE_BATCH) {
        let env = TestEnv::start().await?;
        faults.extend(settle(&env, &cases(&env, "live", seeds).await?).await?);
    }
    assert!(faults.is_empty(), "{faults:#?}");
    Ok(())
}

/// Otherwise the live test could not hold a case against its own plan.
#[test]
fn a_plan_does_not_depend_on_the_pods_of_other_pools() {
    let unplaced = |plan: &Value, case: &Case| {
        let entries = plan["unplaced"].as_array().unwrap().iter();
        let pods = entries.map(|entry| entry["pod"].as_str().unwrap());
        let prefix = format!("{}/", case.name);
        pods.filter(|pod| pod.starts_with(&prefix)).count()
    };
    let mut faults = Vec::new();
    for seeds in seeds("41,45,47,150,154").chunks(LIVE_BATCH) {
        let case = |seed: &u64| Case::new(*seed, format!("live-{seed}"));
        let cases = Vec::from_iter(seeds.iter().map(case));
        let texts = Vec::from_iter(cases.iter().map(Case::text));
        let together = crate::plan(&texts.join("\n---\n")).json();
        for case in &cases {
            let alone = unplaced(&crate::plan(&case.text()).json(), case);
            let beside = unplaced(&together, case);
            if alone != beside {
                faults.push(format!("{}: {alone} unplaced, or {beside}", case.name));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

async fn cases(cluster: &Cluster, role: &str, seeds: &[u64]) -> Result<Vec<Case>> {
    let version = cluster.version().await?;
    let case = |seed: &u64| Case::new(*seed, format!("{role}-{seed}")).on(version);
    Ok(seeds.iter().map(case).collect())
}

async fn apply_all(env: &Cluster, objects: &[Value]) -> Result {
    env.apply(&json!(objects).to_string()).await
}

/// What kube-scheduler says of each pod that is not bound.
fn verdicts<'p>(pods: impl IntoIterator<Item = &'p Pod>) -> Vec<String> {
    let verdict = |pod: &Pod| {
        let message = pod
            .status
            .as_ref()
            .and_then(|status| status.conditions.as_ref()?.first()?.message.clone());
        format!(
            "{}/{}: {:.400}",
            pod.namespace().unwrap(),
            pod.name_any(),
            message.unwrap_or_default()
        )
    };
    pods.into_iter()
        .filter(|pod| node_of(pod).is_none())
        .map(verdict)
        .collect()
}

/// Makes the nodes of the offline plan, and lets each pod go only to its own, by a taint that all
/// others have. Node affinity would not do, since it changes which nodes a spread counts.
async fn is_accepted(env: &Cluster, case: &Case) -> Result<Vec<String>> {
    let plan = crate::plan(&case.text()).json();
    let mut setting = case.setting.clone();
    setting.retain(|object| object["kind"] != "SimulatedNodeClass");
    apply_all(env, &setting).await?;
    let mut nodes = Vec::new();
    let mut pods = Vec::new();
    let mut daemons = 0;
    for (index, planned) in plan["nodes"].as_array().unwrap().iter().enumerate() {
        let text = |field: &str| planned[field].as_str().unwrap();
        let name = format!("{}-{index}", case.name);
        let catalog = Table::built_in().catalog(&[text("zone").into()]);
        let kind = catalog.get(text("instanceType")).unwrap();
        let offering = kind
            .offerings
            .iter()
            .find(|offering| offering.capacity_type == text("capacityType"))
            .unwrap();
        let template = &case
            .pools
            .iter()
            .find(|pool| pool["metadata"]["name"] == text("pool"))
            .unwrap()["spec"]["template"];
        let own: BTreeMap<String, String> =
            serde_json::from_value(template["metadata"]["labels"].clone()).unwrap();

        let node = NodeSpec::new(&name).taint("only", &name, "NoSchedule");
        let node = node.volume_limit(kind.attach_slots["ebs.csi.aws.com"] as u16);
        let node = kind
            .node_labels(offering)
            .into_iter()
            .chain(own)
            .fold(node, |node, (key, value)| node.label(key, value));
        let node = kind
            .allocatable
            .quantities()
            .fold(node, |node, (name, amount)| {
                node.resource(name, amount.to_string())
            });
        let taints = template["spec"]["taints"].as_array().unwrap().iter();
        nodes.push(taints.fold(node, |node, taint| {
            node.taint("dedicated", "", taint["effect"].as_str().unwrap())
        }));
        daemons += usize::from(case.has_daemon && kind.labels["kubernetes.io/arch"] == "amd64");

        for key in planned["pods"].as_array().unwrap() {
            let (_, pod) = key.as_str().unwrap().split_once('/').unwrap();
            let mut pod = case
                .pods
                .iter()
                .find(|candidate| candidate["metadata"]["name"] == pod)
                .unwrap()
                .clone();
            let mut tolerations = pod["spec"]["tolerations"]
                .as_array()
                .cloned()
                .unwrap_or_default();
            tolerations.push(json!({"key": "only", "value": name}));
            pod["spec"]["tolerations"] = tolerations.into();
            pods.push(pod);
        }
    }
    try_join_all(nodes.into_iter().map(|node| env.add_node(node))).await?;
    let api = env.api::<Pod>(&case.name);
    let landed =
        |pods: &[Pod]| pods.len() == daemons && pods.iter().all(|pod| node_of(pod).is_some());
    env.wait_for_list(&api, "daemon", "the daemons", landed)
        .await?;
    if !pods.is_empty() {
        apply_all(env, &pods).await?;
    }
    let patient = env.with_timeout(Duration::from_secs(120));
    let _ = patient
        .wait_for_list(&api, "app", "all to be bound", |pods| {
            verdicts(pods).is_empty()
        })
        .await;
    Ok(verdicts(&api.list(&Default::default()).await?))
}

/// Lets the operator serve the cases, and returns what is wrong with the cluster that it settles
/// at.
async fn settle(env: &TestEnv, cases: &[Case]) -> Result<Vec<String>> {
    // The pods come last, and the pools open together, so that the operator is given what `plan` is
    // given.
    for case in cases {
        let classes = |wanted| {
            case.setting
                .iter()
                .filter(move |object| (object["kind"] == "SimulatedNodeClass") == wanted)
                .cloned()
        };
        apply_all(
            env,
            &classes(false)
                .chain(case.pools.clone())
                .chain(case.pods.clone())
                .collect::<Vec<_>>(),
        )
        .await?;
        let tried = |pods: &[Pod]| {
            pods.iter().all(|pod| {
                pod.status
                    .as_ref()
                    .is_some_and(|status| status.conditions.is_some())
            })
        };
        env.wait_for_list(
            &env.api::<Pod>(&case.name),
            "app",
            "a verdict on each pod",
            tried,
        )
        .await?;
        apply_all(env, &classes(true).collect::<Vec<_>>()).await?;
    }
    let waiting = async || -> Result<Vec<String>> {
        env.wait_quiet(OPERATOR, Duration::from_secs(3)).await?;
        let plan = env.cli(&["plan", "-o", "json"]).json();
        let hopeless: BTreeSet<_> = plan["unplaced"]
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["pod"].as_str().unwrap())
            .collect();
        let pods = env.all::<Pod>().list(&Default::default()).await?;
        let key = |pod: &Pod| format!("{}/{}", pod.namespace().unwrap(), pod.name_any());
        Ok(verdicts(pods.iter().filter(|pod| {
            key(pod).starts_with("live-") && !hopeless.contains(&*key(pod))
        })))
    };
    let deadline = std::time::Instant::now() + Duration::from_secs(90);
    let mut faults = waiting().await?;
    while !faults.is_empty() && std::time::Instant::now() < deadline {
        faults = waiting().await?;
    }

    let catalog = Table::built_in().catalog(&["any".into()]);
    let nodes = env.all::<Node>().list(&Default::default()).await?;
    for case in cases {
        let plan = crate::plan(&case.text()).json();
        let pods = env.api::<Pod>(&case.name).list(&Default::default()).await?;
        let used: Vec<_> = pods
            .iter()
            .filter(|pod| pod.labels().contains_key("app"))
            .filter_map(node_of)
            .collect();
        let own: Vec<_> = nodes
            .iter()
            .filter(|node| node.labels().get("case") == Some(&case.name))
            .collect();
        let empty = own.iter().filter(|node| !used.contains(&&*node.name_any()));
        let before = faults.len();
        for node in empty {
            faults.push(format!("{} was launched in vain", node.name_any()));
        }

        let price = |node: &&Node| {
            let kind = catalog.get(&node.labels()[TYPE]).unwrap();
            let capacity_type = &node.labels()["karpenter.sh/capacity-type"];
            let mut offerings = kind.offerings.iter();
            let offering = offerings.find(|offering| offering.capacity_type == *capacity_type);
            kind.price(offering.unwrap(), 0).usd()
        };
        let (paid, planned): (f64, _) =
            (own.iter().map(price).sum(), plan["price"].as_f64().unwrap());
        let placeable = case.pods.len() - plan["unplaced"].as_array().unwrap().len();
        let summary = format!(
            "{}: {} of {placeable} pods on {} nodes, at {paid:.4} for {planned:.4}",
            case.name,
            used.len(),
            own.len()
        );
        println!("{summary}");
        if used.len() < placeable || (case.is_plain && paid > planned * 1.05) {
            faults.push(summary);
        }
        for node in own.iter().filter(|_| faults.len() > before) {
            let claim = env.claims.get(&node.name_any()).await?;
            let got: Vec<_> = pods
                .iter()
                .filter(|pod| node_of(pod) == Some(&node.name_any()))
                .map(|pod| pod.name_any())
                .collect();
            let created = claim.creation_timestamp().unwrap().0;
            let opened = &condition(&claim, "Initialized")["lastTransitionTime"];
            let planned = &claim.annotations()["seaworthy.dev/planned-pods"];
            println!(
                "  {} ({}, {}, {created} to {opened}) was for {planned} and got {got:?}",
                node.name_any(),
                node.labels()[TYPE],
                node.labels()[ZONE]
            );
        }
        if faults.len() > before {
            println!("  FAULTS {:?}\n  {}", &faults[before..], case.text());
        }
    }
    Ok(faults)
}
