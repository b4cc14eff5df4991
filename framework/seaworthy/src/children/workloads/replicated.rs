//! The workloads that can have a disruption budget.

use std::ops::Deref;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};

/// A Deployment or a StatefulSet, or a pointer to one. It is sealed.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a Deployment or a StatefulSet")]
pub trait Replicated: Sync + sealed::Workload {}

#[diagnostic::do_not_recommend]
impl<W: Sync + sealed::Workload> Replicated for W {}

mod sealed {
    use super::{LabelSelector, ObjectMeta, PodTemplateSpec};

    pub trait Workload {
        fn object_meta(&self) -> &ObjectMeta;
        fn pod_selector(&self) -> Option<&LabelSelector>;
        fn is_stateful(&self) -> bool;
        /// Its replicas and their template.
        fn pods(&self) -> Option<(Option<i32>, &PodTemplateSpec)>;
    }
}

macro_rules! workloads {
    ($($kind:ty => $is_stateful:expr),*) => {$(
        impl sealed::Workload for $kind {
            fn is_stateful(&self) -> bool {
                $is_stateful
            }

            fn object_meta(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn pod_selector(&self) -> Option<&LabelSelector> {
                self.spec.as_ref().map(|spec| &spec.selector)
            }

            fn pods(&self) -> Option<(Option<i32>, &PodTemplateSpec)> {
                self.spec.as_ref().map(|spec| (spec.replicas, &spec.template))
            }
        }
    )*};
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<W: sealed::Workload> sealed::Workload for $pointer {
            fn is_stateful(&self) -> bool {
                W::is_stateful(Deref::deref(self))
            }

            fn object_meta(&self) -> &ObjectMeta {
                W::object_meta(Deref::deref(self))
            }

            fn pod_selector(&self) -> Option<&LabelSelector> {
                W::pod_selector(Deref::deref(self))
            }

            fn pods(&self) -> Option<(Option<i32>, &PodTemplateSpec)> {
                W::pods(Deref::deref(self))
            }
        }
    )*};
}

workloads!(Deployment => false, StatefulSet => true);
pointers!(&W, Arc<W>, Box<W>);
