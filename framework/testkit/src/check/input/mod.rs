//! Makes the sequences that trials run. There is no I/O here.
//!
//! `fields` walks the schema, and `values` and `pattern` say what to put in each field. `generate`
//! deals those values to the seeds, as a `sequence` of steps. `shrink` makes a sequence shorter.

pub(super) mod edit;
pub(super) mod fields;
pub(super) mod generate;
mod pattern;
pub(super) mod sequence;
pub(super) mod shrink;
#[cfg(test)]
mod tests;
pub(super) mod values;
