//! Turns any error into a [`Stop`], and finds the stop or the framework's error inside it.

use std::any::Any;
use std::error::Error as StdError;

use super::stop::Origin;
use super::{Class, Error, REFUSED, Stop, text};

type BoxError = Box<dyn StdError + Send + Sync>;

/// An error that `?` can turn into a [`Stop`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot end a pass",
    label = "this needs an error that is `Send + Sync`, such as `Box<dyn Error + Send + Sync>`, \
             or else `.map_err(|error| Stop::retry(\"Reason\", error))?`. \
             An error type of yours that holds a `Stop` needs `impl Unpin for YourError {{}}`"
)]
pub trait Cause: Into<BoxError> + 'static {}

#[diagnostic::do_not_recommend]
impl<E: Into<BoxError> + Unpin + 'static> Cause for E {}

/// Nothing implements it.
pub trait Never {}

// A `Stop` must be an error, to pass through `anyhow`, and must not be a `Cause`, or the `From` below
// would overlap with the standard library's for every type. So it is the one error that is not `Unpin`.
// The compiler draws that conclusion only from a bound on a trait of this crate.
#[doc(hidden)]
impl Unpin for Stop where for<'a> &'a Stop: Never {}

impl<E: Cause> From<E> for Stop {
    fn from(error: E) -> Self {
        // In a box, `anyhow` hides the type of its outermost error.
        match (&error as &dyn Any).downcast_ref::<anyhow::Error>() {
            Some(error) => stop_for(error.as_ref(), error.downcast_ref()),
            None => stop_for(&*error.into(), None),
        }
    }
}

/// `context` is a stop that is part of `error` without being among its sources.
fn stop_for(error: &(dyn StdError + 'static), context: Option<&Stop>) -> Stop {
    let sources = || text::sources(error);
    let origin = context
        .map(Stop::origin)
        .or_else(|| sources().find_map(|source| source.downcast_ref::<Origin>()));
    let (class, reason) = match origin {
        // The status has the gate's own verdict, and to display it here would count as the author's look.
        Some(origin) if origin.0.class == Class::Gate => return origin.0.clone(),
        Some(origin) => (origin.0.class, origin.0.reason.as_str()),
        None => classify(sources().find_map(|source| source.downcast_ref())),
    };
    Stop::new(class, reason, text::chain(error))
}

/// The API server answers 500 to an apply that it cannot decode.
fn is_malformed(error: &Error) -> bool {
    let message = error.to_string();
    let signs = [
        "failed to create typed patch object",
        "quantities must match the regular expression",
        "unable to parse numeric part of quantity",
        "unable to parse quantity's suffix",
    ];
    signs.iter().any(|sign| message.contains(sign))
}

fn classify(error: Option<&Error>) -> (Class, &'static str) {
    match error {
        Some(Error::Decode { .. }) => (Class::Terminal, "Undecodable"),
        Some(Error::Undeclared { .. }) => (Class::Terminal, "Undeclared"),
        Some(Error::NotServed { .. }) => (Class::Terminal, "NamespaceNotServed"),
        Some(Error::Key { .. }) => (Class::Terminal, "InvalidKey"),
        Some(request) => match request.code() {
            Some(409) => (Class::Stale, "Conflict"),
            // An admission policy can be the cause, and can change unseen, so this is retried.
            Some(400 | 413 | 422) => (Class::Retry, REFUSED),
            Some(500) if is_malformed(request) => (Class::Retry, REFUSED),
            _ => (Class::Retry, "RequestFailed"),
        },
        None => (Class::Retry, "ReconcileFailed"),
    }
}
