//! Runs one sequence on one resource.
//!
//! `steps` has what each step does and expects, with `changes`, `losses` and `no_node` for the longer
//! ones. `writes` has their requests, and `disturb` what happens to the operator meanwhile. A step
//! ends in a `wait` for what it expects. That follows the audit log (`activity`), and takes a
//! snapshot (`look`) only after a write.

mod activity;
mod changes;
mod disturb;
mod look;
mod losses;
mod no_node;
mod steps;
mod wait;
mod writes;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde_json::Value;

use self::{activity::Activity, disturb::Disturbed};
use super::{
    Check,
    input::sequence::{Action, Sequence},
    judge::{Judge, Passwords, generated::Generated, status},
    nodes::Shortage,
    operator::{Exit, Operator},
    plan::{Plan, Reference},
    snapshot::{Snapshot, Stored},
};
use crate::{
    Admin, Property,
    error::{Error, Result},
};

/// How long a trial waits. Only the time in which the operator could work counts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pace {
    /// For no further change, once all is as expected.
    pub(super) quiet: Duration,
    /// The same, where the state alone does not show that the operator has acted.
    pub(super) hold: Duration,
    /// The same, to show that the operator has settled for good.
    pub(super) rest: Duration,
    /// For a further change, while something is not as expected.
    pub(super) patience: Duration,
}

pub(super) struct Outcome {
    pub(super) ending: Ending,
    pub(super) crashes: usize,
    /// The longest that the operator paused before it went on.
    pub(super) longest_pause: Duration,
    pub(super) notes: BTreeSet<String>,
}

pub(super) enum Ending {
    Passed,
    /// The step of this number was declined.
    Refused(usize),
    Failed(Box<Failure>),
}

#[derive(Clone, Debug)]
pub(super) struct Failure {
    /// Up to the step that failed.
    pub(super) sequence: Sequence,
    pub(super) symptom: Symptom,
    pub(super) detail: String,
    /// What each step did.
    pub(super) story: Vec<String>,
    /// The spec whose reference was expected.
    pub(super) spec: Value,
    /// The most crashes of any step.
    pub(super) crashes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Symptom {
    Unsettled,
    Exit,
    State,
    /// The state after a change was undone.
    Stuck,
    Shortage,
    Claim,
    Leftover,
}

/// Why a step does not end well.
enum Stop {
    Failed(Symptom, String),
    Refused(String),
    Error(Error),
}

pub(super) struct Trial<'a> {
    operator: &'a Operator<'a>,
    /// In the resource's namespace.
    admin: Admin,
    pace: Pace,
    judge: Judge<'a>,
    activity: Activity,
    snapshot: Snapshot,
    /// The spec that was last written.
    spec: Value,
    expected: Option<Arc<Reference>>,
    /// Those that have to stay.
    claims: Vec<Stored>,
    passwords: Passwords,
    /// The `generateName` of each child, by title, which a restore drops.
    name_prefixes: BTreeMap<String, String>,
    earlier_exit: Option<Exit>,
    disturbed: Disturbed,
    shortage: Option<Shortage>,
    longest_pause: Duration,
    /// The number of the child that was deleted last.
    deleted_child: Option<usize>,
    story: Vec<String>,
    notes: BTreeSet<String>,
}

impl<'a> Trial<'a> {
    /// No other trial that runs meanwhile may have this `number`.
    pub(super) async fn new(
        check: &'a Check,
        operator: &'a Operator<'a>,
        generated: &Generated,
        pace: Pace,
        number: usize,
    ) -> Result<Self> {
        let name = format!("{}-{number:06}", operator.name);
        let sample = &operator.sample;
        let namespace = match &sample.fixed_namespace {
            _ if !sample.is_namespaced => "",
            Some(fixed) => fixed,
            None => &name,
        };
        let admin = match namespace {
            "" => Admin::clone(operator.cluster),
            _ => operator.cluster.in_namespace(namespace).await?,
        };
        Ok(Self {
            earlier_exit: operator.wait_started().await?,
            activity: Activity::new(operator, namespace)?,
            judge: Judge {
                check,
                generated: generated.clone(),
                words: BTreeSet::new(),
                namespace: namespace.into(),
                has_history: false,
            },
            snapshot: Snapshot {
                trial: name,
                ..Snapshot::default()
            },
            operator,
            admin,
            pace,
            spec: Value::Null,
            expected: None,
            claims: Vec::new(),
            passwords: Passwords::new(),
            name_prefixes: BTreeMap::new(),
            disturbed: Disturbed::default(),
            shortage: None,
            longest_pause: Duration::ZERO,
            deleted_child: None,
            story: Vec::new(),
            notes: BTreeSet::new(),
        })
    }

