//! Replaces a StatefulSet around its pods and claims: it is deleted as with `--cascade=orphan`, and its successor
//! adopts them.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::Patch;
use kube::core::{Selector, SelectorExt};
use seaworthy_quantity::Quantity;
use serde::Deserialize;
use serde_json::{Value, json};

use super::apply::changed;
use super::desired::Draft;
use super::options::Options;
use super::replace::NOT_REPLACEABLE;
use crate::cache::{Entry, Raw};
use crate::cluster::decode;
use crate::object::{Kind, ObjectKey};
use crate::stop::Class;
use crate::{Context, Result, Stop};

/// The fields of the spec that no update may change.
const IMMUTABLE: [&str; 5] =
    ["selector", "serviceName", "volumeClaimTemplates", "podManagementPolicy", "revisionHistoryLimit"];

pub(crate) fn is_stateful_set(kind: &Kind) -> bool {
    kind.api.group == "apps" && kind.api.kind == "StatefulSet"
}

impl Context {
    /// Stops the pass unless the StatefulSet `entry` can now be deleted without harm, for `draft` to follow it.
    pub(super) async fn prepare_to_replace(&mut self, kind: &Kind, draft: &Draft, entry: &Entry) -> Result {
        let hub = self.cluster.hub.clone();
        let raw = hub.fetch(kind, &entry.key).await?.filter(|raw| *raw.uid() == *entry.uid);
        let live: Value = decode(kind, &raw.ok_or_else(|| changed(kind, &entry.key))?)?;
        let name = kind.describe(&entry.key);

        let selector = Selector::try_from(LabelSelector::deserialize(&draft.object["spec"]["selector"])?)?;
        let labels =
            Deserialize::deserialize(&live["spec"]["template"]["metadata"]["labels"]).unwrap_or_default();
        if !selector.matches(&labels) {
            let message = format!(
                "the pods of {name} do not match the new spec.selector, so a new StatefulSet could not keep them; \
                 roll the new labels out in the pod template first"
            );
            return Err(Stop::terminal(NOT_REPLACEABLE, message));
        }
        self.require_claim_sizes(&name, draft, &live).await?;

        // Under this policy its controller makes it the owner of the claims, and could do so again after the orphaning.
        let mut is_settled = live["status"]["observedGeneration"] == live["metadata"]["generation"];
        if live["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete" {
            let retain = json!({
                "metadata": {"uid": &*entry.uid},
                "spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain"}},
            });
            hub.patch(kind, &entry.key, &Patch::Merge(retain)).await?;
            is_settled = false;
        }
        if !is_settled {
            return Err(Stop::waiting("Replacing", format_args!("{name} is about to be replaced")));
        }
        self.memory.lock().children.replaced.insert(entry.key.clone(), live);
        Ok(())
    }

    /// Creates the successor of a StatefulSet, where `draft` alone would scale or restart the pods that were left.
    ///
    /// What others have set, such as `replicas` or an annotation in the template, is theirs again afterwards.
    pub(super) async fn create_successor(
        &mut self,
        kind: &Kind,
        draft: &Draft,
        options: Options,
    ) -> Result<Option<Raw>> {
        if !is_stateful_set(kind) {
            return Ok(None);
        }
        let hub = self.cluster.hub.clone();
        let predecessor = self.memory.lock().children.replaced.get(&draft.key).cloned();
        let Some(predecessor) = predecessor else {
            // The operator has restarted since the deletion, or there was none.
            let Some(replicas) = self.replicas_left(draft).await? else { return Ok(None) };
            let mut draft = draft.clone();
            if options.roll {
                self.roll_on_config(&mut draft, &Value::Null);
            }
            let mut successor = draft.finish(None).object;
            successor["spec"]["replicas"] = replicas.into();
            return Ok(Some(hub.create(kind, &draft.key, &successor).await?));
        };

        let mut successor = draft.object.clone();
        successor["spec"] = predecessor["spec"].clone();
        for field in IMMUTABLE {
            successor["spec"][field] = draft.object["spec"][field].clone();
        }
        for field in ["labels", "annotations"] {
            successor["metadata"][field] = predecessor["metadata"][field].clone();
        }
        let created = hub.create(kind, &draft.key, &successor).await;
        // It is tried again only if the server did not answer, or else the author's own follows.
        if created.as_ref().map_or_else(|error| error.code() == Some(422), |_| true) {
            self.memory.lock().children.replaced.remove(&draft.key);
        }
        created?;
        // A creation makes its sender the manager of every field.
        let managers = json!({"metadata": {"managedFields": predecessor["metadata"]["managedFields"]}});
        let raw = hub.patch(kind, &draft.key, &Patch::Merge(managers)).await?;
        self.findings.written.push(raw.version());
        Ok(Some(raw))
    }

    /// The replicas that the orphaned pods of a predecessor add up to, if the author leaves their number to others.
    async fn replicas_left(&self, draft: &Draft) -> Result<Option<i64>> {
        let spec = &draft.object["spec"];
        if !spec["replicas"].is_null() {
            return Ok(None);
        }
        let prefix = format!("{}-", draft.key.name());
        let pods = self.pods_selected_by(&draft.key, &draft.object).await?;
        let ordinals = pods
            .iter()
            .filter(|pod| pod.controller_uid().is_none() && !pod.terminating)
            .filter_map(|pod| pod.key.name().strip_prefix(&prefix)?.parse::<i32>().ok());
        let first = spec["ordinals"]["start"].as_i64().unwrap_or_default();
        Ok(ordinals.max().map(|last| i64::from(last) - first + 1).filter(|replicas| *replicas > 0))
    }

    /// A claim template holds only for new claims, so a larger size in it would be a size that no volume has.
    async fn require_claim_sizes(&self, name: &str, draft: &Draft, live: &Value) -> Result {
        let kind = Kind::of::<PersistentVolumeClaim>();
        let size = |value: &Value| Quantity::deserialize(value).ok();
        let first = live["spec"]["ordinals"]["start"].as_i64().unwrap_or_default();
        let replicas = live["spec"]["replicas"].as_i64().unwrap_or_default();
        let wanted_replicas = draft.object["spec"]["replicas"].as_i64().unwrap_or(replicas);
        for template in draft.object["spec"]["volumeClaimTemplates"].as_array().into_iter().flatten() {
            let Some(wanted) = size(&template["spec"]["resources"]["requests"]["storage"]) else { continue };
            let prefix = template["metadata"]["name"].as_str().unwrap_or_default();
            for index in 0..replicas.max(wanted_replicas) {
                let claim = format!("{prefix}-{}-{}", draft.key.name(), first + index);
                let key = ObjectKey::new(draft.key.namespace(), &claim);
                let claim: Value = match self.cluster.hub.fetch(&kind, &key).await? {
                    Some(raw) => decode(&kind, &raw)?,
                    None if index < replicas => continue,
                    None => break,
                };
                let capacity = size(&claim["status"]["capacity"]["storage"]);
                let actual = capacity.or_else(|| size(&claim["spec"]["resources"]["requests"]["storage"]));
                if let Some(actual) = actual.filter(|actual| *actual < wanted) {
                    let message = format!(
                        "{name} asks for {wanted}, but {} has {actual}. Raise spec.resources.requests.storage on \
                         each of its claims; the StatefulSet is replaced once they have grown",
                        kind.describe(&key)
                    );
                    return Err(Stop::new(Class::Blocked, "ClaimTooSmall", message));
                }
            }
        }
        Ok(())
    }
}
