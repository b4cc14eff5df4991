//! The annotation in which a pod keeps what it asked for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::pod::{Container, Pod, Requirements, Resource, Values};

/// The annotation that holds, for each changed container and for changed pod-level resources, the
/// `original` and the `applied` values as JSON.
pub const ANNOTATION: &str =
    "clusterresourceoverrides.admission.autoscaling.openshift.io/original-resources";

/// The API server's limit on the keys and values of all annotations of an object.
const ANNOTATION_BYTES: usize = 256 << 10;
/// More than an entry takes, besides its name.
const ENTRY_BYTES: usize = 400;
/// The key of the pod-level resources. No container's name has a dot.
const POD_LEVEL: &str = "spec.resources";

/// What a pod asked for before any pass.
pub(crate) struct Originals {
    pub(crate) containers: Vec<Requirements>,
    pub(crate) pod_level: Requirements,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct Record(BTreeMap<String, Entry>);

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
struct Entry {
    applied: Requirements,
    original: Requirements,
}

impl Record {
    pub(crate) fn new(originals: &Originals, result: &Pod) -> Self {
        let containers =
            result
                .containers()
                .zip(&originals.containers)
                .filter_map(|(container, original)| {
                    let applied = as_stored(container.resources.unwrap_or_default());
                    (applied != as_stored(*original)).then(|| {
                        (
                            container.name().to_owned(),
                            Entry {
                                original: *original,
                                applied,
                            },
                        )
                    })
                });
        let pod_level = Entry {
            original: originals.pod_level,
            applied: result.pod_level_as_stored(),
        };
        // A pass over a copy of the stored pod must know which values the API server has added.
        let is_completed = result.spec.resources.is_some()
            && result.with_late_defaults().spec.resources != Some(pod_level.applied);
        let pod_level = (pod_level.applied != pod_level.original || is_completed)
            .then(|| (POD_LEVEL.to_owned(), pod_level));
        Self(containers.chain(pod_level).collect())
    }

    /// The record that the pod came with, which may be empty. `None` if the pod has no room for
    /// one.
    ///
    /// The room is judged without looking at any value, so that every pass agrees on it.
    pub(crate) fn read(pod: &Pod) -> Option<Self> {
        let others = pod
            .annotations()
            .into_iter()
            .flatten()
            .filter(|(key, _)| *key != ANNOTATION);
        let used: usize = others.map(|(key, value)| key.len() + value.len()).sum();
        let keys = pod
            .containers()
            .map(Container::name)
            .chain(pod.spec.resources.map(|_| POD_LEVEL));
        let needed: usize = keys.map(|key| key.len() + ENTRY_BYTES).sum();
        let text = pod
            .annotations()
            .and_then(|annotations| annotations.get(ANNOTATION));
        (used + ANNOTATION.len() + needed <= ANNOTATION_BYTES).then(|| {
            text.and_then(|text| serde_json::from_str(text).ok())
                .unwrap_or_default()
        })
    }

    /// What the pod asked for. An entry counts only while its results are still in place: the
    /// annotation may have been copied with a manifest that was then edited.
    pub(crate) fn originals(&self, pod: &Pod) -> Originals {
        let trusted = |key: &str, stored: Requirements| {
            let entry = self.0.get(key)?;
            (entry.applied == stored && !has_negative(entry.original)).then_some(entry.original)
        };
        let of_container = |container: &Container| {
            let current = container.resources.unwrap_or_default();
            trusted(container.name(), as_stored(current)).unwrap_or(current)
        };
        let pod_level = pod.pod_level_as_stored();
        Originals {
            containers: pod.containers().map(of_container).collect(),
            pod_level: pod
                .spec
                .resources
                .and_then(|_| trusted(POD_LEVEL, pod_level))
                .unwrap_or(pod_level),
        }
    }

    /// The pod as an earlier pass left it, if the API server has since completed its pod-level
    /// resources.
    pub(crate) fn before_late_defaults(&self, pod: &Pod) -> Option<Pod> {
        let stored = pod.spec.resources?;
        let applied = self.0.get(POD_LEVEL)?.applied;
        let mut earlier = pod.clone();
        earlier.spec.resources = Some(applied);
        let is_completed = earlier.with_late_defaults().spec.resources == Some(stored);
        (applied != stored && is_completed).then_some(earlier)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// With missing requests copied from the limits, as a later pass will see them.
fn as_stored(mut requirements: Requirements) -> Requirements {
    for resource in Resource::ALL {
        let Values { request, limit } = requirements.get(resource);
        requirements.set(
            resource,
            Values {
                request: request.or(limit),
                limit,
            },
        );
    }
    requirements
}

fn has_negative(requirements: Requirements) -> bool {
    let requests = Resource::ALL.map(|resource| requirements.get(resource).request);
    requests
        .into_iter()
        .flatten()
        .any(|request| request.is_negative())
}
