//! The fields of a spec, from its schema and the sample.

use serde_json::Value;

use super::{
    edit::{Edit, at},
    values,
};

/// The embedded types of Kubernetes go on for thousands of fields.
const MAX_DEPTH_OF_ABSENT: usize = 4;

/// A field, and what to try in it.
#[derive(Clone, Debug)]
pub(crate) struct Field {
    pub(crate) path: Vec<String>,
    /// The sample's value, or else the default, or null.
    pub(crate) current: Value,
    /// The most telling comes first. Null removes the field.
    pub(crate) values: Vec<Value>,
}

impl Field {
    /// Its last key in lower case.
    pub(crate) fn name(&self) -> String {
        name_of(&self.path)
    }

    /// Sets the field in `spec`. An object around it that is absent is set as a whole, with its
    /// required fields.
    pub(crate) fn edit(&self, schema: &Value, spec: &Value, value: Value) -> Edit {
        let mut edit = Edit {
            path: self.path.clone(),
            value,
        };
        while let [parent @ .., key] = &edit.path[..]
            && !parent.is_empty()
            && at(spec, parent).is_null()
            && !edit.value.is_null()
        {
            let around = parent
                .iter()
                .fold(schema, |schema, step| child(schema, step));
            let Value::Object(mut fields) = values::minimal(&name_of(parent), around) else {
                break;
            };
            fields.insert(key.clone(), edit.value);
            edit = Edit {
                path: parent.into(),
                value: fields.into(),
            };
        }
        edit
    }
}

/// The fields of `spec`: first those that it has, then the others from the shallowest, and last the
/// objects that can only be removed.
pub(crate) fn fields(schema: &Value, spec: &Value) -> Vec<Field> {
    let mut all = Vec::new();
    walk(&mut Vec::new(), schema, spec, true, &mut all);
    all.sort_by_key(|field| {
        (
            field.current.is_object() && field.values[0].is_null(),
            at(spec, &field.path).is_null(),
            field.path.len(),
        )
    });
    all
}

fn walk(
    path: &mut Vec<String>,
    schema: &Value,
    value: &Value,
    is_required: bool,
    all: &mut Vec<Field>,
) {
    if value.is_null() && path.len() > MAX_DEPTH_OF_ABSENT {
        return;
    }
    let current = if value.is_null() {
        &schema["default"]
    } else {
        value
    };
    let mut values = values::other_than(&name_of(path), schema, current);
    if !is_required && !value.is_null() {
        values.push(Value::Null);
    }
    if !path.is_empty() && !values.is_empty() {
        all.push(Field {
            path: path.clone(),
            current: current.clone(),
            values,
        });
    }

    let steps: Vec<String> = match (&schema["properties"], value) {
        (Value::Object(properties), _) => properties.keys().cloned().collect(),
        (_, Value::Object(entries)) => entries.keys().take(8).cloned().collect(),
        (_, Value::Array(items)) if !items.is_empty() => vec!["0".into()],
        _ => Vec::new(),
    };
    for step in steps {
        let mut required = schema["required"].as_array().into_iter().flatten();
        let is_required = value.is_array() || required.any(|key| *key == step);
        let inner = at(value, std::slice::from_ref(&step));
        let inner_schema = child(schema, &step);
        path.push(step);
        walk(path, inner_schema, inner, is_required, all);
        path.pop();
    }
}

/// The schema of a property, a map's value or a list's item. It is null for a free-form value.
fn child<'a>(schema: &'a Value, step: &str) -> &'a Value {
    let choices = [
        &schema["properties"][step],
        &schema["additionalProperties"],
        &schema["items"],
    ];
    let found = choices.into_iter().find(|choice| choice.is_object());
    found.unwrap_or(&Value::Null)
}

fn name_of(path: &[String]) -> String {
    let key = path.iter().rfind(|step| step.parse::<usize>().is_err());
    key.map(|key| key.to_lowercase()).unwrap_or_default()
}
