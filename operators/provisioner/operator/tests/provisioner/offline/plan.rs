//! The answers of `plan` and `explain`.

use super::*;

#[test]
fn each_scenario_gets_its_nodes() {
    for (file, kind, terms, nodes, price) in [
        ("kafka.yaml", "t3.large", "spot", 5, 0.1774),
        ("kafka-v1alpha5.yaml", "t3.large", "spot", 3, 0.10644),
        ("volumes.yaml", "r6i.large", "on-demand", 7, 0.8974),
        ("headroom.yaml", "t3a.xlarge", "spot", 2, 0.19472),
    ] {
        let outcome = plan_files(&[file]);
        let plan = outcome.json();
        assert_eq!((outcome.code, &plan["price"]), (0, &json!(price)), "{file}");
        assert_eq!(
            each(&plan["nodes"], "instanceType"),
            vec![kind; nodes],
            "{file}"
        );
        assert_eq!(
            each(&plan["nodes"], "capacityType"),
            vec![terms; nodes],
            "{file}"
        );
        assert_eq!(
            plan["warnings"]
                .to_string()
                .contains("no instance type t3.4xlarge"),
            file.starts_with("kafka")
        );
    }
    let plan = plan_files(&["kafka-v1alpha5.yaml"]).json();
    assert_eq!(
        planned_pods(&plan),
        json!(["kafka/broker-2", "kafka/broker-3", "kafka/broker-4"])
    );
}

#[test]
fn every_hopeless_pod_has_each_pools_reason_nearest_first() {
    let outcome = plan_files(&["event-storm.yaml"]);
    let plan = outcome.json();
    let unplaced = plan["unplaced"].as_array().unwrap();
    assert_eq!(
        (outcome.code, &plan["nodes"], unplaced.len()),
        (1, &json!([]), 3000)
    );
    for pod in unplaced {
        let (job, _) = pod["pod"].as_str().unwrap().rsplit_once('-').unwrap();
        let nearest = match job.strip_prefix("event-storm/").unwrap() {
            "over-the-limit" => "LimitExceeded",
            "no-toleration" => "UntoleratedTaint",
            "no-such-zone" => "UnmetRequirement",
            _ => "InsufficientResources",
        };
        assert_eq!(
            (
                pod["reasons"].as_array().unwrap().len(),
                &pod["reasons"][0]["reason"]
            ),
            (20, &json!(nearest))
        );
    }

    let explained = run(
        &mut binary(&[
            "explain",
            "event-storm/over-the-limit-499",
            "-f",
            "event-storm.yaml",
        ]),
        "",
    );
    let first = "NodePool storm-20: LimitExceeded\n  Why: its cpu limit is 1, with 0 in use, and a node for the pod adds 2\n  \
                 Fix: raise the pool's cpu limit to at least 2";
    assert_eq!(explained.stdout.split("\n\n").nth(1), Some(first));
    assert_eq!(
        (explained.code, explained.stdout.matches("  Why: ").count()),
        (0, 20)
    );
    assert_eq!(
        run(&mut binary(&["explain", "a/b", "-f", "kafka.yaml"]), "").code,
        2
    );
}

#[test]
fn the_table_shows_nodes_fill_and_cost() {
    let outcome = run(&mut binary(&["plan", "-f", "kafka.yaml"]), "");
    let table = "POOL   TYPE      ZONE        CAPACITY  NODES  PODS  CPU  MEMORY  USD/H\n\
                 kafka  t3.large  us-east-2a  spot          5     5  26%     30%  0.1774\n\n\
                 5 new nodes for 5 pods, at 0.1774 USD an hour.\n\
                 Prices are the list prices of us-east-1; --catalog takes others.\n";
    assert_eq!(outcome.stdout, table);
    assert_eq!(
        outcome.stderr,
        "warning: NodePool kafka: the cloud has no instance type t3.4xlarge\n"
    );
}

