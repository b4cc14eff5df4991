//! The resource override as a pure function: pod, percents and LimitRanges in, JSON patch out.
//!
//! A pod that the API server accepts as it is, it also accepts patched, and a second pass changes
//! nothing.
//!
//! ```
//! use seaworthy_override_mutator::{Overrides, Pod, Resource, mutate};
//! use serde_json::{from_value, json};
//!
//! let app = json!({"name": "app", "resources": {"limits": {"memory": "1Gi"}}});
//! let pod: Pod = from_value(json!({"spec": {"containers": [app]}}))?;
//! let overrides: Overrides = from_value(json!({"memoryRequestToLimitPercent": 25}))?;
//!
//! let mutation = mutate(&pod, &overrides, &[]);
//! assert_eq!(mutation.pod.requested(Resource::Memory).to_string(), "256Mi");
//! # Ok::<(), serde_json::Error>(())
//! ```

mod bounds;
mod defaults;
mod fit;
mod overrides;
mod patch;
mod percents;
mod pod;
mod pod_level;
mod record;
mod steps;

use json_patch::Patch;

pub use bounds::LimitRangeItem;
pub use overrides::{InvalidPercent, Overrides};
pub use pod::{Container, Pod, Resource};
pub use record::ANNOTATION;

use bounds::Bounds;
use record::Record;

/// What the override does to one pod.
#[derive(Debug)]
#[non_exhaustive]
pub struct Mutation {
    /// The pod with its new requests and limits.
    pub pod: Pod,
    /// The changes to the pod's JSON. It names no path that stays as it is.
    pub patch: Patch,
    /// One line for each place where a bound overruled a percent.
    pub warnings: Vec<String>,
}

/// Applies `overrides` to a pod in a namespace whose LimitRanges have the items `limits`.
pub fn mutate(pod: &Pod, overrides: &Overrides, limits: &[LimitRangeItem]) -> Mutation {
    let earlier = Record::read(pod);
    // What the API server has added to the results of an earlier pass is no new input.
    if let Some(admitted) = earlier
        .as_ref()
        .and_then(|record| record.before_late_defaults(pod))
        && let again = mutate(&admitted, overrides, limits)
        && again.patch.0.is_empty()
    {
        let pod = pod.clone();
        return Mutation { pod, ..again };
    }
    let mut warnings = Vec::new();
    let mut overrides = overrides.clone();
    // Without the record, a second pass would take this percent of its own result.
    if earlier.is_none() && overrides.cpu_request_to_request_percent.take().is_some() {
        warnings.push(
            "cpuRequestToRequestPercent is skipped: the pod's annotations are nearly full"
                .to_owned(),
        );
    }
    let originals = earlier.clone().unwrap_or_default().originals(pod);

    let mut result = pod.clone();
    for resource in Resource::ALL {
        let bounds = Bounds::new(resource, limits);
        let Some(outcome) = steps::run(pod, &originals, &overrides, &bounds) else {
            continue;
        };
        let mut candidate = result.clone();
        candidate.set(resource, outcome.pod_level, &outcome.containers);
        if bounds.are_as_safe_for(&candidate, pod) {
            result = candidate;
            warnings.extend(outcome.warnings);
        } else {
            warnings.push(format!(
                "{resource} is not overridden: the results would not fit the LimitRanges or the pod-level resources"
            ));
        }
    }

    let mut patch = patch::resources(pod, &result);
    if let Some(earlier) = earlier {
        let record = Record::new(&originals, &result);
        if record != earlier {
            patch.push(patch::annotation(pod, &record));
        }
    }
    if overrides.force_selinux_relabel == Some(true) {
        patch.extend(patch::selinux_relabel(pod));
    }
    Mutation {
        pod: result,
        patch: Patch(patch),
        warnings,
    }
}
