//! Says what is wrong with a snapshot. There is no I/O here.
//!
//! `normalize` leaves of the objects what two resources of one spec should have in common.
//! `generated` learns what differs between them all the same. `status` reads the resource's status,
//! of which only a part follows from the spec.

pub(super) mod generated;
mod normalize;
pub(super) mod status;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use serde_json::Value;

use self::generated::Generated;
use super::{
    Check,
    input::{edit::leaves, values::mentions},
    snapshot::{CLAIMS, Snapshot, Stored},
};
use crate::sweep::state::{Difference, differences};

/// The generated passwords and tokens, by Secret and key.
pub(super) type Passwords = BTreeMap<String, String>;

pub(super) struct Judge<'a> {
    pub(super) check: &'a Check,
    pub(super) generated: Generated,
    /// The keys and texts of each spec that the resource has had.
    pub(super) words: BTreeSet<String>,
    /// The resource's own, or empty.
    pub(super) namespace: String,
    /// Whether it has had other specs or lives, from which Jobs may be left or gone.
    pub(super) has_history: bool,
}

impl Judge<'_> {
    pub(super) fn remember(&mut self, spec: &Value) {
        for (path, leaf) in leaves(spec) {
            self.words.extend(path);
            self.words.extend(leaf.as_str().map(String::from));
        }
    }

    /// How `found` differs from the reference, apart from what is generated or retained.
    pub(super) fn differences(&self, reference: &Snapshot, found: &Snapshot) -> Vec<String> {
        let mut compared = found.clone();
        let kept_by_reference: Vec<_> = reference
            .objects
            .iter()
            .map(|stored| self.key(reference, stored))
            .collect();
        compared.objects.retain(|stored| {
            let may_stay = self.is_retained(stored) || self.generated.is_secret(found, stored);
            !may_stay || kept_by_reference.contains(&self.key(found, stored))
        });
        let state = |snapshot| self.generated.state(snapshot, &self.check.ignored);
        let (expected, state) = (state(reference), state(&compared));
        let mut lines: Vec<_> = differences(&expected, &state)
            .into_iter()
            .flat_map(by_label)
            .filter(|difference| !self.generated.explains(difference) && self.matters(difference))
            .map(|difference| difference.to_string())
            .collect();
        lines.extend(self.generated.broken_copies(&expected, &state));
        let is_ignored = |pointer: &str| {
            self.check
                .ignored
                .iter()
                .any(|ignored| pointer.starts_with(ignored))
        };
        let of_status = status::differences(reference, found).into_iter();
        let of_status = of_status.filter(|(pointer, _)| !is_ignored(pointer));
        lines.extend(
            of_status.map(|(pointer, problem)| format!("the resource's {pointer} {problem}")),
        );
        lines
    }

    /// What should have gone with the resource, and what it retains.
    pub(super) fn leftovers(
        &self,
        last: &Snapshot,
        found: &Snapshot,
    ) -> (Vec<String>, Vec<String>) {
        let mut left = Vec::new();
        let mut retained = Vec::new();
        if let Some(resource) = &found.resource {
            left.push(format!(
                "the resource stays, with the finalizers {:?}",
                resource.finalizers()
            ));
        }
        for stored in &found.objects {
            let is_password = self.generated.is_secret(found, stored)
                && (stored.namespace() == self.namespace
                    || found
                        .of(CLAIMS)
                        .any(|claim| claim.namespace() == stored.namespace()))
                && stored.object.owner_references().is_empty();
            if !stored.is_leaving()
                && (self.is_retained(stored) || is_password || self.is_shared(last, stored))
            {
                retained.push(self.key(found, stored));
            } else {
                left.push(format!("{} is left behind", stored.title()));
            }
        }
        (left, retained)
    }

    /// Whether the spec asks for claims to be deleted, as with `whenScaled: Delete`.
    pub(super) fn may_delete_claims(spec: &Value) -> bool {
        leaves(spec).into_iter().any(|(path, leaf)| {
            let path = path.join(".").to_lowercase();
            let text = leaf.as_str().unwrap_or_default().to_lowercase();
            (mentions(&path, "policy reclaim finalizer") && mentions(&text, "delete wipe"))
                || (leaf == true
                    && mentions(&path, "delete purge cleanup wipe")
                    && !path.contains("protect"))
                || (leaf == false && mentions(&path, "retain keep preserve"))
        })
    }

    pub(super) fn has_password(&self, snapshot: &Snapshot, stored: &Stored) -> bool {
        self.generated.is_secret(snapshot, stored)
    }

    pub(super) fn passwords(&self, snapshot: &Snapshot) -> Passwords {
        self.generated.passwords(snapshot, &self.check.ignored)
    }

    /// Tells objects apart across trials.
    fn key(&self, snapshot: &Snapshot, stored: &Stored) -> String {
        format!(
            "{}/{}",
            stored.resource,
            self.generated.name_in(snapshot, stored)
        )
    }

    fn is_retained(&self, stored: &Stored) -> bool {
        let mut marks = stored
            .object
            .annotations()
            .iter()
            .chain(stored.object.labels());
        let is_marked = marks.any(|(key, value)| match key.as_str() {
            "seaworthy.dev/owner" => {
                serde_json::from_str::<Value>(value).is_ok_and(|mark| mark["retained"] == true)
            }
            _ => {
                let says_so =
                    |text: &str| ["keep", "retain", "retained"].contains(&&*text.to_lowercase());
                says_so(value) || (value == "true" && key.rsplit('/').next().is_some_and(says_so))
            }
        });
        let names = [
            stored.resource.clone(),
            format!("{}/{}", stored.resource, stored.name()),
        ];
        let is_named = names.iter().any(|name| self.check.retained.contains(name));
        is_marked || is_named || [CLAIMS, "persistentvolumes"].contains(&&*stored.resource)
    }

    /// An object elsewhere that does not mention the resource serves all resources of its kind.
    fn is_shared(&self, last: &Snapshot, stored: &Stored) -> bool {
        let Some(resource) = last
            .resource
            .as_ref()
            .filter(|_| !self.namespace.is_empty())
        else {
            return false;
        };
        let mut object = stored.object.clone();
        object.metadata.managed_fields = None;
        let text = serde_json::to_string(&object).unwrap_or_default();
        let names = [
            resource.name_any(),
            self.namespace.clone(),
            resource.uid().unwrap_or_default(),
        ];
        stored.namespace() != self.namespace && !names.iter().any(|name| text.contains(name))
    }

    /// Whether a difference is more than a trace of the resource's history.
    fn matters(&self, difference: &Difference) -> bool {
        let Difference {
            path,
            expected,
            found,
        } = difference;
        let is_word = |value: &Value| value.as_str().is_some_and(|text| self.words.contains(text));
        let is_number = |value: &Value| {
            value
                .as_str()
                .is_some_and(|text| text.parse::<i64>().is_ok())
        };
        match &path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [title, ..] if title.starts_with("jobs ") => !self.has_history,
            // Certificates that have been replaced are kept for a while.
            _ if found
                .as_str()
                .is_some_and(|text| text.contains("-----BEGIN ")) =>
            {
                false
            }
            // A restore leaves no owner, and a password that is never written again gets none.
            [title, "metadata", "ownerReferences", ..] if title.starts_with("secrets ") => false,
            // The API server sets it once, by the first tag.
            [.., "imagePullPolicy"] => self.words.iter().any(|word| word.ends_with("ullPolicy")),
            [.., "labels" | "annotations", key] if self.words.contains(*key) => true,
            [.., "labels" | "annotations", key] if key.contains("seaworthy.dev/") => false,
            [.., "labels" | "annotations", _] if is_number(expected) || is_number(found) => false,
            [.., "labels", _] if found.is_null() => true,
            [.., "labels" | "annotations", _] if expected.is_null() || found.is_null() => {
                is_word(expected) || is_word(found)
            }
            [.., key] => {
                !(mentions(&key.to_lowercase(), "generation revision") && is_number(found))
            }
            [] => true,
        }
    }
}

/// Splits a difference in all the labels or annotations into one for each.
fn by_label(difference: Difference) -> Vec<Difference> {
    let last = difference.path.last().map_or("", String::as_str);
    let Difference {
        expected, found, ..
    } = &difference;
    if !["metadata", "labels", "annotations"].contains(&last)
        || !(expected.is_object() || found.is_object())
    {
        return vec![difference];
    }
    let or_empty = |value: &Value| Value::from(value.as_object().cloned().unwrap_or_default());
    let within = differences(&or_empty(expected), &or_empty(found)).into_iter();
    within
        .map(|inner| Difference {
            path: [difference.path.clone(), inner.path].concat(),
            ..inner
        })
        .flat_map(by_label)
        .collect()
}
