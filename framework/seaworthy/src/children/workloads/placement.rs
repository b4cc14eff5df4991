//! Placement and a rollout strategy that still work when a replica has no node.

use k8s_openapi::api::apps::v1::{
    Deployment, DeploymentStrategy, RollingUpdateDeployment, StatefulSet,
};
use k8s_openapi::api::core::v1::{PodAffinityTerm, PodTemplateSpec, WeightedPodAffinityTerm};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::api::marks::FOLLOWS_NODES;

/// How the replicas of a workload keep apart, with the strategy under which its rollouts finish.
///
/// With required anti-affinity and a stock strategy, a rollout deadlocks as soon as there is no
/// spare node.
///
/// ```
/// # use seaworthy::Placement;
/// # let deployment = Default::default();
/// let deployment = Placement::required().across("topology.kubernetes.io/zone").apply_to(deployment);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Placement {
    required: bool,
    topology_key: String,
}

impl Placement {
    /// Replicas take different nodes where they can, and share one where they must.
    ///
    /// A rollout adds one pod before it removes one, so it needs room for one more.
    pub fn preferred() -> Self {
        Self {
            required: false,
            topology_key: "kubernetes.io/hostname".to_owned(),
        }
    }

    /// Replicas of one template never share a node. Those that find none stay Pending.
    ///
    /// A rollout finishes however few nodes there are, since a new pod may join an old one on its
    /// node. [`Context::apply`](crate::Context::apply) keeps `maxUnavailable` at the number of
    /// replicas that have no node, so a rollout takes no pod down. Where a new pod does not fit
    /// beside an old one, one goes at a time, but never the last. It needs Kubernetes 1.31.
    pub fn required() -> Self {
        Self {
            required: true,
            ..Self::preferred()
        }
    }

    /// Keeps replicas apart by this node label, in place of the host name.
    pub fn across(mut self, topology_key: &str) -> Self {
        topology_key.clone_into(&mut self.topology_key);
        self
    }

    /// Adds the anti-affinity term and sets the strategy. Set the selector and the replicas first.
    pub fn apply_to(&self, mut deployment: Deployment) -> Deployment {
        let spec = deployment.spec.get_or_insert_default();
        let term = PodAffinityTerm {
            label_selector: Some(spec.selector.clone()),
            match_label_keys: Some(vec!["pod-template-hash".to_owned()]),
            topology_key: self.topology_key.clone(),
            ..PodAffinityTerm::default()
        };
        self.add_term(&mut spec.template, term);
        let max_unavailable = if self.required {
            let annotations = deployment.metadata.annotations.get_or_insert_default();
            annotations.insert(FOLLOWS_NODES.to_owned(), "true".to_owned());
            all_but_one(spec.replicas)
        } else {
            IntOrString::Int(0)
        };
        let rolling = RollingUpdateDeployment {
            max_surge: Some(IntOrString::Int(1)),
            max_unavailable: Some(max_unavailable),
        };
        spec.strategy = Some(DeploymentStrategy {
            type_: Some("RollingUpdate".to_owned()),
            rolling_update: Some(rolling),
        });
        deployment
    }

    /// Adds the anti-affinity term, and lets the pods start together, so that one without a node holds
    /// up no other. Set the selector first.
    ///
    /// A rolling update still stops at such a pod. Use `OnDelete`, with
    /// [`Context::restart_in_order`](crate::Context::restart_in_order).
    pub fn apply_to_stateful_set(&self, mut set: StatefulSet) -> StatefulSet {
        let spec = set.spec.get_or_insert_default();
        let term = PodAffinityTerm {
            label_selector: Some(spec.selector.clone()),
            topology_key: self.topology_key.clone(),
            ..PodAffinityTerm::default()
        };
        self.add_term(&mut spec.template, term);
        spec.pod_management_policy
            .get_or_insert_with(|| "Parallel".to_owned());
        set
    }

    fn add_term(&self, template: &mut PodTemplateSpec, term: PodAffinityTerm) {
        let pod = template.spec.get_or_insert_default();
        let affinity = pod.affinity.get_or_insert_default();
        let rules = affinity.pod_anti_affinity.get_or_insert_default();
        if self.required {
            rules
                .required_during_scheduling_ignored_during_execution
                .get_or_insert_default()
                .push(term);
        } else {
            let term = WeightedPodAffinityTerm {
                pod_affinity_term: term,
                weight: 100,
            };
            rules
                .preferred_during_scheduling_ignored_during_execution
                .get_or_insert_default()
                .push(term);
        }
    }
}

/// The `maxUnavailable` that frees any rollout, for a Deployment that is not applied as a child.
pub(super) fn all_but_one(replicas: Option<i32>) -> IntOrString {
    // A percentage is rounded down, so this holds for up to 100 replicas that an autoscaler sets.
    replicas.map_or_else(
        || IntOrString::String("99%".to_owned()),
        |count| IntOrString::Int(count.max(1) - 1),
    )
}
