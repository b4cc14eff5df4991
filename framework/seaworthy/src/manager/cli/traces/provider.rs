//! Chooses the spans that are sent, and says who sends them.

use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::{EnvResourceDetector, TelemetryResourceDetector};
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::level_filters::LevelFilter;
use tracing::{Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::registry::LookupSpan;

use super::exporter::Exporter;
use super::variable;
use crate::api::Install;
use crate::client::spans;

/// A process has 25 seconds to stop, and the kubelet kills it after 30.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

pub(in crate::manager::cli) struct Traces(SdkTracerProvider);

impl Traces {
    /// Call it outside any runtime. The error names the variable that is wrong.
    pub(in crate::manager::cli) fn new(install: &Install) -> Result<Self, String> {
        let provider = SdkTracerProvider::builder()
            .with_resource(resource(install))
            .with_batch_exporter(Exporter::from_env()?);
        Ok(Self(provider.build()))
    }

    /// It takes the framework's spans, and any other from the level `info` up. It takes no event,
    /// since a line of the log can quote an object.
    pub(in crate::manager::cli) fn layer<S>(&self) -> impl Layer<S> + use<S>
    where
        S: Subscriber + for<'span> LookupSpan<'span>,
    {
        spans::enable();
        let filter = filter_fn(|metadata| {
            metadata.is_span()
                && (*metadata.level() <= Level::INFO || metadata.target() == spans::TARGET)
        });
        tracing_opentelemetry::layer()
            .with_tracer(self.0.tracer("seaworthy"))
            .with_location(false)
            .with_target(false)
            .with_threads(false)
            .with_filter(filter.with_max_level_hint(LevelFilter::TRACE))
    }

    pub(in crate::manager::cli) fn flush(self) {
        if let Err(error) = self.0.shutdown_with_timeout(FLUSH_TIMEOUT) {
            tracing::warn!(%error, "the last spans were not sent");
        }
    }
}

/// What the variables say comes after the defaults, and so replaces them.
fn resource(install: &Install) -> Resource {
    let pod = variable("POD_NAME").map(|name| KeyValue::new("k8s.pod.name", name));
    let name = variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name));
    Resource::builder_empty()
        .with_attributes([
            KeyValue::new("service.name", install.name.clone()),
            KeyValue::new("service.version", install.version.clone()),
            KeyValue::new("k8s.namespace.name", install.namespace.clone()),
        ])
        .with_attributes(pod)
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(name)
        .build()
}
