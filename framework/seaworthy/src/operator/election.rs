//! Leader election on a Lease, in the form that client-go writes it.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use kube::api::PostParams;
use tokio::time::{Instant, sleep, timeout};

use super::term::Term;
use crate::Error;

/// How long the others wait, from the last renewal that they have seen.
const LEASE: Duration = Duration::from_secs(15);
/// How long a leader acts, from the moment at which it sent its last renewal. The rest of [`LEASE`] is for the
/// requests that are then on their way.
const TERM: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(2);
/// How often a candidate looks, and so how soon it follows a leader that resigns.
const LOOK: Duration = Duration::from_millis(500);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Debug)]
pub(super) struct Election {
    api: Api<Lease>,
    name: String,
    identity: String,
    term: Term,
    /// Outside a pod, the operator's namespace need not exist.
    optional: bool,
}

impl Election {
    pub(super) fn new(client: kube::Client, namespace: &str, name: String, term: &Term) -> Self {
        // A container that has restarted has its pod's name again, and so need not wait for its own Lease.
        let pod = std::env::var("POD_NAME").ok().filter(|name| !name.is_empty());
        let (api, optional) = (Api::namespaced(client, namespace), pod.is_none());
        let identity = pod.unwrap_or_else(|| {
            format!("process-{}-{:x}", std::process::id(), Timestamp::now().as_nanosecond())
        });
        Self { api, name, identity, term: term.clone(), optional }
    }

    /// Campaigns, and then leads until another replica has taken over.
    ///
    /// If the term runs out, as in an outage, the process stops acting but keeps its caches. It goes on as soon as it
    /// finds that nobody else has led meanwhile.
    pub(super) async fn run(&self) -> Error {
        if !self.campaign().await {
            return std::future::pending().await;
        }
        let mut failing = false;
        loop {
            sleep(if failing { LOOK } else { RENEWAL }).await;
            match self.renew().await {
                Ok(true) => failing = false,
                Ok(false) => break,
                Err(_) if failing => {}
                Err(error) => {
                    tracing::warn!(lease = self.name, %error, "cannot renew the Lease; retrying");
                    failing = true;
                }
            }
        }
        self.term.extend_to(Instant::now());
        Error::Run {
            step: format!("keep the Lease {}", self.name),
            problem: "another replica has taken over".to_owned(),
        }
    }

    /// Lets another replica lead at once. Nothing of this process writes afterwards.
    pub(super) async fn resign(&self) {
        if !self.term.has_an_end() {
            return;
        }
        self.term.extend_to(Instant::now());
        let release = async || {
            let mut lease = self.api.get(&self.name).await?;
            if let Some(spec) = lease.spec.as_mut().filter(|spec| self.holds(spec)) {
                spec.holder_identity = None;
                self.api.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            Ok::<_, kube::Error>(())
        };
        // A renewal that was on its way can make the first try conflict. If both fail, the Lease runs out.
        let twice = async { if release().await.is_ok() { Ok(()) } else { release().await } };
        if !matches!(timeout(REQUEST_TIMEOUT, twice).await, Ok(Ok(()))) {
            tracing::warn!(lease = self.name, "could not give up the Lease");
        }
    }

    /// Returns whether it has won a Lease, or else leads without one.
    async fn campaign(&self) -> bool {
        // Clocks differ between machines, so a Lease's age counts from when it was seen to change.
        let (mut seen, mut since, mut last_note) = (None, Instant::now(), String::new());
        loop {
            let attempt = async {
                let lease = self.api.get_opt(&self.name).await?;
                let spec = lease.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
                if seen.replace(spec.clone()).as_ref() != Some(&spec) {
                    since = Instant::now();
                }
                let length = spec
                    .lease_duration_seconds
                    .map_or(LEASE, |it| Duration::from_secs(it.max(0).unsigned_abs().into()));
                match spec.holder_identity.filter(|holder| !holder.is_empty() && *holder != self.identity) {
                    Some(holder) if since.elapsed() < length => Ok::<_, kube::Error>(Some(holder)),
                    _ => self.take(lease).await.map(|()| None),
                }
            };
            let note = match timeout(REQUEST_TIMEOUT, attempt).await {
                Ok(Ok(None)) => {
                    tracing::info!(lease = self.name, "leading");
                    return true;
                }
                Ok(Err(kube::Error::Api(status))) if status.code == 404 && self.optional => {
                    tracing::warn!(
                        "leading without an election, since the operator's namespace does not exist"
                    );
                    self.term.begin_without_end();
                    return false;
                }
                Ok(Ok(Some(holder))) => format!("{holder} holds it"),
                Ok(Err(error)) => crate::error::cause(&error),
                Err(_) => "the API server does not answer".to_owned(),
            };
            if note != last_note {
                tracing::info!(lease = self.name, why = note, "waiting for the Lease");
                last_note = note;
            }
            sleep(LOOK).await;
        }
    }

    /// Returns whether the Lease is still ours.
    async fn renew(&self) -> kube::Result<bool> {
        let attempt = async {
            match self.api.get_opt(&self.name).await? {
                Some(lease) if !lease.spec.as_ref().is_some_and(|spec| self.holds(spec)) => Ok(false),
                None if !self.term.is_on() => Ok(false),
                lease => self.take(lease).await.map(|()| true),
            }
        };
        timeout(REQUEST_TIMEOUT, attempt).await.unwrap_or_else(|late| Err(kube::Error::Service(late.into())))
    }

    /// Writes the Lease as ours, unless it has changed since it was read as `stored`.
    async fn take(&self, stored: Option<Lease>) -> kube::Result<()> {
        let (sent, now, exists) = (Instant::now(), Some(MicroTime(Timestamp::now())), stored.is_some());
        let mut lease = stored.unwrap_or_default();
        lease.metadata.name = Some(self.name.clone());
        let spec = lease.spec.get_or_insert_default();
        if !self.holds(spec) {
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
            (spec.holder_identity, spec.acquire_time) = (Some(self.identity.clone()), now.clone());
        }
        (spec.renew_time, spec.lease_duration_seconds) = (now, Some(LEASE.as_secs() as i32));
        match exists {
            true => self.api.replace(&self.name, &PostParams::default(), &lease).await?,
            false => self.api.create(&PostParams::default(), &lease).await?,
        };
        self.term.extend_to(sent + TERM);
        Ok(())
    }

    fn holds(&self, spec: &LeaseSpec) -> bool {
        spec.holder_identity.as_ref() == Some(&self.identity)
    }
}
