//! Why a pod gets no node, as data.

use std::fmt;

use crate::model::{Requirement, Resources, Taint};

/// One objection to a pod.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Refusal<'a> {
    /// The pool that objects; `None` if the reason lies with the pod, or there is no pool.
    pub pool: Option<&'a str>,
    /// The objection.
    pub reason: Reason,
}

/// Why a pod cannot have a new node. Amounts are in the units of [`Resources`].
///
/// `Display` gives one short sentence, however long the lists involved are.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Reason {
    /// A node for the pod would take the pool past a limit.
    #[non_exhaustive]
    Limit {
        /// The limited resource.
        resource: String,
        /// The limit.
        limit: i64,
        /// What the pool's nodes, planned ones included, have.
        used: i64,
        /// What the smallest node for the pod would add.
        needed: i64,
    },
    /// Every offering that suits the pod is sold out.
    SoldOut,
    /// The pool would suit, but must launch nothing for now, for the reason given.
    PoolNotReady(String),
    /// Too few instance types suit the pod to meet a `minValues`.
    #[non_exhaustive]
    MinValues {
        /// The label.
        key: String,
        /// The pool's `minValues`.
        wanted: u32,
        /// How many values there are.
        found: u32,
    },
    /// The pod's topology spread over this key allows none of the pool's domains.
    Spread(String),
    /// No domain of this key that the pool reaches has a pod, with room beside it, that the pod must be near.
    Affinity(String),
    /// Anti-affinity, the pod's or another's, closes every domain of this key that the pool reaches.
    AntiAffinity(String),
    /// The pod cannot share a node with this DaemonSet, because of a host port or anti-affinity.
    DaemonConflict(String),
    /// No instance type has enough of a resource.
    #[non_exhaustive]
    Insufficient {
        /// The resource.
        resource: String,
        /// The pod's request.
        requested: i64,
        /// The most that a type has left after its daemons.
        most: i64,
    },
    /// Each of these requests can be met, but no one type meets all.
    NoSingleType(Resources),
    /// The pod does not tolerate this taint.
    Taint(Taint),
    /// The pool's nodes cannot meet a requirement of the pod's node selector or node affinity.
    #[non_exhaustive]
    Requirement {
        /// The requirement.
        requirement: Requirement,
        /// The values that the nodes can have.
        offered: Vec<String>,
    },
    /// The pool's nodes cannot meet this requirement of one of the pod's volumes.
    VolumeTopology(Requirement),
    /// The pool's requirements match no instance type.
    NoInstanceTypes,
    /// There is no pool.
    NoPools,
    /// One of the pod's PersistentVolumeClaims cannot be used.
    #[non_exhaustive]
    Volume {
        /// The claim's name.
        claim: String,
        /// What is wrong with it.
        problem: VolumeProblem,
    },
    /// The pod has scheduling gates.
    Gated,
    /// The pod uses this feature, of which the planner has no model.
    Unsupported(&'static str),
}

/// What is wrong with a PersistentVolumeClaim.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum VolumeProblem {
    /// It does not exist.
    Missing,
    /// It is being deleted.
    Terminating,
    /// It is bound to this volume, which does not exist.
    MissingVolume(String),
    /// It names this class, which does not exist.
    MissingClass(String),
    /// It must be bound before its pod is scheduled, and is not.
    Unbound,
    /// It is `ReadWriteOncePod`, and another pod has it.
    InUse,
}

