//! Builds the programs that are measured, as they go into images.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
    process::Command,
};

use anstream::eprintln;
use anyhow::{Context, Result, ensure};
use clap::{Args, FromArgMatches};
use seaworthy_ship::Build;
use seaworthy_testkit::detached;

use super::{Suite, results};
use crate::{OVERRIDE, PROVISIONER, cargo};

pub(super) const WEBAPP: &str = "webapp";
pub(super) const KUBE_RS: &str = "bench-kube-rs";
pub(super) const CONTROLLER_RUNTIME: &str = "bench-controller-runtime";
pub(super) const IDLE_WEBHOOK: &str = "bench-idle-webhook";
pub(super) const PLANNER: &str = "bench-planner";
pub(super) const KARPENTER: &str = "bench-karpenter";
pub(super) const KARPENTER_PLAN: &str = "bench-karpenter-plan";

/// The peers in Go, each with its suite and its folder under `xtask/baselines`.
const IN_GO: [(&str, Suite, &str); 3] = [
    (CONTROLLER_RUNTIME, Suite::Framework, "controller-runtime"),
    (KARPENTER, Suite::Replay, "karpenter/simulated"),
    (KARPENTER_PLAN, Suite::Planner, "karpenter/plan"),
];

pub(super) struct Programs(Vec<PathBuf>);

impl Programs {
    pub(super) async fn build(suites: &[Suite]) -> Result<Self> {
        let defaults =
            Build::augment_args(clap::Command::new("bench")).try_get_matches_from(["bench"])?;
        // Always all of them, or the dependencies would be built again with each suite's features.
        let packages = [
            WEBAPP,
            OVERRIDE,
            PROVISIONER,
            KUBE_RS,
            IDLE_WEBHOOK,
            PLANNER,
        ];
        let mut files = Build::from_arg_matches(&defaults)?
            .binaries(&packages)
            .await?;
        for (name, suite, folder) in IN_GO {
            if suites.contains(&suite) {
                files.extend(build_with_go(name, folder).await?);
            }
        }
        Ok(Self(files))
    }

    pub(super) fn within(folder: &Path) -> Result<Self> {
        let entries = std::path::absolute(folder)?
            .read_dir()
            .with_context(|| format!("cannot read {}", folder.display()))?;
        Ok(Self(entries.flatten().map(|entry| entry.path()).collect()))
    }

    pub(super) fn get(&self, name: &str) -> Result<&Path> {
        let file = self.0.iter().find(|file| file.ends_with(name));
        Ok(file.with_context(|| format!("there is no program {name}"))?)
    }
}

async fn build_with_go(name: &str, folder: &str) -> Result<Option<PathBuf>> {
    if Command::new("go")
        .arg("version")
        .output()
        .is_err_and(|error| error.kind() == ErrorKind::NotFound)
    {
        eprintln!(
            "Go is not installed, so {folder} is left out, and so are the targets that name it."
        );
        return Ok(None);
    }
    let program = results::folder()?.join(name);
    let mut build = Command::new("go");
    build
        .args(["build", "-gcflags=all=-dwarf=false", "-ldflags=-s", "-o"])
        .arg(&program)
        .env("CGO_ENABLED", "0")
        // Karpenter needs a newer Go than most machines have, which Go then fetches as a module.
        .env("GOTOOLCHAIN", "auto");
    build.current_dir(cargo::root().join("xtask/baselines").join(folder));
    let status = detached::run_child(build).await?;
    ensure!(
        status.success(),
        "go build failed ({status}); its messages are above"
    );
    Ok(Some(program))
}
