//! What the audit log says of one trial: what the operator has made, and who is still writing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::Ordering,
    time::Instant,
};

use crate::{
    Write,
    check::{operator::Operator, snapshot::CLAIMS},
    error::Result,
};

/// The objects of one kind in one namespace, which is empty at cluster scope.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Collection {
    pub(super) resource: String,
    pub(super) namespace: String,
    pub(super) api_version: String,
}

pub(super) struct Activity {
    namespace: String,
    read_up_to: usize,
    /// The names of what the operator has created. One that the API server chose may be empty.
    pub(super) created: BTreeMap<Collection, BTreeSet<String>>,
    /// The resources that anyone has written since this was cleared.
    pub(super) written: BTreeSet<String>,
    /// When anyone last wrote anything that a snapshot may show.
    pub(super) last_write: Instant,
    pub(super) last_operator_write: Instant,
    /// How often the operator has made each write, since this was cleared.
    pub(super) repeats: BTreeMap<String, usize>,
    pub(super) claim_deletions: usize,
    /// By object, the last write if it was refused.
    refused: BTreeMap<(String, String), String>,
}

impl Activity {
    pub(super) fn new(operator: &Operator, namespace: &str) -> Result<Self> {
        Ok(Self {
            namespace: namespace.into(),
            read_up_to: operator.cluster.audit.lock().writes()?.len(),
            created: BTreeMap::new(),
            written: BTreeSet::new(),
            last_write: Instant::now(),
            last_operator_write: Instant::now(),
            repeats: BTreeMap::new(),
            claim_deletions: 0,
            refused: BTreeMap::new(),
        })
    }

    pub(super) fn follow(&mut self, operator: &Operator) -> Result {
        let mut audit = operator.cluster.audit.lock();
        let writes = audit.writes()?;
        for write in &writes[self.read_up_to..] {
            let is_stored = !write.resource.ends_with("reviews") && write.subresource != "token";
            if !is_stored
                || write.is_lease()
                || write.resource == "events"
                || operator.is_own(write)
            {
                continue;
            }
            let is_in_a_trial = write.namespace.len() == operator.name.len() + "-000000".len()
                && write.namespace.starts_with(&operator.name);
            if write.user == operator.user && (!is_in_a_trial || write.namespace == self.namespace)
            {
                operator
                    .has_strayed
                    .fetch_or(!is_in_a_trial, Ordering::Relaxed);
                self.note(write);
            } else if !self.concerns(write, operator) {
                continue;
            }
            self.last_write = Instant::now();
            self.written.insert(write.resource.clone());
        }
        self.read_up_to = writes.len();
        Ok(())
    }

    pub(super) fn refused_writes(&self) -> Vec<String> {
        self.refused.values().cloned().collect()
    }

    fn concerns(&self, write: &Write, operator: &Operator) -> bool {
        let mut collections = self.created.keys();
        match &*write.namespace {
            "" => {
                write.resource == operator.sample.plural
                    || collections.any(|made| made.resource == write.resource)
            }
            namespace => {
                namespace == self.namespace
                    || write.resource == "namespaces"
                    || collections.any(|made| made.namespace == namespace)
            }
        }
    }

    fn note(&mut self, write: &Write) {
        self.last_operator_write = Instant::now();
        *self.repeats.entry(write.to_string()).or_default() += 1;
        let is_deletion = write.verb.starts_with("delete");
        let object = (write.resource.clone(), write.name.clone());
        match write.code {
            400 | 403 | 404 | 422 if !is_deletion => {
                drop(self.refused.insert(object, write.to_string()))
            }
            ..300 => drop(self.refused.remove(&object)),
            _ => {}
        }
        self.claim_deletions +=
            usize::from(is_deletion && write.resource == CLAIMS && write.code < 300);
        if write.code == 201 && write.subresource.is_empty() {
            let is_namespace = write.resource == "namespaces";
            let collection = Collection {
                resource: write.resource.clone(),
                namespace: if is_namespace {
                    String::new()
                } else {
                    write.namespace.clone()
                },
                api_version: write.api_version.clone(),
            };
            self.created
                .entry(collection)
                .or_default()
                .insert(write.name.clone());
        }
    }
}
