//! The `diff` command, which shows what a pass would change.
//!
//! It runs one pass over each chosen resource, with every write turned into a dry run. Its manager
//! never leads and sends no events.

mod flags;
mod render;
mod subjects;

use std::collections::BTreeMap;
use std::fmt::Write;

pub(super) use self::flags::DiffFlags;
use self::subjects::Subjects;
use super::{Manager, Operator, Writes};
use crate::api::{Class, Error, Stop};
use crate::client::DryRun;
use crate::controller::ControllerLoop;

#[derive(Default)]
pub(super) struct DiffReport {
    pub(super) text: String,
    pub(super) changes: bool,
    /// Whether a pass failed, so that the text may lack something.
    pub(super) failed: bool,
}

impl Operator {
    pub(super) async fn diff(
        self,
        flags: DiffFlags,
        config: kube::Config,
    ) -> Result<DiffReport, Error> {
        let subjects = flags.subjects(&config)?;
        let manager = Manager::new(&self, config, Writes::DryRun)?;
        let dry_run = manager
            .shared
            .client
            .dry_run
            .clone()
            .expect("it was asked for");
        let mut controllers = Vec::new();
        for runnable in self
            .processes
            .into_iter()
            .flat_map(|process| process.runnables)
        {
            if let Some(config) = runnable.config {
                controllers.push(ControllerLoop::new(
                    config,
                    manager.cluster(&runnable.declared),
                ));
            }
        }
        manager.start_caches();
        run(&controllers, subjects, &dry_run).await
    }
}

/// The listed namespaces whose resources cannot be compared, and why.
fn unserved(controllers: &[ControllerLoop]) -> BTreeMap<&str, Error> {
    let mut unserved = BTreeMap::new();
    for reader in controllers
        .iter()
        .map(|controller| &controller.cluster.reader)
    {
        let listed = reader.client.install.served.listed();
        for namespace in listed.into_iter().flat_map(|names| names.iter()) {
            if let Err(error) = reader.require_served(namespace) {
                unserved.insert(namespace.as_str(), error);
            }
        }
    }
    unserved
}

async fn run(
    controllers: &[ControllerLoop],
    subjects: Subjects,
    dry_run: &DryRun,
) -> Result<DiffReport, Error> {
    let mut report = DiffReport::default();
    let chosen = subjects.choose(controllers).await?;
    if subjects.are_all() {
        for problem in unserved(controllers).values() {
            let _ = writeln!(report.text, "# {problem}");
            report.failed = true;
        }
    }
    for (controller, keys) in chosen {
        let kind = &controller.primary.kind;
        if controller.may_reach_outside() {
            let why =
                "its controller has a finalizer, and may change something outside the cluster";
            let _ = writeln!(report.text, "# {} is left out: {why}", kind.api.kind);
            report.failed |= subjects.are_named();
            continue;
        }
        for key in keys {
            let served = controller.require_served(&key);
            if served.is_err() && !subjects.are_named() {
                continue;
            }
            served?;
            dry_run.take();
            let result = tokio::select! {
                result = controller.dry_run(&key) => result,
                () = dry_run.halted() => Some(Err(Stop::waiting("Outside", "it may write outside the cluster next"))),
            };
            let diffs: String = dry_run.take().iter().map(render::diff).collect();
            let ending = match result {
                Some(Ok(())) if diffs.is_empty() => continue,
                None if !subjects.are_named() => continue,
                None => " is not this operator's business".to_owned(),
                Some(Ok(())) => String::new(),
                Some(Err(stop)) if matches!(stop.class, Class::Gate | Class::Waiting) => {
                    format!(
                        ": the pass would wait, and what follows is not shown. {}: {stop}",
                        stop.reason
                    )
                }
                Some(Err(stop)) => {
                    report.failed = true;
                    format!(": the pass would fail. {}: {stop}", stop.reason)
                }
            };
            let _ = write!(report.text, "# {}{ending}\n{diffs}", kind.describe(&key));
            report.changes |= !diffs.is_empty();
        }
    }
    report.text = report
        .text
        .split('\n')
        .map(seaworthy_printable::escape)
        .collect::<Vec<_>>()
        .join("\n");
    Ok(report)
}
