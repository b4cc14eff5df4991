//! The flags of the `diff` command.

use std::path::PathBuf;

use super::Subjects;
use crate::api::Error;
use crate::manager::cli::{InstallFlags, namespace};
use crate::manager::namespaces::NamespaceFlags;

#[derive(Debug, clap::Args)]
pub(in crate::manager) struct DiffFlags {
    /// The resources [default: all]
    #[arg(value_name = "[KIND/]NAME")]
    names: Vec<String>,
    /// Take the resources in this file, as if it had been applied. `-` is standard input. Can be
    /// repeated
    #[arg(long, short, value_name = "FILE", conflicts_with = "names")]
    filename: Vec<PathBuf>,
    /// Take only resources in this namespace. In a file, it is the default [default: all, or the
    /// context's]
    #[arg(long, short, value_name = "NAME", value_parser = namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    pub(in crate::manager) install: InstallFlags,
    #[command(flatten)]
    pub(in crate::manager) served: NamespaceFlags,
}

impl DiffFlags {
    pub(super) fn subjects(self, config: &kube::Config) -> Result<Subjects, Error> {
        if self.filename.is_empty() {
            return Ok(Subjects::Stored {
                names: self.names,
                namespace: self.namespace,
            });
        }
        let objects = seaworthy_manifest::read_inputs(&self.filename);
        Ok(Subjects::Proposed {
            objects: objects.map_err(|error| Error::run("read the resources", &error))?,
            namespace: self
                .namespace
                .unwrap_or_else(|| config.default_namespace.clone()),
        })
    }
}
