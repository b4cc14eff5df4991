//! One list-and-watch request, and the small copies of the objects that it has delivered.

use std::{collections::BTreeMap, fmt};

use anyhow::{Context, Result};
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    Api, Client,
    core::{DynamicObject, Selector, TypeMeta},
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use seaworthy_readiness::{Pod, Revision, Workload};
use serde::Deserialize;

use crate::kinds::Kind;

/// What to ask the API server for. Displays as `pods in namespace shop`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Query {
    pub(super) role: Role,
    pub(super) kind: Kind,
    pub(super) namespace: Option<String>,
    pub(super) labels: Option<String>,
    pub(super) name: Option<String>,
}

/// The part that a query's objects play in a verdict.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Workload,
    Revision,
    Pod,
}

pub(super) enum Item {
    /// With the label selector of its pods, if it has one.
    Workload(Workload, Option<String>),
    Revision(Revision),
    Pod(Pod),
}

/// Objects by namespace and name.
type Items = BTreeMap<(Option<String>, String), Item>;

pub(super) struct Feed {
    pub(super) query: Query,
    pub(super) items: Items,
    /// The first list has arrived.
    pub(super) listed: bool,
    /// A list in progress, which replaces `items` once it is whole.
    incoming: Items,
}

impl Query {
    /// Without `follow`, the stream ends after the list and needs no permission to watch.
    pub(super) fn events(
        &self,
        client: Client,
        follow: bool,
    ) -> BoxStream<'static, watcher::Result<Event<DynamicObject>>> {
        let api = match &self.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &self.kind.resource),
            None => Api::all_with(client, &self.kind.resource),
        };
        let escaped = |name: &String| name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let config = watcher::Config {
            label_selector: self.labels.clone(),
            field_selector: self.name.as_ref().map(|name| format!("metadata.name={}", escaped(name))),
            ..watcher::Config::default()
        };
        let events = watcher::watcher(api, config).default_backoff().boxed();
        let until_listed = futures::stream::unfold(Some(events), move |events| async move {
            let mut events = events?;
            let event = events.next().await?;
            let done = !follow && matches!(event, Ok(Event::InitDone));
            Some((event, (!done).then_some(events)))
        });
        until_listed.boxed()
    }
}

impl Feed {
    pub(super) fn new(query: Query) -> Self {
        Self { query, items: Items::new(), listed: false, incoming: Items::new() }
    }

    pub(super) fn apply(&mut self, event: Event<DynamicObject>) -> Result<()> {
        let key = |object: &DynamicObject| {
            (object.metadata.namespace.clone(), object.metadata.name.clone().unwrap_or_default())
        };
        match event {
            Event::Init => self.incoming.clear(),
            Event::InitApply(object) => _ = self.incoming.insert(key(&object), self.project(object)?),
            Event::InitDone => (self.items, self.listed) = (std::mem::take(&mut self.incoming), true),
            Event::Apply(object) => _ = self.items.insert(key(&object), self.project(object)?),
            Event::Delete(object) => _ = self.items.remove(&key(&object)),
        }
        Ok(())
    }

    fn project(&self, mut object: DynamicObject) -> Result<Item> {
        let Query { role, kind, .. } = &self.query;
        // The items of a list come without their type.
        object.types = Some(TypeMeta {
            api_version: kind.resource.api_version.clone(),
            kind: kind.resource.kind.clone(),
        });
        object.metadata.managed_fields = None;
        let json = serde_json::to_value(&object)?;
        let item = match role {
            Role::Pod => Pod::deserialize(&json).map(Item::Pod),
            Role::Revision => Revision::deserialize(&json).map(Item::Revision),
            Role::Workload => Workload::deserialize(&json).map(|workload| {
                let selector = LabelSelector::deserialize(&json["spec"]["selector"]).ok();
                let selector = selector.and_then(|selector| Selector::try_from(selector).ok());
                let workload = if kind.has_status { workload.expecting_status() } else { workload };
                Item::Workload(workload, selector.map(|selector| selector.to_string()))
            }),
        };
        item.with_context(|| {
            format!("cannot read {} {}", kind.resource.kind, object.metadata.name.unwrap_or_default())
        })
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind.resource.plural)?;
        match &self.namespace {
            Some(namespace) => write!(f, " in namespace {namespace}"),
            None if self.kind.namespaced => f.write_str(" in all namespaces"),
            None => Ok(()),
        }
    }
}
