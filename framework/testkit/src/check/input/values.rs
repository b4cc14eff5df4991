//! The values to try in one field, by its schema, its name and what it holds.
//!
//! They stay near what it holds, so that they are likely to mean something to the operator. Rules
//! in CEL are left to the API server. Names are in lower case.

use std::net::IpAddr;

use regex::Regex;
use seaworthy_quantity::Quantity;
use serde_json::{Map, Value, json};

use super::pattern;

/// Part of each text that is made up, and so may name something that does not exist.
pub(crate) const MADE_UP: &str = "check";
/// The most pods to ask for, unless the sample has more. Each can have a node of its own.
pub(crate) const MAX_COUNT: i64 = 5;
const MAX_VALUES: usize = 3;
const MAX_ITEMS: u64 = 16;

/// Whether a text has one of these words, which are separated by spaces, anywhere in it.
pub(crate) fn mentions(text: &str, words: &str) -> bool {
    words.split_whitespace().any(|word| text.contains(word))
}

/// Whether a number of this name is likely to count pods.
pub(crate) fn is_count(name: &str) -> bool {
    name == "size" || mentions(name, "replica instances members nodes shards workers count")
}

/// Valid values that differ from `current`, which may be null.
pub(super) fn other_than(name: &str, schema: &Value, current: &Value) -> Vec<Value> {
    let mut values = Vec::new();
    for value in candidates(name, schema, current) {
        if !value.is_null() && value != *current && !values.contains(&value) {
            values.push(value);
        }
    }
    if !schema["enum"].is_array() {
        values.truncate(MAX_VALUES);
    }
    values
}

/// A valid value that has only what is required.
pub(super) fn minimal(name: &str, schema: &Value) -> Value {
    if let Value::Object(properties) = &schema["properties"] {
        let required = schema["required"].as_array().into_iter().flatten();
        let field = |key: &Value| {
            let key = key.as_str()?;
            Some((
                key.into(),
                minimal(&key.to_lowercase(), properties.get(key)?),
            ))
        };
        return required.filter_map(field).collect::<Map<_, _>>().into();
    }
    let first = || other_than(name, schema, &Value::Null).into_iter().next();
    let default = schema.get("default").cloned();
    default.or_else(first).unwrap_or_else(|| json!({}))
}

/// `text` with its last number replaced, or with a tag if it has neither.
pub(super) fn renumbered(text: &str, new: impl Fn(u64) -> u64) -> String {
    let text = text.split_once('@').map_or(text, |(image, _digest)| image);
    let tag_start = text.rfind([':', '/']).map_or(0, |at| at + 1);
    let (repository, tag) = text.split_at(tag_start);
    let is_digit = |character: char| character.is_ascii_digit();
    let Some(last) = tag.rfind(is_digit) else {
        let repository = repository.strip_suffix(':').unwrap_or(text);
        return format!("{repository}:{}", new(1));
    };
    let (head, tail) = tag.split_at(last + 1);
    let before = head.trim_end_matches(is_digit);
    let number = head[before.len()..].parse::<u32>().unwrap_or(0);
    format!("{repository}{before}{}{tail}", new(number.into()))
}

fn candidates(name: &str, schema: &Value, current: &Value) -> Vec<Value> {
    if let Value::Array(choices) = &schema["enum"] {
        return choices.clone();
    }
    let of_value = match current {
        Value::Bool(_) => "boolean",
        Value::Number(_) => "integer",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
        _ => "string",
    };
    match schema["type"].as_str().unwrap_or(of_value) {
        "boolean" => vec![json!(current != true)],
        "integer" | "number" => numbers(name, schema, current.as_f64()),
        "array" => lists(name, schema, current),
        "object" if schema["properties"].is_object() => Vec::new(),
        "object" => maps(name, schema, current),
        _ => texts(name, schema, current.as_str()),
    }
}

