//! What the instances cost: each from its launch until it is gone, with its root volume.

use std::{collections::HashMap, fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use seaworthy_testkit::kube::{ResourceExt, api::DynamicObject};
use serde::Deserialize;
use tokio::process::Command;

use super::subject::output;
use crate::bench::{
    programs::{PLANNER, Programs},
    results,
};

/// The simulated cloud's instance types.
pub(super) struct Catalog {
    /// Where Karpenter reads them.
    pub(super) file: PathBuf,
    types: Vec<InstanceType>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InstanceType {
    name: String,
    storage_price: f64,
    offerings: Vec<Offering>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Offering {
    zone: String,
    capacity_type: String,
    price: f64,
}

#[derive(Default)]
pub(super) struct Bill {
    pub(super) usd: f64,
    pub(super) launches: usize,
    /// The hourly price of each instance that runs, by name.
    pub(super) running: HashMap<String, f64>,
}

impl Catalog {
    pub(super) async fn write(programs: &Programs) -> Result<Self> {
        let lines = output(Command::new(programs.get(PLANNER)?).arg("--catalog")).await?;
        let file = results::folder()?.join("catalog.jsonl");
        fs::write(&file, &lines).with_context(|| format!("cannot write {}", file.display()))?;
        let types = lines.lines().map(serde_json::from_str);
        Ok(Self {
            file,
            types: types.collect::<Result<_, _>>()?,
        })
    }

    fn price(&self, instance: &DynamicObject) -> Option<f64> {
        let labels = &instance.data["spec"]["labels"];
        let mut types = self.types.iter();
        let kind = types.find(|kind| labels["node.kubernetes.io/instance-type"] == kind.name)?;
        let offering = kind.offerings.iter().find(|offering| {
            labels["topology.kubernetes.io/zone"] == offering.zone
                && labels["karpenter.sh/capacity-type"] == offering.capacity_type
        })?;
        Some(offering.price + kind.storage_price)
    }
}

impl Bill {
    pub(super) fn usd_per_hour(&self) -> f64 {
        self.running.values().sum()
    }

    pub(super) fn advance(&mut self, time: Duration) {
        self.usd += self.usd_per_hour() * time.as_secs_f64() / 3600.0;
    }

    pub(super) fn observe(&mut self, instance: &DynamicObject, catalog: &Catalog) -> Result<()> {
        let name = instance.name_any();
        let price = catalog
            .price(instance)
            .with_context(|| format!("instance {name} is of no offering in the catalog"))?;
        if self.running.insert(name, price).is_none() {
            self.launches += 1;
        }
        Ok(())
    }
}
