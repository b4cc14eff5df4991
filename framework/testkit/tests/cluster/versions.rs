//! `SEAWORTHY_K8S_VERSION` with a version that has to be compiled. The script `go` stands in for Go,
//! which would take a quarter of an hour.

use std::{env, fs, path::Path};

use tokio::process::Command;

/// What a process that wants `version` prints.
async fn fetch(cache: &Path, version: &str, settings: &[(&str, &str)]) -> String {
    let scripts = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster");
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", "versions::print", "--ignored", "--nocapture"])
        .env_clear()
        .env("PRINT_BINARIES", "1")
        .env("PATH", format!("{scripts}:{}", env::var("PATH").unwrap()))
        .env("XDG_CACHE_HOME", cache)
        .env("SEAWORTHY_K8S_VERSION", version)
        .envs(settings.iter().copied())
        .output()
        .await
        .unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[tokio::test]
#[ignore = "a program for other tests to run"]
async fn print() {
    if env::var_os("PRINT_BINARIES").is_some() {
        match seaworthy_testkit::fetch_binaries().await {
            Ok(dir) => println!("found in {}", dir.display()),
            Err(error) => println!("failed: {error}"),
        }
    }
}

#[tokio::test]
async fn a_newer_version_is_compiled_once() {
    let cache = tempfile::tempdir().unwrap();
    let cache = cache.path();
    let (first, second) = tokio::join!(fetch(cache, "1.37", &[]), fetch(cache, "v1.37.3", &[]));
    let without_go = fetch(cache, "1.37", &[("PATH", "/nowhere")]).await;

    let dir = cache.join("seaworthy/kubernetes-1.37.3-go");
    for output in [&first, &second, &without_go] {
        let found = format!("found in {}", dir.display());
        assert!(output.contains(&found), "{output}");
    }
    assert!((first + &second).contains("Kubernetes 1.37.3: compiling"));
    let calls = fs::read_to_string(cache.join("calls")).unwrap();
    assert_eq!(calls.matches("build").count(), 1, "{calls}");
    let built = fs::read_to_string(dir.join("kubectl")).unwrap();
    for line in [
        "require k8s.io/kubernetes v1.37.3",
        "replace k8s.io/api => k8s.io/api v0.37.3",
        "version.gitVersion=v1.37.3",
        "version.gitMinor=37",
    ] {
        assert!(built.contains(line), "{built}");
    }
}

#[tokio::test]
async fn a_version_that_cannot_be_had_says_why_and_leaves_no_programs() {
    let cache = tempfile::tempdir().unwrap();
    let cache = cache.path();
    for (version, setting, expected) in [
        ("1.36", ("PATH", "/nowhere"), "install Go, or set"),
        (
            "1.36.2",
            ("GO_VERSION", "go1.9.4"),
            "Kubernetes 1.36.2 needs Go 1.26.0 or newer, and the `go` on PATH is 1.9.4",
        ),
        ("1.35", ("GO_ERROR", "no space left"), "    no space left"),
        (
            "1.36.99",
            ("UNUSED", ""),
            "Go cannot find a release of Kubernetes 1.36.99",
        ),
        ("1.33", ("UNUSED", ""), "1.31, 1.34, 1.35, 1.36, 1.37, or"),
        ("1.37.3 -x", ("UNUSED", ""), r#"VERSION is "1.37.3 -x""#),
    ] {
        let output = fetch(cache, version, &[setting]).await;
        assert!(output.contains("failed: "), "{output}");
        assert!(output.contains(expected), "{output}");
    }
    let mut left = fs::read_dir(cache.join("seaworthy")).unwrap().flatten();
    assert!(left.all(|entry| entry.path().is_file()));
    assert!(fetch(cache, "1.35", &[]).await.contains("found in"));
}
