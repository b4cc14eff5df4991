//! Makes texts that match a regular expression.

use fastrand::Rng;
use regex_syntax::hir::{Class, Hir, HirKind};

const TRIES: u64 = 16;
const MAX_LENGTH: usize = 1024;
/// A class gives one of these where it can.
const PLAIN: &str = "abcdefABCDEF123";

/// Texts that are likely to match, with open repetitions that reach `min_length`.
pub(super) fn matches(pattern: &str, min_length: usize) -> Vec<String> {
    let Ok(hir) = regex_syntax::parse(pattern) else {
        return Vec::new();
    };
    let text = |seed| {
        let mut text = String::new();
        write(&hir, min_length, &mut Rng::with_seed(seed), &mut text);
        text
    };
    (0..TRIES)
        .map(text)
        .filter(|text| !text.is_empty())
        .collect()
}

fn write(hir: &Hir, min_length: usize, random: &mut Rng, text: &mut String) {
    if text.len() >= MAX_LENGTH {
        return;
    }
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => {}
        HirKind::Literal(literal) => *text += &String::from_utf8_lossy(&literal.0),
        HirKind::Class(Class::Unicode(class)) => {
            let has = |character: &char| {
                let mut ranges = class.iter();
                ranges.any(|range| (range.start()..=range.end()).contains(character))
            };
            let plain: Vec<_> = PLAIN.chars().filter(has).take(3).collect();
            let first = class.iter().next().map(|range| range.start());
            text.extend(random.choice(plain).or(first));
        }
        HirKind::Repetition(repetition) => {
            let min = repetition.min as usize;
            let max = repetition.max.map_or(MAX_LENGTH, |max| max as usize);
            let wanted = (min + random.usize(..2)).max(min_length.saturating_sub(text.len()));
            for _ in 0..wanted.min(max).min(MAX_LENGTH) {
                write(&repetition.sub, 0, random, text);
            }
        }
        HirKind::Capture(capture) => write(&capture.sub, min_length, random, text),
        HirKind::Concat(parts) => {
            for part in parts {
                write(part, min_length, random, text);
            }
        }
        HirKind::Alternation(choices) => {
            if let Some(choice) = random.choice(choices) {
                write(choice, min_length, random, text);
            }
        }
    }
}
