//! Asks an operator's binary for the objects that install it.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::Value;
use tokio::process::Command;

use crate::project::output;

pub(crate) const CRD: &str = "CustomResourceDefinition";
pub(crate) const PROCESS_LABEL: &str = "seaworthy.dev/process";

/// The objects in the order in which they can be applied.
pub(crate) async fn read(binary: &Path, flags: &[&str]) -> Result<Vec<Value>> {
    parse(binary, &output(&mut command(binary, flags)).await?)
}

/// Whether this is one of the NetworkPolicies that the framework makes for each process.
pub(crate) fn is_process_policy(object: &Value) -> bool {
    object["kind"] == "NetworkPolicy" && object["metadata"]["labels"][PROCESS_LABEL].is_string()
}

/// As [`read`], or else why the operator cannot keep to the namespaces that `flags` choose.
pub(crate) async fn read_or_refusal(
    binary: &Path,
    flags: &[&str],
) -> Result<Result<Vec<Value>, String>> {
    let printed = command(binary, flags).output().await?;
    let complaint = String::from_utf8_lossy(&printed.stderr);
    let complaint = complaint.trim().trim_start_matches("error: ");
    if complaint.starts_with("cannot serve only some namespaces") {
        return Ok(Err(complaint.to_owned()));
    }
    ensure!(
        printed.status.success(),
        "`{} manifests` failed: {complaint}",
        binary.display()
    );
    parse(binary, str::from_utf8(&printed.stdout)?).map(Ok)
}

fn command(binary: &Path, flags: &[&str]) -> Command {
    // A variable that stands for a flag must not leak from this shell into the objects.
    let mut command = Command::new(binary);
    command
        .arg("manifests")
        .args(flags)
        .env_clear()
        .env("SEAWORTHY_OFFLINE", "true");
    command
}

fn parse(binary: &Path, text: &str) -> Result<Vec<Value>> {
    let source = format!("`{} manifests`", binary.display());
    let objects = seaworthy_manifest::read_str(&source, text)?;
    ensure!(!objects.is_empty(), "{source} printed no objects");
    Ok(objects
        .iter()
        .map(|object| object.decode())
        .collect::<Result<_, _>>()?)
}

/// A string field, or nothing.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items of a list field, if it is there.
pub(crate) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
