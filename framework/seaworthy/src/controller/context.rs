//! What a pass is handed. Each method passes its arguments on to the layer that does the work.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::Job;
use kube::api::DynamicObject;
use seaworthy_readiness::conditions::{Condition, OwnerState, Summary};
use seaworthy_readiness::{Gate, Policy, Verdict};
use serde::Serialize;
use serde_json::Value;

use super::Cluster;
use crate::api::{Object, ObjectKey, Result, Stop, encode};
use crate::children::{Apply, Children, DynamicChild, Pass, Replicated, Restart, RestartOrder};
use crate::client::spans;
use crate::gate::{AsWorkload, Gates, Passage};
use crate::status::AuthorStatus;

/// One pass over one resource. It dereferences to the [`Cluster`], for everything that is not a child.
pub struct Context {
    pub(super) cluster: Cluster,
    pub(super) pass: Arc<Pass>,
    pub(super) children: Children,
    pub(super) gates: Gates,
    pub(super) status: AuthorStatus,
}

impl Context {
    /// Makes `child` exist as given, and returns it as the cluster has it.
    ///
    /// - Its name defaults to the owner's. Its namespace defaults to the owner's, or else the operator's.
    /// - Every field that it sets is ours, and is forced back when somebody changes it. Other fields are left
    ///   alone, unless they make ours invalid: to leave `replicas` to an autoscaler, omit it.
    /// - Nothing is sent when nothing would change.
    /// - An object of that name that is not ours is never touched: the pass stops, and status names it. One that a
    ///   restore or an orphaning has cut off from an owner of this name is taken back.
    /// - If the pass has read the child as absent and it exists after all, the pass begins again and sees it.
    /// - With `metadata.resourceVersion` set, a write happens only at that version; else the pass runs again.
    ///
    /// The kind must be declared with [`Controller::owns`](crate::Controller::owns). A child that a complete
    /// pass does not apply is deleted, unless it holds data: see [`Apply::deletable`].
    ///
    /// ```no_run
    /// # use seaworthy::k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
    /// # async fn pass(cx: &mut seaworthy::Context, config: ConfigMap, server: Deployment) -> seaworthy::Result {
    /// cx.apply(config).await?;
    /// let server = cx.apply(server).rolling_on_config().await?;
    /// # Ok(()) }
    /// ```
    pub fn apply<K: Object>(&mut self, child: K) -> Apply<'_, K> {
        self.children.apply(child)
    }

    /// As [`Context::apply`], for a child without a Rust type. Its `apiVersion` and `kind` say what it is.
    ///
    /// It needs [`Controller::owns_dynamic`](crate::Controller::owns_dynamic). The kind is watched from the first
    /// call on, and noted on the owner, so that the child is pruned like any other. Where the kind is not
    /// installed, the pass waits for it.
    ///
    /// ```no_run
    /// # use seaworthy::{from_json, serde_json::json};
    /// # async fn pass(cx: &mut seaworthy::Context) -> seaworthy::Result {
    /// let (api_version, kind) = ("monitoring.coreos.com/v1", "PodMonitor");
    /// if cx.is_installed(api_version, kind).await? {
    ///     let spec = json!({"selector": {"matchLabels": {"app": "shop"}}});
    ///     cx.apply_dynamic(from_json(json!({"apiVersion": api_version, "kind": kind, "spec": spec}))?).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn apply_dynamic(&mut self, child: DynamicObject) -> Apply<'_, DynamicChild> {
        self.children.apply_dynamic(child)
    }

    /// Whether the cluster serves this kind. If not, the pass runs again within 20 seconds of its being installed.
    pub async fn is_installed(&mut self, api_version: &str, kind: &str) -> Result<bool> {
        self.children.is_installed(api_version, kind).await
    }

    /// Saves a child from being pruned by this pass, and leaves what it holds as it is. It need not exist.
    ///
    /// The key has the same defaults as in [`Context::apply`]. After a restore, the owner takes it back.
    pub fn keep<K: Object>(&mut self, key: impl Into<ObjectKey>) {
        self.children.keep::<K>(key);
    }

    /// Gives a Deployment or StatefulSet a PodDisruptionBudget that lets one running pod go at a time.
    ///
    /// A stock budget counts a Pending replica as a disruption, and so refuses every eviction for ever. This
    /// one allows for the replicas that have had no node for 15 seconds or since a rollout, and is lifted when
    /// only one pod is left and no other is on its way. Declare it with `owns::<PodDisruptionBudget>()`.
    ///
    /// A StatefulSet's budget also keeps the verdict's floor, if that is more than one pod and less than all.
    /// A drain then waits until there is a margin.
    pub async fn budget_disruptions(
        &mut self,
        workload: &impl Replicated,
        verdict: &Verdict,
    ) -> Result {
        let present = |key: &ObjectKey| self.cluster.get(key);
        self.children
            .budget_disruptions(workload, verdict, present)
            .await
    }

    /// Runs `job` once for `key`, and ends the pass as waiting, through `?`, until it has succeeded.
    ///
    /// Its name gets a digest of `key`. A change to its spec does not run it again, and nor does its deletion, a
    /// crash or a restore. One that fails, or is deleted before it has succeeded, leaves the resource `Stalled`
    /// until `key` changes. The last 256 keys are remembered. Declare it with `owns::<Job>()`.
    ///
    /// ```no_run
    /// # use seaworthy::k8s_openapi::api::batch::v1::Job;
    /// # async fn pass(cx: &mut seaworthy::Context, image: &str, migration: Job) -> seaworthy::Result {
    /// cx.run_once(image, migration).await?;
    /// # Ok(()) }
    /// ```
    pub async fn run_once(&mut self, key: &str, job: Job) -> Result {
        let Some(run) = self.children.start_once(key, job).await? else {
            return Ok(());
        };
        spans::gate(self.gates.gate(Some(&run.job), Policy::all())).await?;
        self.children.record_success(&run).await
    }

    /// Whether [`Context::run_once`] has started a Job of this name for `key`. A restore keeps the answer.
    ///
    /// Put what only the start must wait for behind it, so that a finished backup does not wait for its database.
    pub fn has_started(&self, key: &str, job: &Job) -> bool {
        self.children.has_started(key, job)
    }

    /// Replaces the outdated pods of a StatefulSet whose update strategy is `OnDelete`, and returns whether
    /// none is left. Each pass takes one step, says so in the status, and goes on.
    ///
    /// Pods that are not ready go first. Then one goes at a time, once every other is available or has no node,
    /// and while the floor has a margin. `check` gets that pod's name first, to look at the replication or to hand
    /// over. Its `Err` is a veto, and it is asked again every 5 seconds.
    ///
    /// Call it before the gate, which a bad image closes: then a rollback replaces the one pod that has that
    /// image. Declare it with `uses(Access::to::<Pod>().delete())`.
    ///
    /// ```no_run
    /// # use seaworthy::{Gate, Policy, RestartOrder, k8s_openapi::api::apps::v1::StatefulSet};
    /// # async fn replicas_are_in_sync() -> Result<(), String> { Ok(()) }
    /// # async fn pass(cx: &mut seaworthy::Context, set: StatefulSet, primary: String) -> seaworthy::Result {
    /// let set = cx.apply(set).await?;
    /// let order = RestartOrder::keeping(Policy::majority()).ending_with([primary]);
    /// cx.restart_in_order(&set, order, |_pod| replicas_are_in_sync()).await?;
    /// cx.gate(&set, Gate::serving(Policy::majority())).await?;
    /// # Ok(()) }
    /// ```
    pub async fn restart_in_order<F: Future<Output = Result<(), String>>>(
        &mut self,
        set: &StatefulSet,
        order: RestartOrder,
        check: impl FnOnce(String) -> F,
    ) -> Result<bool> {
        match self.children.restart_in_order(set, &order, check).await? {
            Restart::Done => return Ok(true),
            Restart::Underway(summary) => self.status.shortfalls.push(summary),
            Restart::Held(summary) => self.status.held_restart = Some(summary),
        }
        Ok(false)
    }

    /// Ends the pass as waiting, through `?`, unless the gate on `workload` is open.
    ///
    /// Give it what [`Context::apply`] returned, so that it knows the generation to wait for. Any kind will
    /// do: a Deployment, StatefulSet, DaemonSet or Job is judged by its pods, and another operator's
    /// resource by its stored conditions, even if `K` lacks them. The verdict goes into the owner's conditions, open or not. Waiting is no
    /// error: the gate is judged again when a pod changes or the verdict would change by itself, and the
    /// pass runs if its answer is another.
    ///
    /// It also takes what [`Cluster::get`] returned. If that is `None`, the pass waits with the reason `NotFound`.
    ///
    /// ```no_run
    /// # use seaworthy::{Policy, k8s_openapi::api::apps::v1::StatefulSet};
    /// # async fn pass(cx: &mut seaworthy::Context) -> seaworthy::Result {
    /// let database = cx.get::<StatefulSet>(("shop", "postgres"))?;
    /// cx.gate(&database, Policy::majority()).await?;
    /// # Ok(()) }
    /// ```
    pub async fn gate<K: Object>(
        &mut self,
        workload: impl AsWorkload<K>,
        gate: impl Into<Gate>,
    ) -> Result<Verdict> {
        spans::gate(self.gates.gate(workload.as_workload(), gate)).await
    }

    /// As [`Context::gate`], but a closed gate does not end the pass, so that independent branches go on.
    ///
    /// Such a pass is not complete, and prunes nothing.
    pub async fn check<K: Object>(
        &mut self,
        workload: impl AsWorkload<K>,
        gate: impl Into<Gate>,
    ) -> Result<Passage> {
        spans::gate(self.gates.check(workload.as_workload(), gate)).await
    }

    /// As [`Context::gate`], with a check of the application's own, since a count of pods proves no quorum.
    ///
    /// `check` is called when the pods would open the gate. Its `Err` is a veto, which closes the gate even
    /// if it was latched, shows as the reason `Vetoed`, and is `Stalled` at the policy's deadline. The check
    /// is repeated every 5 seconds after a veto, and every 30 otherwise.
    pub async fn gate_if<K: Object, F: Future<Output = Result<(), String>>>(
        &mut self,
        workload: impl AsWorkload<K>,
        gate: impl Into<Gate>,
        check: impl FnOnce(Verdict) -> F,
    ) -> Result<Verdict> {
        spans::gate(self.gates.gate_if(workload.as_workload(), gate, check)).await
    }

    /// Sets the author's own status fields, which are written with the conditions however the pass ends.
    ///
    /// Each top-level field replaces the stored one, and `null` removes it. The others stay. `conditions`,
    /// `gates` and `observedGeneration` are the framework's, and are ignored here.
    pub fn set_status(&mut self, status: &impl Serialize) -> Result {
        let Value::Object(fields) = encode(status)? else {
            return Err(Stop::terminal(
                "InvalidStatus",
                "`set_status` needs a struct or a map",
            ));
        };
        self.status.fields.extend(fields);
        Ok(())
    }

    /// Sets a condition, which stays until it is set again or removed. `None` is `Unknown`.
    ///
    /// For this pass, it replaces a condition of the same type that the framework would write.
    pub fn set_condition(
        &mut self,
        type_: &str,
        status: impl Into<Option<bool>>,
        reason: &str,
        message: impl fmt::Display,
    ) {
        let condition = Condition::new(status.into(), reason, &message.to_string());
        self.status
            .conditions
            .push((type_.to_owned(), Some(condition)));
    }

    /// Removes a condition that [`Context::set_condition`] set.
    pub fn remove_condition(&mut self, type_: &str) {
        self.status.conditions.push((type_.to_owned(), None));
    }

    /// Reports that the resource works but falls short: `Degraded` is True, and the pass goes on.
    pub fn degrade(&mut self, reason: &str, message: impl fmt::Display) {
        self.status.shortfalls.push(Summary::new(
            OwnerState::Degraded,
            reason,
            &message.to_string(),
        ));
    }

    /// Runs the pass again after `delay` at the latest. Use it for what no watch can see, such as an expiry.
    ///
    /// A pass that fails waits for its backoff instead.
    pub fn requeue_after(&mut self, delay: Duration) {
        self.pass.requeue_after(delay);
    }

    /// Records a Warning event on the resource. See [`Cluster::warn_about`].
    pub fn warn(&self, reason: &str, note: impl fmt::Display) {
        self.cluster
            .warn_about(self.pass.owner.reference(), reason, note);
    }

    /// Records a Normal event on the resource. See [`Cluster::inform_about`].
    pub fn inform(&self, reason: &str, note: impl fmt::Display) {
        self.cluster
            .inform_about(self.pass.owner.reference(), reason, note);
    }

    /// Forgets what the author's code has done, since it is to run again.
    pub(super) fn start_over(&mut self) {
        self.children.start_over();
        self.gates.start_over();
        self.status = AuthorStatus::default();
        self.pass.take_requeue();
    }
}

impl Deref for Context {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_tuple("Context")
            .field(&self.pass.owner.kind().describe(self.pass.owner.key()))
            .finish()
    }
}
