//! The arithmetic for one resource: limits first, then requests, each held within its bounds.

use seaworthy_quantity::{Format, Quantity};

use crate::Overrides;
use crate::bounds::Bounds;
use crate::fit::{Bound, Slot, raise_total, reduce_total};
use crate::pod::{Container, Phase, Pod, Requirements, Resource, Values};

const MEBIBYTE: i128 = 1 << 20;
const GIBIBYTE: i128 = 1 << 30;

pub(crate) struct Outcome {
    /// For each container.
    pub(crate) values: Vec<Values>,
    pub(crate) warnings: Vec<String>,
}

/// Gives `None` if no percent applies to any container.
pub(crate) fn run(
    pod: &Pod,
    originals: &[Requirements],
    overrides: &Overrides,
    bounds: &Bounds,
) -> Option<Outcome> {
    let resource = bounds.resource;
    let phases: Vec<Phase> = pod.phases().collect();

    let mut limits: Vec<_> = pod.containers().map(|container| limit(container, overrides, bounds)).collect();
    // A LimitRange's Pod item looks at the containers only where the pod has no value of its own.
    if bounds.pod_level.limit.is_none() {
        reduce_total(&mut limits, &phases, bounds.pod.max, Bound::PodMax, resource);
        raise_total(&mut limits, &phases, bounds.pod.min, Bound::PodMin, resource);
    }

    let mut requests: Vec<_> = (pod.containers().zip(originals).zip(&limits))
        .map(|((container, original), limit)| request(container, original, limit, overrides, bounds))
        .collect();
    if !requests.iter().any(Slot::is_adjustable) {
        return None;
    }
    let Values { request: pod_request, limit: pod_limit } = bounds.pod_level;
    if pod_request.is_none() {
        let total_limit = pod_limit.or(Some(Slot::total(&limits, &phases)));
        let for_ratio = bounds.pod.request_for(total_limit, resource.grain());
        raise_total(&mut requests, &phases, bounds.pod.min, Bound::PodMin, resource);
        raise_total(&mut requests, &phases, for_ratio, Bound::PodRatio, resource);
        reduce_total(&mut requests, &phases, bounds.pod.max, Bound::PodMax, resource);
    }
    reduce_total(&mut requests, &phases, pod_request.or(pod_limit), Bound::PodLevel, resource);

    let mut outcome = Outcome { values: Vec::new(), warnings: Vec::new() };
    for ((container, limit), request) in pod.containers().zip(limits).zip(requests) {
        for (field, slot) in [("limit", &limit), ("request", &request)] {
            let name = container.name();
            outcome
                .warnings
                .extend(slot.overruled().map(|how| format!("container {name:?}: {resource} {field} {how}")));
        }
        let is_implied = request.is_default() && container.get(resource).request.is_none();
        let request = request.value().filter(|value| !is_implied || Some(*value) != limit.value());
        outcome.values.push(Values { request, limit: limit.value() });
    }
    Some(outcome)
}

fn limit(container: &Container, overrides: &Overrides, bounds: &Bounds) -> Slot {
    // A memory limit of 0 means none.
    let memory = container.limit(Resource::Memory).filter(|limit| *limit > Quantity::ZERO);
    let (Resource::Cpu, Some(memory), Some(percent)) =
        (bounds.resource, memory, on(overrides.limit_cpu_to_memory_percent))
    else {
        return Slot::fixed(container.limit(bounds.resource));
    };
    let milli = memory.whole().saturating_mul(percent * 10) / GIBIBYTE;
    let mut slot = Slot::computed(Quantity::from_milli(milli.min(i64::MAX.into()), Format::Decimal));
    clamp(&mut slot, bounds);
    slot.at_most(bounds.pod_level.limit, Bound::PodLevel);
    // Making room for other containers must not end at 0, which would lift the limit.
    slot.keep_at_least(Resource::Cpu.grain());
    slot
}

fn request(
    container: &Container,
    original: &Requirements,
    limit: &Slot,
    overrides: &Overrides,
    bounds: &Bounds,
) -> Slot {
    let asked = original.get(bounds.resource).request;
    let computed = match bounds.resource {
        Resource::Memory => memory_share(limit.value(), overrides.memory_request_to_limit_percent),
        Resource::Cpu => {
            cpu_share(asked.filter(|asked| !asked.is_zero()), overrides.cpu_request_to_request_percent)
                .or_else(|| cpu_share(limit.value(), overrides.cpu_request_to_limit_percent))
        }
    };
    let mut slot = match (computed, asked, limit.value().filter(|_| limit.is_adjustable())) {
        (Some(computed), ..) => {
            let mut slot = Slot::computed(computed);
            clamp(&mut slot, bounds);
            slot
        }
        // No percent sets this request, but it has to suit the new limit.
        (None, Some(asked), Some(_)) => Slot::asked(asked),
        (None, None, Some(limit)) => Slot::defaulted(limit),
        (None, _, None) => return Slot::fixed(container.request(bounds.resource)),
    };
    slot.at_least(bounds.container.min, Bound::Min);
    slot.at_least(bounds.container.request_for(limit.value(), bounds.resource.grain()), Bound::Ratio);
    slot.at_most(limit.value(), Bound::Limit);
    slot
}

fn clamp(slot: &mut Slot, bounds: &Bounds) {
    let built_in = match bounds.resource {
        Resource::Cpu => Quantity::from_milli(1, Format::Decimal),
        Resource::Memory => Quantity::from_whole(MEBIBYTE, Format::Binary),
    };
    match bounds.container.min {
        None => slot.raise(built_in, Bound::BuiltIn),
        min => slot.at_least(min, Bound::Min),
    }
    slot.at_most(bounds.container.max, Bound::Max);
}

/// Rounded down to a MiB or a MB, whichever the limit is written in.
fn memory_share(limit: Option<Quantity>, percent: Option<i64>) -> Option<Quantity> {
    let (limit, percent) = (limit?, on(percent)?.min(100));
    let unit = if limit.format() == Format::Binary { MEBIBYTE } else { 1_000_000 };
    Some(Quantity::from_whole(limit.whole() * percent / 100 / unit * unit, limit.format()))
}

fn cpu_share(of: Option<Quantity>, percent: Option<i64>) -> Option<Quantity> {
    let (of, percent) = (of?, on(percent)?.min(100));
    Some(Quantity::from_milli(of.milli() * percent / 100, of.format()))
}

fn on(percent: Option<i64>) -> Option<i128> {
    percent.filter(|percent| *percent > 0).map(i128::from)
}
