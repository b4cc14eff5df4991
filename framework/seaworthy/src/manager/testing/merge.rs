//! Lays an apply over an object. With no schema to go by, a list is one value.

use seaworthy_quantity::Quantity;
use serde::Deserialize;
use serde_json::Value;

/// Sets the fields of `applied`, and drops those that only the `earlier` apply had.
pub(super) fn apply(stored: &mut Value, applied: &Value, earlier: &Value) {
    let Some((fields, applied)) = stored.as_object_mut().zip(applied.as_object()) else {
        // A given object may have the server's defaults in its lists.
        let is_same = (earlier.is_null() || earlier == applied) && holds(stored, applied);
        if !is_same {
            stored.clone_from(applied);
        }
        return;
    };
    fields.retain(|name, field| {
        applied.contains_key(name) || earlier[name].is_null() || drop_fields(field, &earlier[name])
    });
    for (name, field) in applied {
        if let Some(present) = fields.get_mut(name) {
            apply(present, field, &earlier[name]);
        } else if !(is_empty(field) && earlier.is_null()) {
            fields.insert(name.clone(), field.clone());
        }
    }
}

/// Returns whether anything of `stored` is left.
fn drop_fields(stored: &mut Value, fields: &Value) -> bool {
    let Some(stored) = stored.as_object_mut() else {
        return false;
    };
    stored.retain(|name, field| fields[name].is_null() || drop_fields(field, &fields[name]));
    !stored.is_empty()
}

/// Whether `stored` is `applied` with more fields, or in the server's spelling.
fn holds(stored: &Value, applied: &Value) -> bool {
    let quantity = |value| Quantity::deserialize(value).ok();
    match (stored, applied) {
        (Value::Object(fields), Value::Object(wanted)) => wanted.iter().all(|(name, wanted)| {
            let field = fields.get(name).unwrap_or(&Value::Null);
            match (name.as_str(), wanted) {
                ("limits" | "requests", Value::Object(amounts)) => {
                    let mut amounts = amounts.iter();
                    amounts.all(|(name, amount)| quantity(&field[name]) == quantity(amount))
                }
                _ => holds(field, wanted),
            }
        }),
        (Value::Array(items), Value::Array(wanted)) => {
            let mut pairs = items.iter().zip(wanted);
            items.len() == wanted.len() && pairs.all(|(item, wanted)| holds(item, wanted))
        }
        (Value::Null, _) => is_empty(applied),
        _ => stored == applied,
    }
}

/// Whether the server may have left it out of a stored object.
fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}
