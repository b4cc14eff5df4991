//! A proxy to the real API server that can stall or cut the requests for one resource.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Link {
    #[default]
    Up,
    /// Watch events are held back until the link is up again.
    Lagging,
    /// No request is answered.
    Frozen,
    /// Watches are cut, and lists and watches are refused.
    Down,
    /// A watch is told that its resource version has expired. The next list brings the link up.
    Expired,
}

pub(crate) struct Proxy {
    shared: Arc<Shared>,
    pub(crate) config: kube::Config,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

struct Shared {
    client: kube::Client,
    links: watch::Sender<HashMap<String, Link>>,
    watches: Mutex<Vec<String>>,
}

impl Proxy {
    pub(crate) async fn start(client: kube::Client) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        let shared = Arc::new(Shared { client, links: watch::Sender::default(), watches: Mutex::default() });
        let routes = axum::Router::new().fallback(forward).with_state(shared.clone());
        Self {
            shared,
            config,
            _server: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future())),
        }
    }

    pub(crate) fn set(&self, resource: &str, link: Link) {
        self.shared.set(resource, link);
    }

    /// The address of each watch of `resource` that was begun.
    pub(crate) fn watches_of(&self, resource: &str) -> Vec<String> {
        self.shared
            .watches
            .lock()
            .iter()
            .filter(|uri| uri.contains(&format!("/{resource}?")))
            .cloned()
            .collect()
    }
}

impl Shared {
    fn set(&self, resource: &str, link: Link) {
        self.links.send_modify(|links| {
            links.insert(resource.to_owned(), link);
        });
    }

    async fn until(self: Arc<Self>, resource: String, holds: fn(Link) -> bool) -> Link {
        let link = |links: &HashMap<String, Link>| links.get(&resource).copied().unwrap_or_default();
        link(&self.links.subscribe().wait_for(|links| holds(link(links))).await.unwrap())
    }
}

async fn forward(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (mut parts, body) = request.into_parts();
    let segments: Vec<&str> = parts.uri.path().split('/').skip(1).collect();
    let segments = &segments[if segments[0] == "api" { 2 } else { 3 }..];
    let segments = if segments[0] == "namespaces" && segments.len() > 2 { &segments[2..] } else { segments };
    let (resource, is_collection) = (segments[0].to_owned(), segments.len() == 1 && parts.method == "GET");
    let is_watch = parts.uri.to_string().contains("watch=true");

    match shared.clone().until(resource.clone(), |link| link != Link::Frozen).await {
        Link::Down if is_collection => {
            return (StatusCode::SERVICE_UNAVAILABLE, "the link is down").into_response();
        }
        Link::Expired if is_watch => {
            return r#"{"type":"ERROR","object":{"status":"Failure","reason":"Expired","code":410}}"#
                .into_response();
        }
        Link::Expired if is_collection => shared.set(&resource, Link::Up),
        _ => {}
    }
    if is_watch {
        shared.watches.lock().push(parts.uri.to_string());
    }
    parts.headers.remove(header::HOST);
    let Ok(body) = body.collect().await else { return StatusCode::BAD_REQUEST.into_response() };
    let Ok(response) = shared.client.send(http::Request::from_parts(parts, body.to_bytes().into())).await
    else {
        return StatusCode::BAD_GATEWAY.into_response();
    };
    if !is_watch {
        return response.map(Body::new);
    }
    response.map(|body| {
        let cut = shared.clone().until(resource.clone(), |link| link == Link::Down);
        let chunks = body.into_data_stream().then(move |chunk| {
            let flowing = shared.clone().until(resource.clone(), |link| link == Link::Up);
            async move {
                flowing.await;
                chunk
            }
        });
        Body::from_stream(chunks.take_until(cut))
    })
}
