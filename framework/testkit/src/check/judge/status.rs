//! Reads a status of any shape.
//!
//! Much of a status is history, such as counters, times and the member that leads. So only health,
//! counts of replicas and copies of the spec are compared.

use serde_json::{Value, json};

use crate::check::{
    input::{
        edit::{at, leaves},
        values::mentions,
    },
    snapshot::Snapshot,
};

const HEALTHY: &str = "ready running healthy available active succeeded reconciled ok";
const PHASES: [&str; 4] = ["phase", "state", "status", "health"];
const REFUSALS: &str = "refus reject cannot can't unable invalid immutable forbid denied unsupported \
    notsupported notallowed notpermitted ignor stalled fail error shrink downgrad";
const PROGRESS: &str =
    "progress reconcil wait pending updat scal upgrad roll creat restart notready unavailable";

/// Whether the status calls the resource ready, if it says either.
pub(crate) fn is_ready(snapshot: &Snapshot) -> Option<bool> {
    let status = snapshot.status();
    let mut conditions = ["Ready", "Available"]
        .into_iter()
        .map(|kind| condition(status, kind));
    if let Some(condition) = conditions.find(|condition| !condition.is_null()) {
        return Some(condition["status"] == "True");
    }
    let mut phases = PHASES.iter().filter_map(|key| status[key].as_str());
    let by_phase = phases.find_map(|phase| match is_healthy(phase) {
        true => Some(true),
        false => mentions(
            &squeezed(phase),
            &format!("{REFUSALS} pending progress creating"),
        )
        .then_some(false),
    });
    status["ready"].as_bool().or(by_phase)
}

/// Whether the status has not yet seen the spec, if it says.
pub(crate) fn is_behind(snapshot: &Snapshot) -> bool {
    let status = snapshot.status();
    let generation = snapshot
        .resource
        .as_ref()
        .and_then(|resource| resource.metadata.generation);
    let observed = status["observedGeneration"].as_i64();
    let observed = observed.or(condition(status, "Ready")["observedGeneration"].as_i64());
    observed.is_some() && observed < generation
}

/// The status in a line.
pub(crate) fn summary(snapshot: &Snapshot) -> String {
    let ready = condition(snapshot.status(), "Ready");
    let text = match ready["message"].as_str().filter(|text| !text.is_empty()) {
        Some(message) => message.to_owned(),
        None => snapshot.status().to_string(),
    };
    text.chars().take(300).collect()
}

/// The JSON pointer of each field that is not as in the reference, and how.
pub(super) fn differences(reference: &Snapshot, found: &Snapshot) -> Vec<(String, String)> {
    let mut lines = Vec::new();
    if is_behind(found) && !is_behind(reference) {
        lines.push(("/status/observedGeneration".into(), "is behind".into()));
    }
    let spec = reference
        .resource
        .as_ref()
        .map_or(&Value::Null, |resource| &resource.data["spec"]);
    let of_spec: Vec<_> = leaves(spec).into_iter().map(|(_, leaf)| leaf).collect();
    let (expected, status) = (by_type(reference.status()), by_type(found.status()));
    for (path, wanted) in leaves(&expected) {
        let value = at(&status, &path);
        let lower = path.join("/").to_lowercase();
        let counts = match &path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["conditions", "Ready" | "Available", "status"] => true,
            ["conditions", _, "status"] => !value.is_null() && !is_about_the_past(&lower),
            ["conditions", ..] => false,
            _ if is_about_the_past(&lower) || path.len() > 2 => false,
            [key] if PHASES.contains(key) => wanted.as_str().is_some_and(is_healthy),
            ["ready"] => true,
            _ if wanted.is_number() => mentions(&lower, "replicas ready"),
            _ => wanted.is_string() && wanted != "" && of_spec.contains(&wanted),
        };
        if counts && value != wanted && !(value.is_null() && wanted == 0) {
            let of_condition = at(&status, &path[..path.len() - 1])["message"].as_str();
            let why = of_condition
                .map(|message| format!(" ({message:.200})"))
                .unwrap_or_default();
            lines.push((
                format!("/status/{}", path.join("/")),
                format!("is {value}, not {wanted}{why}"),
            ));
        }
    }
    lines
}

/// What the status says in words that it says in none of the `usual` snapshots.
pub(crate) fn news(found: &Snapshot, usual: &[&Snapshot]) -> Vec<String> {
    let usual: Vec<_> = usual
        .iter()
        .map(|snapshot| by_type(snapshot.status()))
        .collect();
    let status = by_type(found.status());
    let mut news = Vec::new();
    for (path, leaf) in leaves(&status) {
        let path_text = path.join("/");
        let in_words = mentions(
            &path_text.to_lowercase(),
            "message reason error warning status ready phase state health",
        );
        let is_time = leaf
            .as_str()
            .is_some_and(|text| text.parse::<jiff::Timestamp>().is_ok());
        let is_new = usual.iter().all(|status| at(status, &path) != leaf);
        if in_words && is_new && !is_time && !leaf.is_number() && leaf != "" {
            news.push(format!("{path_text}: {leaf}"));
        }
    }
    news
}

/// Whether such news decline a change, and do not only report work on it.
pub(crate) fn is_refusal(news: &[String]) -> bool {
    let text = squeezed(&news.join(" "));
    mentions(&text, REFUSALS) || (text.contains("conditions/") && !mentions(&text, PROGRESS))
}

/// Whether they say that there is no way back.
pub(crate) fn is_irreversible(news: &[String]) -> bool {
    mentions(&squeezed(&news.join(" ")), "downgrad shrink decreas")
}

fn is_about_the_past(path: &str) -> bool {
    mentions(
        path,
        "last previous initial original first history upgraded restarted restored changed",
    )
}

fn is_healthy(phase: &str) -> bool {
    HEALTHY
        .split(' ')
        .any(|word| phase.eq_ignore_ascii_case(word))
}

fn squeezed(text: &str) -> String {
    text.to_lowercase().replace(' ', "")
}

fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions
        .rfind(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

/// The status with its conditions in a map.
fn by_type(status: &Value) -> Value {
    let mut keyed = status.clone();
    if let Value::Array(conditions) = &status["conditions"] {
        keyed["conditions"] = json!({});
        for condition in conditions {
            keyed["conditions"][condition["type"].as_str().unwrap_or_default()] = condition.clone();
        }
    }
    keyed
}
