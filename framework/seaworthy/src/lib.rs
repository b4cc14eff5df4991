//! A framework for Kubernetes operators that keep working when a replica has no node to run on.
//!
//! ```no_run
//! use seaworthy::k8s_openapi::api::apps::v1::Deployment;
//! use seaworthy::k8s_openapi::api::core::v1::Service;
//! use seaworthy::prelude::*;
//!
//! #[seaworthy::resource(group = "example.com", version = "v1", kind = "Shop", namespaced)]
//! pub struct ShopSpec {
//!     image: String,
//! }
//!
//! struct Shops;
//!
//! impl Reconciler for Shops {
//!     type Resource = Shop;
//!
//!     async fn reconcile(&self, shop: &Shop, cx: &mut Context) -> Result {
//!         let server = cx.apply(deployment(shop)).await?;
//!         cx.gate(&server, Policy::at_least(1)).await?;
//!         cx.apply(service(shop)).await?;
//!         Ok(())
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     let controller = Controller::new(Shops).owns::<Deployment>().owns::<Service>();
//!     Operator::new("shop", "1.0.0").controller(controller).main()
//! }
//! # fn deployment(_: &Shop) -> Deployment { Deployment::default() }
//! # fn service(_: &Shop) -> Service { Service::default() }
//! ```
//!
//! | To | See |
//! |---|---|
//! | define a resource | [`macro@resource`], [`macro@schema`] |
//! | reconcile it | [`Reconciler`], [`Controller`], [`Context::apply`], [`from_json`], [`Stop`] |
//! | wait for a workload | [`Context::gate`], [`Gate`], [`Policy`], [`Placement`] |
//! | run a database | [`Apply::once`], [`Apply::retained`], [`Context::run_once`], [`Context::restart_in_order`] |
//! | read and write other objects | [`Cluster`], [`Access`], [`View`] |
//! | decide for the whole cluster, or serve | [`Task`], [`Daemon`], [`Process`] |
//! | validate, default or convert a resource | [`webhook::Hooks`] |
//! | test a pass without a cluster | [`testing`] |
//! | make a binary | [`Operator`], [`Command`] |

mod api;
mod cache;
mod children;
#[doc(hidden)]
pub mod client;
mod controller;
mod gate;
mod manager;
mod status;
pub mod webhook;
mod workqueue;

pub use jiff;
pub use k8s_openapi;
pub use kube;
pub use prometheus_client;
pub use schemars;
pub use seaworthy_macros::{resource, schema};
pub use seaworthy_readiness as readiness;
pub use seaworthy_readiness::{Gate, Policy, Verdict};
pub use serde;
pub use serde_json;
pub use tokio;
pub use tracing;

pub use self::api::{
    Access, Error, Object, ObjectKey, Result, Scope, Stop, View, digest, from_json,
};
#[doc(hidden)]
pub use self::api::{selector, storable as __storable};
pub use self::children::{Apply, DynamicChild, Placement, Replicated, RestartOrder};
pub use self::controller::{
    Change, Cluster, Context, Controller, Daemon, Lifecycle, Reconciler, Rerun, Task, Trigger,
    Worker,
};
pub use self::gate::Passage;
pub use self::manager::{Command, Operator, Process, Running, testing};

/// What nearly every operator needs.
pub mod prelude {
    pub use kube::ResourceExt as _;

    pub use crate::{
        Context, Controller, Gate, Operator, Policy, Reconciler, Result, Scope, Stop, from_json,
    };
}
