//! Stored objects move to a new version. The proof is that they can be read once the old one is
//! removed.

use std::sync::atomic::{AtomicBool, Ordering};

use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Definition;
use kube::CustomResourceExt;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch};
use seaworthy::webhook::Hooks;
use seaworthy::{Access, Operator, Scope};
use seaworthy_testkit::{ApiFault, Requests};
use serde_json::{Value, from_value, json};

use crate::rig::{Outcome, Rig, run_alone};

const NAME: &str = "migration";
const GROUP: &str = "test.seaworthy.dev";
/// More than a page.
const TAPES: usize = 110;
const FREEZE: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: freeze}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [test.seaworthy.dev], apiVersions: ["*"], operations: [UPDATE], resources: [tapes]}]
  validations: [{expression: "object.metadata.name != 'frozen'", message: it is on hold}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: freeze}
spec: {policyName: freeze, validationActions: [Deny]}
"#;

/// Stands for a release that mends the conversion.
static TAKES_NEGATIVE: AtomicBool = AtomicBool::new(false);

mod v1 {
    #[seaworthy::resource(
        group = "test.seaworthy.dev",
        version = "v1",
        kind = "Tape",
        namespaced
    )]
    pub(super) struct TapeSpec {
        pub(super) feet: i32,
        pub(super) label: Option<String>,
    }
}

#[seaworthy::resource(
    group = "test.seaworthy.dev",
    version = "v2",
    kind = "Tape",
    namespaced
)]
struct TapeSpec {
    inches: u32,
}

#[seaworthy::resource(
    group = "test.seaworthy.dev",
    version = "v2",
    kind = "Confined",
    namespaced
)]
struct ConfinedSpec {}

impl TryFrom<v1::TapeSpec> for TapeSpec {
    type Error = &'static str;

    fn try_from(old: v1::TapeSpec) -> Result<Self, Self::Error> {
        if old.feet < 0 && !TAKES_NEGATIVE.load(Ordering::Relaxed) {
            return Err("its length is negative");
        }
        let inches = old.feet.unsigned_abs() * 12;
        Ok(Self { inches })
    }
}

impl From<TapeSpec> for v1::TapeSpec {
    fn from(new: TapeSpec) -> Self {
        let feet = (new.inches / 12).cast_signed();
        Self { feet, label: None }
    }
}

/// Versions that take any object. The first is stored.
fn versions(names: &[&str]) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = |name: &&str| json!({"name": name, "served": true, "storage": *name == names[0], "schema": schema});
    names.iter().map(version).collect()
}

fn definition_name(kind: &str) -> String {
    format!("{}s.{GROUP}", kind.to_lowercase())
}

fn definition(kind: &str, names: &[&str]) -> Definition {
    from_value(
        json!({"metadata": {"name": definition_name(kind)}, "spec": {
            "group": GROUP,
            "names": {"kind": kind, "plural": format!("{}s", kind.to_lowercase())},
            "scope": "Namespaced",
            "versions": versions(names),
        }}),
    )
    .unwrap()
}

/// It has no controller, whose writes would move the objects too.
fn operator() -> Operator {
    let confined = Access::to::<Confined>()
        .within(Scope::namespace(NAME))
        .get();
    let hooks = Hooks::<Tape>::new().version::<v1::Tape>();
    let idle = seaworthy::Daemon::new("idle", async |_, life| {
        life.ready();
        life.stopping().await;
        Ok(())
    });
    let operator = Operator::new(NAME, "2.0.0").namespace(NAME);
    let mut operator = operator
        .ships(&Tape::crd())
        .hooks(hooks)
        .daemon(idle.uses(confined));
    for kind in ["Flip", "Foreign", "Newer", "Confined"] {
        operator = operator.ships(&definition(kind, &["v2", "v1"]));
    }
    operator.ships(&definition("Single", &["v1"]))
}

fn api(rig: &Rig<'_>, kind: &str, version: &str) -> Api<DynamicObject> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, version, kind));
    Api::namespaced_with(rig.client(), "default", &kind)
}

async fn put(rig: &Rig<'_>, (kind, version): (&str, &str), name: &str, spec: Value) -> Outcome {
    let api_version = format!("{GROUP}/{version}");
    let object =
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec});
    Ok(rig.apply_object(&object).await?)
}

