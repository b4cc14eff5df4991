//! The rights that a ClusterServiceVersion lists.
//!
//! OLM grants `permissions` in every namespace that the operator serves, and so for all namespaces
//! in the whole cluster. Rights in the operator's own namespace must not go there: they include
//! writing Secrets and Deployments. They stay in the bundle as a Role and a RoleBinding.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{OWN_NAMESPACE, TARGET_NAMESPACE};
use crate::manifests::{items, text};

/// By ServiceAccount.
type Rules = BTreeMap<String, Vec<Value>>;

pub(super) struct Permissions {
    cluster: Rules,
    target_namespaces: Rules,
}

/// Takes out the accounts, which OLM makes by itself, and their roles and bindings for the cluster
/// and the target namespace.
pub(super) fn take(objects: &mut Vec<Value>) -> Permissions {
    let target = json!(TARGET_NAMESPACE);
    let permissions = Permissions {
        cluster: take_rules(objects, "ClusterRole", &Value::Null),
        target_namespaces: take_rules(objects, "Role", &target),
    };
    objects.retain(|object| {
        object["kind"] != "ServiceAccount" || !permissions.cluster.contains_key(name(object))
    });
    permissions
}

impl Permissions {
    /// Grants in the target namespaces alone what `confined` has there.
    pub(super) fn confine_to(&mut self, confined: Self) {
        for (account, rules) in &mut self.cluster {
            if let Some(moved) = confined.target_namespaces.get(account) {
                rules.retain(|rule| !moved.contains(rule));
            }
        }
        self.target_namespaces = confined.target_namespaces;
    }

    pub(super) fn cluster(&self) -> Value {
        listed(&self.cluster)
    }

    pub(super) fn target_namespaces(&self) -> Value {
        listed(&self.target_namespaces)
    }
}

/// Takes each binding in `namespace` that gives the operator's accounts one of its roles of `kind`,
/// and that role.
fn take_rules(objects: &mut Vec<Value>, kind: &str, namespace: &Value) -> Rules {
    let is_role = |object: &Value, binding: &Value| {
        object["kind"] == kind
            && object["metadata"]["namespace"] == *namespace
            // The rules of an aggregated role are known only in the cluster.
            && object["aggregationRule"].is_null()
            && binding["roleRef"]["kind"] == kind
            && binding["roleRef"]["name"] == name(object)
    };
    let bindings = objects.iter().filter(|object| {
        object["kind"] == format!("{kind}Binding")
            && object["metadata"]["namespace"] == *namespace
            && items(&object["subjects"]).all(|subject| subject["namespace"] == OWN_NAMESPACE)
    });
    let mut rules = Rules::new();
    let mut taken = Vec::new();
    for binding in bindings {
        let Some(role) = objects.iter().find(|object| is_role(object, binding)) else {
            continue;
        };
        for subject in items(&binding["subjects"]) {
            let account = rules.entry(text(&subject["name"]).to_owned()).or_default();
            account.extend(items(&role["rules"]).cloned());
        }
        taken.extend([binding.clone(), role.clone()]);
    }
    objects.retain(|object| !taken.contains(object));
    rules
}

fn listed(rules: &Rules) -> Value {
    let entry = |(account, rules)| json!({"serviceAccountName": account, "rules": rules});
    rules.iter().map(entry).collect()
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}
