//! Builds the binaries that go into images.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::project::{Project, cargo, output};

const DEV: &str = "dev";

/// The flags that say which binaries to ship, and how to build them.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Building")]
pub struct Build {
    /// Take this package, in place of the usual ones. Can be repeated
    #[arg(long, short, value_name = "NAME")]
    package: Vec<String>,
    /// Take this Linux program and build nothing. Can be repeated
    #[arg(long, value_name = "FILE", conflicts_with_all = ["package", "profile", "target", "features"])]
    binary: Vec<PathBuf>,
    /// The cargo profile. `dev` takes the ordinary debug build, which is quick and large
    #[arg(long, value_name = "NAME", default_value = "release")]
    profile: String,
    /// The Rust target [default: Linux with this machine's processor]. Repeat it for an image of
    /// several platforms
    #[arg(long, value_name = "TRIPLE")]
    target: Vec<String>,
    /// Cargo features, such as `seaworthy/otlp` for traces. Can be repeated
    #[arg(long, value_name = "FEATURES")]
    features: Vec<String>,
}

/// One program, built for each of its platforms.
pub(crate) struct Binaries {
    pub(crate) name: String,
    /// Known where a package was built.
    pub(crate) version: Option<String>,
    pub(crate) files: Vec<PathBuf>,
}

impl Build {
    /// Builds, and returns the binaries. Where the flags choose none, it takes those of
    /// `default_packages`, or else of every package that has a binary of its own name.
    pub async fn binaries(&self, default_packages: &[&str]) -> Result<Vec<PathBuf>> {
        let built = self.run(default_packages).await?;
        Ok(built.into_iter().flat_map(|built| built.files).collect())
    }

    pub(crate) fn for_this_machine() -> Self {
        Self {
            package: Vec::new(),
            binary: Vec::new(),
            profile: DEV.into(),
            target: Vec::new(),
            features: Vec::new(),
        }
    }

    pub(crate) async fn run(&self, default_packages: &[&str]) -> Result<Vec<Binaries>> {
        if !self.binary.is_empty() {
            return by_name(&self.binary);
        }
        let project = Project::read().await?;
        let names: Vec<&str> = match (&self.package[..], default_packages) {
            ([], []) => project
                .operators()
                .map(|package| package.name.as_str())
                .collect(),
            ([], _) => default_packages.to_vec(),
            (chosen, _) => chosen.iter().map(String::as_str).collect(),
        };
        ensure!(
            !names.is_empty(),
            "no package of this workspace has a binary of its own name"
        );

        let mut build = cargo(&["build", "--message-format=json-render-diagnostics"]);
        build.arg(format!("--profile={}", self.profile));
        build.args(
            self.features
                .iter()
                .map(|features| format!("--features={features}")),
        );
        for name in &names {
            build.args(["--package", &project.operator(name)?.name, "--bin", name]);
        }
        if self.profile != DEV || !self.target.is_empty() {
            self.link_statically(&mut build, &project.target_directory);
        }
        let messages = output(&mut build).await?;
        let executables: Vec<_> = messages.lines().filter_map(executable).collect();
        let mut all = by_name(&executables)?;
        for built in &mut all {
            built.version = Some(project.operator(&built.name)?.version.clone());
        }
        Ok(all)
    }

    /// Also keeps this machine's paths out of the binary, so that another machine builds the same
    /// bytes. Cargo itself names the workspace's own files by relative paths.
    fn link_statically(&self, build: &mut Command, target_directory: &Path) {
        let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
        let cargo_home =
            cargo_home.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cargo"));
        let ours = [
            "-Ctarget-feature=+crt-static".to_owned(),
            format!("--remap-path-prefix={}=target", target_directory.display()),
            format!("--remap-path-prefix={}=/cargo", cargo_home.display()),
        ];
        // Naming the target keeps the flags from procedural macros, which cannot be static.
        let mut targets = self.target.clone();
        if targets.is_empty() {
            targets.push(format!("{}-unknown-linux-gnu", env::consts::ARCH));
        }
        for target in targets {
            let key = format!("target.{}.rustflags", json!(target));
            build.arg(format!("--target={target}"));
            build.arg(format!("--config={key}={}", json!(ours)));
        }
        // Flags in the environment take the place of all configured ones.
        let mut flags: Vec<String> = if let Ok(encoded) = env::var("CARGO_ENCODED_RUSTFLAGS") {
            encoded.split_terminator('\x1f').map(Into::into).collect()
        } else if let Ok(plain) = env::var("RUSTFLAGS") {
            plain.split_whitespace().map(Into::into).collect()
        } else {
            return;
        };
        flags.extend(ours);
        build.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    }
}

pub(crate) fn name_of(file: &Path) -> Result<&str> {
    file.file_name()
        .and_then(|name| name.to_str())
        .with_context(|| format!("{file:?} names no program"))
}

/// The program that one of cargo's JSON messages reports.
fn executable(message: &str) -> Option<PathBuf> {
    let message: Value = serde_json::from_str(message).ok()?;
    message["executable"].as_str().map(PathBuf::from)
}

fn by_name(files: &[PathBuf]) -> Result<Vec<Binaries>> {
    let mut named = BTreeMap::new();
    for file in files {
        let name = name_of(file)?;
        let binaries = named.entry(name).or_insert_with(|| Binaries {
            name: name.to_owned(),
            version: None,
            files: Vec::new(),
        });
        binaries.files.push(std::path::absolute(file)?);
    }
    Ok(named.into_values().collect())
}
