//! What keeps a pod from being evicted, and a node from being disrupted.

use std::fmt;

use seaworthy::jiff::Timestamp;
use seaworthy_planner::model::{Effect, Pod, Taint};

use crate::api::{DISRUPTED, duration, later};

/// The priority of `system-cluster-critical`.
pub(crate) const CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// Why a node is no candidate. Pods and budgets are named as `namespace/name`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Blocker {
    Unmanaged,
    Leaving,
    NotInitialized,
    StaticPool,
    ConsolidationOff,
    Empty,
    NotEmpty,
    NotDrifted,
    UnknownPrice,
    NodeProtected,
    PodProtected {
        pod: String,
        until: Option<Timestamp>,
    },
    BarePod {
        pod: String,
    },
    IrreplaceablePod {
        pod: String,
        feature: &'static str,
    },
    PodBudget {
        pod: String,
        budget: String,
    },
    SeveralPodBudgets {
        pod: String,
    },
    AwaitsSuccessor {
        pod: String,
    },
    SuccessorFailed {
        pod: String,
        until: Timestamp,
    },
    SuccessorRefused {
        pod: String,
        why: String,
    },
    SpareOverQuota {
        pod: String,
        why: String,
    },
    SharedVolumeBudget {
        pod: String,
    },
    AwaitsTurn,
    AwaitsPods,
    NotQuiet {
        until: Timestamp,
    },
    PoolBudget,
    PoolResting {
        until: Timestamp,
    },
}

impl Blocker {
    pub(crate) fn code(&self) -> &'static str {
        match self {
            Self::Unmanaged => "Unmanaged",
            Self::Leaving => "Leaving",
            Self::NotInitialized => "NotInitialized",
            Self::StaticPool => "StaticPool",
            Self::ConsolidationOff => "ConsolidationOff",
            Self::Empty => "Empty",
            Self::NotEmpty => "NotEmpty",
            Self::NotDrifted => "NotDrifted",
            Self::UnknownPrice => "UnknownPrice",
            Self::NodeProtected | Self::PodProtected { .. } => "DoNotDisrupt",
            Self::BarePod { .. } => "BarePod",
            Self::IrreplaceablePod { .. } => "PodUnplaceable",
            Self::PodBudget { .. }
            | Self::SeveralPodBudgets { .. }
            | Self::SharedVolumeBudget { .. } => "PodDisruptionBudget",
            Self::AwaitsSuccessor { .. } => "AwaitsSuccessor",
            Self::SuccessorFailed { .. } | Self::SuccessorRefused { .. } => "SuccessorNotReady",
            Self::SpareOverQuota { .. } => "ResourceQuota",
            Self::AwaitsTurn => "AwaitsTurn",
            Self::AwaitsPods => "AwaitsPods",
            Self::NotQuiet { .. } => "NotQuiet",
            Self::PoolBudget => "DisruptionBudget",
            Self::PoolResting { .. } => "PoolResting",
        }
    }

    /// When it ends by itself.
    pub(crate) fn until(&self) -> Option<Timestamp> {
        match self {
            Self::PodProtected { until, .. } => *until,
            Self::NotQuiet { until }
            | Self::PoolResting { until }
            | Self::SuccessorFailed { until, .. } => Some(*until),
            _ => None,
        }
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unmanaged => write!(f, "it belongs to no NodePool"),
            Self::Leaving => write!(f, "it is being removed already"),
            Self::NotInitialized => write!(f, "it is not initialized yet"),
            Self::StaticPool => write!(f, "its pool has a fixed number of nodes"),
            Self::ConsolidationOff => write!(f, "its pool's consolidateAfter is Never"),
            Self::Empty => write!(f, "it is empty, and goes as such"),
            Self::NotEmpty => write!(f, "it has pods, and only empty nodes may go"),
            Self::NotDrifted => write!(f, "it has not drifted"),
            Self::UnknownPrice => write!(f, "its pool's catalog has no price for it"),
            Self::NodeProtected => write!(f, "it has the annotation karpenter.sh/do-not-disrupt"),
            Self::PodProtected { pod, until } => {
                write!(
                    f,
                    "pod {pod} has the annotation karpenter.sh/do-not-disrupt"
                )?;
                until.map_or(Ok(()), |until| write!(f, ", until {until:.0}"))
            }
            Self::BarePod { pod } => {
                write!(f, "pod {pod} has no controller that would make it again")
            }
            Self::IrreplaceablePod { pod, feature } => {
                write!(f, "pod {pod} uses {feature}, for which no node is launched")
            }
            Self::PodBudget { pod, budget } => {
                write!(
                    f,
                    "PodDisruptionBudget {budget} allows no eviction of pod {pod}"
                )
            }
            Self::SeveralPodBudgets { pod } => {
                write!(
                    f,
                    "pod {pod} is under more than one PodDisruptionBudget, so it cannot be evicted"
                )
            }
            Self::AwaitsSuccessor { pod } => {
                write!(f, "pod {pod} stays until its successor is ready")
            }
            Self::SuccessorFailed { pod, until } => {
                write!(
                    f,
                    "the successor of pod {pod} was not ready in time, and another is started at {until:.0}; delete the pod to go on without one"
                )
            }
            Self::SuccessorRefused { pod, why } => {
                write!(f, "no successor can be started for pod {pod}: {why}")
            }
            Self::SpareOverQuota { pod, why } => write!(
                f,
                "the PodDisruptionBudget of pod {pod} waits for a spare pod, which cannot be started: {why}"
            ),
            Self::SharedVolumeBudget { pod } => write!(
                f,
                "pod {pod} shares a ReadWriteOnce claim, and a PodDisruptionBudget does not let all the claim's pods go at once"
            ),
            Self::AwaitsTurn => write!(
                f,
                "its pods are evicted in turn, each once it has room elsewhere"
            ),
            Self::PoolResting { until } => write!(
                f,
                "the pool's last three moves left it no cheaper, so it rests until its workloads change or until {until:.0}"
            ),
            Self::AwaitsPods => write!(f, "pods are on their way to it"),
            Self::NotQuiet { until } => {
                write!(
                    f,
                    "its pods have changed lately, so it stays until {until:.0}"
                )
            }
            Self::PoolBudget => {
                write!(f, "its pool's disruption budgets allow no further node now")
            }
        }
    }
}

