//! What stands in for the spans without the feature `otlp`.

use crate::api::Result;

pub(crate) fn apply<F>(step: F) -> F {
    step
}

pub(crate) fn gate<F>(step: F) -> F {
    step
}

pub(crate) struct RequestSpan;

impl RequestSpan {
    pub(crate) fn begin<B>(_request: &mut http::Request<B>) -> Self {
        Self
    }

    pub(crate) fn end(self, _code: Option<http::StatusCode>) {}
}

pub(crate) fn note(_span: &str, _key: &'static str, _value: impl FnOnce() -> String) {}

pub(crate) fn note_outcome<T>(_span: &str, _result: &Result<T>) {}

pub(crate) fn note_failure(_span: &str, _reason: &'static str) {}
