//! The spans within a pass: for each apply, gate and request. Without the feature `otlp`, each
//! function does nothing.
//!
//! A span says which object and how it ended, and never has a message or a body: the API server
//! quotes the values that it refuses, and they can be a Secret's.

#[cfg(not(feature = "otlp"))]
mod off;
#[cfg(feature = "otlp")]
mod on;

#[cfg(not(feature = "otlp"))]
pub(crate) use self::off::{RequestSpan, apply, gate, note, note_failure, note_outcome};
#[cfg(feature = "otlp")]
pub(crate) use self::on::{
    RequestSpan, TARGET, apply, enable, gate, note, note_failure, note_outcome,
};

pub(crate) const PASS: &str = "pass";
pub(crate) const APPLY: &str = "apply";
pub(crate) const GATE: &str = "gate";
