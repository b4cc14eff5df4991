//! Runs jobs side by side, and reports each as it ends.

use std::{
    io::{Read, Seek},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream::FuturesUnordered};
use seaworthy_testkit::detached;
use tokio::time::{MissedTickBehavior, interval_at};

use super::{
    load::{Limits, Load},
    suite::Job,
};

/// How long the load is sampled before one more job starts. By then the last one's control plane
/// shows in it.
const SAMPLE_PERIOD: Duration = Duration::from_millis(700);

struct Outcome {
    name: String,
    threads: usize,
    is_heavy: bool,
    took: Duration,
    /// How it ended and all that it printed, if it failed.
    failure: Option<String>,
    /// Its lines on what it has passed over.
    skipped: Vec<String>,
}

/// Starts the jobs in order, and runs them all, whichever fail.
pub(super) async fn run(jobs: Vec<Job>, limits: Limits) -> Result<()> {
    let began = Instant::now();
    let total = jobs.len();
    let mut waiting = jobs;
    let mut running = FuturesUnordered::new();
    let mut failed = Vec::new();
    let mut load = Load::new();
    let mut samples = interval_at((began + SAMPLE_PERIOD).into(), SAMPLE_PERIOD);
    samples.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut in_use = InUse::default();
    let mut has_room = false;
    while !(waiting.is_empty() && running.is_empty()) {
        while let Some(index) = in_use.next(&waiting, limits, has_room) {
            let job = waiting.remove(index);
            in_use.threads += job.threads;
            in_use.heavy += usize::from(job.is_heavy());
            has_room = false;
            running.push(execute(job));
        }
        tokio::select! {
            _ = samples.tick() => has_room = load.had_room(),
            Some(outcome) = running.next() => {
                let outcome = outcome?;
                in_use.threads -= outcome.threads;
                in_use.heavy -= usize::from(outcome.is_heavy);
                // A job that has ended before it could show in the load leaves the room that it was
                // given.
                has_room |= outcome.took < SAMPLE_PERIOD;
                outcome.report(total - waiting.len() - running.len(), total);
                failed.extend(outcome.failure.map(|_| outcome.name));
            }
        }
    }
    ensure!(
        failed.is_empty(),
        "these tests failed, and their output is above:\n  {}",
        failed.join("\n  ")
    );
    eprintln!("The tests passed in {} s.", began.elapsed().as_secs());
    Ok(())
}

/// What the running jobs take.
#[derive(Default)]
struct InUse {
    threads: usize,
    heavy: usize,
}

impl InUse {
    /// Which of the waiting jobs may start now, if any.
    fn next(&self, waiting: &[Job], limits: Limits, has_room: bool) -> Option<usize> {
        // A heavy job keeps two cores busy.
        let takes_heavy = self.heavy < (limits.min / 2).max(1);
        let (index, job) = waiting
            .iter()
            .enumerate()
            .find(|(_, job)| takes_heavy || !job.is_heavy())?;
        let fits = has_room && self.threads + job.threads <= limits.max;
        (self.threads < limits.min || fits).then_some(index)
    }
}

async fn execute(job: Job) -> Result<Outcome> {
    let is_heavy = job.is_heavy();
    let Job {
        name,
        mut command,
        threads,
    } = job;
    let began = Instant::now();
    // Not a pipe, which a process that the test leaves behind could hold open.
    let mut output = tempfile::tempfile().context("cannot create a temporary file")?;
    command
        .stdout(output.try_clone()?)
        .stderr(output.try_clone()?);
    let status = detached::run_child(command).await?;
    let mut printed = Vec::new();
    output.rewind()?;
    output.read_to_end(&mut printed)?;
    let printed = String::from_utf8_lossy(&printed);
    let failure = (!status.success()).then(|| format!("{printed}\n{name} ended with {status}\n"));
    let skipped = printed.lines().filter(|line| line.starts_with("skipped: "));
    let skipped = skipped.map(str::to_owned).collect();
    Ok(Outcome {
        name,
        threads,
        is_heavy,
        took: began.elapsed(),
        failure,
        skipped,
    })
}

impl Outcome {
    fn report(&self, number: usize, total: usize) {
        let verdict = if self.failure.is_some() {
            "FAILED"
        } else {
            "ok"
        };
        let seconds = self.took.as_secs_f64();
        let name = &self.name;
        eprintln!("{number:>4}/{total} {verdict:<6} {seconds:>5.1} s  {name}");
        for line in &self.skipped {
            eprintln!("{:26}{line}", "");
        }
        if let Some(failure) = &self.failure {
            eprintln!("{failure}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_starts_if_there_is_room_and_heavy_ones_take_turns() {
        let job = |name: &str| Job {
            name: name.into(),
            command: std::process::Command::new(""),
            threads: 1,
        };
        let waiting = [job("webapp two_hundred_apps"), job("light")];
        let next = |threads, heavy, has_room| {
            InUse { threads, heavy }.next(&waiting, Limits { min: 2, max: 12 }, has_room)
        };
        assert_eq!(
            next(1, 0, false),
            Some(0),
            "each core has a test, however busy it is"
        );
        assert_eq!(next(2, 0, false), None);
        assert_eq!(next(2, 0, true), Some(0));
        assert_eq!(next(2, 1, true), Some(1));
        assert_eq!(next(12, 0, true), None);
    }
}
