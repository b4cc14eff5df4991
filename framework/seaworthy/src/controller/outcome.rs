//! What follows a pass: its report, and when the resource is due again.

use std::time::Duration;

use super::memory::Memory;
use super::{Context, ControllerLoop};
use crate::api::{Class, Result, Stop};
use crate::cache::Entry;
use crate::client::spans::{self, PASS};
use crate::status::{Reporter, SharesOfSiblings};
use crate::workqueue::Next;

/// How often a pass looks whether another's object has made way. No watch of ours can see it go.
const BLOCKED_RETRY: Duration = Duration::from_secs(10);

/// This many conflicts in a row are no race any more, and are reported as a failure.
const CONFLICTS_TOLERATED: u32 = 4;

impl ControllerLoop {
    pub(super) async fn conclude(
        &self,
        cx: &mut Context,
        memory: &Memory,
        mut result: Result,
    ) -> Next {
        if cx.pass.owner.latest().is_none() || (cx.pass.owner.entry.terminating && result.is_ok()) {
            return Next::Rest(None);
        }
        // The change that ended the serving of its namespace has queued the resource again.
        if cx.pass.require_served().is_err() {
            return Next::Rest(None);
        }
        {
            let mut memory = memory.passes.lock();
            let class = result.as_ref().err().map(|stop| stop.class);
            memory.conflicts = if class == Some(Class::Stale) {
                memory.conflicts.saturating_add(1)
            } else {
                0
            };
            match &mut result {
                Err(stop) if memory.conflicts > CONFLICTS_TOLERATED => stop.class = Class::Retry,
                Err(_) if memory.conflicts > 0 => return Next::Backoff,
                _ => memory.blocked = class == Some(Class::Blocked),
            }
        }
        let stop = result.err();
        let class = stop.as_ref().map(|stop| stop.class);
        if let Some(stop) = stop.as_ref().filter(|stop| stop.class == Class::Retry) {
            tracing::error!(
                reason = stop.reason,
                problem = stop.message,
                "the pass failed, and will be retried"
            );
        }
        match self.report(cx, memory, stop.as_ref()).await {
            Err(failure) if failure.class == Class::Stale => return Next::Backoff,
            Err(failure) => {
                tracing::error!(
                    problem = failure.message,
                    "the status was not written, and will be retried"
                );
                spans::note_failure(PASS, "StatusNotWritten");
                return Next::Backoff;
            }
            Ok(()) => {}
        }
        match class {
            Some(Class::Retry)
                if self.settings.reports && !memory.gates.lock().history.records().is_empty() =>
            {
                return Next::BackoffAndWatch;
            }
            Some(Class::Retry) => return Next::Backoff,
            Some(Class::Blocked) => cx.pass.requeue_after(BLOCKED_RETRY),
            _ => {}
        }
        Next::Rest(cx.pass.take_requeue())
    }

    pub(super) fn reporter<'a>(&'a self, cx: &'a mut Context, memory: &'a Memory) -> Reporter<'a> {
        let shares = |resource: &Entry| self.identity.shares(resource);
        let siblings: Option<Box<SharesOfSiblings>> = if self.identity.has_siblings() {
            Some(Box::new(shares))
        } else {
            None
        };
        Reporter {
            pass: &cx.pass,
            gates: &mut cx.gates,
            author: &mut cx.status,
            memory: &memory.status,
            siblings,
        }
    }

    async fn report(&self, cx: &mut Context, memory: &Memory, stop: Option<&Stop>) -> Result {
        let result = self
            .reporter(cx, memory)
            .report(stop, self.settings.reports)
            .await;
        let state = memory.status.lock().state;
        let counted = &mut memory.passes.lock().counted;
        if let Some(state) =
            state.filter(|state| counted.as_ref().is_none_or(|(earlier, _)| earlier != state))
        {
            let metrics = &self.cluster.shared.metrics;
            *counted = Some((
                state,
                metrics.count_object(&self.name, &format!("{state:?}")),
            ));
        }
        result
    }
}
