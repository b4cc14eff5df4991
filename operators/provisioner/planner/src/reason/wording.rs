//! Reasons in words.

use std::fmt;

use super::{Reason, Refusal, SpreadProblem, VolumeProblem};
use crate::model::Resources;

impl Reason {
    /// What would have to change.
    pub fn remedy(&self) -> String {
        match self {
            Self::Limit {
                resource,
                used,
                needed,
                ..
            } => {
                let least = Resources::quantity(resource, used.saturating_add(*needed));
                format!("raise the pool's {resource} limit to at least {least}")
            }
            Self::SoldOut => "wait, or allow more instance types, zones or capacity types".into(),
            Self::ReservationFull(_) => "reserve more instances, or allow on-demand or spot".into(),
            Self::PoolNotReady(_) => "see the pool's conditions".into(),
            Self::MinValues { found, .. } => {
                format!("lower minValues to {found}, or allow more instance types")
            }
            Self::Spread {
                problem: SpreadProblem::Emptiest { domain, .. },
                ..
            } => {
                format!(
                    "make room for the pod in {domain}, or leave the nodes there out with a node affinity or nodeTaintsPolicy"
                )
            }
            Self::Spread {
                problem: SpreadProblem::MinDomains { found, .. },
                key,
            } => {
                format!("lower minDomains to {found}, or offer more values of {key}")
            }
            Self::Spread { .. } => {
                "raise the limits of the pools that serve the other domains".into()
            }
            Self::TopologyKey(key) => {
                format!("give the pool's nodes the label {key}, or correct the topologyKey")
            }
            Self::UnknownLabel(_) => "select by instance family or type instead".into(),
            Self::Affinity(_) => {
                "run a pod that the affinity selects where there is room for both".into()
            }
            Self::AntiAffinity(key) => {
                format!("offer nodes with another {key}, or make the rule a preference")
            }
            Self::DaemonConflict(name) => {
                format!("keep {name} off the pool's nodes, or change the port or rule")
            }
            Self::Insufficient {
                resource, most: 0, ..
            } => {
                format!("allow instance types that have {resource}")
            }
            Self::Insufficient { resource, most, .. } => {
                format!(
                    "request at most {} of {resource}, or allow larger types",
                    Resources::quantity(resource, *most)
                )
            }
            Self::NoSingleType(_) => "request less, or allow larger types".into(),
            Self::Taint(taint) => format!("tolerate {taint}"),
            Self::Requirement { requirement, .. } => {
                format!("drop {requirement} from the pod, or let the pool meet it")
            }
            Self::VolumeTopology(requirement) => format!("let the pool meet {requirement}"),
            Self::NoInstanceTypes => "widen the pool's requirements".into(),
            Self::NoPools => "create a NodePool".into(),
            Self::Volume {
                claim,
                problem: VolumeProblem::OnAnotherNode,
            } => format!("make room on the node that has {claim}, or use a ReadWriteMany volume"),
            Self::Volume { claim, .. } => format!("see PersistentVolumeClaim {claim}"),
            Self::Gated => "remove spec.schedulingGates".into(),
            Self::Gang { .. } => "make room for the whole group".into(),
            Self::Unsupported(_) => "add a node for this pod by other means".into(),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Limit {
                resource,
                limit,
                used,
                needed,
            } => {
                let limit = Resources::quantity(resource, *limit);
                let used = Resources::quantity(resource, *used);
                let needed = Resources::quantity(resource, *needed);
                write!(
                    f,
                    "its {resource} limit is {limit}, with {used} in use, and a node for the pod adds {needed}"
                )
            }
            Self::SoldOut => write!(f, "every offering that suits the pod is sold out"),
            Self::ReservationFull(ids) => {
                let ids = abbreviate(ids);
                write!(f, "capacity reservation {ids} has no room for another node")
            }
            Self::PoolNotReady(why) => write!(f, "it is not ready: {why}"),
            Self::MinValues { key, wanted, found } => {
                write!(
                    f,
                    "minValues asks for {wanted} values of {key}, and {found} suit the pod"
                )
            }
            Self::Spread { key, problem } => {
                write!(
                    f,
                    "the pod's spread over {key} allows none of its nodes: {problem}"
                )
            }
            Self::TopologyKey(key) => {
                write!(
                    f,
                    "its nodes lack the label {key}, which the pod uses as a topology key"
                )
            }
            Self::UnknownLabel(key) => {
                write!(
                    f,
                    "the pod selects by {key}, and the catalog has no data for that label"
                )
            }
            Self::Affinity(key) => write!(
                f,
                "the pod's affinity finds no matching pod to join in a {key}"
            ),
            Self::AntiAffinity(key) => {
                write!(f, "pod anti-affinity rules out every {key} that it offers")
            }
            Self::DaemonConflict(name) => {
                write!(
                    f,
                    "a host port or anti-affinity keeps the pod from DaemonSet {name}, which runs on its nodes"
                )
            }
            Self::Insufficient {
                resource,
                requested,
                most,
            } => {
                let requested = Resources::quantity(resource, *requested);
                write!(f, "the pod requests {requested} of {resource}, and ")?;
                match *most {
                    0 => write!(f, "none of its types has any"),
                    most => write!(
                        f,
                        "its largest type has {}",
                        Resources::quantity(resource, most)
                    ),
                }
            }
            Self::NoSingleType(requests) => write!(f, "none of its types has all of {requests}"),
            Self::Taint(taint) => write!(f, "the pod does not tolerate the taint {taint}"),
            Self::Requirement {
                requirement,
                offered,
            } => {
                write!(f, "the pod requires {requirement}, ")?;
                if offered.is_empty() {
                    write!(f, "which its nodes lack")
                } else {
                    write!(f, "and it offers {}", abbreviate(offered))
                }
            }
            Self::VolumeTopology(requirement) => {
                write!(f, "a volume of the pod requires {requirement}")
            }
            Self::NoInstanceTypes => write!(f, "its requirements match no instance type"),
            Self::NoPools => write!(f, "no node has room, and there is no NodePool"),
            Self::Volume { claim, problem } => write!(f, "PersistentVolumeClaim {claim} {problem}"),
            Self::Gated => write!(f, "the pod has scheduling gates"),
            Self::Gang {
                name,
                fitting,
                waiting,
                needed,
            } if needed > waiting => write!(
                f,
                "PodGroup {name} starts {needed} pods together, and only {waiting} wait, of which {fitting} can get a node"
            ),
            Self::Gang {
                name,
                fitting,
                waiting,
                needed,
            } => write!(
                f,
                "only {fitting} of the {waiting} waiting pods of PodGroup {name} can get a node, and {needed} must start together"
            ),
            Self::Unsupported(feature) => {
                write!(f, "the pod uses {feature}, which is not supported")
            }
        }
    }
}

