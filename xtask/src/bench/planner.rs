//! The planner's suite, which is a program of its own.

use std::{
    io::{Seek, read_to_string},
    process::Command,
};

use anyhow::{Result, ensure};
use seaworthy_testkit::detached;

use super::{
    programs::{KARPENTER_PLAN, PLANNER, Programs},
    results::{self, Results},
};

pub(super) async fn run(programs: &Programs, results: &mut Results) -> Result<()> {
    let mut command = Command::new(programs.get(PLANNER)?);
    command.current_dir(results::folder()?);
    if let Ok(karpenter) = programs.get(KARPENTER_PLAN) {
        command.env("KARPENTER_PLAN", karpenter);
    }
    let mut output = tempfile::tempfile()?;
    command.stdout(output.try_clone()?);
    let status = detached::run_child(command).await?;
    ensure!(
        status.success(),
        "bench-planner failed ({status}); its messages are above"
    );
    output.rewind()?;
    results.read(&read_to_string(output)?)
}
