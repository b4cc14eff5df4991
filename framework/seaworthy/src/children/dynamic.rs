//! Children whose kinds only a pass knows, and kinds that may not be installed.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::api::DynamicObject;
use serde_json::json;

use super::Children;
use crate::api::marks::KINDS;
use crate::api::{Error, Kind, Projection, Result, Stop};
use crate::cache::Cache;
use crate::client::INSTALL_POLL;

/// Each kind costs a watch, and whoever may edit an owner can name kinds.
const MAX_KINDS: usize = 100;

impl Children {
    pub(crate) async fn is_installed(&mut self, api_version: &str, kind: &str) -> Result<bool> {
        Ok(self.find_kind(api_version, kind).await?.is_some())
    }

    /// The kind of a dynamic child, with a cache for it and a record on the owner.
    pub(super) async fn register_kind(&mut self, child: &DynamicObject) -> Result<Kind> {
        let Some(types) = &child.types else {
            return Err(Stop::terminal(
                "InvalidChild",
                "a dynamic child needs `apiVersion` and `kind`",
            ));
        };
        if self.pass.reader.dynamic_selection().is_none() {
            let object = types.kind.clone();
            let remedy = "owns_dynamic(scope, resources)".to_owned();
            return Err(Error::Undeclared { object, remedy }.into());
        }
        let kind = self.find_kind(&types.api_version, &types.kind).await?;
        let kind = kind.ok_or_else(|| not_installed(&types.api_version, &types.kind))?;
        self.open_dynamic(&kind).await?;
        let mut recorded = self.recorded_kinds();
        if recorded.insert(group_kind(&kind)) {
            if recorded.len() > MAX_KINDS {
                let message = format_args!(
                    "{}: a resource can have {MAX_KINDS} kinds of children",
                    types.kind
                );
                return Err(Stop::terminal("TooManyKinds", message));
            }
            // Before the child exists, so that no crash can leave one that nobody looks for.
            self.record_kinds(recorded).await?;
        }
        Ok(kind)
    }

    /// Opens the caches of the kinds that earlier passes applied and this one did not.
    pub(super) async fn open_recorded_kinds(&mut self) -> Result {
        let client = self.pass.client().clone();
        for recorded in self.recorded_kinds() {
            if self
                .dynamic
                .iter()
                .all(|cache| group_kind(&cache.kind) != recorded)
            {
                let (kind, group) = recorded.split_once('.').unwrap_or((&recorded, ""));
                if let Some(kind) = client.discovery.in_any_version(group, kind).await? {
                    self.open_dynamic(&kind).await?;
                }
            }
        }
        Ok(())
    }

    /// Takes the kinds of which no child is left off the owner's annotation.
    pub(super) async fn forget_unused_kinds(&mut self) -> Result {
        let used = self.dynamic.iter().filter(|cache| {
            !self.children_in(cache).is_empty() || !cache.unseen_namespaces().is_empty()
        });
        let used: BTreeSet<String> = used.map(|cache| group_kind(&cache.kind)).collect();
        if used == self.recorded_kinds() {
            Ok(())
        } else {
            self.record_kinds(used).await
        }
    }

    async fn find_kind(&self, api_version: &str, kind: &str) -> Result<Option<Kind>> {
        let client = self.pass.client();
        let is_wanted = |cache: &Arc<Cache>| {
            let api = &cache.kind.api;
            api.api_version == api_version && api.kind == kind && cache.health.borrow().synced
        };
        if let Some(cache) = client.caches.all().into_iter().find(is_wanted) {
            self.pass.reader.track(&cache, &self.pass.owner.topic());
            return Ok(cache.is_installed().then(|| cache.kind.clone()));
        }
        let found = client.discovery.in_version(api_version, kind).await?;
        if found.is_none() {
            self.pass.requeue_after(INSTALL_POLL);
        }
        Ok(found)
    }

    async fn open_dynamic(&mut self, kind: &Kind) -> Result {
        let Some(mut selection) = self.pass.reader.dynamic_selection().cloned() else {
            return Ok(());
        };
        if self.dynamic.iter().any(|cache| cache.kind == *kind) {
            return Ok(());
        }
        if !kind.namespaced && self.pass.client().install.served.listed().is_some() {
            let message = format_args!(
                "{} is cluster-scoped, and the operator serves only the namespaces of --namespaces",
                kind.api.kind
            );
            return Err(Stop::terminal("ClusterScoped", message));
        }
        selection.namespace.take_if(|_| !kind.namespaced);
        let caches = &self.pass.client().caches;
        let cache = caches.open(kind, selection, Projection::json());
        // The subscription keeps the watch open until the next pass.
        self.pass.reader.track(&cache, &self.pass.owner.topic());
        let listed = cache.first_list().await.and_then(|()| {
            let namespace = self.pass.owner.key().namespace().unwrap_or_default();
            let problem = cache.why_unwatched(namespace);
            problem.map_or(Ok(()), |problem| {
                Err(format!(
                    "the namespace {namespace} is not served: {problem}"
                ))
            })
        });
        listed.map_err(|problem| {
            Stop::retry(
                "WatchDown",
                format_args!("{problem}; is it among the resources of `owns_dynamic`?"),
            )
        })?;
        self.dynamic.push(cache);
        Ok(())
    }

    fn recorded_kinds(&self) -> BTreeSet<String> {
        let owner = self
            .pass
            .owner
            .latest()
            .filter(|_| self.pass.reader.dynamic_selection().is_some());
        let recorded = owner
            .iter()
            .flat_map(|owner| &owner.child_kinds)
            .flat_map(|kinds| kinds.split(','));
        recorded
            .filter(|kind| !kind.is_empty())
            .take(MAX_KINDS)
            .map(str::to_owned)
            .collect()
    }

    async fn record_kinds(&self, kinds: BTreeSet<String>) -> Result {
        let owner = self.pass.owner.current()?;
        let key = format!("{}{KINDS}", self.pass.client().install.name);
        let value = (!kinds.is_empty()).then(|| Vec::from_iter(kinds).join(","));
        self.pass
            .patch_owner(&owner, json!({"annotations": {key: value}}))
            .await
    }
}

pub(super) fn not_installed(api_version: &str, kind: &str) -> Stop {
    Stop::waiting(
        "NotInstalled",
        format_args!("the cluster does not serve {kind} of {api_version}"),
    )
}

/// Without the version, which may be served no longer by the time that the child is pruned.
fn group_kind(kind: &Kind) -> String {
    format!("{}.{}", kind.api.kind, kind.api.group)
        .trim_end_matches('.')
        .to_owned()
}
