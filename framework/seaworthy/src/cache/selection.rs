//! The part of a kind that one cache covers.

use std::fmt;

use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

use crate::api::{NamespaceList, ObjectKey, Raw};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Selection {
    pub(crate) namespace: Option<String>,
    /// In place of all namespaces, for an operator with a list. Set when the cache is opened.
    pub(crate) listed: Option<NamespaceList>,
    pub(crate) name: Option<String>,
    pub(crate) labels: Selector,
    /// Whether a kind that is not installed counts as one without objects.
    pub(crate) optional: bool,
}

impl Selection {
    /// Whether an object with this key would be selected, given the right labels.
    pub(crate) fn covers(&self, key: &ObjectKey) -> bool {
        let is_listed =
            |names: &NamespaceList| key.namespace().is_some_and(|name| names.contains(name));
        self.namespace
            .as_deref()
            .is_none_or(|namespace| key.namespace() == Some(namespace))
            && self.listed.as_ref().is_none_or(is_listed)
            && self.name.as_deref().is_none_or(|name| key.name() == name)
    }

    pub(crate) fn matches(&self, raw: &Raw) -> bool {
        self.covers(&ObjectKey::of(raw)) && self.labels.matches(raw.labels())
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = &self.name {
            write!(formatter, " named {name}")?;
        }
        if let Some(namespace) = &self.namespace {
            write!(formatter, " in {namespace}")?;
        }
        if self.listed.is_some() {
            write!(formatter, " in the listed namespaces")?;
        }
        if !self.labels.selects_all() {
            write!(formatter, " with {}", self.labels)?;
        }
        Ok(())
    }
}
