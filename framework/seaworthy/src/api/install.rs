//! The identity of an installed operator.

use super::ServedNamespaces;

/// Who the operator is, and where and from what it runs.
#[derive(Clone, Debug)]
pub(crate) struct Install {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) namespace: String,
    pub(crate) served: ServedNamespaces,
    pub(crate) image: String,
    /// Of every process's pods.
    pub(crate) priority_class: Option<String>,
    /// The ServiceAccount of this process.
    pub(crate) account: String,
    /// Whether metrics are served over TLS, and need a token.
    pub(crate) secure_metrics: bool,
    /// Whether the Operator Lifecycle Manager installs it, and so registers its typed hooks.
    pub(crate) olm: bool,
}
