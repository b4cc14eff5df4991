//! The values and sequences that a schema gives.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    edit::{Edit, merge_patch},
    fields::fields,
    generate::Generator,
    sequence::Action,
    values::other_than,
};

#[test]
fn values_keep_to_the_schema_and_stay_near_the_sample() {
    let text = json!({"type": "string"});
    let integer = json!({"type": "integer"});
    let null = Value::Null;
    for (name, schema, current, expected) in [
        ("replicas", &integer, json!(2), json!([3, 1, 0])),
        ("replicas", &integer, json!(40), json!([39, 0])),
        (
            "replicas",
            &json!({"type": "integer", "minimum": 1_000_000}),
            null.clone(),
            json!([]),
        ),
        (
            "replicas",
            &json!({"type": "integer", "minimum": 1, "maximum": 3}),
            json!(3),
            json!([2]),
        ),
        (
            "block",
            &json!({"type": "integer", "multipleOf": 4, "minimum": 5}),
            null.clone(),
            json!([20, 12, 8]),
        ),
        (
            "ratio",
            &json!({"type": "number", "minimum": 0, "maximum": 1, "exclusiveMaximum": true}),
            json!(0.5),
            json!([0, 0.25]),
        ),
        (
            "lifetimeseconds",
            &json!({"type": "integer", "minimum": 30}),
            null.clone(),
            json!([3000]),
        ),
        (
            "mode",
            &json!({"type": "string", "enum": ["a", "b", null]}),
            json!("a"),
            json!(["b"]),
        ),
        (
            "debug",
            &json!({"type": "boolean"}),
            null.clone(),
            json!([true]),
        ),
        ("storage", &text, json!("1Gi"), json!(["2Gi", "512Mi"])),
        (
            "image",
            &text,
            json!("registry:5000/db"),
            json!(["registry:5000/db:2", "registry:5000/db:3"]),
        ),
        (
            "image",
            &text,
            json!("db:16.4-alpine@sha256:00"),
            json!(["db:16.5-alpine", "db:16.6-alpine"]),
        ),
        ("version", &text, json!("1.9"), json!(["1.10", "1.11"])),
        (
            "note",
            &json!({"type": "string", "maxLength": 5}),
            json!("hello"),
            json!(["check"]),
        ),
        (
            "since",
            &json!({"type": "string", "format": "date"}),
            json!("2030-01-01"),
            json!(["2031-01-01"]),
        ),
        (
            "tags",
            &json!({"type": "array", "items": text, "maxItems": 1}),
            json!(["a"]),
            json!([[]]),
        ),
        (
            "env",
            &json!({"type": "array"}),
            json!([{"name": "A"}]),
            json!([[{"name": "A"}, {"name": "A-check"}], []]),
        ),
    ] {
        assert_eq!(
            json!(other_than(name, schema, &current)),
            expected,
            "{name} from {current}"
        );
    }
}

#[test]
fn no_value_points_the_operator_at_another_host() {
    for (name, current, expected) in [
        ("backend", "127.0.0.1:9000", json!([])),
        ("peer", "::1", json!([])),
        (
            "upstream",
            "db.example.com:5432",
            json!(["check.invalid:5432"]),
        ),
        ("target", "s3.example.com", json!(["check.invalid"])),
        (
            "sink",
            "http://localhost:8080",
            json!(["https://check.invalid"]),
        ),
        ("dbhost", "db1", json!(["check.invalid"])),
    ] {
        assert_eq!(
            json!(other_than(
                name,
                &json!({"type": "string"}),
                &json!(current)
            )),
            expected,
            "{current}"
        );
    }
}

#[test]
fn a_text_is_made_from_its_pattern_if_no_usual_one_matches() {
    for pattern in [r"^[A-Z]{2}-\d{3,}$", "^(on|off)$", r"^v\d+(\.\d+){2}$"] {
        let values = other_than(
            "code",
            &json!({"type": "string", "pattern": pattern}),
            &Value::Null,
        );
        let regex = regex::Regex::new(pattern).unwrap();
        assert!(values.len() > 1, "{pattern}");
        assert!(
            values
                .iter()
                .all(|value| regex.is_match(value.as_str().unwrap())),
            "{values:?}"
        );
    }
    let long = other_than(
        "key",
        &json!({"type": "string", "minLength": 32}),
        &Value::Null,
    );
    assert!(long[0].as_str().unwrap().len() >= 32);
}

fn schema() -> Value {
    let backup = json!({"bucket": {"type": "string"}, "keep": {"type": "integer", "default": 7}});
    json!({"type": "object", "required": ["image"], "properties": {
        "image": {"type": "string"},
        "replicas": {"type": "integer"},
        "backup": {"type": "object", "required": ["bucket"], "properties": backup},
    }})
}

#[test]
fn a_required_field_is_never_removed_and_comes_with_its_object() {
    let spec = json!({"image": "db:1", "replicas": 1});
    let fields = fields(&schema(), &spec);
    let field = |path: &str| {
        fields
            .iter()
            .find(|field| field.path.join(".") == path)
            .unwrap()
    };
    assert!(!field("image").values.contains(&Value::Null));
    assert!(field("replicas").values.contains(&Value::Null));
    let edit = field("backup.keep").edit(&schema(), &spec, field("backup.keep").values[0].clone());
    assert_eq!(
        edit.to_string(),
        r#"set spec.backup to {"bucket":"check","keep":8}"#
    );
    assert_eq!(
        edit.undoing(&spec).applied_to(&edit.applied_to(&spec)),
        spec
    );
}

#[test]
fn the_default_seeds_change_each_field_and_each_seed_comes_back_to_the_sample() {
    let spec = json!({"image": "db:1", "replicas": 1});
    let generator = Generator::new(&schema(), &spec, &BTreeSet::from(["db:1".into()]));
    assert_eq!(
        generator.untried(&generator.default_seeds().collect()),
        [""; 0]
    );
    assert_eq!(generator.untried(&BTreeSet::from([1])), ["backup.keep"]);
    for seed in (1..50).chain([u64::MAX]) {
        let sequences = generator.sequences(seed);
        assert_eq!(sequences, generator.sequences(seed));
        let end = sequences[0]
            .steps
            .iter()
            .fold(spec.clone(), |spec, step| match &step.action {
                Action::Change(edit) => edit.applied_to(&spec),
                _ => spec,
            });
        assert_eq!(end, spec, "seed {seed}");
    }
}

#[test]
fn a_patch_has_only_what_changed() {
    let old = json!({"a": {"b": 1, "c": 2}, "list": [1, 2]});
    let edit = |path: &[&str], value| Edit {
        path: path.iter().map(ToString::to_string).collect(),
        value,
    };
    let new =
        edit(&["list", "0"], json!(3)).applied_to(&edit(&["a", "b"], Value::Null).applied_to(&old));
    assert_eq!(
        merge_patch(&old, &new),
        json!({"a": {"b": null}, "list": [3, 2]})
    );
}
