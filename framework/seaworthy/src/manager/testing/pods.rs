//! Writes out the pods, revisions and status of a workload from the counts that a test gives.

use k8s_openapi::api::apps::v1::{ControllerRevision, ReplicaSet};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::mistake;
use super::objects::{Stored, seconds_ago, uid_for};
use crate::api::{Error, Kind, ObjectKey, text};

/// In seconds. It is longer than the usual grace period, settle period and `minReadySeconds`.
const AGE: i64 = 300;

/// The pods of a workload, for [`Given::pods`](super::Given::pods).
///
/// They are called `WORKLOAD-0`, `WORKLOAD-1` and so on, in the order of the calls. Each that has a node
/// has its own. All but the starting ones have been as they are for five minutes.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Pods {
    states: Vec<State>,
    outdated: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Ready,
    Starting,
    Crashing,
    Unschedulable,
    Succeeded,
    Failed,
}

/// A workload's status, and the pods and revisions that go with it.
pub(super) struct Members {
    pub(super) status: Value,
    pub(super) objects: Vec<Stored>,
}

/// One version of a workload's pod template.
struct Revision {
    /// As the label of its pods has it.
    hash: String,
    template: Value,
    /// Its ReplicaSet or ControllerRevision, for the kinds that have them.
    object: Option<Stored>,
}

impl Pods {
    /// No pod yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds pods that are ready.
    pub fn ready(self, count: usize) -> Self {
        self.with(count, State::Ready)
    }

    /// Adds pods that have just got a node, and are not ready yet.
    pub fn starting(self, count: usize) -> Self {
        self.with(count, State::Starting)
    }

    /// Adds pods in `CrashLoopBackOff`.
    pub fn crashing(self, count: usize) -> Self {
        self.with(count, State::Crashing)
    }

    /// Adds pods for which the scheduler has found no node.
    pub fn unschedulable(self, count: usize) -> Self {
        self.with(count, State::Unschedulable)
    }

    /// Makes the first `count` pods be of an earlier template.
    pub fn outdated(mut self, count: usize) -> Self {
        self.outdated = count;
        self
    }

    /// The pod of a Job that is complete.
    pub fn succeeded() -> Self {
        Self::new().with(1, State::Succeeded)
    }

    /// The pod of a Job that has failed for good.
    pub fn failed() -> Self {
        Self::new().with(1, State::Failed)
    }

    fn with(mut self, count: usize, state: State) -> Self {
        self.states.extend(std::iter::repeat_n(state, count));
        self
    }

    fn count(&self, state: State) -> usize {
        self.states.iter().filter(|other| **other == state).count()
    }

    pub(super) fn check(&self, workload: &Kind) -> Result<(), Error> {
        let name = workload.api.kind.as_str();
        let has_revisions = matches!(name, "Deployment" | "StatefulSet" | "DaemonSet");
        let has_ended = self.count(State::Succeeded) + self.count(State::Failed) > 0;
        let problem = if !workload.is_built_in()
            || !(has_revisions || name == "Job" || name == "ReplicaSet")
        {
            format!("a {name} has no pods; give it a `status`")
        } else if has_ended && name != "Job" {
            format!("only a Job's pods succeed or fail, and this is a {name}")
        } else if self.outdated > 0 && !has_revisions {
            format!("a {name} has no earlier template")
        } else if self.outdated > self.states.len() {
            format!(
                "{} of {} pods cannot be outdated",
                self.outdated,
                self.states.len()
            )
        } else {
            return Ok(());
        };
        Err(mistake(problem))
    }

    pub(super) fn of(&self, workload: &Stored) -> Members {
        let template = &workload.object["spec"]["template"];
        let present = Revision::new(workload, template.clone());
        let earlier = (self.outdated > 0).then(|| {
            let mut template = template.clone();
            template["metadata"]["annotations"]["seaworthy.dev/outdated"] = "true".into();
            Revision::new(workload, template)
        });
        let earliest = earlier.as_ref().unwrap_or(&present);
        let first = workload.object["spec"]["ordinals"]["start"].as_u64();
        let ordinals = first.unwrap_or_default()..;
        let mut objects = Vec::new();
        for ((place, state), ordinal) in self.states.iter().enumerate().zip(ordinals) {
            let revision = if place < self.outdated {
                earliest
            } else {
                &present
            };
            objects.push(revision.pod(workload, ordinal, *state));
        }
        let status = self.status(workload, &earliest.hash, &present.hash);
        objects.extend(present.object);
        objects.extend(earlier.and_then(|revision| revision.object));
        Members { status, objects }
    }

    fn status(&self, workload: &Stored, earliest: &str, present: &str) -> Value {
        let all = self.states.len();
        let ready = self.count(State::Ready);
        let updated = all - self.outdated;
        let generation = &workload.object["metadata"]["generation"];
        let ended = |type_, reason| {
            let now = seconds_ago(0);
            json!([{"type": type_, "status": "True", "reason": reason, "lastTransitionTime": now}])
        };
        match workload.kind.api.kind.as_str() {
            "Job" if self.count(State::Succeeded) > 0 => {
                json!({"succeeded": 1, "conditions": ended("Complete", "CompletionsReached")})
            }
            "Job" if self.count(State::Failed) > 0 => {
                json!({"failed": 1, "conditions": ended("Failed", "BackoffLimitExceeded")})
            }
            "Job" => json!({"active": all, "ready": ready}),
            "DaemonSet" => json!({
                "observedGeneration": generation,
                "desiredNumberScheduled": all,
                "currentNumberScheduled": all,
                "updatedNumberScheduled": updated,
                "numberMisscheduled": 0,
                "numberReady": ready,
                "numberAvailable": ready,
            }),
            kind => {
                let mut status = json!({
                    "observedGeneration": generation,
                    "replicas": all,
                    "readyReplicas": ready,
                    "availableReplicas": ready,
                });
                if kind != "ReplicaSet" {
                    status["updatedReplicas"] = updated.into();
                }
                if kind == "StatefulSet" {
                    status["currentRevision"] = earliest.into();
                    status["updateRevision"] = present.into();
                }
                status
            }
        }
    }
}

