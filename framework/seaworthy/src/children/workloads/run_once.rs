//! Runs a Job once for a key.
//!
//! The record is an annotation of the owner, since a Job can be deleted and a backup keeps neither
//! a status nor a finished Job. The Job is created suspended, and resumed only once the record has
//! its UID. So no crash can start it twice, or record one that does not exist.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::{Value, json};

use crate::api::marks::{RUNS, UNSTARTED};
use crate::api::{Kind, ObjectKey, Result, Stop, text};
use crate::children::Children;

/// In the record, in place of the Job's UID.
const SUCCEEDED: &str = "Succeeded";
/// The oldest record makes room for a further one.
const MAX_RUNS: usize = 256;
pub(crate) const ID_LENGTH: usize = 10;
/// A Job's name becomes a label's value.
const MAX_NAME_LENGTH: usize = 63;

/// A Job that has not been seen to succeed.
pub(crate) struct Run {
    id: String,
    pub(crate) job: Job,
    /// Held back until the success is recorded, which would be lost with the Job.
    time_to_live: Option<i32>,
}

impl Children {
    /// Starts the Job unless it was started before. `None` once it has succeeded.
    pub(crate) async fn start_once(&mut self, key: &str, mut job: Job) -> Result<Option<Run>> {
        let (id, place) = self.name_run(key, &job);
        let spec = job.spec.get_or_insert_default();
        let time_to_live = spec.ttl_seconds_after_finished.take();
        // An author who suspends it leaves its start to a queue.
        let stays_suspended = spec.suspend.replace(true) == Some(true);
        job.metadata.name = Some(place.name().to_owned());
        job.annotations_mut()
            .insert(UNSTARTED.to_owned(), "true".to_owned());

        if self.recorded_run(&id).is_none() {
            self.pass.owner.confirm(self.pass.client()).await?;
        }
        let recorded = self.recorded_run(&id);
        if recorded.as_deref() == Some(SUCCEEDED) {
            self.keep::<Job>(place.clone());
            self.set_time_to_live(&place, time_to_live).await?;
            return Ok(None);
        }
        if recorded.is_some() && !self.job_exists(&place).await? {
            return Err(lost(&place));
        }
        let job = self.apply(job).once().await?;
        let uid = job.uid().unwrap_or_default();
        if recorded.is_none() {
            self.record_run(&id, &uid).await?;
        }
        if job.annotations().contains_key(UNSTARTED) {
            if recorded.is_some_and(|recorded| recorded != uid) {
                return Err(lost(&place));
            }
            let resume = json!({
                "metadata": {"uid": uid, "annotations": {UNSTARTED: null}},
                "spec": {"suspend": stays_suspended},
            });
            self.patch_job(&place, resume).await?;
        }
        let job = self.cached_job(&place)?.map_or(job, Arc::unwrap_or_clone);
        Ok(Some(Run {
            id,
            job,
            time_to_live,
        }))
    }

    pub(crate) fn has_started(&self, key: &str, job: &Job) -> bool {
        let (id, _) = self.name_run(key, job);
        self.recorded_run(&id).is_some()
    }

    pub(crate) async fn record_success(&self, run: &Run) -> Result {
        self.record_run(&run.id, SUCCEEDED).await?;
        // Later passes have no gate on the Job, and the status is to be theirs.
        self.pass.requeue_after(Duration::ZERO);
        self.set_time_to_live(&ObjectKey::of(&run.job), run.time_to_live)
            .await
    }

    /// The ID leaves out the namespace, which a restore may change, but a copy of the owner under
    /// another name has runs of its own.
    fn name_run(&self, key: &str, job: &Job) -> (String, ObjectKey) {
        let owner = &self.pass.owner;
        let base = job.metadata.name.as_deref().unwrap_or(owner.key().name());
        let identity = json!([owner.kind().api.kind, owner.key().name(), base, key]);
        let mut id = text::digest(identity.to_string());
        id.truncate(ID_LENGTH);
        let start: String = base.chars().take(MAX_NAME_LENGTH - ID_LENGTH - 1).collect();
        let name = format!("{}-{id}", start.trim_end_matches(['-', '.']));
        let place = owner.child_key(
            &Kind::of::<Job>(),
            job.metadata.namespace.as_deref(),
            Some(&name),
            &self.pass.client().install.namespace,
        );
        (id, place)
    }

    /// Each is `ID=UID` or `ID=Succeeded`. The oldest comes first.
    fn recorded_runs(&self) -> Vec<String> {
        let owner = self.pass.owner.latest();
        let runs = owner.iter().flat_map(|owner| &owner.runs);
        runs.flat_map(|runs| runs.split(','))
            .map(str::to_owned)
            .collect()
    }

    fn recorded_run(&self, id: &str) -> Option<String> {
        let prefix = format!("{id}=");
        let runs = self.recorded_runs();
        runs.iter()
            .find_map(|run| run.strip_prefix(&prefix))
            .map(str::to_owned)
    }

    async fn record_run(&self, id: &str, state: &str) -> Result {
        let owner = self.pass.owner.current()?;
        let mut runs = self.recorded_runs();
        runs.retain(|run| !run.starts_with(&format!("{id}=")));
        runs.push(format!("{id}={state}"));
        runs.drain(..runs.len().saturating_sub(MAX_RUNS));
        let key = format!("{}{RUNS}", self.pass.owner.operator());
        self.pass
            .patch_owner(&owner, json!({"annotations": {key: runs.join(",")}}))
            .await?;
        // The patch says nothing if the owner is gone.
        self.pass.owner.current()?;
        Ok(())
    }

    async fn set_time_to_live(&self, place: &ObjectKey, seconds: Option<i32>) -> Result {
        let Some((seconds, job)) = seconds.zip(self.cached_job(place)?) else {
            return Ok(());
        };
        let present = job
            .spec
            .as_ref()
            .map(|spec| spec.ttl_seconds_after_finished);
        if present == Some(None) {
            let patch = json!({"spec": {"ttlSecondsAfterFinished": seconds}});
            self.patch_job(place, patch).await?;
        }
        Ok(())
    }

    async fn job_exists(&self, place: &ObjectKey) -> Result<bool> {
        if let Some(job) = self.cached_job(place)? {
            return Ok(job.metadata.deletion_timestamp.is_none());
        }
        let stored = self.pass.client().fetch(&Kind::of::<Job>(), place).await?;
        Ok(stored.is_some())
    }

    fn cached_job(&self, place: &ObjectKey) -> Result<Option<Arc<Job>>> {
        let kind = Kind::of::<Job>();
        let cached = self.find_cached(&kind, place);
        Ok(cached.map(|(_, entry)| entry.view(&kind)).transpose()?)
    }

    async fn patch_job(&self, place: &ObjectKey, patch: Value) -> Result {
        // Under `diff` the Job may not exist.
        if self.pass.client().dry_run.is_none() {
            let kind = Kind::of::<Job>();
            self.pass.require_writable(&kind, place)?;
            self.pass.patch(&kind, place, &Patch::Merge(patch)).await?;
        }
        Ok(())
    }
}

fn lost(place: &ObjectKey) -> Stop {
    let message = format!(
        "Job {place} was started, and was deleted before it was seen to succeed. It runs again \
         only under another key"
    );
    Stop::terminal("JobLost", message)
}
