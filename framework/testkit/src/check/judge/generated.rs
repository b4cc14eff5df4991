//! The names and values that differ between two references of one spec, and so are generated.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Passwords, normalize};
use crate::{
    check::{
        input::edit::{at, leaves},
        snapshot::{Snapshot, Stored},
    },
    sweep::state::{Difference, comparable, differences},
};

/// Shorter values may be equal by chance.
const MIN_TOKEN: usize = 8;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Generated {
    /// The resource, and the part of the name before what is generated.
    prefixes: BTreeSet<(String, String)>,
    /// The resource and the name of what has been the same in two references.
    stable: BTreeSet<(String, String)>,
    /// Of the values, as in a [`Difference`].
    paths: BTreeSet<Vec<String>>,
    /// Likewise, of the maps with generated keys.
    maps: BTreeSet<Vec<String>>,
}

impl Generated {
    pub(crate) fn learn(&mut self, first: &Snapshot, second: &Snapshot) {
        let names = |snapshot: &Snapshot| -> BTreeSet<_> {
            let name = |stored: &Stored| {
                (
                    stored.resource.clone(),
                    without_trial(stored.name(), snapshot),
                )
            };
            snapshot.children().map(name).collect()
        };
        let (first_names, second_names) = (names(first), names(second));
        self.stable
            .extend(first_names.intersection(&second_names).cloned());
        for (resource, name) in first_names.difference(&second_names) {
            let others = second_names
                .difference(&first_names)
                .filter(|other| other.0 == *resource);
            let prefixes = others.map(|(_, other)| common_words(name, other));
            let longest = prefixes.max_by_key(|prefix| prefix.len());
            self.prefixes
                .extend(longest.map(|prefix| (resource.clone(), prefix.into())));
        }
        let differences = differences(&self.state(first, &[]), &self.state(second, &[]));
        for Difference {
            path,
            expected,
            found,
        } in &differences
        {
            // What only one has may be no more than late, unless the other has a key in its place.
            let map = &path[..path.len() - 1];
            let has_extra_key = |other: &Difference| {
                other.expected.is_null()
                    && other
                        .path
                        .split_last()
                        .is_some_and(|(_, other)| other == map)
            };
            if !expected.is_null() && !found.is_null() && !expected.is_boolean() {
                self.paths.insert(unnumbered(path));
            } else if found.is_null() && !map.is_empty() && differences.iter().any(has_extra_key) {
                self.maps.insert(unnumbered(map));
            }
        }
    }

    /// Whether two snapshots differ only in what is known to be generated.
    pub(crate) fn are_alike(&self, first: &Snapshot, second: &Snapshot) -> bool {
        let differences = differences(&self.state(first, &[]), &self.state(second, &[]));
        differences
            .iter()
            .all(|difference| self.explains(difference))
            && super::status::differences(first, second).is_empty()
    }

    /// The objects by their titles, ready to be compared.
    pub(super) fn state(&self, snapshot: &Snapshot, ignored: &[String]) -> Value {
        let renamed = |stored: &Stored| (stored.name().to_owned(), self.name_in(snapshot, stored));
        let mut names: Vec<_> = snapshot
            .children()
            .map(renamed)
            .filter(|(_, new)| new.ends_with('*'))
            .collect();
        names.sort_by_key(|(old, _)| usize::MAX - old.len());
        let essence = |stored: &Stored| {
            let mut object = normalize::essence(stored)?;
            normalize::replace(&mut object, &names);
            Some((stored.resource.clone(), object))
        };
        let objects = snapshot.objects.iter().filter_map(essence).collect();
        let mut state = comparable(objects, &snapshot.trial, ignored);
        normalize::canonicalize("", &mut state);
        state
    }

    /// An object's name, with a star for the part that is generated.
    pub(super) fn name_in(&self, snapshot: &Snapshot, stored: &Stored) -> String {
        let key = (
            stored.resource.clone(),
            without_trial(stored.name(), snapshot),
        );
        let fits = |(resource, prefix): &&(String, String)| {
            *resource == key.0 && key.1.starts_with(prefix)
        };
        let learned = self
            .prefixes
            .iter()
            .rfind(fits)
            .filter(|_| !self.stable.contains(&key));
        let declared = stored.object.metadata.generate_name.as_ref();
        match declared.or(learned.map(|(_, prefix)| prefix)) {
            Some(prefix) => format!("{}*", without_trial(prefix, snapshot)),
            None => key.1,
        }
    }

