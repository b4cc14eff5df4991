//! The clients of a process: named after the operator, and counted.

use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::header::{HeaderValue, USER_AGENT};
use kube::client::ClientBuilder;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tower::Service;

use super::spans::RequestSpan;
use super::{LeaderFence, throttled};
use crate::api::{Error, Install};

/// How long a list may be silent. The server gives up on one after a minute.
const READ_TIMEOUT: Duration = Duration::from_secs(75);

/// By code, host and method.
pub(crate) type RequestCounts = Family<[(&'static str, String); 3], Counter>;

pub(crate) struct Clients {
    /// Its requests slow down while the server is overloaded, and fail once the term is over.
    pub(crate) guarded: kube::Client,
    /// For watches and the Lease. They retry by themselves, and so know when they are down.
    pub(crate) watching: kube::Client,
}

impl Clients {
    pub(crate) fn new(
        mut config: kube::Config,
        install: &Install,
        fence: &LeaderFence,
        requests: &RequestCounts,
    ) -> Result<Self, Error> {
        let agent = HeaderValue::try_from(format!("{}/{}", install.name, install.version))
            .map_err(|error| {
                Error::run(
                    "make a user agent of the operator's name and version",
                    &error,
                )
            })?;
        config.headers.push((USER_AGENT, agent));
        config.default_retry = false;
        let mut for_watches = config.clone();
        for_watches.read_timeout = Some(READ_TIMEOUT);
        for_watches.reset_reader_on_write = true;

        let host = config
            .cluster_url
            .authority()
            .map(ToString::to_string)
            .unwrap_or_default();
        let builder = |config| {
            let count = |inner| Counted {
                inner,
                requests: requests.clone(),
                host: host.clone(),
            };
            let builder = ClientBuilder::try_from(config)
                .map_err(|error| Error::run("make a client", &error))?;
            Ok(builder.with_layer(&tower::layer::layer_fn(count)))
        };
        let guard = tower::layer::layer_fn(|inner| fence.guard(inner));
        Ok(Self {
            guarded: throttled(builder(config)?.with_layer(&guard).build()),
            watching: builder(for_watches)?.build(),
        })
    }
}

struct Counted<S> {
    inner: S,
    requests: RequestCounts,
    host: String,
}

impl<S, In, Out> Service<http::Request<In>> for Counted<S>
where
    S: Service<http::Request<In>, Response = http::Response<Out>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: http::Request<In>) -> Self::Future {
        let requests = self.requests.clone();
        let host = self.host.clone();
        let method = request.method().to_string();
        let span = RequestSpan::begin(&mut request);
        let reply = self.inner.call(request);
        Box::pin(async move {
            let reply = reply.await;
            span.end(reply.as_ref().ok().map(http::Response::status));
            let code = reply.as_ref().map_or("<error>".to_owned(), |reply| {
                reply.status().as_str().to_owned()
            });
            requests
                .get_or_create(&[("code", code), ("host", host), ("method", method)])
                .inc();
            reply
        })
    }
}
