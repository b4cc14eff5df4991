//! Chooses the resources to run a pass over, and puts those of a file in the place of the stored
//! ones.

use kube::api::Patch;
use seaworthy_manifest::Object;
use serde_json::{Value, json};

use crate::api::{Error, Kind, ObjectKey, decode};
use crate::cache::Topic;
use crate::controller::ControllerLoop;

pub(super) enum Subjects {
    /// No names means all.
    Stored {
        names: Vec<String>,
        namespace: Option<String>,
    },
    /// With the namespace of those that name none.
    Proposed {
        objects: Vec<Object>,
        namespace: String,
    },
}

type Chosen<'a> = Vec<(&'a ControllerLoop, Vec<ObjectKey>)>;

impl Subjects {
    pub(super) fn are_named(&self) -> bool {
        !matches!(self, Self::Stored { names, .. } if names.is_empty())
    }

    /// Whether they are those of every namespace.
    pub(super) fn are_all(&self) -> bool {
        matches!(self, Self::Stored { names, namespace: None } if names.is_empty())
    }

    /// The controllers that have any of the subjects, with their caches full.
    pub(super) async fn choose<'a>(
        &self,
        controllers: &'a [ControllerLoop],
    ) -> Result<Chosen<'a>, Error> {
        let mut chosen = Chosen::new();
        for controller in controllers {
            for cache in controller.cluster.reader.needed_caches() {
                cache.first_list().await.map_err(diff_error)?;
            }
            if let Self::Stored {
                namespace: Some(namespace),
                ..
            } = self
            {
                controller.cluster.reader.require_served(namespace)?;
            }
            let keys = self.keys_of(controller).await?;
            if !keys.is_empty() {
                chosen.push((controller, keys));
            }
        }
        let kinds = controllers
            .iter()
            .map(|controller| controller.primary.kind.api.kind.as_str());
        let kinds = Vec::from_iter(kinds).join(" or ");
        let is_found = |name: &str| {
            chosen.iter().any(|(controller, keys)| {
                keys.iter()
                    .any(|key| is_called(&controller.primary.kind, key, name))
            })
        };
        match self {
            Self::Stored { names, .. } => match names.iter().find(|name| !is_found(name)) {
                Some(name) => Err(diff_error(format!("{name:?} names no {kinds}"))),
                None => Ok(chosen),
            },
            Self::Proposed { .. } if chosen.is_empty() => {
                Err(diff_error(format!("the input has no {kinds}")))
            }
            Self::Proposed { .. } => Ok(chosen),
        }
    }

    async fn keys_of(&self, controller: &ControllerLoop) -> Result<Vec<ObjectKey>, Error> {
        let kind = &controller.primary.kind;
        let mut keys = Vec::new();
        match self {
            Self::Stored { names, namespace } => {
                let topic = namespace
                    .as_deref()
                    .map_or(Topic::All, |name| Topic::Namespace(name.into()));
                let entries = controller.primary.store().select(&topic);
                keys.extend(entries.iter().map(|entry| entry.key.clone()));
                keys.retain(|key| {
                    names.is_empty() || names.iter().any(|name| is_called(kind, key, name))
                });
            }
            Self::Proposed { objects, namespace } => {
                for object in objects.iter().filter(|object| {
                    object.kind() == kind.api.kind && object.group() == kind.api.group
                }) {
                    let namespace = kind
                        .namespaced
                        .then(|| object.namespace().unwrap_or(namespace));
                    let key = ObjectKey::new(namespace, object.name());
                    let location = format!("{}:{}", object.file(), object.line());
                    propose(controller, &key, object)
                        .await
                        .map_err(|error| Error::run(format!("use {location}"), &error))?;
                    keys.push(key);
                }
            }
        }
        Ok(keys)
    }
}

/// Has the API server default and validate `object`, and shows the result to the controller.
async fn propose(
    controller: &ControllerLoop,
    key: &ObjectKey,
    object: &Object,
) -> Result<(), Error> {
    let client = &controller.cluster.reader.client;
    let cache = &controller.primary;
    controller
        .cluster
        .reader
        .require_writable(&cache.kind, key)?;
    let mut proposed: Value = object
        .decode()
        .map_err(|error| diff_error(error.to_string()))?;
    let given = proposed["metadata"].take();
    let raw = match client.fetch(&cache.kind, key).await? {
        None => {
            proposed["metadata"] = json!({"name": key.name(), "labels": given["labels"], "annotations": given["annotations"]});
            client.create(&cache.kind, key, &proposed).await?
        }
        Some(stored) => {
            let stored: Value = decode(&cache.kind, &stored)?;
            proposed["metadata"] = stored["metadata"].clone();
            for field in ["labels", "annotations"]
                .into_iter()
                .filter(|field| given[field].is_object())
            {
                json_patch::merge(&mut proposed["metadata"][field], &given[field]);
            }
            client
                .patch(
                    &cache.kind,
                    key,
                    &Patch::Json(json_patch::diff(&stored, &proposed)),
                )
                .await?
        }
    };
    let entry = cache.entry(&raw);
    cache.store().pretend(entry);
    Ok(())
}

fn is_called(kind: &Kind, key: &ObjectKey, name: &str) -> bool {
    let (type_, name) = name.split_once('/').unwrap_or((&kind.api.kind, name));
    let type_ = type_.split('.').next().unwrap_or_default();
    name == key.name()
        && [&kind.api.kind, &kind.api.plural]
            .iter()
            .any(|known| known.eq_ignore_ascii_case(type_))
}

fn diff_error(problem: String) -> Error {
    Error::Run {
        step: "compare".to_owned(),
        problem,
    }
}
