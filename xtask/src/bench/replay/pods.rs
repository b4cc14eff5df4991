//! What the day does to the pods: their evictions, their waits, and the outages of their Deployments.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use seaworthy_testkit::{k8s_openapi::api::core::v1::Pod, kube::ResourceExt};

use super::workloads::MAY_SURGE;

#[derive(Default)]
pub(super) struct Pods {
    pub(super) totals: Totals,
    /// The nodes whose instances have had a notice.
    pub(super) interrupted: HashSet<String>,
    /// By UID.
    states: HashMap<String, State>,
    /// The Deployments that may surge, and whose last ready pod a voluntary move has evicted.
    down: HashSet<String>,
}

#[derive(Default)]
pub(super) struct Totals {
    /// Pods that were evicted, or deleted from an interrupted node.
    pub(super) evictions: usize,
    /// Those of them on an interrupted node.
    pub(super) interruptions: usize,
    pub(super) pending: Duration,
    pub(super) ready: Duration,
    pub(super) down: Duration,
}

#[derive(Default)]
struct State {
    app: String,
    is_pending: bool,
    is_ready: bool,
    is_evicted: bool,
}

impl Pods {
    pub(super) fn pending(&self) -> u32 {
        self.states.values().filter(|pod| pod.is_pending).count() as u32
    }

    pub(super) fn ready(&self) -> u32 {
        self.states.values().filter(|pod| pod.is_ready).count() as u32
    }

    pub(super) fn advance(&mut self, time: Duration) {
        self.totals.pending += time * self.pending();
        self.totals.ready += time * self.ready();
        self.totals.down += time * self.down.len() as u32;
    }

    pub(super) fn observe(&mut self, pod: &Pod) {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
        let phase = pod
            .status
            .as_ref()
            .and_then(|status| status.phase.as_deref());
        let is_deleted = pod.metadata.deletion_timestamp.is_some();
        let is_interrupted = node.is_some_and(|node| self.interrupted.contains(node));
        let is_evicted = is_deleted
            && phase != Some("Succeeded")
            && (is_interrupted || has_condition(pod, "DisruptionTarget"));
        let app = pod.labels().get("app").cloned().unwrap_or_default();

        let uid = pod.uid().unwrap_or_default();
        let before = self.states.remove(&uid).unwrap_or_default();
        let state = State {
            app: app.clone(),
            is_pending: !is_deleted && phase == Some("Pending"),
            is_ready: !is_deleted && has_condition(pod, "Ready"),
            is_evicted: is_evicted || before.is_evicted,
        };
        self.states.insert(uid, state);

        let has_just_been_evicted = is_evicted && !before.is_evicted;
        if has_just_been_evicted {
            self.totals.evictions += 1;
            self.totals.interruptions += usize::from(is_interrupted);
        }
        let mut all = self.states.values();
        if all.any(|other| other.app == app && other.is_ready) {
            self.down.remove(&app);
        } else if has_just_been_evicted
            && before.is_ready
            && !is_interrupted
            && pod.annotations().contains_key(MAY_SURGE)
        {
            self.down.insert(app);
        }
    }

    pub(super) fn forget(&mut self, pod: &Pod) {
        self.observe(pod);
        self.states.remove(&pod.uid().unwrap_or_default());
    }
}

fn has_condition(pod: &Pod, kind: &str) -> bool {
    let conditions = pod.status.iter().flat_map(|status| &status.conditions);
    conditions
        .flatten()
        .any(|condition| condition.type_ == kind && condition.status == "True")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(uid: &str, phase: &str, conditions: &[&str], is_deleted: bool) -> Pod {
        let conditions = conditions.iter();
        let conditions = conditions.map(|kind| json!({"type": kind, "status": "True"}));
        serde_json::from_value(json!({
            "metadata": {
                "uid": uid,
                "labels": {"app": "shop"},
                "annotations": {MAY_SURGE: "true"},
                "deletionTimestamp": is_deleted.then_some("2027-01-01T00:00:00Z"),
            },
            "spec": {"nodeName": "a", "containers": []},
            "status": {"phase": phase, "conditions": Vec::from_iter(conditions)},
        }))
        .unwrap()
    }

    #[test]
    fn only_a_voluntary_eviction_of_the_last_ready_pod_is_an_outage() {
        let evicted = &["Ready", "DisruptionTarget"][..];
        for (conditions, is_interrupted, expected) in [
            (evicted, false, (1, 0, 7)),
            (evicted, true, (1, 1, 0)),
            (&["Ready"], false, (0, 0, 0)),
        ] {
            let mut pods = Pods::default();
            pods.interrupted.extend(is_interrupted.then(|| "a".into()));
            pods.observe(&pod("old", "Running", &["Ready"], false));
            pods.observe(&pod("old", "Running", conditions, true));
            pods.observe(&pod("new", "Pending", &[], false));
            pods.forget(&pod("old", "Running", conditions, true));
            pods.advance(Duration::from_secs(7));
            pods.observe(&pod("new", "Running", &["Ready"], false));
            pods.advance(Duration::from_secs(100));
            let totals = pods.totals;
            let down = totals.down.as_secs();
            assert_eq!((totals.evictions, totals.interruptions, down), expected);
            assert_eq!((totals.pending.as_secs(), totals.ready.as_secs()), (7, 100));
        }
    }
}