    pub(super) async fn run(mut self, plan: &Plan) -> Result<Outcome> {
        let mut ending = Ending::Passed;
        let mut crashes = Vec::new();
        for (index, (step, goal)) in plan.sequence.steps.iter().zip(&plan.goals).enumerate() {
            self.story.push(String::new());
            let done = self.step(step, goal).await;
            crashes.push(self.end_disturbance());
            tracing::debug!("{}: {}", self.snapshot.trial, self.story[index]);
            match done {
                Ok(()) => continue,
                Err(Stop::Error(error)) => return Err(error),
                Err(Stop::Refused(why)) => {
                    self.notes.insert(format!("Refused: {why}"));
                    ending = Ending::Refused(index);
                }
                Err(Stop::Failed(symptom, detail)) => {
                    let mut sequence = plan.sequence.clone();
                    sequence.steps.truncate(index + 1);
                    if let Action::DeleteChild(child) = &mut sequence.steps[index].action {
                        *child = self.deleted_child;
                    }
                    let mut failure = self.failure(sequence, symptom, detail);
                    failure.crashes = crashes.iter().copied().max().unwrap_or(0);
                    ending = Ending::Failed(failure.into());
                }
            }
            break;
        }
        self.clean_up().await?;
        Ok(Outcome {
            ending,
            crashes: crashes.iter().sum(),
            longest_pause: self.longest_pause,
            notes: self.notes,
        })
    }

    /// Creates a resource, leaves it alone until nothing has changed for `hold`, and deletes it.
    /// The inner error is the API server's refusal of the spec.
    pub(super) async fn take_reference(
        mut self,
        spec: &Value,
        hold: Duration,
    ) -> Result<Result<(Reference, Option<(Symptom, String)>), String>> {
        let created = match self.create(spec).await {
            Err(Stop::Refused(why)) => return Ok(Err(why)),
            Err(stop) => Err(stop),
            Ok(()) => self.wait_for_first_state(hold).await,
        };
        tracing::debug!("{}: the reference of {spec}", self.snapshot.trial);
        let reference = Reference {
            spec: spec.clone(),
            snapshot: self.snapshot.clone(),
            held: hold,
            is_repeated: false,
            longest_pause: self.longest_pause,
            refused_writes: self.activity.refused_writes(),
        };
        let deleted = match created {
            Ok(()) => {
                self.remember_claims();
                self.delete().await
            }
            stopped => stopped,
        };
        let failure = match deleted {
            Ok(()) | Err(Stop::Refused(_)) => None,
            Err(Stop::Failed(symptom, detail)) => Some((symptom, detail)),
            Err(Stop::Error(error)) => return Err(error),
        };
        self.clean_up().await?;
        Ok(Ok((reference, failure)))
    }

    async fn wait_for_first_state(&mut self, hold: Duration) -> Result<(), Stop> {
        let problems = |trial: &Self| {
            let snapshot = &trial.snapshot;
            let has_reacted = snapshot.children().next().is_some() || !snapshot.status().is_null();
            let is_done = has_reacted
                && !status::is_behind(snapshot)
                && status::is_ready(snapshot) != Some(false);
            Vec::from_iter((!is_done).then(String::new))
        };
        match self
            .wait(wait::Until::Quiet(hold), Symptom::State, problems)
            .await
        {
            // An operator may keep trying, and reporting on, a spec that does not work.
            Err(Stop::Failed(Symptom::State | Symptom::Unsettled, _))
                if !problems(self).is_empty() =>
            {
                Ok(())
            }
            waited => waited,
        }
    }

    fn failure(&self, sequence: Sequence, symptom: Symptom, detail: String) -> Failure {
        let expected = self.expected.as_ref();
        Failure {
            sequence,
            symptom,
            detail,
            story: self.story.clone(),
            spec: expected
                .map_or(&self.spec, |reference| &reference.spec)
                .clone(),
            crashes: 0,
        }
    }

    /// Adds to the story of the present step.
    fn tell(&mut self, text: impl AsRef<str>) {
        if let Some(line) = self.story.last_mut() {
            *line += text.as_ref();
        }
    }

    fn skips(&self, property: Property) -> bool {
        self.judge.check.skipped.contains(&property)
    }
}

impl Failure {
    /// Once the sequence is shrunk, each of its steps is needed, and so the last fault is the cause.
    pub(super) fn property(&self) -> Property {
        let of_fault = self
            .sequence
            .steps
            .iter()
            .rev()
            .find_map(|step| step.property());
        match self.symptom {
            Symptom::Claim => Property::Claims,
            Symptom::Shortage => Property::NoNode,
            Symptom::Stuck => of_fault.unwrap_or(Property::Recovery),
            Symptom::Unsettled | Symptom::Exit => of_fault.unwrap_or(Property::Settles),
            Symptom::State => of_fault.unwrap_or(Property::SameState),
            Symptom::Leftover => of_fault.unwrap_or(Property::Cleanup),
        }
    }
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}
