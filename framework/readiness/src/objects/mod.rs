//! Small projections of Kubernetes objects: what a verdict needs and nothing more.

mod metadata;
mod pod;
mod replicated;
mod revision;
mod strategy;
mod template;
mod workload;

pub use pod::Pod;
pub use revision::Revision;
pub use workload::Workload;

pub(crate) use metadata::{Condition, Conditions};
pub(crate) use pod::Stage;
pub(crate) use replicated::{Controller, Deployment, Replicated, StatefulSet};
pub(crate) use strategy::{Budget, Strategy};
pub(crate) use workload::{Body, Resource};
