//! Gates: a pass goes on once enough of a workload runs.

mod history;
mod members;

use std::time::Duration;

use jiff::Timestamp;
use seaworthy_readiness::{Policy, Verdict, Workload};
use serde::Deserialize;

pub(crate) use self::history::{Reading, Record};
pub(crate) use self::members::sources;
use crate::cache::Topic;
use crate::cluster::encode;
use crate::object::{Kind, Object, ObjectKey};
use crate::stop::Class;
use crate::{Context, Error, Result, Stop, text};

/// What a pass waits for. A plain [`Policy`] converts into the usual one, [`Gate::current`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Gate {
    policy: Policy,
    any_revision: bool,
    keep_capacity: bool,
    checked: bool,
}

impl Gate {
    /// Opens when enough of the workload's **present** template runs, and the rest is only unschedulable.
    ///
    /// Put a migration behind it. Once open it stays open for that template: a dip shows in the conditions
    /// after the policy's grace, but holds nothing back.
    pub fn current(policy: Policy) -> Self {
        Self { policy, any_revision: false, keep_capacity: false, checked: false }
    }

    /// Opens when enough pods of **any** template are available, and then stays open through rollouts.
    ///
    /// Put a webhook's registration behind it. The conditions still show a crash or a stuck rollout.
    pub fn serving(policy: Policy) -> Self {
        Self { any_revision: true, ..Self::current(policy) }
    }

    /// Keeps it closed, with the reason `CapacityRegressed`, when a rollout ends with fewer replicas available
    /// than it began with. That is `Stalled` after the policy's grace. Without this, the `Degraded` message only says so.
    pub fn keeping_capacity(mut self) -> Self {
        self.keep_capacity = true;
        self
    }
}

impl From<Policy> for Gate {
    fn from(policy: Policy) -> Self {
        Self::current(policy)
    }
}

/// Whether a pass may go through a gate, from [`Context::check`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Passage {
    verdict: Verdict,
    open: bool,
}

impl Passage {
    /// Whether the pass may go on. With the latch and the other guards, this can differ from the verdict's own answer.
    pub fn is_open(&self) -> bool {
        self.open
    }

    /// The verdict on the workload as it is now.
    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    fn or_stop(self) -> Result<Verdict> {
        if self.open {
            Ok(self.verdict)
        } else {
            Err(Stop::new(Class::Gate, "GateClosed", self.verdict.message()))
        }
    }
}

/// No watch sees what an application check looks at, so it is repeated: soon after a veto, and seldom otherwise.
const RECHECK_VETOED: Duration = Duration::from_secs(5);
const RECHECK_PASSED: Duration = Duration::from_secs(30);

impl Context {
    /// Ends the pass as waiting, through `?`, unless the gate on `workload` is open.
    ///
    /// Give it what [`Context::apply`] returned, so that it knows the generation to wait for. Any kind will
    /// do: a Deployment, StatefulSet, DaemonSet or Job is judged by its pods, and another operator's
    /// resource by its conditions. The verdict goes into the owner's conditions, open or not. Waiting is no
    /// error: the pass runs again when a pod changes, or when the verdict would change by itself.
    pub async fn gate<K: Object>(&mut self, workload: &K, gate: impl Into<Gate>) -> Result<Verdict> {
        self.check(workload, gate).await?.or_stop()
    }

    /// As [`Context::gate`], but a closed gate does not end the pass, so that independent branches go on.
    ///
    /// Such a pass is not complete, and prunes nothing.
    pub async fn check<K: Object>(&mut self, workload: &K, gate: impl Into<Gate>) -> Result<Passage> {
        let judged =
            self.judge(&Kind::of::<K>(), ObjectKey::of(workload), encode(workload)?, gate.into()).await?;
        Ok(self.conclude(judged, None))
    }

    /// As [`Context::gate`], with a check of the application's own, since a count of pods proves no quorum.
    ///
    /// `check` is called when the pods would open the gate. Its `Err` is a veto, which closes the gate even
    /// if it was latched, shows as the reason `Vetoed`, and is `Stalled` at the policy's deadline. The check
    /// is repeated every 5 seconds after a veto, and every 30 otherwise.
    pub async fn gate_if<K: Object, F: Future<Output = Result<(), String>>>(
        &mut self,
        workload: &K,
        gate: impl Into<Gate>,
        check: impl FnOnce(Verdict) -> F,
    ) -> Result<Verdict> {
        let gate = Gate { checked: true, ..gate.into() };
        let judged = self.judge(&Kind::of::<K>(), ObjectKey::of(workload), encode(workload)?, gate).await?;
        let mut veto = None;
        if judged.advance(None).1.open {
            veto = check(judged.verdict.clone()).await.err();
            self.requeue_after(if veto.is_some() { RECHECK_VETOED } else { RECHECK_PASSED });
        }
        self.conclude(judged, veto.as_deref()).or_stop()
    }

