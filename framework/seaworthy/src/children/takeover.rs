//! The first apply to an object that somebody else made: it restarts no pod, and drops what only they set.
//!
//! An apply removes only the fields that it has set before. So the earlier manager's fields are first moved into our
//! `managedFields` entry. Those in a pod template wait, with our label, for the author's next change to that template.

use std::sync::Arc;

use kube::api::Patch;
use serde_json::{Map, Value, json};

use super::apply::changed;
use super::desired::Draft;
use super::field_set;
use super::marks::{Inherited, MANAGED_BY};
use super::ownership::Standing;
use crate::cache::{Cache, Entry};
use crate::cluster::decode;
use crate::object::{Kind, ObjectKey};
use crate::{Context, Error, Result};

/// Nothing is dropped from these: their fields are data, or bind data, or cannot change.
const KEPT_KINDS: [(&str, &str); 7] = [
    ("", "Secret"),
    ("", "PersistentVolumeClaim"),
    ("", "PersistentVolume"),
    ("", "Namespace"),
    ("", "Pod"),
    ("batch", "Job"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
];

/// The `managedFields` of an object, as they are being rearranged.
struct Managers<'a> {
    kind: &'a Kind,
    key: &'a ObjectKey,
    operator: String,
    entries: Vec<Value>,
    /// The entries as the API server has them, and at which resource version.
    stored: Vec<Value>,
    version: String,
}

impl Context {
    /// Whether a plain apply would leave another's fields behind, or restart pods for the sake of our label.
    pub(super) fn is_takeover(
        &self,
        standing: &Standing,
        draft: &Draft,
        entry: &Entry,
        live: &Value,
        keeps_inherited_template: bool,
    ) -> bool {
        let has_applied = entry.marks.as_ref().is_some_and(|marks| marks.fields.is_some());
        let needs_label = draft.has_pods && !keeps_inherited_template && !self.labels_its_pods(live);
        *standing != Standing::Child || !has_applied || needs_label
    }

    /// The outer error stops the pass. The inner one is the API server's answer to the apply.
    pub(super) async fn take_over(
        &mut self,
        cache: &Cache,
        draft: &Draft,
        entry: &Entry,
        standing: &Standing,
    ) -> Result<Result<Arc<Entry>, Error>> {
        let (kind, key) = (&cache.kind, &draft.key);
        let raw = self.cluster.hub.fetch(kind, key).await?.ok_or_else(|| changed(kind, key))?;
        let fresh = cache.entry(&raw);
        // A workload's status moves all the time, and the author's child cannot rest on that.
        let is_as_read = fresh.uid == entry.uid
            && fresh.controller_uid() == entry.controller_uid()
            && (fresh.version == entry.version
                || (fresh.generation > 0 && fresh.generation == entry.generation))
            && draft.expected.as_ref().is_none_or(|expected| *expected == fresh.version.to_string());
        if !is_as_read {
            return Err(changed(kind, key));
        }
        let live: Value = decode(kind, &raw)?;
        let mut managers = Managers::of(kind, key, self.owner.operator(), &live);

        let is_from_another = matches!(standing, Standing::Controlled | Standing::Free(_))
            && live["metadata"]["labels"][MANAGED_BY] != self.owner.operator();
        if is_from_another {
            managers.set_our_namesake_aside();
            self.store(&mut managers).await?;
        }
        let earlier = managers.earlier(&draft.object);
        let is_restored = !is_from_another && managers.ours().is_none();
        let record = entry.marks.as_ref().and_then(|marks| marks.inherited.as_deref());
        let inherited = self.template_to_inherit(&managers, draft, &live, record, earlier.as_deref()).await?;
        let desired = draft.finish(inherited.as_ref());
        let before = managers.entries.clone();

        let drops = !KEPT_KINDS.contains(&(kind.api.group.as_str(), kind.api.kind.as_str()));
        if let Some(earlier) = &earlier {
            if is_from_another && drops {
                let fixed = self.fixed_fields(&managers, earlier, &desired.object, &live).await?;
                managers.take(earlier, |set| droppable(set, draft.has_pods, &fixed));
            } else if is_restored {
                // Whoever restored it holds every field, and some of those were set by others.
                managers.take(earlier, |set| field_set::shared(set, &desired.object));
            }
        }
        let template_manager = match record {
            Some(record) => record.manager.as_ref(),
            None => earlier.as_ref().filter(|_| is_from_another),
        };
        let changes_template = draft.has_pods && inherited.is_none() && !self.labels_its_pods(&live);
        if let Some(manager) = template_manager.filter(|_| changes_template && drops) {
            managers.take(manager, |set| field_set::only(set, &["f:spec", "f:template"]));
        }
        self.store(&mut managers).await?;

        let sent = self.send(cache, &desired, &[("resourceVersion", &managers.version)]).await;
        if sent.as_ref().is_err_and(|error| error.code() == Some(422)) && managers.entries != before {
            // A field that cannot be dropped stays theirs.
            managers.entries = before;
            self.store(&mut managers).await?;
            return Ok(self.send(cache, &desired, &[("resourceVersion", &managers.version)]).await);
        }
        Ok(sent)
    }

