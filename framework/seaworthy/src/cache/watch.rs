//! Keeps one cache fed. Each watch has its own backoff and its own health.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::StreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};
use tokio::sync::watch::Sender;

use super::{Cache, Raw};
use crate::backoff::Backoff;
use crate::object::ObjectKey;
use crate::{error, text};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Health {
    /// Whether the cache has been complete at some time.
    pub(crate) synced: bool,
    /// Why the watch is down.
    pub(crate) problem: Option<String>,
}

/// The watch of `cache`, which holds no strong reference to it.
pub(super) fn run(cache: &Arc<Cache>, client: Client) -> impl Future<Output = ()> + use<> {
    let (name, health) = (cache.describe(), cache.health.clone());
    let connected = Arc::new(AtomicBool::new(false));
    let client = reporting(client, name.clone(), health.clone(), connected.clone());
    let api: Api<Raw> = match &cache.selection.namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &*cache.kind.api),
        None => Api::all_with(client, &*cache.kind.api),
    };
    let mut config = watcher::Config::default().labels_from(&cache.selection.labels);
    if let Some(name) = &cache.selection.name {
        config = config.fields(&format!("metadata.name={name}"));
    }
    let cache = Arc::downgrade(cache);
    async move {
        let mut backoff = Backoff::for_watch();
        let mut events = watcher::watcher(api.clone(), config.clone()).boxed();
        while let Some(event) = events.next().await {
            let error = match (event, cache.upgrade()) {
                (_, None) => return,
                (Ok(event), Some(cache)) => {
                    feed(&cache, event);
                    continue;
                }
                (Err(error), Some(_)) => error,
            };
            let (code, problem) = diagnose(&error);
            if code != Some(410) {
                health.send_modify(|health| {
                    if health.problem.replace(problem.clone()).is_none() {
                        tracing::warn!(watch = name, problem, "a watch is down; retrying");
                    }
                });
            }
            // The watcher would resume from the same version for ever, though the kind or etcd was replaced.
            if matches!(code, Some(404 | 410 | 500 | 504)) {
                events = watcher::watcher(api.clone(), config.clone()).boxed();
            }
            if connected.swap(false, Ordering::Relaxed) {
                backoff = Backoff::for_watch();
            }
            tokio::time::sleep(backoff.next()).await;
        }
    }
}

fn feed(cache: &Cache, event: Event<Raw>) {
    let entry = |raw: &Raw| {
        let entry = cache.entry(raw);
        if let Some(problem) = entry.problem()
            && cache.store().get(&entry.key).is_none_or(|old| old.problem() != Some(problem))
        {
            let (object, problem) = (cache.kind.describe(&entry.key), text::message(problem));
            tracing::warn!(object, problem, "an object cannot be decoded");
        }
        entry
    };
    match event {
        Event::Init => cache.store().begin_list(),
        Event::InitApply(raw) => {
            let entry = entry(&raw);
            cache.store().listed(entry);
        }
        Event::InitDone => {
            cache.store().end_list();
            cache.health.send_modify(|health| health.synced = true);
        }
        Event::Apply(raw) => {
            let entry = entry(&raw);
            cache.store().watched(entry);
        }
        Event::Delete(raw) => cache.store().watched_removal(&ObjectKey::of(&raw), raw.uid(), raw.version()),
    }
}

fn diagnose(error: &watcher::Error) -> (Option<u16>, String) {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    let (code, problem) = match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => (Some(status.code), status.message.clone()),
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => {
            (None, error::cause(error))
        }
        other => (None, text::chain(other)),
    };
    let hint = match code {
        Some(404) => {
            "; is its CustomResourceDefinition installed? `manifests --crds` prints the operator's own"
        }
        _ => "",
    };
    (code, text::message(&format!("{problem}{hint}")))
}

/// A client that reports an accepted watch request. The watcher yields nothing when it reconnects.
fn reporting(client: Client, name: String, health: Sender<Health>, connected: Arc<AtomicBool>) -> Client {
    let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let (client, name, health, connected) =
            (client.clone(), name.clone(), health.clone(), connected.clone());
        async move {
            let is_watch =
                request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
            let response = client.send(request).await?;
            if is_watch && response.status().is_success() {
                connected.store(true, Ordering::Relaxed);
                if health.send_if_modified(|health| health.problem.take().is_some()) {
                    tracing::info!(watch = name, "a watch is up again");
                }
            }
            Ok::<_, kube::Error>(response)
        }
    });
    Client::new(service, "default")
}