async fn change(rig: &Rig<'_>, kind: &str, patch: Value) -> Outcome {
    let name = definition_name(kind);
    rig.all::<Definition>()
        .patch(&name, &Default::default(), &Patch::Merge(patch))
        .await?;
    Ok(())
}

async fn expect_stored(rig: &Rig<'_>, kind: &str, versions: &[&str]) -> Outcome {
    let holds = |live: &Definition| json!(live)["status"]["storedVersions"] == json!(versions);
    let what = format!("to store {versions:?}");
    rig.wait_for(&rig.all(), &definition_name(kind), &what, holds)
        .await?;
    Ok(())
}

async fn expect_warning(rig: &Rig<'_>, words: &[&str]) -> Outcome {
    let says = |event: &Event| {
        let note = event.note.as_deref().unwrap_or_default();
        words.iter().all(|words| note.contains(words))
    };
    let holds = |events: &[Event]| events.iter().any(says);
    rig.wait_for_list(&rig.all(), "", &format!("to say {words:?}"), holds)
        .await?;
    Ok(())
}

async fn remove_v1(rig: &Rig<'_>, kind: &str) -> Outcome {
    let conversion = json!({"strategy": "None", "webhook": null});
    change(
        rig,
        kind,
        json!({"spec": {"versions": versions(&["v2"]), "conversion": conversion}}),
    )
    .await?;
    // Until the API server has seen that, it would still read an object that has not moved.
    tokio::time::sleep(crate::rig::QUIET).await;
    Ok(())
}

#[test]
fn objects_move_before_the_stored_versions_are_trimmed() {
    run_alone(NAME, async |rig| {
        for kind in ["Tape", "Flip", "Foreign", "Newer", "Confined"] {
            rig.apply_object(&definition(kind, &["v1"])).await?;
            put(rig, (kind, "v1"), "first", json!({"feet": 1})).await?;
        }
        for number in 1..TAPES {
            put(
                rig,
                ("Tape", "v1"),
                &format!("tape-{number}"),
                json!({"feet": 1}),
            )
            .await?;
        }
        put(rig, ("Tape", "v1"), "frozen", json!({"feet": 1})).await?;
        put(rig, ("Tape", "v1"), "negative", json!({"feet": -1})).await?;
        put(rig, ("Tape", "v1"), "unmeasured", json!({"label": "kept"})).await?;
        rig.apply(FREEZE).await?;

        rig.start_operator(operator()).await?;
        let other_owner = json!({"metadata": {"labels": {"app.kubernetes.io/part-of": "other"}}});
        change(rig, "Foreign", other_owner).await?;
        change(
            rig,
            "Newer",
            json!({"spec": {"versions": versions(&["v3", "v2", "v1"])}}),
        )
        .await?;
        rig.start_operator(operator()).await?;
        tokio::try_join!(a_rollback_between_the_sweeps(rig), a_failed_conversion(rig))?;
        failures_and_a_crash(rig).await?;
        the_old_version_is_retired(rig).await?;

        expect_stored(rig, "Foreign", &["v1", "v2"]).await?;
        expect_stored(rig, "Confined", &["v1", "v2"]).await?;
        expect_stored(rig, "Newer", &["v1", "v2", "v3"]).await?;
        for write in rig.operator_writes().await {
            assert!(
                write.group != GROUP || ["tapes", "flips"].contains(&&*write.resource),
                "{write:?}"
            );
        }
        Ok(())
    });
}

async fn a_rollback_between_the_sweeps(rig: &Rig<'_>) -> Outcome {
    let has_swept = async || {
        let mut writes = rig.operator_writes().await.into_iter();
        writes
            .find(|write| write.resource == "flips")
            .ok_or(String::new())
    };
    rig.wait_until("the first sweep", has_swept).await?;
    change(
        rig,
        "Flip",
        json!({"spec": {"versions": versions(&["v1", "v2"])}}),
    )
    .await?;
    tokio::time::sleep(crate::rig::QUIET).await;
    put(rig, ("Flip", "v1"), "first", json!({"feet": 2})).await?;
    change(
        rig,
        "Flip",
        json!({"spec": {"versions": versions(&["v2", "v1"])}}),
    )
    .await?;
    Ok(())
}

async fn a_failed_conversion(rig: &Rig<'_>) -> Outcome {
    expect_warning(rig, &["default/negative", "its length is negative"]).await?;
    TAKES_NEGATIVE.store(true, Ordering::Relaxed);
    Ok(())
}

