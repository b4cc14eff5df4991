//! One round of a drain's evictions: which pods to ask for, and what became of each.
//!
//! Evictions are sent in order, and a slow one is left running beside the next.

use std::collections::HashSet;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use seaworthy::jiff::Timestamp;
use seaworthy::tokio::time::{Instant, timeout_at};
use seaworthy::{Cluster, Result, Stop};
use seaworthy_planner::label;
use seaworthy_planner::model::Pod;

use super::drain::{DrainOptions, Drainer};
use super::eviction::{self, EVICTION_TIMEOUT, EvictionOutcome};
use super::requests_underway::Request;
use super::surge::{Step, Surge, SurgePolicy, supersede};
use crate::api::{real_time, time_until};
use crate::state::{Blocker, NodeView, PdbLimits, event_subject};

/// When to look again at what no watch shows, such as the refusal of an admission webhook.
const RETRY_DELAY: Duration = Duration::from_secs(5);
/// The most evictions in one pass, which should not act on an old view.
const MAX_EVICTIONS_PER_PASS: usize = 32;
/// How long an eviction is waited for before the next is sent.
const ORDER_TIMEOUT: Duration = Duration::from_millis(500);
/// How long evictions are waited for when a pod's deletion is due.
const LAST_CHANCE: Duration = Duration::from_secs(2);

pub(super) struct DrainPass<'a> {
    drainer: &'a Drainer,
    options: &'a DrainOptions,
    view: &'a NodeView,
    cluster: &'a Cluster,
    budgets: PdbLimits<'a>,
    /// The UIDs of the pods whose eviction was granted.
    evicted: HashSet<&'a str>,
    refused: Vec<(&'a Pod, String)>,
    blockers: Vec<Blocker>,
    /// The delays after which another pass is called for.
    pub rechecks: Vec<Duration>,
}

impl<'a> DrainPass<'a> {
    pub(super) fn new(
        drainer: &'a Drainer,
        options: &'a DrainOptions,
        view: &'a NodeView,
        budgets: PdbLimits<'a>,
        cluster: &'a Cluster,
    ) -> Self {
        Self {
            drainer,
            options,
            view,
            cluster,
            budgets,
            evicted: HashSet::new(),
            refused: Vec::new(),
            blockers: Vec::new(),
            rechecks: Vec::new(),
        }
    }

    /// Evicts those of `wave` that may go, and deletes those of `all` whose time is up. It returns
    /// what the drain waits for.
    pub(super) async fn evict_wave(&mut self, wave: &[&'a Pod], all: &[&'a Pod]) -> Result<Stop> {
        let cluster = self.cluster;
        let mut requests = FuturesUnordered::new();
        let mut unanswered = Vec::new();
        for &pod in wave {
            if self.evicted.len() + unanswered.len() >= MAX_EVICTIONS_PER_PASS {
                self.rechecks.push(real_time(RETRY_DELAY));
                break;
            }
            if !self.admit(pod).await? {
                continue;
            }
            requests.push(async move { (pod, eviction::evict(pod, cluster).await) });
            unanswered.push(pod);
            let until = Instant::now() + ORDER_TIMEOUT;
            while let Ok(Some((pod, outcome))) = timeout_at(until, requests.next()).await {
                unanswered.retain(|other| other.uid != pod.uid);
                self.record(pod, outcome?);
            }
            if self.refused.iter().all(|(other, _)| other.uid != pod.uid) {
                self.budgets.spend(pod);
            }
        }
        let left = all.iter().filter(|pod| !self.evicted.contains(&*pod.uid));
        let patience = left
            .filter_map(|pod| self.options.time_until_deletion(pod))
            .fold(EVICTION_TIMEOUT, Duration::min);
        let until = Instant::now() + patience.max(LAST_CHANCE);
        while let Ok(Some((pod, outcome))) = timeout_at(until, requests.next()).await {
            unanswered.retain(|other| other.uid != pod.uid);
            self.record(pod, outcome?);
        }
        drop(requests);
        for pod in unanswered {
            self.record(pod, EvictionOutcome::Unanswered);
        }
        self.delete_overdue(all).await?;
        Ok(self.waiting_for())
    }

