//! A real Kubernetes control plane with simulated kubelets, for tests and local use.
//!
//! A [`Cluster`] is etcd, kube-apiserver, kube-scheduler and kube-controller-manager, started in a
//! few seconds without root or Docker. Pods are scheduled for real and then only pretend to run,
//! unless their image is [registered](Admin::register): those run as processes of this machine,
//! under their own ServiceAccounts.
//!
//! ```no_run
//! use seaworthy_testkit::{Cluster, Fault, Target, k8s_openapi::api::apps::v1::Deployment};
//!
//! # async fn test(operator: &str, manifest: &str) -> seaworthy_testkit::Result {
//! let cluster = Cluster::builder().nodes(2).start().await?;
//! cluster.install(operator).await?;
//! cluster.inject(Target::image("web:2"), Fault::Crash);
//! cluster.apply(manifest).await?;
//! cluster.wait_for_condition(&cluster.api::<Deployment>("default"), "web", "Available", "False").await?;
//! # Ok(()) }
//! ```
//!
//! [`Cluster`] owns the processes and stages faults. All that goes through the API server is on
//! [`Admin`], to which it dereferences.
//!
//! A [`Proxy`] stages faults between an operator and the API server, and a [`Sweep`] tries them all
//! on a scenario. A [`Check`] needs no scenario: it tests any operator from a sample resource.

mod admin;
mod check;
mod cluster;
mod control_plane;
#[doc(hidden)]
pub mod detached;
mod error;
mod fault;
mod folder;
mod images;
mod kubelet;
mod network;
mod process;
mod proxy;
mod snapshot;
mod sweep;
mod tls;

pub use k8s_openapi;
pub use kube;

#[doc(hidden)]
pub use self::control_plane::binaries::Package;
pub use self::{
    admin::{Admin, account::Account, audit::Write, backup::Backup, nodes::NodeSpec},
    check::{Check, Checked, Property, Seeds},
    cluster::{Builder, Cluster},
    control_plane::{binaries::fetch_binaries, restore::EtcdBackup, version::has_kubernetes},
    error::{Error, Result},
    fault::{Fault, Target},
    proxy::{ApiFault, Injected, Proxy, Request, Requests},
    sweep::{Sweep, Swept, Trial},
};
