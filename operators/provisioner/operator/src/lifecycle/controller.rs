//! The NodeClaim controller, which takes each claim through the steps of its life.

use std::sync::Arc;
use std::time::Duration;

use seaworthy::Access;
use seaworthy::jiff::Timestamp;
use seaworthy::prelude::*;
use seaworthy::tokio::sync::Semaphore;
use seaworthy_planner::model::{CsiDriver, CsiNode, DaemonSet, Pod, VolumeAttachment};

use super::drain::Drainer;
use super::eviction::PASS_TIMEOUT;
use super::liveness::Deadline;
use super::rivals::Rivals;
use super::termination::{self};
use super::{capacity_type, initialization, launch_record, nomination, registration, restore};
use crate::api::{
    FINALIZER, Invalid, NodeClaim, NodeClaimStatus, NodePool, Timeouts, check_supported, real_time,
};
use crate::cloud::Cloud;
use crate::provisioning::{Provisioner, overlays};
use crate::state::{Cached, Devices, NodeView, PoolSpec};

const MAX_PASSES: usize = 256;
/// How many passes may wait for the cloud to launch, and how many for their turn to uncordon a node.
/// The other 64 are always there for drains.
const MAX_LAUNCHING: usize = 64;
const MAX_OPENING: usize = 128;
/// When a pass that found those taken looks again.
pub(super) const BUSY_POLL: Duration = Duration::from_secs(1);
/// How often a cloud that cannot be watched is asked whether a booting instance is still there.
const BOOT_POLL: Duration = Duration::from_secs(30);

pub(crate) fn controller<C: Cloud>(
    provisioner: &Arc<Provisioner<C>>,
    drainer: &Arc<Drainer>,
) -> Controller {
    let controller = Controller::new(ClaimReconciler {
        provisioner: provisioner.clone(),
        drainer: drainer.clone(),
        rivals: Rivals::default(),
        nominator: nomination::Nominator::default(),
        launching: Semaphore::new(MAX_LAUNCHING),
        opening: Semaphore::new(MAX_OPENING),
    })
    .concurrency(MAX_PASSES)
    .timeout(PASS_TIMEOUT)
    .rule("self.spec == oldSelf.spec", "spec cannot be changed")
    .finalizer(FINALIZER)
    .triggered_by(&provisioner.verdicts.claim_trigger)
    .uses(Access::to::<NodeClaim>().patch().delete())
    .uses(Access::to::<NodePool>().patch())
    .uses(Access::watch::<NodeView>().patch().delete())
    .uses(Access::watch::<Cached<Pod>>().patch().patch_status())
    .watches::<PoolSpec>()
    .watches::<Cached<VolumeAttachment>>()
    .watches::<Cached<CsiDriver>>()
    .watches::<Cached<CsiNode>>()
    .watches::<Cached<DaemonSet>>();
    provisioner
        .cloud_access()
        .chain(Drainer::access())
        .chain(Devices::access())
        .chain(overlays::access())
        .fold(controller, Controller::uses)
}

pub(super) struct ClaimReconciler<C> {
    pub provisioner: Arc<Provisioner<C>>,
    pub drainer: Arc<Drainer>,
    pub launching: Semaphore,
    opening: Semaphore,
    rivals: Rivals,
    nominator: nomination::Nominator,
}

impl<C: Cloud> Reconciler for ClaimReconciler<C> {
    type Resource = NodeClaim;

    fn manages(&self, claim: &NodeClaim) -> bool {
        claim.spec.node.node_class_ref.is::<C::Class>() && !claim.is_karpenters()
    }

