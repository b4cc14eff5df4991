//! OLM bundles: those that are checked in, and those of operators that are scripts.
//!
//! `xtask/olm-validator` runs the Operator Framework's own checks, and needs Go.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::codegen::{OPERATORS, project};
use crate::project::output;

pub(crate) struct Bundle {
    pub(crate) csv: Value,
    pub(crate) others: Vec<Value>,
}

impl Bundle {
    pub(crate) fn checked_in(operator: &str) -> Self {
        Self::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), operator)
    }

    fn read(root: &Path, operator: &str) -> Self {
        let folder = root.join(format!("deploy/bundles/{operator}/manifests"));
        let objects = seaworthy_manifest::read_path(folder).unwrap();
        let (mut versions, others): (Vec<Value>, _) = objects
            .iter()
            .map(|object| object.tree().unwrap())
            .partition(|object| object["kind"] == "ClusterServiceVersion");
        assert_eq!(versions.len(), 1);
        Self {
            csv: versions.remove(0),
            others,
        }
    }

    pub(crate) fn examples(&self) -> Vec<Value> {
        let text = self.csv["metadata"]["annotations"]["alm-examples"].as_str();
        serde_json::from_str(text.unwrap()).unwrap()
    }

    fn modes(&self) -> Vec<&str> {
        let modes = items(&self.csv["spec"]["installModes"]);
        let supported = modes.filter(|mode| mode["supported"] == true);
        supported
            .map(|mode| mode["type"].as_str().unwrap())
            .collect()
    }
}

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[test]
fn our_bundles_name_no_namespace_and_no_user_and_keep_their_own_rights_at_home() {
    for operator in OPERATORS.into_iter().chain(["seaworthy-provisioner-ec2"]) {
        let bundle = Bundle::checked_in(operator);
        let spec = &bundle.csv["spec"];
        let strategy = &spec["install"]["spec"];
        let installed = json!([strategy, bundle.others]).to_string();
        for unwanted in [
            "seaworthy-system",
            "runAsUser",
            "fsGroup",
            "ValidatingAdmissionPolicy",
        ] {
            assert!(!installed.contains(unwanted), "{operator}: {unwanted}");
        }

        let of_kind = |kind: &'static str| {
            bundle
                .others
                .iter()
                .filter(move |object| object["kind"] == kind)
        };
        assert_eq!(of_kind("ServiceAccount").count(), 0, "{operator}");
        assert_eq!(of_kind("ClusterRoleBinding").count(), 0, "{operator}");
        let owned = items(&spec["customresourcedefinitions"]["owned"]).map(|owned| &owned["name"]);
        let defined = of_kind("CustomResourceDefinition").map(|crd| &crd["metadata"]["name"]);
        let (owned, defined) = (Vec::from_iter(owned), Vec::from_iter(defined));
        assert!(
            owned.iter().all(|name| defined.contains(name)),
            "{operator}"
        );
        assert!(
            defined.iter().all(|name| owned.contains(name)),
            "{operator}"
        );
        assert_eq!(
            bundle.examples().is_empty(),
            defined.is_empty(),
            "{operator}"
        );

        let accounts =
            items(&strategy["clusterPermissions"]).map(|entry| &entry["serviceAccountName"]);
        let accounts = Vec::from_iter(accounts);
        assert_eq!(
            of_kind("NetworkPolicy").count(),
            accounts.len(),
            "{operator}"
        );
        for deployment in items(&strategy["deployments"]) {
            let pod = &deployment["spec"]["template"]["spec"];
            assert!(accounts.contains(&&pod["serviceAccountName"]), "{operator}");
            assert_eq!(
                pod["containers"][0]["image"],
                spec["relatedImages"][0]["image"]
            );
        }
        // Every operator writes its Lease, and only in its own namespace.
        let lists = [&strategy["clusterPermissions"], &strategy["permissions"]];
        let rules = lists
            .into_iter()
            .flat_map(items)
            .flat_map(|entry| items(&entry["rules"]));
        for rule in rules.filter(|rule| rule["resources"] == json!(["leases"])) {
            assert!(
                items(&rule["verbs"]).all(|verb| verb != "update"),
                "{operator}"
            );
        }
    }
    assert_eq!(
        Bundle::checked_in("seaworthy-override").modes(),
        ["AllNamespaces"]
    );
}

