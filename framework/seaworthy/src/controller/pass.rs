//! One pass: the author's code and then pruning, or the cleanup of a resource that is being deleted.

use futures::FutureExt;
use futures::future::BoxFuture;
use tracing::Instrument;

use super::memory::{Memory, Repeatable};
use super::{Context, ControllerLoop};
use crate::api::marks::PAUSE;
use crate::api::{PAUSED, Result, Stop};
use crate::client::spans::{self, PASS};
use crate::workqueue::{Job, Next, Work, WorkItem};

impl Work for ControllerLoop {
    fn pass<'a>(&'a self, item: &'a mut WorkItem) -> BoxFuture<'a, Next> {
        if self.sets_aside(item) {
            // Only a pass ends the subscriptions of the last one.
            item.job = Job::Pass;
            return std::future::ready(Next::Rest(None)).boxed();
        }
        let span = tracing::info_span!(PASS, controller = self.name, object = %item.key);
        self.run(item).instrument(span).boxed()
    }
}

impl ControllerLoop {
    async fn run(&self, item: &mut WorkItem) -> Next {
        let Some((mut cx, memory)) = self.begin(item) else {
            spans::note(PASS, "outcome", || "gone".to_owned());
            return Next::Forget;
        };
        let without_pass = match item.job {
            Job::Pass => None,
            Job::JudgeGates => self.judge_gates(&mut cx, &memory).await,
            Job::ReportAvailability => {
                self.reporter(&mut cx, &memory).report_availability().await;
                Some(Next::Resume)
            }
        };
        if let Some(next) = without_pass {
            spans::note(PASS, "outcome", || "status".to_owned());
            item.written = cx.pass.take_writes();
            return next;
        }
        item.job = Job::Pass;
        cx.children.track_children();
        let underway = self.cluster.shared.metrics.begin_pass(&self.name);
        let result = self.act(item, &mut cx, &memory).await;
        underway.note(&result);
        spans::note_outcome(PASS, &result);
        memory.children.lock().absent = cx.pass.confirmed_absent();
        memory.passes.lock().repeatable = Repeatable::of(&cx, &result);
        let next = self.conclude(&mut cx, &memory, result).await;
        item.written = cx.pass.take_writes();
        underway.end(next.as_result());
        next
    }

    /// Judges the last pass's gates again, and reports as that pass would. `None` if the author's
    /// code has to run, since it would get another answer from a gate.
    async fn judge_gates(&self, cx: &mut Context, memory: &Memory) -> Option<Next> {
        let last = memory.passes.lock().repeatable.clone()?;
        let resource = &cx.pass.owner.entry;
        let is_unchanged =
            resource.generation == last.generation && !resource.terminating && !resource.paused;
        if !is_unchanged || !cx.gates.judge_again().await {
            cx.start_over();
            return None;
        }
        let (result, status) = last.into_outcome();
        cx.status = status;
        Some(match self.conclude(cx, memory, result).await {
            Next::Rest(delay) => Next::KeepResting(delay),
            other => other,
        })
    }

    /// All of a pass but its report.
    pub(super) async fn act(
        &self,
        item: &mut WorkItem,
        cx: &mut Context,
        memory: &Memory,
    ) -> Result {
        cx.pass.require_served()?;
        if cx.pass.owner.entry.terminating {
            self.finalize(item, cx, memory).await
        } else {
            self.converge(item, cx, memory).await
        }
    }

    async fn converge(&self, item: &mut WorkItem, cx: &mut Context, memory: &Memory) -> Result {
        if cx.pass.owner.entry.paused {
            return Err(Stop::waiting(
                PAUSED,
                format_args!("it has the annotation {PAUSE}"),
            ));
        }
        // No cleanup could ever run for a resource that cannot be decoded.
        if let Some(finalizer) = self
            .settings
            .finalizer
            .as_ref()
            .filter(|_| cx.pass.owner.entry.problem().is_none())
        {
            cx.pass.add_finalizer(finalizer).await?;
        }
        let result = self.call_author(item, cx, memory).await;
        let result = result.and_then(|()| cx.gates.require_workloads());
        cx.gates.remember_calls();
        let is_complete = result.is_ok() && cx.gates.all_open();
        self.identity.publish_pass(cx, memory, is_complete);
        let marked = item.in_time(cx.children.mark_kept()).await;
        result.and(marked)?;
        if is_complete {
            cx.gates.forget_unreached();
            item.in_time(cx.children.prune()).await?;
        }
        Ok(())
    }

    async fn finalize(&self, item: &mut WorkItem, cx: &mut Context, memory: &Memory) -> Result {
        let entry = cx.pass.owner.entry.clone();
        let children = self.children_finalizer();
        let mut done = Vec::new();
        if let Some(finalizer) = self
            .settings
            .finalizer
            .as_deref()
            .filter(|name| entry.has_finalizer(name) && self.manages(&entry))
        {
            self.call_author(item, cx, memory).await?;
            done.push(finalizer);
        }
        if entry.has_finalizer(&children)
            && self.profile.can_delete_children(&self.identity, &entry)
            && !self.identity.awaits_cleanup(&entry)
        {
            if self.orphaning.lock().get(&entry.key) != Some(&entry.uid) {
                item.in_time(cx.children.remove_children()).await?;
            }
            done.push(&children);
        }
        if done.is_empty() {
            Ok(())
        } else {
            item.in_time(cx.pass.remove_finalizers(&done)).await
        }
    }

    async fn call_author(&self, item: &mut WorkItem, cx: &mut Context, memory: &Memory) -> Result {
        // The author's code gets a context of its own, which is lost if it panics or hangs.
        let own = self.context(&cx.pass, memory);
        let (result, returned) = item.isolate(self.reconciler.clone().run(own)).await?;
        *cx = returned;
        result
    }
}
