//! Kinds of Kubernetes 1.37 that the API types of this build lack. Only views of them are read.

use seaworthy::k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use seaworthy::k8s_openapi::{self, ClusterResourceScope, NamespaceResourceScope};
use serde::{Deserialize, Serialize};

macro_rules! kind {
    ($kind:ident, $group:literal, $version:literal, $plural:literal, $scope:ty) => {
        #[derive(Clone, Deserialize, Serialize)]
        pub(crate) struct $kind {
            metadata: ObjectMeta,
        }

        impl k8s_openapi::Resource for $kind {
            const API_VERSION: &str = concat!($group, "/", $version);
            const GROUP: &str = $group;
            const KIND: &str = stringify!($kind);
            const VERSION: &str = $version;
            const URL_PATH_SEGMENT: &str = $plural;
            type Scope = $scope;
        }

        impl k8s_openapi::Metadata for $kind {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

kind!(
    DeviceTaintRule,
    "resource.k8s.io",
    "v1",
    "devicetaintrules",
    ClusterResourceScope
);
kind!(
    PodGroup,
    "scheduling.k8s.io",
    "v1beta1",
    "podgroups",
    NamespaceResourceScope
);
