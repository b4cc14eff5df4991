//! `codegen` and a change of schema, in a project whose operators are scripts.

use std::{fs, path::PathBuf, process::Command};

use serde_json::{Value, json};

use crate::project::{Project, output};

pub(crate) const OPERATORS: [&str; 3] = [
    "seaworthy-labeler",
    "seaworthy-override",
    "seaworthy-provisioner",
];

/// Has the last operator define Disk with these fields, and the others nothing.
fn define(project: &Project, fields: Value) {
    let spec = json!({"type": "object", "properties": fields});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "disks.example.com"},
        "spec": {"names": {"kind": "Disk"}, "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]},
    });
    project.replace(OPERATORS[2], &format!("#!/bin/sh\necho '{definition}'"));
}

/// A project for `codegen`, and its folder, which is also that of each package.
pub(crate) fn project() -> (Project, PathBuf) {
    let project = Project::new();
    project.restore(OPERATORS[0]);
    let root = project.cluster().with_file_name("");
    let package = |name| {
        let targets = json!([{"name": name, "kind": ["bin"]}]);
        json!({"name": name, "version": "1.0.0", "manifest_path": root.join("Cargo.toml"), "targets": targets})
    };
    let metadata = json!({"workspace_root": root, "target_directory": root, "packages": OPERATORS.map(package)});
    let built = OPERATORS
        .map(|name| json!({"target": {"name": name}, "executable": root.join(name)}).to_string());
    let built = built.join("' '");
    let cargo = format!(
        "#!/bin/sh\n[ $1 = metadata ] && echo '{metadata}' && exit\nfor line in '{built}'; do echo $line; done"
    );
    project.replace("cargo", &cargo);
    (project, root)
}

#[test]
fn a_change_that_would_strand_objects_is_refused_until_it_is_named() {
    let (project, root) = project();
    let codegen = |args: &[&str]| output(project.xtask().arg("codegen").args(args));
    let git = |args: &str| {
        let mut git = Command::new("git");
        git.env_clear().current_dir(&root).args([
            "-c",
            "user.name=a",
            "-c",
            "user.email=a@example.com",
        ]);
        output(git.args(args.split(' '))).unwrap();
    };

    let text = json!({"type": "string"});
    define(&project, json!({"size": text}));
    codegen(&[]).unwrap();
    define(&project, json!({"size": text, "zone": text}));
    assert!(codegen(&["--check"]).unwrap_err().contains("run `codegen`"));
    codegen(&[]).unwrap();
    git("init");
    git("add deploy");
    git("commit -m first");

    let file = root.join("deploy/manifests/seaworthy-provisioner/crds.yaml");
    let checked_in = fs::read_to_string(&file).unwrap();
    fs::write(
        &file,
        format!("\u{feff}{}", checked_in.replace('\n', "\r\n")),
    )
    .unwrap();
    define(&project, json!({"size": {"type": "integer"}}));
    let retyped = "Disk/v1/spec.size: its type changes from string to integer";
    let removed = "Disk/v1/spec.zone: it is removed";
    for args in [&["--check"][..], &[]] {
        let error = codegen(args).unwrap_err();
        assert!(
            error.contains(retyped) && error.contains(removed),
            "{error}"
        );
    }
    fs::write(&file, "<<<<<<< HEAD\n: [").unwrap();
    assert!(codegen(&[]).unwrap_err().contains("crds.yaml"));
    // Nor does it help to delete the files.
    fs::remove_dir_all(root.join("deploy")).unwrap();
    let error = codegen(&["--accept", "Disk/v1/spec.size"]).unwrap_err();
    assert!(
        !error.contains(retyped) && error.contains(removed),
        "{error}"
    );
    assert!(!root.join("deploy").exists());

    codegen(&[
        "--accept",
        "Disk/v1/spec.size",
        "--accept",
        "Disk/v1/spec.zone",
    ])
    .unwrap();
    codegen(&["--check"]).unwrap();
}
