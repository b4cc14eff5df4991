//! What the API server does to a pod's resources, before the webhooks and after them.

use seaworthy_quantity::Quantity;

use crate::LimitRangeItem;
use crate::pod::{Pod, Requirements, Resource, Values};

impl Pod {
    /// Fills in and rounds requests and limits as the API server would, for a pod that comes from a
    /// file.
    pub fn apply_defaults(&mut self, limits: &[LimitRangeItem]) {
        for resource in Resource::ALL {
            for container in self.containers_mut() {
                let request = container.request(resource);
                let limit = container.limit(resource);
                container.set(
                    resource,
                    Values {
                        request: request.map(as_sent),
                        limit: limit.map(as_sent),
                    },
                );
            }

            let Values { request, limit } = self.pod_level_as_stored().get(resource);
            self.set(
                resource,
                Values {
                    request: request.map(as_sent),
                    limit: limit.map(as_sent),
                },
                &[],
            );

            for item in limits.iter().filter(|item| item.scope == "Container") {
                let limit = item.default[resource].or(item.max[resource]).map(as_sent);
                let request = item.default_request[resource]
                    .or(limit)
                    .or(item.min[resource])
                    .map(as_sent);
                for container in self.containers_mut() {
                    let own = container.get(resource);
                    container.set(
                        resource,
                        Values {
                            request: own.request.or(request),
                            limit: own.limit.or(limit),
                        },
                    );
                }
            }
        }
    }

    /// Whether the API server fills in missing pod-level requests.
    pub(crate) fn has_pod_level_limits(&self) -> bool {
        self.spec
            .resources
            .is_some_and(|resources| resources.limits.is_some())
    }

    /// The pod-level resources, where a missing request is the containers' total, or else the
    /// limit. Kubernetes fills that in before webhooks up to 1.36, and after them from 1.37.
    pub(crate) fn pod_level_as_stored(&self) -> Requirements {
        let mut stored = self.spec.resources.unwrap_or_default();
        for resource in Resource::ALL
            .into_iter()
            .filter(|_| self.has_pod_level_limits())
        {
            let Values { request, limit } = stored.get(resource);
            let request = request
                .or_else(|| self.total(|container| container.request(resource)))
                .or(limit);
            stored.set(resource, Values { request, limit });
        }
        stored
    }

    /// The pod as Kubernetes 1.37 stores it. After the webhooks, that completes any pod-level
    /// resources: with requests, and with each limit that all containers have.
    pub(crate) fn with_late_defaults(&self) -> Self {
        let mut pod = self.clone();
        if self.spec.resources.unwrap_or_default() == Requirements::default() {
            return pod;
        }
        for resource in Resource::ALL {
            let Values { request, limit } = self.pod_level(resource);
            let request = request
                .or_else(|| self.total(|container| container.request(resource)))
                .or(limit);
            let mut limits = self.containers().map(|container| container.limit(resource));
            let total = self.total(|container| container.limit(resource));
            let default = total
                .max(request)
                .filter(|_| limits.all(|limit| limit.is_some()));
            let limit = limit.or(default);
            pod.set(resource, Values { request, limit }, &[]);
        }
        pod
    }
}

/// Rounded up to a milli-unit and printed, which can change the format: `1.7Gi` arrives as a
/// decimal.
pub(crate) fn as_sent(value: Quantity) -> Quantity {
    let rounded = Quantity::from_milli(value.milli(), value.format());
    rounded.to_string().parse().unwrap_or(rounded)
}
