//! The HTTPS server of every webhook.
//!
//! axum-server accepts connections, does the handshake and ends them gracefully. On top of it,
//! `connection` bounds the number of connections and the time that a client may stall, and
//! `request` bounds bodies and calls the handler.

mod connection;
mod pages;
mod request;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum_server::Handle;
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;

use self::connection::{Acceptor, Connection};
pub(crate) use self::pages::{PageServer, Responder};
use super::certs::CertWatcher;
use crate::api::{Error, Result, Stop};
use crate::controller::{Cluster, Lifecycle};

/// For a handler that never waits. Up to this size, changing threads takes longer than answering.
pub(super) const INLINE_BYTES: usize = 32 << 10;
const MAX_HEAD_BYTES: usize = 64 << 10;

/// From a request's path and body to the answer, or to what is wrong with the request. It may
/// block.
pub(crate) type Handler = Arc<dyn Fn(&str, &[u8]) -> Result<String, String> + Send + Sync>;

/// What one client, or all of them together, may take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// An update carries two objects, each of up to 3 MiB.
    body_bytes: usize,
    /// For the large bodies of all requests together.
    buffered_bytes: usize,
    /// For the bodies of all conversions together. An API server may send a whole list, however
    /// long, in one.
    conversion_bytes: usize,
    /// A shorter body is answered on its connection's task, and any other on a thread of its own.
    pub(super) inline_bytes: usize,
    /// For the handshake, for a request's head, and for its body.
    step: Duration,
    /// Longer than the API server's 90 s, so that it is never sending a request as we close.
    idle: Duration,
    /// Under the usual limit of 1024 open files.
    connections: usize,
    /// How long to go on serving after the signal to stop, while Services stop sending requests
    /// here.
    pub(super) drain: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_bytes: 8 << 20,
            buffered_bytes: 64 << 20,
            conversion_bytes: 1 << 30,
            inline_bytes: 0,
            step: Duration::from_secs(3),
            idle: Duration::from_secs(120),
            connections: 900,
            drain: Duration::from_secs(5),
        }
    }
}

pub(crate) struct Server {
    certs: Arc<CertWatcher>,
    handler: Handler,
    /// Answers in place of the handler.
    pages: Option<Responder>,
    limits: Limits,
    buffers: Semaphore,
    /// The paths that take ConversionReviews.
    pub(super) conversion_paths: Vec<String>,
    conversion_buffers: Semaphore,
    connections: Arc<Semaphore>,
    /// When there are too many connections, closes the one that has gone longest without a request.
    evict: Arc<Notify>,
    draining: CancellationToken,
    closing: CancellationToken,
}

impl Server {
    pub(crate) fn new(certs: Arc<CertWatcher>, handler: Handler, limits: Limits) -> Self {
        Self {
            certs,
            handler,
            pages: None,
            limits,
            buffers: Semaphore::new(limits.buffered_bytes),
            conversion_paths: Vec::new(),
            conversion_buffers: Semaphore::new(limits.conversion_bytes),
            connections: Arc::new(Semaphore::new(limits.connections)),
            evict: Arc::default(),
            draining: CancellationToken::new(),
            closing: CancellationToken::new(),
        }
    }

    /// Serves, and follows the certificate, until the process stops. `startup` runs once there is a
    /// certificate, and says when the daemon is ready.
    pub(crate) async fn run(
        self,
        listener: TcpListener,
        cluster: &Cluster,
        lifecycle: &Lifecycle,
        startup: impl Future<Output = ()>,
    ) -> Result {
        let certs = self.certs.clone();
        let startup = async {
            certs.loaded().await;
            startup.await;
            std::future::pending().await
        };
        tokio::select! {
            result = self.serve(listener, lifecycle.stopping()) => result,
            result = certs.run(cluster, lifecycle.clone()) => result,
            never = startup => never,
        }
    }

    /// Serves until some time after `shutdown`, and then finishes the requests in flight.
    async fn serve(self, listener: TcpListener, shutdown: impl Future<Output = ()>) -> Result {
        let server = Arc::new(self);
        let handle = Handle::<SocketAddr>::new();
        let evict = server.evict.clone();
        let mut https = axum_server::Server::from_listener(listener)
            .acceptor(Acceptor::new(&server)?)
            .handle(handle.clone())
            .http1_only()
            .accept_error_handler(move |client, error| match client {
                Some(client) => tracing::debug!(%client, %error, "a handshake failed"),
                None => {
                    // Most likely there are too many open files, which passes.
                    tracing::warn!(%error, "cannot accept a connection");
                    evict.notify_one();
                }
            });
        https.http_builder().http1().max_buf_size(MAX_HEAD_BYTES);
        let drain = async {
            shutdown.await;
            server.draining.cancel();
            tokio::time::sleep(server.limits.drain).await;
            server.closing.cancel();
            handle.graceful_shutdown(Some(server.limits.step * 2));
        };
        let open = tower::service_fn(|_| Connection::open(server.clone()));
        let (served, ()) = tokio::join!(https.serve(open), drain);
        Ok(served?)
    }
}

/// Listens on `POD_IP`, or else on loopback.
pub(crate) async fn listen(port: u16) -> Result<TcpListener> {
    let failed = |message: String| Stop::terminal("CannotListen", message);
    let ip = pod_ip()?.unwrap_or(Ipv4Addr::LOCALHOST.into());
    let listener = TcpListener::bind((ip, port)).await;
    listener.map_err(|error| failed(format!("cannot listen on port {port} of {ip}: {error}")))
}

/// The address of the pod, if the process runs in one.
pub(crate) fn pod_ip() -> Result<Option<IpAddr>, Error> {
    let Ok(text) = std::env::var("POD_IP") else {
        return Ok(None);
    };
    let unreadable = |error| Error::run(format!("read POD_IP={text:?}"), &error);
    text.parse().map(Some).map_err(unreadable)
}
