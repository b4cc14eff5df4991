//! Starts and stops the parts of one process.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use http::header::{HeaderValue, USER_AGENT};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::instrument::WithSubscriber;

use super::health::{self, Probes};
use super::{Install, Lifecycle, Operator};
use crate::cache::{Caches, SILENCE};
use crate::cluster::Hub;
use crate::events::Events;
use crate::metrics::Metrics;
use crate::{Cluster, Error};

/// Less than the 30 seconds after which a kubelet kills the process.
const STOP_TIMEOUT: Duration = Duration::from_secs(25);

/// An operator that runs inside another program, such as a test. Dropping it ends it at once, as a crash would.
#[derive(Debug)]
pub struct Running {
    address: SocketAddr,
    parts: JoinSet<Result<(), Error>>,
    stopping: CancellationToken,
    _background: DropGuard,
}

impl Operator {
    /// Starts the main process on the current runtime, with its probes on a free port of loopback.
    ///
    /// Its [`hooks`](Operator::hooks) are served on loopback too, and their registrations are pointed there
    /// before this returns. That suits an API server on the same machine, such as the test kit's.
    pub async fn start(self, config: kube::Config) -> Result<Running, Error> {
        let (operator, hooks_served) = self.embed_hooks();
        let running = operator.launch("", config, (Ipv4Addr::LOCALHOST, 0).into()).await?;
        hooks_served.await.map(|()| running)
    }

    pub(super) async fn launch(
        mut self,
        process: &str,
        config: kube::Config,
        address: SocketAddr,
    ) -> Result<Running, Error> {
        let pods = self
            .processes
            .iter()
            .map(|process| (process.name.clone(), process.pod_spec(&self.install)))
            .collect();
        let Some(place) = self.processes.iter().position(|candidate| candidate.name == process) else {
            let known: Vec<&str> = self.processes[1..].iter().map(|process| process.name.as_str()).collect();
            let problem = format!("there is no such process; besides the main one there are {known:?}");
            return Err(Error::Run { step: format!("run {process:?}"), problem });
        };
        let process = self.processes.swap_remove(place);
        let listen = |error| Error::run(format!("listen on {address}"), &error);
        let listener = TcpListener::bind(address).await.map_err(listen)?;
        let address = listener.local_addr().map_err(listen)?;

        let (stopping, background) = (CancellationToken::new(), CancellationToken::new());
        let (client, watch_client) = clients(config, &self.install)?;
        let metrics = Metrics::new();
        let (events, sender) =
            Events::new(client.clone(), &self.install.name, metrics.events_dropped.clone());
        let caches = Caches::new(watch_client, &self.install.name, background.clone());
        let hub = Arc::new(Hub { install: self.install, pods, client, caches, events, metrics });

        let (mut parts, mut lives) = (JoinSet::new(), Vec::new());
        for part in process.parts {
            let life = Lifecycle::new(stopping.clone());
            parts.spawn(
                (part.prepare)(Cluster::open(&hub, &part.declared), life.clone()).with_current_subscriber(),
            );
            lives.push(life);
        }
        hub.caches.start();
        let server = axum::serve(listener, health::routes(Probes { hub, parts: lives })).into_future();
        tokio::spawn(background.clone().run_until_cancelled_owned(futures::future::join(server, sender)));
        Ok(Running { address, parts, stopping, _background: background.drop_guard() })
    }
}

impl Running {
    /// Where `/healthz`, `/readyz` and `/metrics` are served.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Lets the passes that are under way finish, and stops.
    pub async fn stop(self) -> Result<(), Error> {
        self.run_until(async {}).await
    }

    /// Runs until `signal` or until a part fails, and then stops.
    pub(super) async fn run_until(mut self, signal: impl Future<Output = ()>) -> Result<(), Error> {
        let ended = |joined: Result<_, tokio::task::JoinError>| {
            joined.unwrap_or_else(|panic| Err(Error::run("go on", &panic)))
        };
        let mut result = tokio::select! {
            Some(joined) = self.parts.join_next() => ended(joined),
            () = signal => Ok(()),
        };
        self.stopping.cancel();
        let deadline = tokio::time::Instant::now() + STOP_TIMEOUT;
        while let Ok(Some(joined)) = tokio::time::timeout_at(deadline, self.parts.join_next()).await {
            result = result.and(ended(joined));
        }
        result
    }
}

/// A client for requests, and one for watches. kube's own retries would hide from the second that it is down.
fn clients(mut config: kube::Config, install: &Install) -> Result<(kube::Client, kube::Client), Error> {
    let agent = HeaderValue::try_from(format!("{}/{}", install.name, install.version))
        .map_err(|error| Error::run("make a user agent of the operator's name and version", &error))?;
    config.headers.push((USER_AGENT, agent));
    let mut for_watches = config.clone();
    for_watches.default_retry = false;
    for_watches.read_timeout = Some(SILENCE);
    for_watches.reset_reader_on_write = true;
    let client = |config| kube::Client::try_from(config).map_err(|error| Error::run("make a client", &error));
    Ok((client(config)?, client(for_watches)?))
}
