//! Converts a resource between its versions, by way of the stored one, and loses nothing.
//!
//! The review of `kube::core::conversion` is not used: it holds every object as a JSON tree at
//! once, which takes many times the text, and an API server may send a whole list in one review.

use std::fmt::Display;
use std::panic::catch_unwind;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::core::Status;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::KindHooks;
use super::three_way_merge::{encode_without_nulls, three_way_merge};
use crate::api::{ObjectKey, text};
use crate::webhook::admission::ResponseReview;

/// With a version's name after it, the annotation that holds the spec as it was in that version.
const SAVED_SPEC_PREFIX: &str = "seaworthy.dev/spec-";

/// A version that is served but not stored.
#[derive(Clone)]
pub(super) struct ServedVersion {
    pub(super) definition: CustomResourceDefinition,
    to_stored: Convert,
    from_stored: Convert,
}

/// `None` for a spec that lacks a required field. A server-side apply has such parts of objects
/// converted.
type Convert = fn(&Value) -> Result<Option<Value>, String>;

impl ServedVersion {
    pub(super) fn new<Own, Stored>(definition: CustomResourceDefinition) -> Self
    where
        Own: Serialize + DeserializeOwned + TryFrom<Stored, Error: Display>,
        Stored: Serialize + DeserializeOwned + TryFrom<Own, Error: Display>,
    {
        Self {
            definition,
            to_stored: convert::<Own, Stored>,
            from_stored: convert::<Stored, Own>,
        }
    }

    fn is_named(&self, name: &str) -> bool {
        let versions = &self.definition.spec.versions;
        versions.iter().any(|version| version.name == name)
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
    encode_without_nulls(&converted)
        .map(Some)
        .map_err(|error| text::chain(&error))
}

#[derive(Deserialize)]
struct ConversionReview<'a> {
    #[serde(borrow)]
    request: ConversionRequest<'a>,
}

#[derive(Deserialize)]
struct ConversionRequest<'a> {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired: String,
    #[serde(borrow)]
    objects: Vec<&'a RawValue>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ConversionResponse {
    uid: String,
    result: Status,
    converted_objects: Vec<Box<RawValue>>,
}

impl KindHooks {
    /// Answers the body of an HTTP request, unless it is no ConversionReview.
    pub(super) fn convert(&self, body: &[u8]) -> Result<String, String> {
        let ConversionReview { request } = serde_json::from_slice(body)
            .map_err(|error| text::message(&format!("not a ConversionReview: {error}")))?;
        let mut response = ConversionResponse {
            uid: request.uid,
            result: Status::success(),
            converted_objects: Vec::new(),
        };
        let objects = request.objects.iter();
        match objects
            .map(|object| self.convert_text(object, &request.desired))
            .collect()
        {
            Ok(objects) => response.converted_objects = objects,
            Err(message) => response.result = Status::failure(&text::message(&message), ""),
        }
        let review = ResponseReview {
            api_version: "apiextensions.k8s.io/v1",
            kind: "ConversionReview",
            response,
        };
        serde_json::to_string(&review).map_err(|error| error.to_string())
    }

    fn convert_text(&self, object: &RawValue, desired: &str) -> Result<Box<RawValue>, String> {
        let kind = &self.kind.api.kind;
        let mut object = serde_json::from_str(object.get())
            .map(Value::Object)
            .map_err(|error| format!("cannot read a {kind}: {error}"))?;
        self.convert_one(&mut object, desired).map_err(|problem| {
            let field = |name: &str| object["metadata"][name].as_str();
            let key = ObjectKey::new(field("namespace"), field("name").unwrap_or_default());
            format!("cannot convert {kind} {key} to {desired}: {problem}")
        })?;
        to_raw_value(&object).map_err(|error| error.to_string())
    }

    fn convert_one(&self, object: &mut Value, desired: &str) -> Result<(), String> {
        let from = version_of(object["apiVersion"].as_str().unwrap_or_default()).to_owned();
        let to = version_of(desired);
        let stored = &self.kind.api.version;
        let version = |name: &str| {
            let found = self.versions.iter().find(|version| version.is_named(name));
            found.ok_or_else(|| format!("there is no version {name:?}"))
        };
        if from != *stored {
            let version = version(&from)?;
            convert_spec(
                object,
                &from,
                stored,
                version.to_stored,
                version.from_stored,
            )?;
        }
        if to != stored {
            let version = version(to)?;
            convert_spec(object, stored, to, version.from_stored, version.to_stored)?;
        }
        object["apiVersion"] = desired.into();
        Ok(())
    }
}

fn version_of(api_version: &str) -> &str {
    api_version.rsplit('/').next().unwrap_or_default()
}

/// Converts the spec, restores what the way here had lost, and saves what the way back would lose.
fn convert_spec(
    object: &mut Value,
    from: &str,
    to: &str,
    forward: Convert,
    back: Convert,
) -> Result<(), String> {
    let run = |convert: Convert, spec: &Value| {
        catch_unwind(|| convert(spec)).unwrap_or_else(|_| Err("the conversion panicked".to_owned()))
    };
    // An apply in another version has the object converted without the applier's fields, which can
    // leave the spec null.
    let spec = object.get("spec").filter(|spec| !spec.is_null());
    let spec = spec.cloned().unwrap_or_else(|| json!({}));
    let mut annotations = object["metadata"]["annotations"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    let saved = annotations.remove(&format!("{SAVED_SPEC_PREFIX}{to}"));
    let saved: Option<Value> = saved.and_then(|saved| serde_json::from_str(saved.as_str()?).ok());

    let mut converted = run(forward, &spec)?;
    // A spec that cannot be converted leaves an empty one, and comes back as it was.
    let stands_for_saved = converted.is_none() && spec == json!({});
    if stands_for_saved {
        converted = saved;
    } else if let (Some(converted), Some(mut saved)) = (&mut converted, saved)
        && let Ok(Some(seen)) = run(back, &saved)
        && let Ok(Some(unchanged)) = run(forward, &seen)
    {
        three_way_merge(&mut saved, &unchanged, converted);
        *converted = saved;
    }
    let comes_back =
        |converted: &Value| run(back, converted).ok().flatten().as_ref() == Some(&spec);
    if !stands_for_saved && !converted.as_ref().is_some_and(comes_back) {
        annotations.insert(
            format!("{SAVED_SPEC_PREFIX}{from}"),
            spec.to_string().into(),
        );
    }

    let metadata = object["metadata"]
        .as_object_mut()
        .ok_or("it has no metadata")?;
    metadata.remove("annotations");
    if !annotations.is_empty() {
        metadata.insert("annotations".to_owned(), annotations.into());
    }
    object["spec"] = converted.unwrap_or_else(|| json!({}));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Deserialize, Serialize)]
    struct Spec {
        size: u32,
    }

    #[test]
    fn a_spec_that_an_apply_has_pruned_to_null_converts_as_an_empty_one() {
        let mut object = json!({"metadata": {"name": "a"}, "spec": null});
        let same = convert::<Spec, Spec>;
        convert_spec(&mut object, "v1alpha1", "v1", same, same).unwrap();
        assert_eq!(object, json!({"metadata": {"name": "a"}, "spec": {}}));
    }
}
