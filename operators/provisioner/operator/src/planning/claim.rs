//! Writes a planned node down as a claim.

use std::collections::HashSet;

use seaworthy::kube::Resource;
use seaworthy_planner::model::Pod;
use seaworthy_planner::{NewNode, label};

use crate::api::{
    Amounts, CEILING, ClaimResources, FINALIZER, NodeClaim, NodeClaimSpec, NodePool, PLANNED_PODS,
    Requirement, is_placeholder,
};

/// The most that the list of planned pods may weigh. The API server allows 256 KiB for all annotations.
const MAX_LIST_BYTES: usize = 128 << 10;

/// The claim for `node`, under a name that is not in `taken`, to which it is added.
pub(super) fn claim(node: &NewNode, pool: &NodePool, taken: &mut HashSet<String>) -> NodeClaim {
    let template = &pool.spec.template;
    let mut chosen = vec![
        Requirement::one_of(label::INSTANCE_TYPE, node.instance_types.iter().map(|it| it.name.as_str())),
        Requirement::one_of(label::ZONE, node.zones.iter().copied()),
        Requirement::one_of(label::CAPACITY_TYPE, [node.offering.capacity_type.as_str()]),
        Requirement::one_of(label::NODE_POOL, [node.pool.name.as_str()]),
    ];
    let mut spec = template.spec.clone();
    // The claim's own labels are settled, and the keys above are narrowed.
    spec.requirements.retain(|it| {
        node.pool.catalog.decides(&it.key) && !chosen.iter().any(|own| own.key == label::canonical(&it.key))
    });
    chosen.append(&mut spec.requirements);
    spec.requirements = chosen;

    let resources = ClaimResources { requests: (&node.requests).into() };
    let mut claim = NodeClaim::new(&name(node, taken), NodeClaimSpec { node: spec, resources });
    let mut annotations = template.metadata.annotations.clone();
    annotations.insert(PLANNED_PODS.into(), pod_list(&node.pods));
    let ceiling = Amounts::from(&node.ceiling);
    if !ceiling.is_empty() {
        annotations.insert(CEILING.into(), serde_json::json!(ceiling).to_string());
    }
    claim.metadata.annotations = Some(annotations);
    claim.metadata.labels = Some(node.labels.clone());
    claim.metadata.finalizers = Some(vec![FINALIZER.into()]);
    let owner = pool.owner_ref(&()).map(|mut owner| {
        owner.block_owner_deletion = Some(true);
        owner
    });
    claim.metadata.owner_references = Some(owner.into_iter().collect());
    claim
}

/// A buffer's pods are left out, since a listed pod keeps its place against all others.
pub(super) fn pod_list(pods: &[&Pod]) -> String {
    let mut bytes = 0;
    let fitting = pods.iter().filter(|pod| !is_placeholder(pod)).map(|pod| pod.key()).take_while(|key| {
        bytes += key.len() + 1;
        bytes <= MAX_LIST_BYTES
    });
    fitting.collect::<Vec<_>>().join(",")
}

/// The name follows from the node's first pod. So if the reply to a create is lost, the next try is refused and
/// no second claim is made.
fn name(node: &NewNode, taken: &mut HashSet<String>) -> String {
    let pool = &node.pool.name;
    let prefix = pool[..pool.len().min(56)].trim_end_matches(['-', '.']);
    let first = node.pods.first().map(|pod| (&pod.uid, &pod.name));
    let digests = (0u64..).map_while(|salt| seaworthy::digest(&(first, salt)).ok());
    digests
        .map(|digest| format!("{prefix}-{digest:.6}"))
        .find(|name| taken.insert(name.clone()))
        .unwrap_or_default()
}
