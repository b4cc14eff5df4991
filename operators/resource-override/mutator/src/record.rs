//! The annotation in which a pod keeps what it asked for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::pod::{Container, Pod, Requirements, Resource, Values};

/// The annotation that holds, for each changed container, its `original` and its `applied` values as JSON.
pub const ANNOTATION: &str = "clusterresourceoverrides.admission.autoscaling.openshift.io/original-resources";

/// The API server's limit on the keys and values of all annotations of an object.
const ANNOTATION_BYTES: usize = 256 << 10;
/// More than an entry takes, besides its name.
const ENTRY_BYTES: usize = 400;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct Record(BTreeMap<String, Entry>);

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
struct Entry {
    original: Requirements,
    applied: Requirements,
}

impl Record {
    pub(crate) fn new(originals: &[Requirements], result: &Pod) -> Self {
        let entries = result.containers().zip(originals).filter_map(|(container, original)| {
            let applied = as_stored(container.resources.unwrap_or_default());
            (applied != as_stored(*original))
                .then(|| (container.name().to_owned(), Entry { original: *original, applied }))
        });
        Self(entries.collect())
    }

    /// The record that the pod came with, which may be empty. `None` if the pod has no room for one.
    ///
    /// The room is judged without looking at any value, so that every pass agrees on it.
    pub(crate) fn read(pod: &Pod) -> Option<Self> {
        let others = pod.annotations().into_iter().flatten().filter(|(key, _)| *key != ANNOTATION);
        let used: usize = others.map(|(key, value)| key.len() + value.len()).sum();
        let needed: usize = pod.containers().map(|container| container.name().len() + ENTRY_BYTES).sum();
        let text = pod.annotations().and_then(|annotations| annotations.get(ANNOTATION));
        (used + ANNOTATION.len() + needed <= ANNOTATION_BYTES)
            .then(|| text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default())
    }

    /// What each container asked for. An entry counts only while the container still has its results: the
    /// annotation may have been copied with a manifest that was then edited.
    pub(crate) fn originals(&self, pod: &Pod) -> Vec<Requirements> {
        let original = |container: &Container| {
            let current = container.resources.unwrap_or_default();
            let is_trusted =
                |entry: &&Entry| entry.applied == as_stored(current) && !has_negative(entry.original);
            self.0.get(container.name()).filter(is_trusted).map_or(current, |entry| entry.original)
        };
        pod.containers().map(original).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// With missing requests copied from the limits, as a later pass will see them.
fn as_stored(mut requirements: Requirements) -> Requirements {
    for resource in Resource::ALL {
        let Values { request, limit } = requirements.get(resource);
        requirements.set(resource, Values { request: request.or(limit), limit });
    }
    requirements
}

fn has_negative(requirements: Requirements) -> bool {
    let requests = Resource::ALL.map(|resource| requirements.get(resource).request);
    requests.into_iter().flatten().any(|request| request.is_negative())
}
