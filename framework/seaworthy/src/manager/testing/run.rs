//! Puts the given objects before a controller, and runs its pass.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ObjectReference, Secret};
use kube::api::DynamicObject;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::objects::{Stored, seconds_ago};
use super::recorder::{self, Recorder};
use super::{Given, Named, Recorded, mistake};
use crate::api::marks::OWNER_UID;
use crate::api::{Error, Kind, ObjectKey};
use crate::children::move_string_data;
use crate::client::Clients;
use crate::controller::ControllerLoop;
use crate::manager::{Manager, Process, Writes};

/// The reason of an event that follows the pass's own, so that its arrival shows that they are all there.
const LAST_EVENT: &str = "EndOfRecording";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Reconcile,
    Cleanup,
}

/// A test may itself be on a runtime, whose threads cannot start another.
pub(super) fn on_own_thread(
    given: Given,
    resource: &Named,
    phase: Phase,
) -> Result<Recorded, Error> {
    let work = || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|error| Error::run("start a runtime", &error))?;
        let recorded = runtime.block_on(record(given, resource, phase));
        runtime.shutdown_background();
        recorded
    };
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

async fn record(mut given: Given, resource: &Named, phase: Phase) -> Result<Recorded, Error> {
    // The test has chosen the resource, whatever its namespace.
    given.operator.install.served = Default::default();
    let mut recorder = Recorder {
        objects: given.earlier,
        kinds: given.kinds,
        facts: given.facts,
        operator: given.operator.install.name.clone(),
        home: given.operator.install.namespace.clone(),
        ..Recorder::default()
    };
    recorder.load(given.objects)?;
    let key = recorder.find_resource(resource)?;

    let recorder = Arc::new(Mutex::new(recorder));
    let clients = Clients {
        guarded: recorder::client(&recorder),
        watching: recorder::client(&recorder),
    };
    let manager = Manager::with_clients(&given.operator, Writes::Real, |_, _| Ok(clients))?;
    let client = manager.shared.client.clone();
    client.fence.begin_without_end();
    recorder.lock().client = Arc::downgrade(&client);
    let mut candidates = Vec::new();
    for process in &given.operator.processes {
        let controllers = controllers(process, &manager, &resource.kind);
        candidates.extend(controllers.map(|controller| (controller, process)));
    }
    let declared_by = |process: &Process| {
        let runnables = process.runnables.iter();
        Vec::from_iter(runnables.flat_map(|runnable| runnable.declared.clone()))
    };
    let processes = given.operator.processes.iter();
    recorder.lock().declared = processes.flat_map(declared_by).collect();
    manager.start_caches();
    tokio::spawn(manager.event_sender);
    for (controller, _) in &candidates {
        synced(controller, &recorder).await?;
    }

    let mut candidates = candidates.into_iter();
    let name = resource.kind.describe(&key);
    let (controller, process) = candidates
        .find(|(controller, _)| controller.has_pass_for(&key))
        .ok_or_else(|| mistake(format!("no controller of the operator manages {name}")))?;
    {
        let mut recorder = recorder.lock();
        recorder.declared = declared_by(process);
        recorder.load_children(&controller, &key, given.children);
        if phase == Phase::Cleanup {
            recorder.begin_deletion(&controller, &key);
        }
        for stored in recorder.objects.clone().iter() {
            // What an earlier object's facts have replaced is gone.
            if let Some(stored) = recorder.objects.get(&stored.kind, &stored.key).cloned() {
                let stored = recorder.complete(stored);
                recorder.announce(&stored);
            }
        }
    }

    let ending = controller.pass_alone(&key).await;
    let ending = ending.ok_or_else(|| {
        mistake(format!(
            "{name} has no finalizer, so it goes without a pass"
        ))
    })?;
    let anything = ObjectReference::default();
    client.events.record_always(anything, LAST_EVENT, "").await;
    let is_last = |event: &mut Value| event["reason"] == LAST_EVENT;
    while recorder.lock().events.pop_if(is_last).is_none() {
        tokio::task::yield_now().await;
    }
    let recorder = std::mem::take(&mut *recorder.lock());
    match &recorder.unanswered {
        Some(request) => Err(mistake(request)),
        None => Ok(Recorded::new(
            recorder,
            (resource.kind.clone(), key),
            ending,
        )),
    }
}

