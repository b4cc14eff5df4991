//! Moves stored objects to their definition's storage version, and then trims `status.storedVersions`.
//!
//! It runs on the leader, for each definition that the operator ships with several versions. It keeps
//! no record: after a crash it starts over, and a write of an object that has moved changes nothing.
//! `sweep` writes the objects, and this module decides when that is safe and when it was complete.

mod sweep;

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::Patch;
use kube::core::{ApiResource, GroupVersionKind};
use kube::{Resource, ResourceExt};
use serde_json::json;
use tokio::time::sleep;

use self::sweep::{Sweep, Writes};
use super::Operator;
use super::manifests::PART_OF;
use crate::api::{Access, Class, Error, Kind, Namespace, Result, Scope, Stop, decode};
use crate::cache::CachedClient;
use crate::client::Severity;
use crate::controller::Runnable;

/// An API server stores the old version until its watch shows it the new definition, and none tells
/// when that is. This is the wait before each of two sweeps.
const PROPAGATION_DELAY: Duration = Duration::from_secs(15);
/// Between looks at a definition. A watch would hold up the readiness of an operator that may not read it.
const POLL: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LAST_RETRY: Duration = Duration::from_secs(600);

/// The migration of one kind.
struct Migration {
    client: Arc<CachedClient>,
    shipped: CustomResourceDefinition,
    /// The UID and generation of the definition for which nothing is left to do.
    finished: Option<(Option<String>, Option<i64>)>,
}

impl Operator {
    /// What migrates, if `process` is the main one and a definition has several versions.
    pub(super) fn storage_migrator(&self, process: &str) -> Result<Option<Runnable>, Error> {
        // With Roles alone it can neither see all objects nor write the definition.
        let has_only_roles = self.install.served.listed().is_some();
        if !process.is_empty() || has_only_roles || !self.may_have_versions() {
            return Ok(None);
        }
        let mut definitions: Vec<CustomResourceDefinition> =
            serde_json::from_value(self.objects(true)?.into())
                .map_err(|error| Error::run("read the definitions", &error))?;
        definitions.retain(|definition| {
            has_several_versions(definition) && !self.is_confined(&stored_kind(definition))
        });
        if definitions.is_empty() {
            return Ok(None);
        }
        let declared = definitions.iter().flat_map(permissions).collect();
        let runnable = Runnable::new(declared, move |cluster, life| {
            let migrations = definitions.into_iter().map(|shipped| Migration {
                client: cluster.reader.client.clone(),
                shipped,
                finished: None,
            });
            let all = join_all(migrations.map(Migration::run));
            Box::pin(async move {
                life.ready();
                life.token().run_until_cancelled(all).await;
                Ok(())
            })
        });
        Ok(Some(runnable.only_on_the_leader()))
    }

    /// Spares most operators the memory of rendering their definitions.
    fn may_have_versions(&self) -> bool {
        let runnables = self.processes.iter().flat_map(|process| &process.runnables);
        let mut controlled = runnables.filter_map(|runnable| runnable.crd.as_ref());
        let mut shipped = self.shipped.iter().flatten();
        !self.hooks.is_empty()
            || controlled.any(has_several_versions)
            || shipped.any(|object| object["spec"]["versions"][1].is_object())
    }

    /// Whether the author has limited the operator to some objects of `kind`, by a scope that RBAC
    /// follows. It then cannot know that all have moved.
    fn is_confined(&self, kind: &Kind) -> bool {
        let runnables = self.processes.iter().flat_map(|process| &process.runnables);
        let declared = runnables.flat_map(|runnable| &runnable.declared);
        let mut uses = declared.filter(|access| access.kind.is(kind)).peekable();
        let is_limited = |access: &Access| {
            access.scope.name.is_some()
                || (kind.namespaced && access.scope.namespace != Namespace::Any)
        };
        uses.peek().is_some() && uses.all(is_limited)
    }
}

impl Migration {
    async fn run(mut self) {
        let mut retry = FIRST_RETRY;
        loop {
            self.client.fence.until_leading().await;
            match self.attempt().await {
                Ok(()) => {
                    retry = FIRST_RETRY;
                    sleep(POLL).await;
                }
                // That is routine, as when the definition gets its CA.
                Err(stop) if stop.class == Class::Stale => sleep(FIRST_RETRY).await,
                Err(stop) => {
                    let definition = self.shipped.name_any();
                    tracing::warn!(definition, "cannot migrate the stored objects: {stop}");
                    sleep(retry).await;
                    retry = LAST_RETRY.min(retry * 2);
                }
            }
        }
    }

    async fn attempt(&mut self) -> Result {
        let Some(live) = self.fetch().await? else {
            return Ok(());
        };
        if self.finished == Some(identity(&live)) && is_trimmed(&live) {
            return Ok(());
        }
        if let Some(why) = self.why_not_ours(&live) {
            let definition = live.name_any();
            tracing::debug!(definition, why, "the stored objects are left as they are");
            return Ok(());
        }
        let result = self.migrate(&live).await;
        match &result {
            Ok(()) => self.finished = Some(identity(&live)),
            Err(stop) if stop.class == Class::Stale => {}
            Err(stop) => {
                let note = format!("The migration to {} waits: {stop}", storage_version(&live));
                self.report(&live, Severity::Warning, "StorageMigrationFailed", &note);
            }
        }
        result
    }