#[test]
fn an_operator_that_can_be_confined_gets_its_rights_and_namespaces_from_the_operator_group() {
    let bundle = Bundle::checked_in("seaworthy-labeler");
    assert_eq!(bundle.modes().len(), 4);
    let strategy = &bundle.csv["spec"]["install"]["spec"];
    let resources = |list: &str| {
        let rules = items(&strategy[list][0]["rules"]);
        Vec::from_iter(rules.flat_map(|rule| items(&rule["resources"])))
    };
    assert_eq!(
        resources("clusterPermissions"),
        ["tokenreviews", "subjectaccessreviews"]
    );
    assert!(resources("permissions").contains(&&json!("deployments")));
    let pod = &strategy["deployments"][0]["spec"]["template"]["spec"];
    let field = json!({"fieldPath": "metadata.annotations['olm.targetNamespaces']"});
    let variable = json!({"name": "SEAWORTHY_NAMESPACES", "valueFrom": {"fieldRef": field}});
    assert!(items(&pod["containers"][0]["env"]).any(|found| *found == variable));
}

#[test]
fn typed_hooks_become_olms_and_what_olm_cannot_install_gets_no_bundle() {
    let (project, root) = project();
    let operator = OPERATORS[1];
    let codegen = |args: &[&str]| output(project.xtask().arg("codegen").args(args));
    let disks = include_str!("disks.yaml");
    let print = |objects: &str| {
        fs::write(root.join("printed.yaml"), objects).unwrap();
        let script = format!("#!/bin/sh\nexec /bin/cat '{}printed.yaml'", root.display());
        project.replace(operator, &script);
    };
    let sample = "{apiVersion: example.com/v1, kind: Disk, metadata: {name: a, namespace: mine}}\n---\n\
                  {apiVersion: v1, kind: Secret, metadata: {name: a}}";
    fs::write(root.join("sample.yaml"), sample).unwrap();

    let settings = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}";
    print(&format!("{disks}{settings}"));
    codegen(&[]).unwrap();
    let bundle = Bundle::read(&root, operator);
    assert_eq!(
        bundle.examples(),
        [json!({"apiVersion": "example.com/v1", "kind": "Disk", "metadata": {"name": "a"}})]
    );
    let kinds = bundle.others.iter().map(|object| &object["kind"]);
    assert!(
        kinds.clone().all(|kind| kind != "Service")
            && kinds.clone().any(|kind| kind == "ConfigMap")
    );
    let spec = &bundle.csv["spec"];
    assert_eq!(items(&spec["relatedImages"]).count(), 2);
    assert_eq!(
        items(&spec["customresourcedefinitions"]["owned"]).count(),
        2
    );
    let [validation, conversion] = spec["webhookdefinitions"].as_array().unwrap().as_slice() else {
        panic!("{spec}");
    };
    assert_eq!(validation["type"], "ValidatingAdmissionWebhook");
    assert_eq!(validation["webhookPath"], "/validate");
    assert!(validation["generateName"].as_str().unwrap().len() <= 63);
    assert_eq!(conversion["conversionCRDs"], json!(["disks.example.com"]));

    // A file that is no longer generated goes, and the author's own stays.
    let manifests = root.join(format!("deploy/bundles/{operator}/manifests"));
    fs::write(
        manifests.join("link.yaml"),
        "{apiVersion: console.openshift.io/v1, kind: ConsoleLink}",
    )
    .unwrap();
    print(disks);
    assert!(
        codegen(&["--check"])
            .unwrap_err()
            .contains("settings.configmap.yaml")
    );
    codegen(&[]).unwrap();
    assert!(
        !manifests.join("settings.configmap.yaml").exists() && manifests.join("link.yaml").exists()
    );

    let role = "---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: a, namespace: kube-system}}";
    let job = "---\n{apiVersion: batch/v1, kind: Job, metadata: {name: a}}";
    let selective = disks.replace(
        "namespaceSelector: {}",
        "namespaceSelector: {matchLabels: {a: b}}",
    );
    let listing = root.join("olm.yaml");
    fs::write(&listing, "\u{feff}provider: Example\r\n").unwrap();
    for (objects, obstacle) in [
        (
            format!("{disks}{role}"),
            "Role a is in the namespace \"kube-system\"",
        ),
        (
            format!("{disks}{job}"),
            "OLM does not install the kind of Job a",
        ),
        (selective, "is for only some namespaces"),
    ] {
        print(&objects);
        let error = codegen(&[]).unwrap_err();
        assert!(error.contains(obstacle), "{error}");
    }
    fs::write(&listing, "provder: Example").unwrap();
    let error = codegen(&[]).unwrap_err();
    assert!(
        error.contains("olm.yaml") && error.contains("provder"),
        "{error}"
    );
    // Whoever has not asked for a bundle still gets the chart.
    fs::remove_file(&listing).unwrap();
    codegen(&[]).unwrap();
    assert!(
        !manifests
            .join(format!("{operator}.clusterserviceversion.yaml"))
            .exists()
    );
}
