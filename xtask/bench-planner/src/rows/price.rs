//! What plans cost on the real catalog, beside Karpenter's and a lower bound.

use anyhow::{Context, Result, ensure};
use seaworthy_planner::plan;

use super::SEAWORTHY;
use crate::bound::lower_bound;
use crate::constraints;
use crate::input::Input;
use crate::report::{count, difference, series, target};
use crate::runner::Runner;
use crate::workloads::{self, Fleet};

const FLEETS: [(&str, Fleet); 5] = [
    ("general", Fleet::General),
    ("up to 16 CPUs", Fleet::Small),
    ("spot and arm64", Fleet::Spot),
    ("with GPUs", Fleet::Gpu),
    ("any type", Fleet::Any),
];

const SEEDS: u64 = 10;
const BELOW_KARPENTER: (&str, &str) = ("price below Karpenter's", "%");
const ABOVE_BOUND: (&str, &str) = ("price above the lower bound", "%");

pub(crate) fn price(runner: &Runner) -> Result<()> {
    let mut over_bound = Vec::new();
    let mut over_karpenter = Vec::new();
    for (name, fleet) in FLEETS {
        for pods in [200, 2_000] {
            let work = &format!("Price: {name}, {} pods", count(pods));
            let mut of_bound = Vec::new();
            let mut of_karpenter = Vec::new();
            for seed in 0..SEEDS {
                let workload = workloads::mixed(fleet, pods, seed);
                let case = runner.write(work, &workload)?;
                let input = Input::of(&workload)?;
                let plan = plan(&input.snapshot());
                constraints::check(&workload, &plan)
                    .with_context(|| format!("{work}, seed {seed}: the plan is wrong"))?;
                let ours = plan.price().usd();
                let theirs = runner.karpenter(&case, 1)?.map(|runs| runs[0].price);
                let bound = lower_bound(&workload)?;
                ensure!(
                    bound <= ours.min(theirs.unwrap_or(ours)) * 1.000_001,
                    "{work}, seed {seed}: a plan is cheaper than the lower bound"
                );
                of_bound.push(ours / bound);
                of_karpenter.extend(theirs.map(|theirs| ours / theirs));
            }
            if !of_karpenter.is_empty() {
                let percents = of_karpenter.iter().map(|ratio| (1.0 - ratio) * 100.0);
                series(work, BELOW_KARPENTER, SEAWORTHY, percents);
            }
            let percents = of_bound.iter().map(|ratio| (ratio - 1.0) * 100.0);
            series(work, ABOVE_BOUND, SEAWORTHY, percents);
            over_bound.extend(of_bound);
            over_karpenter.extend(of_karpenter);
        }
    }
    let work = &format!("Price: {} mixed workloads", over_bound.len());
    if !over_karpenter.is_empty() {
        let (mean, worst) = mean_and_worst(&over_karpenter);
        let goal = "10% cheaper than Karpenter on average";
        target(work, goal, &difference(mean), mean <= 0.9);
        let measured = format!("{} at worst", difference(worst));
        target(work, "never dearer", &measured, worst <= 1.0);
    }
    let (mean, worst) = mean_and_worst(&over_bound);
    let [mean_percent, worst_percent] = [mean, worst].map(|ratio| (ratio - 1.0) * 100.0);
    let measured = format!("{worst_percent:.1}% at worst, {mean_percent:.1}% on average");
    let goal = "within 5% of the lower bound";
    target(work, goal, &measured, worst <= 1.05);
    Ok(())
}

fn mean_and_worst(ratios: &[f64]) -> (f64, f64) {
    let mean = ratios.iter().sum::<f64>() / ratios.len() as f64;
    (mean, ratios.iter().copied().fold(0.0, f64::max))
}
