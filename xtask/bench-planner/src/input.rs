//! The file that both sides read: a header, the instance types and the pods, one JSON value a line.

use std::collections::BTreeMap;
use std::io::{BufRead, Write};
use std::sync::Arc;

use anyhow::{Context, Result};
use seaworthy_planner::catalog::{InstanceType, Offering};
use seaworthy_planner::model::{DaemonSet, Labels, Pod, Pool, Requirement, Resources, Taint};
use seaworthy_planner::{Catalog, Price, Snapshot};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::workloads::{self, Workload};

/// The file, as the planner's types.
pub(crate) struct Input {
    pub pools: Vec<Pool>,
    pub daemon_sets: Vec<DaemonSet>,
    pub pods: Vec<Pod>,
}

impl Input {
    pub(crate) fn of(workload: &Workload) -> Result<Self> {
        let mut bytes = Vec::new();
        write(workload, &mut bytes)?;
        Self::read(&bytes[..])
    }

    pub(crate) fn read(file: impl BufRead) -> Result<Self> {
        let mut lines = file.lines();
        let header: Header = serde_json::from_str(&lines.next().context("the input is empty")??)?;
        let parse_type =
            |line: Result<String, _>| serde_json::from_str::<WireType>(&line?)?.convert();
        let types = lines
            .by_ref()
            .take(header.types)
            .map(parse_type)
            .collect::<Result<_>>()?;
        let catalog = Arc::new(Catalog::new(types));
        let pool = |wire: WirePool| {
            let mut pool = Pool::new(&wire.name, catalog.clone());
            pool.requirements = wire.requirements;
            pool.taints = wire.taints;
            pool.limits = wire.limits;
            pool
        };
        Ok(Self {
            pools: header.pools.into_iter().map(pool).collect(),
            daemon_sets: header.daemon_sets,
            pods: lines
                .map(|line| Ok(serde_json::from_str(&line?)?))
                .collect::<Result<_>>()?,
        })
    }

    pub(crate) fn snapshot(&self) -> Snapshot<'_> {
        let mut snapshot = Snapshot::default();
        snapshot.pools.extend(&self.pools);
        snapshot.daemon_sets.extend(&self.daemon_sets);
        snapshot.pods.extend(&self.pods);
        snapshot
    }
}

pub(crate) fn write(workload: &Workload, mut file: impl Write) -> Result<()> {
    let Workload {
        catalog,
        pools,
        daemons,
        services,
    } = workload;
    let daemon_set = |(at, size): (usize, &crate::workloads::Size)| {
        let spec =
            json!({"containers": size.containers(), "tolerations": [{"operator": "Exists"}]});
        let metadata = json!({"name": format!("daemon-{at}"), "namespace": "default"});
        json!({"metadata": metadata, "spec": {"template": {"spec": spec}}})
    };
    let daemon_sets: Vec<_> = daemons.iter().enumerate().map(daemon_set).collect();
    let header = json!({"pools": pools, "daemonSets": daemon_sets, "types": catalog.types.len()});
    writeln!(file, "{header}")?;
    for instance_type in &catalog.types {
        writeln!(file, "{}", type_json(instance_type))?;
    }
    for (at, service) in services.iter().enumerate() {
        for replica in 0..service.replicas {
            writeln!(file, "{}", service.pod(&format!("app{at}-{replica}")))?;
        }
    }
    Ok(file.flush()?)
}

/// The simulated cloud's types, as they are written in an input.
pub(crate) fn print_catalog() -> Result<()> {
    let mut output = std::io::stdout().lock();
    for instance_type in &workloads::simulated_catalog().types {
        writeln!(output, "{}", type_json(instance_type))?;
    }
    Ok(())
}

fn type_json(instance_type: &InstanceType) -> Value {
    let list = |resources: &Resources| -> BTreeMap<_, _> {
        resources
            .quantities()
            .map(|(name, quantity)| (name.to_owned(), quantity.to_string()))
            .collect()
    };
    let offering = |offering: &Offering| {
        let price = offering.price.usd();
        json!({"zone": offering.zone, "capacityType": offering.capacity_type, "price": price})
    };
    json!({
        "name": instance_type.name,
        "labels": instance_type.labels,
        "capacity": list(&instance_type.capacity),
        "allocatable": list(&instance_type.allocatable),
        "attachSlots": instance_type.attach_slots,
        "storagePrice": instance_type.storage_price.usd(),
        "offerings": instance_type.offerings.iter().map(offering).collect::<Vec<_>>(),
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    pools: Vec<WirePool>,
    daemon_sets: Vec<DaemonSet>,
    /// How many lines of instance types follow.
    types: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WirePool {
    name: String,
    requirements: Vec<Requirement>,
    taints: Vec<Taint>,
    limits: Resources,
}

#[derive(Deserialize)]
struct WireType {
    name: String,
    labels: Labels,
    capacity: Resources,
    allocatable: Resources,
    offerings: Vec<WireOffering>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireOffering {
    zone: String,
    capacity_type: String,
    price: f64,
}

impl WireType {
    fn convert(self) -> Result<InstanceType> {
        let mut instance_type = InstanceType::new(&self.name);
        instance_type.labels = self.labels;
        instance_type.capacity = self.capacity;
        instance_type.allocatable = self.allocatable;
        for wire in self.offerings {
            let price = Price::from_usd(wire.price).context("a price is out of range")?;
            let offering = Offering::new("region", &wire.zone, &wire.capacity_type, price);
            instance_type.offerings.push(offering);
        }
        Ok(instance_type)
    }
}
