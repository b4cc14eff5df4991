//! Which namespaces a process serves now, for `/readyz` and `/metrics`.

use std::fmt::Write;

use crate::cache::{CacheReader, Topic};
use crate::controller::Metrics;

/// Has the caches of each runnable.
#[derive(Default)]
pub(in crate::manager) struct NamespaceReport(Vec<CacheReader>);

struct Standing {
    served: usize,
    /// Why each of the listed namespaces is not served that is not.
    unserved: Vec<String>,
}

impl NamespaceReport {
    pub(in crate::manager) fn add(&mut self, reader: &CacheReader) {
        self.0.push(reader.clone());
    }

    /// Adds the lines for `/readyz`. Returns false if no listed namespace is served: one tenant
    /// must not stop a rollout, but a pod that can do nothing must not replace one that works.
    pub(in crate::manager) fn describe(&self, text: &mut String) -> bool {
        let Some(Standing { served, unserved }) = self.standing() else {
            return true;
        };
        for problem in &unserved {
            let _ = writeln!(text, "[-] {problem}");
        }
        let _ = writeln!(text, "[+] namespaces served: {served}");
        served > 0 || unserved.is_empty()
    }

    pub(in crate::manager) fn measure(&self, metrics: &Metrics) {
        let Some(Standing { served, unserved }) = self.standing() else {
            return;
        };
        for (state, count) in [("served", served), ("unserved", unserved.len())] {
            let labels = [("state", state.to_owned())];
            metrics.namespaces.get_or_create(&labels).set(count as i64);
        }
    }

    /// `None` if it serves all.
    fn standing(&self) -> Option<Standing> {
        let client = &self.0.first()?.client;
        if let Some(selected) = client.caches.selected() {
            return Some(Standing {
                served: selected.store().select(&Topic::All).len(),
                unserved: Vec::new(),
            });
        }
        let names = client.install.served.listed()?;
        let problem = |name: &String| {
            let mut readers = self.0.iter();
            let error = readers.find_map(|reader| reader.require_served(name).err())?;
            Some(error.to_string())
        };
        let unserved = Vec::from_iter(names.iter().filter_map(problem));
        Some(Standing {
            served: names.len() - unserved.len(),
            unserved,
        })
    }
}
