//! Remembers each pod that has left a draining node until its controller has made the next one.
//!
//! A ReplicaSet does that at once, a StatefulSet when the old pod is gone, a Job after a backoff,
//! and any other controller when it likes. Meanwhile no object shows that room is needed.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use seaworthy::jiff::Timestamp;
use seaworthy::{Cluster, Result};
use seaworthy_planner::model::Pod;

use super::scale;
use crate::api::{NodeClaim, later};
use crate::state::{Expected, Objects};

/// How long after a pod is gone its successor is waited for. A Job's backoff can be this long.
pub(crate) const SUCCESSOR_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Successors {
    /// By the UID of their controller.
    workloads: HashMap<String, Workload>,
    /// The node that each pod on the move is planned for, by `namespace/name`.
    pub places: HashMap<String, String>,
    /// Whether some of those have to share a node, which a node that opens now could split.
    pub has_tied_pods: bool,
}

/// The pods of one controller, of which some are on the move.
#[derive(Default)]
struct Workload {
    /// The UIDs of all its pods at the last look.
    known: HashSet<String>,
    /// Those that were on draining nodes and have not been seen to leave.
    displaced: Vec<Pod>,
    /// The UIDs of those that have left, and still exist.
    departed: HashSet<String>,
    awaited: Vec<Awaited>,
    /// The UIDs of the successors that have no node yet.
    arrived: HashSet<String>,
}

/// A successor that does not exist yet.
struct Awaited {
    /// Its predecessor, as a pending pod.
    pod: Pod,
    /// Set once the predecessor has stopped.
    until: Option<Timestamp>,
}

impl Successors {
    /// The stand-ins for the successors that do not exist yet.
    pub(super) fn awaited(&self) -> Vec<Pod> {
        let workloads = self.workloads.values();
        let awaited = workloads.flat_map(|workload| &workload.awaited);
        awaited.map(|awaited| awaited.pod.clone()).collect()
    }

    /// Takes in the latest objects. They must never be older than those of the last call.
    pub(super) fn observe(
        &mut self,
        objects: &Objects,
        cluster: &Cluster,
        now: Timestamp,
    ) -> Result<Expected> {
        let claims = objects.claims.iter().map(|claim| &**claim);
        let draining = claims.filter(|claim| claim.is_terminating());
        let draining: HashSet<_> = draining.filter_map(NodeClaim::node_name).collect();
        if draining.is_empty() && self.workloads.is_empty() {
            return Ok(Expected::default());
        }
        let mut pods_by_owner = HashMap::<_, Vec<&Pod>>::new();
        for pod in &objects.pods {
            if let Some(owner) = &pod.owner
                && !matches!(&*owner.kind, "DaemonSet" | "Node")
            {
                pods_by_owner.entry(&owner.uid).or_default().push(pod);
                if is_on(pod, &draining) && !self.workloads.contains_key(&owner.uid) {
                    self.workloads.entry(owner.uid.clone()).or_default();
                }
            }
        }
        let mut expected = Expected::default();
        for (owner, workload) in &mut self.workloads {
            let pods = pods_by_owner.remove(owner).unwrap_or_default();
            workload.observe(&pods, &draining, &mut self.places, now);
            if let Some(Awaited { pod, .. }) = workload.awaited.first()
                && let Some(owner) = &pod.owner
                && let Some(wanted) = scale::wanted_by(&pod.namespace, owner, cluster)?
            {
                let live = pods.iter().filter(|pod| is_live(pod)).count();
                workload
                    .awaited
                    .truncate(wanted.eventually.saturating_sub(live));
            }
            for Awaited { pod, until } in &workload.awaited {
                expected.awaited.push(pod.clone());
                expected.next_timeout = expected.next_timeout.into_iter().chain(*until).min();
            }
            expected.arrived.extend(workload.arrived.iter().cloned());
        }
        self.workloads.retain(|_, workload| !workload.is_at_rest());
        expected.places.clone_from(&self.places);
        Ok(expected)
    }
}

