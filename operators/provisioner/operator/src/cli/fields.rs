//! Checks an object's field names and quantities against its kind's schema.
//!
//! A mistyped `resources` would silently change the plan, so a name that is close to a known one is an error. Any
//! other unknown name in a Kubernetes kind is a warning, since the cluster may be newer than we are.

use std::collections::{BTreeMap, HashMap};

use seaworthy::k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use seaworthy::schemars::{JsonSchema, schema_for};
use seaworthy_manifest::{Error, Object};
use seaworthy_quantity::Quantity;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::api::Invalid;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rigour {
    /// For our own kinds, whose every field we know.
    Strict,
    Lenient,
}

#[derive(Default)]
pub(super) struct Checker {
    schemas: HashMap<&'static str, Value>,
    /// By kind and field: the first object that has it, and how many do.
    unknown: BTreeMap<(String, String), (String, usize)>,
}

impl Checker {
    /// Checks `json`, which is `object` as a tree, against the schema of `K`.
    pub(super) fn check<K: JsonSchema>(
        &mut self,
        object: &Object,
        json: &Value,
        rigour: Rigour,
    ) -> Result<(), Error> {
        let root =
            self.schemas.entry(std::any::type_name::<K>()).or_insert_with(|| schema_for!(K).to_value());
        let mut walk = Walk { root, rigour, path: String::new(), unknown: Vec::new() };
        walk.visit(root, json).map_err(|invalid| object.error(invalid.field, invalid.cause))?;
        let mut unknown = walk.unknown;
        if rigour == Rigour::Strict {
            let root = self.schemas.entry("metadata").or_insert_with(|| schema_for!(ObjectMeta).to_value());
            let mut walk = Walk { root, rigour: Rigour::Lenient, path: "metadata".into(), unknown };
            walk.visit(root, &json["metadata"])
                .map_err(|invalid| object.error(invalid.field, invalid.cause))?;
            unknown = walk.unknown;
        }
        for field in unknown {
            self.unknown
                .entry((object.kind().to_owned(), field))
                .or_insert_with(|| (object.to_string(), 0))
                .1 += 1;
        }
        Ok(())
    }

    pub(super) fn warnings(self) -> impl Iterator<Item = String> {
        self.unknown.into_iter().map(|((_, field), (first, objects))| {
            let others = if objects > 1 {
                format!(" (and in {})", super::count(objects - 1, "more object"))
            } else {
                String::new()
            };
            format!("{first}: {field}: unknown field, ignored{others}")
        })
    }
}

/// The object as a tree, without its nulls: Helm leaves many, and the API server reads them as absent.
pub(super) fn tree(object: &Object) -> Result<Value, Error> {
    fn prune(value: &mut Value) {
        match value {
            Value::Object(fields) => fields.retain(|_, field| {
                prune(field);
                !field.is_null()
            }),
            Value::Array(items) => items.retain_mut(|item| {
                prune(item);
                !item.is_null()
            }),
            _ => {}
        }
    }
    let mut json = object.decode()?;
    prune(&mut json);
    Ok(json)
}

pub(super) fn decode<T: DeserializeOwned>(object: &Object, json: &Value) -> Result<T, Error> {
    // Only a failure pays for tracking the path.
    T::deserialize(json)
        .or_else(|_| serde_path_to_error::deserialize(json).map_err(|it| object.error(it.path(), it.inner())))
}

struct Walk<'s> {
    root: &'s Value,
    rigour: Rigour,
    path: String,
    unknown: Vec<String>,
}

impl<'s> Walk<'s> {
    fn visit(&mut self, schema: &'s Value, value: &Value) -> Result<(), Invalid> {
        if let Some(reference) = schema["$ref"].as_str() {
            if reference.ends_with(".Quantity") {
                return Quantity::deserialize(value)
                    .map(drop)
                    .map_err(|error| Invalid::new(&self.path, error));
            }
            return self
                .visit(self.root.pointer(reference.trim_start_matches('#')).unwrap_or(&Value::Null), value);
        }
        // An optional value is a choice between it and null.
        if let Some(inner) = schema["anyOf"].get(0).or(schema["allOf"].get(0)) {
            return self.visit(inner, value);
        }
        let length = self.path.len();
        match value {
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.path.push_str(&format!("[{index}]"));
                    self.visit(&schema["items"], item)?;
                    self.path.truncate(length);
                }
            }
            Value::Object(fields) => {
                for (name, field) in fields {
                    self.path.extend([if length == 0 { "" } else { "." }, name]);
                    match schema["properties"].as_object() {
                        // Others write the status of our kinds too, and their schemas leave the rest to Kubernetes.
                        _ if length == 0 && self.rigour == Rigour::Strict && is_standard(name) => {}
                        Some(known) if known.contains_key(name) => self.visit(&known[name], field)?,
                        Some(known) => self.unknown(name, known, fields)?,
                        None => self.visit(&schema["additionalProperties"], field)?,
                    }
                    self.path.truncate(length);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn unknown(
        &mut self,
        name: &str,
        known: &Map<String, Value>,
        present: &Map<String, Value>,
    ) -> Result<(), Invalid> {
        let plain = |name: &str| name.to_lowercase().replace(['-', '_'], "");
        let (typed, tolerance) = (plain(name), if name.len() < 8 { 1 } else { 2 });
        let candidates = known.keys().filter(|it| it.len().abs_diff(typed.len()) <= tolerance);
        let nearest = candidates.map(|it| (strsim::osa_distance(&typed, &plain(it)), it)).min();
        // Kubernetes adds plurals beside its fields, as with podIP and podIPs.
        let is_plural = |of: &str| present.contains_key(of) && name.strip_suffix('s') == Some(of);
        match nearest.filter(|(distance, it)| *distance <= tolerance && !is_plural(it)) {
            Some((_, meant)) => {
                Err(Invalid::new(&self.path, format!("unknown field; did you mean {meant}?")))
            }
            None if self.rigour == Rigour::Strict => Err(Invalid::new(&self.path, "unknown field")),
            None => {
                self.unknown.push(self.path.clone());
                Ok(())
            }
        }
    }
}

fn is_standard(name: &str) -> bool {
    ["apiVersion", "kind", "metadata", "status"].contains(&name)
}
