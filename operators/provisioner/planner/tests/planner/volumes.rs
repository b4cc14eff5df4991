//! Volume topology and attach slots.

use super::*;

const EBS: &str = "ebs.csi.aws.com";

fn mounting(claim: &str) -> Value {
    json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]})
}

fn ephemeral() -> Value {
    json!({"volumes": [{"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}]})
}

/// With a default class that makes volumes in zone b, and a claim `old` whose volume is in zone c.
fn storage() -> Fixture {
    let mut fixture = Fixture::new();
    fixture.classes.push(from(json!({
        "metadata": {"name": "late", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
        "provisioner": EBS,
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowedTopologies": [{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}],
    })));
    fixture.classes.push(from(
        json!({"metadata": {"name": "early"}, "provisioner": EBS}),
    ));
    let terms = json!([{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["c"]}]}]);
    let spec =
        json!({"csi": {"driver": EBS}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}});
    fixture
        .volumes
        .push(from(json!({"metadata": {"name": "disk"}, "spec": spec})));
    fixture.claims.push(from(
        json!({"metadata": {"name": "old"}, "spec": {"volumeName": "disk"}}),
    ));
    fixture
}

#[test]
fn a_pod_goes_where_its_volume_is_or_can_be_made() {
    let mut fixture = storage();
    fixture
        .pods("bound", 1, "1", mounting("old"))
        .pods("fresh", 1, "1", ephemeral());
    fixture.check(&["m5.large c: bound", "m5.large b: fresh"]);
    fixture.pools[0].labels.insert(ZONE.into(), "b".into());
    fixture
        .check_reason("NodePool main: a volume of the pod requires topology.kubernetes.io/zone=c");
}

#[test]
fn a_claim_that_cannot_be_used_is_named() {
    for (metadata, spec, problem) in [
        (json!({"name": "other"}), json!({}), "does not exist"),
        (
            json!({"name": "data", "deletionTimestamp": "2026-01-01T00:00:00Z"}),
            json!({}),
            "is being deleted",
        ),
        (
            json!({"name": "data"}),
            json!({"storageClassName": "early"}),
            "is not bound",
        ),
        (
            json!({"name": "data"}),
            json!({"storageClassName": "none"}),
            "names StorageClass none",
        ),
        (
            json!({"name": "data"}),
            json!({"volumeName": "none"}),
            "is bound to PersistentVolume none",
        ),
        (
            json!({"name": "data"}),
            json!({"accessModes": ["ReadWriteOncePod"]}),
            "is ReadWriteOncePod",
        ),
    ] {
        let mut fixture = storage();
        fixture
            .claims
            .push(from(json!({"metadata": metadata, "spec": spec})));
        let reason = fixture
            .pods("web", 2, "1", mounting("data"))
            .plan()
            .unplaced[0]
            .refusals[0]
            .to_string();
        assert!(
            reason.starts_with(&format!("PersistentVolumeClaim data {problem}")),
            "{reason}"
        );
    }
}

#[test]
fn attach_slots_are_packed_like_any_resource() {
    let mut fixture = storage();
    let plan = fixture.pods("web", 49, "0", ephemeral()).plan();
    assert!(plan.new_nodes.len() == 3 && plan.new_nodes.iter().all(|node| node.pods.len() <= 24));
}

#[test]
fn a_nodes_slots_are_the_union_of_its_pods_volumes_and_its_attachments() {
    let mut fixture = storage();
    fixture
        .node("old", "c", "8")
        .attach_slots
        .insert(EBS.into(), 25);
    let drivers = json!([{"name": EBS, "allocatable": {"count": 1}}]);
    fixture.csi_nodes.push(from(
        json!({"metadata": {"name": "old"}, "spec": {"drivers": drivers}}),
    ));
    let attachment = |volume: &str| {
        from(
            json!({"spec": {"attacher": EBS, "nodeName": "old", "source": {"persistentVolumeName": volume}}}),
        )
    };
    fixture.attachments = vec![attachment("disk")];
    fixture
        .pods("web", 2, "1", mounting("old"))
        .check(&["old: web×2"]);
    fixture.attachments = vec![attachment("lingering")];
    fixture.check(&["m5.xlarge c: web×2"]);
}

#[test]
fn pods_that_share_a_volume_yet_to_be_made_share_a_zone() {
    let mut fixture = Fixture::new();
    let class = json!({"metadata": {"name": "late"}, "provisioner": EBS, "volumeBindingMode": "WaitForFirstConsumer"});
    fixture.classes.push(from(class));
    fixture.claims.push(from(
        json!({"metadata": {"name": "data"}, "spec": {"storageClassName": "late"}}),
    ));
    fixture.pods(
        "free",
        1,
        "100m",
        with(mounting("data"), "priority", json!(1)),
    );
    fixture.pods(
        "tied",
        1,
        "100m",
        with(mounting("data"), "nodeSelector", json!({ZONE: "c"})),
    );
    fixture.check(&["m5.large c: free tied"]);
}

#[test]
fn only_pods_that_never_started_are_over_the_attach_limit() {
    let mut fixture = storage();
    let drivers = json!([{"name": EBS, "allocatable": {"count": 2}}]);
    fixture.csi_nodes.push(from(
        json!({"metadata": {"name": "old"}, "spec": {"drivers": drivers}}),
    ));
    fixture
        .pods("web", 4, "0", with(ephemeral(), "nodeName", json!("old")))
        .pods("plain", 1, "0", json!({"nodeName": "old"}));
    let mut over_limit = |started: &[usize]| {
        for &pod in started.iter() {
            fixture.pods[pod].started = true;
        }
        seaworthy_planner::pods_over_attach_limit(&fixture.snapshot())
            .iter()
            .map(|pod| pod.name.clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(over_limit(&[3]), ["web-1", "web-2"]);
    assert_eq!(over_limit(&[1, 2]), ["web-0"]);
}

/// As [`storage`], with the claim `old` in this access mode.
fn shared(mode: &str) -> Fixture {
    let mut fixture = storage();
    let spec = json!({"volumeName": "disk", "accessModes": [mode]});
    fixture.claims = vec![from(json!({"metadata": {"name": "old"}, "spec": spec}))];
    fixture
}

#[test]
fn pods_that_share_a_read_write_once_claim_get_one_node() {
    let mut fixture = shared("ReadWriteMany");
    fixture.pods("cms", 4, "1100m", mounting("old"));
    fixture.check(&["m5.large c: cms", "m5.xlarge c: cms×3"]);

    let mut fixture = shared("ReadWriteOnce");
    fixture.pods("cms", 4, "1100m", mounting("old"));
    fixture.check(&["m5.2xlarge c: cms×4"]);
    fixture.node("tight", "c", "2");
    fixture.check(&["m5.2xlarge c: cms×4"]);
    fixture.node("wide", "c", "5");
    fixture.check(&["wide: cms×4"]);
}

#[test]
fn the_node_of_a_shared_claim_suits_all_its_pods() {
    let apart = json!({"weight": 1, "podAffinityTerm": term("cms", HOSTNAME)});
    let apart = json!({"podAntiAffinity": {PREFERRED: [apart]}});
    let large = json!({INSTANCE_TYPE: "m5.2xlarge"});
    let urgent = with(mounting("old"), "priority", json!(1));
    let mut fixture = shared("ReadWriteOnce");
    fixture
        .pods("cms", 40, "10m", with(urgent, "affinity", apart))
        .pods("job", 1, "1", with(mounting("old"), "nodeSelector", large))
        .node("other", "c", "8");
    fixture.check(&["m5.2xlarge c: cms×40 job"]);
}

#[test]
fn a_pod_joins_the_node_that_has_its_claim_or_gets_none() {
    let mut fixture = shared("ReadWriteOnce");
    fixture.node("empty", "c", "8");
    fixture
        .pods("first", 1, "1", mounting("old"))
        .launched("holder", "m5.xlarge", "c")
        .pods("more", 3, "1", mounting("old"));
    fixture.check(&["holder: more×2", "VolumeUnusable: more"]);
    fixture.pods[0].terminating = true;
    fixture.check(&["empty: more×3"]);
}

#[test]
fn a_claim_that_is_in_use_on_two_nodes_ties_no_pod() {
    let mut fixture = shared("ReadWriteOnce");
    for node in ["x", "y"] {
        fixture
            .pods(node, 1, "1", mounting("old"))
            .launched(node, "m5.large", "c");
        fixture.pods.last_mut().unwrap().started = true;
    }
    fixture.pods("more", 1, "1", mounting("old"));
    fixture.check(&["m5.large c: more"]);
}

#[test]
fn pods_that_share_a_claim_move_together_and_only_to_their_one_possible_node() {
    let mut fixture = shared("ReadWriteOnce");
    fixture
        .pods("cms", 4, "1100m", mounting("old"))
        .launched("x", "m5.2xlarge", "c");
    fixture.check_move(1, &["x: NoSaving"]);
    fixture.pods.pop();
    fixture.check_move(1, &["-x", "+m5.xlarge c"]);
    // kube-scheduler could put one of them here.
    fixture.node("tight", "c", "2");
    fixture.check_move(1, &["x: SharedVolume"]);
    let change = seaworthy_planner::vacate(&fixture.snapshot(), &[&fixture.nodes[0]]).unwrap();
    assert!(change.placements.is_empty() && change.new_nodes[0].pods.len() == 3);
}

#[test]
fn a_full_node_is_vacated_with_the_pods_that_wait_for_its_claim() {
    // No type holds more than seven.
    for (waiting, instance_type, together) in [(2, "m5.xlarge", 3), (9, "m5.2xlarge", 7)] {
        let mut fixture = shared("ReadWriteOnce");
        fixture
            .pods("first", 1, "1", mounting("old"))
            .launched("x", "m5.large", "c")
            .pods("more", waiting, "1", mounting("old"));
        let change = seaworthy_planner::vacate(&fixture.snapshot(), &[&fixture.nodes[0]]).unwrap();
        let [node] = &change.new_nodes[..] else {
            panic!("{} nodes", change.new_nodes.len());
        };
        assert_eq!(node.instance_type.name, instance_type);
        assert_eq!(node.pods.len(), together);
        assert!(node.pods.iter().any(|pod| pod.name == "first-0"));
    }
}

#[test]
fn a_driver_can_keep_pods_off_the_nodes_that_lack_it() {
    let mut fixture = storage();
    fixture.node("bare", "c", "4");
    fixture.pods("db", 1, "1", mounting("old"));
    fixture.check(&["bare: db"]);

    let spec = json!({"preventPodSchedulingIfMissing": true});
    let driver = from(json!({"metadata": {"name": EBS}, "spec": spec}));
    fixture.csi_drivers.push(driver);
    fixture.check(&["m5.large c: db"]);

    let spec = json!({"drivers": [{"name": EBS}]});
    let csi_node = from(json!({"metadata": {"name": "bare"}, "spec": spec}));
    fixture.csi_nodes.push(csi_node);
    fixture.check(&["bare: db"]);
}
