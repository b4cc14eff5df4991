//! Takes a snapshot of a trial's objects.

use std::collections::BTreeSet;

use kube::{
    Api, ResourceExt,
    api::{DynamicObject, ListParams},
    core::TypeMeta,
};

use super::{Trial, activity::Collection};
use crate::{
    check::{
        input::values::mentions,
        operator::LABEL,
        snapshot::{CLAIMS, PODS, Stored, WORKLOADS},
    },
    error::{ApiContext, Result, code},
};

impl Trial<'_> {
    pub(super) async fn look(&mut self) -> Result {
        self.activity.follow(self.operator)?;
        let sample = &self.operator.sample;
        self.activity.written.insert(sample.plural.clone());
        let resources = self
            .activity
            .created
            .keys()
            .map(|made| made.resource.clone());
        self.activity
            .written
            .extend(resources.chain([PODS.into(), CLAIMS.into()]));
        self.look_at_changes().await
    }

    /// Reads only what the audit log shows a write of, which may be a moment behind.
    pub(super) async fn look_at_changes(&mut self) -> Result {
        let written = std::mem::take(&mut self.activity.written);
        let mut collections: BTreeSet<_> = self.activity.created.keys().cloned().collect();
        for made in self
            .activity
            .created
            .keys()
            .filter(|made| makes_pods(&made.resource))
        {
            let claims = (made.resource == "statefulsets").then_some(CLAIMS);
            collections.extend([PODS].into_iter().chain(claims).map(|resource| Collection {
                resource: resource.into(),
                namespace: made.namespace.clone(),
                api_version: "v1".into(),
            }));
        }
        let mut objects = Vec::new();
        for collection in &collections {
            if written.contains(&collection.resource) {
                objects.extend(self.list(collection).await?);
            } else {
                let known = self.snapshot.of(&collection.resource);
                objects.extend(
                    known
                        .filter(|stored| stored.namespace() == collection.namespace)
                        .cloned(),
                );
            }
        }
        let workloads = objects
            .iter()
            .filter(|stored| stored.is_child && makes_pods(&stored.resource));
        let mut workloads: Vec<_> = workloads.map(|stored| stored.name().to_owned()).collect();
        for (made, names) in &self.activity.created {
            workloads.extend(
                names
                    .iter()
                    .filter(|name| makes_pods(&made.resource) && !name.is_empty())
                    .cloned(),
            );
        }
        objects.retain(|stored| {
            let is_of_workload = stored.namespace() == self.snapshot.trial
                || workloads.iter().any(|name| stored.name().contains(name));
            let is_operator = stored.object.labels().contains_key(LABEL);
            stored.is_child
                || ([PODS, CLAIMS].contains(&&*stored.resource) && is_of_workload && !is_operator)
        });
        for child in objects.iter_mut().filter(|stored| stored.is_child) {
            let title = child.title();
            match &child.object.metadata.generate_name {
                Some(prefix) => drop(self.name_prefixes.insert(title, prefix.clone())),
                None => {
                    child.object.metadata.generate_name = self.name_prefixes.get(&title).cloned()
                }
            }
        }
        self.snapshot.objects = objects;
        let sample = &self.operator.sample;
        if written.contains(&sample.plural) {
            let resource = self.resources().get_opt(&sample.name).await;
            self.snapshot.resource =
                resource.cannot(format!("read {} {}", sample.plural, sample.name))?;
        }
        Ok(())
    }

    /// The events of the resource after this version of it that warn, or tell of a wait.
    pub(super) async fn warnings_since(
        &self,
        resource: Option<&DynamicObject>,
    ) -> Result<Vec<String>> {
        let version = |object: &DynamicObject| object.resource_version()?.parse::<u64>().ok();
        let uid = resource.and_then(ResourceExt::uid).unwrap_or_default();
        let params = ListParams::default().fields(&format!("involvedObject.uid={uid}"));
        let events = self
            .admin
            .untyped("v1", "events", &self.judge.namespace)
            .list(&params)
            .await?;
        let recent = events
            .into_iter()
            .filter(|event| version(event) > resource.and_then(version));
        let warning = |event: DynamicObject| {
            let text = format!(
                "{}: {}",
                event.data["reason"].as_str()?,
                event.data["message"].as_str()?
            );
            let tells = mentions(
                &text.to_lowercase(),
                "cannot refus block unschedulable postpone defer",
            );
            (event.data["type"] == "Warning" || tells).then_some(text)
        };
        Ok(recent.filter_map(warning).collect())
    }

    pub(super) fn resources(&self) -> Api<DynamicObject> {
        let sample = &self.operator.sample;
        self.admin
            .untyped(&sample.api_version, &sample.plural, &self.judge.namespace)
    }

    pub(super) fn api_of(&self, stored: &Stored) -> Api<DynamicObject> {
        self.admin
            .untyped(&stored.api_version, &stored.resource, stored.namespace())
    }

    async fn list(&self, collection: &Collection) -> Result<Vec<Stored>> {
        let Collection {
            resource,
            namespace,
            api_version,
        } = collection;
        let listed = match self
            .admin
            .untyped(api_version, resource, namespace)
            .list(&ListParams::default())
            .await
        {
            Err(error) if matches!(code(&error), Some(404 | 405)) => return Ok(Vec::new()),
            listed => listed.cannot(format!("list {resource}"))?,
        };
        let types = TypeMeta {
            api_version: api_version.clone(),
            kind: listed.types.kind.trim_end_matches("List").into(),
        };
        let has_created = |name: &str| {
            self.activity
                .created
                .get(collection)
                .is_some_and(|names| names.contains(name))
        };
        let stored = |mut object: DynamicObject| {
            object.types = Some(types.clone());
            // Only a backup needs them, and that has no pods.
            object.metadata.managed_fields.take_if(|_| resource == PODS);
            let mut stored = Stored {
                api_version: api_version.clone(),
                resource: resource.clone(),
                object,
                is_child: false,
            };
            let is_of_workload = resource == PODS
                && ["ReplicaSet", "StatefulSet", "DaemonSet", "Job"]
                    .iter()
                    .any(|kind| stored.is_owned_by(kind));
            let has_generated_name = stored.object.metadata.generate_name.is_some()
                || self.name_prefixes.contains_key(&stored.title());
            stored.is_child = has_created(stored.name())
                || (has_created("") && has_generated_name && !is_of_workload);
            stored
        };
        Ok(listed.items.into_iter().map(stored).collect())
    }
}

fn makes_pods(resource: &str) -> bool {
    WORKLOADS.contains(&resource) || resource == "jobs"
}
