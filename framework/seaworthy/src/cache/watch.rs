//! Keeps one cache fed, and says how healthy its watch is.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::Cache;
use super::entry::warn_undecodable;
use crate::api::{ObjectKey, Raw, error, text};
use crate::client::watcher::{Event, Query, Restores, Watcher};
use crate::client::{Backoff, INSTALL_POLL};

/// A page of a list is held twice while it is read, and every cache lists at the start.
const PAGE: u32 = 100;
/// The API server answers 429 while it fills its cache of a new kind, so that is no cause for a warning at first.
const WARM_UP: Duration = Duration::from_secs(10);

/// The watch of `cache`, or of one of its listed namespaces. It holds no strong reference to the
/// cache, and one of `turns` until its first list has ended or failed.
pub(super) fn run(
    cache: &Arc<Cache>,
    listed: Option<String>,
    turns: Arc<Semaphore>,
    client: kube::Client,
    restores: Restores,
) -> impl Future<Output = ()> + use<> {
    let selection = &cache.selection;
    let query = Query {
        resource: (*cache.kind.api).clone(),
        namespace: listed.clone().or_else(|| selection.namespace.clone()),
        labels: (!selection.labels.selects_all()).then(|| selection.labels.to_string()),
        name: selection.name.clone(),
    };
    let mut watcher = Watcher::new(client, query, PAGE, restores);
    let cache = Arc::downgrade(cache);
    async move {
        let mut feed = Feed {
            listed,
            turn: turns.acquire_owned().await.ok(),
            began: Instant::now(),
            has_warned: false,
            forbidden: None,
        };
        while cache.strong_count() > 0 {
            let take = |event| {
                cache
                    .upgrade()
                    .map_or(ControlFlow::Break(()), |cache| feed.take(&cache, event))
            };
            watcher.run(take).await;
            let delay = feed.forbidden.as_mut().map_or(INSTALL_POLL, Backoff::next);
            tokio::time::sleep(delay).await;
        }
    }
}

struct Feed {
    listed: Option<String>,
    turn: Option<OwnedSemaphorePermit>,
    began: Instant,
    /// Whether the present outage has been logged.
    has_warned: bool,
    /// The delays between attempts, while a listed namespace is forbidden.
    forbidden: Option<Backoff>,
}

impl Feed {
    /// It breaks if the kind is optional and not installed, or a listed namespace is forbidden.
    fn take(&mut self, cache: &Cache, event: Event<Raw>) -> ControlFlow<()> {
        if matches!(event, Event::InitDone | Event::Failed(..)) {
            self.turn = None;
        }
        let listed = self.listed.as_deref();
        match event {
            Event::Init => cache.store().begin_list(listed),
            Event::InitApply(raw) => {
                let entry = decode(cache, &raw);
                cache.store().listed(entry);
            }
            Event::InitDone => {
                cache.store().end_list(listed);
                self.set_listed(cache, false);
            }
            Event::Watching(version) => {
                if let Ok(version) = version.parse() {
                    cache.store().watching_from(listed, version);
                }
                if self.clear_problem(cache) {
                    let namespace = self.listed.as_deref();
                    tracing::info!(watch = cache.describe(), namespace, "a watch is up again");
                }
            }
            Event::Apply(raw) => {
                let is_echo = cache
                    .store()
                    .watched_echo(&ObjectKey::of(&raw), raw.version());
                if !is_echo {
                    let entry = decode(cache, &raw);
                    cache.store().watched(entry);
                }
            }
            Event::Delete(raw) => {
                cache
                    .store()
                    .watched_removal(&ObjectKey::of(&raw), raw.uid(), raw.version())
            }
            // A kind that is not installed is as good as a list of nothing.
            Event::Failed(_, kube::Error::Api(status))
                if status.code == 404 && cache.selection.optional =>
            {
                cache.store().begin_list(listed);
                cache.store().end_list(listed);
                self.set_listed(cache, true);
                self.clear_problem(cache);
                return ControlFlow::Break(());
            }
            Event::Failed(_, kube::Error::Api(status))
                if status.code == 403 && listed.is_some() =>
            {
                self.set_forbidden(cache, text::message(&status.message));
                return ControlFlow::Break(());
            }
            Event::Failed(_, error) => self.set_problem(cache, &error),
        }
        ControlFlow::Continue(())
    }

    fn set_problem(&mut self, cache: &Cache, error: &kube::Error) {
        let has_code = |code| matches!(error, kube::Error::Api(status) if status.code == code);
        let mut problem = error::cause(error);
        if has_code(404) {
            problem += "; is its CustomResourceDefinition installed? `manifests --crds` prints the operator's own";
        }
        let problem = text::message(&problem);
        if has_code(429) && self.began.elapsed() < WARM_UP {
            tracing::info!(
                watch = cache.describe(),
                namespace = self.listed,
                problem,
                "a watch has to wait; retrying"
            );
        } else if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                watch = cache.describe(),
                namespace = self.listed,
                problem,
                "a watch is down; retrying"
            );
        }
        cache.change_health(self.listed.as_deref(), |health| {
            health.problem = Some(problem);
            health.throttled = has_code(429);
        });
    }

    /// What the cache has of the namespace stays, since none of it is known to be gone.
    fn set_forbidden(&mut self, cache: &Cache, problem: String) {
        if self.forbidden.is_none() {
            self.forbidden = Some(Backoff::for_request());
            tracing::warn!(
                namespace = self.listed,
                problem,
                "a namespace is not served: it does not exist, or lacks the operator's Role or RoleBinding; retrying"
            );
        }
        cache.change_health(self.listed.as_deref(), |health| {
            health.problem = Some(problem);
            health.forbidden = true;
        });
    }

    /// Returns whether there was one.
    fn clear_problem(&mut self, cache: &Cache) -> bool {
        self.has_warned = false;
        self.forbidden = None;
        let before = cache.change_health(self.listed.as_deref(), |health| {
            health.problem = None;
            health.throttled = false;
            health.forbidden = false;
        });
        before.problem.is_some()
    }

    fn set_listed(&self, cache: &Cache, absent: bool) {
        let before = cache.change_health(self.listed.as_deref(), |health| {
            health.synced = true;
            health.absent = absent;
        });
        // The watches of several namespaces notice one after the other.
        if absent != before.absent && absent != cache.is_installed() {
            tracing::info!(
                watch = cache.describe(),
                installed = !absent,
                "an optional kind came or went"
            );
            cache.store().wake_all();
        }
    }
}

fn decode(cache: &Cache, raw: &Raw) -> super::Entry {
    let entry = cache.entry(raw);
    if let Some(problem) = entry.problem()
        && cache
            .store()
            .get(&entry.key)
            .is_none_or(|old| old.problem() != Some(problem))
    {
        warn_undecodable(&cache.kind, &entry.key, problem);
    }
    entry
}