fn numbers(name: &str, schema: &Value, current: Option<f64>) -> Vec<Value> {
    let is_whole = schema["type"] != "number";
    let step = schema["multipleOf"].as_f64().unwrap_or(1.0);
    let margin = if is_whole { step } else { 0.25 };
    let bound = |key: &str, exclusive: &str, inward: f64| {
        let shift = if schema[exclusive] == true {
            inward
        } else {
            0.0
        };
        Some(schema[key].as_f64()? + shift)
    };
    let min = bound("minimum", "exclusiveMinimum", margin);
    let max = bound("maximum", "exclusiveMaximum", -margin).unwrap_or(f64::MAX);
    let least = (min.unwrap_or(0.0).max(0.0) / step).ceil() * step;
    let mut numbers = match current {
        Some(now) if is_count(name) => vec![now + step, now - step, 0.0, now + 2.0 * step],
        Some(now) => vec![now + step, now - step],
        None if name.ends_with("port") => vec![8081.0, 8082.0],
        // At its minimum, a period would keep the operator busy.
        None if least >= 10.0 && mentions(name, "seconds lifetime interval period") => {
            vec![(least * 100.0).min(max)]
        }
        None => Vec::new(),
    };
    if numbers.is_empty() || !numbers.iter().any(|number| (least..=max).contains(number)) {
        numbers = vec![
            least + 3.0 * step,
            least + step,
            least,
            max.min(least + margin),
        ];
    }
    let is_modest =
        |number: f64| !is_count(name) || number <= current.unwrap_or(0.0).max(MAX_COUNT as f64);
    numbers
        .into_iter()
        .filter(|number| (min.unwrap_or(0.0)..=max).contains(number) && is_modest(*number))
        .filter_map(|number| match number.fract() == 0.0 {
            true => Some(json!(number as i64)),
            false => (!is_whole).then(|| json!(number)),
        })
        .collect()
}

fn texts(name: &str, schema: &Value, current: Option<&str>) -> Vec<Value> {
    let format = schema["format"].as_str().unwrap_or_default();
    let regex = schema["pattern"].as_str();
    let mut texts = match addresses(name, format, current) {
        Some(addresses) => addresses,
        None => meaningful(name, schema, current),
    };
    let length = |key: &str| schema[key].as_u64().map(|length| length as usize);
    let lengths = length("minLength").unwrap_or(0)..=length("maxLength").unwrap_or(usize::MAX);
    let compiled = regex.and_then(|regex| Regex::new(regex).ok());
    let is_valid = |text: &String| {
        lengths.contains(&text.chars().count())
            && compiled.as_ref().is_none_or(|regex| regex.is_match(text))
            && Some(text.as_str()) != current
    };
    if !texts.iter().any(is_valid) && addresses(name, format, current).is_none() {
        texts = pattern::matches(regex.unwrap_or("^[a-z]+$"), *lengths.start());
    }
    texts
        .into_iter()
        .filter(is_valid)
        .map(Value::from)
        .collect()
}

/// For what the operator might connect to, only names that never resolve.
fn addresses(name: &str, format: &str, current: Option<&str>) -> Option<Vec<String>> {
    let text = current.unwrap_or_default();
    let (host, rest) = text.split_at(text.find([':', '/']).unwrap_or(text.len()));
    let is_ip =
        host.parse::<IpAddr>().is_ok() || text.parse::<IpAddr>().is_ok() || text.starts_with('[');
    let is_word =
        |label: &str| label.len() > 1 && label.bytes().all(|byte| byte.is_ascii_alphabetic());
    let is_domain =
        host == "localhost" || host.rsplit_once('.').is_some_and(|(_, last)| is_word(last));
    let is_host = format == "hostname" || mentions(name, "host endpoint address domain server");
    if mentions(name, "image repository version") {
        None
    } else if is_ip || mentions(format, "ipv cidr") {
        Some(Vec::new())
    } else if text.contains("://")
        || format == "uri"
        || name.ends_with("url")
        || name.ends_with("uri")
    {
        Some(vec![format!("https://{MADE_UP}.invalid")])
    } else if (is_host || is_domain) && !text.contains(char::is_whitespace) {
        Some(vec![format!("{MADE_UP}.invalid{rest}")])
    } else {
        None
    }
}

