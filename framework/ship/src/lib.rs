//! Images, Helm charts and installs for Seaworthy operators, without Docker.
//!
//! This crate is the body of a project's `cargo xtask`. Make it a dev-dependency, put this in
//! `examples/xtask.rs`, and give `.cargo/config.toml` the alias `xtask = "run --example xtask --"`:
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     seaworthy_ship::main()
//! }
//! ```
//!
//! | Command | Does |
//! |---|---|
//! | [`image`](Image) | builds an OCI image, and writes it to a folder or pushes it |
//! | [`deploy`](Deploy) | pushes the image, installs the operator on a cluster, and waits for it |
//! | [`codegen`](Codegen) | writes a Helm chart, plain manifests, an OLM bundle, alert rules and a dashboard to `deploy/` |
//!
//! A project with commands of its own puts these three types into its `clap` enum. They print as
//! they go, and their errors are for a person to read.

mod build;
mod codegen;
mod deploy;
mod image;
mod manifests;
mod project;

use std::process::ExitCode;

use clap::Parser;

#[doc(hidden)]
pub use self::{build::Build, image::architecture};
pub use self::{codegen::Codegen, deploy::Deploy, image::Image};

/// Ships this project's operator.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    Image(Image),
    #[command(mut_arg("context", |context| context.required(true)))]
    Deploy(Deploy),
    Codegen(Codegen),
}

/// Runs the command on the command line, for each package of the workspace that has a binary of its
/// own name.
pub fn main() -> ExitCode {
    match run(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Image(image) => image.run(&[]).await,
        Command::Deploy(deploy) => deploy.run(&[]).await,
        Command::Codegen(codegen) => {
            codegen
                .run(&Build::for_this_machine().binaries(&[]).await?)
                .await
        }
    }
}

/// Makes ring the provider of cryptography, as kube does, unless the program has chosen one.
fn choose_tls_provider() {
    #[allow(
        deprecated,
        reason = "ring has no post-quantum algorithms, but needs only a C compiler"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
