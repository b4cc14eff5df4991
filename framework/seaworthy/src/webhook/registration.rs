//! What tells the API server to call a webhook: a Service, and an entry in a webhook configuration.

use std::net::SocketAddr;
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Expression, Selector};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Operation;
use crate::api::{Install, Kind};

pub(crate) const PORT: u16 = 9443;
/// An API server learns of a registration from a watch, and nothing tells when it has.
pub(crate) const PROPAGATION_DELAY: Duration = Duration::from_secs(2);
/// The name of the match condition that [`Registration::while_installed`] gives.
pub(super) const INSTALLED_CONDITION: &str = "operator-is-installed";

/// The Service in front of a webhook's pods, in the operator's namespace.
#[derive(Clone, Debug)]
pub(super) struct WebhookService {
    pub(super) name: String,
    /// The Secret with the certificate for its name.
    pub(super) secret: String,
    pub(super) port: u16,
    pub(super) pod_label: (String, String),
}

impl WebhookService {
    /// For the pods whose `app.kubernetes.io/name` is `app`.
    pub(super) fn new(name: &str, app: &str) -> Self {
        Self {
            name: name.to_owned(),
            secret: format!("{name}-tls"),
            port: PORT,
            pod_label: ("app.kubernetes.io/name".to_owned(), app.to_owned()),
        }
    }

    /// The name by which the API server calls.
    pub(super) fn host(&self, namespace: &str) -> String {
        format!("{}.{namespace}.svc", self.name)
    }

    pub(super) fn spec(&self) -> Value {
        let (key, value) = &self.pod_label;
        let port =
            json!({"name": "https", "protocol": "TCP", "port": self.port, "targetPort": self.port});
        json!({"selector": {key: value}, "ports": [port]})
    }

    pub(super) fn client_config(&self, namespace: &str, path: &str) -> Value {
        json!({"service": {"namespace": namespace, "name": self.name, "port": self.port, "path": path}})
    }
}

/// One entry of a mutating or validating webhook configuration. It fails closed.
#[derive(Clone, Debug)]
pub(super) struct Registration {
    pub(super) mutates: bool,
    pub(super) name: String,
    pub(super) path: String,
    pub(super) rules: Vec<Value>,
    pub(super) namespaces: Vec<Expression>,
    /// Leaves out `kube-system` and the operator's namespace, so that its own pods can always
    /// start.
    pub(super) exempts_system: bool,
    pub(super) timeout_seconds: u32,
}

impl Registration {
    pub(super) fn entry(&self, service: &WebhookService, install: &Install) -> Value {
        let mut entry = json!({
            "name": self.name,
            "admissionReviewVersions": ["v1"],
            "clientConfig": service.client_config(&install.namespace, &self.path),
            "rules": self.rules,
            "namespaceSelector": self.namespace_selector(install),
            "failurePolicy": "Fail",
            "matchPolicy": "Equivalent",
            "sideEffects": "None",
            "timeoutSeconds": self.timeout_seconds,
        });
        if self.mutates {
            entry["reinvocationPolicy"] = "IfNeeded".into();
        }
        entry
    }

    /// A match condition that holds while this process may write the registration.
    ///
    /// OLM uninstalls by deleting the accounts and their rights, and lets no code of ours run. The
    /// registration stays, and without this it would refuse every request once its pods are gone.
    pub(super) fn while_installed(&self, install: &Install) -> Value {
        let resource = if self.mutates {
            "mutatingwebhookconfigurations"
        } else {
            "validatingwebhookconfigurations"
        };
        let expression = format!(
            "authorizer.serviceAccount({}, {}).group('admissionregistration.k8s.io')\
             .resource('{resource}').name({}).check('patch').allowed()",
            json!(install.namespace),
            json!(install.account),
            json!(self.name),
        );
        json!({"name": INSTALLED_CONDITION, "expression": expression})
    }

    fn namespace_selector(&self, install: &Install) -> LabelSelector {
        let mut conditions = self.namespaces.clone();
        conditions.extend(install.served.conditions());
        if self.exempts_system {
            let names = ["kube-system", &install.namespace].map(str::to_owned);
            conditions.push(Expression::NotIn(
                "kubernetes.io/metadata.name".to_owned(),
                names.into(),
            ));
        }
        let mut selector = LabelSelector::from(Selector::from_iter(conditions));
        selector.match_labels.take_if(|labels| labels.is_empty());
        selector
    }
}

pub(super) fn rule(kind: &Kind, operations: &[Operation]) -> Value {
    json!({
        "apiGroups": [kind.api.group],
        "apiVersions": [kind.api.version],
        "resources": [kind.api.plural],
        "operations": operations,
        "scope": "*",
    })
}

/// Each `clientConfig` in a stored configuration or definition, with its JSON pointer. One that
/// leads to another namespace belongs to another installation, and is left out.
pub(super) fn client_configs<'a>(object: &'a Value, namespace: &str) -> Vec<(String, &'a Value)> {
    let count = object["webhooks"].as_array().map_or(0, Vec::len);
    let entries = (0..count).map(|index| format!("/webhooks/{index}/clientConfig"));
    let mut found = Vec::new();
    for pointer in entries.chain(["/spec/conversion/webhook/clientConfig".to_owned()]) {
        if let Some(config) = object.pointer(&pointer)
            && config["service"]["namespace"]
                .as_str()
                .is_none_or(|called| called == namespace)
        {
            found.push((pointer, config));
        }
    }
    found
}

/// The CAs that a `clientConfig` trusts, as PEM. It is empty if there are none.
pub(super) fn ca_bundle(client_config: &Value) -> Vec<u8> {
    ByteString::deserialize(&client_config["caBundle"])
        .unwrap_or_default()
        .0
}

/// A `clientConfig` for the same path at `address`.
pub(super) fn redirected(client_config: &Value, address: SocketAddr) -> Option<Value> {
    let url: Option<http::Uri> = client_config["url"]
        .as_str()
        .and_then(|url| url.parse().ok());
    let path = client_config["service"]["path"]
        .as_str()
        .or(url.as_ref().map(http::Uri::path))?;
    Some(json!({"url": format!("https://{address}{path}")}))
}

/// The items of a list field, if it is there.
pub(super) fn items(field: &Value) -> impl Iterator<Item = &Value> {
    field.as_array().into_iter().flatten()
}
