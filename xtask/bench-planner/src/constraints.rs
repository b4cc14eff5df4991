//! Checks a plan for a [mixed](crate::workloads::mixed) workload against its manifests, with none of
//! the planner's own matching.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use seaworthy_planner::catalog::InstanceType;
use seaworthy_planner::model::{Labels, Pod};
use seaworthy_planner::{NewNode, Plan, label};
use serde_json::Value;

use crate::workloads::{GPU, Service, Size, Workload, ZONES};

pub(crate) fn check(workload: &Workload, plan: &Plan) -> Result<()> {
    let mut names = BTreeSet::new();
    // By service: its pods in each zone.
    let mut zones = vec![BTreeMap::from(ZONES.map(|zone| (zone, 0))); workload.services.len()];
    for node in &plan.new_nodes {
        let mut services = Vec::new();
        for pod in &node.pods {
            ensure!(names.insert(&pod.uid), "{} has two nodes", pod.key());
            let service = service_of(pod)?;
            services.push(service);
            *zones[service].entry(&node.offering.zone).or_default() += 1;
        }
        // The cloud may take any of the types and zones that a claim lists.
        for instance_type in &node.instance_types {
            check_node(workload, node, instance_type, &services).with_context(|| {
                format!("the {} for {}", instance_type.name, node.pods[0].key())
            })?;
        }
    }
    for (at, service) in workload.services.iter().enumerate() {
        let counts = || zones[at].values().copied();
        let placed: usize = counts().sum();
        ensure!(placed == service.replicas, "app{at} has {placed} pods");
        let skew = counts().max().unwrap_or(0) - counts().min().unwrap_or(0);
        ensure!(
            skew <= 1 || !is_spread(service),
            "app{at} has a skew of {skew}"
        );
    }
    Ok(())
}

fn check_node(
    workload: &Workload,
    node: &NewNode,
    instance_type: &InstanceType,
    services: &[usize],
) -> Result<()> {
    let sizes = services.iter().map(|&at| workload.services[at].size);
    let sizes: Vec<Size> = sizes.chain(workload.daemons.iter().copied()).collect();
    let total = |amount: fn(&Size) -> i64| sizes.iter().map(amount).sum::<i64>();
    for (name, needed) in [
        ("cpu", total(|size| size.millicores)),
        ("memory", total(|size| size.mebibytes << 20)),
        (GPU, total(|size| size.gpus)),
        ("pods", total(|_| 1)),
    ] {
        let allocatable = instance_type.allocatable.get(name).unwrap_or(0);
        ensure!(needed <= allocatable, "it has too little of {name}");
    }

    let mut pools = workload.pools.iter();
    let pool = pools.find(|pool| pool["name"] == node.pool.name);
    let pool = pool.context("its pool is unknown")?;
    for zone in &node.zones {
        let mut labels = instance_type.labels.clone();
        labels.insert(label::ZONE.into(), (*zone).into());
        let capacity_type = node.offering.capacity_type.clone();
        labels.insert(label::CAPACITY_TYPE.into(), capacity_type);
        for requirement in list(&pool["requirements"]) {
            ensure!(meets(&labels, requirement)?, "it breaks {requirement}");
        }
        for &at in services {
            let selector = workload.services[at].spec["nodeSelector"].as_object();
            for (key, value) in selector.into_iter().flatten() {
                let is_met = labels.get(key).is_some_and(|own| value == own);
                ensure!(is_met, "app{at} selects another {key}");
            }
        }
    }
    for &at in services {
        let service = &workload.services[at];
        for taint in list(&pool["taints"]) {
            let mut tolerations = list(&service.spec["tolerations"]);
            let is_tolerated = tolerations.any(|toleration| toleration["key"] == taint["key"]);
            ensure!(is_tolerated, "app{at} does not tolerate {taint}");
        }
        let is_alone = services.iter().filter(|other| **other == at).count() == 1;
        ensure!(is_alone || !service.one_per_node, "it has two of app{at}");
        let has_one_zone = node.zones.len() == 1;
        ensure!(
            has_one_zone || !is_spread(service),
            "app{at} is spread, and its zone is left open"
        );
    }
    Ok(())
}

fn meets(labels: &Labels, requirement: &Value) -> Result<bool> {
    let Some(own) = requirement["key"].as_str().and_then(|key| labels.get(key)) else {
        return Ok(false);
    };
    let bound = || -> Result<i64> { Ok(requirement["values"][0].as_str().unwrap_or("").parse()?) };
    Ok(match requirement["operator"].as_str() {
        Some("In") => list(&requirement["values"]).any(|value| value == own),
        Some("Gt") => own.parse::<i64>()? > bound()?,
        Some("Lt") => own.parse::<i64>()? < bound()?,
        _ => bail!("{requirement} has an operator that is not checked"),
    })
}

fn is_spread(service: &Service) -> bool {
    service.spec["topologySpreadConstraints"].is_array()
}

/// A pod is called `appSERVICE-REPLICA`.
fn service_of(pod: &Pod) -> Result<usize> {
    let numbers = pod.uid.strip_prefix("app");
    let service = numbers.and_then(|numbers| numbers.split('-').next()?.parse().ok());
    service.with_context(|| format!("{} is of no service", pod.key()))
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
