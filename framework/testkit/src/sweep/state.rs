//! Makes the objects of two trials comparable, and says how they differ.

use std::{collections::BTreeMap, fmt, net::Ipv4Addr};

use serde_json::{Map, Value};

use crate::admin::audit::slashed;

const MAX_SHOWN_FIELDS: usize = 20;

/// What differs between any two runs. The framework's digest of a child covers its owner's UID.
const INCIDENTAL: [&str; 7] = [
    "/metadata/creationTimestamp",
    "/metadata/generation",
    "/metadata/managedFields",
    "/metadata/resourceVersion",
    "/metadata/uid",
    "/metadata/annotations/seaworthy.dev~1applied",
    "/metadata/annotations/deployment.kubernetes.io~1revision",
];

/// A map from `RESOURCE NAMESPACE/NAME` to each object, without what is `ignored` or incidental to
/// `trial`.
pub(crate) fn comparable(objects: Vec<(String, Value)>, trial: &str, ignored: &[String]) -> Value {
    let mut titled = Vec::new();
    for (resource, mut object) in objects {
        let ignored = ignored.iter().map(String::as_str);
        for pointer in INCIDENTAL.into_iter().chain(ignored) {
            remove(&mut object, pointer);
        }
        if let Some(prefix) = object["metadata"]["generateName"].as_str() {
            object["metadata"]["name"] = format!("{prefix}*").into();
        }
        if let Some(Value::Array(conditions)) = object.pointer_mut("/status/conditions") {
            conditions.sort_by_key(|condition| condition["type"].to_string());
        }
        scrub(&mut object, trial);
        let metadata = |field| object["metadata"][field].as_str().unwrap_or("");
        let name = slashed(metadata("namespace"), metadata("name"));
        titled.push((format!("{resource} {name}"), object));
    }
    titled.sort_by_cached_key(|(title, object)| (title.clone(), object.to_string()));
    let mut state = Map::new();
    for (title, object) in titled {
        let mut key = title.clone();
        let mut number = 1;
        while state.contains_key(&key) {
            number += 1;
            key = format!("{title} #{number}");
        }
        state.insert(key, object);
    }
    state.into()
}

/// One field that is not as expected. Null stands for absent.
pub(crate) struct Difference {
    /// The object's title, and then the keys and indexes within it.
    pub(crate) path: Vec<String>,
    pub(crate) expected: Value,
    pub(crate) found: Value,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let brief = |value: &Value| value.to_string().chars().take(300).collect::<String>();
        let path = self.path.join("/");
        match (&self.expected, &self.found) {
            (Value::Null, found) => write!(f, "{path} is extra: {}", brief(found)),
            (_, Value::Null) => write!(f, "{path} is missing"),
            (expected, found) => write!(f, "{path} is {}, not {}", brief(found), brief(expected)),
        }
    }
}

/// The fields in which `found` is not as `expected`, if any.
pub(super) fn difference(expected: &Value, found: &Value) -> Option<String> {
    let differences = differences(expected, found);
    let lines = listed(&differences);
    (!differences.is_empty()).then(|| format!("another state than without faults:{lines}"))
}

pub(crate) fn differences(expected: &Value, found: &Value) -> Vec<Difference> {
    let mut differences = Vec::new();
    compare(&mut Vec::new(), expected, found, &mut differences);
    differences
}

/// The first of these, each on a new, indented line.
pub(crate) fn listed(items: &[impl fmt::Display]) -> String {
    let shown = items.iter().take(MAX_SHOWN_FIELDS);
    let lines: String = shown.map(|item| format!("\n  {item}")).collect();
    match items.len().saturating_sub(MAX_SHOWN_FIELDS) {
        0 => lines,
        more => format!("{lines}\n  and {more} more"),
    }
}

fn compare(path: &mut Vec<String>, expected: &Value, found: &Value, all: &mut Vec<Difference>) {
    let mut descend = |step: String, expected: &Value, found: &Value| {
        path.push(step);
        compare(path, expected, found, all);
        path.pop();
    };
    match (expected, found) {
        _ if expected == found => {}
        (Value::Object(left), Value::Object(right)) => {
            for key in BTreeMap::from_iter(left.iter().chain(right)).into_keys() {
                descend(key.clone(), &expected[key], &found[key]);
            }
        }
        (Value::Array(left), Value::Array(right)) if left.len() == right.len() => {
            for index in 0..left.len() {
                descend(index.to_string(), &left[index], &right[index]);
            }
        }
        _ => all.push(Difference {
            path: path.clone(),
            expected: expected.clone(),
            found: found.clone(),
        }),
    }
}

pub(crate) fn remove(object: &mut Value, pointer: &str) {
    if let Some((parent, key)) = pointer.rsplit_once('/')
        && let Some(Value::Object(fields)) = object.pointer_mut(parent)
    {
        fields.remove(&key.replace("~1", "/").replace("~0", "~"));
    }
}

/// Replaces the trial's name, and each UID, time and address.
fn scrub(value: &mut Value, trial: &str) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|field| scrub(field, trial)),
        Value::Array(items) => items.iter_mut().for_each(|item| scrub(item, trial)),
        Value::String(text) => {
            let ends_word =
                |character: char| !character.is_ascii_alphanumeric() && !"-.:".contains(character);
            let pieces = text.split_inclusive(ends_word).map(|piece| {
                let word =
                    piece.trim_end_matches(|character: char| !character.is_ascii_alphanumeric());
                placeholder(word).unwrap_or(word).to_owned() + &piece[word.len()..]
            });
            *text = pieces.collect::<String>().replace(trial, "TRIAL");
        }
        _ => {}
    }
}

fn placeholder(word: &str) -> Option<&'static str> {
    let is_hex = |byte: u8| byte.is_ascii_hexdigit() || byte == b'-';
    if word.bytes().all(is_hex) && word.split('-').map(str::len).eq([8, 4, 4, 4, 12]) {
        Some("UID")
    } else if word.parse::<jiff::Timestamp>().is_ok() {
        Some("TIME")
    } else {
        word.parse()
            .is_ok_and(|address: Ipv4Addr| address.is_loopback())
            .then_some("IP")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn state(trial: &str, names: &[&str], note: &str) -> Value {
        let object = |name| {
            let metadata =
                json!({"namespace": trial, "name": name, "generateName": "job-", "uid": name});
            (
                "jobs".to_owned(),
                json!({"metadata": metadata, "note": note, "key": name}),
            )
        };
        comparable(names.iter().map(object).collect(), trial, &["/key".into()])
    }

    #[test]
    fn names_uids_times_and_addresses_make_no_difference() {
        let first = "sweep-1 (8d0c2d5e-0f3b-4c57-9a43-0123456789ab) at 127.1.0.9 since 2026-01-02T03:04:05Z.";
        let second = "sweep-2 (11111111-0f3b-4c57-9a43-0123456789ab) at 127.1.0.7 since 2026-01-02T03:09:00Z.";
        assert_eq!(
            difference(
                &state("sweep-1", &["a"], first),
                &state("sweep-2", &["b"], second)
            ),
            None
        );
    }

    #[test]
    fn a_duplicate_a_loss_and_a_changed_field_are_named() {
        let differs = |names, note| {
            difference(&state("t-1", &["a"], "x"), &state("t-2", names, note)).unwrap()
        };
        assert!(differs(&["a", "b"], "x").contains("jobs TRIAL/job-* #2 is extra"));
        assert!(differs(&[], "x").contains("jobs TRIAL/job-* is missing"));
        assert!(differs(&["a"], "y").contains(r#"jobs TRIAL/job-*/note is "y", not "x""#));
    }
}
