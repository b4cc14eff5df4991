//! Finds where a schema refuses or prunes a value that an earlier one has let be stored.
//!
//! What cannot be decided, such as whether one pattern or rule implies another, counts as a change.

use std::cmp::Ordering;

use serde_json::{Value, json};

use crate::manifests::{items, text};

const PRESERVES: &str = "x-kubernetes-preserve-unknown-fields";
const INT_OR_STRING: &str = "x-kubernetes-int-or-string";

/// Calls `report` with the path of each such field and the cause. `*` stands for a list's items and a
/// map's values.
pub(super) fn compare(old: &Value, new: &Value, report: &mut dyn FnMut(&str, String)) {
    Comparison { report }.field("", old, new);
}

struct Comparison<'a> {
    report: &'a mut dyn FnMut(&str, String),
}

impl Comparison<'_> {
    fn field(&mut self, path: &str, old: &Value, new: &Value) {
        let (before, after) = (type_of(old), type_of(new));
        let is_wider = matches!(
            (before, after),
            (_, "any") | ("integer", "number") | ("integer" | "string", "int-or-string")
        );
        if before != after && !is_wider {
            (self.report)(path, format!("its type changes from {before} to {after}"));
            return;
        }
        let checks = [enums, bounds, format, keywords, alternatives, rules, list];
        for cause in checks.iter().flat_map(|check| check(old, new)) {
            (self.report)(path, cause);
        }
        self.properties(path, old, new);
        self.other_keys(path, old, new);
        if old["items"].is_object() && new["items"].is_object() {
            let path = join(path, "*");
            if refuses_null(&old["items"], &new["items"]) {
                (self.report)(&path, "it may no longer be null".to_owned());
            }
            self.field(&path, &old["items"], &new["items"]);
        }
    }

    fn properties(&mut self, path: &str, old: &Value, new: &Value) {
        for (name, before) in properties(old) {
            match schema_for(new, name) {
                Some(after) => self.field(&join(path, name), before, &after),
                None => {
                    let cause = "it is removed, so stored values would be pruned";
                    (self.report)(&join(path, name), cause.to_owned());
                }
            }
        }
        for (name, after) in properties(new) {
            if old["properties"][name].is_null()
                && let Some(before) = schema_for(old, name)
            {
                self.field(&join(path, name), &before, after);
            }
        }
        for name in items(&new["required"]) {
            let was_required = items(&old["required"]).any(|old| old == name);
            let before = &old["properties"][text(name)];
            let after = &new["properties"][text(name)];
            // The API server fills a default in as it reads a stored object.
            let cause = if !was_required && after["default"].is_null() {
                "it is newly required, and has no default"
            } else if refuses_null(before, after) {
                "it may no longer be null"
            } else if !before["default"].is_null() && after["default"].is_null() {
                "it is required, and loses its default"
            } else {
                continue;
            };
            (self.report)(&join(path, text(name)), cause.to_owned());
        }
    }

    /// The keys that neither schema names.
    fn other_keys(&mut self, path: &str, old: &Value, new: &Value) {
        let Some(before) = schema_for_others(old) else {
            return;
        };
        match schema_for_others(new) {
            Some(after) if after != before => self.field(&join(path, "*"), &before, &after),
            Some(_) => {}
            None => {
                let cause = "it no longer takes any key, so stored ones would be pruned";
                (self.report)(path, cause.to_owned());
            }
        }
    }
}

