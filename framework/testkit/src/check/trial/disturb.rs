//! Crashes the operator, takes it down, or holds its watches back, during a step.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use kube::api::{Patch, PatchParams};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Trial;
use crate::{
    ApiFault, Injected, Request, Requests,
    check::input::sequence::Disturbance,
    error::{Result, ignore_not_found},
};

/// An operator that writes something new after each start would otherwise never get further.
const MAX_CRASHES_FOR_AN_OBJECT: usize = 3;
/// A creation does not show its object's name.
const MAX_CRASHES_FOR_CREATIONS: usize = 6;
/// How long Kubernetes goes on without the operator, and the operator on its stale cache.
const LAG: Duration = Duration::from_millis(1500);
const NUDGE: &str = "check.seaworthy.dev/nudge";

#[derive(Default)]
pub(super) struct Disturbed {
    crash: Option<(Injected, Arc<Mutex<CrashPoints>>)>,
    stall: Option<(Injected, Disturbance)>,
}

#[derive(Default)]
struct CrashPoints {
    /// The bodies that each write has had.
    seen: HashMap<String, HashSet<u64>>,
    count: usize,
    hit: Vec<String>,
}

impl Trial<'_> {
    pub(super) async fn disturb(&mut self, disturbance: Option<Disturbance>) -> Result {
        match disturbance {
            Some(Disturbance::Crash(only)) => {
                let points = Arc::<Mutex<CrashPoints>>::default();
                let shared = points.clone();
                let (namespace, prefix) =
                    (self.judge.namespace.clone(), self.operator.name.clone());
                let writes = Requests::writes().filtered(move |request| {
                    let is_ours =
                        request.namespace == namespace || !request.namespace.starts_with(&prefix);
                    is_ours && shared.lock().hits(request, only)
                });
                self.disturbed.crash =
                    Some((self.operator.proxy.inject(writes, ApiFault::Crash), points));
            }
            Some(Disturbance::Down) => {
                self.stall(Requests::all(), Disturbance::Down);
                self.operator.restart().await?;
                self.tell("while the operator is down, ");
            }
            Some(Disturbance::Lag) => {
                let plural = self.operator.sample.plural.clone();
                let others =
                    Requests::watches().filtered(move |request| request.resource != plural);
                self.stall(others, Disturbance::Lag);
                self.tell("while the operator's caches of other kinds are behind, ");
            }
            Some(Disturbance::Rewind) | None => {}
        }
        Ok(())
    }

    /// Restarts the operator on the resources as they were at `version`, for a while.
    pub(super) async fn rewind(&mut self, version: &str) -> Result {
        let plural = &self.operator.sample.plural;
        self.stall(Requests::watches().of(plural), Disturbance::Rewind);
        self.operator.proxy.rewind_next_list(plural, version);
        self.operator.restart().await?;
        self.operator.wait_started().await.map(drop)
    }

    /// Lets a stalled operator go on, once the stall has had its chance to do harm.
    pub(super) async fn release(&mut self) -> Result {
        let Some((_, disturbance)) = self.disturbed.stall else {
            return Ok(());
        };
        if disturbance == Disturbance::Down {
            sleep(LAG).await;
        } else {
            self.wait_for_a_pass(self.pace.hold).await?;
            // Each gives it another pass.
            for value in [json!("1"), Value::Null] {
                let patch = Patch::Merge(json!({"metadata": {"annotations": {NUDGE: value}}}));
                let name = &self.operator.sample.name;
                ignore_not_found(
                    self.resources()
                        .patch(name, &PatchParams::default(), &patch)
                        .await,
                )?;
                self.wait_for_a_pass(LAG).await?;
            }
        }
        self.end_stall();
        Ok(())
    }

    /// Waits for up to `limit` for the operator to write, and then until it pauses.
    async fn wait_for_a_pass(&mut self, limit: Duration) -> Result {
        let began = Instant::now();
        while began.elapsed() < limit + self.pace.patience {
            sleep(LAG / 4).await;
            self.activity.follow(self.operator)?;
            let last = self.activity.last_operator_write;
            if last.elapsed() >= LAG && (last > began || began.elapsed() >= limit) {
                break;
            }
        }
        Ok(())
    }

    /// Returns the number of crashes in this step.
    pub(super) fn end_disturbance(&mut self) -> usize {
        self.end_stall();
        let Some((_, points)) = self.disturbed.crash.take() else {
            return 0;
        };
        let hit = std::mem::take(&mut points.lock().hit);
        self.tell(format!(", and kill the operator after: {}", hit.join("; ")));
        hit.len()
    }

    pub(super) fn end_stall(&mut self) {
        if self.disturbed.stall.take().is_some() {
            self.operator.stalls.fetch_sub(1, Ordering::Relaxed);
        }
    }

    fn stall(&mut self, requests: Requests, disturbance: Disturbance) {
        self.operator.stalls.fetch_add(1, Ordering::Relaxed);
        self.disturbed.stall = Some((
            self.operator.proxy.inject(requests, ApiFault::Stall),
            disturbance,
        ));
    }
}

impl CrashPoints {
    /// Each write that is new is a crash point. One that only repeats an earlier one is not.
    fn hits(&mut self, request: &Request, only: Option<usize>) -> bool {
        if request.query.contains("dryRun") || request.resource.ends_with("reviews") {
            return false;
        }
        let max = match request.verb {
            "create" => MAX_CRASHES_FOR_CREATIONS,
            _ => MAX_CRASHES_FOR_AN_OBJECT,
        };
        let bodies = self.seen.entry(request.to_string()).or_default();
        if bodies.len() >= max || !bodies.insert(request.body_hash) {
            return false;
        }
        self.count += 1;
        let is_hit = only.is_none_or(|number| number + 1 == self.count);
        self.hit.extend(is_hit.then(|| request.to_string()));
        is_hit
    }
}
