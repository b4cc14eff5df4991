//! Passes requests on to the API server, or does to them what a fault says.

use std::{
    fs,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    net::SocketAddr,
    sync::Arc,
};

use bytes::Bytes;
use futures::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    Response,
    body::{Frame, Incoming},
    header,
};
use rustls::server::WebPkiClientVerifier;
use serde_json::json;
use tokio::net::TcpSocket;

use super::{ApiFault, FaultRules, Request, Traffic};
use crate::{
    folder::Folder,
    kubelet::{Action, Kubelet, Processes},
    tls::{self, Body, BoxError, full_body},
};

/// A pod's paths begin with this, its namespace and its name.
pub(super) const POD_PREFIX: &str = "/from-pod/";

struct ProxyServer {
    traffic: Arc<Traffic>,
    client: reqwest::Client,
    api_server: SocketAddr,
    processes: Arc<Processes>,
}

/// Serves on the kubelet's runtime, and so for as long as the cluster runs.
pub(super) fn start(
    folder: &Folder,
    kubelet: &Kubelet,
    api_server: SocketAddr,
    traffic: Arc<Traffic>,
) -> Result<SocketAddr, BoxError> {
    let _runtime = kubelet.runtime().enter();
    let acceptor = tls::acceptor(folder, WebPkiClientVerifier::no_client_auth())?;
    let ca = reqwest::Certificate::from_pem(&fs::read(folder.state("ca.crt"))?)?;
    let client = tls::http_client()
        .no_proxy()
        .http1_only()
        .redirect(reqwest::redirect::Policy::none())
        .tls_certs_only([ca])
        .build()?;
    let socket = TcpSocket::new_v4()?;
    socket.bind((api_server.ip(), 0).into())?;
    let address = socket.local_addr()?;
    let server = Arc::new(ProxyServer {
        traffic,
        client,
        api_server,
        processes: kubelet.processes(),
    });
    let handler = move |request| server.clone().answer(request);
    tokio::spawn(tls::serve(socket.listen(1024)?, acceptor, handler));
    Ok(address)
}

impl ProxyServer {
    fn query_for(&self, request: &Request) -> String {
        let is_due = |(resource, _): &mut (String, String)| {
            *resource == request.resource && request.accepts_stale_list()
        };
        let Some((_, version)) = self.traffic.rewind.lock().take_if(is_due) else {
            return request.query.clone();
        };
        let others = request
            .query
            .split('&')
            .filter(|pair| !pair.starts_with("resourceVersion"));
        let others = others.collect::<Vec<_>>().join("&");
        format!("{others}&resourceVersion={version}&resourceVersionMatch=Exact")
    }

    async fn answer(
        self: Arc<Self>,
        incoming: hyper::Request<Incoming>,
    ) -> Result<Response<Body>, BoxError> {
        let (mut head, body) = incoming.into_parts();
        let (namespace, pod, path) = sender_and_path(head.uri.path());
        let query = head.uri.query().unwrap_or_default();
        let mut request = Request::parse(pod, &head.method, path, query);
        head.headers.remove(header::HOST);
        let url = format!(
            "https://{}/{path}?{}",
            self.api_server,
            self.query_for(&request)
        );
        let outgoing = self
            .client
            .request(head.method.clone(), url)
            .headers(head.headers.clone());
        let body = body.collect().await?.to_bytes();
        request.body_hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&body);
        let outgoing = outgoing.body(body);

        // One step under the state's lock, so that the log has the order in which rules counted.
        let mut changes = self.traffic.state.subscribe();
        let mut is_crashing = false;
        let mut rule = None;
        let mut later_rules = 0;
        self.traffic.state.send_if_modified(|state| {
            is_crashing = state.crashing.contains(pod);
            later_rules = state.next_id;
            if !is_crashing {
                rule = state.apply(&mut request);
                self.traffic.log.lock().push(request.clone());
            }
            false
        });
        if is_crashing {
            changes
                .wait_for(|state| !state.crashing.contains(pod))
                .await?;
            return Err("the sender has crashed".into());
        }

