//! The probes and metrics of a process, over HTTP.

use std::fmt::Write;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::routing::get;

use super::Lifecycle;
use crate::cluster::Hub;

pub(super) const PORT: u16 = 8081;
pub(super) const LIVE: &str = "/healthz";
pub(super) const READY: &str = "/readyz";
/// As [`READY`], but a watch that is down does not count: a webhook serves better from a stale cache than not at all.
pub(crate) const SERVING: &str = "/readyz/serving";

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) struct Probes {
    pub(super) hub: Arc<Hub>,
    pub(super) parts: Vec<Lifecycle>,
    /// Those of them that serve. A controller may be waiting for this very pod to convert its objects.
    pub(super) daemons: Vec<Lifecycle>,
    pub(super) lease: Option<String>,
}

type Shared = State<Arc<Probes>>;

pub(super) fn routes(probes: Probes) -> Router {
    Router::new()
        .route(LIVE, get(async || "ok\n"))
        .route(READY, get(async |State(probes): Shared| probes.readiness(true)))
        .route(SERVING, get(async |State(probes): Shared| probes.readiness(false)))
        .route(
            "/metrics",
            get(async |State(probes): Shared| {
                if let Some(lease) = probes.lease.clone() {
                    probes
                        .hub
                        .metrics
                        .leading
                        .get_or_create(&[("name", lease)])
                        .set(probes.hub.term.is_on().into());
                }
                let caches = probes.hub.caches.all();
                let down = caches.iter().filter(|cache| cache.health.borrow().problem.is_some()).count();
                probes.hub.metrics.watches_down.set(down as i64);
                let text = probes.hub.metrics.encode().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
                ([(header::CONTENT_TYPE, OPEN_METRICS)], text)
            }),
        )
        .with_state(Arc::new(probes))
}

impl Probes {
    fn readiness(&self, watches_count: bool) -> (StatusCode, String) {
        let (mut ready, mut text) = (true, String::new());
        for cache in self.hub.caches.all() {
            let health = cache.health.borrow().clone();
            ready &= health.problem.is_none() || !watches_count;
            let _ = match (health.problem, health.synced) {
                (Some(problem), _) => writeln!(text, "[-] watch of {} is down: {problem}", cache.describe()),
                (None, false) => writeln!(text, "[-] watch of {} is listing", cache.describe()),
                (None, true) if health.absent => writeln!(text, "[+] {} is not installed", cache.describe()),
                (None, true) => writeln!(text, "[+] watch of {} ok", cache.describe()),
            };
        }
        let parts = if watches_count || self.daemons.is_empty() { &self.parts } else { &self.daemons };
        let (ready, verdict) = match parts {
            parts if parts.iter().any(|part| part.token().is_cancelled()) => (false, "stopping"),
            parts if !parts.iter().all(Lifecycle::is_ready) => (false, "starting"),
            _ => (ready, if ready { "ok" } else { "a watch is down" }),
        };
        (if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, format!("{text}{verdict}\n"))
    }
}
