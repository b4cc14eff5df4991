//! Runs cargo on this workspace.

use std::{
    env,
    io::{Read, Seek},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use seaworthy_testkit::detached;
use serde_json::Value;

pub(crate) fn default_cluster_dir() -> PathBuf {
    root().join("target/cluster")
}

pub(crate) fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.args(args).current_dir(root());
    // `cargo run` set these for us. Some build scripts watch them, and would run again with all
    // that follows.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    // A relative folder is relative to the user's working directory.
    if let Some(Ok(dir)) = env::var_os("CARGO_TARGET_DIR").map(std::path::absolute) {
        command.env("CARGO_TARGET_DIR", dir);
    }
    command
}

/// Builds the binaries of these packages, each named after its package, and returns their paths in
/// order.
pub(crate) async fn build<const N: usize>(packages: [&str; N]) -> Result<[PathBuf; N]> {
    // With xtask selected, shared crates get the features that they were just built with.
    let mut args = vec!["build", "--package", "xtask"];
    // The tests have it, by an example. Without it the framework would be built a second time.
    args.extend(["--features", "seaworthy/otlp"]);
    for name in packages {
        args.extend(["--package", name, "--bin", name]);
    }
    let messages = messages(&args).await?;
    let binary = |&name: &&str| {
        let mut of_target = messages
            .iter()
            .filter(|message| message["target"]["name"] == name);
        let path = of_target.find_map(|message| message["executable"].as_str());
        path.map(PathBuf::from)
            .with_context(|| format!("cargo built no binary named {name}"))
    };
    let binaries: Vec<_> = packages.iter().map(binary).collect::<Result<_>>()?;
    Ok(std::array::from_fn(|index| binaries[index].clone()))
}

/// Runs a command that builds, and returns what cargo reports of it. Diagnostics go to the
/// terminal.
pub(crate) async fn messages(args: &[&str]) -> Result<Vec<Value>> {
    let mut build = command(args);
    let mut output = tempfile::tempfile().context("cannot create a temporary file")?;
    build
        .arg("--message-format=json-render-diagnostics")
        .stdout(output.try_clone()?);
    let status = detached::run_child(build).await?;
    ensure!(
        status.success(),
        "cargo {} failed ({status}); its messages are above",
        args[0]
    );

    let mut lines = String::new();
    output.rewind()?;
    output.read_to_string(&mut lines)?;
    Ok(lines
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect())
}

pub(crate) fn root() -> PathBuf {
    let xtask =
        env::var_os("CARGO_MANIFEST_DIR").unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into());
    Path::new(&xtask)
        .parent()
        .unwrap_or(Path::new("."))
        .to_owned()
}
