//! The provisioner on the simulated cloud.

use std::process::ExitCode;

use seaworthy_provisioner::{SimulatedCloud, cli, operator, speed_up_timers};

fn main() -> ExitCode {
    if let Ok(speed) = std::env::var("SEAWORTHY_TIMER_SPEED") {
        let Ok(speed) = speed.parse() else {
            eprintln!("error: SEAWORTHY_TIMER_SPEED is {speed:?}, and not a whole number from 1");
            return ExitCode::FAILURE;
        };
        speed_up_timers(speed);
    }
    let name = env!("CARGO_PKG_NAME");
    let version = env!("CARGO_PKG_VERSION");
    cli::main(
        name,
        version,
        operator(name, version, SimulatedCloud::default()).process(SimulatedCloud::process()),
    )
}
