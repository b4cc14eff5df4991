//! `cargo xtask interop`: checks the EC2 provider against other projects' own code.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anstream::eprintln;
use anyhow::{Context, Result, ensure};
use seaworthy_testkit::detached;

use crate::cargo;

const IAM_CHECK: &str = "xtask/iam";
const IAM_POLICY: &str = "operators/provisioner/ec2/iam-policy.json";
const BASELINE: &str = "xtask/baselines/karpenter";
/// Karpenter builds faster without optimization, and no speed is measured here.
const GO_FLAGS: &str = "-gcflags=all=-N -l -dwarf=false";

/// Run the EC2 tests under Karpenter's CRDs and beside its controllers, and put their requests
/// through an IAM policy evaluator
///
/// It needs Go, Node.js, and all that `test --ec2` needs. Nothing but package registries is contacted.
#[derive(clap::Args)]
pub(crate) struct Interop {
    /// Run only the tests whose names have one of these texts, and no IAM check
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
}

impl Interop {
    pub(crate) async fn run(self) -> Result<()> {
        seaworthy_testkit::fetch_binaries()
            .await
            .context("fetching the control plane failed")?;
        let karpenter = build_karpenter().await?;
        eprintln!("Running the EC2 tests under Karpenter's CRDs");
        let requests = tempfile::tempdir().context("cannot create a temporary folder")?;
        let mut tests = cargo::command(&["test", "--workspace", "--test", "ec2", "--"]);
        tests
            .args(["--include-ignored", "--show-output"])
            .args(&self.filters)
            .env("SEAWORTHY_AWS_REQUESTS", requests.path())
            .env("SEAWORTHY_CRDS", "karpenter")
            .env("SEAWORTHY_KARPENTER", karpenter);
        run("the tests", tests).await?;
        if self.filters.is_empty() {
            check_policy(requests.path()).await?;
        }
        eprintln!("All checks passed.");
        Ok(())
    }
}

async fn build_karpenter() -> Result<PathBuf> {
    eprintln!("Building {BASELINE}");
    let folder = cargo::root().join(BASELINE);
    let mut format = Command::new("gofmt");
    let unformatted = format.args(["-l", "."]).current_dir(&folder).output();
    let unformatted = unformatted.context("cannot run gofmt; is Go installed?")?;
    ensure!(
        unformatted.status.success() && unformatted.stdout.is_empty(),
        "gofmt would change {BASELINE}"
    );
    let go = |verb: &str| {
        let mut command = Command::new("go");
        command.args([verb, GO_FLAGS]).current_dir(&folder);
        // Karpenter needs a newer Go than most machines have, which Go then fetches as a module.
        command.env("GOTOOLCHAIN", "auto").env("CGO_ENABLED", "0");
        command
    };
    let program = cargo::root().join("target/interop/karpenter-aws");
    let mut build = go("build");
    build.arg("-o").arg(&program).arg("./aws");
    run("go build", build).await?;
    let mut vet = go("vet");
    vet.arg("./...");
    run("go vet", vet).await?;
    Ok(program)
}

async fn check_policy(requests: &Path) -> Result<()> {
    eprintln!("Checking {IAM_POLICY}");
    let npm = |args: &[&str]| {
        let mut command = Command::new("npm");
        command
            .args(args)
            .current_dir(cargo::root().join(IAM_CHECK));
        command
    };
    run("npm ci", npm(&["ci", "--ignore-scripts", "--no-audit"])).await?;
    run("npm run build", npm(&["run", "build"])).await?;
    let mut check = npm(&["run", "check", "--"]);
    check.arg(cargo::root().join(IAM_POLICY)).arg(requests);
    run("the IAM check", check).await
}

async fn run(name: &str, command: Command) -> Result<()> {
    let status = detached::run_child(command).await?;
    ensure!(
        status.success(),
        "{name} failed ({status}); the messages are above"
    );
    Ok(())
}
