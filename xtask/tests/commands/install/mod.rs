//! The ways to install and remove the operators, as a user types them.

mod metrics;
mod network;
mod olm;
mod settings;
mod shell;

use anyhow::Result;
use seaworthy_testkit::k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use self::shell::Shell;

const OVERRIDE: &str = "seaworthy-override";
const PROVISIONER: &str = "seaworthy-provisioner";
const HOME: &str = "seaworthy-system";
const PRIORITY: i32 = 1_000_000_000;
/// The override, its two webhook replicas, the provisioner and its cloud.
const ALL_PODS: usize = 5;
/// What no install or removal may touch.
const KEPT: &str =
    "namespaces,crds,nodes,nodepools,nodeclaims,simulatedinstances,clusterresourceoverrides";
const RESOURCE: &str = "{apiVersion: operator.autoscaling.openshift.io/v1, kind: ClusterResourceOverride, \
    metadata: {name: cluster}, spec: {podResourceOverride: {spec: {memoryRequestToLimitPercent: 50}}}}";

fn install(operator: &str) -> String {
    format!("{operator} manifests | kubectl apply -f -")
}

async fn apply_resource(shell: &Shell) -> Result<()> {
    shell
        .run("kubectl wait crds --all --for condition=Established")
        .await?;
    shell.apply(RESOURCE).await?;
    shell.wait_for_override().await
}

/// Whatever there is of an operator, but its definitions.
async fn remains(shell: &Shell, operator: &str) -> Result<Vec<String>> {
    remains_in(shell, HOME, operator).await
}

