//! The provisioner on the simulated cloud.

use std::process::ExitCode;

use seaworthy_provisioner::{SimulatedCloud, operator};

fn main() -> ExitCode {
    let operator = operator(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"), SimulatedCloud::default());
    operator.process(SimulatedCloud::process()).main()
}
