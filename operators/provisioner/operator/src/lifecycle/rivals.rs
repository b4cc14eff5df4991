//! Tells whether it matters at all which new node a pending pod lands on.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use seaworthy::{Cluster, Result};
use seaworthy_planner::model::Pod;

use crate::api::NodeClaim;
use crate::state::{Cached, PENDING};

/// An answer that it does not is kept this many times as long as it took, up to [`MAX_AGE`]. Each
/// node of a large scale-up would otherwise read every pending pod. A stale one costs only packing.
const AGE_FACTOR: u32 = 100;
const MAX_AGE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Rivals {
    none_until: Mutex<Option<Instant>>,
}

impl Rivals {
    /// False if the pending pods are all alike, have no rules or volumes, and wait for one pool.
    pub(super) fn may_exist(&self, cluster: &Cluster) -> Result<bool> {
        let start = Instant::now();
        if Some(start) < *self.none_until.lock() {
            return Ok(false);
        }
        let pending = cluster.find::<Cached<Pod>>(PENDING)?;
        let Some(first) = pending.first() else {
            return Ok(false);
        };
        let is_plain = |pod: &Pod| !pod.has_placement_rules() && !pod.has_claims();
        if !pending
            .iter()
            .all(|pod| is_plain(pod) && pod.is_like(first))
        {
            return Ok(true);
        }
        let claims = cluster.list::<NodeClaim>()?;
        let pools: HashSet<_> = claims.iter().map(|claim| claim.pool()).collect();
        if pools.len() > 1 || claims.iter().any(|claim| claim.launched_by().is_some()) {
            return Ok(true);
        }
        *self.none_until.lock() = Some(start + MAX_AGE.min(start.elapsed() * AGE_FACTOR));
        Ok(false)
    }
}
