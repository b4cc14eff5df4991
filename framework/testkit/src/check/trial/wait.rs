//! Waits until a trial's objects are as expected and stay so, or until nothing more happens.
//!
//! A silence counts only while the operator runs and Kubernetes has nothing left to do, and only as
//! far as this process was itself running to hear it.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{Stop, Symptom, Trial};
use crate::{
    Property,
    check::{
        judge::Judge,
        snapshot::{CLAIMS, PODS, Stored},
    },
    error::{Error, Result, ignore_not_found},
    fault,
    sweep::state::listed,
};

const TICK: Duration = Duration::from_millis(100);
const LONGEST_TICK: Duration = Duration::from_millis(200);
/// A snapshot is taken once writes have paused for this long, or else now and then.
const LULL: Duration = Duration::from_millis(300);
const LOOK_PERIOD: Duration = Duration::from_millis(1500);
/// Writes that change nothing are a periodic resync if they pause for this long, and else a loop.
const RESYNC_PAUSE: Duration = Duration::from_millis(700);
/// So many of one write in one wait are a loop, whatever the time. Each object gives cause for some.
const MAX_REPEATS: usize = 50;
const REPEATS_FOR_AN_OBJECT: usize = 15;
/// A wait ends after so many times its patience, however much happens.
const PATIENCES: u32 = 4;
/// For an operator that does not come back.
const MAX_DOWNTIME: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub(super) enum Until {
    /// There is no problem, and nothing has changed for this long.
    Quiet(Duration),
    /// There has been no problem for this long, whatever changes.
    Held(Duration),
}

