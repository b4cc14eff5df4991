//! The command, in a folder of its own.

use std::{fs, path::Path, process::Command};

use crate::variant::Variant;

/// The exit code, and both outputs.
fn run(dir: &Path, args: &str) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_seaworthy-check"));
    command
        .args(args.split(' '))
        .current_dir(dir)
        .env_remove("SEAWORTHY_SEEDS");
    let output = command.output().unwrap();
    let text = [output.stdout, output.stderr].concat();
    (output.status.code(), String::from_utf8(text).unwrap())
}

fn folder() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let variant = Variant::ForgetsAnOwner;
    // As an editor on Windows saves it, and without the Deployment.
    let manifests = variant.manifests().replace('\n', "\r\n");
    let (rbac, _) = manifests.rsplit_once("---").unwrap();
    fs::write(dir.path().join("install.yaml"), format!("\u{feff}{rbac}")).unwrap();
    fs::write(dir.path().join("it's.json"), variant.sample()).unwrap();
    // A shell writes it, since a file that this process had open could not be run.
    let script = r#"printf '#!/bin/sh\nSTORE_KIND=%s exec "%s" "$@"\n' "$1" "$2" > operator; chmod +x operator"#;
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", script, "sh", &variant.name()])
        .arg(std::env::current_exe().unwrap());
    assert!(shell.current_dir(&dir).status().unwrap().success());
    dir
}

#[test]
fn a_script_that_leaks_a_child_fails_with_the_command_that_repeats_it() {
    let args = "operator -f install.yaml --sample it's.json --patience 10 -- --exact operator::run --ignored";
    let (code, text) = run(folder().path(), args);
    assert_eq!(code, Some(1), "{text}");
    for part in [
        "cleanup: the operator does not clean up",
        "  2. delete the resource\n\n",
        "/shop is left behind",
        "To repeat it: SEAWORTHY_SEEDS=0 ",
        r"operator -f install.yaml --sample 'it'\''s.json' --patience 10 -- --exact",
    ] {
        assert!(text.contains(part), "{part} is not in:\n{text}");
    }
}

#[test]
fn bad_input_is_named_before_a_cluster_starts() {
    let dir = folder();
    fs::write(
        dir.path().join("other.yaml"),
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}",
    )
    .unwrap();
    fs::write(dir.path().join("empty.yaml"), "").unwrap();
    for (args, cause) in [
        (
            "missing -f install.yaml --sample it's.json",
            "cannot open missing",
        ),
        (
            "operator -f install.yaml --sample missing.yaml",
            "missing.yaml",
        ),
        ("operator -f empty.yaml --sample it's.json", "empty.yaml"),
        (
            "operator -f install.yaml --sample other.yaml",
            "no resource of a kind that the manifests define",
        ),
        (
            "operator --sample it's.json --seeds 5..5",
            "is no list of seeds",
        ),
        (
            "operator --sample it's.json --skip crashes",
            "is none of settles",
        ),
        (
            "operator --sample it's.json --ignore data.key",
            "use a JSON pointer",
        ),
    ] {
        let (code, text) = run(dir.path(), args);
        assert!(
            code == Some(2) && text.contains(cause),
            "{args}: {code:?} {text}"
        );
    }
}
