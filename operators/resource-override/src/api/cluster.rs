//! The ClusterResourceOverride: the cluster's percents, and how the webhook runs.

use std::collections::BTreeMap;

use seaworthy::k8s_openapi::api::core::v1::Toleration;
use seaworthy_override_mutator::Overrides;

#[seaworthy::resource(
    group = "operator.autoscaling.openshift.io",
    version = "v1",
    kind = "ClusterResourceOverride",
    shortname = "cro",
    doc = "Overrides the requests and limits of new pods in the namespaces that opt in."
)]
#[schemars(extend("default" = {}))]
pub(crate) struct ClusterResourceOverrideSpec {
    /// What to do to pods.
    #[serde(default)]
    pub(crate) pod_resource_override: PodResourceOverride,
    /// How to run the webhook's pods.
    #[serde(default)]
    pub(crate) deployment_overrides: DeploymentOverrides,
    /// Where the webhook's certificate comes from.
    #[serde(default)]
    pub(crate) serving_certificate: ServingCertificate,
}

#[seaworthy::schema]
#[derive(Default)]
pub(crate) struct PodResourceOverride {
    #[serde(default)]
    pub(crate) spec: Overrides,
}

#[seaworthy::schema]
#[derive(Default)]
pub(crate) struct DeploymentOverrides {
    /// The number of pods; 2 if absent. 0 unregisters the webhook, so that no pod is overridden.
    #[schemars(range(min = 0, max = 1000))]
    pub(crate) replicas: Option<i32>,
    /// The labels of the nodes that the pods may run on; any node if absent.
    pub(crate) node_selector: Option<BTreeMap<String, String>>,
    /// Replaces the default, which tolerates a node that is not ready or unreachable for 120 seconds.
    pub(crate) tolerations: Option<Vec<Toleration>>,
    /// Whether two pods may share a node when there is no other (Preferred, if absent) or never (Required).
    pub(crate) anti_affinity: Option<AntiAffinity>,
}

impl DeploymentOverrides {
    pub(crate) fn replicas(&self) -> i32 {
        self.replicas.unwrap_or(2)
    }
}

#[seaworthy::schema]
pub(crate) enum AntiAffinity {
    Preferred,
    Required,
}

#[seaworthy::schema]
#[derive(Default)]
pub(crate) struct ServingCertificate {
    /// Who issues the certificate and injects its CA; the Operator if absent.
    pub(crate) source: Option<CertificateSource>,
    /// How long a certificate from the operator lasts; a year if absent.
    #[schemars(range(min = 30, max = 315_360_000))]
    pub(crate) lifetime_seconds: Option<i64>,
}

#[seaworthy::schema]
pub(crate) enum CertificateSource {
    Operator,
    CertManager,
    OpenShift,
    Outside,
}
