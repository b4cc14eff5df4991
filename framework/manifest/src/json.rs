//! JSON text to documents, without copying it.

use std::sync::Arc;

use serde_json::value::RawValue;

use crate::error::json_cause;
use crate::split::{Document, Json, Lines};
use crate::text::count_lines;
use crate::{Error, MAX_DEPTH};

pub(crate) fn documents(file: &str, text: &Arc<String>) -> Result<Vec<Document>, Error> {
    let whole = Json::new(Arc::clone(text));
    let (mut line, mut counted) = (1, 0);
    let values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    values
        .map(|value| {
            let value = value.map_err(|error| {
                let cause = format!("invalid JSON at column {}: {}", error.column(), json_cause(&error));
                Error::at(file, error.line(), cause)
            })?;
            let start = whole.offset_of(value.get());
            line += count_lines(&text.as_bytes()[counted..start]);
            counted = start;
            Ok(Document { json: whole.part(value.get()), line, item_lines: Lines::AsInJson })
        })
        .collect()
}

/// Whether the author most likely meant JSON.
pub(crate) fn opens_with_quoted_key(text: &str) -> bool {
    text.trim_start_matches(|c: char| c.is_whitespace() || c == '{' || c == '[').starts_with('"')
}

/// Whether valid JSON nests deeper than the limit.
pub(crate) fn is_too_deep(json: &str) -> bool {
    let (mut depth, mut in_string) = (0, false);
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            _ if in_string => {}
            b'{' | b'[' if depth == MAX_DEPTH => return true,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    false
}