impl Trial<'_> {
    /// Fails with `symptom` if `problems` remain.
    pub(super) async fn wait(
        &mut self,
        until: Until,
        symptom: Symptom,
        problems: impl Fn(&Self) -> Vec<String>,
    ) -> Result<(), Stop> {
        self.release().await?;
        let (needed, must_settle) = match until {
            Until::Quiet(time) => (time, !self.skips(Property::Settles)),
            Until::Held(time) => (time, false),
        };
        let patience = self.pace.patience.max(needed);
        self.activity.repeats.clear();
        let began = Instant::now();
        let mut looked: Option<Instant> = None;
        let mut found = Vec::new();
        // How long the operator has been unable to work, or able to, and nothing has happened.
        let mut down = Duration::ZERO;
        let mut worked = Duration::ZERO;
        let mut idle = Duration::ZERO;
        let mut has_paused = false;
        let ending = loop {
            let tick = Instant::now();
            tokio::time::sleep(TICK).await;
            let tick = tick.elapsed().min(LONGEST_TICK);
            self.activity.follow(self.operator)?;
            let last_write = self.activity.last_write;
            let mut is_fresh = looked.is_some_and(|looked| looked > last_write);
            if !is_fresh
                && (last_write.elapsed() >= LULL
                    || looked.unwrap_or(began).elapsed() >= LOOK_PERIOD)
            {
                let is_first = looked.replace(Instant::now()).is_none();
                let versions = self.snapshot.versions();
                match is_first {
                    true => self.look().await?,
                    false => self.look_at_changes().await?,
                }
                self.guard_claims()?;
                self.tend().await?;
                let had_problems = !found.is_empty();
                if !self.snapshot.is_in_progress() {
                    found = problems(self);
                }
                let has_changed = must_settle && versions != self.snapshot.versions();
                if has_changed || is_first || had_problems == found.is_empty() {
                    self.longest_pause = self.longest_pause.max(idle);
                    idle = Duration::ZERO;
                    has_paused = false;
                }
                is_fresh = looked > Some(self.activity.last_write);
            }
            has_paused |= self.activity.last_operator_write.elapsed() >= RESYNC_PAUSE;
            let is_working = self.operator.is_working();
            // The crashes of other trials can keep the operator from ever getting to this one.
            (worked, down) = match is_working {
                true => (worked + tick, Duration::ZERO),
                false => (Duration::ZERO, down + tick),
            };
            idle = match is_working && !self.snapshot.is_in_progress() {
                true => idle + tick,
                false => Duration::ZERO,
            };

            let repeats = self.activity.repeats.values().copied().max().unwrap_or(0);
            let is_late = worked >= patience * PATIENCES + LOOK_PERIOD * PATIENCES;
            let is_calm = looked.is_some() && (!must_settle || (is_fresh && has_paused));
            if is_calm && idle >= if found.is_empty() { needed } else { patience } {
                break symptom;
            }
            // Beside a problem, a slow heartbeat is the lesser fault.
            let enough = if found.is_empty() { 3 } else { 12 };
            let is_writing =
                self.activity.last_operator_write.elapsed() < patience && repeats >= enough;
            let is_looping =
                repeats >= MAX_REPEATS + REPEATS_FOR_AN_OBJECT * self.snapshot.objects.len();
            if must_settle && (is_looping || (is_late && is_writing)) {
                let repeats = self
                    .activity
                    .repeats
                    .iter()
                    .filter(|(_, count)| **count > 2);
                found = repeats
                    .map(|(write, count)| format!("{count} x {write}"))
                    .collect();
                break Symptom::Unsettled;
            }
            if is_late {
                found = problems(self);
                break symptom;
            }
            if down > MAX_DOWNTIME {
                self.guard_process().await?;
                return Err(Error::Invalid(
                    "the operator does not come back after a restart".into(),
                )
                .into());
            }
        };
        self.guard_process().await?;
        match ending {
            _ if found.is_empty() => Ok(()),
            Symptom::Unsettled => Err(Stop::Failed(
                ending,
                format!("It keeps writing:{}", listed(&found)),
            )),
            _ => Err(Stop::Failed(ending, listed(&found))),
        }
    }

    /// From now on, the present claims have to stay. One that a pod owns is scratch space.
    pub(super) fn remember_claims(&mut self) {
        let claims = self
            .snapshot
            .of(CLAIMS)
            .filter(|claim| !claim.is_leaving() && !claim.is_owned_by("Pod"));
        self.claims = claims.cloned().collect();
    }

    fn guard_claims(&mut self) -> Result<(), Stop> {
        if self.skips(Property::Claims) || Judge::may_delete_claims(&self.spec) {
            self.claims.clear();
        }
        let stays = |claim: &Stored| {
            self.snapshot
                .of(CLAIMS)
                .any(|now| now.uid() == claim.uid() && !now.is_leaving())
        };
        let lost = self.claims.iter().filter(|claim| !stays(claim));
        let lost: Vec<_> = lost
            .map(|claim| format!("{} is deleted", claim.title()))
            .collect();
        match lost.is_empty() {
            true => Ok(()),
            false => Err(Stop::Failed(Symptom::Claim, listed(&lost))),
        }
    }

    async fn guard_process(&self) -> Result<(), Stop> {
        match self.operator.last_exit().await? {
            Some(exit)
                if exit.is_after(self.earlier_exit.as_ref()) && !self.skips(Property::Settles) =>
            {
                Err(Stop::Failed(
                    Symptom::Exit,
                    format!("It does not keep running: {}", exit.description),
                ))
            }
            _ => Ok(()),
        }
    }

    /// Does what the simulated nodes do not: ends Jobs, and frees the room of pods that have gone.
    async fn tend(&mut self) -> Result {
        let complete = json!({"metadata": {"annotations": {fault::ANNOTATION: "complete"}}});
        for pod in self
            .snapshot
            .of(PODS)
            .filter(|pod| pod.is_unfinished() && pod.is_ready())
        {
            let api = self.api_of(pod);
            ignore_not_found(
                api.patch(
                    pod.name(),
                    &PatchParams::default(),
                    &Patch::Merge(&complete),
                )
                .await,
            )?;
        }
        if let Some(shortage) = &mut self.shortage {
            let present: BTreeSet<_> = self.snapshot.of(PODS).map(|pod| pod.uid().into()).collect();
            shortage.follow(&self.admin, &present).await?;
        }
        Ok(())
    }
}
