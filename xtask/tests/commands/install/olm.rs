//! The override's bundle, installed and removed by the steps that OLM takes for all namespaces.

use anyhow::Result;
use serde_json::{Value, json};

use super::shell::Shell;
use super::{OVERRIDE, network, remains_in};
use crate::bundle::{Bundle, items};

pub(super) const NAMESPACE: &str = "chosen";
const RBAC: &str = "rbac.authorization.k8s.io";
/// On what OLM deletes with the ClusterServiceVersion.
const OWNED: &str = "olm.owner";

pub(super) async fn the_bundle_works_in_a_namespace_of_the_users_choice(
    shell: &Shell,
) -> Result<()> {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let metadata = json!({"name": NAMESPACE, "labels": labels});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
    shell.apply_object(&namespace).await?;
    let bundle = Bundle::checked_in(OVERRIDE);
    for object in installed(&bundle) {
        shell.apply_object(&object).await?;
    }
    for mut example in bundle.examples() {
        if example["kind"] == "ResourceOverride" {
            example["metadata"]["namespace"] = "shop".into();
        }
        shell.apply_object(&example).await?;
    }
    shell.wait_for_override().await?;
    let wait = "wait deployment/clusterresourceoverride --for jsonpath={.status.readyReplicas}=2";
    shell
        .run(&format!("kubectl -n {NAMESPACE} {wait} --timeout 2m"))
        .await?;
    for pod in shell.list(&format!("pods -n {NAMESPACE}")).await? {
        let image = &bundle.csv["spec"]["relatedImages"][0]["image"];
        assert_eq!(pod["spec"]["containers"][0]["image"], *image);
    }
    network::assert_every_pod_is_reachable(shell, NAMESPACE).await?;

    let account = format!("system:serviceaccount:{NAMESPACE}:{OVERRIDE}");
    let may = |namespace: &str| {
        format!(
            "kubectl auth can-i patch deployment/clusterresourceoverride -n {namespace} --as {account}"
        )
    };
    shell.run(&may(NAMESPACE)).await?;
    shell.refusal(&may("kube-system")).await;

    // A condition that someone adds is still taken out.
    let added = json!([{"op": "add", "path": "/webhooks/0/matchConditions/-", "value": {"name": "never", "expression": "false"}}]);
    let registration =
        "mutatingwebhookconfiguration/clusterresourceoverrides.admission.autoscaling.openshift.io";
    shell
        .run(&format!(
            "kubectl patch {registration} --type json -p '{added}'"
        ))
        .await?;
    let only_ours = async || {
        let read = format!("kubectl get {registration} -o jsonpath={{..matchConditions[*].name}}");
        match shell.run(&read).await {
            Ok(names) if names == "operator-is-installed" => Ok(()),
            other => Err(format!("{other:?}")),
        }
    };
    shell.wait_until("one match condition", only_ours).await?;
    shell.wait_for_override().await
}

pub(super) async fn its_removal_refuses_no_pod(shell: &Shell) -> Result<()> {
    let refusal = shell.refusal("seaworthy-override uninstall").await;
    assert!(
        refusal.contains("OLM installed it: delete its Subscription")
            && refusal.contains(NAMESPACE),
        "{refusal}"
    );

    // The webhook's pods go at some later time, and without an account they have no successors.
    let kinds = "clusterrolebindings,clusterroles,deployments,serviceaccounts,networkpolicies";
    let kubectl = format!("kubectl -n {NAMESPACE}");
    shell
        .run_refusing_no_pod(&format!(
            "{kubectl} delete {kinds} -l {OWNED}; {kubectl} delete pods --all"
        ))
        .await?;
    assert_eq!(shell.list(&format!("pods -n {NAMESPACE}")).await?.len(), 0);
    assert_eq!(shell.list("mutatingwebhookconfigurations").await?.len(), 1);
    assert!(!shell.is_overriding().await?);

    shell.run("seaworthy-override uninstall").await?;
    assert_eq!(remains_in(shell, NAMESPACE, OVERRIDE).await?, [""; 0]);
    Ok(())
}

/// What OLM creates.
fn installed(bundle: &Bundle) -> Vec<Value> {
    let version = &bundle.csv["metadata"]["name"];
    let mut objects = bundle.others.clone();
    for object in &mut objects {
        let kind = object["kind"].as_str().unwrap();
        if ["Role", "RoleBinding", "NetworkPolicy"].contains(&kind) {
            object["metadata"]["namespace"] = NAMESPACE.into();
        }
        if object["kind"] == "NetworkPolicy" {
            object["metadata"]["labels"][OWNED] = version.clone();
        }
    }
    let strategy = &bundle.csv["spec"]["install"]["spec"];
    // For all namespaces, `permissions` are granted in the whole cluster too.
    let permissions = items(&strategy["clusterPermissions"]).chain(items(&strategy["permissions"]));
    for (index, permission) in permissions.enumerate() {
        let account = &permission["serviceAccountName"];
        let role = format!("generated-{index}");
        let metadata = json!({"name": role, "labels": {OWNED: version}});
        objects.extend([
            json!({
                "apiVersion": "v1",
                "kind": "ServiceAccount",
                "metadata": {"name": account, "namespace": NAMESPACE, "labels": {OWNED: version}},
            }),
            json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": metadata, "rules": permission["rules"]}),
            json!({
                "apiVersion": format!("{RBAC}/v1"),
                "kind": "ClusterRoleBinding",
                "metadata": metadata,
                "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
                "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": NAMESPACE}],
            }),
        ]);
    }
    for listed in items(&strategy["deployments"]) {
        let mut deployment = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": listed["name"], "namespace": NAMESPACE, "labels": listed["label"]},
            "spec": listed["spec"],
        });
        deployment["metadata"]["labels"][OWNED] = version.clone();
        let annotations = &mut deployment["spec"]["template"]["metadata"]["annotations"];
        *annotations = bundle.csv["metadata"]["annotations"].clone();
        annotations["olm.targetNamespaces"] = "".into();
        objects.push(deployment);
    }
    objects
}
