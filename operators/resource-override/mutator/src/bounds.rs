//! What the API server will enforce after us: LimitRanges and pod-level resources.

use seaworthy_quantity::Quantity;
use serde::Deserialize;

use crate::defaults::as_sent;
use crate::fit::Bound;
use crate::pod::{Amounts, Pod, Resource, Values};

/// One entry of a LimitRange's `spec.limits`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a LimitRange item")]
pub struct LimitRangeItem {
    #[serde(rename = "type")]
    pub(crate) scope: String,
    pub(crate) min: Amounts,
    pub(crate) max: Amounts,
    pub(crate) default: Amounts,
    pub(crate) default_request: Amounts,
    max_limit_request_ratio: Amounts,
}

/// Every rule on one resource of one pod.
pub(crate) struct Bounds {
    pub(crate) resource: Resource,
    pub(crate) container: Range,
    pub(crate) pod: Range,
}

impl Bounds {
    pub(crate) fn new(resource: Resource, items: &[LimitRangeItem]) -> Self {
        let tightest = |scope, min_bound, max_bound| {
            let items = items.iter().filter(|item| item.scope == scope);
            Range {
                min_bound,
                max_bound,
                min: items
                    .clone()
                    .filter_map(|item| item.min[resource])
                    .max()
                    .map(as_sent),
                max: items
                    .clone()
                    .filter_map(|item| item.max[resource])
                    .min()
                    .map(as_sent),
                ratio: items
                    .filter_map(|item| item.max_limit_request_ratio[resource])
                    .min(),
            }
        };
        Self {
            resource,
            container: tightest("Container", Bound::Min, Bound::Max),
            pod: tightest("Pod", Bound::PodMin, Bound::PodMax),
        }
    }

    /// Whether the API server accepts `after` if it accepts `before`.
    pub(crate) fn are_as_safe_for(&self, after: &Pod, before: &Pod) -> bool {
        let is_as_safe = |after: &Pod, before: &Pod| self.admit(after) || !self.admit(before);
        self.are_predictable_for(before)
            && is_as_safe(after, before)
            && (before.spec.resources.is_none()
                || is_as_safe(&after.with_late_defaults(), &before.with_late_defaults()))
    }

    /// The API server's checks overflow past 64 bits, and then anything may happen.
    fn are_predictable_for(&self, pod: &Pod) -> bool {
        let Values { request, limit } = pod.pod_level(self.resource);
        let mut rules = [self.container, self.pod]
            .into_iter()
            .flat_map(|range| [range.min, range.max, range.ratio])
            .chain([request, limit])
            .flatten()
            .peekable();
        let totals = [
            pod.total(|container| container.request(self.resource)),
            pod.total(|container| container.limit(self.resource)),
        ];
        rules.peek().is_none()
            || rules
                .chain(totals.into_iter().flatten())
                .all(|value| value.whole() <= i64::MAX.into())
    }

    fn admit(&self, pod: &Pod) -> bool {
        let requests = pod.total(|container| container.request(self.resource));
        let limits = pod.total(|container| container.limit(self.resource));
        let containers_fit = pod.containers().all(|container| {
            let request = container.request(self.resource);
            let limit = container.limit(self.resource);
            at_most(request, limit) && self.container.admits(request, limit)
        });
        let main_containers = pod.containers().skip(pod.spec.init_containers.len());
        let pod_level = pod.pod_level_as_stored().get(self.resource);
        containers_fit
            && at_most(pod_level.request, pod_level.limit)
            && at_most(
                main_containers
                    .filter_map(|container| container.limit(self.resource))
                    .max(),
                pod_level.limit,
            )
            && at_most(requests, pod_level.request)
            && self
                .pod
                .admits(pod_level.request.or(requests), pod_level.limit.or(limits))
    }
}

/// The tightest of all LimitRange items of one type.
#[derive(Clone, Copy)]
pub(crate) struct Range {
    pub(crate) min: Option<Quantity>,
    pub(crate) max: Option<Quantity>,
    ratio: Option<Quantity>,
    /// How a warning names `min` and `max`.
    pub(crate) min_bound: Bound,
    pub(crate) max_bound: Bound,
}

impl Range {
    /// The lowest multiple of `grain` that `maxLimitRequestRatio` allows as a request under
    /// `limit`.
    pub(crate) fn request_for(&self, limit: Option<Quantity>, grain: Quantity) -> Option<Quantity> {
        let limit = limit?;
        let ratio = self.ratio?;
        let per_grain = u128::try_from(ratio.milli().saturating_mul(grain.milli()))
            .ok()
            .filter(|product| *product > 0)?;
        let grains = (limit.milli().unsigned_abs() * 1000).div_ceil(per_grain);
        let exact =
            Quantity::from_nano(grain.nano().saturating_mul(grains as i128), limit.format());
        // Floating point is never off by more than this.
        let margin =
            Quantity::from_nano(grain.nano() * (1 + (grains >> 50) as i128), limit.format());
        Some(if ratio_holds(exact, limit, ratio) {
            exact
        } else {
            exact + margin
        })
    }

    fn admits(&self, request: Option<Quantity>, limit: Option<Quantity>) -> bool {
        let min_holds = |min| request >= Some(min) && at_most(Some(min), limit);
        let max_holds = |max| limit.is_some() && limit.max(request) <= Some(max);
        let ratio_holds = |ratio| {
            request
                .zip(limit)
                .is_some_and(|(request, limit)| ratio_holds(request, limit, ratio))
        };
        self.min.is_none_or(min_holds)
            && self.max.is_none_or(max_holds)
            && self.ratio.is_none_or(ratio_holds)
    }
}

/// The API server divides in floating point, and so refuses some requests that meet the ratio
/// exactly. This predicts its verdict; no result is computed with it.
fn ratio_holds(request: Quantity, limit: Quantity, ratio: Quantity) -> bool {
    let fits_in_milli = request.max(limit).max(ratio).whole() <= (i64::MAX / 1000).into();
    let float = |value: Quantity| {
        (if fits_in_milli {
            value.milli()
        } else {
            value.whole()
        }) as f64
    };
    !request.is_zero()
        && !limit.is_zero()
        && float(limit) / float(request) * 1000.0 <= ratio.milli() as f64
}

fn at_most(value: Option<Quantity>, bound: Option<Quantity>) -> bool {
    value.zip(bound).is_none_or(|(value, bound)| value <= bound)
}
