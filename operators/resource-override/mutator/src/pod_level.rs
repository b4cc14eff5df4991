//! One resource in a pod's `spec.resources`: scaled as a container's is, and kept large enough for
//! the containers.

use seaworthy_quantity::Quantity;

use crate::bounds::Bounds;
use crate::fit::{Bound, Slot, reduce_total};
use crate::pod::{Container, Phase, Pod, Resource, Values, peak};
use crate::record::Originals;
use crate::{Overrides, percents};

pub(crate) struct PodLevel<'a> {
    pub(crate) limit: Slot,
    request: Slot,
    source: Source,
    bounds: &'a Bounds,
}

/// What decides the pod-level request.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    /// There is none, and the API server will add none.
    Absent,
    Percent,
    /// No percent sets it, and the user's value stays.
    User,
    /// It is the API server's default, and the percents apply to the containers alone. Left at the
    /// old total, it would free nothing.
    ContainersTotal,
}

impl<'a> PodLevel<'a> {
    pub(crate) fn new(
        pod: &Pod,
        originals: &Originals,
        overrides: &Overrides,
        bounds: &'a Bounds,
    ) -> Self {
        let resource = bounds.resource;
        let limit = limit(pod, overrides, bounds);
        let asked = originals.pod_level.get(resource).request;
        let is_default = asked.is_none() || asked == original_total(pod, originals, resource);
        // The percents then cover all that the pod can use, and its own limit is only a cap.
        let are_all_limited = pod.containers().all(|container| {
            let derived = percents::limit(resource, container.limit(Resource::Memory), overrides);
            derived.or(container.limit(resource)) > Some(Quantity::ZERO)
        });
        let (source, request) = match (
            percents::request(resource, asked, limit.value(), overrides),
            asked,
        ) {
            _ if is_default && are_all_limited && pod.has_pod_level_limits() => {
                (Source::ContainersTotal, Slot::fixed(None))
            }
            (Some(computed), _) => (
                Source::Percent,
                Slot::clamped(computed, &bounds.pod, resource),
            ),
            _ if is_default && pod.has_pod_level_limits() => {
                (Source::ContainersTotal, Slot::fixed(None))
            }
            (None, Some(asked)) => (Source::User, Slot::asked(asked)),
            (None, None) => (Source::Absent, Slot::fixed(None)),
        };
        let mut pod_level = Self {
            limit,
            request,
            source,
            bounds,
        };
        pod_level.bound_request();
        pod_level
    }

    /// Whether a percent applies to the pod itself.
    pub(crate) fn is_overridden(&self) -> bool {
        self.source == Source::Percent || self.limit.is_adjustable()
    }

    /// Whether the pod's request is anything but the total of its containers'.
    pub(crate) fn has_own_request(&self) -> bool {
        matches!(self.source, Source::Percent | Source::User)
    }

    /// Makes the containers' requests and the pod's values agree: total <= request <= limit.
    pub(crate) fn hold(&mut self, requests: &mut [Slot], phases: &[Phase]) {
        let resource = self.bounds.resource;
        let cap = match self.source {
            Source::User => self.request.value(),
            _ => self.limit.value(),
        };
        // A derived limit that is too low whatever is taken from the containers gives way instead.
        let is_too_low = self.limit.is_adjustable()
            && Some(Slot::lowest_total(requests, phases)) >= self.limit.value();
        let cap = if is_too_low { self.bounds.pod.max } else { cap };
        reduce_total(requests, phases, cap, Bound::PodLevel, resource);

        let total = Slot::total(requests, phases);
        if self.limit.is_adjustable() {
            self.limit.raise(total, Bound::Containers);
        }
        if self.has_own_request() {
            self.request.raise(total, Bound::Containers);
        } else if self.source == Source::ContainersTotal {
            let has_requests = requests.iter().any(|request| request.value().is_some());
            self.request = Slot::fixed(if has_requests {
                Some(total)
            } else {
                self.limit.value()
            });
        }
    }

    pub(crate) fn values(&self) -> Values {
        Values {
            request: self.request.value(),
            limit: self.limit.value(),
        }
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let resource = self.bounds.resource;
        let warning = |(field, slot): (&str, Slot)| {
            Some(format!(
                "pod-level {resource} {field} {}",
                slot.overruled()?
            ))
        };
        [("limit", self.limit), ("request", self.request)]
            .into_iter()
            .filter_map(warning)
            .collect()
    }

    fn bound_request(&mut self) {
        if self.has_own_request() {
            let Bounds {
                pod: range,
                resource,
                ..
            } = self.bounds;
            self.request.at_least(range.min, Bound::PodMin);
            self.request.at_least(
                range.request_for(self.limit.value(), resource.grain()),
                Bound::PodRatio,
            );
            self.request.at_most(range.max, Bound::PodMax);
            self.request
                .at_most(self.limit.value(), Bound::PodLevelLimit);
        }
    }
}

fn limit(pod: &Pod, overrides: &Overrides, bounds: &Bounds) -> Slot {
    let resource = bounds.resource;
    let Some(computed) =
        percents::limit(resource, pod.pod_level_limit(Resource::Memory), overrides)
    else {
        return Slot::fixed(pod.pod_level_limit(resource));
    };
    let mut slot = Slot::clamped(computed, &bounds.pod, resource);
    // No container's limit may pass the pod's, and only a derived one can be lowered.
    let is_fixed = |container: &&Container| {
        percents::limit(resource, container.limit(Resource::Memory), overrides).is_none()
    };
    let main_containers = pod.containers().skip(pod.spec.init_containers.len());
    let highest_fixed = main_containers
        .filter(is_fixed)
        .filter_map(|container| container.limit(resource))
        .max();
    slot.at_least(highest_fixed, Bound::Containers);
    slot.at_least(bounds.container.min, Bound::Min);
    slot
}

/// The total of what the containers asked for, or `None` if none asked.
fn original_total(pod: &Pod, originals: &Originals, resource: Resource) -> Option<Quantity> {
    let values = originals
        .containers
        .iter()
        .map(|original| original.get(resource));
    let requests = values.map(|Values { request, limit }| request.or(limit));
    let has_requests = requests.clone().any(|request| request.is_some());
    has_requests.then(|| peak(pod.phases().zip(requests.map(Option::unwrap_or_default))))
}
