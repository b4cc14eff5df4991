//! The process's Prometheus metrics.

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

type Labels = [(&'static str, String); 2];

#[derive(Default)]
pub(crate) struct Metrics {
    pub(crate) writes_avoided: Counter,
    pub(crate) events_dropped: Counter,
    passes: Family<Labels, Counter>,
    objects: Family<Labels, Gauge>,
    registry: Mutex<Registry>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let metrics = Self::default();
        metrics.register("controller_runtime_reconcile", "Passes, by result", metrics.passes.clone());
        metrics.register("seaworthy_objects", "Reconciled objects, by state", metrics.objects.clone());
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
        metrics
    }

    pub(crate) fn register(&self, name: &str, help: &str, metric: impl Metric) {
        self.registry.lock().register(name, help, metric);
    }

    /// Counts a pass, under the results that controller-runtime's dashboards know.
    pub(crate) fn count_pass(&self, controller: &str, result: &str) {
        self.passes
            .get_or_create(&[("controller", controller.to_owned()), ("result", result.to_owned())])
            .inc();
    }

    /// Counts an object in `state` until the returned value is dropped.
    pub(crate) fn count_object(&self, controller: &str, state: &str) -> Counted {
        let labels = [("controller", controller.to_owned()), ("state", state.to_owned())];
        let gauge = self.objects.get_or_create(&labels).clone();
        gauge.inc();
        Counted(gauge)
    }

    pub(crate) fn encode(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry.lock()).map(|()| text)
    }
}

pub(crate) struct Counted(Gauge);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}
