//! A package's `olm.yaml`: what a catalog shows of the operator, and how it is upgraded.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::codegen::files::read_beside_manifest;
use crate::project::Package;

const FILE: &str = "olm.yaml";
const SAMPLE: &str = "sample.yaml";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Listing {
    pub(super) image: Option<String>,
    pub(super) display_name: Option<String>,
    /// In Markdown.
    pub(super) description: Option<String>,
    pub(super) provider: Option<String>,
    pub(super) maintainers: Vec<Maintainer>,
    pub(super) links: Vec<Link>,
    pub(super) keywords: Vec<String>,
    pub(super) categories: Vec<String>,
    pub(super) capabilities: Option<String>,
    /// The name of the ClusterServiceVersion before this one.
    pub(super) replaces: Option<String>,
    pub(super) network_policies: Option<bool>,
    /// The first is the default.
    channels: Vec<String>,
    icon: Option<PathBuf>,
    /// Whether the package has the file.
    #[serde(skip)]
    pub(super) is_authored: bool,
    /// The objects of `sample.yaml`.
    #[serde(skip)]
    pub(super) samples: Vec<Value>,
    /// As a ClusterServiceVersion has it.
    #[serde(skip)]
    pub(super) encoded_icon: Option<Value>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Maintainer {
    name: String,
    email: String,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Link {
    name: String,
    url: String,
}

impl Listing {
    pub(super) fn read(package: &Package) -> Result<Self> {
        let authored: Option<Self> = read_beside_manifest(package, FILE)?;
        let mut listing = Self {
            is_authored: authored.is_some(),
            ..authored.unwrap_or_default()
        };
        let file = package.manifest_path.with_file_name(FILE);
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        for channel in &listing.channels {
            ensure!(
                !channel.is_empty() && channel.bytes().all(is_allowed),
                "{}: channels: {channel:?} is not a name of letters, digits, hyphens and dots",
                file.display()
            );
        }
        if let Some(icon) = &listing.icon {
            let encoded = encode_icon(&file.with_file_name(icon));
            let failed = || format!("{}: icon: cannot use {}", file.display(), icon.display());
            listing.encoded_icon = Some(encoded.with_context(failed)?);
        }
        let sample = file.with_file_name(SAMPLE);
        if sample.exists() {
            for object in seaworthy_manifest::read_path(&sample)? {
                listing.samples.push(object.tree()?);
            }
        }
        Ok(listing)
    }

    /// There is at least one.
    pub(super) fn channels(&self) -> Vec<&str> {
        if self.channels.is_empty() {
            return vec!["stable"];
        }
        self.channels.iter().map(String::as_str).collect()
    }
}

fn encode_icon(file: &Path) -> Result<Value> {
    let media_type = match file.extension().and_then(|extension| extension.to_str()) {
        Some("svg") => "image/svg+xml",
        Some("png") => "image/png",
        _ => bail!("its name must end in .svg or .png"),
    };
    let data = BASE64_STANDARD.encode(fs::read(file)?);
    Ok(json!([{"base64data": data, "mediatype": media_type}]))
}
