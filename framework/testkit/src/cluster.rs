//! A cluster that ends with its owner.

use std::{
    collections::hash_map::Entry,
    fmt,
    fs::File,
    ops::Deref,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use kube::{ResourceExt, api::ListParams};
use parking_lot::Mutex;

use crate::{
    Admin, Fault, Proxy, Sweep, Target,
    admin::audit::AuditTail,
    control_plane::{API_SERVER, CONTROLLER_MANAGER, ControlPlane, ETCD, Settings},
    error::{Error, IoContext, Result, describe},
    folder::Folder,
    images::Storage,
    kubelet::{Action, Delays, Kubelet, storage},
    process::ExitHook,
};

/// Held by whichever process runs the folder's cluster.
pub(crate) const RUNNING_LOCK: &str = "running.lock";
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

/// A running cluster. Most of its methods are those of [`Admin`].
///
/// Its processes end when it is dropped, and also when this process dies without dropping it.
pub struct Cluster {
    // In the order in which they end.
    kubelet: Kubelet,
    control_plane: ControlPlane,
    admin: Admin,
    pub(crate) audit: Mutex<AuditTail>,
    /// Held by the trial of a check that is short of nodes.
    pub(crate) shortage: Arc<tokio::sync::Mutex<()>>,
    lock: Option<File>,
    /// Removes the folder, if it is a temporary one.
    cleanup: Option<ExitHook>,
}

impl Cluster {
    /// Starts a cluster of one node, `node-1`, in a temporary folder.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Describes a cluster to start.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Gives containers a fault until [`heal`](Self::heal), whether they exist yet or not.
    ///
    /// A pod's annotation outranks a fault by pod, and that outranks a fault by image.
    pub fn inject(&self, target: Target, fault: Fault) {
        self.kubelet.change_faults(|faults| {
            faults.0.insert(target, fault);
        });
    }

    /// Takes back the fault that was injected for `target`.
    pub fn heal(&self, target: Target) {
        self.kubelet
            .change_faults(|faults| faults.0.retain(|other, _| *other != target));
    }

    /// Sends SIGKILL to a hosted pod's processes and waits for their end. The restart policy does
    /// the rest.
    pub async fn kill_pod(&self, namespace: &str, name: &str) -> Result {
        self.act(namespace, name, Action::Kill, "kill").await
    }

    /// Stops a hosted pod's processes with SIGSTOP, as if their machine had paused. Their probes go
    /// on, and fail.
    pub async fn freeze_pod(&self, namespace: &str, name: &str) -> Result {
        self.act(namespace, name, Action::Freeze, "freeze").await
    }

    /// Lets a frozen pod's processes go on.
    pub async fn thaw_pod(&self, namespace: &str, name: &str) -> Result {
        self.act(namespace, name, Action::Thaw, "thaw").await
    }

    /// The proxy through which, from now on, the hosted pods of any ServiceAccount called `account`
    /// reach the API server. An operator's account has the name of its binary.
    ///
    /// The first call restarts the processes of such pods, so it is cheapest before
    /// [`install`](Admin::install).
    pub async fn proxy(&self, account: &str) -> Result<Proxy> {
        let proxy = match self.kubelet.proxies().lock().entry(account.into()) {
            Entry::Occupied(known) => return Ok(known.get().clone()),
            Entry::Vacant(place) => {
                let api_server = self.control_plane.network().api_server();
                let proxy = Proxy::start(&self.folder, &self.kubelet, api_server, self.timeout)?;
                place.insert(proxy).clone()
            }
        };
        let of_account =
            ListParams::default().fields(&format!("spec.serviceAccountName={account}"));
        for pod in self.all::<Pod>().list(&of_account).await? {
            let namespace = pod.namespace().unwrap_or_default();
            self.restart_processes(&namespace, &pod.name_any()).await;
        }
        Ok(proxy)
    }

    /// A sweep of the installed operator whose ServiceAccount is called `account`, through its
    /// [`proxy`](Self::proxy). Nothing else may give that operator work meanwhile.
    pub fn sweep(&self, account: &str) -> Sweep<'_> {
        Sweep::new(self, account, self.timeout)
    }

    /// Kills the API server. Everything else runs on.
    pub async fn stop_api_server(&self) -> Result {
        self.control_plane.stop(API_SERVER);
        Ok(())
    }

    /// Starts the API server again, on the same port and with the same data, and waits until it is
    /// ready.
    pub async fn start_api_server(&self) -> Result {
        self.control_plane.start_api_server(&self.client()).await
    }

    /// Kills etcd. An API server that runs on answers no request that needs it.
    pub async fn stop_etcd(&self) -> Result {
        self.control_plane.stop(ETCD);
        Ok(())
    }

    /// Starts etcd again, with the same data.
    pub async fn start_etcd(&self) -> Result {
        self.control_plane.start_etcd().await
    }

    /// Kills a hosted pod's processes, if it has any, and starts them again with no back-off.
    pub(crate) async fn restart_processes(&self, namespace: &str, name: &str) {
        let processes = self.kubelet.processes();
        processes.act(namespace, name, Action::Restart).await;
    }

    async fn act(&self, namespace: &str, name: &str, action: Action, verb: &str) -> Result {
        if self.kubelet.processes().act(namespace, name, action).await {
            return Ok(());
        }
        let problem = format!("cannot {verb} pod {namespace}/{name}: it has no running process");
        Err(Error::Invalid(problem))
    }

    pub(crate) fn control_plane(&self) -> &ControlPlane {
        &self.control_plane
    }

    /// Stops the cluster, and hands over the lock that says it is running.
    pub(crate) fn stop(mut self) -> Option<File> {
        self.lock.take()
    }
}

