//! `cargo xtask test`: every check that a change must pass.

use anyhow::{Context, Result, ensure};

use crate::cargo;

/// The quickest come first.
const CHECKS: [(&str, &[&str]); 4] = [
    ("format", &["fmt", "--all", "--check"]),
    ("lints", &["clippy", "--all-targets", "--", "-D", "warnings"]),
    ("docs", &["doc", "--no-deps"]),
    ("tests", &["test", "--no-fail-fast"]),
];
/// Most integration tests start a control plane, of about 450 MB.
const MAX_TEST_THREADS: usize = 4;

/// With `ec2`, the whole workspace; without it, all but the crate that needs the AWS SDK.
pub(crate) async fn run(ec2: bool) -> Result<()> {
    seaworthy_testkit::fetch_binaries().await.context("fetching the control plane failed")?;
    for (name, args) in CHECKS {
        let whole = (ec2 && name != "format").then_some("--workspace");
        let args: Vec<_> = [args[0]].into_iter().chain(whole).chain(args[1..].iter().copied()).collect();
        let line = format!("cargo {}", args.join(" "));
        eprintln!("Checking the {name}: {line}");
        let mut command = cargo::command(&args);
        command.env("RUSTDOCFLAGS", "-D warnings");
        if std::env::var_os("RUST_TEST_THREADS").is_none() {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            command.env("RUST_TEST_THREADS", cores.min(MAX_TEST_THREADS).to_string());
        }
        let status = seaworthy_testkit::detached::run_tethered(command).await?;
        ensure!(status.success(), "the {name} failed: `{line}` ended with {status}");
    }
    eprintln!("Checking the generated files: cargo xtask codegen --check");
    crate::codegen(seaworthy_ship::Codegen::check(), ec2).await?;
    eprintln!("All checks passed.");
    Ok(())
}
