//! NodePool.

use std::collections::BTreeMap;
use std::sync::Arc;

use seaworthy::prelude::*;
use seaworthy_planner::{Catalog, model};

use super::node_spec::{check_labels, check_not_reserved};
use super::values::{DURATION_OR_NEVER, LABEL_VALUE, check_label_key, check_label_value};
use super::{Amounts, Invalid, NodeSpec, duration};
use crate::claims::Timeouts;

/// The most that the template's annotations may weigh, so that a claim has room for ours too.
const MAX_ANNOTATION_BYTES: usize = 64 << 10;

/// Which nodes may be launched, and how many.
#[seaworthy::resource(
    group = "karpenter.sh",
    version = "v1",
    kind = "NodePool",
    category = "karpenter",
    status = "NodePoolStatus",
    doc = "The nodes that may be launched for pending pods.",
    printcolumn = r#"{"name": "NodeClass", "type": "string", "jsonPath": ".spec.template.spec.nodeClassRef.name"}"#,
    printcolumn = r#"{"name": "Nodes", "type": "string", "jsonPath": ".status.nodes"}"#,
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Weight", "type": "integer", "priority": 1, "jsonPath": ".spec.weight"}"#,
    printcolumn = r#"{"name": "CPU", "type": "string", "priority": 1, "jsonPath": ".status.resources.cpu"}"#,
    printcolumn = r#"{"name": "Memory", "type": "string", "priority": 1, "jsonPath": ".status.resources.memory"}"#
)]
pub(crate) struct NodePoolSpec {
    /// What its nodes are like.
    pub template: Template,
    /// Caps on the summed capacity of its nodes, and on their number as `nodes`. Lowering one removes no node.
    #[serde(default, skip_serializing_if = "Amounts::is_empty")]
    pub limits: Amounts,
    /// A heavier pool is used first. Among pools of equal weight, price decides.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub weight: Option<i32>,
    /// When nodes may be removed. It is stored, but no node is removed yet.
    #[serde(default)]
    pub disruption: Disruption,
    /// A fixed number of nodes. Not supported: a pool that sets it is not Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100_000))]
    pub replicas: Option<i64>,
}

#[seaworthy::schema]
pub(crate) struct Template {
    /// Labels and annotations for claims and nodes.
    #[serde(default, skip_serializing_if = "TemplateMetadata::is_empty")]
    pub metadata: TemplateMetadata,
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "size(self.requirements) <= 100", "message": "there may be at most 100 requirements"},
        {
            "rule": "self.requirements.all(r, !r.key.startsWith('karpenter.sh/') || r.key == 'karpenter.sh/capacity-type')",
            "message": "of the keys under karpenter.sh, only capacity-type can be required",
        },
    ]))]
    pub spec: NodeSpec,
}

#[seaworthy::schema]
#[derive(Default)]
pub(crate) struct TemplateMetadata {
    /// Labels. Each also acts as a requirement.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = 100,
        "additionalProperties" = {"type": "string", "maxLength": 63, "pattern": LABEL_VALUE},
        "x-kubernetes-validations" = [{
            "rule": "self.all(key, key != 'kubernetes.io/hostname' && \
                     (!key.startsWith('karpenter.sh/') || key == 'karpenter.sh/capacity-type'))",
            "message": "kubernetes.io/hostname and the keys under karpenter.sh, apart from capacity-type, are reserved",
        }],
    ))]
    pub labels: BTreeMap<String, String>,
    /// Annotations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

impl TemplateMetadata {
    fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.annotations.is_empty()
    }
}

#[seaworthy::schema]
#[serde(default)]
pub(crate) struct Disruption {
    /// Which nodes may be consolidated.
    pub consolidation_policy: ConsolidationPolicy,
    /// How long a node must be quiet first, or Never.
    #[schemars(pattern(DURATION_OR_NEVER), length(max = 32))]
    pub consolidate_after: String,
    /// Caps on how many nodes are disrupted at once. The lowest that is active holds.
    #[schemars(length(max = 50))]
    pub budgets: Vec<Budget>,
}

impl Default for Disruption {
    fn default() -> Self {
        Self {
            consolidation_policy: ConsolidationPolicy::WhenEmptyOrUnderutilized,
            consolidate_after: "0s".to_owned(),
            budgets: vec![Budget { nodes: a_tenth(), reasons: Vec::new(), schedule: None, duration: None }],
        }
    }
}

