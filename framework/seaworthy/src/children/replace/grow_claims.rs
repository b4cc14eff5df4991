//! Grows the claims of a StatefulSet to the sizes in its claim templates, which Kubernetes applies
//! only to new claims.
//!
//! Each step is read back from the claims, so an operator that crashes half-way takes up the rest.

use std::time::Duration;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::Patch;
use seaworthy_quantity::Quantity;
use serde::Deserialize;
use serde_json::{Value, json};

use super::UNWATCHED_POLL;
use super::stateful_set::{claim_templates, claims_of, is_stateful_set};
use crate::api::marks::GROW_WHEN_BOUND;
use crate::api::{Class, Error, Kind, ObjectKey, Result, Stop};
use crate::cache::Entry;
use crate::children::apply::Desired;
use crate::children::{Children, Pass};
use crate::client::Severity;

const SIZE: &str = "/spec/resources/requests/storage";
/// How often a claim is looked at that has no volume yet.
const UNBOUND_POLL: Duration = Duration::from_secs(30);

/// A claim, and the size that its template asks for.
struct Claim {
    key: ObjectKey,
    stored: Value,
    wanted: Quantity,
    /// Whether the template asked for more before.
    is_lowered: bool,
}

impl Children {
    /// Whether the API server would accept `desired` if its claim templates had the sizes of `live`.
    pub(crate) async fn only_resizes(&self, kind: &Kind, desired: &Desired, live: &Value) -> bool {
        if !is_stateful_set(kind) {
            return false;
        }
        let mut unresized = desired.object.clone();
        let templates = unresized["spec"]["volumeClaimTemplates"].as_array_mut();
        for template in templates.into_iter().flatten() {
            let present = template_like(template, live).and_then(|like| like.pointer(SIZE));
            if let Some((present, size)) = present.zip(template.pointer_mut(SIZE)) {
                size.clone_from(present);
            }
        }
        let patch = Patch::Apply(unresized);
        let client = self.pass.client();
        client.try_patch(kind, &desired.key, &patch).await.is_ok()
    }

    /// Stops the pass until the claims of `live` have the sizes that `next` asks for.
    pub(crate) async fn grow_claims(&self, name: &str, next: &Value, live: &Value) -> Result {
        let claims = Claim::all(&self.pass, next, live).await?;
        if let Some(claim) = claims.iter().find(|claim| claim.would_shrink()) {
            let message = format!(
                "{name} asks for {}, but its claim {} is larger, and a volume cannot shrink",
                claim.wanted,
                claim.key.name(),
            );
            return Err(Stop::new(Class::Blocked, "CannotShrink", message));
        }
        let kind = Kind::of::<PersistentVolumeClaim>();
        let changes: Vec<_> = claims
            .iter()
            .filter_map(|claim| Some((claim, claim.change()?)))
            .collect();
        // A refusal of the last claim must not leave the others grown, which cannot be undone.
        for (claim, patch) in &changes {
            match self.pass.client().try_patch(&kind, &claim.key, patch).await {
                Err(error) if is_refusal(&error) => return Err(claim.cannot_grow(name, error)),
                other => other?,
            };
        }
        for (claim, patch) in &changes {
            self.resize(claim, patch).await?;
        }

        let is_stuck = |claim: &&Claim| claim.is_infeasible() && claim.change().is_none();
        let growing = claims.iter().filter(|claim| claim.is_growing());
        if let Some(claim) = growing.clone().find(is_stuck) {
            return Err(claim.cannot_grow(name, "its storage driver calls that size infeasible"));
        }
        if let Some(claim) = growing.min_by_key(|claim| &claim.key) {
            self.pass.requeue_after(UNWATCHED_POLL);
            let message = format!(
                "{name} waits for its claim {} to grow to {}",
                claim.key.name(),
                claim.wanted
            );
            return Err(Stop::waiting("GrowingVolumes", message));
        }
        Ok(())
    }

    /// Grows the claims that were left out when the others grew: one that had no volume, since only
    /// a bound claim can grow, one that a scale-up has brought back, and one of an earlier owner.
    pub(crate) async fn grow_late_claims(&self, kind: &Kind, set: &Entry) -> Result {
        let spec = &set.view::<StatefulSet>(kind)?.spec;
        let state = (
            set.uid.clone(),
            spec.as_ref().and_then(|spec| spec.replicas),
        );
        if self.memory.lock().grown.get(&set.key) == Some(&state) {
            return Ok(());
        }
        let live = set.stored().unwrap_or_default();
        let mut claims = Claim::all(&self.pass, &live, &live).await?;
        claims.retain(Claim::is_too_small);
        for claim in &claims {
            let Some(patch) = claim.change() else {
                continue;
            };
            match self.resize(claim, &patch).await {
                Err(error) if is_refusal(&error) => {
                    let refusal = claim.cannot_grow(&kind.describe(&set.key), error);
                    self.pass
                        .record_event(Severity::Warning, &refusal.reason, &refusal.message);
                }
                other => other?,
            }
        }
        if claims.iter().all(Claim::is_bound) {
            let mut memory = self.memory.lock();
            memory.grown.insert(set.key.clone(), state);
        } else {
            self.pass.requeue_after(UNBOUND_POLL);
        }
        Ok(())
    }

