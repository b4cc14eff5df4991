//! Times the planner, and prints each plan's price beside a lower bound.
//!
//! `cargo bench -p seaworthy-planner [-- FILTER]`

use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use seaworthy_planner::catalog::{InstanceType, Offering, Table};
use seaworthy_planner::model::{Effect, Operator, Pod, Pool, Requirement, Taint};
use seaworthy_planner::{Catalog, Price, Snapshot, label, plan};
use serde_json::{Value, json};

const RUNS: usize = 5;

fn main() {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    println!(
        "{:<12} {:>7} {:>10} {:>7} {:>11} {:>11}",
        "workload", "pods", "median ms", "nodes", "USD/h", "over bound"
    );
    type Workload = fn(usize) -> (Vec<Pool>, Vec<Pod>);
    let workloads: [(_, Workload, &[usize]); 4] = [
        ("karpenter", karpenter_mix, &[5_000, 20_000]),
        ("preferences", preferences, &[4_000]),
        ("services", |pods| on_real_catalog(pods, 100), &[1_000, 10_000, 100_000]),
        ("unique", |pods| on_real_catalog(pods, 1), &[100, 1_000, 10_000, 100_000]),
    ];
    for (name, workload, sizes) in workloads.into_iter().filter(|(name, ..)| name.contains(&filter)) {
        for &size in sizes {
            let (pools, pods) = workload(size);
            let mut snapshot = Snapshot::default();
            (snapshot.pools, snapshot.pods) = (pools.iter().collect(), pods.iter().collect());
            let timed = |_| {
                let start = Instant::now();
                (plan(&snapshot), start.elapsed())
            };
            let mut runs: Vec<_> = (0..RUNS).map(timed).collect();
            runs.sort_by_key(|(_, time)| *time);
            let (plan, time) = &runs[RUNS / 2];
            assert!(plan.unplaced.is_empty(), "{}", plan.unplaced[0].refusals[0]);
            let (millis, nodes, price) = (time.as_secs_f64() * 1e3, plan.new_nodes.len(), plan.price().usd());
            let excess = (price / lower_bound(&pools, &pods) - 1.0) * 100.0;
            println!("{name:<12} {size:>7} {millis:>10.1} {nodes:>7} {price:>11.3} {excess:>10.1}%");
        }
    }
}

fn pod(index: usize, labels: Value, (millicores, mebibytes): (u32, u32), mut spec: Value) -> Pod {
    let requests = json!({"cpu": format!("{millicores}m"), "memory": format!("{mebibytes}Mi")});
    spec["containers"] = json!([{"resources": {"requests": requests}}]);
    serde_json::from_value(
        json!({"metadata": {"name": format!("pod-{index}"), "labels": labels}, "spec": spec}),
    )
    .unwrap()
}

/// 400 types with linear prices, as in the benchmark of Karpenter's scheduler.
fn linear_pool() -> Pool {
    let kind = |size: i64| {
        let mut kind = InstanceType::new(&format!("type-{size}"));
        for (name, each, overhead) in [("cpu", 1000, 100), ("memory", 2 << 30, 10 << 20), ("pods", 10, 0)] {
            kind.capacity.set(name, size * each);
            kind.allocatable.set(name, size * each - overhead);
        }
        let price = Price::from_usd(size as f64 * (0.1 + 0.1 * 2f64.powi(31) / 1e9)).unwrap();
        let sold = [("spot", 1), ("spot", 2), ("on-demand", 1), ("on-demand", 2), ("on-demand", 3)];
        kind.offerings =
            sold.map(|(terms, zone)| Offering::new("test", &format!("zone-{zone}"), terms, price)).into();
        kind
    };
    let mut pool = Pool::new("default", Arc::new(Catalog::new((1..=400).map(kind).collect())));
    pool.limits.set("cpu", 10_000_000_000);
    pool.limits.set("memory", 10_000_000 << 30);
    pool
}

