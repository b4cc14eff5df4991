//! A fleet of 20 nodes goes from Karpenter's own controllers to ours, back, and to ours again.

use seaworthy::k8s_openapi::api::coordination::v1::Lease;
use seaworthy::kube::api::Patch;
use tokio::process::Child;

use super::*;

const NODES: usize = 20;
/// A node has room for one large pod and one small one, or for three small ones.
const LARGE: &str = "1200m";
const SMALL: &str = "500m";
/// Karpenter collects instances without a claim each 10 s, once they are 30 s old.
const SETTLING: Duration = Duration::from_secs(45);
const CLASS_HASH: &str = "karpenter.k8s.aws/ec2nodeclass-hash";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it needs Go: cargo xtask interop"]
async fn twenty_nodes_go_from_karpenter_and_back_untouched() -> Result {
    let fleet = Fleet::new(TestEnv::under_karpenters_definitions().await?).await?;
    fleet.with_kubelets(story(&fleet)).await
}

async fn story(fleet: &Fleet) -> Result {
    let cluster = &fleet.env.cluster;
    let karpenter = Karpenter::start(fleet).await?;
    fleet
        .env
        .set_class("a", json!({"tags": {"team": "a"}}))
        .await?;
    // The first node is of an earlier template.
    let mut earlier = pool("a", "a");
    earlier["spec"]["template"]["metadata"]["annotations"] = json!({"earlier": "yes"});
    cluster.apply_object(&earlier).await?;
    fleet.scale("large", 1, LARGE).await?;
    cluster.apply_object(&pool("a", "a")).await?;
    let has_drifted =
        |claims: &[DynamicObject]| condition(&claims[0], "Drifted")["status"] == "True";
    cluster
        .wait_for_list(&fleet.claims, "", "to drift", has_drifted)
        .await?;
    fleet.scale("large", NODES, LARGE).await?;
    fleet.scale("small", NODES, SMALL).await?;
    wait_stamped(fleet, NODES).await?;
    let drifts = fleet.drifts().await?;
    assert_eq!(Vec::from_iter(drifts.values()), ["NodePoolDrifted"]);
    let before = fleet.snapshot().await?;
    println!("Karpenter has launched {NODES} nodes");

    fleet.install().await?;
    fleet.wait_for_standby("Karpenter runs").await?;
    let dry_run = fleet.run(&["takeover", "--dry-run"]).await?;
    println!("{}", dry_run.text);
    dry_run.expect(0, &["refused: none", "denied: none", "would adopt 20"]);
    fleet
        .run(&["takeover"])
        .await?
        .expect(1, &["holds the Lease"]);
    karpenter.stop().await;
    assert_eq!(fleet.writes_to_the_fleet().await?, [""; 0]);
    assert_eq!(fleet.calls("ReceiveMessage"), 0);

    let kills = fleet.sweep_takeover(stride(5)).await?;
    assert_eq!(fleet.wait_reconciled().await?, drifts);
    tokio::time::sleep(SETTLING).await;
    assert_eq!(fleet.snapshot().await?, before);
    println!("The takeover was killed {kills} times, and has changed no node or pod");

    work_on_adopted_nodes(fleet, &drifts).await?;
    let drifts = fleet.wait_reconciled().await?;
    let before = fleet.snapshot().await?;
    finish(fleet.command(&["uninstall"])).await.expect(0, &[]);
    let karpenter = Karpenter::start(fleet).await?;
    wait_stamped(fleet, NODES).await?;
    tokio::time::sleep(SETTLING).await;
    assert_eq!(fleet.drifts().await?, drifts);
    assert_eq!(fleet.snapshot().await?, before);
    println!("Karpenter has {NODES} nodes back, and has changed no node or pod");

    karpenter_works_on_our_nodes(fleet).await?;
    let before = fleet.snapshot().await?;
    fleet.install().await?;
    fleet.wait_for_standby("has run since the takeover").await?;
    karpenter.stop().await;
    fleet
        .run(&["takeover"])
        .await?
        .expect(0, &["Adopted 1 NodeClaim."]);
    let drifts = fleet.wait_reconciled().await?;
    assert_eq!(
        drifts.len(),
        NODES - 1,
        "all but the replacement stay drifted"
    );
    assert_eq!(fleet.snapshot().await?, before);
    println!("A second takeover has changed no node or pod");
    Ok(())
}

