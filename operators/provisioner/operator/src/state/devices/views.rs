//! What is cached of DeviceClasses, ResourceSlices, ResourceClaims and DeviceTaintRules.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use seaworthy::View;
use seaworthy::jiff::Timestamp;
use seaworthy::k8s_openapi::api::resource::v1 as resource;
use seaworthy::k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use seaworthy_quantity::Quantity;
use serde::Deserialize;

use super::selector::{Selection, Selectors};
use crate::api::DeviceTaintRule;
use crate::state::on_node;

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    creation_timestamp: Option<Time>,
    annotations: Annotations,
}

#[derive(Default, Deserialize, PartialEq)]
struct Annotations {
    #[serde(rename = "resource.kubernetes.io/extended-resource-claim")]
    extended_resource_claim: Option<String>,
}

/// A DeviceClass.
#[derive(Deserialize, PartialEq)]
pub(crate) struct DeviceClassView {
    metadata: Metadata,
    #[serde(default)]
    spec: ClassSpec,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct ClassSpec {
    selectors: Selectors,
    extended_resource_name: Option<String>,
}

impl DeviceClassView {
    pub(super) fn name(&self) -> &str {
        &self.metadata.name
    }

    /// One from a file is yet to be created.
    pub(super) fn created(&self) -> Timestamp {
        let time = self.metadata.creation_timestamp.as_ref();
        time.map_or(Timestamp::MAX, |time| time.0)
    }

    pub(super) fn extended_name(&self) -> Option<&str> {
        let name = self.spec.extended_resource_name.as_deref();
        name.filter(|name| name.contains('/'))
    }

    pub(super) fn selectors(&self) -> &Selectors {
        &self.spec.selectors
    }
}

impl View for DeviceClassView {
    type Of = resource::DeviceClass;

