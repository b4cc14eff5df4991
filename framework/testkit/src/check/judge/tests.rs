//! Which differences count, and which leftovers.

use serde_json::{Value, json};

use super::{Check, Generated, Judge, Snapshot, Stored, status};

fn snapshot(trial: &str, status: Value, children: &[(&str, Value)]) -> Snapshot {
    let child = |(resource, object): &(&str, Value)| {
        let mut object = object.clone();
        if object["metadata"]["namespace"].is_null() {
            object["metadata"]["namespace"] = trial.into();
        }
        Stored {
            api_version: "v1".into(),
            resource: (*resource).into(),
            object: serde_json::from_value(object).unwrap(),
            is_child: true,
        }
    };
    let metadata = json!({"name": "shop", "uid": "u-1", "generation": 2});
    let resource = json!({"metadata": metadata, "spec": {"image": "db:1"}, "status": status});
    Snapshot {
        trial: trial.into(),
        resource: Some(serde_json::from_value(resource).unwrap()),
        objects: children.iter().map(child).collect(),
    }
}

fn judge(check: &Check, generated: Generated) -> Judge<'_> {
    let mut judge = Judge {
        check,
        generated,
        words: Default::default(),
        namespace: "t-3".into(),
        has_history: true,
    };
    judge.remember(&json!({"podAnnotations": {"team": "red"}}));
    judge
}

#[test]
fn generated_names_and_values_are_learned_and_their_copies_must_agree() {
    let state = |trial: &str, suffix: &str, token: &str, copy: &str| {
        let name = format!("shop-{suffix}");
        let children = [
            (
                "configmaps",
                json!({"metadata": {"name": name}, "data": {"token": token, trial: "member"}}),
            ),
            (
                "configmaps",
                json!({"metadata": {"name": "shop-main"}, "data": {"uses": name, "token": copy}}),
            ),
        ];
        snapshot(trial, Value::Null, &children)
    };
    let first = state("t-1", "x7k2p", "aaaaaaaa", "aaaaaaaa");
    let mut generated = Generated::default();
    generated.learn(&first, &state("t-2", "q9zzb", "bbbbbbbb", "bbbbbbbb"));
    let check = Check::new("", "");
    let judge = judge(&check, generated);
    assert_eq!(
        judge.differences(&first, &state("t-3", "m3n4o", "cccccccc", "cccccccc")),
        [""; 0]
    );
    let torn = judge.differences(&first, &state("t-3", "m3n4o", "cccccccc", "dddddddd"));
    assert!(torn[0].contains("data/token differs from"), "{torn:?}");
}

#[test]
fn traces_of_history_do_not_count_but_what_came_from_a_spec_does() {
    let check = Check::new("", "");
    let judge = judge(&check, Generated::default());
    let state = |trial, annotations: Value| {
        let template = json!({"metadata": {"annotations": annotations}, "spec": {"hostname": "a"}});
        let workload = json!({"metadata": {"name": "shop"}, "spec": {"template": template}});
        snapshot(trial, Value::Null, &[("deployments", workload)])
    };
    for (expected, found, counts) in [
        (json!(null), json!({"restartedAt": "yesterday"}), false),
        (json!({"revision": "1"}), json!({"revision": "4"}), false),
        (json!(null), json!({"team": "red"}), true),
        (json!({"checksum": "abc"}), json!({"checksum": "def"}), true),
    ] {
        let differences = judge.differences(&state("t-1", expected), &state("t-3", found.clone()));
        assert_eq!(!differences.is_empty(), counts, "{found}: {differences:?}");
    }
}

#[test]
fn of_a_status_only_health_replicas_and_copies_of_the_spec_count() {
    let ready =
        |status| json!({"conditions": [{"type": "Ready", "status": status, "reason": status}]});
    for (expected, found, counts) in [
        (
            json!({"primary": "shop-0", "restarts": 0}),
            json!({"primary": "shop-2", "restarts": 3}),
            false,
        ),
        (
            json!({"phase": "Created"}),
            json!({"phase": "Updated"}),
            false,
        ),
        (
            json!({"previousImage": "db:1"}),
            json!({"previousImage": "db:2"}),
            false,
        ),
        (
            json!({"phase": "Running"}),
            json!({"phase": "Scaling"}),
            true,
        ),
        (json!({"image": "db:1"}), json!({"image": "db:2"}), true),
        (
            json!({"readyReplicas": 3}),
            json!({"readyReplicas": 2}),
            true,
        ),
        (
            json!({"observedGeneration": 2}),
            json!({"observedGeneration": 1}),
            true,
        ),
        (ready("True"), ready("False"), true),
        (ready("True"), json!("broken"), true),
    ] {
        let differences = status::differences(
            &snapshot("t-1", expected, &[]),
            &snapshot("t-3", found.clone(), &[]),
        );
        assert_eq!(!differences.is_empty(), counts, "{found}: {differences:?}");
    }
}

#[test]
fn a_refusal_is_told_from_work_that_never_ends() {
    let usual = snapshot("t-1", json!({"phase": "Running"}), &[]);
    let condition = |kind, status, reason| json!({"conditions": [{"type": kind, "status": status, "reason": reason}]});
    for (said, refuses) in [
        (condition("Ready", "False", "CannotShrink"), true),
        (condition("StorageMatches", "False", "SizeIsFixed"), true),
        (
            json!({"phase": "Running", "message": "the field is immutable"}),
            true,
        ),
        (condition("Ready", "False", "Progressing"), false),
        (json!({"phase": "Scaling"}), false),
        (json!({"phase": "Running"}), false),
    ] {
        let news = status::news(&snapshot("t-3", said.clone(), &[]), &[&usual]);
        assert_eq!(status::is_refusal(&news), refuses, "{said}");
    }
}

#[test]
fn claims_marked_children_and_shared_objects_may_stay() {
    let check = Check::new("", "").retains("configmaps/audit");
    let judge = judge(&check, Generated::default());
    for (resource, metadata, may_stay) in [
        ("persistentvolumeclaims", json!({"name": "data"}), true),
        ("configmaps", json!({"name": "audit"}), true),
        (
            "configmaps",
            json!({"name": "a", "annotations": {"helm.sh/resource-policy": "keep"}}),
            true,
        ),
        (
            "configmaps",
            json!({"name": "index", "namespace": "system"}),
            true,
        ),
        (
            "configmaps",
            json!({"name": "t-3.shop", "namespace": "system"}),
            false,
        ),
        ("secrets", json!({"name": "settings"}), false),
    ] {
        let last = snapshot(
            "t-3",
            Value::Null,
            &[(resource, json!({"metadata": metadata}))],
        );
        let found = Snapshot {
            resource: None,
            ..last.clone()
        };
        assert_eq!(
            judge.leftovers(&last, &found).0.is_empty(),
            may_stay,
            "{metadata}"
        );
    }
}
