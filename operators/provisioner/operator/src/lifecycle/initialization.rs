//! Initializes a registered Node: waits until it is fit for pods, and then lifts our cordon.

use std::time::Duration;

use parking_lot::Mutex;
use seaworthy::jiff::Timestamp;
use seaworthy::prelude::*;
use seaworthy_planner::label;
use seaworthy_planner::model::{CsiDriver, CsiNode, DaemonSet};
use serde_json::json;

use super::nomination::{NominationGuard, Nominator};
use super::reservation::reserve;
use super::rivals::Rivals;
use crate::api::{AVOID, HELD, NodeClaim, avoid_taint, time_left};
use crate::cloud::Instance;
use crate::provisioning::Successors;
use crate::state::{
    CORDON_TAINT, Cached, Devices, NodeView, StatePools, is_ephemeral_taint, models, node_of_claim,
};

/// For how long after a ResourceSlice another is awaited, while a node has too few devices.
const SLICE_TIMEOUT: Duration = Duration::from_secs(30);

/// What the node still waits for, if anything.
pub(super) fn unmet_condition(
    claim: &NodeClaim,
    instance: &Instance,
    view: &NodeView,
    cx: &mut Context,
) -> Result<Option<Stop>> {
    let has_ephemeral_taint = view
        .taints
        .iter()
        .any(|taint| taint.key != CORDON_TAINT && is_ephemeral_taint(&taint.key));
    // If Kubernetes added its taint for the cordon only after we lift it, the nominated pods would
    // be turned away.
    if view.ready_since.is_none()
        || has_ephemeral_taint
        || (view.cordoned && !view.has_taint(CORDON_TAINT))
    {
        return Ok(Some(Stop::waiting("NodeNotReady", "its Node is not Ready")));
    }
    for taint in &claim.spec.node.startup_taints {
        if view.has_taint_with_effect(&taint.to_core()) {
            let message = format!("its Node still has the taint {}", taint.key);
            return Ok(Some(Stop::waiting("StartupTaintsExist", message)));
        }
    }
    if let Some(message) = missing_resource(claim, view, cx)? {
        return Ok(Some(Stop::waiting("ResourceNotRegistered", message)));
    }
    if let Some(name) = missing_driver(claim, instance, view, cx)? {
        let message = format!("its CSINode does not list {name} yet");
        return Ok(Some(Stop::waiting("DriverNotRegistered", message)));
    }
    Ok(None)
}

/// A resource that the claim requests, and neither a device plugin nor a DRA driver offers yet.
fn missing_resource(
    claim: &NodeClaim,
    view: &NodeView,
    cx: &mut Context,
) -> Result<Option<String>> {
    for (name, amount) in claim.spec.resources.requests.resources().iter() {
        if amount == 0 || view.node.allocatable.get(name).unwrap_or(0) > 0 {
            continue;
        }
        let devices = Devices::of_nodes([&view.node.name], cx)?;
        let node = devices.added_to(&view.node);
        let offered = node.allocatable.get(name).unwrap_or(0);
        if offered == 0 {
            let problem = devices.problems().min();
            let problem = problem.map_or(String::new(), |problem| format!(". {problem}"));
            return Ok(Some(format!("its Node does not offer {name} yet{problem}")));
        }
        // A driver may publish its devices in several pools, one after another.
        let published = devices.last_published().filter(|_| offered < amount);
        if let Some(left) = published.and_then(|time| time_left(time, SLICE_TIMEOUT)) {
            cx.requeue_after(left);
            return Ok(Some(format!(
                "its Node offers only {offered} of {amount} {name} yet"
            )));
        }
    }
    Ok(None)
}

/// A CSI driver that will run on this node, and has not reported yet. Until it has, kube-scheduler
/// believes that there is no attach limit, or else turns the driver's pods away.
fn missing_driver(
    claim: &NodeClaim,
    instance: &Instance,
    view: &NodeView,
    cx: &Context,
) -> Result<Option<String>> {
    let reported = cx.get::<Cached<CsiNode>>(&view.node.name)?;
    let daemons = cx.list::<Cached<DaemonSet>>()?;
    let node = node_of_claim(claim, Some(view), &StatePools::new(), Timestamp::now());
    let node = node.as_ref().unwrap_or(&view.node);
    for driver in cx.list::<Cached<CsiDriver>>()? {
        let name = driver.name.clone();
        let is_listed = reported
            .as_ref()
            .is_some_and(|csi| csi.drivers.contains_key(&name));
        if is_listed || !(driver.attaches || driver.must_be_installed) {
            continue;
        }
        let mut plugins = models(&daemons);
        plugins.retain(|daemon| daemon.serves_driver(&name));
        // Without a DaemonSet to go by, the cloud says which drivers the node will have.
        if plugins.iter().any(|plugin| plugin.runs_on(node))
            || (plugins.is_empty() && instance.attach_slots.contains_key(&name))
        {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// If someone has lifted our cordon, the next one will be theirs.
pub(super) async fn forget_lifted_cordon(view: &NodeView, cx: &Context) -> Result {
    if view.held && !view.cordoned {
        let patch = json!({"metadata": {"annotations": {HELD: null}}});
        view.patch(patch, cx).await?;
    }
    Ok(())
}

/// Marks the node initialized and lifts our cordon. Another's stays.
pub(super) async fn initialize(
    claim: &NodeClaim,
    view: &NodeView,
    rivals: &Rivals,
    nominator: &Nominator,
    successors: &Mutex<Successors>,
    cx: &Context,
) -> Result {
    let metadata = json!({"labels": {label::INITIALIZED: "true"}, "annotations": {HELD: null}});
    if !view.held || !view.cordoned {
        return view.patch(json!({"metadata": metadata}), cx).await;
    }
    // The claim says nothing of its node until its launch is on record.
    let node = node_of_claim(claim, Some(view), &StatePools::new(), Timestamp::now())
        .unwrap_or_else(|| view.node.clone());
    let node = Devices::of_nodes([&node.name], cx)?.added_to(&node);
    let mut reservation = None;
    let mut guard = NominationGuard::default();
    if let Some(pending) = rivals.of(claim, cx)? {
        reservation = reserve(claim, &node, &view.uid, &pending, cx).await?;
        if reservation.is_none() {
            guard = nominator.begin(claim, &node, pending, cx).await?;
        }
    }
    // A heartbeat in the meantime is no reason to start again.
    let current = cx.get::<NodeView>(&node.name)?;
    let view = current
        .as_deref()
        .filter(|current| *current == view)
        .unwrap_or(view);
    let mut taints = view.taints_without(CORDON_TAINT);
    taints.extend(reservation);
    // The disruption task would taint it too late to keep off one of the pods that move together.
    if successors.lock().has_tied_pods && !view.has_taint(AVOID) {
        taints.push(avoid_taint(&claim.spec.node.node_class_ref.kind));
    }
    let spec = json!({"unschedulable": null, "taints": taints});
    let patch = json!({"metadata": metadata, "spec": spec});
    view.patch(patch, cx).await?;
    guard.end(cx).await
}