/// Whether `karpenter.sh/do-not-disrupt` holds for the pod. A value that cannot be read protects it
/// for good.
pub(crate) fn do_not_disrupt_blocker(pod: &Pod, now: Timestamp) -> Option<Blocker> {
    let value = pod.do_not_disrupt.as_deref()?;
    if value.is_empty() || value.eq_ignore_ascii_case("false") || pod.finished || pod.terminating {
        return None;
    }
    let start = pod.start_time.as_ref().and_then(|time| time.parse().ok());
    let until = start.and_then(|start| Some(later(start, duration("", value).ok()?)));
    if until.is_some_and(|until| until <= now) {
        return None;
    }
    let pod = pod.key();
    Some(Blocker::PodProtected { pod, until })
}

/// Whether a drain would evict the pod.
pub(crate) fn is_evicted(pod: &Pod) -> bool {
    match pod.owner.as_ref().map(|owner| owner.kind.as_str()) {
        Some("Node") => false,
        Some("DaemonSet") => !tolerates_disruption(pod),
        _ => true,
    }
}

/// Whether the pod can be scheduled onto a node that is to go.
pub(crate) fn tolerates_disruption(pod: &Pod) -> bool {
    pod.tolerates(&Taint::new(DISRUPTED, "", Effect::NoSchedule))
}

/// Whether the pod's successor could wait for ever, since no plan can have a node for it.
pub(crate) fn irreplaceable_pod_blocker(pod: &Pod) -> Option<Blocker> {
    let feature = pod.unmodelled_feature().filter(|_| pod.is_movable())?;
    let pod = pod.key();
    Some(Blocker::IrreplaceablePod { pod, feature })
}

/// Whether the pod would be lost for good.
pub(crate) fn bare_pod_blocker(pod: &Pod) -> Option<Blocker> {
    (pod.is_movable() && pod.owner.is_none()).then(|| Blocker::BarePod { pod: pod.key() })
}
