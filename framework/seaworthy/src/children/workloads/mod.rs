//! Helpers for children that run pods.
//!
//! Each is optional: a placement under which rollouts finish, a disruption budget that never blocks
//! a drain for good, a rollout when the pods' configuration changes, a restart in the author's order,
//! and a Job that runs once.

mod config_rollout;
mod disruption_budget;
mod max_unavailable;
mod placement;
mod replicated;
mod restart;
mod run_once;

pub(super) use self::config_rollout::{CONFIG, is_config};
pub(super) use self::max_unavailable::Blocked;
pub use self::placement::Placement;
pub use self::replicated::Replicated;
pub(crate) use self::restart::Restart;
pub use self::restart::RestartOrder;
pub(crate) use self::run_once::ID_LENGTH as RUN_ID_LENGTH;
