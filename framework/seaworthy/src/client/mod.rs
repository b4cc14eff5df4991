//! How to ask an API server that may be overloaded, away, or restored from a backup.
//!
//! kube's own retries resend writes that may have been carried out, and its watcher starts a list over at any
//! error and never notices a restored etcd. So the framework and its commands turn those retries off and use this.
//! It imports only `backoff`.

mod retry_after;
mod throttle;
pub mod watcher;

pub(crate) use self::retry_after::{is_overload, retry_after, with_retry_after};
pub use self::throttle::throttled;
