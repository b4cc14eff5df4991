//! `cargo xtask new`: a standalone operator project, made from `examples/starter`.

use std::fs;
use std::path::PathBuf;

use anstream::println;
use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use crate::cargo;

const FILES: [(&str, &str); 6] = [
    (
        ".cargo/config.toml",
        "[alias]\nxtask = \"run --example xtask --\"\n",
    ),
    ("examples/xtask.rs", include_str!("xtask.rs.in")),
    (
        "README.md",
        include_str!("../../../examples/starter/README.md"),
    ),
    (
        "sample.yaml",
        include_str!("../../../examples/starter/sample.yaml"),
    ),
    (
        "src/main.rs",
        include_str!("../../../examples/starter/src/main.rs"),
    ),
    (
        "tests/operator.rs",
        include_str!("../../../examples/starter/tests/operator.rs"),
    ),
];
/// The names that the project's code already has a use for.
const TAKEN_KINDS: &str = "Box Clone ConfigMap Context Controller Debug Default Deployment Err ExitCode Gate Given \
    List None Ok Operator Option Policy Reconciler Result Scope Self Service Some Stop String Vec";
/// Cargo keeps folders of these names where it puts the binary.
const TAKEN_NAMES: &str = "build deps examples incremental";
/// The name starts those of a namespace, a Service and a finalizer, which have 63 characters.
const MAX_NAME: usize = 40;

#[derive(Args)]
pub(crate) struct Options {
    /// The name of the package, the binary and the operator, such as cache-operator
    name: String,
    /// The project's folder, which must be new or empty [default: ./NAME]
    #[arg(long, value_name = "DIR")]
    path: Option<PathBuf>,
    /// The kind of its resource [default: NAME in CamelCase, without "-operator"]
    #[arg(long)]
    kind: Option<String>,
    /// The API group of its resource: a domain of yours
    #[arg(long, default_value = "example.com")]
    group: String,
    /// Depend on Seaworthy's git repository at this address, and not on this checkout
    #[arg(long, value_name = "URL")]
    git: Option<String>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let Options { name, group, .. } = options;
    let kind = options.kind.clone().unwrap_or_else(|| kind_of(name));
    check(name, &kind, group)?;
    let dir = options.path.clone().unwrap_or_else(|| name.into());
    let mut entries = fs::read_dir(&dir).into_iter().flatten().flatten();
    if entries.any(|entry| entry.file_name() != ".git") {
        bail!(
            "{} is not empty. Name a new folder, as in --path {}",
            dir.display(),
            dir.join(name).display()
        );
    }

    let lock = cargo::root().join("Cargo.lock");
    // The versions that Seaworthy is tested with. Cargo drops the entries that the project does not
    // need.
    let lock =
        fs::read_to_string(&lock).with_context(|| format!("cannot read {}", lock.display()))?;
    let own = [
        ("Cargo.toml", manifest(options)?),
        ("Cargo.lock", lock),
        (".gitignore", "/target\n".into()),
    ];
    let words = [
        ("Starter", kind.as_str()),
        ("starter", name),
        ("examples.seaworthy.dev", group),
    ];
    let copied = FILES.map(|(file, text)| (file, replace(text, &words)));
    for (file, text) in own.into_iter().chain(copied) {
        let path = dir.join(file);
        fs::create_dir_all(path.parent().unwrap_or(&dir))
            .and_then(|()| fs::write(&path, text))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    // The new names change the lengths of lines. Without rustfmt the project is just as good.
    let _ = cargo::command(&["fmt"]).current_dir(&dir).output();

    println!(
        "Made {name} in {}, with the kind {kind} in the group {group}.",
        dir.display()
    );
    println!("Run `cargo test` there. Its README and docs/tutorial.md say how to go on.");
    Ok(())
}

fn kind_of(name: &str) -> String {
    let words = name.strip_suffix("-operator").unwrap_or(name).split('-');
    words
        .filter_map(|word| word.split_at_checked(1))
        .map(|(first, rest)| first.to_uppercase() + rest)
        .collect()
}

fn check(name: &str, kind: &str, group: &str) -> Result<()> {
    ensure!(
        is_dns_label(name)
            && name.len() <= MAX_NAME
            && name.starts_with(|first: char| first.is_ascii_lowercase()),
        "the name {name:?} will not do: use up to {MAX_NAME} lower-case letters, digits and hyphens, with a letter \
         first and no hyphen last"
    );
    ensure!(
        !TAKEN_NAMES.split(' ').any(|taken| taken == name)
            && !["seaworthy", "seaworthy-ship", "seaworthy-testkit", "xtask"].contains(&name),
        "the name {name:?} is taken: try {name}-operator"
    );
    ensure!(
        kind.starts_with(|first: char| first.is_ascii_uppercase())
            && kind
                .chars()
                .all(|character| character.is_ascii_alphanumeric())
            && kind.len() <= MAX_NAME,
        "--kind {kind:?} will not do: use up to {MAX_NAME} letters and digits, with a capital first"
    );
    ensure!(
        !TAKEN_KINDS.split_whitespace().any(|taken| taken == kind),
        "the kind {kind} would hide a type that the project uses: choose another with --kind"
    );
    ensure!(
        group.contains('.') && group.len() <= 200 && group.split('.').all(is_dns_label),
        "--group {group:?} will not do: use a domain name in lower case, such as apps.example.com"
    );
    ensure!(
        !["k8s.io", "kubernetes.io"]
            .iter()
            .any(|reserved| format!(".{group}").ends_with(&format!(".{reserved}"))),
        "--group {group:?} is reserved for Kubernetes"
    );
    Ok(())
}

fn is_dns_label(word: &str) -> bool {
    (1..=63).contains(&word.len())
        && word.chars().all(|character| {
            character.is_ascii_lowercase() || character.is_ascii_digit() || character == '-'
        })
        && word.trim_matches('-') == word
}

fn manifest(options: &Options) -> Result<String> {
    // A JSON string is also a TOML string.
    let source = |folder: &str| -> Result<String> {
        Ok(match &options.git {
            Some(url) => format!("{{ git = {} }}", serde_json::to_string(url)?),
            None => {
                let path = serde_json::to_string(&cargo::root().join(folder))?;
                format!("{{ path = {path} }}")
            }
        })
    };
    Ok(format!(
        include_str!("Cargo.toml.in"),
        name = options.name,
        seaworthy = source("framework/seaworthy")?,
        ship = source("framework/ship")?,
        testkit = source("framework/testkit")?,
    ))
}

/// Replaces all the words in one go, so that a replacement may itself hold one of them.
fn replace(text: &str, words: &[(&str, &str)]) -> String {
    match words {
        [] => text.to_owned(),
        [(old, new), rest @ ..] => text
            .split(old)
            .map(|part| replace(part, rest))
            .collect::<Vec<_>>()
            .join(new),
    }
}
