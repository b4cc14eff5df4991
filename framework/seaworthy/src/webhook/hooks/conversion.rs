//! Converts a resource between its versions, by way of the stored one, and loses nothing.

use std::fmt::Display;
use std::panic::catch_unwind;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Hooked;
use super::carry::{carry, plain};
use crate::text;

/// With a version's name after it, the annotation that holds the spec as it was in that version.
const SAVED: &str = "seaworthy.dev/spec-";

/// A version that is served but not stored.
#[derive(Clone)]
pub(super) struct Version {
    pub(super) definition: CustomResourceDefinition,
    up: Convert,
    down: Convert,
}

/// `None` for a spec that lacks a required field. A server-side apply has such parts of objects converted.
type Convert = fn(&Value) -> Result<Option<Value>, String>;

impl Version {
    pub(super) fn new<Own, Stored>(definition: CustomResourceDefinition) -> Self
    where
        Own: Serialize + DeserializeOwned + TryFrom<Stored, Error: Display>,
        Stored: Serialize + DeserializeOwned + TryFrom<Own, Error: Display>,
    {
        Self { definition, up: convert::<Own, Stored>, down: convert::<Stored, Own> }
    }
}

fn convert<A: DeserializeOwned, B: TryFrom<A, Error: Display> + Serialize>(
    spec: &Value,
) -> Result<Option<Value>, String> {
    let typed: A = match serde_path_to_error::deserialize(spec) {
        Ok(typed) => typed,
        Err(error) if error.inner().to_string().starts_with("missing field") => return Ok(None),
        Err(error) => return Err(format!("spec.{error}")),
    };
    let converted = B::try_from(typed).map_err(|error| error.to_string())?;
    plain(&converted).map(Some).map_err(|error| text::chain(&error))
}

impl Hooked {
    /// Answers the body of an HTTP request, unless it is no ConversionReview.
    pub(super) fn convert(&self, body: &[u8]) -> Result<Value, String> {
        #[derive(Deserialize)]
        struct Review {
            request: Request,
        }
        #[derive(Deserialize)]
        struct Request {
            uid: String,
            #[serde(rename = "desiredAPIVersion")]
            desired: String,
            objects: Vec<Map<String, Value>>,
        }
        let Review { request } = serde_json::from_slice(body)
            .map_err(|error| text::message(&format!("not a ConversionReview: {error}")))?;
        let converted = request.objects.into_iter().map(|object| {
            let mut object = Value::Object(object);
            self.convert_one(&mut object, &request.desired).map_err(|problem| {
                let (kind, name) = (&self.kind.api.kind, &object["metadata"]["name"]);
                text::message(&format!("cannot convert {kind} {name} to {}: {problem}", request.desired))
            })?;
            Ok(object)
        });
        let response = match converted.collect::<Result<Vec<_>, String>>() {
            Ok(objects) => {
                json!({"uid": request.uid, "result": {"status": "Success"}, "convertedObjects": objects})
            }
            Err(message) => json!({"uid": request.uid, "result": {"status": "Failure", "message": message}}),
        };
        Ok(json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "response": response}))
    }

    fn convert_one(&self, object: &mut Value, desired: &str) -> Result<(), String> {
        let name = |api_version: &str| api_version.rsplit('/').next().unwrap_or_default().to_owned();
        let (from, to) = (name(object["apiVersion"].as_str().unwrap_or_default()), name(desired));
        let stored = &self.kind.api.version;
        let version = |name: &str| {
            let is = |version: &&Version| version.definition.spec.versions.iter().any(|it| it.name == name);
            self.versions.iter().find(is).ok_or_else(|| format!("there is no version {name:?}"))
        };
        if from != *stored {
            let version = version(&from)?;
            step(object, (&from, stored), version.up, version.down)?;
        }
        if to != *stored {
            let version = version(&to)?;
            step(object, (stored, &to), version.down, version.up)?;
        }
        object["apiVersion"] = desired.into();
        Ok(())
    }
}

/// Converts the spec, restores what the way here had lost, and saves what the way back would lose.
fn step(object: &mut Value, (from, to): (&str, &str), forth: Convert, back: Convert) -> Result<(), String> {
    let run = |convert: Convert, spec: &Value| {
        catch_unwind(|| convert(spec)).unwrap_or_else(|_| Err("the conversion panicked".to_owned()))
    };
    let spec = object.get("spec").cloned().unwrap_or_else(|| json!({}));
    let mut annotations = object["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    let saved = annotations.remove(&format!("{SAVED}{to}"));
    let saved: Option<Value> = saved.and_then(|saved| serde_json::from_str(saved.as_str()?).ok());

    let mut converted = run(forth, &spec)?;
    if let (Some(converted), Some(mut saved)) = (&mut converted, saved)
        && let Ok(Some(seen)) = run(back, &saved)
        && let Ok(Some(unchanged)) = run(forth, &seen)
    {
        carry(&mut saved, &unchanged, converted);
        *converted = saved;
    }
    if converted.as_ref().is_some_and(|converted| run(back, converted).ok().flatten().as_ref() != Some(&spec))
    {
        annotations.insert(format!("{SAVED}{from}"), spec.to_string().into());
    }

    let metadata = object["metadata"].as_object_mut().ok_or("it has no metadata")?;
    metadata.remove("annotations");
    if !annotations.is_empty() {
        metadata.insert("annotations".to_owned(), annotations.into());
    }
    object["spec"] = converted.unwrap_or_else(|| json!({}));
    Ok(())
}