impl Deref for Cluster {
    type Target = Admin;

    fn deref(&self) -> &Admin {
        &self.admin
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster")
            .field("dir", &self.dir())
            .finish_non_exhaustive()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let explanation = self.explain_blocking().unwrap_or_default();
        eprintln!("The cluster after the panic:{explanation}\n");
        if let Some(cleanup) = self.cleanup.take() {
            self.cleanup = keep_logs(cleanup, self.admin.dir());
            eprintln!("The cluster's logs are kept in {}", self.dir().display());
        }
    }
}

/// The settings of a [`Cluster`] that is yet to start.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    nodes: usize,
    dir: Option<PathBuf>,
    settings: Settings,
    delays: Delays,
}

impl Default for Builder {
    fn default() -> Self {
        let node_grace_period = Duration::from_secs(50);
        let settings = Settings {
            timeout: DEFAULT_TIMEOUT,
            node_grace_period,
            feature_gates: Vec::new(),
            apis: Vec::new(),
        };
        Self {
            nodes: 1,
            dir: None,
            settings,
            delays: Delays::Seeded(0),
        }
    }
}

impl Builder {
    /// How many default nodes to start with, named `node-1` and so on. The default is 1.
    pub fn nodes(mut self, count: usize) -> Self {
        self.nodes = count;
        self
    }

    /// A folder for the cluster's files, which stay there afterwards.
    ///
    /// The default is a temporary folder. That is removed at the end, except for its logs after a
    /// panic.
    pub fn dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.dir = Some(dir.into());
        self
    }

    /// The deadline of each wait. The default is two minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// How long a node may be silent before it counts as lost. The default is that of Kubernetes,
    /// 50 s.
    pub fn node_grace_period(mut self, period: Duration) -> Self {
        self.settings.node_grace_period = period.max(Duration::from_secs(1));
        self
    }

    /// Turns a feature gate on or off, in all three Kubernetes servers. They refuse to start with
    /// one that their version does not know.
    pub fn feature_gate(mut self, name: &str, is_on: bool) -> Self {
        self.settings.feature_gates.push(format!("{name}={is_on}"));
        self
    }

    /// Serves an API version that is off by default, such as `scheduling.k8s.io/v1beta1`.
    pub fn serve_api(mut self, api_version: &str) -> Self {
        self.settings.apis.push(api_version.into());
        self
    }

    /// The seed of the short times that simulated pods take to turn ready and to stop, and volumes
    /// to detach, and of the little memory that a cloud's node lacks. The default is 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.delays = Delays::Seeded(seed);
        self
    }

    /// Makes simulated pods start and stop at once unless an annotation gives them a time, and
    /// volumes detach at once. Nodes have all their memory. This is for benchmarks.
    pub fn without_delays(mut self) -> Self {
        self.delays = Delays::None;
        self
    }

    /// Starts the cluster, and returns once pods can be created and scheduled.
    pub async fn start(self) -> Result<Cluster> {
        let (dir, mut cleanup) = match self.dir.clone() {
            Some(dir) => (dir, None),
            None => {
                let dir = tempfile::Builder::new().prefix("seaworthy-").tempdir();
                let dir = dir
                    .cannot("create a folder in", std::env::temp_dir())?
                    .keep();
                let dir = dir.canonicalize().cannot("open", &dir)?;
                let cleanup = remove_at_end(&dir)?;
                (dir, Some(cleanup))
            }
        };
        let started = self.start_in(Folder::create(&dir)?).await;
        if let Err(Error::Exited { .. } | Error::Timeout { .. }) = started {
            cleanup = cleanup.and_then(|cleanup| keep_logs(cleanup, &dir));
        }
        let mut cluster = started?;
        cluster.cleanup = cleanup;
        Ok(cluster)
    }

    async fn start_in(self, folder: Folder) -> Result<Cluster> {
        let path = folder.path().display();
        let busy = || Error::Invalid(format!("a cluster is already running in {path}"));
        let lock = folder.try_lock(RUNNING_LOCK)?.ok_or_else(busy)?;
        let control_plane = ControlPlane::start(&folder, self.settings.clone()).await?;
        let grace_period = self.settings.node_grace_period;
        let network = control_plane.network();
        let kubelet = Kubelet::start(&folder, network, grace_period, self.delays).await?;
        let admin = Admin::connect(&folder, self.settings.timeout, Storage::Link).await?;
        let cluster = Cluster {
            kubelet,
            control_plane,
            audit: Mutex::new(admin.audit_tail()),
            admin,
            shortage: Arc::default(),
            lock: Some(lock),
            cleanup: None,
        };

        // No pod is admitted before its namespace has this account.
        let accounts = cluster.api::<ServiceAccount>("default");
        let has_account = || async {
            accounts
                .get("default")
                .await
                .map_err(|error| describe(&error))?;
            Ok(())
        };
        let plane = &cluster.control_plane;
        let what = "create ServiceAccounts";
        plane
            .wait_for(CONTROLLER_MANAGER, what, has_account)
            .await?;
        if folder.kept_slot()?.is_none() {
            cluster.apply(storage::MANIFESTS).await?;
        }
        cluster.add_default_nodes(self.nodes).await?;
        cluster.control_plane.check()?;
        Ok(cluster)
    }
}

/// Removes a tree when this process ends. The second try is for servers that were still writing to
/// it.
fn remove_at_end(path: &Path) -> Result<ExitHook> {
    let script = r#"rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }"#;
    ExitHook::new(script, path.as_os_str())
}

fn keep_logs(mut cleanup: ExitHook, dir: &Path) -> Option<ExitHook> {
    cleanup.cancel();
    remove_at_end(&dir.join("state")).ok()
}
