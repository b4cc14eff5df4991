//! How healthy a cache's watch is, or each of them where it has one for each listed namespace.

use std::collections::BTreeMap;

use super::served::NOT_LISTED;
use super::{Cache, Topic};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Health {
    /// Whether the cache has been complete at some time, but for namespaces that are `forbidden`.
    pub(crate) synced: bool,
    /// Why the watch is down.
    pub(crate) problem: Option<String>,
    /// Whether that problem is a 429, which passes by itself.
    pub(crate) throttled: bool,
    /// Whether the kind is optional, and not installed.
    pub(crate) absent: bool,
    /// Whether the watch of a listed namespace has met a 403 since it was last up. A namespace that
    /// does not exist has no Role, and so looks the same.
    pub(super) forbidden: bool,
}

impl Cache {
    /// Changes the health of the watch of a listed namespace, or else of the only watch. Returns
    /// what it was.
    pub(super) fn change_health(
        &self,
        namespace: Option<&str>,
        change: impl FnOnce(&mut Health),
    ) -> Health {
        let mut watches = self.listed_health.lock();
        let Some((namespace, health)) =
            namespace.and_then(|name| Some((name, watches.get_mut(name)?)))
        else {
            let mut before = Health::default();
            self.health.send_if_modified(|health| {
                before = health.clone();
                change(health);
                *health != before
            });
            return before;
        };
        let before = health.clone();
        change(health);
        if *health == before {
            return before;
        }
        let is_news = (health.synced, health.forbidden) != (before.synced, before.forbidden);
        self.health.send_if_modified(|whole| {
            let combined = combine(&watches, whole.synced);
            std::mem::replace(whole, combined) != *whole
        });
        drop(watches);
        if is_news {
            self.store().wake(&Topic::serving(namespace));
        }
        before
    }

    /// Why it cannot tell what `namespace` has, if it is limited to listed namespaces.
    pub(crate) fn why_unwatched(&self, namespace: &str) -> Option<String> {
        self.selection.listed.as_ref()?;
        match self.listed_health.lock().get(namespace) {
            None => Some(NOT_LISTED.to_owned()),
            Some(health) if health.forbidden => Some(format!(
                "it does not exist, or lacks the operator's Role or RoleBinding: {}",
                health.problem.as_deref().unwrap_or_default()
            )),
            Some(health) if !health.synced => {
                Some(format!("its {} are yet to be listed", self.kind.api.plural))
            }
            Some(_) => None,
        }
    }

    /// The listed namespaces of which it has never had a whole list.
    pub(crate) fn unseen_namespaces(&self) -> Vec<String> {
        let watches = self.listed_health.lock();
        let unseen = watches.iter().filter(|(_, health)| !health.synced);
        unseen.map(|(namespace, _)| namespace.clone()).collect()
    }
}

/// A forbidden namespace is left out, so that it holds up no other.
fn combine(watches: &BTreeMap<String, Health>, was_synced: bool) -> Health {
    let mut whole = Health {
        synced: true,
        ..Health::default()
    };
    for (namespace, health) in watches.iter().filter(|(_, health)| !health.forbidden) {
        whole.synced &= health.synced || was_synced;
        whole.absent |= health.absent;
        if let (None, Some(problem)) = (&whole.problem, &health.problem) {
            whole.problem = Some(format!("in {namespace}: {problem}"));
            whole.throttled = health.throttled;
        }
    }
    whole
}
