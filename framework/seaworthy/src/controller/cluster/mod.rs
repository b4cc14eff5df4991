//! The handle through which an author's code reads and writes the cluster.

mod read;
mod write;

use std::fmt;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{ObjectReference, PodSpec};
use prometheus_client::registry::Metric;

pub use self::read::Change;
use super::SharedDependencies;
use crate::api::{Access, Error};
use crate::cache::{CacheReader, Tracker};
use crate::children::{Pass, Recheck};
use crate::client::Severity;

/// The cluster, as far as a controller, task or daemon has declared its use.
///
/// Reads come from caches. They always show this process's own writes. In a pass they
/// are also **tracked**: when anything that the last pass read changes, the pass runs again. So there is no
/// mapping from watched objects to reconciled ones to write.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) reader: CacheReader,
    pub(crate) shared: Arc<SharedDependencies>,
    /// Present in a pass over a resource.
    pass: Option<Arc<Pass>>,
}

impl Cluster {
    /// The namespace in which the operator is installed.
    pub fn operator_namespace(&self) -> &str {
        &self.reader.client.install.namespace
    }

    /// A pod that runs another [`Process`](crate::Process) of this operator: the operator's own image, the
    /// process's ServiceAccount, probes, and a security context that passes the restricted level.
    ///
    /// The process's NetworkPolicy and ServiceMonitor find the pod by the label of its
    /// [`Webhook`](crate::webhook::Webhook::served_by). If it serves none, label the pod
    /// `seaworthy.dev/process`, with the name of its ServiceAccount.
    pub fn pod_for(&self, process: &str) -> Result<PodSpec, Error> {
        self.shared
            .pods
            .get(process)
            .cloned()
            .ok_or_else(|| Error::Undeclared {
                object: format!("the process {process:?}"),
                remedy: format!("process(Process::new({process:?}))"),
            })
    }

    /// Records a Warning event. It returns at once; repeats are folded and a flood is dropped.
    pub fn warn_about(&self, object: ObjectReference, reason: &str, note: impl fmt::Display) {
        self.reader
            .client
            .events
            .record(object, Severity::Warning, reason, &note.to_string());
    }

    /// Records a Normal event, within the same bounds as [`Cluster::warn_about`].
    pub fn inform_about(&self, object: ObjectReference, reason: &str, note: impl fmt::Display) {
        self.reader
            .client
            .events
            .record(object, Severity::Normal, reason, &note.to_string());
    }

    /// Serves `metric` on `/metrics`. Call it once for each metric.
    pub fn register_metric(&self, name: &str, help: &str, metric: impl Metric) {
        self.shared.metrics.register(name, help, metric);
    }

    /// Waits until this replica leads. Call it just before a write to a system outside the cluster.
    ///
    /// A pass starts only on the leader, but the term can end in its middle. Requests to the API server then fail by
    /// themselves. Under the `diff` command the pass ends here, so that nothing outside is changed.
    pub async fn leading(&self) {
        if let Some(dry_run) = &self.reader.client.dry_run {
            dry_run.halt();
        }
        self.confirm_reads().await;
        self.reader.client.fence.until_leading().await;
    }

    /// Puts the whole process on standby, or ends that. Use it while another operator is in charge
    /// of the same resources.
    ///
    /// On standby no pass starts, [`Cluster::leading`] waits, and every write to the API server but an
    /// event's fails. Daemons, caches and the election go on, so call it from a [`Daemon`](crate::Daemon).
    pub fn set_standby(&self, on_standby: bool) {
        self.reader.client.fence.set_standby(on_standby);
    }

    /// The client itself, for what this type lacks. Caches see its writes only when their watches do.
    pub fn client(&self) -> kube::Client {
        self.reader.client.kube.clone()
    }

    pub(crate) fn open(shared: &Arc<SharedDependencies>, declared: &[Access]) -> Self {
        Self {
            reader: CacheReader::open(&shared.client, declared),
            shared: shared.clone(),
            pass: None,
        }
    }

    pub(super) fn tracked_by(&self, tracker: &Arc<Tracker>) -> Self {
        Self {
            reader: self.reader.tracked_by(tracker),
            shared: self.shared.clone(),
            pass: None,
        }
    }

    pub(super) fn in_pass(&self, pass: &Arc<Pass>) -> Self {
        Self {
            reader: pass.reader.clone(),
            shared: self.shared.clone(),
            pass: Some(pass.clone()),
        }
    }

    /// Returns only if no child that the pass has read as absent exists. Otherwise the pass begins again.
    async fn confirm_reads(&self) {
        if let Some(pass) = &self.pass {
            pass.confirm_reads(Recheck::All).await;
        }
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_list()
            .entries(self.reader.caches().map(|cache| cache.describe()))
            .finish()
    }
}
