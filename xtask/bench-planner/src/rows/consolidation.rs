//! How the time of one consolidation decision grows with the nodes.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use seaworthy_planner::model::{Node, Pod};
use seaworthy_planner::{Candidate, consolidate, plan};

use super::{RUNS, growth};
use crate::input::Input;
use crate::runner::Runner;
use crate::workloads::{self, Fleet};

const SIZES: [usize; 2] = [500, 5_000];

pub(crate) fn consolidation(_: &Runner) -> Result<()> {
    for (name, kept) in [
        ("Consolidation, a third of the pods gone", 2.0 / 3.0),
        ("Consolidation, full", 1.0),
    ] {
        eprintln!("{name}");
        let fixtures = [Fixture::new(SIZES[0], kept)?, Fixture::new(SIZES[1], kept)?];
        let mut times = SIZES.map(|nodes| (nodes, Vec::new()));
        for _ in 0..RUNS {
            for (fixture, (nodes, times)) in fixtures.iter().zip(&mut times) {
                let start = Instant::now();
                let moves = fixture.decide()?;
                times.push(start.elapsed().as_secs_f64() * 1e3);
                ensure!(
                    moves || kept == 1.0,
                    "{name}: no move was found among {nodes} nodes"
                );
            }
        }
        growth(name, "nodes", times);
    }
    Ok(())
}

struct Fixture {
    input: Input,
    nodes: Vec<Node>,
}

impl Fixture {
    /// `count` nodes drawn from a plan for a mixed workload, with the share `kept` of their pods.
    fn new(count: usize, kept: f64) -> Result<Self> {
        let mut input = Input::of(&workloads::mixed(Fleet::Small, count * 20, 0))?;
        let mut rng = Rng::with_seed(1);
        let mut planned = plan(&input.snapshot()).new_nodes;
        ensure!(
            planned.len() >= count,
            "the plan has only {} of {count} nodes",
            planned.len()
        );
        rng.shuffle(&mut planned);
        let mut nodes = Vec::new();
        let mut pods = Vec::<Pod>::new();
        for (at, new) in planned.iter().take(count).enumerate() {
            let node = new.to_node(&format!("node-{at}"));
            for &pod in new.pods.iter().filter(|_| rng.f64() < kept) {
                let mut pod = pod.clone();
                pod.node = Some(node.name.clone());
                pods.push(pod);
            }
            nodes.push(node);
        }
        eprintln!("{count} nodes, {} pods", pods.len());
        input.pods = pods;
        Ok(Self { input, nodes })
    }

    /// Whether a move pays, with every node a candidate and Karpenter's default budget of a tenth.
    fn decide(&self) -> Result<bool> {
        let pool = &self.input.pools[0];
        let mut snapshot = self.input.snapshot();
        snapshot.nodes.extend(&self.nodes);
        let candidate = |node| Some(Candidate::new(node, pool.price_of(node)?, 1.0));
        let candidates: Vec<_> = self
            .nodes
            .iter()
            .map(candidate)
            .collect::<Option<_>>()
            .context("a node has no price")?;
        let budgets = [(pool.name.clone(), self.nodes.len() / 10)].into();
        Ok(consolidate(&snapshot, &candidates, &budgets).best.is_some())
    }
}
