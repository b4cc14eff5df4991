//! Runs a scenario under one fault after another, and compares where it ends.
//!
//! The run without faults is the reference: it gives the number of writes, each of which is a crash
//! point, and the state to expect. `plan` chooses the cases and their faults. Each case is a
//! [`Trial`] in a new namespace, and `state` makes its objects comparable with the reference's.

mod plan;
pub(crate) mod state;
mod trial;

use std::{fmt, time::Duration};

use serde::Serialize;
use serde_json::Value;

use self::plan::{Case, Choice, VARIABLE};
pub use self::trial::Trial;
use crate::{
    ApiFault, Cluster,
    error::{Error, Result},
};

/// Shows that an operator gets to the same end whichever write it crashes after, and whatever the
/// API server does to it. [`Cluster::sweep`] makes one.
///
/// The scenario runs once without faults, which gives the number of writes and the state to expect.
/// It then runs with a crash after the first write, after the second, and so on, and then under
/// seeded mixes of the other [`ApiFault`]s. All these [`Trial`]s share the cluster, each in a
/// namespace of its own.
///
/// By default only a [`sample`](Self::sample) runs. `SEAWORTHY_SWEEP=all` runs every crash point
/// and 20 mixes, and `SEAWORTHY_SWEEP=crash:4` or `mix:7` repeats one trial.
///
/// ```no_run
/// # async fn test(cluster: seaworthy_testkit::Cluster, manifest: &str) -> seaworthy_testkit::Result {
/// let sweep = cluster.sweep("webapp").run(async |trial| {
///     trial.apply(manifest).await?;
///     trial.wait_ready(manifest).await?;
///     trial.state().await
/// });
/// println!("{}", sweep.await?);
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use]
pub struct Sweep<'a> {
    cluster: &'a Cluster,
    account: String,
    sample: Choice,
    ignored: Vec<String>,
    timeout: Duration,
}

/// What a [`Sweep`] that passed has tried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Swept {
    /// The writes of the run without faults, and so the number of crash points.
    pub writes: usize,
    /// The crashes that happened. A trial can end with fewer writes than its crash waits for.
    pub crashes: usize,
    /// The mixes that ran.
    pub mixes: usize,
    /// The requests that those mixes hit.
    pub other_faults: usize,
}

impl<'a> Sweep<'a> {
    pub(crate) fn new(cluster: &'a Cluster, account: &str, timeout: Duration) -> Self {
        let sample = Choice::Sample {
            crashes: 3,
            mixes: 1,
        };
        Self {
            cluster,
            account: account.into(),
            sample,
            ignored: Vec::new(),
            timeout,
        }
    }

    /// How many crash points, evenly spread, and how many mixes run by default: 3 and 1 unless set.
    pub fn sample(mut self, crashes: usize, mixes: usize) -> Self {
        self.sample = Choice::Sample { crashes, mixes };
        self
    }

    /// Leaves a field of every object out of [`Trial::state`], by its JSON pointer, such as
    /// `/data/password`.
    pub fn ignore(mut self, pointer: impl Into<String>) -> Self {
        self.ignored.push(pointer.into());
        self
    }

    /// The deadline of each wait in the trials with faults, and so how long a faulty operator takes
    /// to be caught.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Runs the trials, and fails at the first in which `scenario` fails or returns something else
    /// than without faults. A scenario usually ends with [`Trial::state`].
    pub async fn run<T: Serialize>(
        self,
        scenario: impl AsyncFn(&Trial) -> Result<T>,
    ) -> Result<Swept> {
        let choice = match std::env::var(VARIABLE) {
            Ok(text) if !text.is_empty() => text.parse()?,
            _ => self.sample,
        };
        let proxy = self.cluster.proxy(&self.account).await?;
        let reference = Trial::new(&self, &proxy, Case::Faultless, None).await?;
        let expected = run_scenario(&reference, &scenario).await?;
        let mut swept = Swept {
            writes: reference.writes(),
            ..Swept::default()
        };
        if swept.writes == 0 {
            let problem = format!("nothing to sweep: {} made no write", self.account);
            return Err(Error::Invalid(problem));
        }
        for case in choice.cases(swept.writes) {
            let trial = Trial::new(&self, &proxy, case, Some(&reference)).await?;
            let outcome = run_scenario(&trial, &scenario).await?;
            if let Some(difference) = state::difference(&expected, &outcome) {
                let cause = Error::Invalid(format!("the scenario returned {difference}"));
                return Err(trial.failure(cause));
            }
            let faults = trial.hits();
            let crashes = faults
                .iter()
                .filter(|request| request.fault == Some(ApiFault::Crash))
                .count();
            swept.crashes += crashes;
            swept.other_faults += faults.len() - crashes;
            swept.mixes += usize::from(matches!(case, Case::Mix(_)));
        }
        Ok(swept)
    }
}

async fn run_scenario<T: Serialize>(
    trial: &Trial,
    scenario: &impl AsyncFn(&Trial) -> Result<T>,
) -> Result<Value> {
    let run = async {
        let outcome = tokio::select! {
            outcome = scenario(trial) => outcome?,
            never = trial.inject_watch_faults() => match never {},
        };
        trial.finish().await?;
        let invalid = |error| format!("cannot compare what the scenario returned: {error}");
        serde_json::to_value(outcome).map_err(|error| Error::Invalid(invalid(error)))
    };
    run.await.map_err(|error| trial.failure(error))
}

impl fmt::Display for Swept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} of {} crash points, and {} mixes that hit {} requests",
            self.crashes, self.writes, self.mixes, self.other_faults
        )
    }
}