impl Reason {
    /// A name in CamelCase, for programs.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Limit { .. } => "LimitExceeded",
            Self::SoldOut => "SoldOut",
            Self::PoolNotReady(_) => "PoolNotReady",
            Self::MinValues { .. } => "MinValues",
            Self::Spread(_) => "TopologySpread",
            Self::Affinity(_) => "PodAffinity",
            Self::AntiAffinity(_) => "PodAntiAffinity",
            Self::DaemonConflict(_) => "DaemonConflict",
            Self::Insufficient { .. } | Self::NoSingleType(_) => "InsufficientResources",
            Self::Taint(_) => "UntoleratedTaint",
            Self::Requirement { .. } => "UnmetRequirement",
            Self::VolumeTopology(_) => "VolumeTopology",
            Self::NoInstanceTypes => "NoInstanceTypes",
            Self::NoPools => "NoPools",
            Self::Volume { .. } => "VolumeUnusable",
            Self::Gated => "SchedulingGated",
            Self::Unsupported(_) => "Unsupported",
        }
    }

    /// What would have to change.
    pub fn remedy(&self) -> String {
        match self {
            Self::Limit { resource, used, needed, .. } => {
                let least = Resources::quantity(resource, used.saturating_add(*needed));
                format!("raise the pool's {resource} limit to at least {least}")
            }
            Self::SoldOut => "wait, or allow more instance types, zones or capacity types".into(),
            Self::PoolNotReady(_) => "see the pool's conditions".into(),
            Self::MinValues { found, .. } => {
                format!("lower minValues to {found}, or allow more instance types")
            }
            Self::Spread(key) => format!("offer nodes in the emptiest {key}, or loosen the constraint"),
            Self::Affinity(_) => "run a pod that the affinity selects where there is room for both".into(),
            Self::AntiAffinity(key) => {
                format!("offer nodes with another {key}, or make the rule a preference")
            }
            Self::DaemonConflict(name) => {
                format!("keep {name} off the pool's nodes, or change the port or rule")
            }
            Self::Insufficient { resource, most: 0, .. } => {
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
            Self::Volume { claim, .. } => format!("see PersistentVolumeClaim {claim}"),
            Self::Gated => "remove spec.schedulingGates".into(),
            Self::Unsupported(_) => "add a node for this pod by other means".into(),
        }
    }

    /// How far the pod is from getting a node, for ordering: the later a check fails, the nearer the miss.
    pub(crate) fn distance(&self) -> (u8, i64) {
        match self {
            Self::Limit { .. } => (0, 0),
            Self::SoldOut | Self::PoolNotReady(_) => (1, 0),
            Self::MinValues { .. } => (2, 0),
            Self::Spread(_) | Self::Affinity(_) | Self::AntiAffinity(_) | Self::DaemonConflict(_) => (3, 0),
            Self::NoSingleType(_) => (4, 0),
            Self::Insufficient { requested, most, .. } => {
                (5, (-1e6 * *most as f64 / *requested as f64) as i64)
            }
            Self::Taint(_) => (6, 0),
            Self::VolumeTopology(_) => (7, 0),
            // A pool that has the label, with another value, is nearer than one that lacks it.
            Self::Requirement { offered, .. } => (8, i64::from(offered.is_empty())),
            _ => (9, 0),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Limit { resource, limit, used, needed } => {
                let [limit, used, needed] =
                    [limit, used, needed].map(|it| Resources::quantity(resource, *it));
                write!(
                    f,
                    "its {resource} limit is {limit}, with {used} in use, and a node for the pod adds {needed}"
                )
            }
            Self::SoldOut => write!(f, "every offering that suits the pod is sold out"),
            Self::PoolNotReady(why) => write!(f, "it is not ready: {why}"),
            Self::MinValues { key, wanted, found } => {
                write!(f, "minValues asks for {wanted} values of {key}, and {found} suit the pod")
            }
            Self::Spread(key) => write!(f, "the pod's topology spread over {key} allows none of its nodes"),
            Self::Affinity(key) => write!(f, "the pod's affinity finds no matching pod to join in a {key}"),
            Self::AntiAffinity(key) => write!(f, "pod anti-affinity rules out every {key} that it offers"),
            Self::DaemonConflict(name) => {
                write!(
                    f,
                    "a host port or anti-affinity keeps the pod from DaemonSet {name}, which runs on its nodes"
                )
            }
            Self::Insufficient { resource, requested, most } => {
                let [requested, room] = [requested, most].map(|it| Resources::quantity(resource, *it));
                match most {
                    0 => {
                        write!(f, "the pod requests {requested} of {resource}, and no instance type has any")
                    }
                    _ => write!(
                        f,
                        "the pod requests {requested} of {resource}, and the largest type has {room}"
                    ),
                }
            }
            Self::NoSingleType(requests) => write!(f, "no one instance type has {requests}"),
            Self::Taint(taint) => write!(f, "the pod does not tolerate the taint {taint}"),
            Self::Requirement { requirement, offered } if offered.is_empty() => {
                write!(f, "the pod requires {requirement}, which its nodes lack")
            }
            Self::Requirement { requirement, offered } => {
                write!(f, "the pod requires {requirement}, and it offers {}", Few(offered))
            }
            Self::VolumeTopology(requirement) => write!(f, "a volume of the pod requires {requirement}"),
            Self::NoInstanceTypes => write!(f, "its requirements match no instance type"),
            Self::NoPools => write!(f, "no node has room, and there is no NodePool"),
            Self::Volume { claim, problem } => write!(f, "PersistentVolumeClaim {claim} {problem}"),
            Self::Gated => write!(f, "the pod has scheduling gates"),
            Self::Unsupported(feature) => write!(f, "the pod uses {feature}, which is not supported"),
        }
    }
}

impl fmt::Display for VolumeProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => write!(f, "does not exist"),
            Self::Terminating => write!(f, "is being deleted"),
            Self::MissingVolume(name) => {
                write!(f, "is bound to PersistentVolume {name}, which does not exist")
            }
            Self::MissingClass(name) => write!(f, "names StorageClass {name}, which does not exist"),
            Self::Unbound => write!(f, "is not bound, and no class makes its volume once the pod has a node"),
            Self::InUse => write!(f, "is ReadWriteOncePod, and another pod has it"),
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

/// Shows the start of a list.
pub(crate) struct Few<'a>(pub &'a [String]);

impl fmt::Display for Few<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, hidden) = self.0.split_at(self.0.len().min(5));
        f.write_str(&shown.join(", "))?;
        if hidden.is_empty() { Ok(()) } else { write!(f, " and {} more", hidden.len()) }
    }
}
