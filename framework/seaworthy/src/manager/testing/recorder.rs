//! Stands where the connection to the API server would: it answers a read from the given objects, and
//! records a write.

use std::sync::{Arc, Weak};

use http::{Request, Response};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::events::v1::Event;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tower::BoxError;

use super::call::{Call, at};
use super::kinds::Kinds;
use super::objects::{Objects, Stored};
use super::{Named, Pods};
use crate::api::{Access, Kind, ObjectKey};
use crate::cache::CachedClient;

/// What a test has said that only a server or a controller could.
#[derive(Default)]
pub(super) struct Facts {
    pub(super) pods: Vec<(Named, Pods)>,
    pub(super) statuses: Vec<(Named, Value)>,
    /// API versions and kinds.
    pub(super) installed: Vec<(String, String)>,
    pub(super) immutable: Vec<(Kind, String)>,
}

#[derive(Default)]
pub(super) struct Recorder {
    pub(super) objects: Objects,
    pub(super) kinds: Kinds,
    pub(super) facts: Facts,
    pub(super) operator: String,
    /// The operator's namespace.
    pub(super) home: String,
    /// By the controller's process.
    pub(super) declared: Vec<Access>,
    /// Its caches get what is given after their lists.
    pub(super) client: Weak<CachedClient>,
    pub(super) writes: Vec<Write>,
    /// The body of the last apply of each object.
    pub(super) applies: Vec<Stored>,
    pub(super) events: Vec<Value>,
    /// Why the first request that needed a server has no answer.
    pub(super) unanswered: Option<String>,
}

#[derive(Clone)]
pub(super) struct Write {
    pub(super) verb: &'static str,
    pub(super) kind: Kind,
    pub(super) key: ObjectKey,
}

pub(super) enum Refusal {
    Forbidden(String),
    NotFound,
    Conflict(&'static str),
    Immutable(String),
    Invalid(String),
    /// Only a server could say. It fails the test, whatever the reconciler makes of it.
    Unanswerable(String),
}

pub(super) type Answer = Result<Value, Refusal>;

/// A client whose requests all go to `recorder`.
pub(super) fn client(recorder: &Arc<Mutex<Recorder>>) -> kube::Client {
    let recorder = recorder.clone();
    let service = tower::service_fn(move |request| respond(recorder.clone(), request));
    kube::Client::new(service, "default")
}

async fn respond(
    recorder: Arc<Mutex<Recorder>>,
    request: Request<Body>,
) -> Result<Response<Body>, BoxError> {
    let (head, body) = request.into_parts();
    let call = Call::parse(&head, &body.collect_bytes().await?);
    if call.as_ref().is_some_and(|call| call.verb == "watch") {
        std::future::pending::<()>().await;
    }
    let mut recorder = recorder.lock();
    let answer = match &call {
        Some(call) => recorder.answer(call),
        None => recorder.discover(head.uri.path()),
    };
    let (code, body) = match answer {
        Ok(body) => (200, body),
        Err(refusal) => {
            if let Refusal::Unanswerable(why) = &refusal {
                let request = format!("{} {}: {why}", head.method, head.uri.path());
                recorder.unanswered.get_or_insert(request);
            }
            refusal.into_status()
        }
    };
    let body = Body::from(body.to_string().into_bytes());
    Ok(Response::builder().status(code).body(body)?)
}

impl Recorder {
    /// Gives `stored` the pods and the status that the test has named for it, and returns it so.
    pub(super) fn complete(&mut self, mut stored: Stored) -> Stored {
        let is_meant = |named: &Named| named.matches(&stored.kind, &stored.key);
        let pods = self.facts.pods.iter().rfind(|(named, _)| is_meant(named));
        let mut statuses = self.facts.statuses.iter();
        let status = statuses.rfind(|(named, _)| is_meant(named));
        let mut status = status.map(|(_, status)| status.clone());
        if let Some((_, pods)) = pods {
            let members = pods.of(&stored);
            status.get_or_insert(members.status);
            self.replace_members(stored.uid(), members.objects);
        }
        match status {
            Some(status) => {
                stored.object["status"] = status;
                self.objects.put(stored)
            }
            None => stored,
        }
    }

    /// Shows the caches an object that no reply has.
    pub(super) fn announce(&self, stored: &Stored) {
        let raw = serde_json::from_str(&stored.object.to_string());
        if let Some((client, raw)) = self.client.upgrade().zip(raw.ok()) {
            client.caches.replied(&stored.kind, &raw);
        }
    }

    pub(super) fn permit(&self, call: &Call, verb: &str) -> Result<(), Refusal> {
        let refusal = call.refusal(verb, &self.declared, &self.home);
        refusal.map_or(Ok(()), |why| Err(Refusal::Forbidden(why)))
    }

    fn replace_members(&mut self, workload: &str, members: Vec<Stored>) {
        let dependents = |owner: &str| -> Vec<Stored> {
            let owned = self.objects.iter().filter(|other| other.is_owned_by(owner));
            let is_member = |other: &&Stored| {
                let name = other.kind.api.kind.as_str();
                matches!(name, "Pod" | "ReplicaSet" | "ControllerRevision")
            };
            owned.filter(is_member).cloned().collect()
        };
        let mut former = dependents(workload);
        former.extend(former.clone().iter().flat_map(|set| dependents(set.uid())));
        former.retain(|former| members.iter().all(|member| member.uid() != former.uid()));
        for former in former {
            self.objects.remove(&former.kind, &former.key);
            if let Some(client) = self.client.upgrade() {
                client
                    .caches
                    .removed(&former.kind, &former.key, former.uid());
            }
        }
        for member in members {
            let member = self.objects.put(member);
            self.announce(&member);
        }
    }

