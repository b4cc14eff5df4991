//! Runs jobs side by side, and reports each as it ends.

use std::{
    collections::VecDeque,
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

/// How long the load is watched before one more job starts. By then the last one's control plane shows in it.
const LOOK: Duration = Duration::from_millis(700);

struct Outcome {
    name: String,
    threads: usize,
    took: Duration,
    /// How it ended and all that it printed, if it failed.
    failure: Option<String>,
}

/// Starts the jobs in order, and runs them all, whichever fail.
pub(super) async fn run(jobs: Vec<Job>, limits: Limits) -> Result<()> {
    let (began, total) = (Instant::now(), jobs.len());
    let mut waiting = VecDeque::from(jobs);
    let mut running = FuturesUnordered::new();
    let mut failed = Vec::new();
    let mut load = Load::new();
    let mut looks = interval_at((began + LOOK).into(), LOOK);
    looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut threads = 0;
    let mut has_room = false;
    while !(waiting.is_empty() && running.is_empty()) {
        while let Some(job) = waiting
            .pop_front_if(|job| threads < limits.least || (has_room && threads + job.threads <= limits.most))
        {
            threads += job.threads;
            has_room = false;
            running.push(execute(job));
        }
        tokio::select! {
            _ = looks.tick() => has_room = load.had_room(),
            Some(outcome) = running.next() => {
                let outcome = outcome?;
                threads -= outcome.threads;
                // A job that has ended before it could show in the load leaves the room that it was given.
                has_room |= outcome.took < LOOK;
                outcome.report(total - waiting.len() - running.len(), total);
                failed.extend(outcome.failure.map(|_| outcome.name));
            }
        }
    }
    ensure!(failed.is_empty(), "these tests failed, and their output is above:\n  {}", failed.join("\n  "));
    eprintln!("The tests passed in {} s.", began.elapsed().as_secs());
    Ok(())
}

async fn execute(Job { name, mut command, threads }: Job) -> Result<Outcome> {
    let began = Instant::now();
    // Not a pipe, which a process that the test leaves behind could hold open.
    let mut output = tempfile::tempfile().context("cannot create a temporary file")?;
    command.stdout(output.try_clone()?).stderr(output.try_clone()?);
    let status = detached::run_tethered(command).await?;
    let mut failure = None;
    if !status.success() {
        let mut printed = Vec::new();
        output.rewind()?;
        output.read_to_end(&mut printed)?;
        failure = Some(format!("{}\n{name} ended with {status}\n", String::from_utf8_lossy(&printed)));
    }
    Ok(Outcome { name, threads, took: began.elapsed(), failure })
}

impl Outcome {
    fn report(&self, number: usize, total: usize) {
        let verdict = if self.failure.is_some() { "FAILED" } else { "ok" };
        eprintln!("{number:>4}/{total} {verdict:<6} {:>5.1} s  {}", self.took.as_secs_f64(), self.name);
        if let Some(failure) = &self.failure {
            eprintln!("{failure}");
        }
    }
}