/// The controllers for `kind`, with their caches opened.
fn controllers(
    process: &Process,
    manager: &Manager,
    kind: &Kind,
) -> impl Iterator<Item = ControllerLoop> {
    process.runnables.iter().filter_map(move |runnable| {
        let config = runnable.config.clone()?;
        let is_for_kind = runnable.declared.first()?.kind == *kind;
        is_for_kind.then(|| ControllerLoop::new(config, manager.cluster(&runnable.declared)))
    })
}

async fn synced(controller: &ControllerLoop, recorder: &Mutex<Recorder>) -> Result<(), Error> {
    for cache in controller.cluster.reader.caches() {
        let mut health = cache.health.subscribe();
        // The cache holds the sender, so this cannot fail.
        let _ = health
            .wait_for(|health| health.synced || health.problem.is_some())
            .await;
        if let Some(problem) = health.borrow().problem.clone() {
            return Err(mistake(
                recorder.lock().unanswered.take().unwrap_or(problem),
            ));
        }
    }
    Ok(())
}

impl Recorder {
    fn load(&mut self, objects: Vec<Value>) -> Result<(), Error> {
        for stored in self.objects.iter() {
            self.kinds.install(stored.kind.clone());
            self.kinds.define(&stored.object);
        }
        objects.iter().for_each(|object| self.kinds.define(object));
        for (api_version, kind) in &self.facts.installed {
            self.kinds.install_named(api_version, kind);
        }
        for mut object in objects {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let kind = self
                .kinds
                .install_named(&text(&object["apiVersion"]), &text(&object["kind"]));
            let metadata = &object["metadata"];
            let namespace = metadata["namespace"].as_str().unwrap_or("default");
            let key = ObjectKey::new(
                kind.namespaced.then_some(namespace),
                &text(&metadata["name"]),
            );
            if key.name().is_empty() {
                return Err(mistake(format!(
                    "a given {} has no metadata.name",
                    kind.api.kind
                )));
            }
            let name = kind.describe(&key);
            serde_path_to_error::deserialize::<_, DynamicObject>(&object)
                .map_err(|error| mistake(format!("{name}: {error}")))?;
            if kind == Kind::of::<Secret>() {
                Secret::deserialize(&object)
                    .map_err(|error| mistake(format!("{name}: {error}")))?;
                move_string_data(&mut object);
            }
            self.objects
                .give(Stored::new(kind, key, object), &self.operator);
        }
        Ok(())
    }

    fn find_resource(&self, resource: &Named) -> Result<ObjectKey, Error> {
        let objects = self.objects.iter();
        let mut found = objects.filter(|stored| resource.matches(&stored.kind, &stored.key));
        let name = resource.kind.describe(&resource.key);
        match (found.next(), found.next()) {
            (Some(stored), None) => Ok(stored.key.clone()),
            (None, _) => Err(mistake(format!("no {name} was given"))),
            _ => Err(mistake(format!(
                "{name} was given in several namespaces; name one"
            ))),
        }
    }

    fn load_children(
        &mut self,
        controller: &ControllerLoop,
        owner: &ObjectKey,
        children: Vec<(Kind, Value)>,
    ) {
        for (kind, child) in children {
            let status = child.get("status").cloned();
            let Some((key, applied)) = controller.as_child(owner, &kind, child) else {
                continue;
            };
            let mut stored = Stored::new(kind, key, applied.clone());
            stored.applied = applied;
            if let Some(status) = status {
                stored.object["status"] = status;
            }
            self.objects.give(stored, &self.operator);
        }
    }

    fn begin_deletion(&mut self, controller: &ControllerLoop, key: &ObjectKey) {
        let Some(mut resource) = self.objects.get(&controller.primary.kind, key).cloned() else {
            return;
        };
        let has_distant_child = self.objects.iter().any(|other| {
            other.object["metadata"]["annotations"][OWNER_UID] == resource.uid()
                && key.namespace().is_some()
                && key.namespace() != other.key.namespace()
        });
        let metadata = &mut resource.object["metadata"];
        let mut finalizers =
            Vec::<String>::deserialize(&metadata["finalizers"]).unwrap_or_default();
        for name in controller.finalizers(has_distant_child) {
            if !finalizers.contains(&name) {
                finalizers.push(name);
            }
        }
        metadata["finalizers"] = json!(finalizers);
        metadata["deletionTimestamp"] = seconds_ago(0);
        metadata["deletionGracePeriodSeconds"] = 0.into();
        self.objects.put(resource);
    }
}
