//! The planner, on snapshots written as Kubernetes JSON.

mod catalog;
mod consolidation;
mod constraints;
mod limits;
mod newer_fields;
mod optimum;
mod prices;
mod reservations;
mod settling;
mod topology;
mod volumes;

use std::collections::BTreeMap;
use std::sync::Arc;

use seaworthy_planner::catalog::Table;
use seaworthy_planner::label::{CAPACITY_TYPE, HOSTNAME, INSTANCE_TYPE, NODE_POOL, ZONE};
use seaworthy_planner::model::*;
use seaworthy_planner::{Plan, Snapshot};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// A cluster under construction. It starts with [`pool`] `main`.
#[derive(Default)]
struct Fixture {
    pools: Vec<Pool>,
    nodes: Vec<Node>,
    pods: Vec<Pod>,
    daemon_sets: Vec<DaemonSet>,
    namespaces: Vec<Namespace>,
    claims: Vec<VolumeClaim>,
    volumes: Vec<Volume>,
    classes: Vec<StorageClass>,
    csi_nodes: Vec<CsiNode>,
    csi_drivers: Vec<CsiDriver>,
    attachments: Vec<VolumeAttachment>,
}

impl Fixture {
    fn new() -> Self {
        Self {
            pools: vec![pool("main")],
            ..Self::default()
        }
    }

    /// Adds pods `APP-0` and so on, with the label `app`, and `spec` on top of one container that
    /// requests `cpu`.
    fn pods(&mut self, app: &str, count: usize, cpu: &str, spec: Value) -> &mut Self {
        for index in 0..count {
            let metadata = json!({"name": format!("{app}-{index}"), "labels": {"app": app}});
            self.pods.push(from(
                json!({"metadata": metadata, "spec": pod_spec(cpu, &spec)}),
            ));
        }
        self
    }

    fn daemon(&mut self, name: &str, cpu: &str, spec: Value) -> &mut Self {
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod_spec(cpu, &spec)});
        self.daemon_sets.push(from(
            json!({"metadata": {"name": name}, "spec": {"template": template}}),
        ));
        self
    }

    fn node(&mut self, name: &str, zone: &str, cpu: &str) -> &mut Node {
        let metadata = json!({"name": name, "labels": {ZONE: zone, HOSTNAME: name}});
        let allocatable = json!({"cpu": cpu, "memory": "64Gi", "pods": 110});
        self.nodes.push(from(
            json!({"metadata": metadata, "status": {"allocatable": allocatable}}),
        ));
        self.nodes.last_mut().unwrap()
    }

    fn snapshot(&self) -> Snapshot<'_> {
        let mut snapshot = Snapshot::default();
        snapshot.pools.extend(&self.pools);
        snapshot.nodes.extend(&self.nodes);
        snapshot.pods.extend(&self.pods);
        snapshot.daemon_sets.extend(&self.daemon_sets);
        snapshot.namespaces.extend(&self.namespaces);
        snapshot.volume_claims.extend(&self.claims);
        snapshot.volumes.extend(&self.volumes);
        snapshot.storage_classes.extend(&self.classes);
        snapshot.csi_nodes.extend(&self.csi_nodes);
        snapshot.csi_drivers.extend(&self.csi_drivers);
        snapshot.volume_attachments.extend(&self.attachments);
        snapshot
    }

    /// The plan, after checking that it has each pending pod once, and that the order of the input
    /// is of no account.
    fn plan(&self) -> Plan<'_> {
        let mut snapshot = self.snapshot();
        let plan = seaworthy_planner::plan(&snapshot);
        let lists = plan
            .new_nodes
            .iter()
            .map(|node| &node.pods)
            .chain(plan.placements.iter().map(|placement| &placement.pods));
        let mut planned: Vec<_> = lists
            .chain(plan.unplaced.iter().map(|unplaced| &unplaced.pods))
            .flatten()
            .map(|pod| pod.key())
            .collect();
        let mut pending: Vec<_> = self
            .pods
            .iter()
            .filter(|pod| pod.is_pending())
            .map(Pod::key)
            .collect();
        planned.sort();
        pending.sort();
        assert_eq!(planned, pending);
        snapshot.pods.reverse();
        snapshot.nodes.reverse();
        snapshot.pools.reverse();
        assert_eq!(
            describe(&seaworthy_planner::plan(&snapshot)),
            describe(&plan)
        );
        plan
    }

    /// Compares the plan with lines such as `m5.large a: web×2`, `node-1: web` and `LimitExceeded:
    /// web×3`.
    #[track_caller]
    fn check(&self, expected: &[&str]) {
        let mut expected = expected.to_vec();
        expected.sort_unstable();
        assert_eq!(describe(&self.plan()), expected);
    }

    #[track_caller]
    fn check_reason(&self, expected: &str) {
        assert_eq!(self.plan().unplaced[0].refusals[0].to_string(), expected);
    }
}