impl fmt::Display for SpreadProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Emptiest { domain, pods } => {
                write!(
                    f,
                    "{domain} has the fewest such pods ({pods}) and can take no more"
                )
            }
            Self::MinDomains { wanted, found } => {
                write!(f, "minDomains is {wanted}, and there are only {found}")
            }
            Self::Limited => write!(f, "a limit stops the pods that must go elsewhere first"),
        }
    }
}

impl fmt::Display for VolumeProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => write!(f, "does not exist"),
            Self::Terminating => write!(f, "is being deleted"),
            Self::MissingVolume(name) => {
                write!(
                    f,
                    "is bound to PersistentVolume {name}, which does not exist"
                )
            }
            Self::MissingClass(name) => {
                write!(f, "names StorageClass {name}, which does not exist")
            }
            Self::Unbound => write!(
                f,
                "is not bound, and no class makes its volume once the pod has a node"
            ),
            Self::InUse => write!(f, "is ReadWriteOncePod, and another pod has it"),
            Self::OnAnotherNode => write!(
                f,
                "is ReadWriteOnce, and the node of its other pods cannot take this one"
            ),
        }
    }
}

impl fmt::Display for Refusal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pool {
            Some(pool) => write!(f, "NodePool {pool}: {}", self.reason),
            None => self.reason.fmt(f),
        }
    }
}

/// The first five of `values`, and the number of the others.
pub(crate) fn abbreviate(values: &[String]) -> String {
    let (shown, hidden) = values.split_at(values.len().min(5));
    match hidden.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
