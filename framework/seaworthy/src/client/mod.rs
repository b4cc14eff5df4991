//! How to ask an API server that may be overloaded, away, or restored from a backup.
//!
//! kube's own retries resend writes that may have been carried out, and its watcher starts a list over at any
//! error and never notices a restored etcd. So the framework and its commands turn those retries off and use this.
//!
//! The leader's fence and the dry run of `diff` wrap the client itself, so they also hold for an
//! author's own requests. It imports only `api`.

mod backoff;
mod clients;
mod discovery;
mod dry_run;
mod events;
mod leader_fence;
mod retry_after;
pub(crate) mod spans;
mod throttle;
pub mod watcher;

pub(crate) use self::backoff::Backoff;
pub(crate) use self::clients::{Clients, RequestCounts};
pub(crate) use self::discovery::{Discovery, INSTALL_POLL};
pub(crate) use self::dry_run::{DryRun, DryRunChange};
pub(crate) use self::events::{EventRecorder, Severity};
pub(crate) use self::leader_fence::LeaderFence;
pub(crate) use self::retry_after::{is_overload, retry_after, with_retry_after};
pub use self::throttle::throttled;