        match request.fault {
            None => {}
            Some(ApiFault::Stall) => {
                changes
                    .wait_for(|state| rule.is_none_or(|id| !state.rules.contains_key(&id)))
                    .await?;
            }
            Some(ApiFault::Crash) => {
                let server = self.clone();
                let namespace = namespace.to_owned();
                let pod = pod.to_owned();
                // In a task of its own, since this future is dropped as soon as the sender is gone.
                let crash = tokio::spawn(async move {
                    let _ = outgoing.send().await;
                    let processes = &server.processes;
                    processes.act(&namespace, &pod, Action::Restart).await;
                    server.traffic.state.send_modify(|state| {
                        state.crashing.remove(&pod);
                    });
                });
                crash.await?;
                return Err("the sender has crashed".into());
            }
            Some(ApiFault::LoseReply) => {
                outgoing.send().await?;
                return Err("the reply is lost".into());
            }
            Some(ApiFault::Disconnect) => return Err("the connection is cut".into()),
            Some(ApiFault::Conflict) => return refuse(&request, 409, "Conflict"),
            Some(ApiFault::Expire) => return refuse(&request, 410, "Expired"),
            Some(ApiFault::Throttle) => return refuse(&request, 429, "TooManyRequests"),
            Some(ApiFault::ServerError) => return refuse(&request, 500, "InternalError"),
            Some(ApiFault::Unavailable) => return refuse(&request, 503, "ServiceUnavailable"),
            Some(ApiFault::Timeout) => {
                if head.method != hyper::Method::GET {
                    outgoing.send().await?;
                }
                return refuse(&request, 504, "Timeout");
            }
        }
        let reply = Response::from(outgoing.send().await?)
            .map(|body| body.map_err(BoxError::from).boxed_unsync());
        if request.verb != "watch" {
            return Ok(reply);
        }
        Ok(reply.map(|events| {
            let watch = Watch {
                traffic: self.traffic.clone(),
                request,
                later_rules,
                events,
            };
            StreamBody::new(stream::try_unfold(watch, Watch::next)).boxed_unsync()
        }))
    }
}

struct Watch {
    traffic: Arc<Traffic>,
    request: Request,
    /// The number of the first rule that came after the request.
    later_rules: u64,
    events: Body,
}

impl Watch {
    async fn next(mut self) -> Result<Option<(Frame<Bytes>, Self)>, BoxError> {
        let mut cuts = self.traffic.state.subscribe();
        let mut stalls = self.traffic.state.subscribe();
        let mut cut = None;
        let is_cut = |state: &FaultRules| {
            let mut faults = state.faults_of_open(&self.request, self.later_rules);
            cut = faults.find(|fault| {
                !matches!(
                    fault,
                    ApiFault::Crash | ApiFault::LoseReply | ApiFault::Stall
                )
            });
            cut.is_some()
        };
        let flows = |state: &FaultRules| {
            let mut faults = state.faults_of_open(&self.request, 0);
            !faults.any(|fault| fault == ApiFault::Stall)
        };
        let frame = tokio::select! {
            biased;
            () = async { let _ = cuts.wait_for(is_cut).await; } => None,
            frame = async {
                let frame = self.events.frame().await;
                let _ = stalls.wait_for(flows).await;
                frame
            } => frame,
        };
        match cut {
            Some(ApiFault::Disconnect) => Err("the connection is cut".into()),
            _ => Ok(frame.transpose()?.map(|frame| (frame, self))),
        }
    }
}

/// The namespace and name of the pod, which are empty for any other sender, and the rest without
/// its first slash.
fn sender_and_path(path: &str) -> (&str, &str, &str) {
    let of_pod = || {
        let (namespace, rest) = path.strip_prefix(POD_PREFIX)?.split_once('/')?;
        rest.split_once('/')
            .map(|(pod, rest)| (namespace, pod, rest))
    };
    of_pod().unwrap_or(("", "", path.trim_start_matches('/')))
}

fn refuse(request: &Request, code: u16, reason: &str) -> Result<Response<Body>, BoxError> {
    let message = format!("the fault proxy answers {code} {reason}");
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message,
    });
    let mut reply = Response::builder()
        .status(code)
        .header(header::CONTENT_TYPE, "application/json");
    let mut body = status.to_string();
    match (code, request.verb) {
        // The API server accepts such a watch, and then ends it with an event.
        (410 | 504, "watch") => {
            reply = reply.status(200);
            body = json!({"type": "ERROR", "object": status}).to_string();
        }
        (429, _) => reply = reply.header(header::RETRY_AFTER, 1),
        _ => {}
    }
    Ok(reply.body(full_body(body + "\n"))?)
}
