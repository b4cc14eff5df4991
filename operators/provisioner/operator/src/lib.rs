//! A node provisioner that serves Karpenter's API, for any [`Cloud`].
//!
//! ```no_run
//! use seaworthy_provisioner::{SimulatedCloud, operator};
//!
//! let operator = operator("my-provisioner", "1.0.0", SimulatedCloud::default());
//! operator.process(SimulatedCloud::process()).main();
//! ```
//!
//! The folders are layers, and each imports only those before it: `api`, `state`, `cloud`,
//! `provisioning`, `lifecycle`, `disruption`, `takeover`, `cli`. Together they run these:
//!
//! | Controller or task | Does |
//! |---|---|
//! | the planning task | gives unschedulable pods to the planner, and creates a NodeClaim for each node of the plan |
//! | the NodeClaim controller | launches the instance, holds its Node until it is fit for pods, and drains and terminates it |
//! | the disruption task | chooses the nodes to remove or replace, and sees each such move through |
//! | the interruptions task | acts on the cloud's notices |
//! | the replicas task | keeps each static pool at its number of nodes |
//! | the NodePool controller | reports whether a pool can launch, and what it has |
//! | the NodeOverlay controller | reports whether an overlay is valid, and free of conflicts |
//! | the CapacityBuffer controller | reports how many pods a buffer keeps room for |
//! | the orphans task | terminates instances that have no claim |
//! | the successors task | gives a pod back to its ReplicaSet if its successor does not turn ready |
//! | the repair task | evicts pods that a node was given beyond its attach limit |

pub mod cli;
pub mod cloud;
pub mod takeover;

mod api;
mod disruption;
mod lifecycle;
mod provisioning;
mod state;

use std::sync::Arc;

use seaworthy::Operator;

pub use api::speed_up_timers;
pub use cloud::simulated::SimulatedCloud;
pub use cloud::{Cloud, conformance};
pub use seaworthy_planner as planner;

/// The parser of durations, for its fuzz target.
#[doc(hidden)]
pub fn parse_duration(text: &str) -> Option<std::time::Duration> {
    api::duration("", text).ok()
}

/// The provisioner on `cloud`, as an operator called `name`. Add the controller of the cloud's node
/// class to it.
pub fn operator(name: &str, version: &str, cloud: impl Cloud) -> Operator {
    let provisioner = Arc::new(provisioning::Provisioner::new(cloud));
    let drainer = Arc::new(lifecycle::drain::Drainer::new(&provisioner.metrics));
    Operator::new(name, version)
        .with_priority_class()
        .with_deletion_policy()
        .controller(provisioning::pool_controller::controller(&provisioner))
        .controller(lifecycle::controller::controller(&provisioner, &drainer))
        .controller(provisioning::overlay_controller::controller(&provisioner))
        .controller(provisioning::buffer_controller::controller())
        .task(provisioning::pending_pods::task(&provisioner))
        .task(disruption::task::task(&provisioner, &drainer))
        .task(disruption::interruption::task(&provisioner))
        .task(provisioning::static_pools::task(&provisioner))
        .task(lifecycle::garbage_collection::task(&provisioner, &drainer))
        .task(lifecycle::surge_rollback::task(&drainer))
        .task(lifecycle::attach_limit_repair::task())
        .task(lifecycle::reservation::task())
        .task(provisioning::metrics::task(&provisioner))
        .task(provisioning::metrics::inventory::task(&provisioner))
        .task(provisioning::metrics::startup::task())
        .on_uninstall(lifecycle::uninstall::clean_up)
        .pod(api::keep_off_pools)
        .pod(api::run_as_critical_addon)
}
