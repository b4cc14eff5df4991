//! Keeps a pass to the namespaces that are served, and from acting on what it has not seen of them.

use std::sync::Arc;

use super::Pass;
use crate::api::{Error, Kind, ObjectKey};
use crate::cache::Cache;

impl Pass {
    /// Fails once the owner's namespace is no longer served. It is asked between the steps of a
    /// pass and not within one, so a child that was deleted to be replaced is made again.
    pub(crate) fn require_served(&self) -> Result<(), Error> {
        let namespace = self.owner.key().namespace();
        namespace.map_or(Ok(()), |namespace| self.reader.require_served(namespace))
    }

    /// The same, and for the namespace of an object that is about to be written.
    pub(crate) fn require_writable(&self, kind: &Kind, key: &ObjectKey) -> Result<(), Error> {
        self.require_served()?;
        self.reader.require_writable(kind, key)
    }

    /// Call it before a read of `cache` that spans namespaces.
    pub(crate) fn record_read_of_all(&self, cache: &Arc<Cache>) {
        for namespace in cache.unseen_namespaces() {
            if self.reader.require_watched(cache, &namespace).is_err() {
                self.unseen.lock().get_or_insert(namespace);
            }
        }
    }

    /// A listed namespace that such a read has had to leave out.
    pub(crate) fn unseen_namespace(&self) -> Option<String> {
        self.unseen.lock().clone()
    }
}
