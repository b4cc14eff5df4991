//! What a pass has done, for a test to assert on.

use std::fmt;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::Deserialize;
use serde_json::Value;

use super::Named;
use super::given::named;
use super::objects::{Objects, Stored};
use super::recorder::{Recorder, Write};
use crate::api::{Error, Object, ObjectKey, Stop};
use crate::children::ChildId;
use crate::controller::Ending;

/// One pass, from [`Given::reconcile`](super::Given::reconcile). Display it in a failed assertion to see all
/// that it did.
///
/// Its lists name an object as messages do, such as `Deployment default/web`.
pub struct Recorded {
    pub(super) objects: Objects,
    resource: ChildId,
    writes: Vec<Write>,
    applies: Vec<Stored>,
    events: Vec<Value>,
    ending: Ending,
}

impl Recorded {
    pub(super) fn new(recorder: Recorder, resource: ChildId, ending: Ending) -> Self {
        let mut writes = recorder.writes;
        writes.retain(|write| (&write.kind, &write.key) != (&resource.0, &resource.1));
        Self {
            objects: recorder.objects,
            resource,
            writes,
            applies: recorder.applies,
            events: recorder.events,
            ending,
        }
    }

    /// The child as the pass applied it, with its marks, even if that changed nothing. One that the pass only
    /// kept, as with [`once`](crate::Apply::once), is the given one.
    pub fn applied<K: Object>(&self, key: impl Into<ObjectKey>) -> Result<K, Error> {
        let wanted = named::<K>(key);
        let stored = self.find(&wanted, self.wanted(), "the pass has applied no such child")?;
        let mut applies = self.applies.iter();
        let sent = applies.rfind(|sent| sent.kind == stored.kind && sent.key == stored.key);
        decode(stored, sent.map_or(&stored.object, |sent| &sent.applied))
    }

    /// Any object as the pass has left it. The resource itself has its status and finalizers.
    pub fn object<K: Object>(&self, key: impl Into<ObjectKey>) -> Result<K, Error> {
        let stored = self.find(
            &named::<K>(key),
            self.objects.iter(),
            "there is no such object",
        )?;
        decode(stored, &stored.object)
    }

    /// The children that the pass has applied or kept, sorted.
    pub fn children(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.wanted().map(|child| child.kind.describe(&child.key)));
        names.sort();
        names
    }

    /// What it has changed besides the resource itself, in order: `create`, `update` or `delete`, and the object.
    pub fn writes(&self) -> Vec<String> {
        let describe =
            |write: &Write| format!("{} {}", write.verb, write.kind.describe(&write.key));
        self.writes.iter().map(describe).collect()
    }

    /// What it has pruned or otherwise deleted, in order.
    pub fn deleted(&self) -> Vec<String> {
        let deletions = self.writes.iter().filter(|write| write.verb == "delete");
        deletions
            .map(|write| write.kind.describe(&write.key))
            .collect()
    }

    /// Whether the resource has this condition, such as `Ready`, and it is True.
    pub fn is(&self, type_: &str) -> bool {
        self.condition(type_)
            .is_some_and(|condition| condition.status == "True")
    }

    /// A condition of the resource.
    pub fn condition(&self, type_: &str) -> Option<Condition> {
        self.conditions().find(|condition| condition.type_ == type_)
    }

    /// The events in order, each as `TYPE REASON: NOTE`.
    pub fn events(&self) -> Vec<String> {
        let describe = |event: &Value| {
            let [type_, reason, note] =
                ["type", "reason", "note"].map(|field| event[field].as_str().unwrap_or_default());
            format!("{type_} {reason}: {note}")
        };
        self.events.iter().map(describe).collect()
    }

    /// When the pass runs again though nothing changes. `None` after a failure too, which has a backoff.
    pub fn requeue(&self) -> Option<Duration> {
        self.ending.requeue
    }

    /// Why the pass ended early, if it did.
    pub fn stop(&self) -> Option<&Stop> {
        self.ending.result.as_ref().err()
    }

    fn wanted(&self) -> impl Iterator<Item = &Stored> {
        let wanted = self.ending.wanted.iter();
        wanted.filter_map(|(kind, key)| self.objects.get(kind, key))
    }

    fn conditions(&self) -> impl Iterator<Item = Condition> {
        let resource = self.objects.get(&self.resource.0, &self.resource.1);
        let conditions =
            resource.and_then(|stored| stored.object["status"]["conditions"].as_array());
        let conditions = conditions.into_iter().flatten();
        conditions.filter_map(|condition| Condition::deserialize(condition).ok())
    }

    /// Of several with that name, the one in the resource's namespace is meant.
    fn find<'a>(
        &self,
        wanted: &Named,
        among: impl Iterator<Item = &'a Stored>,
        absence: &str,
    ) -> Result<&'a Stored, Error> {
        let mut found =
            Vec::from_iter(among.filter(|stored| wanted.matches(&stored.kind, &stored.key)));
        let is_near = |stored: &&Stored| stored.key.namespace() == self.resource.1.namespace();
        if found.iter().any(is_near) {
            found.retain(is_near);
        }
        let problem = match found.as_slice() {
            [stored] => return Ok(stored),
            [] => absence,
            _ => "several have that name",
        };
        Err(Error::Run {
            step: format!("show {}", wanted.kind.describe(&wanted.key)),
            problem: format!("{problem}. {self}"),
        })
    }
}

impl fmt::Display for Recorded {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, key) = &self.resource;
        write!(formatter, "The pass over {} ", kind.describe(key))?;
        match self.stop() {
            Some(stop) => write!(formatter, "stopped with {}: {stop}", stop.reason())?,
            None => write!(formatter, "ran to its end")?,
        }
        let conditions = self.conditions().map(|condition| {
            let Condition {
                type_,
                status,
                reason,
                message,
                ..
            } = condition;
            format!("{type_}={status} {reason}: {message}")
        });
        let requeue = self.requeue().map(|delay| format!("{delay:?}"));
        let sections = [
            ("child", self.children()),
            ("write", self.writes()),
            ("condition", conditions.collect()),
            ("event", self.events()),
            ("requeue", Vec::from_iter(requeue)),
        ];
        for (title, lines) in sections {
            for line in lines {
                write!(formatter, "\n  {title}: {line}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Recorded {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// The first status that the framework writes may lack the author's required fields.
fn decode<K: Object>(stored: &Stored, object: &Value) -> Result<K, Error> {
    let mut decoded = serde_path_to_error::deserialize(object);
    if decoded
        .as_ref()
        .is_err_and(|error| error.path().to_string() == "status")
    {
        let mut bare = object.clone();
        bare["status"].take();
        decoded = serde_path_to_error::deserialize(bare);
    }
    decoded.map_err(|error| Error::Decode {
        object: stored.kind.describe(&stored.key),
        problem: error.to_string(),
    })
}
