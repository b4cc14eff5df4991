//! The kinds that keep a number of pods running: Deployment, StatefulSet, DaemonSet and ReplicaSet.

use std::time::Duration;

use serde::Deserialize;

use super::{
    PodCounts,
    metadata::{Annotations, Conditions, Metadata, StoredCondition, nullable},
    strategy::{self, Strategy},
    template::{Fingerprint, TemplateSummary},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Replicated {
    pub(crate) controller: Controller,
    pub(crate) desired: u32,
    pub(crate) min_ready: Duration,
    pub(crate) strategy: Strategy,
    pub(crate) template: Option<Fingerprint>,
    pub(crate) observed_generation: Option<i64>,
    pub(crate) replica_failure: Option<StoredCondition>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Controller {
    Deployment(Deployment),
    StatefulSet(StatefulSet),
    DaemonSet(DaemonSet),
    ReplicaSet,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Deployment {
    pub(crate) paused: bool,
    pub(crate) progress_deadline: Option<Duration>,
    pub(crate) deadline_exceeded: Option<StoredCondition>,
    pub(crate) spreads_per_revision: bool,
    /// The revision annotation, when the status shows that it belongs to the present template.
    pub(crate) confirmed_revision: Option<Box<str>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StatefulSet {
    pub(crate) ordered: bool,
    pub(crate) first_ordinal: u32,
    pub(crate) partition: u32,
    pub(crate) current_revision: Option<Box<str>>,
    pub(crate) update_revision: Option<Box<str>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DaemonSet {
    pub(crate) template_generation: Option<i64>,
    /// The nodes that have a pod and should not, once the controller has no pod left to update.
    pub(crate) misscheduled: u32,
    /// The nodes that should have a pod, and do.
    pub(crate) scheduled: u32,
    /// Those of them whose pod is available.
    pub(crate) available: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Wire {
    #[serde(deserialize_with = "nullable")]
    pub(super) metadata: Metadata,
    #[serde(deserialize_with = "nullable")]
    spec: Spec,
    #[serde(deserialize_with = "nullable")]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: Option<u32>,
    min_ready_seconds: Option<u64>,
    progress_deadline_seconds: Option<u64>,
    paused: Option<bool>,
    pod_management_policy: Option<String>,
    ordinals: Option<Ordinals>,
    #[serde(deserialize_with = "nullable")]
    strategy: strategy::Wire,
    #[serde(deserialize_with = "nullable")]
    update_strategy: strategy::Wire,
}

#[derive(Deserialize)]
struct Ordinals {
    start: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: Option<i64>,
    replicas: Option<u32>,
    updated_replicas: Option<u32>,
    ready_replicas: Option<u32>,
    number_ready: Option<u32>,
    number_available: Option<u32>,
    number_misscheduled: Option<u32>,
    updated_number_scheduled: Option<u32>,
    desired_number_scheduled: Option<u32>,
    current_number_scheduled: Option<u32>,
    current_revision: Option<Box<str>>,
    update_revision: Option<Box<str>>,
    conditions: Conditions,
}

impl Replicated {
    pub(super) fn template_summary(&self) -> TemplateSummary {
        TemplateSummary {
            fingerprint: self.template,
            spreads_per_revision: matches!(
                &self.controller,
                Controller::Deployment(deployment) if deployment.spreads_per_revision
            ),
        }
    }
}

impl Wire {
    pub(super) fn pod_counts(&self) -> PodCounts {
        let status = &self.status;
        PodCounts {
            replicas: self.spec.replicas,
            active: status
                .replicas
                .or(status.current_number_scheduled)
                .unwrap_or(0),
            ready: status.ready_replicas.or(status.number_ready).unwrap_or(0),
        }
    }

    pub(super) fn into_replicated(
        self,
        kind: &str,
        annotations: Annotations,
        template: TemplateSummary,
    ) -> Replicated {
        let Self { spec, status, .. } = self;
        let desired = match kind {
            "DaemonSet" => status.desired_number_scheduled.unwrap_or(0),
            _ => spec.replicas.unwrap_or(1),
        };
        let controller = match kind {
            "Deployment" => Controller::Deployment(Deployment {
                paused: spec.paused == Some(true),
                progress_deadline: spec.progress_deadline_seconds.map(Duration::from_secs),
                deadline_exceeded: (status.conditions.get("Progressing"))
                    .filter(|progressing| &*progressing.reason == "ProgressDeadlineExceeded")
                    .cloned(),
                spreads_per_revision: template.spreads_per_revision,
                // Until the new ReplicaSet exists, the annotation names the old one and no replica
                // is updated.
                confirmed_revision: annotations
                    .deployment_revision
                    .filter(|_| status.updated_replicas > Some(0)),
            }),
            "StatefulSet" => Controller::StatefulSet(StatefulSet {
                ordered: spec.pod_management_policy.as_deref() != Some("Parallel"),
                first_ordinal: spec
                    .ordinals
                    .and_then(|ordinals| ordinals.start)
                    .unwrap_or(0),
                partition: spec.update_strategy.partition(),
                current_revision: status.current_revision,
                update_revision: status.update_revision,
            }),
            "DaemonSet" => Controller::DaemonSet(DaemonSet {
                template_generation: annotations
                    .template_generation
                    .and_then(|text| text.parse().ok()),
                misscheduled: status
                    .number_misscheduled
                    .filter(|_| {
                        status.updated_number_scheduled >= status.current_number_scheduled
                            || spec.update_strategy.of_daemon_set(desired) == Strategy::OnDelete
                    })
                    .unwrap_or(0),
                scheduled: status.current_number_scheduled.unwrap_or(0),
                available: status.number_available.unwrap_or(0),
            }),
            _ => Controller::ReplicaSet,
        };
        let strategy = match controller {
            Controller::Deployment(_) => spec.strategy.of_deployment(desired),
            Controller::StatefulSet(_) => spec.update_strategy.of_stateful_set(desired),
            Controller::DaemonSet(_) => spec.update_strategy.of_daemon_set(desired),
            Controller::ReplicaSet => Strategy::OnDelete,
        };
        Replicated {
            controller,
            desired,
            min_ready: Duration::from_secs(spec.min_ready_seconds.unwrap_or(0)),
            strategy,
            template: template.fingerprint,
            observed_generation: status.observed_generation,
            replica_failure: status.conditions.if_true("ReplicaFailure").cloned(),
        }
    }
}