fn type_of(schema: &Value) -> &str {
    if schema[INT_OR_STRING] == true {
        "int-or-string"
    } else {
        schema["type"].as_str().unwrap_or("any")
    }
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

/// What an object's key is checked against. `None` if it is pruned.
fn schema_for(object: &Value, name: &str) -> Option<Value> {
    let named = object["properties"].get(name).cloned();
    named.or_else(|| schema_for_others(object))
}

fn schema_for_others(object: &Value) -> Option<Value> {
    match &object["additionalProperties"] {
        schema @ Value::Object(_) => Some(schema.clone()),
        flag if *flag == true || object[PRESERVES] == true => Some(json!({PRESERVES: true})),
        _ => None,
    }
}

fn refuses_null(old: &Value, new: &Value) -> bool {
    old["nullable"] == true && new["nullable"] != true && new["default"].is_null()
}

fn enums(old: &Value, new: &Value) -> Vec<String> {
    match (old["enum"].as_array(), new["enum"].as_array()) {
        (None, Some(_)) => vec![format!("it is newly limited to {}", new["enum"])],
        (Some(old), Some(new)) => {
            let lost = old
                .iter()
                .filter(|value| !value.is_null() && !new.contains(value));
            lost.map(|value| format!("it no longer takes {value}"))
                .collect()
        }
        (_, None) => Vec::new(),
    }
}

fn bounds(old: &Value, new: &Value) -> Vec<String> {
    let mut causes = Vec::new();
    for (keyword, exclusive, narrower) in [
        ("minimum", "exclusiveMinimum", Ordering::Greater),
        ("minLength", "", Ordering::Greater),
        ("minItems", "", Ordering::Greater),
        ("minProperties", "", Ordering::Greater),
        ("maximum", "exclusiveMaximum", Ordering::Less),
        ("maxLength", "", Ordering::Less),
        ("maxItems", "", Ordering::Less),
        ("maxProperties", "", Ordering::Less),
    ] {
        let Some(after) = new[keyword].as_f64() else {
            continue;
        };
        let is_count_of_zero = keyword.starts_with("min") && keyword != "minimum" && after == 0.0;
        let Some(before) = old[keyword].as_f64() else {
            causes.extend((!is_count_of_zero).then(|| format!("it gets a {keyword} of {after}")));
            continue;
        };
        if after.total_cmp(&before) == narrower {
            causes.push(format!("its {keyword} narrows from {before} to {after}"));
        } else if after == before && new[exclusive] == true && old[exclusive] != true {
            causes.push(format!("its {keyword} of {after} becomes exclusive"));
        }
    }
    causes
}

/// A number's format stands for the Rust type that has to read it.
fn format(old: &Value, new: &Value) -> Vec<String> {
    let (before, after) = (text(&old["format"]), text(&new["format"]));
    let is_wider = match (range_of(before), range_of(after)) {
        (Some(held), Some((least, most))) => {
            // A bound may have kept the values within the new type.
            let bound = |keyword: &str| old[keyword].as_f64();
            bound("minimum").map_or(held.0, |bound| bound.max(held.0)) >= least
                && bound("maximum").map_or(held.1, |bound| bound.min(held.1)) <= most
        }
        _ => after.is_empty() || after == before || after == "double",
    };
    let cause = || format!("its format changes from {before:?} to {after:?}");
    Vec::from_iter((!is_wider).then(cause))
}

fn range_of(format: &str) -> Option<(f64, f64)> {
    let bits = format.trim_start_matches('u').strip_prefix("int")?;
    let values = 2_f64.powi(bits.parse().unwrap_or(64));
    Some(if format.starts_with('u') {
        (0.0, values - 1.0)
    } else {
        (-values / 2.0, values / 2.0 - 1.0)
    })
}

/// Those that can only be dropped.
fn keywords(old: &Value, new: &Value) -> Vec<String> {
    let keywords = [
        "pattern",
        "multipleOf",
        "not",
        "x-kubernetes-embedded-resource",
    ];
    let is_set = |value: &Value| !value.is_null() && *value != false;
    keywords
        .into_iter()
        .filter(|keyword| is_set(&new[keyword]) && new[keyword] != old[keyword])
        .map(|keyword| format!("its {keyword} becomes {}", new[keyword]))
        .collect()
}

fn alternatives(old: &Value, new: &Value) -> Vec<String> {
    let has_all = |wide: &Value, narrow: &Value| {
        items(narrow).all(|schema| items(wide).any(|other| other == schema))
    };
    let is_narrower = |keyword: &&str| match (*keyword, &old[keyword], &new[keyword]) {
        (_, _, Value::Null) => false,
        ("allOf", old, new) => !has_all(old, new),
        // That is how an int-or-string may be spelled out.
        ("anyOf", Value::Null, _) => new[INT_OR_STRING] != true,
        (_, old, new) => old.is_null() || !has_all(new, old),
    };
    let narrower = ["allOf", "anyOf", "oneOf"].into_iter().filter(is_narrower);
    narrower
        .map(|keyword| format!("its {keyword} narrows"))
        .collect()
}

fn rules(old: &Value, new: &Value) -> Vec<String> {
    const RULES: &str = "x-kubernetes-validations";
    let is_new = |rule: &&Value| items(&old[RULES]).all(|old| old["rule"] != rule["rule"]);
    // It limits a change, and says nothing of what is stored.
    let is_immutability = |rule: &Value| {
        let words: String = text(&rule["rule"]).split_whitespace().collect();
        let operands = words.split_once("==");
        operands.is_some_and(|(left, right)| {
            left.replacen("oldSelf", "self", 1) == right.replacen("oldSelf", "self", 1)
        })
    };
    items(&new[RULES])
        .filter(is_new)
        .filter(|rule| !is_immutability(rule))
        .map(|rule| format!("it gets the rule {}", rule["rule"]))
        .collect()
}

fn list(old: &Value, new: &Value) -> Vec<String> {
    let describe = |schema: &Value| {
        let mut keys = Vec::from_iter(items(&schema["x-kubernetes-list-map-keys"]).map(text));
        keys.sort_unstable();
        match schema["x-kubernetes-list-type"].as_str() {
            Some("map") => format!("map by {}", keys.join(" and ")),
            other => other.unwrap_or("atomic").to_owned(),
        }
    };
    let (before, after) = (describe(old), describe(new));
    let cause = || format!("its list type changes from {before} to {after}");
    Vec::from_iter((before != after).then(cause))
}

fn join(path: &str, name: &str) -> String {
    if path.is_empty() {
        name.to_owned()
    } else {
        format!("{path}.{name}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_refuses_or_prunes_a_stored_value_is_reported() {
        let cases: Vec<(Value, Value, Vec<String>)> =
            serde_saphyr::from_str(include_str!("cases.yaml")).unwrap();
        for (old, new, expected) in cases {
            let mut found = Vec::new();
            let in_root = |spec: &Value| json!({"type": "object", "properties": {"spec": spec}});
            compare(&in_root(&old), &in_root(&new), &mut |path, cause| {
                found.push(format!("{path}: {cause}"));
            });
            assert_eq!(found, expected, "from {old} to {new}");
            compare(&new, &new, &mut |_, cause| panic!("{new}: {cause}"));
        }
    }
}
