//! What the compiler says of the usual mistakes. It runs on the library that this test was built with.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

const EXPECTATION: &str = "//~ ";

/// A diagnostic as the author sees it, and the line that it points at.
struct Said {
    line: usize,
    text: String,
}

#[test]
fn an_error_says_what_to_do() {
    check("errors.rs");
}

/// The compiler looks for unused values only in a file without errors.
#[test]
fn an_unused_value_says_what_to_do() {
    check("warnings.rs");
}

/// Each expectation is met, and nothing is said of a line without one.
fn check(name: &str) {
    let file = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures/mistakes")
        .join(name);
    let said = compile(&file);
    let all: String = said.iter().map(|said| said.text.as_str()).collect();
    let mut marked = Vec::new();
    let mut code = 0;
    for (line, number) in fs::read_to_string(&file).unwrap().lines().zip(1..) {
        let Some(expected) = line.trim_start().strip_prefix(EXPECTATION) else {
            code = number;
            continue;
        };
        marked.push(code);
        // The compiler may quote the expectation itself.
        let has = |said: &Said| said.line == code && said.text.replace(line, "").contains(expected);
        assert!(
            said.iter().any(has),
            "{name}:{code} lacks {expected:?}:\n{all}"
        );
    }
    assert!(!marked.is_empty());
    for said in &said {
        let is_near = |line: &usize| line.abs_diff(said.line) <= 2;
        assert!(marked.iter().any(is_near), "unexpected: {}", said.text);
    }
}

fn compile(file: &Path) -> Vec<Said> {
    let test = std::env::current_exe().unwrap();
    let libraries = test.parent().unwrap();
    let rustc = Path::new(env!("CARGO")).with_file_name("rustc");
    let scratch = tempfile::tempdir().unwrap();
    let output = Command::new(if rustc.exists() {
        rustc
    } else {
        "rustc".into()
    })
    .args(["--edition=2024", "--crate-type=lib", "--emit=metadata"])
    .args(["--error-format=json", "--diagnostic-width=500"])
    .arg(format!("-Ldependency={}", libraries.display()))
    .arg(format!(
        "--extern=seaworthy={}",
        library(libraries).display()
    ))
    .current_dir(checkout())
    .arg("--out-dir")
    .args([scratch.path(), file])
    .output()
    .unwrap();
    let said = |line: &str| {
        let diagnostic: Value = serde_json::from_str(line).unwrap();
        let spans = diagnostic["spans"].as_array()?;
        let primary = spans.iter().find(|span| span["is_primary"] == true)?;
        Some(Said {
            line: primary["line_start"].as_u64()? as usize,
            text: diagnostic["rendered"].as_str()?.to_owned(),
        })
    };
    String::from_utf8(output.stderr)
        .unwrap()
        .lines()
        .filter_map(said)
        .collect()
}

/// The library names its source files from here, and the compiler quotes them.
fn checkout() -> &'static Path {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.ancestors().nth(2).unwrap()
}

/// The latest build from this source. Checkouts can share a build folder.
fn library(libraries: &Path) -> PathBuf {
    let is_build = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.starts_with("libseaworthy-") && name.ends_with(".rlib")
    };
    let entries = fs::read_dir(libraries).unwrap();
    let mut builds: Vec<PathBuf> = entries
        .map(|entry| entry.unwrap().path())
        .filter(is_build)
        .collect();
    builds.sort_by_key(|path| path.metadata().unwrap().modified().unwrap());
    let is_of_checkout = |path: &PathBuf| {
        let metadata = fs::read(path.with_extension("rmeta")).unwrap_or_default();
        String::from_utf8_lossy(&metadata).contains(&*checkout().to_string_lossy())
    };
    builds
        .into_iter()
        .rfind(is_of_checkout)
        .expect("no build of the library")
}