async fn remains_in(shell: &Shell, namespace: &str, operator: &str) -> Result<Vec<String>> {
    let kinds = "deployments,pods,services,secrets,pdb,leases,serviceaccounts,roles,rolebindings,clusterroles,\
        clusterrolebindings,priorityclasses,mutatingwebhookconfigurations,validatingadmissionpolicies,\
        validatingadmissionpolicybindings,networkpolicies,configmaps";
    let all = shell
        .run(&format!("kubectl -n {namespace} get {kinds} -o name"))
        .await?;
    let word = operator.trim_start_matches("seaworthy-");
    let is_of_it = |line: &&str| line.contains(word) && !line.contains("/system:");
    Ok(all.lines().filter(is_of_it).map(str::to_owned).collect())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_operators_and_the_nodes_outlast_a_burst_and_every_way_of_removal() -> Result<()> {
    let shell = Shell::start(2).await?;
    shell.run(&install(OVERRIDE)).await?;
    shell
        .run(&format!("kubectl apply -k manifests/{PROVISIONER}"))
        .await?;
    apply_resource(&shell).await?;
    a_burst_of_important_pods_preempts_none_of_ours(&shell).await?;
    let kept = shell.identities(KEPT).await?;
    deleting_the_manifests_takes_no_definition_and_no_namespace(&shell, &kept).await?;
    uninstalling_the_override_leaves_the_provisioner_and_refuses_no_pod(&shell, &kept).await?;
    uninstalling_the_provisioner_leaves_the_override_and_the_nodes(&shell, &kept).await?;
    no_install_finishes_the_deletion_of_a_definition(&shell).await
}

async fn a_burst_of_important_pods_preempts_none_of_ours(shell: &Shell) -> Result<()> {
    shell.wait_for_pods(ALL_PODS, PRIORITY).await?;
    network::assert_every_pod_is_reachable(shell, HOME).await?;
    let ours = shell.identities("pods").await?;
    shell.apply(include_str!("burst.yaml")).await?;
    let runs = |pod: &Pod| json!(pod)["status"]["phase"] == "Running";
    let all_run = |pods: &[Pod]| pods.len() == 16 && pods.iter().all(runs);
    shell
        .wait_for_list(&shell.api("default"), "app=busy", "to run", all_run)
        .await?;
    // From here on a node that goes is a fault, and no consolidation.
    let no_disruption = r#"{"spec": {"disruption": {"budgets": [{"nodes": "0"}]}}}"#;
    shell
        .run(&format!(
            "kubectl patch nodepool default --type merge -p '{no_disruption}'"
        ))
        .await?;
    shell
        .run("kubectl wait nodeclaims --all --for condition=Ready --timeout 2m")
        .await?;
    assert_eq!(shell.identities("pods").await?, ours);
    assert!(shell.is_overriding().await?);
    Ok(())
}

async fn deleting_the_manifests_takes_no_definition_and_no_namespace(
    shell: &Shell,
    kept: &str,
) -> Result<()> {
    for operator in [PROVISIONER, OVERRIDE] {
        // The second attempt finds the policy itself deleted.
        for line in [
            format!("{operator} manifests | kubectl delete -f -"),
            format!("kubectl delete -k manifests/{operator}"),
        ] {
            let refusal = shell.refusal(&line).await;
            assert!(
                refusal.contains(&format!("`{operator} uninstall`")),
                "{refusal}"
            );
            assert_eq!(shell.identities(KEPT).await?, kept, "{line}");
        }
    }
    // The webhook has all that it needs to start again.
    shell.wait_for_pods(2, PRIORITY).await?;
    network::assert_every_pod_is_reachable(shell, HOME).await?;
    shell
        .run(&format!("kubectl -n {HOME} delete pods --all"))
        .await?;
    shell.wait_for_pods(2, PRIORITY).await?;

    shell
        .run(&format!("{}; {}", install(PROVISIONER), install(OVERRIDE)))
        .await?;
    shell.wait_for_pods(ALL_PODS, PRIORITY).await?;
    assert!(shell.is_overriding().await?);
    assert_eq!(shell.identities(KEPT).await?, kept);
    Ok(())
}

async fn uninstalling_the_override_leaves_the_provisioner_and_refuses_no_pod(
    shell: &Shell,
    kept: &str,
) -> Result<()> {
    let provisioner = remains(shell, PROVISIONER).await?;
    let refusal = shell.refusal("seaworthy-override uninstall -n shop").await;
    assert!(
        refusal.contains("it is installed in seaworthy-system, and not in shop"),
        "{refusal}"
    );

    // As after a run that was interrupted.
    shell
        .run(&format!("kubectl -n {HOME} delete deployment {OVERRIDE}"))
        .await?;
    shell
        .run_refusing_no_pod("seaworthy-override uninstall")
        .await?;
    assert_eq!(remains(shell, OVERRIDE).await?, [""; 0]);
    assert!(
        !shell
            .run("seaworthy-override uninstall")
            .await?
            .contains("Deleted")
    );
    assert_eq!(remains(shell, PROVISIONER).await?, provisioner);
    assert_eq!(shell.identities(KEPT).await?, kept);
    assert_eq!(
        shell
            .run("kubectl get cro cluster -o jsonpath={.metadata.finalizers}")
            .await?,
        ""
    );

    shell.run_refusing_no_pod(&install(OVERRIDE)).await?;
    shell.wait_for_override().await?;
    shell.wait_for_pods(ALL_PODS, PRIORITY).await
}

async fn uninstalling_the_provisioner_leaves_the_override_and_the_nodes(
    shell: &Shell,
    kept: &str,
) -> Result<()> {
    let other = remains(shell, OVERRIDE).await?;
    let report = shell
        .run_refusing_no_pod("seaworthy-provisioner uninstall")
        .await?;
    assert!(
        report.contains("The finalizer karpenter.sh/termination stays"),
        "{report}"
    );
    assert_eq!(remains(shell, PROVISIONER).await?, [""; 0]);
    assert_eq!(remains(shell, OVERRIDE).await?, other);

    shell.run(&install(PROVISIONER)).await?;
    shell.wait_for_pods(ALL_PODS, PRIORITY).await?;
    // A report on the changed pool shows that the provisioner is at work again.
    shell
        .run(r#"kubectl patch nodepool default --type merge -p '{"spec": {"weight": 2}}'"#)
        .await?;
    let pools = shell.dynamic("karpenter.sh/v1", "NodePool", None).await?;
    shell
        .wait_for_condition(&pools, "default", "Ready", "True")
        .await?;
    assert_eq!(shell.identities(KEPT).await?, kept);
    Ok(())
}

async fn no_install_finishes_the_deletion_of_a_definition(shell: &Shell) -> Result<()> {
    let definition = "crd/nodeclaims.karpenter.sh";
    shell
        .run(&format!(
            "kubectl -n {HOME} delete deployment {PROVISIONER} --cascade=foreground"
        ))
        .await?;
    shell
        .run(&format!(
            "kubectl annotate {definition} seaworthy.dev/allow-deletion=true"
        ))
        .await?;
    shell
        .run(&format!("kubectl delete {definition} --wait=false"))
        .await?;
    let refusal = shell.refusal(&install(PROVISIONER)).await;
    assert!(
        refusal.contains("nodeclaims.karpenter.sh: it is being deleted"),
        "{refusal}"
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_install_takes_its_settings_and_leaves_what_others_installed() -> Result<()> {
    let shell = Shell::start(1).await?;
    shell.apply(include_str!("foreign.yaml")).await?;
    let read = "kubectl get -o jsonpath='{.items[*].metadata.uid} {.items[*].metadata.generation} \
        {.items[*].metadata.labels}' crd/nodepools.karpenter.sh priorityclass/seaworthy-provisioner \
        crd/clusterresourceoverrides.operator.autoscaling.openshift.io";
    let foreign = shell.run(read).await?;

    let kustomize =
        format!("kubectl apply --server-side --field-manager seaworthy -k manifests/{PROVISIONER}");
    assert!(shell.refusal(&kustomize).await.contains("conflict"));
    shell
        .run("seaworthy-provisioner manifests --crds | kubectl apply -f -")
        .await?;
    shell.run(&install(PROVISIONER)).await?;
    shell.wait_for_pods(2, 7).await?;
    shell.run("seaworthy-provisioner uninstall").await?;
    shell.apply(include_str!("strict.yaml")).await?;
    settings::the_flags_take_effect(&shell).await?;
    settings::the_values_take_effect(&shell).await?;
    assert_eq!(shell.run(read).await?, foreign);
    olm::the_bundle_works_in_a_namespace_of_the_users_choice(&shell).await?;
    metrics::only_a_readers_token_gets_the_metrics(&shell, olm::NAMESPACE).await?;
    olm::its_removal_refuses_no_pod(&shell).await?;
    an_overlay_moves_the_policy_with_the_namespace(&shell).await
}

async fn an_overlay_moves_the_policy_with_the_namespace(shell: &Shell) -> Result<()> {
    let overlay = shell.dir().join("overlay");
    std::fs::create_dir(&overlay)?;
    std::os::unix::fs::symlink(
        format!(
            "{}/../deploy/manifests/{OVERRIDE}",
            env!("CARGO_MANIFEST_DIR")
        ),
        overlay.join("base"),
    )?;
    std::fs::write(
        overlay.join("kustomization.yaml"),
        "namespace: moved\nresources: [base]\n",
    )?;
    let built = shell.run("kubectl kustomize \"$HOME/overlay\"").await?;
    assert!(
        built.contains("kubernetes.io/metadata.name: moved") && !built.contains(HOME),
        "{built}"
    );
    Ok(())
}
