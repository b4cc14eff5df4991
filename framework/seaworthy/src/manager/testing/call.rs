//! A request for an object or a list, in the terms of RBAC.

use std::collections::{BTreeMap, HashMap};

use http::Method;
use http::header::CONTENT_TYPE;
use kube::core::SelectorExt;
use serde::Deserialize;
use serde_json::Value;

use crate::api::{Access, ObjectKey, selector};

pub(super) struct Call {
    pub(super) verb: &'static str,
    pub(super) api_version: String,
    pub(super) plural: String,
    pub(super) namespace: Option<String>,
    pub(super) name: Option<String>,
    /// Empty for the object itself.
    pub(super) subresource: String,
    pub(super) content_type: String,
    pub(super) body: Value,
    query: HashMap<String, String>,
}

impl Call {
    /// `None` for any other request, such as one for discovery.
    pub(super) fn parse(head: &http::request::Parts, body: &[u8]) -> Option<Self> {
        let steps = head.uri.path().split('/').filter(|step| !step.is_empty());
        let steps = Vec::from_iter(steps);
        let (api_version, rest) = match steps.as_slice() {
            ["api", version, rest @ ..] => ((*version).to_owned(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => (None, rest),
            ["namespaces", namespace, rest @ ..] => (Some((*namespace).to_owned()), rest),
            _ => (None, rest),
        };
        let query = head.uri.query().unwrap_or_default().as_bytes();
        let query: HashMap<_, _> = form_urlencoded::parse(query).into_owned().collect();
        let name = rest.get(1).map(|name| (*name).to_owned());
        let verb = match head.method {
            Method::GET if query.contains_key("watch") => "watch",
            Method::GET if name.is_none() => "list",
            Method::GET => "get",
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE if name.is_none() => "deletecollection",
            Method::DELETE => "delete",
            _ => return None,
        };
        let content_type = head.headers.get(CONTENT_TYPE);
        let content_type = content_type.and_then(|value| value.to_str().ok());
        Some(Self {
            verb,
            api_version,
            plural: (*rest.first()?).to_owned(),
            namespace,
            name,
            subresource: rest.get(2).copied().unwrap_or_default().to_owned(),
            content_type: content_type.unwrap_or_default().to_owned(),
            body: serde_json::from_slice(body).unwrap_or_default(),
            query,
        })
    }

    pub(super) fn key(&self) -> ObjectKey {
        let name = self.name.as_deref().unwrap_or_default();
        ObjectKey::new(self.namespace.as_deref(), name)
    }

    pub(super) fn is_dry_run(&self) -> bool {
        self.query.contains_key("dryRun") || self.body["dryRun"].is_array()
    }

    /// Why the roles that follow from `declared` refuse `verb` here, if they do. `home` is the
    /// operator's namespace.
    pub(super) fn refusal(&self, verb: &str, declared: &[Access], home: &str) -> Option<String> {
        let (group, _) = self.api_version.split_once('/').unwrap_or_default();
        let selected = self.parameter("fieldSelector");
        let name = self.name.as_deref();
        let name = name.or(selected.strip_prefix("metadata.name="));
        let permits = |access: &Access| {
            let namespace = access.scope.namespace_of(&access.kind, home);
            let mut verbs = access.verbs.iter();
            access.kind.api.group == group
                && access.kind.api.plural == self.plural
                && verbs.any(|granted| granted.0 == self.subresource && granted.1 == verb)
                && (namespace.is_none() || namespace == self.namespace.as_deref())
                && (access.scope.name.is_none() || access.scope.name.as_deref() == name)
        };
        if declared.iter().any(permits) {
            return None;
        }
        let resource = format!("{}/{}", self.plural, self.subresource);
        let place = match &self.namespace {
            Some(namespace) => format!("in the namespace {namespace:?}"),
            None => "at the cluster scope".to_owned(),
        };
        Some(format!(
            "{} is forbidden: the operator cannot {verb} resource {:?} in API group {group:?} {place}",
            self.plural,
            resource.trim_end_matches('/'),
        ))
    }

    /// Whether a list has `object`.
    pub(super) fn selects(&self, object: &Value) -> Result<bool, String> {
        let metadata = &object["metadata"];
        let labels = BTreeMap::deserialize(&metadata["labels"]).unwrap_or_default();
        let has_labels = match self.parameter("labelSelector") {
            "" => true,
            text => selector::parse(text)?.matches(&labels),
        };
        let has_field = |requirement: &str| {
            let (path, wanted) = requirement.split_once('=').unwrap_or_default();
            let field = at(object, path.trim_end_matches('!'));
            let text = match field {
                Value::Null => String::new(),
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            (text == wanted.trim_start_matches('=')) != path.ends_with('!')
        };
        let mut fields = self.parameter("fieldSelector").split_terminator(',');
        let namespace = self.namespace.as_deref();
        Ok(has_labels
            && fields.all(has_field)
            && (namespace.is_none() || metadata["namespace"].as_str() == namespace))
    }

    fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }
}

/// The field at a path such as `spec.nodeName`.
pub(super) fn at<'a>(object: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(object, |parent, name| &parent[name])
}
