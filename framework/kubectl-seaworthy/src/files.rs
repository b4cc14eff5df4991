//! Reads the files of `-f`, and the metadata by which their objects are selected.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use seaworthy_manifest::Object;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) name: String,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, serde::de::IgnoredAny>,
}

/// The objects in all of `paths`. A folder stands for the YAML and JSON files directly in it.
pub(crate) fn read(paths: &[PathBuf]) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for path in paths {
        let files = if path.is_dir() { files_in(path)? } else { vec![path.clone()] };
        for file in files {
            objects.append(&mut seaworthy_manifest::read_path(file)?);
        }
    }
    Ok(objects)
}

/// The paths as an error names them.
pub(crate) fn describe(paths: &[PathBuf]) -> String {
    let name =
        |path: &PathBuf| if path == "-" { "standard input".to_owned() } else { path.display().to_string() };
    paths.iter().map(name).collect::<Vec<_>>().join(", ")
}

pub(crate) fn metadata(object: &Object) -> Result<Metadata> {
    #[derive(Deserialize)]
    struct Head {
        #[serde(default)]
        metadata: Metadata,
    }
    Ok(object.decode::<Head>()?.metadata)
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<_> = entries.with_context(|| format!("cannot list {}", folder.display()))?;
    files.retain(|file| {
        file.extension()
            .is_some_and(|end| ["json", "yaml", "yml"].iter().any(|known| end.eq_ignore_ascii_case(known)))
    });
    files.sort();
    Ok(files)
}
