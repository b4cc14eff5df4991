//! Keeps one cache fed. Each watch has its own backoff and its own health.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::entry::warn_undecodable;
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
    /// Whether the kind is optional, and not installed.
    pub(crate) absent: bool,
}

/// How often a kind that is not installed is looked for. To watch definitions would take further permissions.
pub(crate) const INSTALL_POLL: Duration = Duration::from_secs(10);

/// A page of a list is held twice while it is read, and every cache lists at the start.
const PAGE: u32 = 100;
/// The server ends each watch after this many seconds, so a longer silence means a dead connection.
const WATCH_SECONDS: u32 = 60;
/// How long a list or a watch may be silent.
pub(crate) const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);
/// A watch that fails sooner than this after it was accepted does not reset the backoff.
const STEADY: Duration = Duration::from_secs(5);
/// The API server answers 429 while it fills its cache of a new kind, so that is no cause for a warning at first.
const WARM_UP: Duration = Duration::from_secs(10);

/// When the present watch request was accepted.
type Connected = Arc<Mutex<Option<Instant>>>;

/// The watch of `cache`, which holds no strong reference to it.
pub(super) fn run(cache: &Arc<Cache>, client: Client) -> impl Future<Output = ()> + use<> {
    let (name, health) = (cache.describe(), cache.health.clone());
    let connected = Connected::default();
    let client = reporting(client, Arc::downgrade(cache), connected.clone());
    let api: Api<Raw> = match &cache.selection.namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &*cache.kind.api),
        None => Api::all_with(client, &*cache.kind.api),
    };
    let mut config = watcher::Config::default()
        .page_size(PAGE)
        .timeout(WATCH_SECONDS)
        .labels_from(&cache.selection.labels);
    if let Some(name) = &cache.selection.name {
        config = config.fields(&format!("metadata.name={name}"));
    }
    let (optional, cache) = (cache.selection.optional, Arc::downgrade(cache));
    async move {
        let (mut backoff, began, mut has_warned) = (Backoff::for_watch(), Instant::now(), false);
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
            if optional && code == Some(404) {
                cache.upgrade().inspect(|cache| empty(cache));
                events = watcher::watcher(api.clone(), config.clone()).boxed();
                tokio::time::sleep(INSTALL_POLL).await;
                continue;
            }
            if code != Some(410) {
                health.send_modify(|health| {
                    has_warned &= health.problem.replace(problem.clone()).is_some();
                    if code == Some(429) && began.elapsed() < WARM_UP {
                        tracing::info!(watch = name, problem, "a watch has to wait; retrying");
                    } else if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(watch = name, problem, "a watch is down; retrying");
                    }
                });
            }
            // The watcher would resume from the same version for ever, though the kind or etcd was replaced.
            if matches!(code, Some(404 | 410 | 500 | 504)) {
                events = watcher::watcher(api.clone(), config.clone()).boxed();
            }
            if connected.lock().take().is_some_and(|since| since.elapsed() > STEADY) {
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
            warn_undecodable(&cache.kind, &entry.key, problem);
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
            set_listed(cache, false);
        }
        Event::Apply(raw) => {
            let entry = entry(&raw);
            cache.store().watched(entry);
        }
        Event::Delete(raw) => cache.store().watched_removal(&ObjectKey::of(&raw), raw.uid(), raw.version()),
    }
}

/// The kind is not installed, which is as good as a list of nothing.
fn empty(cache: &Cache) {
    cache.store().begin_list();
    cache.store().end_list();
    cache.health.send_if_modified(|health| health.problem.take().is_some());
    set_listed(cache, true);
}

fn set_listed(cache: &Cache, absent: bool) {
    let mut was_absent = absent;
    cache.health.send_modify(|health| {
        (health.synced, was_absent) = (true, std::mem::replace(&mut health.absent, absent));
    });
    if absent != was_absent {
        tracing::info!(watch = cache.describe(), installed = !absent, "an optional kind came or went");
        cache.store().wake_all();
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
fn reporting(client: Client, cache: Weak<Cache>, connected: Connected) -> Client {
    let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let (client, cache, connected) = (client.clone(), cache.clone(), connected.clone());
        let query = || request.uri().query().unwrap_or_default().split('&');
        let version = query().find_map(|pair| pair.strip_prefix("resourceVersion=")?.parse::<u64>().ok());
        let watch_from = version.filter(|_| query().any(|pair| pair == "watch=true"));
        async move {
            let response = client.send(request).await?;
            if let (Some(version), Some(cache), true) =
                (watch_from, cache.upgrade(), response.status().is_success())
            {
                connected.lock().get_or_insert_with(Instant::now);
                cache.store().watching_from(version);
                if cache.health.send_if_modified(|health| health.problem.take().is_some()) {
                    tracing::info!(watch = cache.describe(), "a watch is up again");
                }
            }
            Ok::<_, kube::Error>(response)
        }
    });
    Client::new(service, "default")
}