    fn discover(&self, path: &str) -> Answer {
        let steps = Vec::from_iter(path.split('/').skip(1));
        match steps.as_slice() {
            ["api", version] => Ok(self.kinds.resources(version)),
            ["apis", group] => Ok(self.kinds.group(group)),
            ["apis", group, version] => Ok(self.kinds.resources(&format!("{group}/{version}"))),
            // A gate asks whether the kind of an object without a status has one.
            ["openapi", "v3", "apis", group, version] => {
                match self.kinds.undefined_in(&format!("{group}/{version}")) {
                    Some(kind) => Err(Refusal::Unanswerable(format!(
                        "only a server knows whether a {0} has a status; give it one with \
                         `.status::<{0}>(name, &status)`, or give its definition",
                        kind.api.kind
                    ))),
                    None => Err(Refusal::NotFound),
                }
            }
            _ => Err(Refusal::needs_a_server()),
        }
    }

    fn answer(&mut self, call: &Call) -> Answer {
        self.permit(call, call.verb)?;
        let kind = self.kinds.find(&call.api_version, &call.plural);
        let kind = kind.cloned().ok_or(Refusal::NotFound)?;
        let mut of_kind = self.objects.iter().filter(|stored| stored.kind.is(&kind));
        if let Some(other) = of_kind.find(|stored| stored.kind != kind) {
            return Err(Refusal::Unanswerable(format!(
                "only a server converts {}; give it as {}",
                other.kind.describe(&other.key),
                kind.api.api_version
            )));
        }
        drop(of_kind);
        match (call.verb, call.subresource.as_str()) {
            ("get", "" | "status") => Ok(self.stored(&kind, call)?.object),
            ("list", "") => self.list(&kind, call),
            ("create", "") if kind == Kind::of::<Event>() => {
                self.events.push(call.body.clone());
                Ok(call.body.clone())
            }
            ("create", "") => self.create(kind, call),
            ("patch" | "update", "" | "status") => self.change(kind, call),
            ("delete", "") => self.delete(&kind, call),
            _ => Err(Refusal::needs_a_server()),
        }
    }

    pub(super) fn stored(&self, kind: &Kind, call: &Call) -> Result<Stored, Refusal> {
        let stored = self.objects.get(kind, &call.key());
        stored.cloned().ok_or(Refusal::NotFound)
    }

    fn list(&self, kind: &Kind, call: &Call) -> Answer {
        let mut items = Vec::new();
        for stored in self.objects.iter().filter(|stored| stored.kind == *kind) {
            if call.selects(&stored.object).map_err(Refusal::Invalid)? {
                items.push(&stored.object);
            }
        }
        Ok(json!({"metadata": {"resourceVersion": self.objects.version()}, "items": items}))
    }

    /// Refuses the change from `old` to `new` if the test has said that the server would.
    pub(super) fn check_mutable(&self, old: &Stored, new: &Value) -> Result<(), Refusal> {
        const CLAIMS: &str = "spec.volumeClaimTemplates";
        let differs = |field: &str| at(&old.object, field) != at(new, field);
        let mut immutable = self.facts.immutable.iter();
        match immutable.find(|(kind, field)| kind.is(&old.kind) && differs(field)) {
            Some((_, field)) => Err(Refusal::Immutable(field.clone())),
            // Claims grow only upon the server's refusal, so to take this change would hide that.
            None if old.kind == Kind::of::<StatefulSet>() && differs(CLAIMS) => {
                Err(Refusal::Unanswerable(format!(
                    "it changes the claim templates; say that the server refuses that, with \
                     `.immutable::<StatefulSet>({CLAIMS:?})`"
                )))
            }
            None => Ok(()),
        }
    }
}

impl Refusal {
    pub(super) fn needs_a_server() -> Self {
        Self::Unanswerable(
            "only a server can answer this; test it with seaworthy-testkit".to_owned(),
        )
    }

    fn into_status(self) -> (u16, Value) {
        let mut causes = Vec::new();
        let (code, reason, message) = match self {
            Self::Forbidden(why) => (403, "Forbidden", why),
            Self::NotFound => (404, "NotFound", "it was not given".to_owned()),
            Self::Conflict(why) => (409, "Conflict", why.to_owned()),
            Self::Immutable(field) => {
                causes.push(json!({"field": field, "message": "field is immutable"}));
                (422, "Invalid", format!("{field}: field is immutable"))
            }
            Self::Invalid(why) => (422, "Invalid", why),
            Self::Unanswerable(why) => (501, "NotImplemented", why),
        };
        let status = json!({
            "apiVersion": "v1",
            "kind": "Status",
            "status": "Failure",
            "code": code,
            "reason": reason,
            "message": message,
            "details": {"causes": causes},
        });
        (code, status)
    }
}
