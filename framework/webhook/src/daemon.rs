//! The serving side: a daemon that follows the certificate's Secret and runs the server.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use seaworthy::k8s_openapi::api::core::v1::Secret;
use seaworthy::{Access, Cluster, Daemon, Lifecycle, Result, Scope, Stop};
use tokio::net::TcpListener;

use crate::certificate::Serving;
use crate::server::{Limits, Server};
use crate::{Admission, Denial, Request, Webhook};

/// A certificate from an issuer whose clock is ahead becomes valid without any change to its Secret.
const RETRY_UNUSABLE: Duration = Duration::from_secs(5);

impl Webhook {
    /// The daemon that serves this webhook, on `POD_IP` or else on loopback.
    ///
    /// `setup` is called once, when the daemon's caches are full, and returns the handler. Declare what the
    /// handler reads on the daemon. Each call has its own thread, and answers from caches. The process is unready until
    /// it has a certificate, which it reads through the API, so the pod mounts nothing.
    pub fn server<H>(self, setup: impl FnOnce(Cluster) -> H + Send + 'static) -> Daemon
    where
        H: Fn(&Request) -> Result<Admission, Denial> + Send + Sync + 'static,
    {
        let secret = Access::watch::<Secret>().within(Scope::own_namespace().named(&self.secret));
        let daemon = Daemon::new("the webhook server", async move |cluster: Cluster, life: Lifecycle| {
            let serving = Arc::new(Serving::default());
            let server = Server::new(
                Arc::clone(&serving).tls_config()?,
                Arc::new(setup(cluster.clone())),
                Limits::default(),
            );
            let listener = listen(self.port).await?;
            tokio::select! {
                () = server.serve(listener, life.stopping()) => Ok(()),
                ended = self.follow_certificate(&serving, &cluster, life.clone()) => ended,
            }
        });
        daemon.uses(secret)
    }

    async fn follow_certificate(&self, serving: &Serving, cluster: &Cluster, mut life: Lifecycle) -> Result {
        let host = self.host(cluster.namespace());
        let mut last_problem = None;
        loop {
            let secret = cluster.get::<Secret>((cluster.namespace(), &self.secret))?;
            let data = secret.and_then(|secret| secret.data.clone()).unwrap_or_default();
            let result =
                serving.update(&data, &host, Timestamp::now()).map_err(|problem| problem.to_string());
            match &result {
                Ok(true) => {
                    tracing::info!(secret = self.secret, "serving a new certificate");
                    life.ready();
                }
                Err(problem) if last_problem.as_ref() != Some(problem) => {
                    tracing::warn!(
                        secret = self.secret,
                        problem,
                        "no usable certificate; any earlier one stays in use"
                    );
                }
                _ => {}
            }
            last_problem = result.err();
            tokio::select! {
                () = life.changed() => {}
                () = tokio::time::sleep(RETRY_UNUSABLE), if last_problem.is_some() => {}
            }
        }
    }
}

async fn listen(port: u16) -> Result<TcpListener> {
    let failed = |step: String, error: &dyn std::error::Error| {
        Stop::terminal("CannotListen", format_args!("{step}: {error}"))
    };
    let ip: IpAddr = match std::env::var("POD_IP") {
        Ok(text) => text.parse().map_err(|error| failed(format!("cannot read POD_IP={text:?}"), &error))?,
        Err(_) => Ipv4Addr::LOCALHOST.into(),
    };
    TcpListener::bind((ip, port))
        .await
        .map_err(|error| failed(format!("cannot listen on port {port} of {ip}"), &error))
}
