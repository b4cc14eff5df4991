//! Runs etcd, kube-apiserver, kube-scheduler and kube-controller-manager.
//!
//! They are the real programs (`binaries`), each a child process with a log in the cluster's
//! folder. The API server listens on loopback and etcd on a private socket. Users have static
//! tokens (`credentials`), and RBAC and the audit log are on. Each server can be stopped and
//! started again with its data, which is how tests stage an outage or a `restore` of etcd.

pub(crate) mod binaries;
mod compile;
pub(crate) mod credentials;
pub(crate) mod restore;
pub(crate) mod version;

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use kube::Client;
use parking_lot::Mutex;
use tokio::process::Command;

use crate::{
    admin::wait::poll,
    error::{Error, IoContext, Result, describe},
    folder::{self, Folder},
    network::Network,
    process::Process,
};

pub(crate) const API_SERVER: &str = "kube-apiserver";
pub(crate) const CONTROLLER_MANAGER: &str = "kube-controller-manager";
pub(crate) const ETCD: &str = "etcd";
/// A socket in the private state folder, so that no other user reaches etcd. etcd wants the
/// `host:port` form.
const ETCD_URL: &str = "unix://etcd:0";
const ETCD_PEER_URL: &str = "unix://etcd-peer:0";
/// Fewer garbage collections save the API server a quarter of its processor time, for about 170 MiB.
const GO_SETTINGS: [(&str, &str); 2] = [("GOGC", "400"), ("GOMEMLIMIT", "4GiB")];
/// A server that ends this soon after its start has probably failed to start.
const SHORT_RUN: Duration = Duration::from_secs(3);
/// How many of those in a row show that another try is of no use.
const MAX_SHORT_RUNS: u32 = 5;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) timeout: Duration,
    pub(crate) node_grace_period: Duration,
    /// Each as `NAME=true` or `NAME=false`.
    pub(crate) feature_gates: Vec<String>,
    /// The API versions to serve besides the default ones.
    pub(crate) apis: Vec<String>,
}

pub(crate) struct ControlPlane {
    // Dropped first: the processes end before their addresses are released.
    running: Mutex<Vec<Server>>,
    network: Network,
    folder: Folder,
    binaries: PathBuf,
    settings: Settings,
}

struct Server {
    name: &'static str,
    command: Command,
    process: Process,
    started: Instant,
    short_runs: u32,
}

impl ControlPlane {
    /// Starts a new cluster, or the one whose state the folder keeps.
    pub(crate) async fn start(folder: &Folder, settings: Settings) -> Result<Self> {
        let binaries = binaries::fetch_binaries().await?;
        let network = match folder.kept_slot()? {
            Some(slot) => Network::reclaim(slot).await.ok_or_else(|| {
                let path = folder.path().display();
                Error::Invalid(format!(
                    "the stopped cluster in {path} cannot resume, as its port is in use"
                ))
            })?,
            None => {
                let network = Network::claim_any()?;
                folder.clear_state()?;
                credentials::issue(folder, network.api_server())?;
                network
            }
        };
        if !folder.kubeconfig().exists() {
            fs::copy(folder.state("admin.kubeconfig"), folder.kubeconfig())
                .cannot("write", folder.kubeconfig())?;
        }
        folder::link(&binaries.join("kubectl"), &folder.bin("kubectl"))?;
        let policy = include_str!("audit-policy.yaml");
        folder::write_private(&folder.state("audit-policy.yaml"), policy)?;

        let plane = Self {
            running: Mutex::default(),
            network,
            folder: folder.clone(),
            binaries,
            settings,
        };
        plane.start_etcd().await?;
        let client = credentials::client(folder, "admin").await?;
        plane.start_api_server(&client).await?;
        plane.start_controllers()?;
        Ok(plane)
    }

    pub(crate) fn network(&self) -> &Network {
        &self.network
    }

    /// Fails if one of the servers has ended by itself.
    pub(crate) fn check(&self) -> Result {
        for server in self.running.lock().iter_mut() {
            server.process.check(&self.folder.log(server.name))?;
        }
        Ok(())
    }

    /// Starts again each server that has ended, unless it keeps ending right after its start.
    pub(crate) fn restart_ended(&self) -> Result {
        for server in self.running.lock().iter_mut() {
            let log = self.folder.log(server.name);
            let Err(error) = server.process.check(&log) else {
                continue;
            };
            server.short_runs = if server.started.elapsed() < SHORT_RUN {
                server.short_runs + 1
            } else {
                0
            };
            if server.short_runs == MAX_SHORT_RUNS {
                return Err(error);
            }
            tracing::warn!("{error}");
            server.process = self.launch(server.name, &mut server.command)?;
            server.started = Instant::now();
        }
        Ok(())
    }

    /// Polls until the server `name` does `what`, and gives up as soon as any server ends.
    pub(crate) async fn wait_for<F: Future<Output = Result<(), String>>>(
        &self,
        name: &str,
        what: &str,
        mut look: impl FnMut() -> F,
    ) -> Result {
        let log = self.folder.log(name);
        let what = format!("{name} to {what} (read {})", log.display());
        poll(&what, self.settings.timeout, || {
            let alive = self.check();
            let seen = look();
            async move {
                if alive.is_err() {
                    Ok(alive)
                } else {
                    seen.await.map(Ok)
                }
            }
        })
        .await?
    }