    pub(super) fn explains(&self, difference: &Difference) -> bool {
        let path = unnumbered(&difference.path);
        let is_of_one_side = difference.expected.is_null() || difference.found.is_null();
        self.paths.contains(&path)
            || (is_of_one_side && self.maps.contains(&path[..path.len() - 1]))
    }

    /// Whether this is a Secret with a generated value.
    pub(super) fn is_secret(&self, snapshot: &Snapshot, stored: &Stored) -> bool {
        !self.values_of(snapshot, stored).is_empty()
    }

    /// The generated values of Secrets that are one word. A certificate may be issued again.
    pub(super) fn passwords(&self, snapshot: &Snapshot, ignored: &[String]) -> Passwords {
        let mut passwords = Passwords::new();
        for stored in snapshot.children() {
            for (key, value) in self.values_of(snapshot, stored) {
                let is_word = !value.trim().contains(char::is_whitespace) && !value.contains("://");
                if is_word && !ignored.contains(&format!("/data/{key}")) {
                    passwords.insert(
                        format!("{}/data/{key}", self.title(snapshot, stored)),
                        value,
                    );
                }
            }
        }
        passwords
    }

    /// Generated values that are copies of each other in `expected`, and are not in `found`.
    pub(super) fn broken_copies(&self, expected: &Value, found: &Value) -> Vec<String> {
        let mut originals = BTreeMap::new();
        let mut lines = Vec::new();
        for (path, leaf) in leaves(expected) {
            let token = leaf.as_str().filter(|text| text.len() >= MIN_TOKEN);
            let Some(token) = token.filter(|_| self.paths.contains(&path)) else {
                continue;
            };
            let original: &Vec<_> = originals.entry(token).or_insert_with(|| path.clone());
            // A bundle of certificates may have older ones too.
            if let [Some(one), Some(other)] = [original, &path].map(|path| at(found, path).as_str())
                && !one.contains(other)
                && !other.contains(one)
            {
                lines.push(format!(
                    "{} differs from {}",
                    path.join("/"),
                    original.join("/")
                ));
            }
        }
        lines
    }

    fn title(&self, snapshot: &Snapshot, stored: &Stored) -> String {
        let namespace = without_trial(stored.namespace(), snapshot);
        format!(
            "{} {namespace}/{}",
            stored.resource,
            self.name_in(snapshot, stored)
        )
    }

    fn values_of(&self, snapshot: &Snapshot, stored: &Stored) -> Vec<(String, String)> {
        if stored.resource != "secrets" {
            return Vec::new();
        }
        let secret = normalize::essence(stored).unwrap_or_default();
        let title = self.title(snapshot, stored);
        let mut values = Vec::new();
        for (key, value) in secret["data"].as_object().into_iter().flatten() {
            let text = value.as_str().unwrap_or_default();
            // A UUID is replaced before anything is compared, and so is never seen to differ.
            let is_uuid = text.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
            let is_own = snapshot
                .resource
                .as_ref()
                .is_some_and(|owner| owner.metadata.uid.as_deref() == Some(text));
            if (is_uuid && !is_own)
                || self
                    .paths
                    .contains(&[title.clone(), "data".into(), key.clone()][..])
            {
                values.push((key.clone(), text.to_owned()));
            }
        }
        values
    }
}

fn without_trial(text: &str, snapshot: &Snapshot) -> String {
    text.replace(&snapshot.trial, "TRIAL")
}

/// What two names start with, up to a hyphen or a dot.
fn common_words<'a>(name: &'a str, other: &str) -> &'a str {
    let ends = name.match_indices(['-', '.']).map(|(at, _)| at + 1);
    let end = ends.filter(|end| other.starts_with(&name[..*end])).max();
    &name[..end.unwrap_or(0)]
}

/// Objects of one title are numbered, in an order that means nothing.
fn unnumbered(path: &[String]) -> Vec<String> {
    let mut path = path.to_vec();
    if let Some(title) = path.first_mut() {
        title.truncate(title.find(" #").unwrap_or(title.len()));
    }
    path
}