    async fn resize(&self, claim: &Claim, patch: &Patch<Value>) -> Result<(), Error> {
        let kind = Kind::of::<PersistentVolumeClaim>();
        self.pass.require_writable(&kind, &claim.key)?;
        self.pass.client().patch(&kind, &claim.key, patch).await?;
        if claim.is_bound() {
            let note = format!("{} grows to {}", kind.describe(&claim.key), claim.wanted);
            self.pass.record_event(Severity::Normal, "Resizing", &note);
        }
        Ok(())
    }
}

impl Claim {
    /// The claims of `live`, with the sizes of `next`.
    async fn all(pass: &Pass, next: &Value, live: &Value) -> Result<Vec<Self>> {
        let mut claims = Vec::new();
        for template in claim_templates(next) {
            let Some(wanted) = quantity(template, SIZE) else {
                continue;
            };
            let before = template_like(template, live).and_then(|like| quantity(like, SIZE));
            for stored in claims_of(pass, template, live).await? {
                let text = |field: &str| stored["metadata"][field].as_str();
                claims.push(Self {
                    key: ObjectKey::new(text("namespace"), text("name").unwrap_or_default()),
                    wanted,
                    is_lowered: before.is_some_and(|before| before > wanted),
                    stored,
                });
            }
        }
        claims.retain(|claim| claim.stored["metadata"]["deletionTimestamp"].is_null());
        Ok(claims)
    }

    /// The write that it needs now, if any.
    fn change(&self) -> Option<Patch<Value>> {
        let requested = quantity(&self.stored, SIZE)?;
        // Kubernetes lets a request be lowered that could not be met.
        let needs_less = self.is_infeasible() && self.is_growing() && requested > self.wanted;
        if requested >= self.wanted && !needs_less {
            return None;
        }
        let version = &self.stored["metadata"]["resourceVersion"];
        let metadata = |mark: Option<&str>| json!({"resourceVersion": version, "annotations": {GROW_WHEN_BOUND: mark}});
        if self.is_bound() {
            let spec = json!({"resources": {"requests": {"storage": self.wanted.to_string()}}});
            Some(Patch::Merge(
                json!({"metadata": metadata(None), "spec": spec}),
            ))
        } else if self.is_marked() {
            None
        } else {
            Some(Patch::Merge(json!({"metadata": metadata(Some("true"))})))
        }
    }

    fn is_too_small(&self) -> bool {
        quantity(&self.stored, SIZE).is_some_and(|size| size < self.wanted)
    }

    fn would_shrink(&self) -> bool {
        self.is_lowered && quantity(&self.stored, SIZE).is_some_and(|size| size > self.wanted)
    }

    /// A file system grows only while it is mounted, so that last step is not waited for.
    fn is_growing(&self) -> bool {
        let conditions = self.stored["status"]["conditions"].as_array();
        let awaits_mount = conditions.into_iter().flatten().any(|condition| {
            condition["type"] == "FileSystemResizePending" && condition["status"] == "True"
        });
        let capacity = quantity(&self.stored, "/status/capacity/storage");
        capacity.is_some_and(|capacity| capacity < self.wanted) && !awaits_mount
    }

    fn is_infeasible(&self) -> bool {
        let state = self.stored["status"]["allocatedResourceStatuses"]["storage"].as_str();
        state.is_some_and(|state| state.ends_with("Infeasible"))
    }

    fn is_bound(&self) -> bool {
        self.stored["status"]["phase"] == "Bound"
    }

    fn is_marked(&self) -> bool {
        self.stored["metadata"]["annotations"][GROW_WHEN_BOUND] == "true"
    }

    fn cannot_grow(&self, set: &str, cause: impl std::fmt::Display) -> Stop {
        let message = format!(
            "{set} asks for {}, but its claim {} cannot grow: {cause}",
            self.wanted,
            self.key.name()
        );
        Stop::new(Class::Blocked, "CannotGrow", message)
    }
}

/// By the storage class, a quota or a LimitRange.
fn is_refusal(error: &Error) -> bool {
    matches!(error.code(), Some(403 | 422))
}

fn template_like<'a>(template: &Value, set: &'a Value) -> Option<&'a Value> {
    claim_templates(set).find(|other| other["metadata"]["name"] == template["metadata"]["name"])
}

fn quantity(object: &Value, pointer: &str) -> Option<Quantity> {
    Quantity::deserialize(object.pointer(pointer)?).ok()
}
