//! Records a write, and answers it with the object as the request itself leaves it.

use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;
use serde_json::{Value, json};

use super::call::Call;
use super::merge;
use super::objects::{Stored, is_new_generation, next_generation, note_manager, seconds_ago};
use super::recorder::{Answer, Recorder, Refusal, Write};
use crate::api::{Kind, ObjectKey};

const APPLY: &str = "application/apply-patch+yaml";
const JSON_PATCH: &str = "application/json-patch+json";
const STRATEGIC: &str = "application/strategic-merge-patch+json";
/// In seconds, as for a pod that names none.
const GRACE_PERIOD: i64 = 30;

impl Recorder {
    pub(super) fn create(&mut self, kind: Kind, call: &Call) -> Answer {
        let metadata = &call.body["metadata"];
        let name = match (metadata["name"].as_str(), metadata["generateName"].as_str()) {
            (Some(name), _) => name.to_owned(),
            (None, Some(start)) => format!("{start}{:0>5}", self.objects.version()),
            (None, None) => return Err(Refusal::Invalid("metadata.name: Required value".into())),
        };
        let key = ObjectKey::new(call.namespace.as_deref(), &name);
        if self.objects.get(&kind, &key).is_some() {
            return Err(Refusal::Conflict("it already exists"));
        }
        let new = Stored::new(kind, key, call.body.clone());
        Ok(self.store("create", new, call))
    }

    /// A patch or an update.
    pub(super) fn change(&mut self, kind: Kind, call: &Call) -> Answer {
        let is_apply = call.content_type == APPLY && call.subresource.is_empty();
        let old = match self.stored(&kind, call) {
            Err(_) if is_apply => {
                self.permit(call, "create")?;
                let mut new = Stored::new(kind, call.key(), call.body.clone());
                self.note_apply(&mut new, call);
                return Ok(self.store("create", new, call));
            }
            other => other?,
        };
        let mut new = old.clone();
        let mut changed = patched(&old, call)?;
        for field in ["uid", "resourceVersion"] {
            let expected = &mut changed["metadata"][field];
            if expected.is_null() {
                expected.clone_from(&old.object["metadata"][field]);
            } else if *expected != old.object["metadata"][field] {
                return Err(Refusal::Conflict("the object has been modified"));
            }
        }
        if call.subresource.is_empty() {
            self.check_mutable(&old, &changed)?;
            if is_new_generation(&old.object, &changed) {
                next_generation(&mut changed["metadata"]);
            }
            new.object = changed;
        } else {
            new.object["status"] = changed["status"].take();
        }
        if is_apply {
            self.note_apply(&mut new, call);
        }
        if without_managers(&new.object) != without_managers(&old.object) {
            return Ok(self.store("update", new, call));
        }
        if !call.is_dry_run() {
            new = self.objects.put(new);
        }
        Ok(new.object)
    }

    pub(super) fn delete(&mut self, kind: &Kind, call: &Call) -> Answer {
        let mut stored = self.stored(kind, call)?;
        let uid = call.body["preconditions"]["uid"].as_str();
        if uid.is_some_and(|uid| uid != stored.uid()) {
            return Err(Refusal::Conflict("the UID in the precondition differs"));
        }
        if call.is_dry_run() {
            return Ok(stored.object);
        }
        let is_running =
            *kind == Kind::of::<Pod>() && stored.object["spec"]["nodeName"].is_string();
        let metadata = &mut stored.object["metadata"];
        let has_finalizers = !metadata["finalizers"][0].is_null();
        if is_running || has_finalizers || call.body["propagationPolicy"] == "Orphan" {
            let period = if is_running { GRACE_PERIOD } else { 0 };
            metadata["deletionTimestamp"] = seconds_ago(-period);
            metadata["deletionGracePeriodSeconds"] = period.into();
            if !is_running && !has_finalizers {
                metadata["finalizers"] = json!(["orphan"]);
            }
            stored = self.objects.put(stored);
        } else {
            self.objects.remove(kind, &stored.key);
        }
        self.record("delete", &stored);
        Ok(stored.object)
    }

    fn note_apply(&mut self, new: &mut Stored, call: &Call) {
        new.applied = call.body.clone();
        if let Some(metadata) = new.applied["metadata"].as_object_mut() {
            metadata.retain(|field, _| field != "uid" && field != "resourceVersion");
        }
        note_manager(&mut new.object, &self.operator);
        if !call.is_dry_run() {
            self.applies.push(new.clone());
        }
    }

    fn store(&mut self, verb: &'static str, new: Stored, call: &Call) -> Value {
        if call.is_dry_run() {
            return self.objects.clone().put(new).object;
        }
        let generation = |stored: &Stored| stored.object["metadata"]["generation"].as_i64();
        let earlier = self.objects.get(&new.kind, &new.key).map(generation);
        let mut new = self.objects.put(new);
        self.record(verb, &new);
        if earlier != Some(generation(&new)) {
            new = self.complete(new);
        }
        new.object
    }

    /// A further change to what the pass has just written is part of that write.
    fn record(&mut self, verb: &'static str, Stored { kind, key, .. }: &Stored) {
        let mut writes = self.writes.iter();
        let last = writes.rfind(|write| write.kind == *kind && write.key == *key);
        if verb != "update" || last.is_none() {
            self.writes.push(Write {
                verb,
                kind: kind.clone(),
                key: key.clone(),
            });
        }
    }
}

fn patched(old: &Stored, call: &Call) -> Answer {
    let mut object = old.object.clone();
    match call.content_type.as_str() {
        _ if call.verb == "update" => object.clone_from(&call.body),
        APPLY if call.subresource.is_empty() => merge::apply(&mut object, &call.body, &old.applied),
        JSON_PATCH => {
            let invalid = |error: &dyn std::error::Error| Refusal::Invalid(error.to_string());
            let patch =
                json_patch::Patch::deserialize(&call.body).map_err(|error| invalid(&error))?;
            json_patch::patch(&mut object, &patch).map_err(|error| invalid(&error))?;
        }
        // How a list is merged is in the server's schema.
        STRATEGIC if has_list(&call.body) => return Err(Refusal::needs_a_server()),
        _ => json_patch::merge(&mut object, &call.body),
    }
    if !object["metadata"].is_object() {
        return Err(Refusal::Invalid("metadata: Required value".to_owned()));
    }
    Ok(object)
}

fn has_list(value: &Value) -> bool {
    let mut fields = value.as_object().into_iter().flatten();
    value.is_array() || fields.any(|(_, field)| has_list(field))
}

fn without_managers(object: &Value) -> Value {
    let mut object = object.clone();
    object["metadata"]["managedFields"] = Value::Null;
    object
}
