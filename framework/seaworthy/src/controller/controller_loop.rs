//! A running controller: it queues the resources that change, and keeps what is known of each.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::memory::Memory;
use super::reconciler::DynReconciler;
use super::siblings::{Identity, Profile};
use super::{Cluster, Context, Lifecycle, Trigger};
use crate::api::{Error, ObjectKey, Result, Role, ServedNamespaces};
use crate::cache::{Cache, Entry};
use crate::children::{Children, Owner, Pass};
use crate::gate::Gates;
use crate::status::{AuthorStatus, Stored};
use crate::workqueue::{Cause, Limits, Queue, WorkItem};
use crate::{children, workqueue};

#[derive(Clone, Default)]
pub(super) struct Settings {
    pub(super) reports: bool,
    pub(super) finalizer: Option<String>,
    pub(super) ordered_deletion: bool,
    pub(super) diffable: bool,
    pub(super) triggers: Vec<Trigger>,
}

/// All of a controller but its declarations.
#[derive(Clone)]
pub(crate) struct ControllerConfig {
    pub(super) reconciler: Arc<dyn DynReconciler>,
    pub(super) settings: Settings,
    pub(super) limits: Limits,
    pub(super) profile: Arc<Profile>,
    /// Set when the operator starts.
    pub(super) identity: Arc<OnceLock<Arc<Identity>>>,
}

pub(crate) struct ControllerLoop {
    pub(super) name: String,
    pub(super) reconciler: Arc<dyn DynReconciler>,
    pub(super) settings: Settings,
    pub(super) limits: Limits,
    pub(super) profile: Arc<Profile>,
    pub(super) identity: Arc<Identity>,
    pub(crate) cluster: Cluster,
    pub(crate) primary: Arc<Cache>,
    memories: Mutex<HashMap<ObjectKey, Arc<Memory>>>,
    /// The resources deleted with `--cascade=orphan`, and their UIDs. The finalizer that says so is
    /// often gone again before a pass could see it.
    pub(super) orphaning: Arc<Mutex<HashMap<ObjectKey, Arc<str>>>>,
}

impl ControllerLoop {
    /// Call it before any watch starts.
    pub(crate) fn new(
        ControllerConfig {
            reconciler,
            settings,
            limits,
            profile,
            identity,
        }: ControllerConfig,
        cluster: Cluster,
    ) -> Self {
        let primary = cluster
            .reader
            .caches_as(Role::Primary)
            .next()
            .expect("a controller declares its kind")
            .clone();
        if settings.reports {
            primary.keep_status();
        }
        let orphaning: Arc<Mutex<HashMap<ObjectKey, Arc<str>>>> = Arc::default();
        let noted = orphaning.clone();
        primary.store().listen(move |key, _, new| match new {
            Some(new) if new.terminating && new.has_finalizer("orphan") => {
                noted.lock().insert(key.clone(), new.uid.clone());
            }
            Some(_) => {}
            None => {
                noted.lock().remove(key);
            }
        });
        let name = primary.kind.api.kind.to_lowercase();
        let identity = identity.get().cloned().unwrap_or_default();
        let memories = Mutex::default();
        Self {
            name,
            reconciler,
            settings,
            limits,
            profile,
            identity,
            cluster,
            primary,
            memories,
            orphaning,
        }
    }

