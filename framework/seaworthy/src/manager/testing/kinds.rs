//! The kinds that the given cluster serves.

use std::sync::Arc;

use kube::core::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

use crate::api::Kind;
use crate::manager::Operator;

/// The built-in kinds without namespaces, for one that has no Rust type in the operator.
const CLUSTER_SCOPED: &str = "APIService CSIDriver CSINode CertificateSigningRequest ClusterRole \
    ClusterRoleBinding CustomResourceDefinition DeviceClass FlowSchema IngressClass \
    MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration Namespace Node \
    PersistentVolume PriorityClass PriorityLevelConfiguration ResourceSlice RuntimeClass StorageClass \
    ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration \
    VolumeAttachment VolumeAttributesClass";

#[derive(Default)]
pub(super) struct Kinds {
    served: Vec<Kind>,
    /// Those that the operator declares with `if_installed`.
    optional: Vec<Kind>,
    /// The kinds whose definitions are known, and whether each has a status.
    defined: Vec<(Kind, bool)>,
}

impl Kinds {
    /// Those that `operator` cannot start without.
    pub(super) fn of(operator: &Operator) -> Self {
        let mut kinds = Self::default();
        // An operator whose manifests cannot be printed still has passes.
        for definition in operator.objects(true).unwrap_or_default() {
            kinds.define(&definition);
        }
        let processes = operator.processes.iter();
        let runnables = processes.flat_map(|process| &process.runnables);
        for access in runnables.flat_map(|runnable| &runnable.declared) {
            let kind = access.kind.clone();
            if kind.api.kind.is_empty() {
                continue;
            }
            if access.scope.optional && !kind.is_built_in() {
                kinds.optional.push(kind);
            } else {
                kinds.install(kind);
            }
        }
        kinds
    }

    pub(super) fn install(&mut self, kind: Kind) {
        if !self.served.contains(&kind) {
            self.served.push(kind);
        }
    }

    pub(super) fn install_named(&mut self, api_version: &str, name: &str) -> Kind {
        let mut known = self.served.iter().chain(&self.optional);
        let known = known.find(|kind| kind.api.api_version == api_version && kind.api.kind == name);
        let kind = known.cloned().unwrap_or_else(|| {
            let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
            let api = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, name));
            let mut kind = Kind {
                api: Arc::new(api),
                namespaced: true,
            };
            let is_listed = CLUSTER_SCOPED.split(' ').any(|listed| listed == name);
            kind.namespaced = !(is_listed && (group.is_empty() || group.ends_with(".k8s.io")));
            kind
        });
        self.install(kind.clone());
        kind
    }

    /// Serves what `object` defines, if it is a CustomResourceDefinition.
    pub(super) fn define(&mut self, object: &Value) {
        if object["kind"] != "CustomResourceDefinition" {
            return;
        }
        let spec = &object["spec"];
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        for version in spec["versions"].as_array().into_iter().flatten() {
            let name = GroupVersionKind::gvk(
                &text(&spec["group"]),
                &text(&version["name"]),
                &text(&spec["names"]["kind"]),
            );
            let api = ApiResource::from_gvk_with_plural(&name, &text(&spec["names"]["plural"]));
            let kind = Kind {
                api: Arc::new(api),
                namespaced: spec["scope"] == "Namespaced",
            };
            let has_status = version["subresources"]["status"].is_object()
                || version["schema"]["openAPIV3Schema"]["properties"]["status"].is_object();
            self.install(kind.clone());
            self.defined.push((kind, has_status));
        }
    }

    pub(super) fn find(&self, api_version: &str, plural: &str) -> Option<&Kind> {
        self.in_version(api_version)
            .find(|kind| kind.api.plural == plural)
    }

    /// A kind of this API version whose definition is not known.
    pub(super) fn undefined_in(&self, api_version: &str) -> Option<&Kind> {
        self.in_version(api_version)
            .find(|kind| self.defined.iter().all(|(defined, _)| defined != *kind))
    }

    /// The discovery document of a group.
    pub(super) fn group(&self, group: &str) -> Value {
        let kinds = self.served.iter().filter(|kind| kind.api.group == group);
        let versions = kinds
            .map(|kind| json!({"groupVersion": kind.api.api_version, "version": kind.api.version}));
        json!({"name": group, "versions": Vec::from_iter(versions)})
    }

    /// The discovery document of an API version.
    pub(super) fn resources(&self, api_version: &str) -> Value {
        let mut resources = Vec::new();
        for kind in self.in_version(api_version) {
            let has_status = self.defined.contains(&(kind.clone(), true));
            for ending in [""].into_iter().chain(has_status.then_some("/status")) {
                resources.push(json!({
                    "name": format!("{}{ending}", kind.api.plural),
                    "singularName": "",
                    "kind": kind.api.kind,
                    "namespaced": kind.namespaced,
                    "verbs": [],
                }));
            }
        }
        json!({"groupVersion": api_version, "resources": resources})
    }

    fn in_version(&self, api_version: &str) -> impl Iterator<Item = &Kind> {
        let served = self.served.iter();
        served.filter(move |kind| kind.api.api_version == api_version)
    }
}
