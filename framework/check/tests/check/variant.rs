//! The ways in which the Store operator is broken, and the manifests and sample of each.
//!
//! The kinds of bug are those that Sieve (OSDI 2022) and Acto (SOSP 2023) report.

use serde_json::{Value, json};

use self::Variant::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Variant {
    /// It has a StatefulSet, and leaves rollouts to Kubernetes.
    SoundWithPods,
    /// It has a child in another namespace, and applies everything again every 2 s.
    SoundWithFinalizer,
    /// Each pass writes the time to the status, which starts another pass.
    StampsEachPass,
    /// An error state, in Acto's terms.
    PanicsOnAValue,
    /// An undesired state: a merge patch cannot take a key out.
    NeverRemovesAKey,
    /// An undesired state: an optional child stays.
    NeverPrunes,
    /// A recovery failure: no change is applied while a pod is not ready.
    WaitsForHealthFirst,
    /// An intermediate state, in Sieve's terms: the status says that a step is done before it is.
    RecordsBeforeActing,
    /// An unobserved state: cleanup rests on seeing the deletion.
    CleansUpOnAnEvent,
    /// A stale state: a child that the cache lacks is made again, under a new name.
    TrustsItsCache,
    /// A stale state: a deleted resource's cleanup hits the claims of its successor.
    DeletesClaimsByName,
    /// A resource without a status is taken for new, and gets a new password.
    TrustsItsStatus,
    WatchesNoChild,
    WaitsForANodeInSilence,
    DeletesClaimsOnScaleDown,
    ForgetsAnOwner,
}

impl Variant {
    pub(crate) const ALL: [Self; 16] = [
        SoundWithPods,
        SoundWithFinalizer,
        StampsEachPass,
        PanicsOnAValue,
        NeverRemovesAKey,
        NeverPrunes,
        WaitsForHealthFirst,
        RecordsBeforeActing,
        CleansUpOnAnEvent,
        TrustsItsCache,
        DeletesClaimsByName,
        TrustsItsStatus,
        WatchesNoChild,
        WaitsForANodeInSilence,
        DeletesClaimsOnScaleDown,
        ForgetsAnOwner,
    ];

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|variant| variant.name() == name)
    }

    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub(crate) fn has_pods(self) -> bool {
        matches!(
            self,
            SoundWithPods
                | WaitsForHealthFirst
                | WaitsForANodeInSilence
                | DeletesClaimsOnScaleDown
                | DeletesClaimsByName
        )
    }

    pub(crate) fn has_metrics(self) -> bool {
        !self.properties()["metrics"].is_null()
    }

    pub(crate) fn manifests(self) -> String {
        let manifests = include_str!("manifests.yaml").replace("VARIANT", &self.name());
        manifests.replace("PROPERTIES", &self.properties().to_string())
    }

    pub(crate) fn sample(self) -> String {
        let spec = match self {
            DeletesClaimsByName => json!({"reclaimPolicy": "Delete"}),
            DeletesClaimsOnScaleDown => json!({"replicas": 1}),
            _ if self.has_pods() => json!({"image": "store:1", "replicas": 2}),
            _ => json!({}),
        };
        let api_version = format!("{}.example.com/v1", self.name());
        json!({"apiVersion": api_version, "kind": "Store", "metadata": {"name": "shop"}, "spec": spec}).to_string()
    }

    /// Each has few fields, since each field costs the suite time.
    fn properties(self) -> Value {
        let level = json!({"type": "string", "enum": ["debug", "info"], "default": "info"});
        let settings = json!({"type": "object", "additionalProperties": {"type": "string"}});
        match self {
            DeletesClaimsByName => json!({}),
            DeletesClaimsOnScaleDown => {
                json!({"replicas": {"type": "integer", "minimum": 1, "maximum": 2}})
            }
            _ if self.has_pods() => json!({"image": {"type": "string"}}),
            NeverRemovesAKey => json!({"settings": settings}),
            SoundWithFinalizer | NeverPrunes => {
                json!({"level": level, "metrics": {"type": "boolean"}, "settings": settings})
            }
            _ => json!({"level": level}),
        }
    }
}