    /// Subscribes to the reconciled kind now, and returns the future that runs the controller.
    pub(super) fn prepare(
        config: ControllerConfig,
        cluster: Cluster,
        life: Lifecycle,
    ) -> BoxFuture<'static, Result<(), Error>> {
        let passes = Arc::new(Self::new(config, cluster));
        let _ = passes.profile.running.set(Arc::downgrade(&passes));
        let primary = passes.primary.clone();
        let client = passes.cluster.reader.client.clone();
        let limits = passes.limits;
        let queue = Queue::metered(&passes.name, limits, &passes.cluster.shared.metrics.queues);
        passes
            .settings
            .triggers
            .iter()
            .for_each(|trigger| trigger.connect(&queue, &primary));
        let waker = queue.clone();
        let health = primary.health.subscribe();
        primary
            .store()
            .listen(move |key, old, new| waker.wake(key, cause(old, new, health.borrow().synced)));
        Box::pin(async move {
            if life.once_synced(&passes.cluster).await {
                life.ready();
                tokio::select! {
                    () = workqueue::drive(queue.clone(), passes, limits, life.token(), client.fence.clone()) => {}
                    () = workqueue::retry_after_outages(&queue, &primary) => {}
                }
            }
            Ok(())
        })
    }

    /// Whether the resource gets no pass for now, since its namespace is not served. It is woken
    /// when that changes.
    pub(super) fn sets_aside(&self, item: &WorkItem) -> bool {
        let Some(namespace) = item.key.namespace() else {
            return false;
        };
        if matches!(
            self.cluster.reader.client.install.served,
            ServedNamespaces::All
        ) {
            return false;
        }
        let reader = self.cluster.reader.tracked_by(&item.tracker);
        reader.track_serving(&self.primary, namespace);
        let Err(problem) = reader.require_served(namespace) else {
            return false;
        };
        let Some(entry) = self.primary.store().get(&item.key) else {
            return false;
        };
        self.memories.lock().remove(&item.key);
        let finalizers = self.finalizers(true);
        if entry.terminating && finalizers.iter().any(|name| entry.has_finalizer(name)) {
            let object = self.primary.kind.describe(&item.key);
            tracing::warn!(object, %problem, "a deletion waits for this operator's finalizer");
        }
        true
    }

    pub(crate) fn require_served(&self, key: &ObjectKey) -> Result<(), Error> {
        let reader = &self.cluster.reader;
        key.namespace()
            .map_or(Ok(()), |namespace| reader.require_served(namespace))
    }

    /// The context for a pass, unless the resource is gone or none of our business.
    pub(super) fn begin(&self, item: &WorkItem) -> Option<(Context, Arc<Memory>)> {
        let entry = self.primary.store().get(&item.key);
        // A resource that stopped being ours still has to be rid of the children that it got until then.
        let held =
            |entry: &Entry| entry.terminating && entry.has_finalizer(&self.children_finalizer());
        let Some(entry) = entry.filter(|entry| self.manages(entry) || held(entry)) else {
            self.memories.lock().remove(&item.key);
            return None;
        };
        let memory = self.memory_of(&entry);
        let owner = Owner {
            cache: self.primary.clone(),
            entry,
            ordered_deletion: self.settings.ordered_deletion,
            controller: self.identity.name.clone(),
        };
        let reader = self.cluster.reader.tracked_by(&item.tracker);
        let pass = Arc::new(Pass::new(owner, reader, &memory.children.lock()));
        let cx = self.context(&pass, &memory);
        Some((cx, memory))
    }

    pub(super) fn context(&self, pass: &Arc<Pass>, memory: &Memory) -> Context {
        let was_blocked = memory.passes.lock().blocked;
        Context {
            cluster: self.cluster.in_pass(pass),
            pass: pass.clone(),
            children: Children::new(
                pass.clone(),
                memory.children.clone(),
                self.identity.clone(),
                was_blocked,
            ),
            gates: Gates::new(pass.clone(), memory.gates.clone()),
            status: AuthorStatus::default(),
        }
    }

    /// What this controller knows of a resource, unless that is none of its business.
    pub(super) fn memory_if_managed(&self, resource: &Entry) -> Option<Arc<Memory>> {
        let entry = self.primary.store().get(&resource.key);
        let is_selected = self.primary.selection.covers(&resource.key)
            && self.primary.selection.labels.selects_all();
        match entry {
            Some(entry) => self.manages(&entry).then(|| self.memory_of(&entry)),
            // Its cache may be behind.
            None => is_selected.then(Arc::default),
        }
    }

    pub(super) fn manages(&self, entry: &Entry) -> bool {
        self.reconciler.manages(entry, &self.primary.kind)
    }

    pub(super) fn children_finalizer(&self) -> String {
        children::finalizer(&self.cluster.reader.client.install.name)
    }

    fn memory_of(&self, entry: &Entry) -> Arc<Memory> {
        let mut memories = self.memories.lock();
        if let Some(memory) = memories
            .get(&entry.key)
            .filter(|memory| memory.uid == entry.uid)
        {
            return memory.clone();
        }
        let memory = Arc::new(Memory::from_status(entry));
        memories.insert(entry.key.clone(), memory.clone());
        memory
    }
}

fn cause(old: Option<&Entry>, new: Option<&Entry>, synced: bool) -> Cause {
    match (old, new) {
        (Some(old), Some(new))
            if (&old.uid, old.generation, old.terminating, old.paused)
                == (&new.uid, new.generation, new.terminating, new.paused) =>
        {
            Cause::Change(new.version)
        }
        // At a start, what was already reconciled waits behind what changed while nobody was running.
        (None, Some(new))
            if !synced && Stored::of(new).observed_generation() == Some(new.generation) =>
        {
            Cause::Resync
        }
        _ => Cause::Generation,
    }
}
