//! A webhook with pods of its own.
//!
//! One [`Webhook`] describes it to both sides: the daemon that serves it, here, and the controller
//! that applies its Secret, Service and registration as children, in `provision`.

mod provision;

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::core::Expression;

pub use self::provision::Endpoint;
pub(crate) use self::provision::SECRET_UID;
use super::certs::CertWatcher;
use super::registration::{Registration, WebhookService, rule};
use super::server::{INLINE_BYTES, Limits, Server, listen};
use super::{Admission, Denial, Operation, Request, admission};
use crate::api::{Access, Kind, Object, Scope};
use crate::controller::{Cluster, Daemon, Lifecycle};

/// An admission webhook that a controller installs, and a process of its own serves.
///
/// It fails closed, with a timeout of five seconds. It is never called for `kube-system` or for the
/// operator's own namespace, so that it cannot keep its own pods from starting.
#[derive(Clone, Debug)]
#[must_use]
pub struct Webhook {
    registration: Registration,
    service: WebhookService,
    labels: BTreeMap<String, String>,
    limits: Limits,
}

impl Webhook {
    /// A webhook that may patch objects. It is called again if a later webhook changes one, so a
    /// second call must change nothing.
    ///
    /// `name` is that of the registration, and has three or more parts, such as `pods.example.com`.
    /// `service` is that of the Service, in the operator's namespace.
    pub fn mutating(name: &str, service: &str) -> Self {
        let mut webhook = Self::validating(name, service);
        webhook.registration.mutates = true;
        webhook
    }

    /// A webhook that only allows or denies. The arguments are those of [`Webhook::mutating`].
    pub fn validating(name: &str, service: &str) -> Self {
        let registration = Registration {
            mutates: false,
            name: name.to_owned(),
            path: "/admit".to_owned(),
            rules: Vec::new(),
            namespaces: Vec::new(),
            exempts_system: true,
            timeout_seconds: 5,
        };
        Self {
            registration,
            service: WebhookService::new(service, service),
            labels: BTreeMap::new(),
            limits: Limits::default(),
        }
    }

    /// Has the webhook called for this operation on this kind.
    pub fn on<K: Object>(mut self, operation: Operation) -> Self {
        self.registration
            .rules
            .push(rule(&Kind::of::<K>(), &[operation]));
        self
    }

    /// Has the webhook called only for namespaces whose labels meet this, and any earlier,
    /// condition.
    pub fn in_namespaces(mut self, condition: Expression) -> Self {
        self.registration.namespaces.push(condition);
        self
    }

    /// The label of the pods that serve. The default is `app.kubernetes.io/name` with the Service's
    /// name.
    pub fn served_by(mut self, key: &str, value: &str) -> Self {
        self.service.pod_label = (key.to_owned(), value.to_owned());
        self
    }

    /// The port of the pods and of the Service. The default is 9443.
    pub fn port(mut self, port: u16) -> Self {
        self.service.port = port;
        self
    }

    /// The name of the Secret with the certificate. The default is the Service's, with `-tls`.
    pub fn secret(mut self, name: &str) -> Self {
        name.clone_into(&mut self.service.secret);
        self
    }

    /// Puts a label on the Secret, the Service and the registration.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    /// Promises that the handler never waits, as when it only reads caches and computes.
    ///
    /// A request of under 32 KiB is then answered without a thread of its own, which is quicker.
    pub fn non_blocking(mut self) -> Self {
        self.limits.inline_bytes = INLINE_BYTES;
        self
    }

    /// The daemon that serves this webhook, on `POD_IP` or else on loopback.
    ///
    /// `setup` is called once, when the daemon's caches are full, and returns the handler. Declare
    /// what the handler reads on the daemon. Each call has its own thread, unless the webhook is
    /// [`non_blocking`](Self::non_blocking), and answers from caches. The process is unready until
    /// it has a certificate, which it reads through the API, so the pod mounts nothing.
    pub fn server<H>(self, setup: impl FnOnce(Cluster) -> H + Send + 'static) -> Daemon
    where
        H: Fn(&Request) -> Result<Admission, Denial> + Send + Sync + 'static,
    {
        let service = self.service;
        let secret =
            Access::watch::<Secret>().within(Scope::operator_namespace().named(&service.secret));
        let port = service.port;
        let pod_label = service.pod_label.clone();
        let run = async move |cluster: Cluster, lifecycle: Lifecycle| {
            let handler = setup(cluster.clone());
            let handler = Arc::new(move |_: &str, body: &[u8]| admission::review(body, &handler));
            let host = service.host(cluster.operator_namespace());
            let certs = CertWatcher::new(&service.secret, &host);
            let server = Server::new(certs, handler, self.limits);
            let listener = listen(service.port).await?;
            let startup = async { lifecycle.ready() };
            server.run(listener, &cluster, &lifecycle, startup).await
        };
        let mut daemon = Daemon::new("the webhook server", run);
        daemon.pod_label = Some(pod_label);
        daemon.uses(secret).listens_on(&[port])
    }
}
