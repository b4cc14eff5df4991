//! What the disruption task keeps in annotations, so that a restart does not lose it. A record that
//! cannot be read counts as none.

use std::collections::BTreeSet;

use seaworthy::jiff::Timestamp;
use seaworthy::kube::Resource;
use seaworthy::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{NodeClaim, NodePool};

/// On a claim: its [`QuietRecord`], as JSON.
const QUIET: &str = "seaworthy.dev/quiet";
/// On a claim: the UIDs of the pods whose turn it is to be evicted, with commas between.
const RELEASED_PODS: &str = "seaworthy.dev/released-pods";
/// On a pool: its latest [`ConsolidationRecord`]s, as JSON.
const CONSOLIDATIONS: &str = "seaworthy.dev/consolidations";
/// On a pool whose pods keep coming and going.
const BUSY_UNTIL: &str = "seaworthy.dev/busy-until";

/// Since when a node has had the same pods.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct QuietRecord {
    /// The fingerprint of their UIDs.
    pub pods: u64,
    pub since: Timestamp,
    /// Until when its room is kept for the successor of an evicted pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaits_until: Option<Timestamp>,
}

/// What consolidation has achieved in a pool with the same workloads.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ConsolidationRecord {
    /// The fingerprint of the owners of its pods.
    pub workloads: u64,
    /// The least that it has cost at the start of a move, in USD an hour.
    pub lowest_price: f64,
    /// How many moves since have begun at no lower price.
    pub misses: u8,
    /// When the record lapses.
    pub until: Timestamp,
}

impl NodeClaim {
    pub(crate) fn quiet_record(&self) -> Option<QuietRecord> {
        serde_json::from_str(self.annotations().get(QUIET)?).ok()
    }

    pub(crate) fn quiet_record_patch(&self, record: Option<QuietRecord>) -> Value {
        annotation_patch(self, QUIET, record.map(|record| json!(record).to_string()))
    }

    /// The UIDs of the pods whose turn it is to be evicted.
    pub(crate) fn released_pods(&self) -> BTreeSet<&str> {
        let list = self.annotations().get(RELEASED_PODS);
        let list = list.map_or("", String::as_str);
        list.split_terminator(',').collect()
    }

    pub(crate) fn released_pods_patch(&self, uids: &BTreeSet<&str>) -> Value {
        let list = Vec::from_iter(uids.iter().copied()).join(",");
        annotation_patch(self, RELEASED_PODS, Some(list))
    }
}

impl NodePool {
    /// The oldest first.
    pub(crate) fn consolidation_records(&self) -> Vec<ConsolidationRecord> {
        let stored = self.annotations().get(CONSOLIDATIONS);
        let records = stored.and_then(|json| serde_json::from_str(json).ok());
        records.unwrap_or_default()
    }

    pub(crate) fn consolidation_records_patch(&self, records: &[ConsolidationRecord]) -> Value {
        annotation_patch(self, CONSOLIDATIONS, Some(json!(records).to_string()))
    }

    pub(crate) fn busy_until(&self) -> Option<Timestamp> {
        self.annotations().get(BUSY_UNTIL)?.parse().ok()
    }

    pub(crate) fn is_busy(&self, now: Timestamp) -> bool {
        Some(now) < self.busy_until()
    }

    pub(crate) fn busy_until_patch(&self, until: Timestamp) -> Value {
        annotation_patch(self, BUSY_UNTIL, Some(format!("{until:.0}")))
    }
}

fn annotation_patch(object: &impl Resource, key: &str, value: Option<String>) -> Value {
    json!({"metadata": {"uid": object.uid(), "annotations": {key: value}}})
}
