//! The choice of seeds.

use std::{collections::BTreeSet, ops::Range, str::FromStr};

use crate::error::{Error, Result};

pub(super) const VARIABLE: &str = "SEAWORTHY_SEEDS";
const MAX_SEEDS: usize = 100_000;

/// The seeds of a [`Check`](crate::Check): a range, or parsed from a list such as `7,40..43`.
///
/// Seed 0 tries each fault on the sample as it is. Each other seed changes up to three fields, and
/// changes them back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seeds(pub(super) BTreeSet<u64>);

impl Seeds {
    pub(super) fn from_environment() -> Result<Option<Self>> {
        let text = std::env::var(VARIABLE).ok().filter(|text| !text.is_empty());
        let named = |error| Error::Invalid(format!("{VARIABLE}: {error}"));
        text.map(|text| text.parse().map_err(named)).transpose()
    }
}

impl From<Range<u64>> for Seeds {
    fn from(range: Range<u64>) -> Self {
        Self(range.take(MAX_SEEDS).collect())
    }
}

impl FromStr for Seeds {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let range = |part: &str| {
            let number = |text: &str| text.trim().parse::<u64>().ok();
            let range = match part.split_once("..") {
                Some((from, to)) => number(from)?..number(to)?,
                None => number(part)?..number(part)?.checked_add(1)?,
            };
            let count = range.end.saturating_sub(range.start);
            (1..=MAX_SEEDS as u64).contains(&count).then_some(range)
        };
        let invalid = || {
            Error::Invalid(format!(
                "{text:?} is no list of seeds: use numbers and ranges of up to {MAX_SEEDS}, as in 7,40..43"
            ))
        };
        let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
        Ok(Self(
            ranges.ok_or_else(invalid)?.into_iter().flatten().collect(),
        ))
    }
}
