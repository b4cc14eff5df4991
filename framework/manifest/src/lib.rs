//! Reads Kubernetes objects from files as people save them.
//!
//! Input is YAML or JSON (several values in a row too), in UTF-8 or UTF-16, with any line ending. Comments,
//! empty documents and Helm's `Pulled:` notice are skipped, and a `List`, a typed list or a bare array gives its
//! items. YAML is read as kubectl reads it: `yes` is true, `0644` is octal, and the last of two equal keys wins.
//!
//! ```
//! #[derive(serde::Deserialize)]
//! struct Scaled { spec: Spec }
//! #[derive(serde::Deserialize)]
//! struct Spec { replicas: u32 }
//!
//! let text = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: two}}";
//! let objects = seaworthy_manifest::read_str("web.yaml", text)?;
//! assert_eq!(objects[0].kind(), "Deployment");
//! assert_eq!(
//!     objects[0].decode::<Scaled>().err().unwrap().to_string(),
//!     r#"web.yaml:1: Deployment web: spec.replicas: invalid type: string "two", expected u32"#,
//! );
//! # Ok::<(), seaworthy_manifest::Error>(())
//! ```
//!
//! # Limits
//!
//! | What | Limit |
//! |---|---|
//! | One input | 2 GiB |
//! | Nesting | 100 levels |
//! | What YAML anchors and aliases copy | 16 MiB plus 100 times the input, and at most 2 GiB |
//!
//! Time is linear in the input. No tree is built: objects share one JSON text until they are decoded.

mod error;
mod json;
mod object;
mod scalar;
mod split;
mod text;
mod yaml;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use error::Error;
pub use object::Object;

const MAX_BYTES: usize = 2 << 30;
const MAX_DEPTH: usize = 100;

/// Reads the objects in a file, in order.
///
/// The path `-` stands for standard input, and a folder for the YAML and JSON files directly in it, by name.
pub fn read_path(path: impl AsRef<Path>) -> Result<Vec<Object>, Error> {
    let path = path.as_ref();
    if path == Path::new("-") {
        let name = "standard input";
        return parse(name, text::read(name, io::stdin().lock(), 0)?);
    }
    let name = &path.display().to_string();
    if path.is_dir() {
        let files = manifests_in(path).map_err(|cause| Error::new(name, cause))?;
        return Ok(files.iter().map(read_path).collect::<Result<Vec<_>, _>>()?.concat());
    }
    let file = File::open(path).map_err(|cause| Error::new(name, cause))?;
    let size = file.metadata().map_or(0, |metadata| metadata.len());
    parse(name, text::read(name, file, size)?)
}

/// Reads the objects in the content of a file. `name` stands for the file in errors.
pub fn read_bytes(name: &str, bytes: &[u8]) -> Result<Vec<Object>, Error> {
    parse(name, text::read(name, bytes, bytes.len() as u64)?)
}

/// Reads the objects in a text. `name` stands for the file in errors.
pub fn read_str(name: &str, text: &str) -> Result<Vec<Object>, Error> {
    read_bytes(name, text.as_bytes())
}

fn manifests_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| {
        let ending = file.extension().unwrap_or_default();
        !file.is_dir() && ["json", "yaml", "yml"].iter().any(|known| ending.eq_ignore_ascii_case(known))
    });
    files.sort();
    Ok(files)
}

fn parse(name: &str, text: String) -> Result<Vec<Object>, Error> {
    let text = Arc::new(text);
    // YAML's flow style opens as JSON does, so what is not JSON may still be YAML.
    let documents = match text.trim_start().starts_with(['{', '[']).then(|| json::documents(name, &text)) {
        Some(Ok(documents)) => documents,
        Some(Err(error)) if json::opens_with_quoted_key(&text) => {
            yaml::documents(name, &text).map_err(|_| error)?
        }
        _ => yaml::documents(name, &text)?,
    };
    drop(text);
    split::objects(name, &documents)
}
