//! What a move costs once: the time for which old and new nodes are both paid, and its evictions.

use std::time::Duration;

use super::Candidate;
use crate::model::Pod;

/// How long a new node is paid for beside the old one, apart from the time that pods take to stop.
const LAUNCH_AND_TERMINATION: Duration = Duration::from_secs(120);
/// A longer grace period is an upper bound that pods seldom use.
const MAX_GRACE_PERIOD: Duration = Duration::from_secs(600);
/// What the eviction of an ordinary pod counts for: about half a minute of one vCPU.
pub(super) const EVICTION_USD: f64 = 0.0003;
const HOUR: Duration = Duration::from_secs(3600);

/// How long a node with these pods is paid for beside its replacement.
pub(super) fn overlap<'a>(pods: impl Iterator<Item = &'a Pod>) -> Duration {
    let grace = pods.map(|pod| pod.grace_seconds).max().unwrap_or(0);
    LAUNCH_AND_TERMINATION + Duration::from_secs(grace.into()).min(MAX_GRACE_PERIOD)
}

/// False if saving its whole price would not repay its evictions, so that it adds to no move.
pub(super) fn could_repay(candidate: &Candidate) -> bool {
    let mut cost = MoveCost::default();
    cost.add(candidate, Duration::ZERO, 0.0);
    cost.usd_per_hour <= candidate.price.usd()
}

/// The cost of a move, summed over the nodes that it removes.
#[derive(Default)]
pub(super) struct MoveCost {
    usd: f64,
    /// The saving that repays each node's part in the time that it lasts.
    pub usd_per_hour: f64,
}

impl MoveCost {
    /// Adds a node whose share of the replacements costs `replacement_usd` an hour.
    pub(super) fn add(&mut self, candidate: &Candidate, overlap: Duration, replacement_usd: f64) {
        let Some(lasts) = candidate.lasts else { return };
        let usd = replacement_usd * overlap.div_duration_f64(HOUR)
            + candidate.disruption.max(0.0) * candidate.eviction_usd;
        self.usd += usd;
        self.usd_per_hour += usd / lasts.max(Duration::from_secs(1)).div_duration_f64(HOUR);
    }

    /// How long it takes to repay at this saving an hour.
    pub(super) fn repaid_in(&self, usd_per_hour: f64) -> Duration {
        let seconds = self.usd / usd_per_hour * HOUR.as_secs_f64();
        Duration::try_from_secs_f64(seconds.round()).unwrap_or(Duration::MAX)
    }
}