    /// Evicts all of `pods` or none, and does not wait: the instance must be gone before their
    /// successors are ready on it.
    pub(super) async fn evict_together(&mut self, pods: &[&'a Pod]) -> Result {
        for pod in pods {
            let protection = self.options.protection(pod, Timestamp::now());
            self.blockers
                .extend(protection.or_else(|| self.budgets.refusal(pod)));
            self.budgets.spend(pod);
        }
        if self.blockers.is_empty() {
            let requests = pods.iter().map(|pod| eviction::evict(pod, self.cluster));
            let outcomes = futures::future::join_all(requests).await;
            for (pod, outcome) in pods.iter().zip(outcomes) {
                self.record(pod, outcome?);
            }
            if self.refused.is_empty() {
                return Ok(());
            }
        }
        Err(self.waiting_for())
    }

    /// Whether to ask for the pod's eviction now.
    async fn admit(&mut self, pod: &'a Pod) -> Result<bool> {
        let mut refused = self.refused.iter();
        if pod.owner.is_some() && refused.any(|(other, _)| other.owner == pod.owner) {
            return Ok(false);
        }
        if self.drainer.underway.lock().get(pod) == Some(Request::GrantedEviction) {
            self.evicted.insert(&pod.uid);
            return Ok(false);
        }
        let blocker = match self.decide(pod)? {
            Step::Evict => return Ok(true),
            Step::Wait(blocker) => blocker,
            Step::Supersede(deployment) => {
                let outcome = supersede(pod, &deployment, &self.budgets, self.cluster).await;
                self.drainer.underway.lock().remove(pod);
                outcome?
            }
        };
        self.rechecks.extend(blocker.until().map(time_until));
        if let Blocker::AwaitsSuccessor { .. } | Blocker::SuccessorRefused { .. } = blocker {
            self.rechecks.push(real_time(RETRY_DELAY));
        }
        self.blockers.push(blocker);
        Ok(false)
    }

    /// Takes the pod's next step, as far as other drains are concerned.
    fn decide(&self, pod: &Pod) -> Result<Step> {
        if let Some(protection) = self.options.protection(pod, Timestamp::now()) {
            return Ok(Step::Wait(protection));
        }
        let is_due = self.options.time_until_deletion(pod) == Some(Duration::ZERO);
        let mut underway = self.drainer.underway.lock();
        let surge = Surge {
            policy: if is_due {
                SurgePolicy::Never
            } else {
                self.options.surge
            },
            view: self.view,
            budgets: &self.budgets,
            underway: &underway,
            cluster: self.cluster,
        };
        // It is read under the lock, so that whoever ends the pod's turn sees its eviction.
        let released = self.options.released(self.cluster)?;
        if let Some(turn) = released.blocker(pod).filter(|_| !is_due) {
            return Ok(Step::Wait(surge.refusal(pod)?.unwrap_or(turn)));
        }
        let step = surge.step(pod)?;
        match step {
            Step::Evict => underway.set(pod, Request::Eviction),
            Step::Supersede(_) => underway.set(pod, Request::Mark),
            Step::Wait(_) => {}
        }
        Ok(step)
    }

    fn record(&mut self, pod: &'a Pod, outcome: EvictionOutcome) {
        let underway = &self.drainer.underway;
        let why = match outcome {
            EvictionOutcome::Evicted | EvictionOutcome::Gone => {
                underway.lock().set(pod, Request::GrantedEviction);
                self.evicted.insert(&pod.uid);
                if matches!(outcome, EvictionOutcome::Evicted) {
                    self.report(pod, Ending::Evicted);
                }
                return;
            }
            EvictionOutcome::Refused(why) => {
                underway.lock().remove(pod);
                format!("was refused: {why}")
            }
            // It may have been carried out all the same, so it stays underway.
            EvictionOutcome::Unanswered => "got no answer in time".to_owned(),
        };
        self.rechecks.push(real_time(RETRY_DELAY));
        self.refused.push((pod, why));
    }

    /// A pod must start to stop early enough to have all of its own grace period.
    async fn delete_overdue(&mut self, pods: &[&Pod]) -> Result {
        let Some(deadline) = self.options.deadline else {
            return Ok(());
        };
        for pod in pods.iter().filter(|pod| !self.evicted.contains(&*pod.uid)) {
            match self.options.time_until_deletion(pod) {
                Some(Duration::ZERO) => {
                    if eviction::delete(pod, time_until(deadline), self.cluster).await? {
                        self.report(pod, Ending::Deleted);
                    }
                }
                left => self.rechecks.extend(left),
            }
        }
        Ok(())
    }

    /// The notes name no pod, so that the events of one owner, and those of the node, fold into one.
    fn report(&self, pod: &Pod, ending: Ending) {
        let cluster = self.cluster;
        let reason = &self.options.reason;
        let pool = self.view.node.label(label::NODE_POOL);
        self.drainer
            .pods_drained
            .count(pool, Some(&reason.to_lowercase()));
        let note = format!("Its pods are being evicted: {reason}");
        cluster.inform_about(self.view.object_ref(), "Draining", note);

        // A DaemonSet would otherwise get an event for each node that goes.
        let place = match &pod.owner {
            Some(owner) if owner.kind == "DaemonSet" => "a node that is removed".to_owned(),
            _ => format!("node {}", self.view.node.name),
        };
        match ending {
            Ending::Evicted => {
                let note = format!("Evicted from {place}: {reason}");
                cluster.inform_about(event_subject(pod), "Evicted", note);
            }
            Ending::Deleted => {
                let note = format!("Deleted from {place}, to stop before its deadline: {reason}");
                cluster.warn_about(event_subject(pod), "Evicted", note);
            }
        }
    }

    /// The message leaves out what changes with each eviction, since every change is a write.
    fn waiting_for(&self) -> Stop {
        let is_passing = |blocker: &&Blocker| {
            matches!(
                blocker,
                Blocker::AwaitsSuccessor { .. } | Blocker::AwaitsTurn
            )
        };
        if let Some((pod, why)) = self.refused.first() {
            let message = format!("the eviction of pod {} {why}", pod.key());
            Stop::waiting("DrainBlocked", message)
        } else if let Some(blocker) = self.blockers.iter().find(|blocker| !is_passing(blocker)) {
            Stop::waiting("DrainBlocked", blocker)
        } else if let Some(blocker) = self.blockers.first() {
            Stop::waiting("Draining", blocker)
        } else {
            Stop::waiting("Draining", "its pods are being evicted")
        }
    }
}

#[derive(Clone, Copy)]
enum Ending {
    Evicted,
    Deleted,
}
