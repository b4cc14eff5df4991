//! The probes and metrics of a process, over HTTP.

use std::fmt::Write;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::future::{OptionFuture, join_all};
use tokio::net::TcpListener;

use super::namespaces::NamespaceReport;
use super::secure_metrics::SecureMetrics;
use crate::controller::{Lifecycle, SharedDependencies};

pub(super) const PORT: u16 = 8081;
pub(super) const LIVE: &str = "/healthz";
pub(super) const READY: &str = "/readyz";
/// As [`READY`], but a watch that is down does not count: a webhook serves better from a stale
/// cache than not at all.
pub(super) const SERVING: &str = "/readyz/serving";
pub(super) const METRICS: &str = "/metrics";

pub(super) const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) struct Probes {
    pub(super) shared: Arc<SharedDependencies>,
    pub(super) runnables: Vec<Lifecycle>,
    /// Those of them that serve. A controller may be waiting for this very pod to convert its
    /// objects.
    pub(super) daemons: Vec<Lifecycle>,
    pub(super) namespaces: NamespaceReport,
    pub(super) lease: Option<String>,
}

type ProbesState = State<Arc<Probes>>;

/// The sockets on which probes and metrics are served.
pub(super) struct Listeners {
    pub(super) address: SocketAddr,
    pub(super) sockets: Vec<TcpListener>,
}

impl Listeners {
    pub(super) async fn bind(address: SocketAddr) -> io::Result<Self> {
        let main = TcpListener::bind(address).await?;
        let address = main.local_addr()?;
        let mut sockets = vec![main];
        if let Some(loopback) = for_port_forward(address) {
            match TcpListener::bind(loopback).await {
                Ok(socket) => sockets.push(socket),
                // A pod on the host's network shares its loopback with other programs.
                Err(error) => {
                    tracing::warn!(%loopback, %error, "cannot listen for `kubectl port-forward`")
                }
            }
        }
        Ok(Self { address, sockets })
    }

    pub(super) async fn serve(self, probes: Probes, secure_metrics: Option<SecureMetrics>) {
        let probes = Arc::new(probes);
        let routes = routes(probes.clone());
        let servers = self
            .sockets
            .into_iter()
            .map(|socket| axum::serve(socket, routes.clone()).into_future());
        let secure = secure_metrics.map(|metrics| metrics.serve(probes));
        tokio::join!(join_all(servers), OptionFuture::from(secure));
    }
}

/// `kubectl port-forward` connects to loopback in the pod's network namespace. A pod whose own
/// address is of loopback, as on the local cluster, has no such namespace, and would take the port
/// from the other pods.
fn for_port_forward(address: SocketAddr) -> Option<SocketAddr> {
    let ip = address.ip().to_canonical();
    (!ip.is_loopback() && !ip.is_unspecified())
        .then(|| (Ipv4Addr::LOCALHOST, address.port()).into())
}

fn routes(probes: Arc<Probes>) -> Router {
    Router::new()
        .route(LIVE, get(async || "ok\n"))
        .route(
            READY,
            get(async |State(probes): ProbesState| probes.readiness(true)),
        )
        .route(
            SERVING,
            get(async |State(probes): ProbesState| probes.readiness(false)),
        )
        .route(METRICS, get(open_metrics))
        .with_state(probes)
}

async fn open_metrics(State(probes): ProbesState) -> Response {
    if probes.shared.client.install.secure_metrics {
        let reason = "metrics are served over TLS on the next port, and need a token\n";
        return (StatusCode::NOT_FOUND, reason).into_response();
    }
    match probes.metrics() {
        Ok(text) => ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

impl Probes {
    pub(super) fn metrics(&self) -> Result<String, std::fmt::Error> {
        let SharedDependencies {
            client, metrics, ..
        } = &*self.shared;
        if let Some(lease) = self.lease.clone() {
            let leading = metrics.leading.get_or_create(&[("name", lease)]);
            leading.set(client.fence.is_leading().into());
        }
        let caches = client.caches.all();
        let down = caches
            .iter()
            .filter(|cache| cache.health.borrow().problem.is_some());
        metrics.watches_down.set(down.count() as i64);
        self.namespaces.measure(metrics);
        metrics.encode()
    }

    fn readiness(&self, watches_count: bool) -> (StatusCode, String) {
        let mut ready = true;
        let mut text = String::new();
        for cache in self.shared.client.caches.all() {
            let health = cache.health.borrow().clone();
            ready &= health.problem.is_none() || !watches_count;
            let _ = match (health.problem, health.synced) {
                (Some(problem), _) => {
                    writeln!(text, "[-] watch of {} is down: {problem}", cache.describe())
                }
                (None, false) => writeln!(text, "[-] watch of {} is listing", cache.describe()),
                (None, true) if health.absent => {
                    writeln!(text, "[+] {} is not installed", cache.describe())
                }
                (None, true) => writeln!(text, "[+] watch of {} ok", cache.describe()),
            };
        }
        ready &= self.namespaces.describe(&mut text) || !watches_count;
        let runnables = if watches_count || self.daemons.is_empty() {
            &self.runnables
        } else {
            &self.daemons
        };
        let problem = if runnables
            .iter()
            .any(|lifecycle| lifecycle.token().is_cancelled())
        {
            "stopping"
        } else if !runnables.iter().all(Lifecycle::is_ready) {
            "starting"
        } else if !ready {
            "a watch is down"
        } else {
            return (StatusCode::OK, text + "ok\n");
        };
        (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("{text}{problem}\n"),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_with_a_network_of_its_own_also_listens_on_its_loopback() {
        for (address, expected) in [
            ("192.0.2.7:8081", Some("127.0.0.1:8081")),
            ("[2001:db8::7]:9090", Some("127.0.0.1:9090")),
            ("127.9.65.1:8081", None),
            ("0.0.0.0:8081", None),
            ("[::]:8081", None),
        ] {
            let expected = expected.map(|address| address.parse().unwrap());
            assert_eq!(
                for_port_forward(address.parse().unwrap()),
                expected,
                "{address}"
            );
        }
    }
}
