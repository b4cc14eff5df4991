//! Reads the claims and Nodes of one pool, so that a change in another pool starts no pass.

use std::collections::BTreeMap;
use std::sync::Arc;

use seaworthy::{Cluster, Result, View};
use seaworthy_planner::label;
use serde::Deserialize;

use super::NodeView;
use crate::api::NodeClaim;

/// A claim's name and labels. It is indexed by its pool.
#[derive(Deserialize)]
pub(crate) struct ClaimLabels {
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

impl View for ClaimLabels {
    type Of = NodeClaim;

    fn index(&self) -> Vec<String> {
        Vec::from_iter(self.metadata.labels.get(label::NODE_POOL).cloned())
    }
}

pub(crate) fn claims_of_pool(cluster: &Cluster, pool: &str) -> Result<Vec<Arc<NodeClaim>>> {
    let mut claims = Vec::new();
    for member in cluster.find::<ClaimLabels>(pool)? {
        claims.extend(cluster.get::<NodeClaim>(&member.metadata.name)?);
    }
    Ok(claims)
}

pub(crate) fn nodes_of_pool(cluster: &Cluster, pool: &str) -> Result<Vec<Arc<NodeView>>> {
    Ok(cluster.find(&in_pool(pool))?)
}

/// The index value of the Nodes that have the label of `pool`.
pub(super) fn in_pool(pool: &str) -> String {
    format!("pool/{pool}")
}
