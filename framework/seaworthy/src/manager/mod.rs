//! The manager, as in controller-runtime: it builds what the runnables of a process share, runs
//! them, and stops them.
//!
//! An author declares an [`Operator`], which has one or more [`Process`]es of controllers, tasks
//! and daemons. `cli` gives its binary four commands. `run` puts one process into a [`Manager`],
//! serves its probes and metrics, and holds the leader election. `diff` puts the controllers into a
//! manager whose writes are dry runs, and `testing` into one with no server. `manifests` and `uninstall` need no manager: they work from
//! the declarations, with the rights of whoever types them.
//!
//! It imports every other layer.

mod admin_client;
mod cli;
mod diff;
mod hooks;
mod leader_election;
mod manifests;
mod namespaces;
mod operator;
mod probes;
mod process;
mod running;
mod secure_metrics;
mod shard;
mod storage_migration;
pub mod testing;
mod uninstall;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::cli::Command;
pub use self::operator::Operator;
pub use self::process::Process;
pub use self::running::Running;
use crate::api::{Access, Error};
use crate::cache::{CachedClient, Caches};
use crate::client::{Clients, Discovery, DryRun, EventRecorder, LeaderFence};
use crate::controller::{Cluster, Metrics, SharedDependencies, introduce};

/// The clients, caches and metrics of one process. Dropping it ends its watches.
struct Manager {
    shared: Arc<SharedDependencies>,
    /// Not behind the leader's fence, since the election itself uses it.
    lease_client: kube::Client,
    /// Nothing is recorded in the cluster unless this is run.
    event_sender: BoxFuture<'static, ()>,
    background: DropGuard,
}

#[derive(Clone, Copy)]
enum Writes {
    Real,
    DryRun,
}

impl Manager {
    /// Sends no request yet, and does not lead.
    fn new(operator: &Operator, config: kube::Config, writes: Writes) -> Result<Self, Error> {
        Self::with_clients(operator, writes, |fence, metrics| {
            Clients::new(config, &operator.install, fence, &metrics.requests)
        })
    }

    fn with_clients(
        operator: &Operator,
        writes: Writes,
        connect: impl FnOnce(&LeaderFence, &Metrics) -> Result<Clients, Error>,
    ) -> Result<Self, Error> {
        let install = &operator.install;
        let runnables = operator
            .processes
            .iter()
            .flat_map(|process| &process.runnables);
        introduce(runnables.filter_map(|runnable| runnable.config.as_ref()));

        if install.served.listed().is_some() {
            namespaces::raise_limit_of_open_files();
        }
        let background = CancellationToken::new();
        let fence = LeaderFence::default();
        let metrics = Metrics::new();
        let Clients { guarded, watching } = connect(&fence, &metrics)?;
        let (dry_run, kube) = match writes {
            Writes::Real => (None, guarded),
            Writes::DryRun => {
                let (dry_run, kube) = DryRun::new(guarded);
                (Some(dry_run), kube)
            }
        };
        let (events, event_sender) =
            EventRecorder::new(kube.clone(), &install.name, metrics.events_dropped.clone());
        let client = Arc::new(CachedClient {
            install: install.clone(),
            caches: Caches::new(watching.clone(), install, background.clone()),
            discovery: Discovery::new(kube.clone()),
            kube,
            events,
            writes_avoided: metrics.writes_avoided.clone(),
            fence,
            dry_run,
        });
        let pods = operator
            .processes
            .iter()
            .map(|process| (process.name.clone(), process.pod_spec(install)))
            .collect();
        Ok(Self {
            shared: Arc::new(SharedDependencies {
                client,
                metrics,
                pods,
            }),
            lease_client: watching,
            event_sender: event_sender.boxed(),
            background: background.drop_guard(),
        })
    }

    /// Opens the caches that a runnable has declared.
    fn cluster(&self, declared: &[Access]) -> Cluster {
        Cluster::open(&self.shared, declared)
    }

    /// Starts the watches. Call it once every runnable has its caches.
    fn start_caches(&self) {
        self.shared.client.caches.start();
    }
}
