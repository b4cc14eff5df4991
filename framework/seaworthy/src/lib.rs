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
//! | read and write other objects | [`Cluster`], [`Access`], [`View`] |
//! | decide for the whole cluster, or serve | [`Task`], [`Daemon`], [`Process`] |
//! | validate, default or convert a resource | [`webhook::Hooks`] |
//! | make a binary | [`Operator`], [`Command`] |

mod access;
mod backoff;
mod cache;
mod children;
#[doc(hidden)]
pub mod client;
mod cluster;
mod controller;
mod daemon;
mod diff;
mod digest;
mod disruption;
mod error;
mod events;
mod gate;
mod metrics;
mod object;
mod operator;
mod placement;
mod queue;
#[doc(hidden)]
pub mod selector;
mod status;
mod stop;
mod strict;
mod task;
mod text;
pub mod webhook;

pub use seaworthy_macros::{resource, schema};
pub use seaworthy_readiness::{Policy, Verdict};
pub use {
    jiff, k8s_openapi, kube, prometheus_client, schemars, seaworthy_readiness as readiness, serde,
    serde_json, tokio, tracing,
};

pub use self::access::{Access, Scope};
pub use self::children::{Apply, DynamicChild};
pub use self::cluster::{Change, Cluster};
pub use self::controller::{Context, Controller, Reconciler, Trigger};
pub use self::daemon::Daemon;
pub use self::digest::digest;
pub use self::error::Error;
pub use self::gate::{Gate, Passage};
pub use self::object::{Object, ObjectKey, View};
pub use self::operator::{Command, Lifecycle, Operator, Process, Running};
pub use self::placement::Placement;
pub use self::stop::{Result, Stop};
pub use self::strict::from_json;
pub use self::task::{Rerun, Task, Worker};

/// What nearly every operator needs.
pub mod prelude {
    pub use kube::ResourceExt as _;

    pub use crate::{
        Context, Controller, Gate, Operator, Policy, Reconciler, Result, Scope, Stop, from_json,
    };
}
