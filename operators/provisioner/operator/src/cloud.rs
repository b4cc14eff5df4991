//! The interface between the provisioner and a cloud.

use std::collections::BTreeMap;
use std::sync::Arc;

use seaworthy::k8s_openapi::api::core::v1::Taint;
use seaworthy::{Access, Cluster, Object, Result};
use seaworthy_planner::Catalog;
use seaworthy_planner::catalog::{InstanceType, Offering};
use seaworthy_planner::model::{Labels, Resources};

/// Where nodes come from.
///
/// An instance is known by the UID of its claim, which the cloud must store with it *as it launches*. That is
/// what lets the provisioner stop at any point without launching twice or leaking an instance.
///
/// Each method runs inside a pass, so what it reads through `cluster` wakes that pass when it changes, and an
/// error is retried and reported like any other [`Stop`](seaworthy::Stop).
pub trait Cloud: Send + Sync + 'static {
    /// The cluster-scoped kind that a pool's `nodeClassRef` names. Pools of any other kind are left alone.
    type Class: Object;

    /// The kinds, other than [`Self::Class`], that the methods read or write through `cluster`.
    fn uses(&self) -> Vec<Access> {
        Vec::new()
    }

    /// What `class` can launch. It is asked on every planning pass, so keep it cached.
    fn catalog(
        &self,
        cluster: &Cluster,
        class: &Self::Class,
    ) -> impl Future<Output = Result<Arc<Catalog>>> + Send;

    /// Launches one of `request.offerings`, or returns the instance that the claim has already.
    fn launch(
        &self,
        cluster: &Cluster,
        class: &Self::Class,
        request: &Request<'_>,
    ) -> impl Future<Output = Result<Launch>> + Send;

    /// The instance of this claim. `None` means that there is none: a cloud whose reads lag must remember its
    /// own launches.
    fn instance(
        &self,
        cluster: &Cluster,
        claim_uid: &str,
    ) -> impl Future<Output = Result<Option<Instance>>> + Send;

    /// Every instance that was launched for this cluster and is not gone yet.
    fn instances(&self, cluster: &Cluster) -> impl Future<Output = Result<Vec<Instance>>> + Send;

    /// Starts to terminate the instance of this claim, if there is one. It is called until the instance is gone.
    fn terminate(&self, cluster: &Cluster, claim_uid: &str) -> impl Future<Output = Result> + Send;
}

/// What to launch.
#[derive(Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The claim's name.
    pub claim: &'a str,
    /// The claim's UID.
    pub claim_uid: &'a str,
    /// What would serve, the first choice first. Never empty.
    pub offerings: Vec<(&'a InstanceType, &'a Offering)>,
    /// The labels with which the node should join, besides those of its offering.
    pub labels: &'a Labels,
    /// The taints with which it must join.
    pub taints: Vec<Taint>,
}

/// How a launch ended.
#[derive(Debug)]
#[non_exhaustive]
pub enum Launch {
    /// The claim has this instance.
    Started(Instance),
    /// None of the offerings is to be had. They are all avoided for a while, and so is what is listed here.
    SoldOut(Vec<StockOut>),
}

/// Offerings that are not to be had. A field that is left out matches any value.
#[seaworthy::schema]
#[derive(Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct StockOut {
    /// The instance type.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub instance_type: Option<String>,
    /// The zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub zone: Option<String>,
    /// The capacity type, such as spot.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub capacity_type: Option<String>,
}

impl StockOut {
    /// Just this offering.
    pub fn of(instance_type: &InstanceType, offering: &Offering) -> Self {
        Self {
            instance_type: Some(instance_type.name.clone()),
            zone: Some(offering.zone.clone()),
            capacity_type: Some(offering.capacity_type.clone()),
        }
    }

    /// Whether this offering is among them.
    pub fn covers(&self, instance_type: &InstanceType, offering: &Offering) -> bool {
        let matches = |wanted: &Option<String>, actual: &str| wanted.as_ref().is_none_or(|it| it == actual);
        matches(&self.instance_type, &instance_type.name)
            && matches(&self.zone, &offering.zone)
            && matches(&self.capacity_type, &offering.capacity_type)
    }
}

/// A machine that was launched for a claim.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Instance {
    /// The UID of its claim.
    pub claim_uid: String,
    /// The `spec.providerID` of its Node.
    pub provider_id: String,
    /// The labels of its offering.
    pub labels: Labels,
    /// The capacity that its Node is expected to have.
    pub capacity: Resources,
    /// What its pods are expected to be able to use.
    pub allocatable: Resources,
    /// How many volumes of each CSI driver it is expected to attach.
    pub attach_slots: BTreeMap<String, i64>,
    /// Whether it is on its way out.
    pub terminating: bool,
}

impl Instance {
    /// A running instance of this offering.
    pub fn new(
        claim_uid: &str,
        provider_id: &str,
        instance_type: &InstanceType,
        offering: &Offering,
    ) -> Self {
        Self {
            claim_uid: claim_uid.to_owned(),
            provider_id: provider_id.to_owned(),
            labels: instance_type.node_labels(offering),
            capacity: instance_type.capacity.clone(),
            allocatable: instance_type.allocatable.clone(),
            attach_slots: instance_type.attach_slots.clone(),
            terminating: false,
        }
    }
}