    fn same_as(&self, other: &Self) -> bool {
        self == other
    }
}

/// A ResourceSlice. It is indexed by its pool, and by the nodes of its devices.
#[derive(Deserialize)]
pub(crate) struct SliceView {
    metadata: Metadata,
    pub(super) spec: SliceSpec,
    /// By the text of the selectors. Evaluating them for every plan would cost more than the plan.
    #[serde(skip)]
    selections: Mutex<HashMap<String, Arc<Selection>>>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(super) struct SliceSpec {
    pub driver: String,
    pub pool: ResourcePool,
    node_name: Option<String>,
    #[serde(default)]
    pub devices: Vec<Device>,
    #[serde(default)]
    pub shared_counters: Vec<CounterSet>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(super) struct ResourcePool {
    pub name: String,
    #[serde(default)]
    pub generation: i64,
    pub resource_slice_count: usize,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Device {
    pub name: String,
    node_name: Option<String>,
    pub attributes: BTreeMap<String, Attribute>,
    pub capacity: BTreeMap<String, Amount>,
    pub allow_multiple_allocations: bool,
    pub consumes_counters: Vec<CounterSet>,
    pub taints: Vec<DeviceTaint>,
}

#[derive(Deserialize, PartialEq)]
pub(super) struct Attribute {
    pub int: Option<i64>,
    pub bool: Option<bool>,
    pub string: Option<String>,
    pub version: Option<String>,
}

#[derive(Deserialize, PartialEq)]
pub(super) struct Amount {
    pub value: Quantity,
}

/// What the partitions of a device share, or what one of them takes of that.
#[derive(Deserialize, PartialEq)]
pub(super) struct CounterSet {
    #[serde(alias = "counterSet")]
    pub name: String,
    #[serde(default)]
    pub counters: BTreeMap<String, Amount>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
pub(super) struct DeviceTaint {
    effect: String,
}

impl DeviceTaint {
    /// A request for an extended resource tolerates no taint.
    pub(super) fn keeps_pods_off(&self) -> bool {
        matches!(&*self.effect, "NoSchedule" | "NoExecute")
    }
}

impl SliceView {
    pub(super) fn created(&self) -> Option<Timestamp> {
        Some(self.metadata.creation_timestamp.as_ref()?.0)
    }

    /// The index value of its pool's slices.
    pub(super) fn pool_key(&self) -> String {
        format!("pool/{}/{}", self.spec.driver, self.spec.pool.name)
    }

    /// The one node that has the device. A device that several nodes can reach has none.
    pub(super) fn node_of<'a>(&'a self, device: &'a Device) -> Option<&'a str> {
        let name = self.spec.node_name.as_ref().or(device.node_name.as_ref());
        name.map(String::as_str)
    }

    pub(super) fn selection(&self, class: &DeviceClassView) -> Arc<Selection> {
        let selectors = class.selectors();
        let mut selections = self.selections.lock();
        if let Some(known) = selections.get(selectors.text()) {
            return known.clone();
        }
        let selection = Arc::new(selectors.select(&self.spec));
        selections.insert(selectors.text().to_owned(), selection.clone());
        selection
    }
}

impl View for SliceView {
    type Of = resource::ResourceSlice;

    fn index(&self) -> Vec<String> {
        let devices = self.spec.devices.iter();
        let nodes: BTreeSet<_> = devices.filter_map(|device| self.node_of(device)).collect();
        let nodes = nodes.into_iter().map(on_node);
        nodes.chain([self.pool_key()]).collect()
    }

    fn same_as(&self, other: &Self) -> bool {
        self.spec == other.spec
    }
}

/// A device's driver, pool and name.
pub(super) type DeviceId<'a> = [&'a str; 3];

/// A ResourceClaim.
#[derive(Deserialize, PartialEq)]
pub(crate) struct ResourceClaimView {
    metadata: Metadata,
    #[serde(default)]
    spec: WithDevices,
    #[serde(default)]
    status: ClaimStatus,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct ClaimStatus {
    allocation: WithDevices,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct WithDevices {
    devices: ClaimDevices,
}

/// A spec has requests, and an allocation has results.
#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct ClaimDevices {
    requests: Vec<DeviceRequest>,
    results: Vec<Allocated>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct DeviceRequest {
    name: String,
    exactly: ExactRequest,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct ExactRequest {
    device_class_name: String,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Allocated {
    request: String,
    driver: String,
    pool: String,
    device: String,
    admin_access: bool,
}

impl ResourceClaimView {
    /// The devices that it keeps from others. If kube-scheduler made the claim for a pod's extended
    /// resources, each comes with the class that the pod asked for.
    pub(super) fn held(&self) -> impl Iterator<Item = (DeviceId<'_>, Option<&str>)> {
        let mark = &self.metadata.annotations.extended_resource_claim;
        let is_extended = mark.as_deref() == Some("true");
        let results = self.status.allocation.devices.results.iter();
        let exclusive = results.filter(|result| !result.admin_access);
        exclusive.map(move |result| {
            let mut requests = self.spec.devices.requests.iter();
            let request = requests.find(|request| is_extended && request.name == result.request);
            let class = request.map(|request| &*request.exactly.device_class_name);
            ([&*result.driver, &*result.pool, &*result.device], class)
        })
    }
}

impl View for ResourceClaimView {
    type Of = resource::ResourceClaim;

    fn same_as(&self, other: &Self) -> bool {
        self == other
    }
}

/// A DeviceTaintRule.
#[derive(Deserialize, PartialEq)]
pub(crate) struct TaintRuleView {
    spec: TaintRuleSpec,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct TaintRuleSpec {
    device_selector: Option<TaintSelector>,
    taint: DeviceTaint,
}

#[derive(Deserialize, PartialEq)]
struct TaintSelector {
    driver: Option<String>,
    pool: Option<String>,
    device: Option<String>,
}

impl TaintRuleView {
    pub(super) fn keeps_pods_off(&self, id: DeviceId) -> bool {
        let Some(selector) = &self.spec.device_selector else {
            return false;
        };
        let wanted = [&selector.driver, &selector.pool, &selector.device];
        let mut parts = wanted.into_iter().zip(id);
        self.spec.taint.keeps_pods_off()
            && parts.all(|(wanted, part)| wanted.as_ref().is_none_or(|wanted| wanted == part))
    }
}

impl View for TaintRuleView {
    type Of = DeviceTaintRule;

    fn same_as(&self, other: &Self) -> bool {
        self == other
    }
}
