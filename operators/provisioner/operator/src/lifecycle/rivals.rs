//! Tells whether it matters at all which new node a pending pod lands on.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use seaworthy::{Cluster, Result};
use seaworthy_planner::model::Pod;

use super::reservation::is_new;
use crate::api::NodeClaim;
use crate::state::{CachedList, PENDING};

/// An answer that it does not is kept this many times as long as it took, up to [`MAX_AGE`]. Each
/// node of a large scale-up would otherwise read every pending pod. A stale one costs only packing.
const AGE_FACTOR: u32 = 100;
const MAX_AGE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Rivals {
    none_until: Mutex<Option<Instant>>,
}

impl Rivals {
    /// The pending pods, unless they are all alike, have no rules or volumes, and wait for one pool.
    pub(super) fn of(
        &self,
        claim: &NodeClaim,
        cluster: &Cluster,
    ) -> Result<Option<CachedList<Pod>>> {
        let start = Instant::now();
        let is_replacement = claim.launched_by().is_some();
        if !is_replacement && Some(start) < *self.none_until.lock() {
            return Ok(None);
        }
        let pending: CachedList<Pod> = cluster.find(PENDING)?;
        let can_swap =
            |pod: &Pod| !pod.has_placement_rules() && !pod.has_claims() && pod.is_like(&pending[0]);
        if is_replacement || !pending.iter().all(|pod| can_swap(pod)) {
            return Ok(Some(pending));
        }
        let claims = cluster.list::<NodeClaim>()?;
        let new = claims.iter().filter(|claim| is_new(claim));
        if new.map(|claim| claim.pool()).collect::<HashSet<_>>().len() > 1 {
            return Ok(Some(pending));
        }
        *self.none_until.lock() = Some(start + MAX_AGE.min(start.elapsed() * AGE_FACTOR));
        Ok(None)
    }
}