async fn failures_and_a_crash(rig: &mut Rig<'_>) -> Outcome {
    // Each restart spares the test a backoff.
    rig.start_operator(operator()).await?;
    let frozen = ["2 of the objects", "Tape default/frozen", "it is on hold"];
    expect_warning(rig, &frozen).await?;
    expect_warning(rig, &["Tape default/unmeasured lacks spec.inches"]).await?;
    expect_stored(rig, "Tape", &["v1", "v2"]).await?;

    // Another client's write does not cost it the spec that could not be converted.
    let label = Patch::Merge(json!({"metadata": {"labels": {"seen": "true"}}}));
    api(rig, "Tape", "v2")
        .patch("unmeasured", &Default::default(), &label)
        .await?;
    let unmeasured = api(rig, "Tape", "v1").get("unmeasured").await?;
    assert_eq!(unmeasured.data["spec"], json!({"label": "kept"}));
    api(rig, "Tape", "v1")
        .delete("unmeasured", &Default::default())
        .await?;
    rig.delete(FREEZE).await?;

    let writes = Requests::writes().of("tapes");
    let stall = rig
        .proxy()
        .kit
        .inject(writes.clone().skip(5), ApiFault::Stall);
    rig.start_operator(operator()).await?;
    stall.wait_hit().await?;
    rig.stop().await?;
    drop(stall);
    expect_stored(rig, "Tape", &["v1", "v2"]).await?;
    // `frozen` is among the first, and has yet to move.
    let _conflicts = rig
        .proxy()
        .kit
        .inject(writes.every(2).times(10), ApiFault::Conflict);
    rig.start_operator(operator()).await?;
    expect_stored(rig, "Tape", &["v2"]).await?;
    expect_stored(rig, "Flip", &["v2"]).await
}

async fn the_old_version_is_retired(rig: &mut Rig<'_>) -> Outcome {
    remove_v1(rig, "Flip").await?;
    assert_eq!(
        api(rig, "Flip", "v2").get("first").await?.data["spec"]["feet"],
        2
    );

    let live = rig.all::<Definition>().get(Tape::crd_name()).await?;
    let mut unserved = live.spec.versions;
    for version in &mut unserved {
        version.served = version.storage;
    }
    change(rig, "Tape", json!({"spec": {"versions": unserved}})).await?;
    rig.start_operator(operator()).await?;
    let tapes = api(rig, "Tape", "v2");
    let names_no_v1 = |tapes: &[DynamicObject]| !json!(tapes).to_string().contains("dev/v1");
    rig.wait_for_list(&tapes, "", "to have managers in v2", names_no_v1)
        .await?;
    rig.stop().await?;

    remove_v1(rig, "Tape").await?;
    let all = tapes.list(&Default::default()).await?.items;
    assert_eq!(all.len(), TAPES + 2);
    for tape in all {
        assert_eq!(tape.data["spec"], json!({"inches": 12}));
        assert_eq!(tape.metadata.generation, Some(1));
    }
    put(rig, ("Tape", "v2"), "first", json!({"inches": 24})).await
}

#[test]
fn only_kinds_with_several_versions_get_permissions_and_each_by_its_name() {
    let rules = |operator: Operator| {
        let objects = seaworthy_manifest::read_str("manifests", &operator.manifests().unwrap());
        let objects = objects
            .unwrap()
            .into_iter()
            .map(|object| object.decode::<Value>().unwrap());
        let roles = objects.filter(|object| object["kind"] == "ClusterRole");
        Vec::from_iter(roles.flat_map(|role| role["rules"].as_array().unwrap().clone()))
    };
    let single = Operator::new(NAME, "1.0.0").ships(&definition("Single", &["v1"]));
    assert_eq!(rules(single), [Value::Null; 0]);

    let mut named = Vec::new();
    for rule in rules(operator()) {
        let text = rule.to_string();
        assert!(
            !text.contains("singles") && !text.contains("confineds"),
            "{text}"
        );
        if rule["apiGroups"][0] == "apiextensions.k8s.io" {
            named.push(rule["resourceNames"][0].as_str().unwrap().to_owned());
        }
    }
    let expected = ["Flip", "Foreign", "Newer", "Tape"].map(definition_name);
    assert_eq!(named, [expected.clone(), expected].concat());
}