impl Workload {
    fn observe(
        &mut self,
        pods: &[&Pod],
        draining: &HashSet<&str>,
        places: &mut HashMap<String, String>,
        now: Timestamp,
    ) {
        let by_uid: HashMap<_, _> = pods.iter().map(|pod| (&pod.uid, *pod)).collect();
        let is_first_look = self.known.is_empty() && self.is_at_rest();

        // A pod is remembered as it ran, since only then is its successor sized.
        let mut leavers = std::mem::take(&mut self.displaced);
        leavers.retain(|pod| by_uid.get(&pod.uid).is_none_or(|pod| has_left(pod)));
        self.departed
            .extend(leavers.iter().map(|pod| pod.uid.clone()));
        for &pod in pods.iter().filter(|pod| is_on(pod, draining)) {
            if is_live(pod) {
                self.departed.remove(&pod.uid);
                self.displaced.push(pod.clone());
            } else if self.departed.insert(pod.uid.clone()) && has_left(pod) {
                leavers.push(pod.clone());
            }
        }
        self.departed.retain(|uid| by_uid.contains_key(uid));
        self.awaited.extend(leavers.into_iter().map(Awaited::after));

        for pod in pods {
            if !is_first_look && !self.known.contains(&pod.uid) && !self.awaited.is_empty() {
                let mut awaited = self.awaited.iter();
                let namesake = awaited.position(|awaited| awaited.pod.name == pod.name);
                let predecessor = self.awaited.remove(namesake.unwrap_or(0)).pod;
                if let Some(node) = places.remove(&predecessor.key()) {
                    places.insert(pod.key(), node);
                }
                self.arrived.insert(pod.uid.clone());
            }
        }
        self.known = pods.iter().map(|pod| pod.uid.clone()).collect();
        self.arrived
            .retain(|uid| by_uid.get(uid).is_some_and(|pod| pod.is_pending()));
        // A plan does not check the rules of a pod that has its place. kube-scheduler just has.
        for pod in self.arrived.iter().filter_map(|uid| by_uid.get(uid)) {
            if pod.unschedulable && pod.has_placement_rules() {
                places.remove(&pod.key());
            }
        }
        self.awaited.retain_mut(|awaited| {
            let is_stopping = by_uid
                .get(&awaited.pod.uid)
                .is_some_and(|pod| !pod.finished);
            is_stopping || now < *awaited.until.get_or_insert(later(now, SUCCESSOR_TIMEOUT))
        });
    }

    fn is_at_rest(&self) -> bool {
        self.displaced.is_empty()
            && self.departed.is_empty()
            && self.awaited.is_empty()
            && self.arrived.is_empty()
    }
}

impl Awaited {
    fn after(predecessor: Pod) -> Self {
        let mut pod = predecessor;
        pod.become_successor();
        pod.superseded = false;
        pod.node = None;
        pod.nominated_node = None;
        pod.unschedulable = true;
        pod.terminating = false;
        pod.finished = false;
        pod.started = false;
        pod.ready = false;
        Self { pod, until: None }
    }
}

fn is_live(pod: &Pod) -> bool {
    !has_left(pod) && !pod.finished
}

/// Whether its controller owes a successor. It owes none for a pod that has ended by itself.
fn has_left(pod: &Pod) -> bool {
    pod.terminating || pod.superseded
}

fn is_on(pod: &Pod, nodes: &HashSet<&str>) -> bool {
    pod.node.as_deref().is_some_and(|node| nodes.contains(node))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(name: &str, node: Option<&str>) -> Pod {
        let pod = json!({"metadata": {"name": name, "uid": name}, "spec": {"nodeName": node, "containers": []}});
        serde_json::from_value(pod).unwrap()
    }

    /// The names of the pods whose successors are awaited.
    fn look(workload: &mut Workload, pods: &[&Pod], seconds: i64) -> Vec<String> {
        let now = Timestamp::from_second(seconds).unwrap();
        workload.observe(pods, &["old"].into(), &mut HashMap::new(), now);
        let awaited = workload.awaited.iter();
        awaited.map(|awaited| awaited.pod.name.clone()).collect()
    }

    #[test]
    fn a_successor_is_awaited_from_the_eviction_until_it_comes() {
        let workload = &mut Workload::default();
        let mut evicted = pod("a", Some("old"));
        let other = pod("b", Some("other"));
        assert!(look(workload, &[&evicted, &other], 0).is_empty());
        evicted.terminating = true;
        assert_eq!(look(workload, &[&evicted, &other], 1), ["a"]);
        assert_eq!(look(workload, &[&evicted, &other], 5000), ["a"]);
        assert_eq!(look(workload, &[&other], 5001), ["a"]);
        assert!(look(workload, &[&other, &pod("c", None)], 5500).is_empty());
        assert!(workload.arrived.contains("c"));
        look(workload, &[&other, &pod("c", Some("new"))], 5501);
        assert!(workload.is_at_rest());
    }

    #[test]
    fn one_that_never_comes_is_given_up_and_a_pod_that_ends_has_none() {
        let workload = &mut Workload::default();
        let mut done = pod("done", Some("old"));
        look(workload, &[&pod("a", Some("old")), &done], 0);
        done.finished = true;
        assert_eq!(look(workload, &[&done], 1), ["a"]);
        assert_eq!(look(workload, &[], 600), ["a"]);
        assert!(look(workload, &[], 601).is_empty());
    }
}