fn meaningful(name: &str, schema: &Value, current: Option<&str>) -> Vec<String> {
    let fixed: &[&str] = match schema["format"].as_str().unwrap_or_default() {
        "date-time" | "datetime" => &["2030-01-01T00:00:00Z", "2031-01-01T00:00:00Z"],
        "date" => &["2030-01-01", "2031-01-01"],
        "duration" => &["1h", "2h"],
        "byte" => &["Y2hlY2s=", "Y2hlY2sy"],
        "email" => &["check@check.invalid"],
        "uuid" | "uuid4" => &["8d0c2d5e-0f3b-4c57-9a43-0123456789ab"],
        _ if name.ends_with("namespace") || name.ends_with("namespaces") => {
            &["default", "kube-public"]
        }
        _ if name.ends_with("pullpolicy") => &["Always", "IfNotPresent"],
        _ if name.ends_with("servicetype") => &["NodePort", "ClusterIP"],
        _ if mentions(name, "schedule cron") => &["0 3 1 1 *", "0 4 1 1 *"],
        _ if current.is_some() => &[],
        _ if mentions(name, "class secret") => &[MADE_UP],
        _ if name.ends_with("image") => &["check:1", "check:2"],
        _ if name.contains("cpu") => &["100m", "200m"],
        _ if name.contains("memory") => &["128Mi", "256Mi"],
        _ if mentions(name, "storage size capacity") => &["2Gi", "4Gi"],
        _ if mentions(name, "interval timeout duration period") => &["1h", "2h"],
        _ if name.contains("version") => &["1.0.0", "1.0.1"],
        _ if schema["x-kubernetes-int-or-string"] == true => &["1", "50%"],
        _ => &[MADE_UP, "check2"],
    };
    let Some(text) = current.filter(|_| fixed.is_empty()) else {
        return fixed.iter().map(ToString::to_string).collect();
    };
    let has_unit = text.ends_with(|last: char| last.is_ascii_alphabetic());
    if let Ok(quantity) = text.parse::<Quantity>()
        && (has_unit || mentions(name, "cpu memory storage"))
    {
        let half = Quantity::from_nano(quantity.nano() / 2, quantity.format());
        vec![(quantity * 2).to_string(), half.to_string()]
    } else if name.ends_with("image") || text.ends_with(|last: char| last.is_ascii_digit()) {
        [1, 2]
            .map(|more| renumbered(text, |number| number + more))
            .into()
    } else if text.contains('\n') {
        vec![format!("{}\n# {MADE_UP}\n", text.trim_end())]
    } else {
        vec![format!("{text}-{MADE_UP}"), MADE_UP.into()]
    }
}

fn lists(name: &str, schema: &Value, current: &Value) -> Vec<Value> {
    let items = current.as_array().cloned().unwrap_or_default();
    let item_schema = &schema["items"];
    let mut new_items = match items.last() {
        _ if name == "tolerations" => vec![json!({"key": MADE_UP, "operator": "Exists"})],
        Some(last) if last.is_object() => vec![renamed(last, item_schema)],
        None if item_schema["properties"].is_object() => vec![minimal(name, item_schema)],
        last => other_than(name, item_schema, last.unwrap_or(&Value::Null)),
    };
    new_items.retain(|item| !items.contains(item) && *item != json!({}));
    let min = schema["minItems"].as_u64().unwrap_or(0).min(MAX_ITEMS) as usize;
    new_items.truncate(min.saturating_sub(items.len()).max(1));
    let longer = [&items[..], &new_items].concat();
    let shorter = items.split_last().map(|(_, rest)| rest.to_vec());
    let lengths = min..=schema["maxItems"]
        .as_u64()
        .map_or(usize::MAX, |max| max as usize);
    let lists = [Some(longer).filter(|_| !new_items.is_empty()), shorter];
    let lists = lists.into_iter().flatten();
    lists
        .filter(|list| lengths.contains(&list.len()))
        .map(Value::from)
        .collect()
}

/// A copy of a list's item that differs in the fields by which items are usually told apart.
fn renamed(item: &Value, schema: &Value) -> Value {
    let mut copy = item.clone();
    for key in [
        "name",
        "key",
        "id",
        "port",
        "containerPort",
        "path",
        "mountPath",
    ] {
        let others = other_than(&key.to_lowercase(), &schema["properties"][key], &item[key]);
        if let (Some(field), Some(other)) = (copy.get_mut(key), others.into_iter().next()) {
            *field = other;
        }
    }
    copy
}

fn maps(name: &str, schema: &Value, current: &Value) -> Vec<Value> {
    let (key, value) = match name {
        "nodeselector" => ("kubernetes.io/os", json!("linux")),
        "limits" => ("memory", json!("1Gi")),
        "requests" => ("cpu", json!("10m")),
        _ => (MADE_UP, minimal("", &schema["additionalProperties"])),
    };
    let mut entries = current.as_object().cloned().unwrap_or_default();
    entries.entry(key).or_insert(value);
    let max = schema["maxProperties"].as_u64().unwrap_or(u64::MAX);
    if entries.len() as u64 > max {
        return Vec::new();
    }
    vec![entries.into()]
}
