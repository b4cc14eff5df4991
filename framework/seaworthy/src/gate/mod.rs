//! Gates: a pass goes on once enough of a workload runs.
//!
//! The rules are those of `seaworthy-readiness` and `seaworthy-gate`. This folder feeds them from the
//! framework's caches: `target` finds the workload and `members` its pods and revisions. Each read is
//! tracked, so a change wakes the resource. What a pass gave its gates is kept, so that they can be
//! judged again without the author's code.
//!
//! It imports `api`, `client`, `cache` and `children`.

mod members;
mod target;
mod workload;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use seaworthy_gate::requeue_delay;
use seaworthy_readiness::{
    Evaluation, Gate, GateReading, GateRecord, History, Policy, Reason, RuleSet, State, Verdict,
};

use self::members::Labelling;
pub(crate) use self::members::sources;
use self::target::Target;
pub(crate) use self::workload::AsWorkload;
use crate::api::{Class, Kind, Object, Result, Stop, text};
use crate::children::{Pass, Recheck};
use crate::client::spans::{self, GATE};

/// No watch sees what an application's check looks at, so it is repeated: soon after a veto, and seldom
/// otherwise.
const RECHECK_VETOED: Duration = Duration::from_secs(5);
const RECHECK_PASSED: Duration = Duration::from_secs(30);

/// How many of the workloads that a pass has not found are named in its status.
const ABSENT_NAMED: usize = 3;

/// Whether a pass may go through a gate, from [`Context::check`](crate::Context::check).
#[derive(Clone, Debug)]
#[must_use = "`check` does not end the pass: ask `.is_open()`, or call `gate`"]
pub struct Passage {
    verdict: Verdict,
    open: bool,
}

impl Passage {
    /// Whether the pass may go on. With the latch and the other guards, this can differ from the
    /// verdict's own answer.
    pub fn is_open(&self) -> bool {
        self.open
    }

    /// The verdict on the workload as it is now.
    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }
}

/// The gates of one pass.
pub(crate) struct Gates {
    pass: Arc<Pass>,
    pub(crate) memory: Arc<Mutex<GateMemory>>,
    pub(crate) readings: Vec<GateReading>,
    /// The workloads of earlier passes' gates that this one did not reach, and whether each serves.
    pub(crate) unreached: Vec<(String, bool)>,
    /// The wait for the first workload that was given to a gate as absent.
    absent: Option<Stop>,
    calls: Vec<GateCall>,
    /// More than `calls` if one has failed.
    calls_begun: usize,
    /// Whether the author's code has displayed the message of a closed gate.
    saw_message: Arc<AtomicBool>,
}

/// What is kept of an owner's gates from one pass to the next.
#[derive(Default)]
pub(crate) struct GateMemory {
    pub(crate) history: History,
    /// Each workload as it was last judged, and whether its pods have our label.
    workloads: Vec<(Arc<Target>, Labelling)>,
    /// Those of the last pass that ran the author's code, unless one has failed.
    calls: Option<Box<[GateCall]>>,
    /// The latest that a gate was given. From then on, targets keep their JSON.
    rules: Option<Arc<dyn RuleSet>>,
}

/// What a pass gave a gate, and what the author's code learnt from it.
#[derive(Clone)]
struct GateCall {
    target: Arc<Target>,
    gate: Gate,
    answer: Answer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    /// Only that it is closed.
    Closed,
    /// Whether it is open, and a verdict with this hash.
    Verdict { open: bool, hash: u64 },
    /// The author's own check had a say, so only another pass can repeat it.
    Checked,
}

impl Gates {
    pub(crate) fn new(pass: Arc<Pass>, memory: Arc<Mutex<GateMemory>>) -> Self {
        Self {
            pass,
            memory,
            readings: Vec::new(),
            unreached: Vec::new(),
            absent: None,
            calls: Vec::new(),
            calls_begun: 0,
            saw_message: Arc::default(),
        }
    }

    pub(crate) async fn gate<K: Object>(
        &mut self,
        workload: Option<&K>,
        gate: impl Into<Gate>,
    ) -> Result<Verdict> {
        let gate = gate.into();
        self.calls_begun += 1;
        let workload = workload.ok_or_else(|| self.wait_for_absent(&Kind::of::<K>()))?;
        let target = self.target_for(workload, &gate).await?;
        let reading = self.evaluate(&target, &gate).await?.conclude(None);
        let answer = if reading.is_open() {
            Answer::of(&reading)
        } else {
            Answer::Closed
        };
        let result = self.verdict_if_open(&reading);
        self.record(target, gate, answer, reading);
        result
    }

