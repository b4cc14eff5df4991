//! Builds the tests, and splits them into jobs of one process each.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::load::Limits;
use crate::cargo;

/// The binaries whose tests share something within their process: a control plane, or moto's
/// installation.
const UNSPLIT: [&str; 2] = ["live", "ec2"];
/// Parts of the names of the jobs that wait longest. Begun late, one of these would run alone at
/// the end.
const LONGEST: &[&str] = &[
    "live (",
    "ec2 (",
    "each_broken_operator",
    "passes_the_check",
    "follow_every_change",
    "helms_own_chart",
    "no_crash",
    "random_mixes_drift",
    "each_successor_finds",
    "outlast_a_restart",
    "each_reason_to_go",
    "the_pods_that_will_come",
    "a_move_starts_the_successor",
    "a_drain_ends_without",
    "launches_that_place_no_pod",
    "a_buffer_keeps_warm_room",
    "overlays_and_reservations_steer",
    "repair_obeys_budgets",
    "devices_gangs_and",
    "the_other_replica_takes_over",
    "rotation_and_healing",
    "goes_through_day_two",
    "an_install_takes_its_settings",
    "a_script_that_leaks_a_child",
    "an_app_that_is_short_of_nodes",
];
/// Likewise, of those with hundreds of pods. They load the machine only some time after their
/// start, and several together would miss their deadlines.
const HEAVY: &[&str] = &[
    "a_scaled_down_cluster",
    "hopeless_pods_cost",
    "no_node_gets_more_volumes",
    "two_hundred_apps",
    "the_real_scheduler_agrees",
];

pub(super) struct Job {
    pub(super) name: String,
    pub(super) command: Command,
    /// How many tests it runs at once.
    pub(super) threads: usize,
}

impl Job {
    pub(super) fn is_heavy(&self) -> bool {
        HEAVY.iter().any(|part| self.name.contains(part))
    }

    /// Jobs start in this order.
    fn rank(&self) -> usize {
        LONGEST
            .iter()
            .chain(HEAVY)
            .position(|part| self.name.contains(part))
            .unwrap_or(usize::MAX)
    }
}

struct Binary {
    name: String,
    path: PathBuf,
    package: PathBuf,
    /// Unit tests start no control plane, and are too quick to be worth a process each.
    is_unit: bool,
}

/// In the order in which to start them. A test's name, for `filters`, is its binary's, a space, and
/// its path.
pub(super) async fn jobs(
    packages: &[&str],
    filters: &[String],
    limits: Limits,
) -> Result<Vec<Job>> {
    let is_wanted =
        |name: &str| filters.is_empty() || filters.iter().any(|filter| name.contains(filter));
    let mut jobs = Vec::new();
    for binary in build(packages).await? {
        let mut tests = binary.tests()?;
        tests.retain(|test| is_wanted(&format!("{} {test}", binary.name)));
        if tests.is_empty() {
            continue;
        }
        if binary.is_unit || UNSPLIT.contains(&binary.name.as_str()) {
            let threads = if binary.is_unit {
                1
            } else {
                (limits.max / 3).clamp(1, tests.len())
            };
            jobs.push(binary.job(&format!("({} tests)", tests.len()), &tests, threads));
        } else {
            for test in &tests {
                jobs.push(binary.job(test, std::slice::from_ref(test), 1));
            }
        }
    }
    if filters.is_empty() {
        let mut command = cargo::command(&["test", "--doc", "--no-fail-fast"]);
        command.args(packages).env("RUSTDOCFLAGS", "-D warnings");
        jobs.push(Job {
            name: "the examples in the docs".into(),
            command,
            threads: limits.min,
        });
    }
    jobs.sort_by_key(Job::rank);
    Ok(jobs)
}

async fn build(packages: &[&str]) -> Result<Vec<Binary>> {
    let messages = cargo::messages(&[&["test", "--no-run"], packages].concat()).await?;
    let tests = messages
        .iter()
        .filter(|message| message["profile"]["test"] == true);
    tests
        .map(|message| {
            Binary::read(message).with_context(|| format!("cannot read cargo's {message}"))
        })
        .collect()
}

impl Binary {
    fn read(message: &Value) -> Option<Self> {
        Some(Self {
            name: message["target"]["name"].as_str()?.into(),
            path: message["executable"].as_str()?.into(),
            package: Path::new(message["manifest_path"].as_str()?)
                .parent()?
                .into(),
            is_unit: message["target"]["kind"][0] != "test",
        })
    }

    /// Without those that are ignored.
    fn tests(&self) -> Result<Vec<String>> {
        let ignored = self.list(&["--ignored"])?;
        let mut tests = self.list(&[])?;
        tests.retain(|test| !ignored.contains(test));
        Ok(tests)
    }

    fn list(&self, flags: &[&str]) -> Result<Vec<String>> {
        let failed = || format!("cannot list the tests of {}", self.path.display());
        let mut command = self.command();
        command.args(["--list", "--format=terse"]).args(flags);
        let output = command.output().with_context(failed)?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{}: {errors}", failed());
        let lines = String::from_utf8_lossy(&output.stdout);
        Ok(lines
            .lines()
            .filter_map(|line| line.strip_suffix(": test"))
            .map(String::from)
            .collect())
    }

    fn job(&self, title: &str, tests: &[String], threads: usize) -> Job {
        let mut command = self.command();
        command
            .arg(format!("--test-threads={threads}"))
            .arg("--exact")
            .args(tests);
        Job {
            name: format!("{} {title}", self.name),
            command,
            threads,
        }
    }

    /// In its package's folder, as under cargo.
    fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command
            .current_dir(&self.package)
            .env("CARGO_MANIFEST_DIR", &self.package);
        command
    }
}
