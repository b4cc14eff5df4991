//! Measures the planner: `bench-planner [FILTER]`. It is compared with Karpenter's scheduler if
//! `KARPENTER_PLAN` names the program of `xtask/baselines/karpenter/plan`.
//!
//! FILTER selects the rows whose name has it: `mix`, `scaling`, `price` or `consolidation`. The
//! figures go to standard output as JSON lines. `--plan FILE` is one measurement, of an input that
//! a run has left in `planner-inputs`, and is what to profile. `--catalog` prints the simulated
//! cloud's instance types, for the replay.

mod bound;
mod child;
mod constraints;
mod input;
mod report;
mod rows;
mod runner;
mod workloads;

use std::path::Path;

use anyhow::{Result, bail, ensure};

use runner::Runner;

type Row = fn(&Runner) -> Result<()>;

const ROWS: [(&str, Row); 4] = [
    ("mix", rows::mix),
    ("scaling", rows::scaling),
    ("price", rows::price),
    ("consolidation", rows::consolidation),
];

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let filter = match &arguments[..] {
        [flag, file] if flag == child::FLAG => return child::run(Path::new(file)),
        [flag] if flag == "--catalog" => return input::print_catalog(),
        [filter] => filter,
        [] => "",
        _ => bail!(
            "usage: bench-planner [FILTER | --catalog | {} FILE]",
            child::FLAG
        ),
    };
    let rows: Vec<_> = ROWS
        .iter()
        .filter(|(name, _)| name.contains(filter))
        .collect();
    ensure!(
        !rows.is_empty(),
        "no row matches {filter:?}; there are {}",
        ROWS.map(|(name, _)| name).join(", ")
    );
    let runner = Runner::new()?;
    rows.into_iter().try_for_each(|(_, row)| row(&runner))
}
