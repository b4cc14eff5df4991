//! PodGroups.

use serde::Deserialize;

use super::meta::Metadata;

/// A PodGroup, for the number of its pods that must start together.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(from = "WirePodGroup")]
pub struct PodGroup {
    pub(crate) namespace: String,
    pub(crate) name: String,
    /// 1 if it is no gang.
    pub(crate) min_count: usize,
}

#[derive(Deserialize)]
struct WirePodGroup {
    metadata: Metadata,
    spec: PodGroupSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodGroupSpec {
    scheduling_policy: SchedulingPolicy,
}

#[derive(Deserialize)]
struct SchedulingPolicy {
    gang: Option<Gang>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Gang {
    min_count: usize,
}

impl From<WirePodGroup> for PodGroup {
    fn from(WirePodGroup { metadata, spec }: WirePodGroup) -> Self {
        Self {
            namespace: metadata.namespace(),
            name: metadata.name,
            min_count: spec.scheduling_policy.gang.map_or(1, |gang| gang.min_count),
        }
    }
}