    /// Kills the server `name`.
    pub(crate) fn stop(&self, name: &str) {
        self.running.lock().retain(|server| server.name != name);
    }

    pub(crate) async fn start_api_server(&self, client: &Client) -> Result {
        let address = self.network.api_server();
        let mut args = vec![
            format!("--etcd-servers={ETCD_URL}"),
            format!("--bind-address={}", address.ip()),
            format!("--advertise-address={}", address.ip()),
            format!("--secure-port={}", address.port()),
            format!(
                "--service-cluster-ip-range={}",
                self.network.service_range()
            ),
            format!("--audit-log-path={}", self.folder.audit_log().display()),
        ];
        args.extend(
            [
                "--audit-policy-file=audit-policy.yaml",
                // In megabytes. The log is never rotated, since tests count its lines.
                "--audit-log-maxsize=1000000",
                "--tls-cert-file=server.crt",
                "--tls-private-key-file=server.key",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-account-key-file=accounts.pub",
                "--service-account-signing-key-file=accounts.key",
                // Endpoints cannot hold a loopback address.
                "--endpoint-reconciler-type=none",
                "--kubelet-preferred-address-types=InternalIP",
                "--kubelet-client-certificate=server.crt",
                "--kubelet-client-key=server.key",
                "--allow-privileged=true",
            ]
            .map(String::from),
        );
        args.extend(self.feature_gates());
        let apis = self.settings.apis.iter();
        args.extend(apis.map(|api| format!("--runtime-config={api}=true")));
        self.spawn(API_SERVER, &args)?;
        self.wait_for(API_SERVER, "be ready", || async {
            let request = kube::core::Request::new("")
                .get("readyz", &Default::default())
                .map_err(|error| error.to_string())?;
            client
                .request_text(request)
                .await
                .map(drop)
                .map_err(|error| describe(&error))
        })
        .await
    }

    pub(crate) async fn start_etcd(&self) -> Result {
        let socket = self.socket(ETCD_URL);
        let args = [
            format!("--data-dir={}", self.folder.state("etcd").display()),
            format!("--listen-client-urls={ETCD_URL}"),
            format!("--advertise-client-urls={ETCD_URL}"),
            format!("--listen-peer-urls={ETCD_PEER_URL}"),
            format!("--initial-advertise-peer-urls={ETCD_PEER_URL}"),
            format!("--initial-cluster=default={ETCD_PEER_URL}"),
            "--unsafe-no-fsync".into(),
            "--logger=zap".into(),
        ];
        self.spawn(ETCD, &args)?;
        self.wait_for(ETCD, "listen", || async {
            socket
                .exists()
                .then_some(())
                .ok_or_else(|| "no socket".into())
        })
        .await
    }

    pub(crate) fn start_controllers(&self) -> Result {
        let common = |name: &str| {
            let kubeconfig = self.folder.state(&format!("{name}.kubeconfig"));
            let mut args = vec![format!("--kubeconfig={}", kubeconfig.display())];
            // Without an election they outlast an outage of the API server.
            let rest = [
                "--leader-elect=false",
                "--secure-port=0",
                "--kube-api-qps=500",
                "--kube-api-burst=1000",
            ];
            args.extend(rest.map(String::from));
            args.extend(self.feature_gates());
            args
        };
        self.spawn("kube-scheduler", &common("kube-scheduler"))?;

        let mut args = common(CONTROLLER_MANAGER);
        args.extend([
            "--controllers=*,-endpoints-controller,-endpointslice-controller".into(),
            "--root-ca-file=ca.crt".into(),
            "--service-account-private-key-file=accounts.key".into(),
            // It would create this folder, and again while the cluster's is being deleted.
            "--flex-volume-plugin-dir=/dev/null/none".into(),
            format!(
                "--node-monitor-grace-period={}ms",
                self.settings.node_grace_period.as_millis()
            ),
        ]);
        self.spawn(CONTROLLER_MANAGER, &args)
    }

    fn feature_gates(&self) -> impl Iterator<Item = String> {
        let gates = self.settings.feature_gates.iter();
        gates.map(|gate| format!("--feature-gates={gate}"))
    }

    /// Starts a server, unless it is running.
    fn spawn(&self, name: &'static str, args: &[String]) -> Result {
        let mut running = self.running.lock();
        running.retain_mut(|server| {
            server.name != name || server.process.check(&self.folder.log(name)).is_ok()
        });
        if running.iter().all(|server| server.name != name) {
            let mut command = Command::new(self.binaries.join(name));
            // A proxy setting would send webhook calls off the machine, and ETCD_* would change
            // etcd.
            command
                .args(args)
                .env_clear()
                .envs(GO_SETTINGS)
                .current_dir(self.folder.state(""));
            let process = self.launch(name, &mut command)?;
            running.push(Server {
                name,
                command,
                process,
                started: Instant::now(),
                short_runs: 0,
            });
        }
        Ok(())
    }

    fn launch(&self, name: &str, command: &mut Command) -> Result<Process> {
        if name == ETCD {
            // An etcd that was killed leaves its sockets, and the next could not listen on them.
            folder::remove(&self.socket(ETCD_URL))?;
            folder::remove(&self.socket(ETCD_PEER_URL))?;
        }
        Process::spawn_logged(command, &self.folder.log(name))
    }

    fn socket(&self, url: &str) -> PathBuf {
        self.folder.state(url.trim_start_matches("unix://"))
    }
}
