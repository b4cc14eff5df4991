//! The operator's binary: offline, and installed from its own manifests on a real control plane.

mod admission;
mod certificates;
mod check;
mod continuity;
mod crashes;
mod fixture;
mod lifecycle;
mod one_node;
mod preview;
mod resources;
#[path = "../../mutator/tests/mutator/seeded.rs"]
mod seeded;
mod traffic;
mod upgrade;

const BINARY: &str = env!("CARGO_BIN_EXE_seaworthy-override");

type Result<T = ()> = anyhow::Result<T>;