/// A fifth each: plain, spread by zone, spread by hostname, affinity by zone, anti-affinity by hostname.
fn karpenter_mix(count: usize) -> (Vec<Pool>, Vec<Pod>) {
    let mut rng = Rng::with_seed(42);
    let pod = |index| {
        let size =
            ([100, 250, 500, 1000, 1500][rng.usize(..5)], [100, 256, 512, 1024, 2048, 4096][rng.usize(..6)]);
        let (own, other) = (rng.char('a'..='g'), rng.char('a'..='g'));
        let spread = |key: &str| {
            let selector = json!({"matchLabels": {"my-label": other}});
            let constraint = json!({"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector});
            (json!({"my-label": own}), json!({"topologySpreadConstraints": [constraint]}))
        };
        let affinity = |kind: &str, key: &str, labels: Value| {
            let terms = json!([{"topologyKey": key, "labelSelector": {"matchLabels": labels}}]);
            (labels, json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}))
        };
        let (labels, spec) = match index * 5 / count {
            0 => (json!({"my-label": own}), json!({})),
            1 => spread(label::ZONE),
            2 => spread(label::HOSTNAME),
            3 => affinity("podAffinity", label::ZONE, json!({"my-affinity": own})),
            _ => affinity("podAntiAffinity", label::HOSTNAME, json!({"app": "nginx"})),
        };
        pod(index, labels, size, spec)
    };
    (vec![linear_pool()], (0..count).map(pod).collect())
}

/// Identical pods that prefer one zone, and prefer to be apart by zone and by hostname.
fn preferences(count: usize) -> (Vec<Pool>, Vec<Pod>) {
    let (labels, preferred) = (json!({"app": "nginx"}), "preferredDuringSchedulingIgnoredDuringExecution");
    let apart = |weight: u32, key: &str| json!({"weight": weight, "podAffinityTerm": {"topologyKey": key, "labelSelector": {"matchLabels": labels}}});
    let zone = json!({"matchExpressions": [{"key": label::ZONE, "operator": "In", "values": ["zone-1"]}]});
    let spec = json!({"affinity": {
        "nodeAffinity": {preferred: [{"weight": 1, "preference": zone}]},
        "podAntiAffinity": {preferred: [apart(10, label::ZONE), apart(1, label::HOSTNAME)]},
    }});
    (
        vec![linear_pool()],
        (0..count).map(|index| pod(index, labels.clone(), (500, 512), spec.clone())).collect(),
    )
}

/// 20 tainted pools of c, m and r types, and pods without affinities in sets of `replicas` on average.
fn on_real_catalog(count: usize, replicas: usize) -> (Vec<Pool>, Vec<Pod>) {
    let catalog =
        Arc::new(Table::built_in().catalog(&["a", "b", "c"].map(|zone| format!("us-east-2{zone}"))));
    let pool = |team| {
        let mut pool = Pool::new(&format!("team-{team}"), catalog.clone());
        pool.taints.push(Taint::new("team", &pool.name, Effect::NoSchedule));
        pool.requirements.push(Requirement::new(
            "karpenter.k8s.aws/instance-category",
            Operator::In,
            ["c", "m", "r"],
        ));
        pool
    };
    let (pools, mut pods, mut rng): (Vec<_>, _, _) =
        ((0..20).map(pool).collect(), Vec::new(), Rng::with_seed(7));
    while pods.len() < count {
        let millicores = 50.0 * 80f64.powf(rng.f64());
        let size = (millicores as u32, (millicores * 0.5 * 20f64.powf(rng.f64())) as u32);
        let spec = json!({"tolerations": [{"key": "team", "value": pools[rng.usize(..20)].name}]});
        for _ in 0..rng.usize(1..replicas * 2).min(count - pods.len()) {
            pods.push(pod(pods.len(), json!({}), size, spec.clone()));
        }
    }
    (pools, pods)
}

/// What CPU, memory and pod slots would cost if pods and nodes could be cut into any fractions. No plan is cheaper.
///
/// Any unit prices that value no node above its price give a bound, so it searches their ratios for the best.
fn lower_bound(pools: &[Pool], pods: &[Pod]) -> f64 {
    let resources = ["cpu", "memory", "pods"];
    let total = |name| pods.iter().map(|pod| pod.requests().get(name).unwrap_or(1) as f64).sum::<f64>();
    let totals = resources.map(total);
    let share = |(kind, offering): (&InstanceType, &Offering)| {
        [0, 1, 2]
            .map(|at| kind.allocatable.get(resources[at]).unwrap() as f64 / totals[at] / offering.price.usd())
    };
    let shares: Vec<_> = pools[0].offerings().into_iter().map(share).collect();
    let ratios =
        (0..=200).flat_map(|cpu| (0..=200 - cpu).map(move |memory| [cpu, memory, 200 - cpu - memory]));
    let bound = |ratio: [i32; 3]| {
        let values =
            shares.iter().map(|share| (0..3).map(|at| share[at] * f64::from(ratio[at])).sum::<f64>());
        200.0 / values.fold(0.0, f64::max)
    };
    ratios.map(bound).fold(0.0, f64::max)
}