async fn work_on_adopted_nodes(fleet: &Fleet, drifts: &BTreeMap<String, String>) -> Result {
    let cluster = &fleet.env.cluster;
    let adopted = fleet.running_instances().await;
    let nodes = fleet.scale("large", NODES + 2, LARGE).await?;
    assert_eq!(
        nodes.iter().filter(|node| !adopted.contains(*node)).count(),
        2
    );
    println!("A scale-up has launched 2 nodes");

    let claims = fleet.claims.list(&Default::default()).await?;
    let undrifted = claims
        .iter()
        .filter(|claim| !drifts.contains_key(&claim.name_any()));
    let mut targets = undrifted
        .filter_map(instance_id)
        .filter(|id| adopted.contains(id));
    let interrupted = targets.next().unwrap();
    fleet.send_spot_warning(&interrupted).await;
    fleet.wait_removed(&interrupted).await?;
    fleet.scale("large", NODES + 2, LARGE).await?;
    fleet.scale("small", NODES, SMALL).await?;
    println!("A spot warning has drained and terminated an adopted node");

    // The ReplicaSet would take its newest pods first, which are on our own nodes.
    let pods = cluster.api::<Pod>("default");
    let cost = json!({"controller.kubernetes.io/pod-deletion-cost": "1"});
    let keep = Patch::Merge(json!({"metadata": {"annotations": cost}}));
    for pod in pods.list(&Default::default()).await? {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
        if node.is_some_and(|node| !adopted.contains(node)) {
            pods.patch(&pod.name_any(), &Default::default(), &keep)
                .await?;
        }
    }
    // To move their pods would save as much.
    let before = fleet.running_instances().await;
    let protected = json!({"karpenter.sh/do-not-disrupt": "true"});
    let protect = Patch::Merge(json!({"metadata": {"annotations": protected}}));
    for own in &before - &adopted {
        let nodes = cluster.all::<Node>();
        nodes.patch(&own, &Default::default(), &protect).await?;
    }
    cluster.wait_quiet(NAME, Duration::from_secs(3)).await?;
    fleet.scale("large", NODES, LARGE).await?;
    let mut consolidating = pool("a", "a");
    consolidating["spec"]["disruption"]["consolidateAfter"] = json!("0s");
    cluster.apply_object(&consolidating).await?;
    let is_settled = |claims: &[DynamicObject]| claims.len() == NODES;
    cluster
        .wait_for_list(&fleet.claims, "", "to settle", is_settled)
        .await?;
    fleet.scale("small", NODES, SMALL).await?;
    let removed = &before - &fleet.running_instances().await;
    assert_eq!((removed.len(), removed.is_subset(&adopted)), (2, true));
    println!("A consolidation has removed 2 adopted nodes");
    Ok(())
}

/// A change of the class drifts every node, ours too, and a spot warning removes one of ours.
async fn karpenter_works_on_our_nodes(fleet: &Fleet) -> Result {
    let cluster = &fleet.env.cluster;
    cluster.apply_object(&pool("a", "a")).await?;
    fleet
        .env
        .set_class("a", json!({"tags": {"team": "b"}}))
        .await?;
    let has_drifted = |claim: &DynamicObject| condition(claim, "Drifted")["status"] == "True";
    let all_drifted = |claims: &[DynamicObject]| claims.iter().all(has_drifted);
    let claims = cluster
        .wait_for_list(&fleet.claims, "", "to drift", all_drifted)
        .await?;
    let is_ours =
        |claim: &&DynamicObject| !claim.annotations().contains_key("seaworthy.dev/adopted-at");
    let ours = instance_id(claims.iter().find(is_ours).unwrap()).unwrap();
    fleet.send_spot_warning(&ours).await;
    fleet.wait_removed(&ours).await?;
    fleet.scale("large", NODES, LARGE).await?;
    fleet.scale("small", NODES, SMALL).await?;
    wait_stamped(fleet, NODES).await
}

/// Waits until Karpenter has given each claim its digests, and holds all to be Ready.
async fn wait_stamped(fleet: &Fleet, count: usize) -> Result {
    let cluster = &fleet.env.cluster;
    let is_stamped = |claim: &DynamicObject| {
        let keys = [
            "karpenter.sh/nodepool-hash",
            CLASS_HASH,
            "karpenter.k8s.aws/tagged",
        ];
        keys.iter()
            .all(|key| claim.annotations().contains_key(*key))
            && condition(claim, "Ready")["status"] == "True"
    };
    let all_stamped =
        |claims: &[DynamicObject]| claims.len() == count && claims.iter().all(is_stamped);
    cluster
        .wait_for_list(&fleet.claims, "", "Karpenter's digests", all_stamped)
        .await?;
    cluster
        .wait_for_condition(&fleet.pools, "a", "Ready", "True")
        .await
        .map(drop)
}

/// The program of `xtask/baselines/karpenter/aws`. Its log is in the cluster's folder.
struct Karpenter(Child);

impl Karpenter {
    async fn start(fleet: &Fleet) -> Result<Self> {
        let TestEnv {
            cluster,
            moto,
            settings,
            ..
        } = &fleet.env;
        let program =
            std::env::var("SEAWORTHY_KARPENTER").expect("SEAWORTHY_KARPENTER names the baseline");
        let log = std::fs::File::options()
            .create(true)
            .append(true)
            .open(cluster.dir().join("karpenter.log"))
            .unwrap();
        let mut command = Command::new(program);
        command.env_clear().envs(settings).envs([
            ("AWS_ENDPOINT_URL", &*fleet.direct.url),
            ("AWS_ACCESS_KEY_ID", &moto.admin_key.0),
            ("AWS_SECRET_ACCESS_KEY", &moto.admin_key.1),
            ("LEADER_ELECTION_NAMESPACE", "kube-system"),
        ]);
        command.env("KUBECONFIG", cluster.kubeconfig());
        command.stdout(log.try_clone().unwrap()).stderr(log);
        let karpenter = Self(command.kill_on_drop(true).spawn().unwrap());
        let is_held = |lease: &Lease| {
            json!(lease.spec)["holderIdentity"]
                .as_str()
                .is_some_and(|holder| !holder.is_empty())
        };
        let leases = cluster.api::<Lease>("kube-system");
        cluster
            .wait_for(&leases, "karpenter-leader-election", "to be held", is_held)
            .await?;
        Ok(karpenter)
    }

    /// As a kubelet stops it.
    async fn stop(mut self) {
        let id = self.0.id().expect("Karpenter has ended by itself");
        let sent = Command::new("kill").arg(id.to_string()).status().await;
        assert!(sent.unwrap().success());
        self.0.wait().await.unwrap();
    }
}