    pub(crate) async fn check<K: Object>(
        &mut self,
        workload: Option<&K>,
        gate: impl Into<Gate>,
    ) -> Result<Passage> {
        let gate = gate.into();
        self.calls_begun += 1;
        let Some(workload) = workload else {
            let message = self.wait_for_absent(&Kind::of::<K>()).message;
            return Ok(Passage {
                verdict: Verdict::not_found().overruled(
                    State::Progressing,
                    Reason::NotFound,
                    &message,
                ),
                open: false,
            });
        };
        let target = self.target_for(workload, &gate).await?;
        let reading = self.evaluate(&target, &gate).await?.conclude(None);
        let passage = Passage {
            verdict: reading.verdict().clone(),
            open: reading.is_open(),
        };
        self.record(target, gate, Answer::of(&reading), reading);
        Ok(passage)
    }

    pub(crate) async fn gate_if<K: Object, F: Future<Output = Result<(), String>>>(
        &mut self,
        workload: Option<&K>,
        gate: impl Into<Gate>,
        check: impl FnOnce(Verdict) -> F,
    ) -> Result<Verdict> {
        let gate = gate.into().vetoable();
        self.calls_begun += 1;
        let workload = workload.ok_or_else(|| self.wait_for_absent(&Kind::of::<K>()))?;
        let target = self.target_for(workload, &gate).await?;
        let evaluation = self.evaluate(&target, &gate).await?;
        let mut reading = evaluation.clone().conclude(None);
        let mut answer = Answer::Closed;
        if reading.is_open() {
            answer = Answer::Checked;
            match check(reading.verdict().clone()).await {
                Ok(()) => self.pass.requeue_after(RECHECK_PASSED),
                Err(veto) => {
                    reading = evaluation.conclude(Some(&veto));
                    self.pass.requeue_after(RECHECK_VETOED);
                }
            }
        }
        let result = self.verdict_if_open(&reading);
        self.record(target, gate, answer, reading);
        result
    }

    pub(crate) fn all_open(&self) -> bool {
        self.readings.iter().all(GateReading::is_open)
    }

    /// Fails if a gate was given no workload, though the author's code went on.
    pub(crate) fn require_workloads(&self) -> Result {
        self.absent.clone().map_or(Ok(()), Err)
    }

    /// Forgets this pass's readings, since the author's code is to run again.
    pub(crate) fn start_over(&mut self) {
        self.readings.clear();
        self.absent = None;
        self.calls.clear();
        self.calls_begun = 0;
    }

    /// Keeps what the author's code gave its gates, for [`Gates::judge_again`].
    pub(crate) fn remember_calls(&mut self) {
        let calls = std::mem::take(&mut self.calls);
        let is_repeatable =
            calls.len() == self.calls_begun && !self.saw_message.load(Ordering::Relaxed);
        self.memory.lock().calls = is_repeatable.then(|| calls.into());
    }

    /// Reads the last pass's gates again, and returns whether the author's code would get the answers
    /// that it got then. If so, `readings` is as after a pass. If not, call [`Gates::start_over`].
    pub(crate) async fn judge_again(&mut self) -> bool {
        let Some(calls) = self.memory.lock().calls.take() else {
            return false;
        };
        self.calls_begun = calls.len();
        for call in calls {
            let Some(target) = self.refreshed(&call.target) else {
                return false;
            };
            let Ok(evaluation) = self.evaluate(&target, &call.gate).await else {
                return false;
            };
            let reading = evaluation.conclude(None);
            let is_same = match call.answer {
                Answer::Closed => !reading.is_open(),
                answer => answer == Answer::of(&reading),
            };
            if !is_same {
                return false;
            }
            self.record(target, call.gate, call.answer, reading);
        }
        self.remember_calls();
        true
    }

    /// Drops the history of the gates that a complete pass no longer has.
    pub(crate) fn forget_unreached(&mut self) {
        let mut memory = self.memory.lock();
        memory.history.retain_read(&self.readings);
        memory.workloads.retain(|(target, _)| {
            let uid = target.workload.uid();
            self.readings.iter().any(|gate| gate.record().uid() == uid)
        });
    }

