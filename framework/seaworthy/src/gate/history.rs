//! The guards that need a gate's history: the latch, the start of the wait, and the capacity before a rollout.

use std::time::Duration;

use jiff::Timestamp;
use seaworthy_readiness::{self as readiness, Reason, Verdict};
use serde::{Deserialize, Serialize};

use super::Gate;
use crate::status::{State, Summary, whole_seconds};

/// What is remembered of one gate. It is stored in `status.gates`, so fields may only be added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Record {
    pub(super) workload: String,
    uid: String,
    policy: String,
    revision: String,
    pub(super) floor: u32,
    /// The latch of [`Gate::current`].
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    opened: bool,
    /// The latch of [`Gate::serving`].
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    served: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    waiting_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    available: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    available_before: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    short_since: Option<Timestamp>,
}

/// A verdict with all that is needed to apply the history to it.
pub(super) struct Judged {
    pub(super) gate: Gate,
    pub(super) record: Record,
    pub(super) verdict: Verdict,
    pub(super) deadline: Duration,
    pub(super) now: Timestamp,
}

/// What one gate contributes to a pass.
pub(crate) struct Reading {
    pub(crate) workload: String,
    pub(super) policy: String,
    pub(crate) open: bool,
    pub(crate) serving: bool,
    pub(crate) summary: Summary,
    /// The workload was fine, and has been short for less than the grace.
    pub(crate) dipping: bool,
    /// The reason is one that a healthy start passes through.
    pub(crate) routine: bool,
    pub(super) next_change: Option<Timestamp>,
}

impl Record {
    /// The history that still applies. A new template keeps only what is about the workload as a whole.
    pub(super) fn resume(
        earlier: Option<Self>,
        workload: &str,
        policy: &str,
        uid: &str,
        revision: &str,
    ) -> Self {
        let fresh = Self {
            workload: workload.to_owned(),
            uid: uid.to_owned(),
            policy: policy.to_owned(),
            revision: revision.to_owned(),
            ..Self::default()
        };
        match earlier.filter(|earlier| earlier.uid == uid) {
            Some(earlier) if earlier.revision == revision => earlier,
            Some(earlier) => Self {
                served: earlier.served,
                available_before: earlier.available.max(earlier.available_before),
                ..fresh
            },
            None => fresh,
        }
    }

    pub(super) fn is_for(&self, workload: &str, policy: &str) -> bool {
        self.workload == workload && self.policy == policy
    }

    pub(super) fn wait_start(&self, now: Timestamp) -> Timestamp {
        self.waiting_since.unwrap_or_else(|| whole_seconds(now))
    }

    /// Leaves out the start of a dip, which is not worth a write unless it outlasts the grace.
    pub(crate) fn hide_dip(&mut self) {
        if self.opened {
            self.waiting_since = None;
        }
    }
}

impl Judged {
    /// The gate's history after this verdict, and what the verdict comes to in its light.
    pub(super) fn advance(&self, veto: Option<&str>) -> (Record, Reading) {
        let Self { gate, verdict, now, .. } = self;
        let mut record = self.record.clone();
        let since = record.wait_start(*now);
        let after = |start: Timestamp, time: Duration| start.checked_add(time).unwrap_or(Timestamp::MAX);
        let mut state = state_of(verdict);
        let mut reason = if verdict.reason() == Reason::None {
            verdict.state().as_str()
        } else {
            verdict.reason().as_str()
        };
        let mut remarks = Vec::new();
        let mut next_change = verdict.next_change();
        let mut stalls_at = |deadline: Timestamp| {
            next_change =
                next_change.into_iter().chain(Some(deadline).filter(|deadline| now < deadline)).min();
            if *now < deadline { State::Progressing } else { State::Stalled }
        };

        let available = verdict.available_of_any_revision();
        let lost = record
            .available_before
            .filter(|before| verdict.is_open() && available < verdict.desired().min(*before));
        if let Some(before) = lost {
            remarks.push(format!("The rollout cut the available replicas from {before} to {available}."));
        }
        // A tight rollout looks like this for a moment, before the scheduler tries a pod again.
        record.short_since =
            lost.filter(|_| gate.keep_capacity).map(|_| record.short_since.unwrap_or(whole_seconds(*now)));
        if let Some(since) = record.short_since {
            (state, reason) = (stalls_at(after(since, gate.policy.grace_period())), "CapacityRegressed");
        }
        if let Some(veto) = veto {
            remarks.push(format!("The application's own check failed: {veto}."));
            if state <= State::Degraded {
                (state, reason) = (stalls_at(after(since, self.deadline)), "Vetoed");
            }
        }

        let fine = state <= State::Degraded;
        let grace_ends = after(since, gate.policy.grace_period());
        let dipping = record.opened && veto.is_none() && state == State::Progressing && *now < grace_ends;
        if dipping {
            next_change = next_change.into_iter().chain([grace_ends]).min();
        }
        // Nothing has been proven of a workload without replicas, and nothing holds for one that is going.
        let latches = verdict.desired() > 0 && verdict.state() != readiness::State::Terminating;
        record.floor = verdict.floor();
        record.opened = latches && (record.opened || fine);
        record.served = latches && (record.served || (verdict.is_serving() && veto.is_none()));
        record.waiting_since = (!fine && state != State::Suspended).then_some(since);
        if verdict.is_open() {
            (record.available, record.available_before) = (Some(available), lost);
        }

        remarks.push(verdict.message().to_owned());
        remarks.extend_from_slice(verdict.warnings());
        let open = veto.is_none() && if gate.any_revision { record.served } else { fine || record.opened };
        // A serving gate on no replicas is closed though nothing is amiss. What lies behind it is not done.
        let state = if fine && !open { State::Suspended } else { state };
        let reading = Reading {
            open,
            serving: verdict.is_serving() && veto.is_none(),
            summary: Summary::new(state, reason, &format!("{}: {}", record.workload, remarks.join(" "))),
            dipping,
            routine: veto.is_none() && is_routine(verdict.reason()),
            next_change,
            workload: record.workload.clone(),
            policy: record.policy.clone(),
        };
        (record, reading)
    }
}

fn state_of(verdict: &Verdict) -> State {
    match verdict.state() {
        readiness::State::Ready => State::Ready,
        readiness::State::Degraded => State::Degraded,
        readiness::State::Suspended => State::Suspended,
        readiness::State::Stalled => State::Stalled,
        readiness::State::Progressing | readiness::State::Terminating => State::Progressing,
    }
}

fn is_routine(reason: Reason) -> bool {
    use Reason::{
        AwaitingScheduler, NotObserved, PodsMissing, PodsNotReady, PodsTerminating, RollingOut, ScalingDown,
    };
    matches!(
        reason,
        NotObserved
            | PodsMissing
            | AwaitingScheduler
            | PodsNotReady
            | PodsTerminating
            | RollingOut
            | ScalingDown
    )
}