#[seaworthy::schema]
pub(crate) enum ConsolidationPolicy {
    WhenEmpty,
    WhenEmptyOrUnderutilized,
    Balanced,
}

#[seaworthy::schema]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.schedule) == has(self.duration)",
    "message": "schedule and duration go together",
}]))]
pub(crate) struct Budget {
    /// A number of nodes, or a percentage of the pool.
    #[serde(default = "a_tenth")]
    #[schemars(pattern("^((100|[0-9]{1,2})%|[0-9]{1,9})$"))]
    pub nodes: String,
    /// The reasons that it covers; all of them if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    pub reasons: Vec<DisruptionReason>,
    /// When it becomes active, in cron syntax and UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 256),
        pattern(r"^(@(annually|yearly|monthly|weekly|daily|midnight|hourly)|\S+(\s+\S+){4})$")
    )]
    pub schedule: Option<String>,
    /// How long it stays active, in hours and minutes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), pattern("^([0-9]+[hm]|[0-9]+h[0-9]+m)(0s)?$"))]
    pub duration: Option<String>,
}

fn a_tenth() -> String {
    "10%".to_owned()
}

#[seaworthy::schema]
pub(crate) enum DisruptionReason {
    Underutilized,
    Empty,
    Drifted,
}

#[seaworthy::schema]
#[derive(Default)]
#[serde(default)]
pub(crate) struct NodePoolStatus {
    /// The summed capacity of its nodes, those in flight included.
    pub resources: Amounts,
    /// The number of those nodes.
    pub nodes: i64,
    /// The generation of the node class that this status is about.
    pub node_class_observed_generation: Option<i64>,
}

impl NodePool {
    /// Checks the spec, and gives the pool as the planner sees it, with nothing in its catalog yet.
    pub(crate) fn to_model(&self) -> Result<model::Pool, Invalid> {
        let NodePoolSpec { template: Template { metadata, spec }, limits, weight, disruption, .. } =
            &self.spec;
        let name = self.name_any();
        check_label_value("metadata.name", &name)?;
        check_labels("spec.template.metadata.labels", &metadata.labels)?;
        check_annotations(&metadata.annotations)
            .map_err(|invalid| invalid.under("spec.template.metadata"))?;
        spec.check().map_err(|invalid| invalid.under("spec.template.spec"))?;
        for (index, requirement) in spec.requirements.iter().enumerate() {
            check_not_reserved(&format!("spec.template.spec.requirements[{index}].key"), &requirement.key)?;
        }
        if disruption.consolidate_after != "Never" {
            duration("spec.disruption.consolidateAfter", &disruption.consolidate_after)?;
        }
        let mut pool = model::Pool::new(&name, Arc::<Catalog>::default());
        pool.weight = match *weight {
            None => 0,
            Some(weight @ 1..=100) => weight.unsigned_abs(),
            Some(_) => return Err(Invalid::new("spec.weight", "it must be from 1 to 100")),
        };
        pool.limits = limits.parse("spec.limits")?;
        pool.labels = metadata.labels.clone().into_iter().chain(spec.node_class_ref.label()).collect();
        pool.requirements = spec.requirements.iter().map(|requirement| requirement.to_model()).collect();
        pool.taints = spec.taints.iter().map(|taint| taint.to_model()).collect();
        Ok(pool)
    }

    /// A field that is set, and that the provisioner cannot honour.
    pub(crate) fn unsupported(&self) -> Option<Invalid> {
        if self.spec.replicas.is_some() {
            return Some(Invalid::new("spec.replicas", "static pools are not supported"));
        }
        self.spec.template.spec.termination_grace_period.as_ref().map(|_| {
            Invalid::new(
                "spec.template.spec.terminationGracePeriod",
                "it is not supported, as nodes are not drained",
            )
        })
    }
}

fn check_annotations(annotations: &BTreeMap<String, String>) -> Result<(), Invalid> {
    annotations.keys().try_for_each(|key| check_label_key("annotations", &key.to_lowercase()))?;
    if annotations.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_ANNOTATION_BYTES {
        return Err(Invalid::new("annotations", format!("they are over {} KiB", MAX_ANNOTATION_BYTES >> 10)));
    }
    Timeouts::read(annotations).map(drop)
}
