//! The process's Prometheus metrics.

use std::fs::read_to_string;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

use crate::api::{Class, PANICKED, Result};
use crate::client::RequestCounts;
use crate::workqueue::{QueueMetricFamilies, Seconds};

type Labels = [(&'static str, String); 2];

type ByOne<M> = Family<[(&'static str, String); 1], M>;

#[derive(Default)]
pub(crate) struct Metrics {
    pub(crate) leading: ByOne<Gauge>,
    pub(crate) writes_avoided: Counter,
    pub(crate) events_dropped: Counter,
    passes: Family<Labels, Counter>,
    pub(crate) watches_down: Gauge,
    pub(crate) namespaces: ByOne<Gauge>,
    pub(crate) queues: QueueMetricFamilies,
    pub(crate) requests: RequestCounts,
    errors: ByOne<Counter>,
    terminal_errors: ByOne<Counter>,
    cpu: Counter<f64, AtomicU64>,
    memory: Gauge,
    panics: ByOne<Counter>,
    active: ByOne<Gauge>,
    seconds: Seconds<[(&'static str, String); 1]>,
    objects: Family<Labels, Gauge>,
    registry: Mutex<Registry>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let metrics = Self::default();
        metrics.register(
            "controller_runtime_reconcile",
            "Passes, by result",
            metrics.passes.clone(),
        );
        metrics.register(
            "controller_runtime_reconcile_errors",
            "Passes that failed",
            metrics.errors.clone(),
        );
        metrics.register(
            "controller_runtime_reconcile_time_seconds",
            "The length of passes",
            metrics.seconds.0.clone(),
        );
        metrics.register(
            "controller_runtime_active_workers",
            "Passes under way",
            metrics.active.clone(),
        );
        metrics.register(
            "leader_election_master_status",
            "1 on the replica that leads",
            metrics.leading.clone(),
        );
        metrics.register(
            "controller_runtime_reconcile_panics",
            "Passes that panicked",
            metrics.panics.clone(),
        );
        metrics.register(
            "seaworthy_watches_down",
            "Watches that are failing",
            metrics.watches_down.clone(),
        );
        metrics.register(
            "seaworthy_namespaces",
            "The listed or selected namespaces, by whether they are served",
            metrics.namespaces.clone(),
        );
        metrics.register(
            "seaworthy_objects",
            "Reconciled objects, by state",
            metrics.objects.clone(),
        );
        metrics.register(
            "seaworthy_writes_avoided",
            "Applies that were skipped",
            metrics.writes_avoided.clone(),
        );
        metrics.register(
            "seaworthy_events_dropped",
            "Events that were not sent",
            metrics.events_dropped.clone(),
        );
        let terminal = metrics.terminal_errors.clone();
        metrics.register(
            "controller_runtime_terminal_reconcile_errors",
            "Passes that failed for good",
            terminal,
        );
        metrics.register(
            "rest_client_requests",
            "Requests to the API server",
            metrics.requests.clone(),
        );
        if usage().is_some() {
            metrics.register(
                "process_cpu_seconds",
                "User and system time",
                metrics.cpu.clone(),
            );
            metrics.register(
                "process_resident_memory_bytes",
                "Resident memory",
                metrics.memory.clone(),
            );
        }
        metrics.queues.register(&mut metrics.registry.lock());
        metrics
    }

    pub(crate) fn register(&self, name: &str, help: &str, metric: impl Metric) {
        self.registry.lock().register(name, help, metric);
    }

    pub(crate) fn begin_pass<'a>(&'a self, controller: &'a str) -> Underway<'a> {
        let active = self
            .active
            .get_or_create(&[("controller", controller.to_owned())])
            .clone();
        active.inc();
        Underway {
            metrics: self,
            controller,
            start: Instant::now(),
            _active: Counted(active),
        }
    }

    /// Counts an object in `state` until the returned value is dropped.
    pub(crate) fn count_object(&self, controller: &str, state: &str) -> Counted {
        let labels = [
            ("controller", controller.to_owned()),
            ("state", state.to_owned()),
        ];
        let gauge = self.objects.get_or_create(&labels).clone();
        gauge.inc();
        Counted(gauge)
    }

    pub(crate) fn encode(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        let registry = self.registry.lock();
        self.queues.refresh();
        if let Some((seconds, bytes)) = usage() {
            self.cpu.inc_by(seconds - self.cpu.get());
            self.memory.set(bytes);
        }
        prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text)
    }
}

/// The CPU time and the resident memory of this process, on Linux.
fn usage() -> Option<(f64, i64)> {
    let stat = read_to_string("/proc/self/stat").ok()?;
    let status = read_to_string("/proc/self/status").ok()?;
    // The 14th and 15th fields, in hundredths of a second. The second is a name that may have spaces.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    let ticks: f64 = times
        .map(|ticks| ticks.parse::<f64>().ok())
        .sum::<Option<_>>()?;
    let kibibytes: i64 = status
        .split_once("VmRSS:")?
        .1
        .split_whitespace()
        .next()?
        .parse()
        .ok()?;
    Some((ticks / 100.0, kibibytes << 10))
}

/// A pass that has begun.
pub(crate) struct Underway<'a> {
    metrics: &'a Metrics,
    controller: &'a str,
    start: Instant,
    _active: Counted,
}

impl Underway<'_> {
    pub(crate) fn note<T>(&self, result: &Result<T>) {
        let stop = result.as_ref().err();
        let labels = [("controller", self.controller.to_owned())];
        self.metrics
            .panics
            .get_or_create(&labels)
            .inc_by(stop.is_some_and(|stop| stop.reason == PANICKED).into());
        let terminal = stop.is_some_and(|stop| stop.class == Class::Terminal);
        self.metrics
            .terminal_errors
            .get_or_create(&labels)
            .inc_by(terminal.into());
    }

    /// Counts it, under the results that controller-runtime's dashboards know.
    pub(crate) fn end(self, result: &str) {
        let metrics = self.metrics;
        let controller = ("controller", self.controller.to_owned());
        metrics
            .passes
            .get_or_create(&[controller.clone(), ("result", result.to_owned())])
            .inc();
        metrics
            .errors
            .get_or_create(std::array::from_ref(&controller))
            .inc_by((result == "error").into());
        metrics
            .seconds
            .0
            .get_or_create(&[controller])
            .observe(self.start.elapsed().as_secs_f64());
    }
}

pub(crate) struct Counted(Gauge);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}
