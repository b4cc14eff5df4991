//! What the API server does to a pod's resources before any webhook sees it.

use seaworthy_quantity::Quantity;

use crate::LimitRangeItem;
use crate::pod::{Pod, Resource, Values};

impl Pod {
    /// Fills in and rounds requests and limits as the API server would, for a pod that comes from a file.
    pub fn apply_defaults(&mut self, limits: &[LimitRangeItem]) {
        let has_pod_limits = self.spec.resources.is_some_and(|resources| resources.limits.is_some());
        for resource in Resource::ALL {
            for container in self.containers_mut() {
                let (request, limit) = (container.request(resource), container.limit(resource));
                container.set(resource, Values { request: request.map(as_sent), limit: limit.map(as_sent) });
            }

            let Values { request, limit } = self.pod_level(resource);
            let implied =
                self.total(|container| container.request(resource)).or(limit).filter(|_| has_pod_limits);
            if let Some(resources) = &mut self.spec.resources {
                resources.set(
                    resource,
                    Values { request: request.or(implied).map(as_sent), limit: limit.map(as_sent) },
                );
            }

            for item in limits.iter().filter(|item| item.scope == "Container") {
                let limit = item.default[resource].or(item.max[resource]).map(as_sent);
                let request = item.default_request[resource].or(limit).or(item.min[resource]).map(as_sent);
                for container in self.containers_mut() {
                    let own = container.get(resource);
                    container.set(
                        resource,
                        Values { request: own.request.or(request), limit: own.limit.or(limit) },
                    );
                }
            }
        }
    }
}

/// Rounded up to a milli-unit and printed, which can change the format: `1.7Gi` arrives as a decimal.
pub(crate) fn as_sent(value: Quantity) -> Quantity {
    let rounded = Quantity::from_milli(value.milli(), value.format());
    rounded.to_string().parse().unwrap_or(rounded)
}
