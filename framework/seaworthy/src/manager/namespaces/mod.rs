//! Limits an operator to some namespaces, by list or by label, or says why it cannot be.
//!
//! The choice is part of the `Install`, from which the roles, the watches and the webhooks'
//! selectors follow. It is no part of the Lease's name, so pods with different choices never lead
//! at once.

mod report;

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{self as core, EnvVar};
use kube::core::Selector;

pub(super) use self::report::NamespaceReport;
use super::{Operator, cli};
use crate::api::{Access, Error, Namespace, Role, ServedNamespaces, selector};
use crate::controller::Runnable;

const LIST_VARIABLE: &str = "SEAWORTHY_NAMESPACES";
const SELECTOR_VARIABLE: &str = "SEAWORTHY_NAMESPACE_SELECTOR";

#[derive(Clone, Debug, clap::Args)]
pub(super) struct NamespaceFlags {
    /// Serve only these namespaces, with a Role in each and no ClusterRole [default: all]
    #[arg(long, env = LIST_VARIABLE, value_name = "NAME,...", value_parser = list)]
    namespaces: Vec<BTreeSet<String>>,
    /// Serve only the namespaces with these labels, and follow them as they change [default: all]
    #[arg(long, env = SELECTOR_VARIABLE, value_name = "SELECTOR", value_parser = selector::parse)]
    namespace_selector: Option<Selector>,
}

impl NamespaceFlags {
    /// An empty value counts as none, which is how OLM says "all namespaces".
    pub(super) fn apply_to(&self, served: &mut ServedNamespaces) -> Result<(), Error> {
        let names: BTreeSet<String> = self.namespaces.iter().flatten().cloned().collect();
        let selector = self.namespace_selector.clone().unwrap_or_default();
        match (names.is_empty(), selector.selects_all()) {
            (true, true) => {}
            (false, true) => *served = ServedNamespaces::Listed(Arc::new(names)),
            (true, false) => *served = ServedNamespaces::Selected(selector),
            (false, false) => {
                return Err(refusal(format!(
                    "give --namespaces ({LIST_VARIABLE}) or --namespace-selector \
                     ({SELECTOR_VARIABLE}), and not both"
                )));
            }
        }
        Ok(())
    }
}

impl Operator {
    /// Serves only these namespaces, as with `--namespaces`, where the command line chooses none.
    ///
    /// Each gets a Role, and the operator needs no ClusterRole.
    pub fn serving_namespaces(
        mut self,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let names = names.into_iter().map(Into::into).collect();
        self.install.served = ServedNamespaces::Listed(Arc::new(names));
        self
    }

    /// Serves only the namespaces whose labels match, as with `--namespace-selector`, where the
    /// command line chooses none.
    pub fn serving_namespaces_with(mut self, labels: impl Into<Selector>) -> Self {
        self.install.served = ServedNamespaces::Selected(labels.into());
        self
    }

    /// Fails, with the cause, if the operator cannot keep to the namespaces that were chosen.
    pub(super) fn check_namespaces(&self) -> Result<(), Error> {
        let served = &self.install.served;
        if matches!(served, ServedNamespaces::All) {
            return Ok(());
        }
        let runnables = || self.processes.iter().flat_map(|process| &process.runnables);
        if let Some(cause) = runnables().find_map(why_not_by_namespace) {
            return Err(refusal(cause));
        }
        let Some(names) = served.listed() else {
            return Ok(());
        };
        if names.is_empty() {
            return Err(refusal("the list is empty".to_owned()));
        }
        for name in names.iter() {
            cli::namespace(name).map_err(|rule| refusal(format!("{name:?}: {rule}")))?;
        }
        let hook_server = self.hook_server("");
        let needs = runnables().chain(&hook_server).find_map(cluster_scoped);
        let Some(kind) = needs else {
            return Ok(());
        };
        let cause = if self.hooks.writes_ca_bundle_to(kind) {
            format!(
                "it issues its webhooks' certificate itself, and so writes a {kind}, which takes a \
                 ClusterRole. Use --namespace-selector, or build it with a certificate from \
                 elsewhere, such as `Certificates::cert_manager()`"
            )
        } else {
            format!(
                "it uses {kind}, which is cluster-scoped and takes a ClusterRole. Use \
                 --namespace-selector"
            )
        };
        Err(refusal(cause))
    }
}

impl ServedNamespaces {
    /// What a process needs in order to know them.
    pub(super) fn access(&self) -> Option<Access> {
        let namespaces = || Access::to::<core::Namespace>().verb("list").verb("watch");
        matches!(self, Self::Selected(_)).then(namespaces)
    }

    /// What tells a pod.
    pub(super) fn variable(&self) -> Option<EnvVar> {
        let (name, value) = match self {
            Self::All => return None,
            Self::Listed(names) => (
                LIST_VARIABLE,
                Vec::from_iter(names.iter().cloned()).join(","),
            ),
            Self::Selected(selector) => (SELECTOR_VARIABLE, selector.to_string()),
        };
        Some(EnvVar {
            name: name.to_owned(),
            value: Some(value),
            value_from: None,
        })
    }
}

/// Each watch is a connection, and a few hundred namespaces need more of them than the usual soft
/// limit of 1,024 allows. Go's runtime raises it likewise.
pub(super) fn raise_limit_of_open_files() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, getrlimit, setrlimit};
        let mut limit = getrlimit(Resource::Nofile);
        limit.current = limit.maximum;
        // If it fails, so may a watch, which says why.
        let _ = setrlimit(Resource::Nofile, limit);
    }
}

/// The name of the Role and the RoleBinding that `account` has in each listed namespace. It may
/// have others of its own name there.
pub(super) fn tenant_role(account: &str) -> String {
    format!("{account}-tenant")
}

pub(super) fn refusal(problem: String) -> Error {
    Error::Run {
        step: "serve only some namespaces".to_owned(),
        problem,
    }
}

fn why_not_by_namespace(runnable: &Runnable) -> Option<String> {
    let mut declared = runnable.declared.iter();
    let Some(primary) = declared.find(|access| access.role == Role::Primary) else {
        let cause = "it has a Task, which decides for the whole cluster";
        return runnable.leads.then(|| cause.to_owned());
    };
    let kind = &primary.kind.api.kind;
    match &primary.scope.namespace {
        _ if !primary.kind.namespaced => {
            Some(format!("it reconciles {kind}, which is cluster-scoped"))
        }
        Namespace::Any => None,
        Namespace::Own => Some(format!("it reconciles {kind} only in its own namespace")),
        Namespace::Named(name) => {
            Some(format!("it reconciles {kind} only in the namespace {name}"))
        }
    }
}

fn cluster_scoped(runnable: &Runnable) -> Option<&str> {
    let mut declared = runnable.declared.iter();
    let access = declared.find(|access| !access.kind.namespaced && !access.verbs.is_empty())?;
    Some(&access.kind.api.kind)
}

fn list(text: &str) -> Result<BTreeSet<String>, String> {
    if text.trim().is_empty() {
        return Ok(BTreeSet::new());
    }
    let parse = |name: &str| cli::namespace(name).map_err(|rule| format!("{name:?}: {rule}"));
    text.split(',').map(str::trim).map(parse).collect()
}
