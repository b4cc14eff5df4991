//! A PodDisruptionBudget that protects running pods, and holds a drain only for a StatefulSet's quorum.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use seaworthy_readiness::{State, Verdict};
use tokio::time::Instant;

use super::Replicated;
use crate::api::{Error, ObjectKey, Result, digest};
use crate::children::Children;

/// How long replicas must be missing before a budget allows for them. An evicted pod's replacement
/// often finds no node at first, and to relax the budget then would let the next pod go too.
const RELAX_DELAY: Duration = Duration::from_secs(15);

impl Children {
    pub(crate) async fn budget_disruptions(
        &mut self,
        workload: &impl Replicated,
        verdict: &Verdict,
        present: impl FnOnce(&ObjectKey) -> Result<Option<Arc<PodDisruptionBudget>>, Error>,
    ) -> Result {
        let metadata = workload.object_meta();
        let name = metadata.name.as_deref().unwrap_or_default();
        let key = ObjectKey::new(metadata.namespace.as_deref(), name);
        let short_since = self.memory.lock().short_budgets.remove(&key);
        let budgeted = verdict.desired() > 1;
        let present = present(&key)?.and_then(|budget| budget.spec.clone()?.max_unavailable);
        if budgeted && verdict.state() == State::Progressing {
            match (present, above_quorum(workload, verdict)) {
                // It was made for more replicas.
                (Some(IntOrString::Int(present)), Some(spare)) if present > spare => {
                    self.apply(budget(workload, spare)).await?;
                }
                _ => self.keep::<PodDisruptionBudget>(key),
            }
            return Ok(());
        }
        let allowed = max_unavailable(workload, verdict);

        // If a new spec has caused the shortfall, and not an eviction, there is no reason to wait.
        let pods = digest(&workload.pods())?;
        let earlier = self
            .memory
            .lock()
            .budgeted_pods
            .insert(key.clone(), pods.clone());
        let would_relax = match present {
            Some(IntOrString::Int(present)) => allowed.is_none_or(|allowed| allowed > present),
            _ => false,
        };
        if budgeted && would_relax && earlier.is_none_or(|earlier| earlier == pods) {
            let since = short_since.unwrap_or_else(Instant::now);
            if let Some(rest) = RELAX_DELAY.checked_sub(since.elapsed()) {
                self.memory.lock().short_budgets.insert(key.clone(), since);
                self.pass.requeue_after(rest);
                self.keep::<PodDisruptionBudget>(key);
                return Ok(());
            }
        }
        match allowed {
            Some(allowed) => {
                self.apply(budget(workload, allowed)).await?;
            }
            // Pruning would wait for a complete pass, and a drain with it.
            None => {
                self.delete_now::<PodDisruptionBudget>(&key, "it would block a drain")
                    .await?
            }
        }
        Ok(())
    }
}

/// One more than are missing. `None` if there is to be no budget.
fn max_unavailable(workload: &impl Replicated, verdict: &Verdict) -> Option<i32> {
    let available = verdict.available_of_any_revision();
    let missing = verdict.desired().saturating_sub(available);
    let one_more = i32::try_from(missing).unwrap_or(i32::MAX).saturating_add(1);
    match above_quorum(workload, verdict) {
        Some(spare) => Some(one_more.min(spare)),
        None => (verdict.desired() > 1 && available > 1).then_some(one_more),
    }
}

/// How many members a StatefulSet has above its floor, if that is a quorum to keep. An evicted member
/// often waits for its volume's node, and the next would take the quorum.
fn above_quorum(workload: &impl Replicated, verdict: &Verdict) -> Option<i32> {
    let (desired, floor) = (verdict.desired(), verdict.floor());
    let has_quorum_to_keep = workload.is_stateful() && floor > 1 && floor < desired;
    has_quorum_to_keep.then(|| i32::try_from(desired - floor).unwrap_or(i32::MAX))
}

fn budget(workload: &impl Replicated, max_unavailable: i32) -> PodDisruptionBudget {
    let ObjectMeta {
        name, namespace, ..
    } = workload.object_meta().clone();
    let spec = PodDisruptionBudgetSpec {
        selector: workload.pod_selector().cloned(),
        max_unavailable: Some(IntOrString::Int(max_unavailable)),
        unhealthy_pod_eviction_policy: Some("AlwaysAllow".to_owned()),
        ..PodDisruptionBudgetSpec::default()
    };
    PodDisruptionBudget {
        metadata: ObjectMeta {
            name,
            namespace,
            ..ObjectMeta::default()
        },
        spec: Some(spec),
        status: None,
    }
}