impl Revision {
    fn new(workload: &Stored, mut template: Value) -> Self {
        template.sort_all_objects();
        let mut hash = text::digest(template.to_string());
        hash.truncate(10);
        let name = format!("{}-{hash}", workload.key.name());
        let object = match workload.kind.api.kind.as_str() {
            "Deployment" => {
                template["metadata"]["labels"]["pod-template-hash"] = hash.as_str().into();
                let selector = &workload.object["spec"]["selector"];
                let set = json!({"spec": {"selector": selector, "template": template}});
                Some((Kind::of::<ReplicaSet>(), set))
            }
            kind @ ("StatefulSet" | "DaemonSet") => {
                if kind == "StatefulSet" {
                    hash.clone_from(&name);
                }
                let revision = json!({"revision": 1, "data": {"spec": {"template": template}}});
                template["metadata"]["labels"]["controller-revision-hash"] = hash.as_str().into();
                Some((Kind::of::<ControllerRevision>(), revision))
            }
            _ => None,
        };
        let object = object.map(|(kind, mut object)| {
            object["metadata"] = json!({"labels": template["metadata"]["labels"]});
            dependent(workload, kind, &name, &hash, object)
        });
        Self {
            hash,
            template,
            object,
        }
    }

    fn pod(&self, workload: &Stored, ordinal: u64, state: State) -> Stored {
        let name = format!("{}-{ordinal}", workload.key.name());
        let mut pod = self.template.clone();
        pod["status"] = state.status(&self.template["spec"]["containers"][0]);
        if state != State::Unschedulable {
            pod["spec"]["nodeName"] = format!("node-{ordinal}").into();
        }
        if workload.kind.api.kind == "StatefulSet" {
            let labels = &mut pod["metadata"]["labels"];
            labels["statefulset.kubernetes.io/pod-name"] = name.as_str().into();
            labels["apps.kubernetes.io/pod-index"] = ordinal.to_string().into();
        }
        let set = self.object.as_ref();
        let set = set.filter(|set| set.kind == Kind::of::<ReplicaSet>());
        let mut pod = dependent(
            set.unwrap_or(workload),
            Kind::of::<Pod>(),
            &name,
            &self.hash,
            pod,
        );
        if state == State::Starting {
            pod.object["metadata"]["creationTimestamp"] = seconds_ago(0);
        }
        pod
    }
}

impl State {
    fn status(self, container: &Value) -> Value {
        let since = seconds_ago(if self == Self::Starting { 0 } else { AGE });
        let condition =
            |type_, status| json!({"type": type_, "status": status, "lastTransitionTime": since});
        let (phase, state) = match self {
            Self::Unschedulable => {
                let mut refusal = condition("PodScheduled", "False");
                refusal["reason"] = "Unschedulable".into();
                refusal["message"] = "0/1 nodes are available: 1 Insufficient cpu.".into();
                return json!({"phase": "Pending", "conditions": [refusal]});
            }
            Self::Ready | Self::Starting => ("Running", json!({"running": {"startedAt": since}})),
            Self::Crashing => (
                "Running",
                json!({"waiting": {"reason": "CrashLoopBackOff"}}),
            ),
            Self::Succeeded => ("Succeeded", json!({"terminated": {"exitCode": 0}})),
            Self::Failed => ("Failed", json!({"terminated": {"exitCode": 1}})),
        };
        let is_ready = self == Self::Ready;
        let ready = condition("Ready", if is_ready { "True" } else { "False" });
        json!({
            "phase": phase,
            "conditions": [condition("PodScheduled", "True"), ready],
            "containerStatuses": [{
                "name": container["name"].as_str().unwrap_or_default(),
                "image": container["image"].as_str().unwrap_or_default(),
                "imageID": "",
                "ready": is_ready,
                "restartCount": if self == Self::Crashing { 3 } else { 0 },
                "state": state,
            }],
        })
    }
}

/// An object that `owner` controls. It has another UID for each `revision`.
fn dependent(owner: &Stored, kind: Kind, name: &str, revision: &str, mut object: Value) -> Stored {
    object["apiVersion"] = kind.api.api_version.as_str().into();
    object["kind"] = kind.api.kind.as_str().into();
    let metadata = &mut object["metadata"];
    metadata["uid"] = uid_for(&format!("{} {name} {revision}", owner.uid())).into();
    metadata["creationTimestamp"] = seconds_ago(AGE);
    metadata["ownerReferences"] = json!([{
        "apiVersion": owner.kind.api.api_version,
        "kind": owner.kind.api.kind,
        "name": owner.key.name(),
        "uid": owner.uid(),
        "controller": true,
    }]);
    Stored::new(kind, ObjectKey::new(owner.key.namespace(), name), object)
}
