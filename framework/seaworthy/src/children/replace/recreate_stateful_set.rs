//! Creates a StatefulSet for the pods that a deleted one has left, so that none of them is
//! restarted or scaled away.

use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::api::core::v1::Pod;
use kube::api::Patch;
use serde_json::{Value, json};

use crate::api::marks::MANAGED_BY;
use crate::api::{Error, Kind, ObjectKey, Raw, Result, drop_nulls};
use crate::children::apply::Draft;
use crate::children::managed_fields::ManagedFields;
use crate::children::workloads::CONFIG;
use crate::children::{Children, Pass};

/// The fields of the spec that no update may change.
const IMMUTABLE: [&str; 5] = [
    "selector",
    "serviceName",
    "volumeClaimTemplates",
    "podManagementPolicy",
    "revisionHistoryLimit",
];

/// The annotations of a pod template that say only when its pods were last rolled.
const RESTART_MARKS: [&str; 2] = [CONFIG, "kubectl.kubernetes.io/restartedAt"];

impl Children {
    /// Creates the StatefulSet if it replaces a deleted one. `draft` is yet to be applied to the
    /// result.
    pub(crate) async fn recreate_stateful_set(
        &self,
        kind: &Kind,
        draft: &Draft,
    ) -> Result<Option<Raw>> {
        let deleted = self.memory.lock().replaced.get(&draft.key).cloned();
        match deleted {
            Some(deleted) => self
                .create_from_deleted(kind, draft, &deleted)
                .await
                .map(Some),
            // The operator has restarted since the deletion, or somebody else deleted it.
            None => create_from_pods(&self.pass, kind, draft).await,
        }
    }

    /// What others have set, such as `replicas` or an annotation in the template, is theirs again
    /// afterwards.
    async fn create_from_deleted(
        &self,
        kind: &Kind,
        draft: &Draft,
        deleted: &Value,
    ) -> Result<Raw> {
        let mut replacement = draft.object.clone();
        replacement["spec"] = next_spec(kind, draft, deleted, self.pass.owner.operator());
        for field in ["labels", "annotations"] {
            replacement["metadata"][field] = deleted["metadata"][field].clone();
        }
        let created = create_unapplied(&self.pass, kind, &draft.key, replacement).await;
        // After a refusal, the author's own object is tried.
        if created.is_ok()
            || created
                .as_ref()
                .is_err_and(|error| error.code() == Some(422))
        {
            self.memory.lock().replaced.remove(&draft.key);
        }
        created?;
        let managers = json!({"metadata": {"managedFields": deleted["metadata"]["managedFields"]}});
        Ok(self
            .pass
            .patch(kind, &draft.key, &Patch::Merge(managers))
            .await?)
    }
}

/// Works out the replicas and the pod template from the orphaned pods.
async fn create_from_pods(pass: &Pass, kind: &Kind, draft: &Draft) -> Result<Option<Raw>> {
    if !draft.has_pods || draft.object["spec"]["selector"].is_null() {
        return Ok(None);
    }
    let prefix = format!("{}-", draft.key.name());
    let pods = pass.pods_selected_by(&draft.key, &draft.object).await?;
    let orphans = pods
        .iter()
        .filter(|pod| pod.controller_uid().is_none() && !pod.terminating);
    let numbered = orphans.filter_map(|pod| {
        let ordinal: i32 = pod.key.name().strip_prefix(&prefix)?.parse().ok()?;
        Some((ordinal, pod))
    });
    // A rollout begins with the last pod, so that one has the newest template.
    let Some((ordinal, last)) = numbered.max_by_key(|(ordinal, _)| *ordinal) else {
        return Ok(None);
    };
    let Some(pod) = pass.fetch_json(&Kind::of::<Pod>(), &last.key).await? else {
        return Ok(None);
    };

    let mut replacement = draft.finish(None).object;
    let spec = &mut replacement["spec"];
    if spec["replicas"].is_null() {
        let first = spec["ordinals"]["start"].as_i64().unwrap_or_default();
        spec["replicas"] = (i64::from(ordinal) - first + 1).max(1).into();
    }
    for key in RESTART_MARKS {
        if let Some(value) = pod["metadata"]["annotations"].get(key) {
            spec["template"]["metadata"]["annotations"][key] = value.clone();
        }
    }
    // Pods without our label are from a template that was taken over, and is now taken over again.
    if pod["metadata"]["labels"][MANAGED_BY] != pass.owner.operator()
        && let Some(name) = pod["metadata"]["labels"]["controller-revision-hash"].as_str()
        && let key = ObjectKey::new(draft.key.namespace(), name)
        && let Some(mut revision) = pass
            .fetch_json(&Kind::of::<ControllerRevision>(), &key)
            .await?
        && let Some(Value::Object(template)) = revision.pointer_mut("/data/spec/template")
    {
        template.remove("$patch");
        spec["template"] = std::mem::take(template).into();
    }
    let created = create_unapplied(pass, kind, &draft.key, replacement).await?;
    Ok(Some(created))
}

/// Under a manager of its own, since our next apply would drop the fields that the author leaves
/// out.
async fn create_unapplied(
    pass: &Pass,
    kind: &Kind,
    key: &ObjectKey,
    mut set: Value,
) -> Result<Raw, Error> {
    drop_nulls(&mut set);
    let manager = format!("{}-predecessor", pass.owner.operator());
    pass.client().create_as(&manager, kind, key, set).await
}

/// The spec of `deleted` with the immutable fields of `draft`. One that only others have set stays.
fn next_spec(kind: &Kind, draft: &Draft, deleted: &Value, operator: &str) -> Value {
    let ours = ManagedFields::of(kind, &draft.key, operator, deleted).applied_by_us();
    let mut spec = deleted["spec"].clone();
    for field in IMMUTABLE {
        let wanted = &draft.object["spec"][field];
        if !wanted.is_null() || !ours["f:spec"][format!("f:{field}")].is_null() {
            spec[field] = wanted.clone();
        }
    }
    spec
}
