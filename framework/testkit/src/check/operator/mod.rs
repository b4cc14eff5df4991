//! The operator under test: how it is installed, its sample, and whether it is running.

mod install;
mod sample;

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    time::{Duration, SystemTime},
};

use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::ListParams};
use parking_lot::Mutex;
use serde_json::json;

pub(super) use self::sample::Sample;
use crate::{
    ApiFault, Cluster, Proxy, Write,
    error::{Error, Result},
    process,
};

/// On the operator's pod. Its value is the check's name.
pub(super) const LABEL: &str = "check.seaworthy.dev/operator";
const KILLED: i64 = 137;
/// A candidate for leadership reads the Lease more often than this.
const ELECTION_POLL: Duration = Duration::from_secs(6);
const MAX_EXITS_AT_START: i64 = 3;

pub(super) struct Operator<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) proxy: Proxy,
    pub(super) sample: Sample,
    /// The check's own, which its trials' names start with.
    pub(super) name: String,
    /// In the audit log.
    pub(super) user: String,
    /// How many trials hold its requests back just now.
    pub(super) stalls: AtomicUsize,
    /// Whether it has written outside the trials' namespaces, so that they cannot run side by side.
    pub(super) has_strayed: AtomicBool,
    namespace: String,
    /// What it writes with no resource to manage.
    own_objects: BTreeSet<[String; 3]>,
    life: Mutex<Life>,
}

/// What the proxy's log says of the present process.
#[derive(Default)]
struct Life {
    read_up_to: usize,
    has_listed: bool,
    has_lease: bool,
    last_lease_read: Option<SystemTime>,
}

/// A time that the operator ended without being killed.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Exit {
    restarts: i64,
    pub(super) description: String,
}

impl Operator<'_> {
    /// Whether it has looked at its resources since it started, and nothing holds it back.
    pub(super) fn is_working(&self) -> bool {
        self.has_started() && self.stalls.load(Ordering::Relaxed) == 0
    }

    pub(super) fn is_own(&self, write: &Write) -> bool {
        self.own_objects.contains(&object_of(write))
    }

    /// Whether it lists its resources in a way that lets any API server answer from its cache.
    pub(super) fn accepts_stale_lists(&self) -> bool {
        self.proxy.read_log(|log| {
            let mut of_kind = log
                .iter()
                .filter(|request| request.resource == self.sample.plural);
            of_kind.any(|request| request.accepts_stale_list())
        })
    }

    pub(super) async fn restart(&self) -> Result {
        for pod in self.pods().await? {
            self.cluster
                .restart_processes(&self.namespace, &pod.name_any())
                .await;
        }
        // The next process cannot have listed yet, or else its watch comes later.
        let read_up_to = self.proxy.read_log(<[_]>::len);
        *self.life.lock() = Life {
            read_up_to,
            ..Life::default()
        };
        Ok(())
    }

    /// Waits until it has started, and returns its last exit.
    pub(super) async fn wait_started(&self) -> Result<Option<Exit>> {
        let what = format!("the operator to list or watch {}", self.sample.plural);
        let first = self.last_exit().await?.map_or(0, |exit| exit.restarts);
        let look = async || {
            let pods = self.pods().await.map_err(|error| error.to_string())?;
            let exit = pods.iter().find_map(|pod| self.exit_of(pod));
            let is_running = |pod: &Pod| {
                json!(pod.status)["containerStatuses"]
                    .as_array()
                    .is_some_and(|containers| {
                        containers
                            .iter()
                            .all(|container| container["state"]["running"].is_object())
                    })
            };
            match exit {
                _ if self.has_started() && pods.iter().any(is_running) => Ok(Ok(exit)),
                Some(exit) if exit.restarts >= first + MAX_EXITS_AT_START => Ok(Err(
                    Error::Invalid(format!("the operator does not start: {}", exit.description)),
                )),
                _ => Err("no such request".into()),
            }
        };
        self.cluster.wait_until(&what, look).await?
    }

    pub(super) async fn last_exit(&self) -> Result<Option<Exit>> {
        Ok(self.pods().await?.iter().find_map(|pod| self.exit_of(pod)))
    }

    /// The end of its log, indented.
    pub(super) async fn log(&self) -> Result<String> {
        Ok(self
            .pods()
            .await?
            .iter()
            .map(|pod| self.log_of(pod))
            .collect())
    }

    fn has_started(&self) -> bool {
        let mut life = self.life.lock();
        self.proxy.read_log(|log| {
            for request in &log[life.read_up_to..] {
                match (request.fault, request.verb, &*request.resource) {
                    (Some(ApiFault::Crash), ..) => *life = Life::default(),
                    (_, "get", "leases") => life.last_lease_read = Some(request.received),
                    (_, "create" | "update" | "patch", "leases") => life.has_lease = true,
                    (_, "list" | "watch", resource) if resource == self.sample.plural => {
                        life.has_listed = true
                    }
                    _ => {}
                }
            }
            life.read_up_to = log.len();
        });
        let is_recent = |time: SystemTime| time.elapsed().unwrap_or_default() < ELECTION_POLL;
        life.has_listed && (life.has_lease || !life.last_lease_read.is_some_and(is_recent))
    }

    async fn pods(&self) -> Result<Vec<Pod>> {
        let params = ListParams::default().labels(&format!("{LABEL}={}", self.name));
        Ok(self.cluster.api(&self.namespace).list(&params).await?.items)
    }

    fn exit_of(&self, pod: &Pod) -> Option<Exit> {
        let status = json!(pod.status);
        status["containerStatuses"]
            .as_array()?
            .iter()
            .find_map(|container| {
                let ended = &container["lastState"]["terminated"];
                let code = ended["exitCode"].as_i64().filter(|code| *code != KILLED)?;
                let is_back = container["state"]["running"].is_object();
                Some(Exit {
                    restarts: container["restartCount"].as_i64()? + i64::from(!is_back),
                    description: format!(
                        "it exits with {code}. Its log ends:\n{}",
                        self.log_of(pod)
                    ),
                })
            })
    }

    fn log_of(&self, pod: &Pod) -> String {
        let folder = self
            .cluster
            .folder
            .pod_logs(&self.namespace, &pod.name_any());
        crate::folder::entries(folder)
            .map(|log| process::tail(&log))
            .collect()
    }
}

impl Exit {
    pub(super) fn is_after(&self, earlier: Option<&Self>) -> bool {
        earlier.is_none_or(|earlier| self.restarts > earlier.restarts)
    }
}

fn object_of(write: &Write) -> [String; 3] {
    [&write.resource, &write.namespace, &write.name].map(String::clone)
}
