//! Validating, defaulting and conversion webhooks, with their certificates.
//!
//! | To | Use |
//! |---|---|
//! | validate, default or convert a kind, in the operator's own pods | [`Hooks`] |
//! | run a webhook in pods of its own, which a resource switches on and off | [`Webhook`] |
//!
//! # A webhook with pods of its own
//!
//! One [`Webhook`] value describes the webhook to both sides: the controller that installs it, and
//! the process that serves it.
//!
//! ```no_run
//! use seaworthy::k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
//! use seaworthy::{Process, prelude::*};
//! use seaworthy::webhook::{Admission, Certificates, Denial, Operation, Request, Webhook};
//! # #[seaworthy::resource(group = "example.com", version = "v1", kind = "Guard")]
//! # pub struct GuardSpec {}
//! # fn deployment(_: seaworthy::k8s_openapi::api::core::v1::PodSpec) -> Deployment { Deployment::default() }
//!
//! fn webhook() -> Webhook {
//!     Webhook::validating("guard.example.com", "guard").on::<ConfigMap>(Operation::Create)
//! }
//!
//! fn review(request: &Request) -> Result<Admission, Denial> {
//!     match request.object::<ConfigMap>()?.data {
//!         Some(data) if data.contains_key("password") => Err(Denial::new("keep passwords in a Secret")),
//!         _ => Ok(Admission::default()),
//!     }
//! }
//!
//! struct Guards;
//!
//! impl Reconciler for Guards {
//!     type Resource = Guard;
//!
//!     async fn reconcile(&self, _: &Guard, cx: &mut Context) -> Result {
//!         let endpoint = webhook().provision(cx, &Certificates::default()).await?;
//!         let server = cx.apply(deployment(cx.pod_for("webhook")?)).await?;
//!         cx.gate(&server, Gate::serving(Policy::at_least(1))).await?;
//!         endpoint.register(cx).await
//!     }
//!
//!     async fn cleanup(&self, _: &Guard, cx: &mut Context) -> Result {
//!         webhook().unregister(cx).await
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     let controller = Controller::new(Guards).owns::<Deployment>().finalizer("example.com/guard");
//!     Operator::new("guard", "1.0.0")
//!         .controller(webhook().owned_by(controller))
//!         .process(Process::new("webhook").daemon(webhook().server(|_cluster| review)))
//!         .main()
//! }
//! ```
//!
//! # Certificates
//!
//! A certificate is renewed after two thirds of its life, and replaced when its Secret is deleted,
//! damaged or out of date. Each one comes from a new CA whose key is thrown away. The API server is
//! given the new CA first, the replicas switch a few seconds later without a restart, and the old
//! CA is dropped after ten minutes, so no request is refused. [`Certificates`] can leave all this
//! to cert-manager or OpenShift.
//!
//! # Limits of the server
//!
//! | What | Limit | Past it |
//! |---|---|---|
//! | A request's body | 8 MiB | 413 |
//! | A request's headers | 64 KiB | 431 |
//! | Bodies over 128 KiB, together | 64 MiB | 503 |
//! | The handshake, the headers, the body | 3 s each | 408, or a closed connection |
//! | Connections | 900 | the one that has been still for longest is closed |
//!
//! After SIGTERM it serves for five more seconds, while Services stop sending requests to it. It
//! does not authenticate its clients, so a handler should neither act nor reveal secrets.
//!
//! # Inside
//!
//! Both kinds of webhook are made of the same three things. `server` answers over HTTPS. `certs`
//! has the `CertRotator`, which renews the certificate in its Secret, and the `CertWatcher`, which
//! hands it to the server. `registration` builds the Service and the entries that tell the API
//! server where to call. `hooks` ships these in the manifests, and `standalone` applies them as a
//! resource's children.
//!
//! It imports every layer but `manager`.

mod admission;
mod certs;
mod hooks;
mod registration;
mod server;
mod standalone;

pub use json_patch;

pub use self::admission::{Admission, Denial, Operation, Request};
pub use self::certs::Certificates;
pub(crate) use self::certs::OPENSHIFT_SECRET;
pub(crate) use self::hooks::HookSet;
pub use self::hooks::{Hooks, Review};
pub(crate) use self::registration::{PORT, PROPAGATION_DELAY};
pub(crate) use self::server::{PageServer, Responder, pod_ip};
pub(crate) use self::standalone::SECRET_UID;
pub use self::standalone::{Endpoint, Webhook};
