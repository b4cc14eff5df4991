//! Controllers: a [`Reconciler`], the declaration of what it touches, and the loop that runs it.
//!
//! A *pass* is one reconcile of one resource. The work queue says when it is due. It calls the
//! author's code with a [`Context`], prunes the children that were not applied, and reports in the
//! status. A [`Task`] has passes without a resource, and a [`Daemon`] runs for as long as its process.
//!
//! It imports every layer but `webhook` and `manager`.

mod alone;
mod builder;
mod cluster;
mod context;
mod controller_loop;
mod daemon;
mod dry_run;
mod lifecycle;
mod memory;
mod metrics;
mod outcome;
mod pass;
mod reconciler;
mod runnable;
mod siblings;
mod task;
mod trigger;

pub(crate) use self::alone::Ending;
pub use self::builder::Controller;
pub use self::cluster::{Change, Cluster};
pub use self::context::Context;
pub(crate) use self::controller_loop::{ControllerConfig, ControllerLoop};
pub use self::daemon::Daemon;
pub use self::lifecycle::Lifecycle;
pub(crate) use self::metrics::Metrics;
pub use self::reconciler::Reconciler;
pub(crate) use self::runnable::{Runnable, SharedDependencies};
pub(crate) use self::siblings::introduce;
pub use self::task::{Rerun, Task, Worker};
pub use self::trigger::Trigger;