    async fn reconcile(&self, claim: &NodeClaim, cx: &mut Context) -> Result {
        let timeouts = validate(claim)?;
        let now = Timestamp::now();
        launch_record::migrate(claim, cx).await?;
        let mut instance = self.find_or_launch(claim, cx, timeouts.launch).await?;
        self.provisioner
            .add_overlaid_capacity(claim, &mut instance, cx)
            .await?;
        self.record_launch(claim, &instance, cx).await?;

        let Some(mut view) = cx.find::<NodeView>(&instance.provider_id)?.pop() else {
            if claim.since("Registered").is_some() {
                let message = "its Node was deleted";
                return Err(self.give_up(claim, cx, "NodeDeleted", message).await);
            }
            let deadline = Deadline {
                condition: "Registered",
                since: claim.since("Launched").unwrap_or(now),
                timeout: timeouts.registration,
                reason: "RegistrationTimeout",
            };
            cx.requeue_after(real_time(BOOT_POLL));
            let waiting = Stop::waiting("Booting", "its Node has not joined the cluster");
            return Err(self.wait(claim, cx, waiting, deadline).await);
        };
        if view.terminating {
            let (reason, message) = ("NodeDeleted", "its Node was deleted");
            let provisioner = &self.provisioner;
            provisioner
                .record_early_end(claim, reason, message, cx)
                .await?;
            claim.delete(cx).await?;
            return Err(Stop::waiting(reason, message));
        }
        if !view.is_registered() {
            view = registration::register(claim, &instance, &view, cx).await?;
            let metrics = &self.provisioner.metrics;
            metrics.nodes_created.count(claim.pool(), None);
        }
        cx.set_status(&NodeClaimStatus {
            node_name: Some(view.node.name.clone()),
            ..Default::default()
        })?;
        cx.set_condition("Registered", true, "Registered", "");

        if !view.is_initialized() {
            if let Some(waiting) = initialization::unmet_condition(claim, &instance, &view, cx)? {
                initialization::forget_lifted_cordon(&view, cx).await?;
                let mut deadline = Deadline {
                    condition: "Initialized",
                    since: claim.since("Registered").unwrap_or(now),
                    timeout: timeouts.initialization,
                    reason: "InitializationTimeout",
                };
                // A node that someone has uncordoned may be running pods, so it is never given up.
                if !view.held || !view.cordoned {
                    deadline.timeout = Duration::MAX;
                }
                return Err(self.wait(claim, cx, waiting, deadline).await);
            }
            let Ok(_permit) = self.opening.try_acquire() else {
                cx.requeue_after(real_time(BUSY_POLL));
                return Err(Stop::waiting("Queued", "other nodes are being uncordoned"));
            };
            let successors = &self.provisioner.successors;
            initialization::initialize(claim, &view, &self.rivals, &self.nominator, successors, cx)
                .await?;
        }
        cx.set_condition("Initialized", true, "Initialized", "");
        restore::reattach(claim, &view, cx).await?;
        let view = cx.get::<NodeView>(&view.node.name)?.unwrap_or(view);
        termination::sync_disrupted_taint(claim, &view, cx).await?;
        let view = cx.get::<NodeView>(&view.node.name)?.unwrap_or(view);
        capacity_type::sync(claim, &instance, &view, cx).await?;
        self.provisioner.verdicts.set_claim_conditions(claim, cx);
        self.report_drift(claim, cx).await
    }

    async fn cleanup(&self, claim: &NodeClaim, cx: &mut Context) -> Result {
        self.provisioner.verdicts.set_claim_conditions(claim, cx);
        self.note_deletion(claim, cx).await?;
        self.terminate(claim, cx).await
    }
}

fn validate(claim: &NodeClaim) -> Result<Timeouts, Invalid> {
    let spec = &claim.spec;
    spec.node.check().map_err(|invalid| invalid.under("spec"))?;
    spec.resources.requests.parse("spec.resources.requests")?;
    // One that Karpenter has launched must still be drained and terminated one day.
    if claim.provider_id().is_none() {
        check_supported(claim.annotations()).map_err(|invalid| invalid.under("metadata"))?;
    }
    Timeouts::read(claim.annotations()).map_err(|invalid| invalid.under("metadata"))
}
