//! Sends the spans of passes to a collector over OTLP, as the `OTEL_*` variables say.
//!
//! A span that ends is put in a bounded queue, or dropped if that is full. A thread of its own
//! sends them, so no pass waits for the collector.

#[cfg(feature = "otlp")]
mod exporter;
#[cfg(feature = "otlp")]
mod provider;

#[cfg(feature = "otlp")]
pub(super) use self::provider::Traces;

/// Whether the variables ask for traces.
pub(super) fn are_wanted() -> bool {
    let is = |name, value: &str| variable(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
    let exporters = variable("OTEL_TRACES_EXPORTER");
    setting("ENDPOINT").is_some()
        && !is("OTEL_SDK_DISABLED", "true")
        && exporters.is_none_or(|list| {
            list.split(',')
                .any(|name| name.trim().eq_ignore_ascii_case("otlp"))
        })
}

/// The name and value of an exporter's variable. The one for traces comes first.
fn setting(suffix: &str) -> Option<(String, String)> {
    ["OTEL_EXPORTER_OTLP_TRACES", "OTEL_EXPORTER_OTLP"]
        .into_iter()
        .map(|prefix| format!("{prefix}_{suffix}"))
        .find_map(|name| variable(&name).map(|value| (name, value)))
}

/// An empty one counts as unset.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    (!value.trim().is_empty()).then(|| value.trim().to_owned())
}

/// There are none without the feature.
#[cfg(not(feature = "otlp"))]
pub(super) enum Traces {}

#[cfg(not(feature = "otlp"))]
impl Traces {
    pub(super) fn new(_: &crate::api::Install) -> Result<Self, String> {
        Err("this binary was built without the feature `seaworthy/otlp`".to_owned())
    }

    pub(super) fn layer(&self) -> tracing_subscriber::layer::Identity {
        match *self {}
    }

    pub(super) fn flush(self) {}
}
