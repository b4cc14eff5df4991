//! Keeps each pool's catalog as its nodes' reports have corrected it, with the implicit names of
//! DeviceClasses.
//!
//! A correction copies the catalog, which costs more than all the rest of a `ClusterState`.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use seaworthy_planner::Catalog;

use super::devices::{Alias, with_aliases};
use super::{StatePool, StatePools};
use crate::api::NodeReports;

/// The latest correction, by pool.
#[derive(Default)]
pub(crate) struct CorrectedCatalogs(Mutex<HashMap<String, Correction>>);

struct Correction {
    listed: Arc<Catalog>,
    reports: NodeReports,
    aliases: Vec<Alias>,
    corrected: Arc<Catalog>,
}

impl CorrectedCatalogs {
    pub(super) fn apply(&self, pools: &mut StatePools, aliases: &[Alias]) {
        let mut known = self.0.lock();
        let mut earlier = std::mem::take(&mut *known);
        for (name, StatePool { model, source, .. }) in pools {
            let reports = source.node_reports();
            let correction = match earlier.remove(name) {
                Some(old)
                    if Arc::ptr_eq(&old.listed, &model.catalog)
                        && old.reports == reports
                        && old.aliases == aliases =>
                {
                    old
                }
                _ => Correction {
                    listed: model.catalog.clone(),
                    corrected: with_aliases(reports.correct(model.catalog.clone()), aliases),
                    aliases: aliases.to_vec(),
                    reports,
                },
            };
            model.catalog = correction.corrected.clone();
            known.insert(name.clone(), correction);
        }
    }
}
