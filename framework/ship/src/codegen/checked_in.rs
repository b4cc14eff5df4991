//! Reads an operator's definitions as `codegen` last wrote them.

use std::{fs, io::ErrorKind, path::Path};

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::process::Command;

/// They come from the last commit if the file has been deleted. A new operator has none.
pub(super) async fn definitions(root: &Path, operator: &str) -> Result<Vec<Value>> {
    let path = format!("deploy/manifests/{operator}/crds.yaml");
    let bytes = match fs::read(root.join(&path)) {
        Err(error) if error.kind() == ErrorKind::NotFound => committed(root, &path).await,
        read => read.with_context(|| format!("cannot read {path}"))?,
    };
    let failed = "cannot compare the definitions with the checked-in ones; restore that file";
    let objects = seaworthy_manifest::read_bytes(&path, &bytes).context(failed)?;
    let decoded = objects.iter().map(|object| object.decode());
    decoded.collect::<Result<_, _>>().context(failed)
}

/// Empty without Git, a commit or that file.
async fn committed(root: &Path, path: &str) -> Vec<u8> {
    let mut git = Command::new("git");
    git.current_dir(root)
        .args(["show", &format!("HEAD:./{path}")]);
    let output = git.output().await.ok();
    let shown = output.filter(|output| output.status.success());
    shown.map(|output| output.stdout).unwrap_or_default()
}