    /// Drops the history of the gates that a complete pass no longer has.
    pub(crate) fn forget_unread_gates(&mut self) {
        let read = |record: &Record| {
            self.findings.gates.iter().any(|gate| record.is_for(&gate.workload, &gate.policy))
        };
        self.memory.lock().gates.retain(read);
    }

    /// Looks at the remembered gates that this pass did not get to, so that `Available` never goes stale.
    pub(crate) async fn survey_unread_gates(&mut self) {
        let mut unread = self.memory.lock().gates.clone();
        unread.retain(|record| !self.findings.gates.iter().any(|gate| gate.workload == record.workload));
        for record in unread {
            let serving = match self.cached_workload(&record.workload) {
                Some((kind, key, json)) => {
                    let judged = self.judge(&kind, key, json, Policy::at_least(record.floor).into()).await;
                    judged.is_ok_and(|judged| judged.verdict.is_serving())
                }
                None => {
                    self.memory.lock().gates.retain(|other| other.workload != record.workload);
                    false
                }
            };
            self.findings.unread_gates.push((record.workload, serving));
        }
    }

    /// The workload that a record names.
    fn cached_workload(&self, description: &str) -> Option<(Kind, ObjectKey, serde_json::Value)> {
        let (kind, key) = description.split_once(' ')?;
        let key = key.split_once('/').map_or_else(|| ObjectKey::from(key), ObjectKey::from);
        self.cluster.caches().filter(|cache| cache.kind.api.kind == kind).find_map(|cache| {
            let json =
                self.cluster.read(cache, &Topic::Object(key.clone())).pop()?.to_json(&cache.projection)?;
            Some((cache.kind.clone(), key.clone(), json))
        })
    }

    async fn judge(
        &mut self,
        kind: &Kind,
        key: ObjectKey,
        json: serde_json::Value,
        gate: Gate,
    ) -> Result<history::Judged> {
        let name = kind.describe(&key);
        let workload = Workload::deserialize(&json)
            .map_err(|error| Error::Decode { object: name.clone(), problem: error.to_string() })?;
        let (revisions, pods) = self.members(kind, &key, &workload, &json).await?;

        // Gates that can disagree about one workload must not share a history.
        let guards = [(gate.keep_capacity, ", keeping capacity"), (gate.checked, ", checked")];
        let policy = gate.policy.to_string() + &guards.map(|(on, name)| if on { name } else { "" }).concat();
        let now = Timestamp::now();
        let earlier = self.memory.lock().gates.iter().find(|record| record.is_for(&name, &policy)).cloned();
        let record = Record::resume(
            earlier,
            &name,
            &policy,
            workload.uid(),
            &text::digest(workload.target_revision()),
        );
        let verdict = seaworthy_readiness::judge(
            &workload,
            revisions.iter().map(|revision| &**revision),
            pods.iter().map(|pod| &pod.0),
            &gate.policy,
            now,
            Some(record.wait_start(now)),
        );
        Ok(history::Judged { deadline: workload.deadline(&gate.policy), gate, record, verdict, now })
    }

    fn conclude(&mut self, judged: history::Judged, veto: Option<&str>) -> Passage {
        let (record, reading) = judged.advance(veto);
        if let Some(instant) = reading.next_change {
            // A timer that fired a moment early would find the same verdict.
            let delay = Duration::try_from(instant.duration_since(Timestamp::now())).unwrap_or_default();
            self.requeue_after(delay + Duration::from_millis(10));
        }
        let mut memory = self.memory.lock();
        match memory.gates.iter().position(|known| known.is_for(&reading.workload, &reading.policy)) {
            Some(place) => memory.gates[place] = record,
            None => {
                memory.gates.reserve_exact(1);
                memory.gates.push(record);
            }
        }
        let open = reading.open;
        self.findings.gates.push(reading);
        Passage { verdict: judged.verdict, open }
    }
}