    fn why_not_ours(&self, live: &CustomResourceDefinition) -> Option<&'static str> {
        if live.labels().get(PART_OF) != Some(&self.client.install.name) {
            Some("something else installed the definition")
        } else if live.metadata.deletion_timestamp.is_some() {
            Some("the definition is being deleted")
        } else if storage_version(live) != storage_version(&self.shipped) {
            Some("the definition is of another release")
        } else if calls_webhook(live) != calls_webhook(&self.shipped) {
            // A write would store the object without its conversion, and prune its fields.
            Some("the definition converts otherwise than this release")
        } else {
            None
        }
    }

    async fn migrate(&self, live: &CustomResourceDefinition) -> Result {
        let sweep = Sweep::new(&self.client, live);
        if is_trimmed(live) {
            if live.spec.versions.iter().any(|version| !version.served) {
                sweep.run(Writes::StaleManagers).await?;
            }
            return Ok(());
        }
        self.pause(live).await?;
        let moved = sweep.run(Writes::All).await?;
        self.pause(live).await?;
        if let Some(object) = sweep.run(Writes::All).await?.first {
            let message = format!(
                "{object} had to be stored a second time. Either an API server has not yet seen \
                 the definition, or a mutating webhook changes the object with each write"
            );
            return Err(Stop::retry("StoredAgain", message));
        }

        let latest = self.fetch_unchanged(live).await?;
        let version = storage_version(live);
        let trim = json!({
            "metadata": {"resourceVersion": latest.resource_version()},
            "status": {"storedVersions": [version]},
        });
        let kind = Kind::of::<CustomResourceDefinition>();
        let key = live.name_any().as_str().into();
        self.client
            .patch_status(&kind, &key, &Patch::Merge(trim))
            .await?;
        let note = format!(
            "All objects are stored as {version}, of which {} have moved",
            moved.count
        );
        tracing::info!(definition = live.name_any(), "{note}");
        self.report(live, Severity::Normal, "StorageMigrated", &note);
        Ok(())
    }

    async fn pause(&self, live: &CustomResourceDefinition) -> Result {
        sleep(PROPAGATION_DELAY).await;
        self.fetch_unchanged(live).await.map(drop)
    }

    /// The generation shows even a rollback that has been undone since.
    async fn fetch_unchanged(
        &self,
        live: &CustomResourceDefinition,
    ) -> Result<CustomResourceDefinition> {
        let latest = self.fetch().await?;
        latest
            .filter(|latest| identity(latest) == identity(live))
            .ok_or_else(|| Stop::new(Class::Stale, "Conflict", "the definition has changed"))
    }

    async fn fetch(&self) -> Result<Option<CustomResourceDefinition>, Error> {
        let kind = Kind::of::<CustomResourceDefinition>();
        let key = self.shipped.name_any().as_str().into();
        let raw = self.client.fetch(&kind, &key).await?;
        raw.map(|raw| decode(&kind, &raw)).transpose()
    }

    fn report(
        &self,
        live: &CustomResourceDefinition,
        severity: Severity,
        reason: &str,
        note: &str,
    ) {
        self.client
            .events
            .record(live.object_ref(&()), severity, reason, note);
    }
}

fn permissions(definition: &CustomResourceDefinition) -> [Access; 2] {
    let by_name = Scope::all().named(definition.name_any());
    [
        Access::to::<CustomResourceDefinition>()
            .within(by_name)
            .get()
            .patch_status(),
        Access::to_kind(stored_kind(definition))
            .get()
            .verb("list")
            .patch(),
    ]
}

fn stored_kind(definition: &CustomResourceDefinition) -> Kind {
    let spec = &definition.spec;
    let kind = GroupVersionKind::gvk(&spec.group, storage_version(definition), &spec.names.kind);
    Kind {
        api: Arc::new(ApiResource::from_gvk_with_plural(&kind, &spec.names.plural)),
        namespaced: spec.scope == "Namespaced",
    }
}

fn storage_version(definition: &CustomResourceDefinition) -> &str {
    let mut versions = definition.spec.versions.iter();
    let stored = versions.find(|version| version.storage);
    stored.map_or("", |version| &version.name)
}

fn has_several_versions(definition: &CustomResourceDefinition) -> bool {
    definition.spec.versions.len() > 1
}

fn calls_webhook(definition: &CustomResourceDefinition) -> bool {
    let conversion = definition.spec.conversion.as_ref();
    conversion.is_some_and(|conversion| conversion.strategy == "Webhook")
}

fn is_trimmed(definition: &CustomResourceDefinition) -> bool {
    let status = definition.status.iter();
    let mut stored = status.flat_map(|status| status.stored_versions.iter().flatten());
    stored.all(|version| version == storage_version(definition))
}

fn identity(definition: &CustomResourceDefinition) -> (Option<String>, Option<i64>) {
    (definition.uid(), definition.metadata.generation)
}
