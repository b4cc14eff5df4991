//! The same server, with its deadlines and its bound on connections, for pages such as `/metrics`.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Secret;
use tokio::net::TcpListener;

use super::{Limits, Server};
use crate::api::{Access, Error, Result, Scope};
use crate::controller::{Cluster, Daemon, Lifecycle};
use crate::webhook::certs::CertWatcher;

/// With a webhook's own connections, this stays under the usual limit of open files.
const MAX_CONNECTIONS: usize = 32;

/// Answers a request by its head. No body is read.
pub(crate) type Responder =
    Arc<dyn Fn(http::request::Parts) -> BoxFuture<'static, http::Response<String>> + Send + Sync>;

/// It presents a certificate that it has signed itself, until a Secret has one for its name.
pub(crate) struct PageServer {
    secret: String,
    certs: Arc<CertWatcher>,
}

impl PageServer {
    /// `secret` is in the operator's namespace.
    pub(crate) fn new(secret: &str, host: &str) -> Result<Self, Error> {
        Ok(Self {
            secret: secret.to_owned(),
            certs: CertWatcher::self_signed(secret, host)?,
        })
    }

    pub(crate) fn certificate_watcher(&self) -> Daemon {
        let certs = self.certs.clone();
        let follow = async move |cluster: Cluster, lifecycle: Lifecycle| {
            tokio::select! {
                result = certs.run(&cluster, lifecycle.clone()) => result,
                () = lifecycle.stopping() => Ok(()),
            }
        };
        let scope = Scope::operator_namespace().named(&self.secret);
        Daemon::new("the certificate watcher", follow).uses(Access::watch::<Secret>().within(scope))
    }

    /// Serves until it is dropped.
    pub(crate) async fn serve(&self, listener: TcpListener, responder: Responder) -> Result {
        let limits = Limits {
            connections: MAX_CONNECTIONS,
            drain: Duration::ZERO,
            ..Limits::default()
        };
        let no_reviews = Arc::new(|_: &str, _: &[u8]| Err("this is no webhook".to_owned()));
        let mut server = Server::new(self.certs.clone(), no_reviews, limits);
        server.pages = Some(responder);
        server.serve(listener, std::future::pending()).await
    }
}