    /// Judges the remembered gates that this pass did not reach, so that `Available` never goes stale.
    pub(crate) async fn survey_unreached(&mut self) {
        let is_unreached = |record: &&GateRecord| {
            let mut readings = self.readings.iter();
            !readings.any(|gate| gate.record().is_same_workload(record))
        };
        let unreached: Vec<GateRecord> = {
            let memory = self.memory.lock();
            let records = memory.history.records().iter();
            records.filter(is_unreached).cloned().collect()
        };
        for record in unreached {
            let Some((kind, key)) = self.watched_workload(&record) else {
                continue;
            };
            let serving = match self.stored(&kind, &key).await {
                Ok(Some(target)) => {
                    let mut gate = Gate::from(Policy::at_least(record.floor()));
                    if let Some(rules) = self.memory.lock().rules.clone() {
                        gate = gate.with_rules(rules);
                    }
                    let evaluation = self.evaluate(&target, &gate).await;
                    evaluation.is_ok_and(|evaluation| evaluation.verdict().is_serving())
                }
                Ok(None) => {
                    let history = &mut self.memory.lock().history;
                    history.retain(|other| !other.is_same_workload(&record));
                    false
                }
                Err(_) => false,
            };
            self.unreached.push((record.describe(), serving));
        }
    }

    /// A `None` does not say what was asked for, so this names what the pass has looked for in vain.
    fn wait_for_absent(&mut self, kind: &Kind) -> Stop {
        let keys = self.pass.not_found(kind);
        let names = keys.iter().take(ABSENT_NAMED).map(|key| kind.describe(key));
        let names = Vec::from_iter(names).join(", ");
        let message = match keys.len() {
            0 => format!("the {} to wait for does not exist", kind.api.kind),
            1 => format!("{names} does not exist"),
            2..=ABSENT_NAMED => format!("{names} do not exist"),
            all => format!("{names} and {} more do not exist", all - ABSENT_NAMED),
        };
        let stop = Stop::waiting("NotFound", message);
        self.absent.get_or_insert_with(|| stop.clone());
        stop
    }

    async fn target_for<K: Object>(&self, workload: &K, gate: &Gate) -> Result<Arc<Target>> {
        if let Some(rules) = gate.rules() {
            self.memory.lock().rules = Some(rules.clone());
        }
        self.target_as_of(workload).await
    }

    /// Judges from the caches, and leaves the history as it is.
    async fn evaluate(&self, target: &Arc<Target>, gate: &Gate) -> Result<Evaluation> {
        self.pass.confirm_reads(Recheck::New).await;
        let members = self.members(target).await?;
        let mut workload = Cow::Borrowed(&target.workload);
        if let Some((rules, json)) = gate.rules().zip(target.json.as_ref()) {
            workload = Cow::Owned(workload.into_owned().with_rules(json, rules));
        }
        if workload.lacks_status() {
            let discovery = &self.pass.client().discovery;
            // Boxed, since few passes come here and every pass holds this future.
            let has_status =
                Box::pin(discovery.has_status(workload.api_version(), workload.kind())).await?;
            workload = Cow::Owned(workload.into_owned().defined_with_status(has_status));
        }
        let history = &self.memory.lock().history;
        Ok(members.evaluate(&workload, gate, history, Timestamp::now()))
    }

    fn verdict_if_open(&self, reading: &GateReading) -> Result<Verdict> {
        let verdict = reading.verdict();
        if reading.is_open() {
            return Ok(verdict.clone());
        }
        Err(Stop {
            was_displayed: Some(self.saw_message.clone()),
            ..Stop::new(Class::Gate, "GateClosed", verdict.message())
        })
    }

    fn record(&mut self, target: Arc<Target>, gate: Gate, answer: Answer, reading: GateReading) {
        if let Some(instant) = reading.next_change() {
            self.pass.requeue_after(requeue_delay(instant));
        }
        spans::note(GATE, "object", || reading.record().describe());
        spans::note(GATE, "open", || reading.is_open().to_string());
        spans::note(GATE, "state", || format!("{:?}", reading.verdict().state()));
        self.memory.lock().history.record(&reading);
        self.readings.push(reading);
        self.calls.push(GateCall {
            target,
            gate,
            answer,
        });
    }
}

impl Answer {
    fn of(reading: &GateReading) -> Self {
        Self::Verdict {
            open: reading.is_open(),
            hash: text::hash(reading.verdict()),
        }
    }
}
