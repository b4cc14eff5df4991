//! What a chart needs in order to serve only some namespaces: how the binary's objects differ for a
//! list and for a selector, or why it refuses.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::files::{PLACEHOLDERS, yaml};
use crate::manifests::{self, text};

/// The name of each way, its file, and its flag with a value that the chart replaces.
const WAYS: [(&str, &str, [&str; 2]); 2] = [
    (
        "listed",
        "charts/files/listed.yaml",
        ["--namespaces", "helm-watched-namespace"],
    ),
    (
        "selected",
        "charts/files/selected.yaml",
        ["--namespace-selector", "helm-namespace-selector"],
    ),
];

/// The text of each file, by its path.
pub(super) async fn files(binary: &Path) -> Result<Vec<(&'static str, String)>> {
    let usual = manifests::read(binary, &PLACEHOLDERS).await?;
    let mut files = Vec::new();
    let mut changes = json!({});
    for (way, path, flag) in WAYS {
        let flags = [&PLACEHOLDERS[..], &flag].concat();
        let mut added = Vec::new();
        changes[way] = match manifests::read_or_refusal(binary, &flags).await? {
            Err(refusal) => json!({"refusal": refusal}),
            Ok(objects) => {
                let removed = usual.iter().filter(|object| !objects.contains(object));
                added.extend(
                    objects
                        .iter()
                        .filter(|object| !usual.contains(object))
                        .cloned(),
                );
                json!({"removed": Vec::from_iter(removed.map(identity))})
            }
        };
        files.push((path, yaml(&added)?));
    }
    files.push(("charts/files/namespaces.yaml", yaml(&changes)?));
    Ok(files)
}

/// Such as `Role/shop/web`, or `ClusterRole//web`.
fn identity(object: &Value) -> String {
    let metadata = &object["metadata"];
    let parts = [&object["kind"], &metadata["namespace"], &metadata["name"]];
    parts.map(text).join("/")
}
