//! A change of one field of a spec.

use std::fmt;

use serde_json::{Map, Value, json};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Edit {
    /// The keys and indexes below `spec`.
    pub(crate) path: Vec<String>,
    /// Null removes the field.
    pub(crate) value: Value,
}

impl Edit {
    /// The spec after this edit. An item that its list has lost is not made again.
    pub(crate) fn applied_to(&self, spec: &Value) -> Value {
        let mut edited = spec.clone();
        set(&mut edited, &self.path, &self.value);
        edited
    }

    /// The edit that takes this one back, if it is applied to `spec`.
    pub(crate) fn undoing(&self, spec: &Value) -> Self {
        Self {
            path: self.path.clone(),
            value: at(spec, &self.path).clone(),
        }
    }
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.path.join(".");
        match &self.value {
            Value::Null => write!(f, "remove spec.{path}"),
            value => write!(f, "set spec.{path} to {value}"),
        }
    }
}

/// The value at a path, or null.
pub(crate) fn at<'a>(value: &'a Value, path: &[String]) -> &'a Value {
    path.iter()
        .fold(value, |value, step| match step.parse::<usize>() {
            Ok(index) if value.is_array() => &value[index],
            _ => &value[step],
        })
}

/// Each value that is no object and no list, with its path.
pub(crate) fn leaves(value: &Value) -> Vec<(Vec<String>, &Value)> {
    let children: Vec<_> = match value {
        Value::Null => return Vec::new(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| (key.clone(), field))
            .collect(),
        Value::Array(items) => (0..)
            .map(|index: usize| index.to_string())
            .zip(items)
            .collect(),
        _ => return vec![(Vec::new(), value)],
    };
    let mut all = Vec::new();
    for (step, child) in children {
        for (mut path, leaf) in leaves(child) {
            path.insert(0, step.clone());
            all.push((path, leaf));
        }
    }
    all
}

/// The JSON merge patch from `old` to `new`. As with `kubectl apply`, what others set stays.
pub(crate) fn merge_patch(old: &Value, new: &Value) -> Value {
    let (Value::Object(old_fields), Value::Object(new_fields)) = (old, new) else {
        return new.clone();
    };
    let keys = old_fields.keys().chain(new_fields.keys());
    let changed = keys.filter(|key| old[key] != new[key]);
    let patch = changed.map(|key| (key.clone(), merge_patch(&old[key], &new[key])));
    patch.collect::<Map<_, _>>().into()
}

fn set(target: &mut Value, path: &[String], value: &Value) {
    let [step, rest @ ..] = path else {
        target.clone_from(value);
        return;
    };
    let index = step.parse::<usize>().ok();
    if target.is_null() && !value.is_null() && index.is_none() {
        *target = json!({});
    }
    match target {
        Value::Object(fields) => {
            let field = fields.entry(step).or_insert(Value::Null);
            set(field, rest, value);
            if field.is_null() {
                fields.remove(step);
            }
        }
        Value::Array(items) => {
            if let Some(item) = index.and_then(|index| items.get_mut(index)) {
                set(item, rest, value);
            }
        }
        _ => {}
    }
}
