//! Where a pod may run, apart from its size.

use serde::Deserialize;

use super::selector::NodeSelector;
use super::{
    Effect, LabelSelector, Labels, Node, NodeTerm, Operator, Requirement, Taint, Toleration,
};

/// A pod's scheduling constraints, with every default and label reference resolved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Rules {
    pub node_selector: Vec<Requirement>,
    /// Required node affinity: any one term must match.
    pub node_terms: Option<Vec<NodeTerm>>,
    pub preferred_nodes: Vec<(i32, NodeTerm)>,
    pub tolerations: Vec<Toleration>,
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    pub spread: Vec<Spread>,
    pub ports: Vec<HostPort>,
    /// What a node must list in `status.declaredFeatures`.
    pub node_features: Vec<&'static str>,
    /// Its `schedulingGroup.podGroupName`.
    pub pod_group: Option<String>,
    /// A field that the pod uses and that the planner has no model of.
    pub unmodelled: Option<&'static str>,
}

impl Rules {
    pub(crate) fn selects(&self, name: &str, labels: &Labels) -> bool {
        self.node_selector
            .iter()
            .all(|requirement| requirement.matches(labels))
            && self
                .node_terms
                .as_ref()
                .is_none_or(|terms| terms.iter().any(|term| term.matches(name, labels)))
    }

    /// A node that has not joined yet is expected to declare all that is needed.
    pub(crate) fn finds_its_features(&self, node: &Node) -> bool {
        node.declared_features.as_ref().is_none_or(|declared| {
            let mut needed = self.node_features.iter();
            needed.all(|feature| declared.iter().any(|known| known == feature))
        })
    }

    /// The first taint that keeps the pod off. `PreferNoSchedule` counts only if `soft` is set.
    pub(crate) fn untolerated<'t>(&self, taints: &'t [Taint], soft: bool) -> Option<&'t Taint> {
        taints
            .iter()
            .filter(|taint| soft || taint.effect != Effect::PreferNoSchedule)
            .find(|taint| !self.tolerates(taint))
    }

    pub(crate) fn tolerates(&self, taint: &Taint) -> bool {
        let mut tolerations = self.tolerations.iter();
        tolerations.any(|toleration| toleration.tolerates(taint))
    }

    /// Every set of other pods that the rules refer to.
    pub(crate) fn pod_selectors(&self) -> impl Iterator<Item = &PodSelector> {
        let terms = self
            .affinity
            .iter()
            .chain(&self.anti_affinity)
            .map(|term| &term.pod_selector);
        terms.chain(self.spread.iter().map(|spread| &spread.pod_selector))
    }
}

/// A set of pods, by namespace and labels.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodSelector {
    pub namespaces: Vec<String>,
    pub namespace_selector: Option<LabelSelector>,
    /// Without a selector the set is empty.
    pub selector: Option<LabelSelector>,
}

/// A pod affinity or anti-affinity term.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodTerm {
    pub pod_selector: PodSelector,
    pub key: String,
    /// The weight of a preference; `None` if the term is required.
    pub weight: Option<i32>,
}

/// A topology spread constraint.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Spread {
    pub pod_selector: PodSelector,
    pub key: String,
    pub max_skew: u32,
    pub min_domains: u32,
    pub required: bool,
    pub honours_affinity: bool,
    pub honours_taints: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct HostPort {
    pub port: u16,
    pub protocol: String,
    /// `None` for every address.
    pub address: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Affinity {
    pub node_affinity: NodeAffinity,
    pub pod_affinity: PodAffinity,
    pub pod_anti_affinity: PodAffinity,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub(super) struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<NodeSelector>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Vec<PreferredNodes>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
pub(super) struct PreferredNodes {
    pub weight: i32,
    #[serde(default)]
    pub preference: NodeTerm,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub(super) struct PodAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Vec<WireTerm>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<PreferredPods>,
}

impl PodAffinity {
    pub(super) fn resolve(self, namespace: &str, labels: &Labels) -> Vec<PodTerm> {
        let required = self.required.into_iter().map(|term| (None, term));
        let preferred = self
            .preferred
            .into_iter()
            .map(|term| (Some(term.weight), term.pod_affinity_term));
        required
            .chain(preferred)
            .map(|(weight, term)| term.resolve(weight, namespace, labels))
            .collect()
    }
}

impl WireTerm {
    fn resolve(mut self, weight: Option<i32>, namespace: &str, labels: &Labels) -> PodTerm {
        if self.namespaces.is_empty() && self.namespace_selector.is_none() {
            self.namespaces.push(namespace.to_owned());
        }
        if let Some(selector) = &mut self.label_selector {
            selector.add_label_keys(&self.match_label_keys, Operator::In, labels);
            selector.add_label_keys(&self.mismatch_label_keys, Operator::NotIn, labels);
        }
        PodTerm {
            pod_selector: PodSelector {
                namespaces: self.namespaces,
                namespace_selector: self.namespace_selector,
                selector: self.label_selector,
            },
            key: self.topology_key,
            weight,
        }
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct PreferredPods {
    weight: i32,
    pod_affinity_term: WireTerm,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct WireTerm {
    topology_key: String,
    label_selector: Option<LabelSelector>,
    namespace_selector: Option<LabelSelector>,
    #[serde(default)]
    namespaces: Vec<String>,
    #[serde(default)]
    match_label_keys: Vec<String>,
    #[serde(default)]
    mismatch_label_keys: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(super) struct WireSpread {
    topology_key: String,
    max_skew: std::num::NonZeroU32,
    when_unsatisfiable: WhenUnsatisfiable,
    label_selector: Option<LabelSelector>,
    min_domains: Option<u32>,
    node_affinity_policy: Option<Policy>,
    node_taints_policy: Option<Policy>,
    #[serde(default)]
    match_label_keys: Vec<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
enum WhenUnsatisfiable {
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
enum Policy {
    Honor,
    Ignore,
}

impl WireSpread {
    pub(super) fn resolve(mut self, namespace: &str, labels: &Labels) -> Spread {
        if let Some(selector) = &mut self.label_selector {
            selector.add_label_keys(&self.match_label_keys, Operator::In, labels);
        }
        // Unlike pod affinity, spreading counts no pod at all for an empty selector.
        let selector = self.label_selector.filter(|selector| !selector.is_empty());
        Spread {
            pod_selector: PodSelector {
                namespaces: vec![namespace.to_owned()],
                namespace_selector: None,
                selector,
            },
            key: self.topology_key,
            max_skew: self.max_skew.get(),
            min_domains: self.min_domains.unwrap_or(1),
            required: self.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule,
            honours_affinity: self.node_affinity_policy != Some(Policy::Ignore),
            honours_taints: self.node_taints_policy == Some(Policy::Honor),
        }
    }
}
