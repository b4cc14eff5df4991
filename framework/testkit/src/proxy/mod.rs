//! A proxy between an operator and the API server, which records requests and stages faults.
//!
//! A hosted pod's kubeconfig points at the proxy, with the pod's name in the path. Each request is
//! parsed (`request`), logged, and matched against the injected rules, oldest first. The server
//! (`server`) then forwards it with its sender's own credentials, or does what the fault says. Open
//! watches are checked against new rules too.

mod request;
mod server;

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::request::{Request, Requests};
use self::server::POD_PREFIX;
use crate::{
    admin::wait::poll,
    error::{Error, Result, with_causes},
    folder::Folder,
    kubelet::Kubelet,
};

/// What happens to a request in place of an ordinary reply.
///
/// All but the first two also hit the watches that are already open, unless some requests are to be
/// spared by [`skip`](Requests::skip) or [`every`](Requests::every): `Stall` holds their events
/// back, and the others end them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ApiFault {
    /// It is carried out, and its sender gets SIGKILL in place of the reply. The container restarts
    /// at once.
    Crash,
    /// It is carried out, and the connection is closed in place of the reply.
    LoseReply,
    /// It waits until the fault ends. For watches that is a stale cache; for all requests, a
    /// partition.
    Stall,
    /// It is not carried out, and the connection is closed.
    Disconnect,
    /// 409.
    Conflict,
    /// 410: a watch's resource version is too old, so its client has to list again.
    Expire,
    /// 429, with `Retry-After: 1`.
    Throttle,
    /// 500.
    ServerError,
    /// 503.
    Unavailable,
    /// 504. A write is carried out all the same, and a watch is accepted and then ended with an
    ///      event.
    Timeout,
}

/// The route of one ServiceAccount's pods to the API server.
/// [`Cluster::proxy`](crate::Cluster::proxy) makes it.
///
/// It has no credentials: each request keeps its sender's, so RBAC and the audit log work as
/// without it.
///
/// ```no_run
/// # use seaworthy_testkit::{ApiFault, Cluster, Requests};
/// # async fn test(cluster: Cluster, manifest: &str) -> seaworthy_testkit::Result {
/// let proxy = cluster.proxy("webapp").await?;
/// let crash = proxy.inject(Requests::writes().of("deployments").times(1), ApiFault::Crash);
/// cluster.apply(manifest).await?;
/// crash.wait_hit().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Proxy {
    address: SocketAddr,
    traffic: Arc<Traffic>,
    timeout: Duration,
}

/// A fault that is in force until this value is dropped.
#[must_use = "the fault ends when this is dropped"]
pub struct Injected {
    proxy: Proxy,
    id: u64,
}

#[derive(Default)]
struct Traffic {
    state: watch::Sender<FaultRules>,
    log: Mutex<Vec<Request>>,
    /// A resource, and the version at which to answer its next list.
    rewind: Mutex<Option<(String, String)>>,
}

#[derive(Default)]
struct FaultRules {
    /// The oldest comes first, and a request gets the first that hits it.
    rules: BTreeMap<u64, Rule>,
    next_id: u64,
    /// The pods that are about to be killed, and get nothing more through.
    crashing: HashSet<String>,
}

struct Rule {
    requests: Requests,
    fault: ApiFault,
    seen: usize,
    first_hit: Option<Request>,
}

impl Proxy {
    /// Stages `fault` for `requests`. Where several faults would hit a request, the oldest does.
    pub fn inject(&self, requests: Requests, fault: ApiFault) -> Injected {
        let rule = Rule {
            requests,
            fault,
            seen: 0,
            first_hit: None,
        };
        let mut id = 0;
        self.traffic.state.send_modify(|state| {
            id = state.next_id;
            state.next_id += 1;
            state.rules.insert(id, rule);
        });
        Injected {
            proxy: self.clone(),
            id,
        }
    }

    /// Every request so far, oldest first. Later calls only add to the list.
    pub fn requests(&self) -> Vec<Request> {
        self.read_log(<[Request]>::to_vec)
    }

    /// Points a client configuration at the proxy, for an operator that runs in the test's own
    /// process.
    ///
    /// There is no pod to kill then, so [`ApiFault::Crash`] only loses the reply.
    pub fn route(&self, mut config: kube::Config) -> kube::Config {
        config.cluster_url = format!("https://{}", self.address)
            .parse()
            .expect("an address makes a URL");
        config
    }

    pub(crate) fn start(
        folder: &Folder,
        kubelet: &Kubelet,
        api_server: SocketAddr,
        timeout: Duration,
    ) -> Result<Self> {
        let traffic = Arc::<Traffic>::default();
        let address =
            server::start(folder, kubelet, api_server, traffic.clone()).map_err(|error| {
                Error::Invalid(format!("cannot start a proxy: {}", with_causes(&*error)))
            })?;
        Ok(Self {
            address,
            traffic,
            timeout,
        })
    }

    /// The server's address for a pod's kubeconfig, by which the proxy tells who asks.
    pub(crate) fn url_for(&self, namespace: &str, pod: &str) -> String {
        format!("https://{}{POD_PREFIX}{namespace}/{pod}", self.address)
    }

    /// Answers the next list of `resource` that allows it as an API server would whose cache is
    /// still at `version`.
    pub(crate) fn rewind_next_list(&self, resource: &str, version: &str) {
        *self.traffic.rewind.lock() = Some((resource.into(), version.into()));
    }

    pub(crate) fn read_log<T>(&self, read: impl FnOnce(&[Request]) -> T) -> T {
        read(&self.traffic.log.lock())
    }
}

impl Injected {
    /// The first request that the fault has hit, if any. A watch that was already open does not
    /// count.
    pub fn hit(&self) -> Option<Request> {
        let state = self.proxy.traffic.state.borrow();
        state.rules.get(&self.id)?.first_hit.clone()
    }

    /// Waits until the fault has [`hit`](Self::hit) a request, and returns that.
    pub async fn wait_hit(&self) -> Result<Request> {
        let last = |log: &[Request]| log.last().map_or("no request".into(), Request::to_string);
        let look = || async { self.hit().ok_or_else(|| self.proxy.read_log(last)) };
        poll("a request that the fault hits", self.proxy.timeout, look).await
    }
}

impl Drop for Injected {
    fn drop(&mut self) {
        self.proxy.traffic.state.send_modify(|state| {
            state.rules.remove(&self.id);
        });
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy")
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Injected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Injected")
            .field("hit", &self.hit())
            .finish_non_exhaustive()
    }
}

impl FaultRules {
    /// Counts `request`, and notes on it the fault that hits it. Returns the number of that fault's
    /// rule.
    fn apply(&mut self, request: &mut Request) -> Option<u64> {
        for (&id, rule) in &mut self.rules {
            if !rule.requests.include(request) {
                continue;
            }
            rule.seen += 1;
            if rule.requests.hits_number(rule.seen) {
                let fault = rule.fault;
                rule.first_hit.get_or_insert_with(|| Request {
                    fault: Some(fault),
                    ..request.clone()
                });
                request.fault = Some(fault);
                if fault == ApiFault::Crash && !request.pod.is_empty() {
                    self.crashing.insert(request.pod.clone());
                }
                return Some(id);
            }
        }
        None
    }

    /// The faults for an open `watch`, of the rules from number `first` on.
    fn faults_of_open(&self, watch: &Request, first: u64) -> impl Iterator<Item = ApiFault> {
        let rules = self.rules.range(first..).map(|(_, rule)| rule);
        rules
            .filter(|rule| rule.requests.hits_number(1) && rule.requests.include(watch))
            .map(|rule| rule.fault)
    }
}
