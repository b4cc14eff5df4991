//! The spans, as OpenTelemetry gets them. Their attributes bypass `tracing`, so the log stays as it is.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::FutureExt;
use http::{HeaderValue, Request, StatusCode};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::Status;
use opentelemetry_http::HeaderInjector;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::{Instrument, Span, trace_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{APPLY, GATE};
use crate::api::{Class, Result};
use crate::client::throttle::resource_of;

/// Of the spans that exist only for traces.
pub(crate) const TARGET: &str = "seaworthy::traces";

static IS_ENABLED: AtomicBool = AtomicBool::new(false);

/// Call it once spans are exported.
pub(crate) fn enable() {
    IS_ENABLED.store(true, Ordering::Relaxed);
}

pub(crate) fn apply<T>(step: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    let span = new_span(|| trace_span!(target: TARGET, APPLY));
    step.inspect(|result| note_outcome(APPLY, result))
        .instrument(span)
}

pub(crate) fn gate<T>(step: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    let span = new_span(|| trace_span!(target: TARGET, GATE));
    step.inspect(|result| note_outcome(GATE, result))
        .instrument(span)
}

/// The span of one request, which lasts until the head of its reply.
pub(crate) struct RequestSpan(Span);

impl RequestSpan {
    /// Gives `request` its `traceparent`.
    pub(crate) fn begin<B>(request: &mut Request<B>) -> Self {
        let span = new_span(|| request_span(request));
        if !span.is_none() {
            let headers = request.headers_mut();
            TraceContextPropagator::new()
                .inject_context(&span.context(), &mut HeaderInjector(headers));
            if headers.get("tracestate").is_some_and(HeaderValue::is_empty) {
                headers.remove("tracestate");
            }
        }
        Self(span)
    }

    /// `code` is absent if there was no reply.
    pub(crate) fn end(self, code: Option<StatusCode>) {
        let code = code.map(|code| code.as_u16());
        if let Some(code) = code {
            self.0
                .set_attribute("http.response.status_code", i64::from(code));
        }
        // A pass asks whether objects exist, and expects conflicts.
        if code.is_none_or(|code| code >= 400 && !matches!(code, 404 | 409)) {
            self.0.set_status(Status::error(""));
        }
    }
}

/// Gives the current span an attribute, if it is called `span`.
pub(crate) fn note(span: &str, key: &'static str, value: impl FnOnce() -> String) {
    if let Some(span) = current(span) {
        span.set_attribute(key, value());
    }
}

/// Says in the current span, if it is called `span`, how its step has ended. Waiting is no error.
pub(crate) fn note_outcome<T>(span: &str, result: &Result<T>) {
    let Some(span) = current(span) else {
        return;
    };
    let Err(stop) = result else {
        return span.set_attribute("outcome", "success");
    };
    let (outcome, is_error) = match stop.class {
        Class::Gate | Class::Waiting => ("waiting", false),
        Class::Stale => ("conflict", false),
        Class::Retry => ("error", true),
        Class::Terminal | Class::Blocked => ("terminal", true),
    };
    span.set_attribute("outcome", outcome);
    span.set_attribute("reason", stop.reason.clone());
    if is_error {
        span.set_status(Status::error(stop.reason.clone()));
    }
}

/// Gives the current span, if it is called `span`, the status of an error, whatever its outcome.
pub(crate) fn note_failure(span: &str, reason: &'static str) {
    if let Some(span) = current(span) {
        span.set_status(Status::error(reason));
    }
}

/// Watches and the Lease's renewals are within no span, and get none.
fn new_span(make: impl FnOnce() -> Span) -> Span {
    if IS_ENABLED.load(Ordering::Relaxed) && !Span::current().is_none() {
        make()
    } else {
        Span::none()
    }
}

fn current(name: &str) -> Option<Span> {
    let span = IS_ENABLED.load(Ordering::Relaxed).then(Span::current)?;
    (span.metadata()?.name() == name).then_some(span)
}

fn request_span<B>(request: &Request<B>) -> Span {
    let method = request.method().as_str();
    let path = request.uri().path();
    let resource = resource_of(path).unwrap_or_default();
    let name = format!("{method} {}", resource.trim_start_matches('/'));
    trace_span!(
        target: TARGET,
        "request",
        otel.name = name.trim_end(),
        otel.kind = "client",
        http.request.method = method,
        url.path = path,
    )
}