fn describe(plan: &Plan) -> Vec<String> {
    let line = |place: String, pods: &[&Pod]| {
        let mut apps = BTreeMap::new();
        for pod in pods.iter() {
            *apps.entry(&pod.labels["app"]).or_insert(0) += 1;
        }
        let apps: Vec<_> = apps
            .iter()
            .map(|(app, count)| {
                if *count == 1 {
                    app.to_string()
                } else {
                    format!("{app}×{count}")
                }
            })
            .collect();
        format!("{place}: {}", apps.join(" "))
    };
    let new = plan.new_nodes.iter().map(|node| {
        let pool = if node.pool.name == "main" {
            String::new()
        } else {
            format!("{} ", node.pool.name)
        };
        line(
            format!("{pool}{} {}", node.instance_type.name, node.offering.zone),
            &node.pods,
        )
    });
    let placed = plan
        .placements
        .iter()
        .map(|placement| line(placement.node.name.clone(), &placement.pods));
    let unplaced = plan
        .unplaced
        .iter()
        .map(|unplaced| line(unplaced.refusals[0].reason.code().into(), &unplaced.pods));
    let mut lines: Vec<_> = new.chain(placed).chain(unplaced).collect();
    lines.sort();
    lines
}

fn from<T: DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

fn pod_spec(cpu: &str, extra: &Value) -> Value {
    let mut spec = json!({"containers": [{"resources": {"requests": {"cpu": cpu}}}]});
    spec.as_object_mut()
        .unwrap()
        .extend(extra.as_object().unwrap().clone());
    spec
}

/// On-demand m5.large, m5.xlarge and m5.2xlarge, with 1930m, 3920m and 7910m, in the zones a, b and
/// c.
fn pool(name: &str) -> Pool {
    let mut pool = Pool::new(
        name,
        Arc::new(Table::built_in().catalog(&["a", "b", "c"].map(String::from))),
    );
    pool.requirements = vec![
        Requirement::new(
            INSTANCE_TYPE,
            Operator::In,
            ["m5.large", "m5.xlarge", "m5.2xlarge"],
        ),
        Requirement::new(CAPACITY_TYPE, Operator::In, ["on-demand"]),
    ];
    pool
}

fn term(app: &str, key: &str) -> Value {
    json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}})
}

fn anti_affinity(app: &str, key: &str) -> Value {
    json!({"affinity": {"podAntiAffinity": {REQUIRED: [term(app, key)]}}})
}

fn spread(app: &str, key: &str, extra: Value) -> Value {
    let mut constraint = term(app, key);
    constraint["maxSkew"] = json!(1);
    constraint["whenUnsatisfiable"] = json!("DoNotSchedule");
    constraint
        .as_object_mut()
        .unwrap()
        .extend(extra.as_object().unwrap().clone());
    json!({"topologySpreadConstraints": [constraint]})
}

fn with(mut spec: Value, field: &str, value: Value) -> Value {
    spec[field] = value;
    spec
}
