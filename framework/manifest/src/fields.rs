//! Checks an object's field names and quantities against its kind's schema.
//!
//! A mistyped `resources` would silently change a result, so a name that is close to a known one is
//! an error. Any other unknown name in a Kubernetes kind is a warning, since the cluster may be
//! newer than we are.

use std::collections::{BTreeMap, HashMap};

use schemars::{JsonSchema, schema_for};
use seaworthy_quantity::Quantity;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Error, Object};

/// How many different unknown fields get a warning.
const MAX_WARNINGS: usize = 100;
/// How the paths end of the fields that we read, though they may be newer than our API types.
const NEWER_FIELDS: [&str; 6] = [
    "spec.preventPodSchedulingIfMissing",
    "spec.schedulingGroup",
    "status.allocatedResources",
    "status.declaredFeatures",
    "status.resources",
    "].bindMountOptions",
];

/// What to make of an unknown field that resembles no known one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strictness {
    /// An error. For the program's own kinds, whose every field it knows.
    Strict,
    /// A warning.
    Lenient,
}

/// Finds misspelt fields and malformed quantities, and gathers warnings about other unknown fields.
pub struct FieldChecker {
    schemas: HashMap<&'static str, Value>,
    metadata_schema: Value,
    /// By kind and field: the first object that has it, and how many do.
    unknown: BTreeMap<(String, String), (String, usize)>,
    has_more_unknown: bool,
}

impl FieldChecker {
    /// `Metadata` is Kubernetes' `ObjectMeta`, which the schemas of custom kinds leave out.
    pub fn new<Metadata: JsonSchema>() -> Self {
        Self {
            schemas: HashMap::new(),
            metadata_schema: schema_for!(Metadata).to_value(),
            unknown: BTreeMap::new(),
            has_more_unknown: false,
        }
    }

    /// Checks `json`, which is [`Object::tree`] of `object`, against the schema of `K`.
    pub fn check<K: JsonSchema>(
        &mut self,
        object: &Object,
        json: &Value,
        strictness: Strictness,
    ) -> Result<(), Error> {
        let root = self
            .schemas
            .entry(std::any::type_name::<K>())
            .or_insert_with(|| schema_for!(K).to_value());
        let mut walk = Walk {
            object,
            root,
            strictness,
            path: String::new(),
            unknown: Vec::new(),
        };
        walk.visit(root, json)?;
        if strictness == Strictness::Strict {
            let root = &self.metadata_schema;
            walk = Walk {
                root,
                strictness: Strictness::Lenient,
                path: "metadata".into(),
                ..walk
            };
            walk.visit(root, &json["metadata"])?;
        }
        for field in walk.unknown {
            let key = (object.kind().to_owned(), field);
            if self.unknown.len() < MAX_WARNINGS || self.unknown.contains_key(&key) {
                let entry = self.unknown.entry(key);
                let (_, objects) = entry.or_insert_with(|| (object.to_string(), 0));
                *objects += 1;
            } else {
                self.has_more_unknown = true;
            }
        }
        Ok(())
    }

    /// One line for each unknown field, however many objects have it.
    pub fn warnings(self) -> impl Iterator<Item = String> {
        let mut warnings = Vec::new();
        for ((_, field), (first, objects)) in self.unknown {
            let others = match objects - 1 {
                0 => String::new(),
                1 => " (and in 1 more object)".to_owned(),
                more => format!(" (and in {more} more objects)"),
            };
            warnings.push(format!("{first}: {field}: unknown field, ignored{others}"));
        }
        if self.has_more_unknown {
            warnings.push("more unknown fields are ignored".to_owned());
        }
        warnings.into_iter()
    }
}

/// Goes through an object and its schema side by side.
struct Walk<'s> {
    object: &'s Object,
    root: &'s Value,
    strictness: Strictness,
    path: String,
    unknown: Vec<String>,
}

impl<'s> Walk<'s> {
    fn visit(&mut self, schema: &'s Value, value: &Value) -> Result<(), Error> {
        if let Some(reference) = schema["$ref"].as_str() {
            if reference.ends_with(".Quantity") {
                Quantity::deserialize(value)
                    .map_err(|error| self.object.error(&self.path, error))?;
                return Ok(());
            }
            let target = self.root.pointer(reference.trim_start_matches('#'));
            return self.visit(target.unwrap_or(&Value::Null), value);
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
                        // Others write the status of our kinds too, and their schemas leave the
                        // rest to Kubernetes.
                        _ if length == 0
                            && self.strictness == Strictness::Strict
                            && is_standard(name) => {}
                        Some(known) if known.contains_key(name) => {
                            self.visit(&known[name], field)?
                        }
                        Some(_) if self.is_at_newer_field() => {}
                        Some(known) => self.unknown_field(name, known, fields)?,
                        None => self.visit(&schema["additionalProperties"], field)?,
                    }
                    self.path.truncate(length);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn is_at_newer_field(&self) -> bool {
        self.strictness == Strictness::Lenient
            && NEWER_FIELDS.iter().any(|end| self.path.ends_with(end))
    }

    fn unknown_field(
        &mut self,
        name: &str,
        known: &Map<String, Value>,
        present: &Map<String, Value>,
    ) -> Result<(), Error> {
        let normalize = |name: &str| name.to_lowercase().replace(['-', '_'], "");
        let typed = normalize(name);
        let tolerance = if name.len() < 8 { 1 } else { 2 };
        let candidates = known
            .keys()
            .filter(|field| field.len().abs_diff(typed.len()) <= tolerance);
        let nearest = candidates
            .map(|field| (strsim::osa_distance(&typed, &normalize(field)), field))
            .min();
        // Kubernetes adds plurals beside its fields, as with podIP and podIPs.
        let is_plural = |singular: &str| {
            present.contains_key(singular) && name.strip_suffix('s') == Some(singular)
        };
        match nearest.filter(|(distance, field)| *distance <= tolerance && !is_plural(field)) {
            Some((_, meant)) => Err(self
                .object
                .error(&self.path, format!("unknown field; did you mean {meant}?"))),
            None if self.strictness == Strictness::Strict => {
                Err(self.object.error(&self.path, "unknown field"))
            }
            None => {
                // One past the limit shows that there are more.
                if self.unknown.len() <= MAX_WARNINGS {
                    self.unknown.push(self.path.clone());
                }
                Ok(())
            }
        }
    }
}

fn is_standard(name: &str) -> bool {
    ["apiVersion", "kind", "metadata", "status"].contains(&name)
}
