//! `cargo xtask bench`: measures release builds beside their peers, on the real control plane.

mod chart;
mod framework;
mod live;
mod page;
mod planner;
mod process;
mod programs;
mod replay;
mod results;
mod soak;
mod waits;
mod watch;
mod webhook;

use std::{path::PathBuf, time::Duration};

use anstream::println;
use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use seaworthy_testkit::Cluster;

use self::{programs::Programs, results::Results};

/// The subject that the targets are about.
const OURS: &str = "Seaworthy";
const HOME: &str = "seaworthy-system";
const STEP_TIMEOUT: Duration = Duration::from_secs(1200);

/// Measure release builds beside their peers, and print the figures and the targets
#[derive(Args)]
pub(crate) struct Bench {
    /// The suites to run [default: all but the replay and the soak]
    suites: Vec<Suite>,
    /// How often to repeat each measurement, but for the planner's, the scaling, the replay and the soak
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// Build nothing, and take the programs in this folder
    #[arg(long, value_name = "DIR")]
    programs: Option<PathBuf>,
    /// Measure nothing, and write each suite's last results to docs/performance.md
    #[arg(long, conflicts_with_all = ["runs", "programs"])]
    docs: bool,
    #[command(flatten)]
    replay: replay::Replay,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    /// Plans and consolidation, beside Karpenter's scheduler
    Planner,
    /// 1,000 WebApps, beside controller-runtime and plain kube-rs
    Framework,
    /// The CPU time for each of 3,000 WebApps, against that for each of 300
    Scaling,
    /// Pod creation with the override, beside a webhook that does nothing
    Webhook,
    /// The provisioner's waits, and its memory with 10,000 pods
    Live,
    /// The bill, evictions and waits over a compressed day, beside Karpenter's controllers
    Replay,
    /// Memory and writes during and after 20 minutes of churn
    Soak,
}

impl Suite {
    fn name(self) -> String {
        self.to_possible_value()
            .map(|value| value.get_name().to_owned())
            .unwrap_or_default()
    }
}

impl Bench {
    pub(crate) async fn run(self) -> Result<()> {
        let suites: &[Suite] = match (self.suites.is_empty(), self.docs) {
            (false, _) => &self.suites,
            (true, true) => Suite::value_variants(),
            (true, false) => &[
                Suite::Planner,
                Suite::Framework,
                Suite::Scaling,
                Suite::Webhook,
                Suite::Live,
            ],
        };
        if self.docs {
            return page::write(suites);
        }
        let programs = match &self.programs {
            Some(folder) => Programs::within(folder)?,
            None => Programs::build(suites).await.context("Building failed")?,
        };
        for suite in suites {
            let mut results = Results::on_this_machine();
            let runs = self.runs.into();
            let measured = match suite {
                Suite::Planner => planner::run(&programs, &mut results).await,
                Suite::Framework => framework::run(&programs, runs, &mut results).await,
                Suite::Scaling => framework::scale(&programs, &mut results).await,
                Suite::Webhook => webhook::run(&programs, runs, &mut results).await,
                Suite::Live => live::run(&programs, runs, &mut results).await,
                Suite::Replay => self.replay.run(&programs, &mut results).await,
                Suite::Soak => soak::run(&programs, &mut results).await,
            };
            measured.with_context(|| format!("The suite {} failed", suite.name()))?;
            println!("## {}\n\n{}", suite.name(), results.tables());
            results.keep(*suite)?;
        }
        Ok(())
    }
}

async fn start_cluster(nodes: usize) -> Result<Cluster> {
    let cluster = Cluster::builder()
        .nodes(nodes)
        .without_delays()
        .timeout(STEP_TIMEOUT)
        .start();
    crate::progress::step("Starting a cluster", cluster).await
}
