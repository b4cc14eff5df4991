//! Reports a pass: its status write, and an event and a log line when the state changes.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::api::Patch;
use serde_json::json;
use tokio::time::Instant;

use super::compose::{Outcome, compose};
use super::hold::{Decision, Wait};
use super::{Condition, State, Stored, Summary};
use crate::gate::Record;
use crate::stop::{Class, REFUSED};
use crate::{Context, Error, Result, Stop};

/// How long passes may fail before the resource is `Stalled`. Flux and Helm give up on that, so it comes late.
const FAILURE_DEADLINE: SignedDuration = SignedDuration::from_mins(10);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const WRITE_ATTEMPTS: usize = 3;

impl Context {
    pub(crate) async fn report(&mut self, controller: &str, stop: Option<&Stop>, has_status: bool) -> Result {
        let now = Timestamp::now();
        let own = self.summarize(stop, now);
        let worst = self.worst(own.as_ref(), true);
        self.memory.lock().counted =
            Some(self.cluster.hub.metrics.count_object(controller, &format!("{:?}", worst.state)));
        if !has_status {
            if let Some(failure) = stop.filter(|stop| !matches!(stop.class, Class::Gate | Class::Waiting)) {
                self.warn(&failure.reason, failure);
            }
            return Ok(());
        }
        let write = async {
            for _ in 1..WRITE_ATTEMPTS {
                match self.write(stop, own.as_ref(), now).await {
                    Err(conflict) if conflict.class == Class::Stale => {
                        self.owner.refresh(&self.cluster.hub).await?
                    }
                    other => return other,
                }
            }
            self.write(stop, own.as_ref(), now).await
        };
        let late = |_| Err(Stop::retry("TimedOut", "the API server did not answer"));
        tokio::time::timeout(WRITE_TIMEOUT, write).await.unwrap_or_else(late)
    }

    /// What the way in which the pass ended says of the resource.
    fn summarize(&self, stop: Option<&Stop>, now: Timestamp) -> Option<Summary> {
        let (mut memory, generation) = (self.memory.lock(), self.owner.entry.generation);
        let earlier = memory.failing.take().filter(|(failed, _)| *failed == generation);
        let stop = stop?;
        let state = match stop.class {
            Class::Gate => return None,
            Class::Waiting | Class::Stale => State::Progressing,
            Class::Terminal | Class::Blocked => State::Stalled,
            Class::Retry => {
                let (_, since) = *memory.failing.insert(earlier.unwrap_or((generation, now)));
                let hopeless = stop.reason == REFUSED || now.duration_since(since) >= FAILURE_DEADLINE;
                if hopeless { State::Stalled } else { State::Progressing }
            }
        };
        Some(Summary::new(state, &stop.reason, &stop.message))
    }

    /// The worst of the pass's own end, its gates and its shortfalls. Of equals, the first in that order.
    fn worst(&self, own: Option<&Summary>, with_dips: bool) -> Summary {
        let gates =
            self.findings.gates.iter().filter(|gate| with_dips || !gate.dipping).map(|gate| &gate.summary);
        let worst =
            own.into_iter().chain(gates).chain(&self.findings.shortfalls).rev().max_by_key(|it| it.state);
        worst.cloned().unwrap_or_else(|| Summary::new(State::Ready, "Reconciled", ""))
    }

    async fn write(&mut self, stop: Option<&Stop>, own: Option<&Summary>, now: Timestamp) -> Result {
        let Some(latest) = self.owner.latest() else { return Ok(()) };
        let (stored, generation) = (Stored::of(&latest), self.owner.entry.generation);
        // A dip is ridden out only from a standing Ready. After a new spec, those who wait need the truth.
        let riding = self.findings.gates.iter().any(|gate| gate.dipping)
            && self.worst(own, false).state <= State::Degraded
            && stored.is("Ready")
            && stored.observed_generation() == Some(generation);
        let summary = self.worst(own, true);
        let mut gates: Vec<Record> = self.memory.lock().gates.clone();
        if riding {
            gates.iter_mut().for_each(Record::hide_dip);
        }
        let outcome = Outcome {
            generation,
            summary: (!riding).then_some(&summary),
            available: self.availability(&summary, &stored),
            retrying: stop.is_some_and(|stop| stop.class == Class::Retry),
            gates: &gates,
            findings: &self.findings,
        };
        let next = compose(&stored, &outcome, now);

        let deciding = self.findings.gates.iter().find(|gate| !riding && gate.summary == summary);
        let wait = deciding.map_or(Wait::NotAtGate, |gate| match summary.state {
            State::Progressing if gate.routine => Wait::Routine,
            State::Progressing | State::Stalled => Wait::Notable,
            State::Degraded => Wait::Shortfall,
            State::Ready | State::Suspended => Wait::NotAtGate,
        });
        let decision = self.memory.lock().pending.decide(&stored, &next, wait, Instant::now());
        match decision {
            Decision::Unchanged => return Ok(()),
            Decision::Hold(delay) => {
                self.findings.requeue_after(delay);
                return Ok(());
            }
            Decision::Write => {}
        }

        let operations = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": latest.version.to_string()},
            {"op": "add", "path": "/status", "value": next.0},
        ]);
        let patch = Patch::Json(serde_json::from_value(operations)?);
        let raw = match self.cluster.hub.patch_status(self.owner.kind(), &latest.key, &patch).await {
            Err(error) if error.is_not_found() => return self.unless_gone(error).await,
            other => other?,
        };
        self.findings.written.push(raw.version());
        let result =
            raw.status.and_then(|status| serde_json::from_str(status.get()).ok()).unwrap_or_default();
        self.memory.lock().pending.written(&next, &Stored(result), wait);
        if !riding {
            self.announce(&stored, &summary, stop);
        }
        Ok(())
    }

    /// A 404 also comes from a definition that has no status subresource.
    async fn unless_gone(&self, error: Error) -> Result {
        self.owner.refresh(&self.cluster.hub).await?;
        if self.owner.latest().is_none() { Ok(()) } else { Err(error.into()) }
    }

    fn availability(&self, summary: &Summary, stored: &Stored) -> Option<Condition> {
        let gates = &self.findings.gates;
        if let Some(gate) = gates.iter().find(|gate| !gate.serving) {
            return Some(Condition::new(
                Some(false),
                "NotServing",
                &format!("too little of {} is available", gate.workload),
            ));
        }
        let all_read = gates.len() >= self.memory.lock().gates.len();
        match (gates.is_empty(), all_read) {
            (false, true) => Some(Condition::new(Some(true), "Serving", "")),
            (true, true) => Some(Condition::new(Some(summary.state <= State::Degraded), &summary.reason, "")),
            _ if stored.condition("Available").is_some() => None,
            _ => Some(Condition::new(None, &summary.reason, "")),
        }
    }

    fn announce(&self, stored: &Stored, summary: &Summary, stop: Option<&Stop>) {
        let Summary { state, reason, message } = summary;
        let was_degraded = stored.is("Degraded");
        let is_degraded = matches!(state, State::Degraded | State::Stalled);
        let same_state = was_degraded == is_degraded && stored.is("Stalled") == (*state == State::Stalled);
        if same_state && stored.reason("Ready") == Some(reason) {
            return;
        }
        if *state == State::Stalled {
            tracing::warn!(reason, detail = message, "stalled");
        } else {
            tracing::info!(?state, reason, detail = message, "state changed");
        }
        if is_degraded || stop.is_some_and(|stop| stop.class == Class::Retry) {
            self.warn(reason, message);
        } else if was_degraded && *state == State::Ready {
            self.inform("Recovered", "everything that was asked for is there");
        }
    }
}
