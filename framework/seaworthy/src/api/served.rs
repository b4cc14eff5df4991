//! The namespaces that an installed operator serves.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::core::{Expression, Selector};

/// It narrows each declaration of a namespaced kind that names no namespace itself.
#[derive(Clone, Debug, Default)]
pub(crate) enum ServedNamespaces {
    #[default]
    All,
    /// Each has a Role and watches of its own, and nothing else can be seen.
    Listed(NamespaceList),
    /// Those with these labels. The caches hold every namespace, so a change of labels takes no
    /// object out of them.
    Selected(Selector),
}

pub(crate) type NamespaceList = Arc<BTreeSet<String>>;

impl ServedNamespaces {
    pub(crate) fn listed(&self) -> Option<&NamespaceList> {
        match self {
            Self::Listed(names) => Some(names),
            Self::All | Self::Selected(_) => None,
        }
    }

    /// What a namespace's labels must meet, for a webhook's `namespaceSelector`.
    pub(crate) fn conditions(&self) -> Vec<Expression> {
        match self {
            Self::All => Vec::new(),
            Self::Listed(names) => {
                let key = "kubernetes.io/metadata.name".to_owned();
                vec![Expression::In(key, BTreeSet::clone(names))]
            }
            Self::Selected(selector) => {
                // In `matchLabels`, it would replace an author's condition on the same label.
                let as_set = |condition| match condition {
                    Expression::Equal(key, value) => Expression::In(key, [value].into()),
                    other => other,
                };
                selector.clone().into_iter().map(as_set).collect()
            }
        }
    }
}
