//! The `codegen` command.
//!
//! `files` renders what belongs in `deploy/` from each operator's binary and from this crate's
//! templates. The command writes those that differ, or with `--check` lists them. Either way it first
//! has `compatibility` compare the definitions with those that are `checked_in`, since to write them
//! would hide a change that strands stored objects.

mod bundle;
mod checked_in;
mod compatibility;
mod dashboard;
mod files;
mod namespaces;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use self::compatibility::{BreakingChange, breaking_changes};
use crate::{build::name_of, project::Project};

/// Write each operator's Helm chart, plain manifests, OLM bundle, alert rules and dashboard to deploy/
#[derive(Debug, clap::Args)]
pub struct Codegen {
    /// Write nothing, and fail if a file is out of date
    #[arg(long)]
    check: bool,
    /// Accept a change of a definition that would strand stored objects, by the name that the error gives it
    #[arg(long, value_name = "KIND/VERSION/FIELD", conflicts_with = "check")]
    accept: Vec<String>,
}

impl Codegen {
    /// The command with `--check`.
    #[doc(hidden)]
    pub fn check() -> Self {
        Self {
            check: true,
            accept: Vec::new(),
        }
    }

    /// Runs the command for these binaries, each built for this machine from the package of its
    /// name.
    ///
    /// It deletes only files that it once wrote into a bundle, so others can stand beside the
    /// generated ones.
    pub async fn run(self, binaries: &[PathBuf]) -> Result<()> {
        let project = Project::read().await?;
        let mut files = Vec::new();
        let mut changes = Vec::new();
        let mut obsolete = Vec::new();
        for binary in binaries {
            let package = project.operator(name_of(binary)?)?;
            let generated = files::generate(package, binary).await?;
            let earlier = checked_in::definitions(&project.workspace_root, &package.name).await?;
            changes.extend(breaking_changes(&earlier, &generated.crds));
            obsolete.extend(bundle_files(&project.workspace_root, &package.name));
            files.extend(generated.files);
        }
        changes.retain(|change| !self.accept.contains(&change.place));
        ensure!(changes.is_empty(), refusal(&changes));

        let mut outdated = String::new();
        // OLM would go on installing them.
        obsolete.retain(|found| files.iter().all(|(path, _)| path != found));
        for path in obsolete {
            if self.check {
                outdated += &format!("\n  {path}");
            } else {
                fs::remove_file(project.workspace_root.join(&path))
                    .with_context(|| format!("cannot delete {path}"))?;
                println!("Deleted {path}");
            }
        }
        for (path, text) in files {
            let file = project.workspace_root.join(&path);
            // Git may have checked it out with CRLF.
            if fs::read_to_string(&file).is_ok_and(|found| found.lines().eq(text.lines())) {
                continue;
            }
            if self.check {
                outdated += &format!("\n  {path}");
            } else {
                write(&file, &text).with_context(|| format!("cannot write {}", file.display()))?;
                println!("Wrote {path}");
            }
        }
        ensure!(
            outdated.is_empty(),
            "run `codegen` to update these files:{outdated}"
        );
        Ok(())
    }
}

/// The paths of the generated files in an operator's bundle.
fn bundle_files(root: &Path, operator: &str) -> Vec<String> {
    let mut paths = Vec::new();
    for folder in ["", "manifests/", "metadata/"] {
        let folder = format!("deploy/bundles/{operator}/{folder}");
        for entry in fs::read_dir(root.join(&folder))
            .into_iter()
            .flatten()
            .flatten()
        {
            let text = fs::read_to_string(entry.path()).unwrap_or_default();
            if text.starts_with(files::HEADER.trim_end()) {
                paths.push(format!("{folder}{}", entry.file_name().display()));
            }
        }
    }
    paths
}

fn refusal(changes: &[BreakingChange]) -> String {
    let mut text = "these changes would strand objects that are stored in a cluster:".to_owned();
    for BreakingChange { place, cause } in changes {
        text += &format!(
            "\n  {}",
            seaworthy_printable::escape(&format!("{place}: {cause}"))
        );
    }
    text + "\nUndo each, or make it in a new version with a conversion. If no cluster has such an \
            object, run `codegen --accept 'NAME'` with the name before the colon."
}

fn write(file: &Path, text: &str) -> std::io::Result<()> {
    file.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(file, text)
}
