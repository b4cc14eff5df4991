//! Why a pass ended before its last line.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use super::text;

/// The result of a pass, or of a step in one.
pub type Result<T = (), E = Stop> = std::result::Result<T, E>;

/// Why a pass ended early. Not every stop is a failure: a closed gate is one too.
///
/// | Stop | Shown as | The pass runs again |
/// |---|---|---|
/// | a closed gate, [`Stop::waiting`] | `Reconciling`; no error is logged | when something that it read changes |
/// | any error through `?`, [`Stop::retry`] | `Reconciling`, and `Stalled` after ten minutes | after a backoff |
/// | [`Stop::terminal`] | `Stalled` | when the resource, or something that it read, changes |
///
/// A pass that stops prunes nothing.
///
/// `?` takes any error that is `Send + Sync`, a `Box<dyn Error + Send + Sync>` and an `anyhow::Error`, and the
/// message has its causes. A stop is an error too, and keeps its row of the table when it comes back inside one.
/// A type of your own that holds a stop needs `impl Unpin` for that.
#[derive(Clone)]
#[must_use = "a stop ends the pass only when it is returned: write `return Err(...)`"]
pub struct Stop {
    pub(crate) class: Class,
    pub(crate) reason: String,
    pub(crate) message: String,
    /// Set when the message is displayed. A closed gate so learns that the author has seen more than
    /// that it is closed.
    pub(crate) was_displayed: Option<Arc<AtomicBool>>,
    pub(crate) origin: OnceLock<Arc<Origin>>,
}

/// A stop's source, by which it is found in a wrapper that hides its type, as `#[error(transparent)]` does.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.reason)]
pub(crate) struct Origin(pub(super) Stop);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// A gate is closed. Its verdict, not the stop, goes into status.
    Gate,
    Waiting,
    Retry,
    Terminal,
    /// Terminal, but the cause can go away without any watch seeing it.
    Blocked,
    /// The pass worked from an outdated view. It runs again and reports nothing.
    Stale,
}

impl Stop {
    /// Waits for something that this pass has read to change, or for the time given to `requeue_after`.
    pub fn waiting(reason: &str, message: impl fmt::Display) -> Self {
        Self::new(Class::Waiting, reason, message)
    }

    /// Fails, to be tried again after a backoff.
    pub fn retry(reason: &str, message: impl fmt::Display) -> Self {
        Self::new(Class::Retry, reason, message)
    }

    /// Fails in a way that trying again cannot mend, such as an invalid spec.
    pub fn terminal(reason: &str, message: impl fmt::Display) -> Self {
        Self::new(Class::Terminal, reason, message)
    }

    /// The reason, one word in CamelCase.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    pub(crate) fn new(class: Class, reason: &str, message: impl fmt::Display) -> Self {
        Self {
            class,
            reason: text::reason(reason),
            message: text::message(&message.to_string()),
            was_displayed: None,
            origin: OnceLock::new(),
        }
    }

    pub(super) fn origin(&self) -> &Origin {
        self.origin.get_or_init(|| Arc::new(Origin(self.clone())))
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(was_displayed) = &self.was_displayed {
            was_displayed.store(true, Ordering::Relaxed);
        }
        formatter.write_str(&self.message)
    }
}

impl fmt::Debug for Stop {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Stop")
            .field("class", &self.class)
            .field("reason", &self.reason)
            .field("message", &self.message)
            .finish_non_exhaustive()
    }
}

impl std::error::Error for Stop {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.origin())
    }
}

/// The reason for an object that the API server finds invalid. It is `Stalled` at once.
pub(crate) const REFUSED: &str = "Refused";

/// The reason for a resource that gets no pass for now. It is `Suspended`.
pub(crate) const PAUSED: &str = "Paused";

pub(crate) const PANICKED: &str = "Panicked";
