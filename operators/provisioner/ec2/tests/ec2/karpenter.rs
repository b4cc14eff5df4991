//! Karpenter's own definitions, which prune and validate what we store.
//!
//! With `SEAWORTHY_CRDS=karpenter`, every test runs under them. That needs Go, which fetches them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use seaworthy_testkit::{Admin, Result};
use serde_json::Value;

use super::{BINARY, NAME};

const GROUPS: [&str; 3] = ["karpenter.sh", "karpenter.k8s.aws", "autoscaling.x-k8s.io"];

/// The folder of the Go module of Karpenter's AWS provider, at the version that the baseline has.
pub(crate) static MODULE: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..");
    let output = Command::new("go")
        .args(["mod", "download", "-json"])
        .arg("github.com/aws/karpenter-provider-aws")
        .env("GOTOOLCHAIN", "auto")
        .current_dir(root.join("xtask/baselines/karpenter/aws"))
        .output()
        .expect("Karpenter's definitions need Go");
    assert!(output.status.success(), "{output:?}");
    let module: Value = serde_json::from_slice(&output.stdout).unwrap();
    module["Dir"].as_str().unwrap().into()
});

pub(crate) fn has_its_definitions() -> bool {
    match std::env::var("SEAWORTHY_CRDS").as_deref() {
        Ok("karpenter") => true,
        Ok("" | "ours") | Err(_) => false,
        Ok(other) => panic!("SEAWORTHY_CRDS must be karpenter or ours, not {other}"),
    }
}

fn definitions() -> Vec<String> {
    let files = MODULE.join("pkg/apis/crds").read_dir().unwrap();
    let read = |file: std::io::Result<std::fs::DirEntry>| std::fs::read_to_string(file?.path());
    files.map(|file| read(file).unwrap()).collect()
}

/// Karpenter's definitions in a cluster. At the end of the test, it fails if they were replaced, or
/// if they have refused a write of the provisioner.
pub(crate) struct Definitions {
    admin: Admin,
    /// How many writes there had been once they were installed.
    writes: usize,
    names: Vec<String>,
}

impl Definitions {
    pub(crate) async fn install(cluster: &Admin) -> Result<Self> {
        let mut names = Vec::new();
        for text in definitions() {
            cluster.apply(&text).await?;
            let definition: Value = serde_saphyr::from_str(&text).unwrap();
            names.push(definition["metadata"]["name"].as_str().unwrap().to_owned());
        }
        Ok(Self {
            admin: cluster.with_timeout(Default::default()),
            writes: cluster.writes().await?.len(),
            names,
        })
    }
}

impl Drop for Definitions {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        // It only reads a file.
        let writes = futures::executor::block_on(self.admin.writes()).unwrap();
        let mut faults = Vec::new();
        for write in &writes[self.writes..] {
            let is_replaced = self.names.contains(&write.name) && write.subresource.is_empty();
            let is_refused = write.is_by(NAME)
                && GROUPS.contains(&&*write.group)
                && matches!(write.code, 400 | 422);
            if (is_replaced && write.resource == "customresourcedefinitions") || is_refused {
                faults.push(write.to_string());
            }
        }
        assert!(faults.is_empty(), "under Karpenter's CRDs: {faults:#?}");
    }
}

/// Each field of a definition, such as `NodePool.status.nodes`, with its type.
fn fields(definition: &Value) -> BTreeMap<String, String> {
    fn walk(path: String, schema: &Value, found: &mut BTreeMap<String, String>) {
        // Such a field is only read, to migrate what an earlier release stored.
        let description = schema["description"].as_str().unwrap_or_default();
        if description.starts_with("Deprecated: it is moved") {
            return;
        }
        for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
            walk(format!("{path}.{name}"), inner, found);
        }
        if schema["items"].is_object() {
            walk(format!("{path}[]"), &schema["items"], found);
        }
        found.insert(path, schema["type"].as_str().unwrap_or_default().to_owned());
    }
    let mut found = BTreeMap::new();
    let spec = &definition["spec"];
    let kind = spec["names"]["kind"].as_str().unwrap();
    for version in spec["versions"].as_array().unwrap() {
        walk(
            kind.into(),
            &version["schema"]["openAPIV3Schema"],
            &mut found,
        );
    }
    found
}

/// Our own definitions prune all that they lack, so they list every field that we can store.
fn fields_that_we_store() -> BTreeMap<String, String> {
    let mut command = Command::new(BINARY);
    command
        .args(["manifests", "--crds", "--offline"])
        .env_clear();
    let text = String::from_utf8(command.output().unwrap().stdout).unwrap();
    let mut stored = BTreeMap::new();
    for definition in serde_saphyr::from_multiple::<Value>(&text).unwrap() {
        if GROUPS
            .iter()
            .any(|group| definition["spec"]["group"] == *group)
        {
            stored.extend(fields(&definition));
        }
    }
    // The framework reads the generation from the conditions too, and we have no gates.
    let is_unused = |path: &str| {
        let field = path.split_once('.').unwrap_or_default().1;
        field == "status.observedGeneration" || field.starts_with("status.gates")
    };
    stored.retain(|path, _| {
        (path.contains(".status.") || path.starts_with("NodeClaim.spec.")) && !is_unused(path)
    });
    assert!(stored.contains_key("EC2NodeClass.status.amis[].id"));
    stored
}

#[test]
fn we_store_only_fields_that_karpenters_definitions_keep() {
    let listed = Vec::from_iter(include_str!("karpenter-fields.txt").lines());
    let stored = fields_that_we_store();
    let pruned = Vec::from_iter(
        stored
            .keys()
            .filter(|path| !listed.contains(&path.as_str())),
    );
    assert!(pruned.is_empty(), "karpenter-fields.txt lacks {pruned:#?}");
    if has_its_definitions() {
        let mut kept = BTreeMap::new();
        for text in definitions() {
            kept.extend(fields(&serde_saphyr::from_str(&text).unwrap()));
        }
        for path in listed {
            assert!(kept.contains_key(path), "Karpenter has no {path}");
        }
        for (path, kind) in stored {
            assert_eq!(kept[&path], kind, "{path}");
        }
    }
}