#[test]
fn a_dump_counts_each_replica_once() {
    let outcome = plan_files(&["dump.yaml"]);
    let plan = outcome.json();
    assert_eq!(
        planned_pods(&plan),
        json!([
            "shop/db-1",
            "shop/report-0",
            "shop/web-0",
            "shop/web-6d4f-pending"
        ])
    );
    assert_eq!((outcome.code, &plan["warnings"]), (0, &json!([])));
    let db = plan["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .find(|node| node["pods"].to_string().contains("db-1"))
        .unwrap();
    assert_eq!(db["zone"], "eu-west-1b", "that is where its volume is");
}

#[test]
fn a_chart_is_read_as_admission_would_leave_it() {
    // 3 CPUs from the LimitRange and 1 of overhead are too much for an m5.xlarge, and one node is
    // allowed.
    let plan = plan_files(&["chart.yaml"]).json();
    assert_eq!(each(&plan["nodes"], "instanceType"), ["m5.2xlarge"]);
    assert_eq!(planned_pods(&plan), json!(["default/urgent-0"]));
    assert_eq!(each(&plan["unplaced"], "pod"), ["default/batch-0"]);
}

#[test]
fn a_file_as_people_save_it_gives_the_same_plan() {
    let clean = include_str!("../../fixtures/kafka.yaml");
    let saved =
        format!("\u{feff}---\n# nothing\n---\n{clean}---\n---\n{clean}").replace('\n', "\r\n");
    assert_eq!(plan(&saved).json(), plan(clean).json());
}

#[test]
fn a_catalog_replaces_the_built_in_one() {
    let catalog = tempfile::NamedTempFile::new().unwrap();
    let text = "\u{feff}Our prices\r\n\r\nUSD per hour;Name;Arch;vCPU;memory_mib;nvidia_gpus;enis;ipv4_per_eni;\
                ebs_attachments;attachment_limit\r\n0,5;t3.large;amd64;2;8192;0;3;12;27;shared\r\n;;;;;;;;;\r\n";
    std::fs::write(&catalog, text).unwrap();
    assert_eq!(
        plan_files(&["kafka.yaml", "--catalog", catalog.path().to_str().unwrap()]).json()["price"],
        1.011
    );

    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(&catalog, utf16).unwrap();
    let outcome = plan_files(&["kafka.yaml", "--catalog", catalog.path().to_str().unwrap()]);
    assert_eq!(outcome.json()["price"], 1.011);

    std::fs::write(&catalog, b"name\ncaf\xe9").unwrap();
    let outcome = plan_files(&["kafka.yaml", "--catalog", catalog.path().to_str().unwrap()]);
    assert!(
        outcome.code == 2 && outcome.stderr.contains("not valid UTF-8"),
        "{}",
        outcome.stderr
    );

    std::fs::write(&catalog, text.replace(";2;", ";two;")).unwrap();
    let outcome = plan_files(&["kafka.yaml", "--catalog", catalog.path().to_str().unwrap()]);
    let expected = format!(
        "error: {}: line 4: t3.large: vcpu: \"two\" is not a whole number",
        catalog.path().display()
    );
    assert!(
        outcome.code == 2 && outcome.stderr.starts_with(&expected),
        "{}",
        outcome.stderr
    );
}

#[test]
fn a_pod_that_cannot_be_modelled_is_told_so() {
    let outcome = plan(&with_deployment(
        "1",
        "containers: [{name: a}], resourceClaims: [{name: gpu}]",
    ));
    assert_eq!(
        (
            outcome.code,
            &outcome.json()["unplaced"][0]["reasons"][0]["reason"]
        ),
        (1, &json!("Unsupported"))
    );
}

#[test]
fn explain_takes_its_pod_before_or_after_the_files() {
    let explain = |arguments: &[&str]| run(&mut binary(&[&["explain"], arguments].concat()), "");
    let after = explain(&["-f", "kafka.yaml", "kafka/broker-0"]);
    assert!(
        after.code == 0 && after.stdout.contains("t3.large"),
        "{}{}",
        after.stdout,
        after.stderr
    );
    assert_eq!(
        explain(&["kafka/broker-0", "-f", "kafka.yaml"]).stdout,
        after.stdout
    );
    assert_eq!(explain(&["-f", "kafka.yaml"]).code, 2);
}

#[test]
fn a_gang_that_fits_only_in_part_gets_no_node() {
    let spec = "schedulingGroup: {podGroupName: web}, \
                containers: [{name: web, image: web, resources: {requests: {cpu: 3}}}]";
    let input =
        with_deployment("4", spec).replacen("\nspec:\n", "\nspec:\n  limits: {cpu: 8}\n", 1);
    let outcome = plan(&input);
    assert!(
        !outcome.stderr.contains("unknown field"),
        "{}",
        outcome.stderr
    );
    assert_eq!(outcome.json()["nodes"], json!([]));
    assert!(
        outcome.stdout.contains("GangIncomplete"),
        "{}",
        outcome.stdout
    );
}
