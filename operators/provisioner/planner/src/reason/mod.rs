//! Why a pod gets no node.
//!
//! A [`Reason`] holds the cause as data, with a stable code for programs. `wording` turns it into a
//! sentence and a remedy. Each pool gives one [`Refusal`], and they are sorted by how close the pod
//! came to fitting, so that the first is the one to act on.

mod wording;

pub(crate) use wording::abbreviate;

use crate::model::{Requirement, Resources, Taint};

/// Why one pool cannot take a pod.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Refusal<'a> {
    /// The pool; `None` if the reason lies with the pod, or there is no pool.
    pub pool: Option<&'a str>,
    /// The cause.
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
    /// Only these capacity reservations suit the pod, and they are full.
    ReservationFull(Vec<String>),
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
    /// The pod's topology spread allows none of the pool's domains.
    #[non_exhaustive]
    Spread {
        /// The topology key.
        key: String,
        /// What holds it back.
        problem: SpreadProblem,
    },
    /// A spread or an affinity of the pod uses this topology key, which the pool's nodes do not
    /// have.
    TopologyKey(String),
    /// No domain of this key that the pool reaches has a pod, with room beside it, that the pod
    /// must be near.
    Affinity(String),
    /// Anti-affinity, the pod's or another's, closes every domain of this key that the pool
    /// reaches.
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
    /// The pod selects by this label of the cloud's, on which the catalog has no data.
    UnknownLabel(String),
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
    /// Only some of the waiting pods of its PodGroup could get a node.
    #[non_exhaustive]
    Gang {
        /// The PodGroup's name.
        name: String,
        /// How many could.
        fitting: usize,
        /// How many wait.
        waiting: usize,
        /// How many must have a node before any is bound.
        needed: usize,
    },
    /// The pod uses this feature, of which the planner has no model.
    Unsupported(&'static str),
}

/// What holds a topology spread back.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum SpreadProblem {
    /// The other domains are as far ahead of the emptiest as `maxSkew` allows.
    #[non_exhaustive]
    Emptiest {
        /// The emptiest domain.
        domain: String,
        /// How many of the pods it has.
        pods: u32,
    },
    /// There are fewer domains than `minDomains`, so none may have more than `maxSkew` pods.
    #[non_exhaustive]
    MinDomains {
        /// The constraint's `minDomains`.
        wanted: u32,
        /// How many there are.
        found: u32,
    },
    /// A limit stops the pods that must go to other domains first.
    Limited,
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
    /// It is `ReadWriteOnce`, and the node of its other pods cannot take this one.
    OnAnotherNode,
}

impl Refusal<'_> {
    /// The one refusal of a pod that no pool is at fault for.
    pub(crate) fn of_pod(reason: Reason) -> Vec<Self> {
        vec![Self { pool: None, reason }]
    }
}

impl Reason {
    /// A name in CamelCase, for programs.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Limit { .. } => "LimitExceeded",
            Self::SoldOut => "SoldOut",
            Self::ReservationFull(_) => "ReservationFull",
            Self::PoolNotReady(_) => "PoolNotReady",
            Self::MinValues { .. } => "MinValues",
            Self::Spread { .. } => "TopologySpread",
            Self::TopologyKey(_) => "TopologyKeyMissing",
            Self::UnknownLabel(_) => "UnknownLabel",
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
            Self::Gang { .. } => "GangIncomplete",
            Self::Unsupported(_) => "Unsupported",
        }
    }

    /// How far the pod is from getting a node, for ordering: the later a check fails, the nearer
    /// the miss.
    pub(crate) fn distance(&self) -> (u8, i64) {
        match self {
            Self::Limit { .. } | Self::ReservationFull(_) => (0, 0),
            Self::SoldOut | Self::PoolNotReady(_) => (1, 0),
            Self::MinValues { .. } => (2, 0),
            Self::Spread { .. }
            | Self::TopologyKey(_)
            | Self::Affinity(_)
            | Self::AntiAffinity(_)
            | Self::Volume { .. }
            | Self::DaemonConflict(_) => (3, 0),
            Self::NoSingleType(_) => (4, 0),
            Self::Insufficient {
                requested, most, ..
            } => (5, (-1e6 * *most as f64 / *requested as f64) as i64),
            Self::Taint(_) => (6, 0),
            Self::VolumeTopology(_) | Self::UnknownLabel(_) => (7, 0),
            // A pool that has the label, with another value, is nearer than one that lacks it.
            Self::Requirement { offered, .. } => (8, i64::from(offered.is_empty())),
            _ => (9, 0),
        }
    }
}