    /// Says so if the live pod template lacks our label, and the author's would not change it.
    async fn template_to_inherit(
        &self,
        managers: &Managers<'_>,
        draft: &Draft,
        live: &Value,
        record: Option<&Inherited>,
        earlier: Option<&str>,
    ) -> Result<Option<Inherited>> {
        if !draft.has_pods {
            return Ok(None);
        }
        let digest = draft.template_digest();
        if let Some(record) = record {
            return Ok((record.digest == digest).then(|| record.clone()));
        }
        if self.labels_its_pods(live) {
            return Ok(None);
        }
        // Only the server knows its defaults, and that `1000m` is `1`.
        let inherited = Inherited { digest, manager: earlier.map(str::to_owned) };
        let mut object = draft.finish(Some(&inherited)).object;
        // What is wrong with the rest of the spec has no bearing on the template.
        if let Some(spec) = object["spec"].as_object_mut().filter(|_| managers.ours().is_none()) {
            spec.retain(|field, _| field == "template");
        }
        let apply = Patch::Apply(object);
        match self.cluster.hub.try_patch(managers.kind, managers.key, &apply).await {
            Ok(result) => Ok((result["spec"]["template"] == live["spec"]["template"]).then_some(inherited)),
            Err(error) if error.code() == Some(422) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The paths of the fields that only `manager` sets, and that the API server would not let go.
    async fn fixed_fields(
        &self,
        managers: &Managers<'_>,
        manager: &str,
        desired: &Value,
        live: &Value,
    ) -> Result<Vec<Vec<String>>> {
        let has_template = live["spec"]["template"].is_object() && desired["spec"]["template"].is_object();
        let theirs = droppable(&managers.fields_of(manager), has_template, &[]);
        let omitted = field_set::omitted(&theirs, desired);
        let is_refused = async |paths: &[Vec<String>]| {
            let mut removal = json!({});
            for path in paths {
                *path.iter().fold(&mut removal, |field, name| &mut field[name]) = Value::Null;
            }
            match self.cluster.hub.try_patch(managers.kind, managers.key, &Patch::Merge(removal)).await {
                Ok(_) => Ok(false),
                Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => Ok(true),
                Err(error) => Err(error),
            }
        };
        let mut fixed = Vec::new();
        if !omitted.is_empty() && is_refused(&omitted).await? {
            for path in omitted {
                if is_refused(std::slice::from_ref(&path)).await? {
                    fixed.push(path);
                }
            }
        }
        Ok(fixed)
    }

    async fn store(&mut self, managers: &mut Managers<'_>) -> Result {
        if managers.entries != managers.stored {
            let metadata = json!({"resourceVersion": managers.version, "managedFields": managers.entries});
            let patch = Patch::Merge(json!({"metadata": metadata}));
            let raw = self.cluster.hub.patch(managers.kind, managers.key, &patch).await?;
            self.findings.written.push(raw.version());
            managers.version = raw.version().to_string();
            managers.stored.clone_from(&managers.entries);
        }
        Ok(())
    }

    fn labels_its_pods(&self, workload: &Value) -> bool {
        workload["spec"]["template"]["metadata"]["labels"][MANAGED_BY] == self.owner.operator()
    }
}

impl<'a> Managers<'a> {
    fn of(kind: &'a Kind, key: &'a ObjectKey, operator: &str, live: &Value) -> Self {
        let entries = live["metadata"]["managedFields"].as_array().cloned().unwrap_or_default();
        let version = live["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
        Self { kind, key, operator: operator.to_owned(), stored: entries.clone(), entries, version }
    }

    fn ours(&self) -> Option<usize> {
        self.entries.iter().position(|entry| is_by(entry, &self.operator) && entry["operation"] == "Apply")
    }

    /// An earlier operator may have applied under our name. Our first apply would then drop all that it leaves out.
    fn set_our_namesake_aside(&mut self) {
        if let Some(place) = self.ours() {
            self.entries[place]["manager"] = format!("{}-earlier", self.operator).into();
        }
    }

    /// The manager that holds most of what `object` sets, and of equals the oldest. Other managers' fields stay.
    fn earlier(&self, object: &Value) -> Option<String> {
        let ours = self.ours();
        let others = self.entries.iter().enumerate().filter(|(place, _)| Some(*place) != ours);
        let shares = others.filter(|(_, entry)| entry["subresource"].is_null()).map(|(_, entry)| {
            let mut set = entry["fieldsV1"].clone();
            field_set::remove(&mut set, &["f:metadata"]);
            field_set::remove(&mut set, &["f:spec", "f:replicas"]);
            // To have set anything at all in the spec says nothing.
            let is_in_spec = !set["f:spec"].is_null() && !object["spec"].is_null();
            (field_set::overlap(&set, object) - usize::from(is_in_spec), entry)
        });
        let by_share_and_age = |(share, entry): &(usize, &Value)| {
            (*share, std::cmp::Reverse(entry["time"].as_str().map(str::to_owned)))
        };
        let (_, entry) = shares.filter(|(share, _)| *share > 0).max_by_key(by_share_and_age)?;
        entry["manager"].as_str().map(str::to_owned)
    }

    fn fields_of(&self, manager: &str) -> Value {
        let mut set = json!({});
        for entry in self.entries.iter().filter(|entry| is_by(entry, manager)) {
            field_set::merge(&mut set, &entry["fieldsV1"]);
        }
        set
    }

    /// Moves the fields that `choose` picks from those of `manager` into our entry.
    fn take(&mut self, manager: &str, choose: impl Fn(&Value) -> Value) {
        let ours = self.ours();
        let mut taken = json!({});
        for (place, entry) in self.entries.iter_mut().enumerate() {
            if Some(place) != ours && is_by(entry, manager) {
                let chosen = choose(&entry["fieldsV1"]);
                field_set::subtract(&mut entry["fieldsV1"], &chosen);
                field_set::merge(&mut taken, &chosen);
            }
        }
        match ours {
            _ if taken == json!({}) => {}
            Some(place) => field_set::merge(&mut self.entries[place]["fieldsV1"], &taken),
            None => self.entries.push(json!({
                "manager": self.operator,
                "operation": "Apply",
                "apiVersion": self.kind.api.api_version,
                "fieldsType": "FieldsV1",
                "fieldsV1": taken,
            })),
        }
    }
}

/// What was written through a subresource, such as an autoscaler's `replicas`, is never taken.
fn is_by(entry: &Value, manager: &str) -> bool {
    entry["manager"] == manager && entry["subresource"].is_null()
}

/// `set` without what says how many pods there are or which they are, without metadata, and without `fixed`.
fn droppable(set: &Value, has_pods: bool, fixed: &[Vec<String>]) -> Value {
    let mut set = set.clone();
    for member in ["f:metadata", "f:status"] {
        field_set::remove(&mut set, &[member]);
    }
    for member in set["f:spec"].as_object().cloned().unwrap_or_else(Map::new).keys() {
        let is_kept = matches!(member.as_str(), "." | "f:replicas" | "f:ordinals" | "f:selector")
            || member.ends_with("Selector")
            || (has_pods && member == "f:template");
        if is_kept {
            field_set::remove(&mut set, &["f:spec", member]);
        }
    }
    for path in fixed {
        let members: Vec<String> = path.iter().map(|name| format!("f:{name}")).collect();
        field_set::remove(&mut set, &Vec::from_iter(members.iter().map(String::as_str)));
    }
    set
}
