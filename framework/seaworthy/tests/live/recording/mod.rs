//! The unit test of a pass. Only `agreement` needs a cluster.

mod agreement;
mod refusals;

use std::time::Duration;

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use seaworthy::Access;
use seaworthy::prelude::*;
use seaworthy::testing::{Given, Pods, Recorded};
use serde_json::{Value, json};

use crate::rig::{
    ApplyOptions, Gadget, GateOptions, RestartOptions, Script, Scripts, Step, config_map,
    deployment, script_object, stateful_set,
};

fn given_to(controller: Controller, steps: &[Step]) -> Given {
    let script = script_object(json!({"name": "a"}), steps);
    Given::new(Operator::new("scripts", "1.0.0").controller(controller)).yaml(&script.to_string())
}

fn controller() -> Controller {
    Scripts::default().controller("default")
}

fn given(steps: &[Step]) -> Given {
    given_to(controller(), steps)
}

fn run(given: Given) -> Recorded {
    given.reconcile::<Script>("a").unwrap()
}

fn reason(pass: &Recorded) -> String {
    pass.condition("Ready").unwrap().reason
}

fn with(child: Value, change: impl FnOnce(&mut ApplyOptions)) -> Step {
    let mut options = ApplyOptions::default();
    change(&mut options);
    Step::With(child, options)
}

fn on_delete(image: &str) -> Value {
    let mut set = stateful_set(image, 3);
    set["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
    set
}

#[test]
fn a_pass_creates_then_rests_then_repairs_and_prunes() -> Result {
    let steps = [
        config_map("one", "1"),
        config_map("two", "2"),
        Step::Say("hi".into()),
    ];
    let first = run(given(&steps));
    let created = [
        "create ConfigMap default/one",
        "create ConfigMap default/two",
    ];
    assert_eq!(first.writes(), created);
    assert!(first.is("Ready") && first.stop().is_none(), "{first}");
    assert_eq!(json!(first.object::<Script>("a")?)["status"]["seen"], "hi");

    let second = run(given(&steps).after(&first));
    assert_eq!(second.writes(), [""; 0]);
    assert_eq!(second.children(), first.children());

    let mut drifted = first.applied::<ConfigMap>("one")?;
    drifted.data = Some([("value".into(), "0".into())].into());
    let third = run(given(&steps[..1]).after(&first).object(&drifted));
    let writes = [
        "update ConfigMap default/one",
        "delete ConfigMap default/two",
    ];
    assert_eq!(third.writes(), writes);
    assert_eq!(
        third.applied::<ConfigMap>("one")?.data.unwrap()["value"],
        "1"
    );
    assert!(third.events()[0].starts_with("Normal ChildDeleted: Deleted ConfigMap default/two"));
    assert_eq!(
        third.condition("Ready").unwrap().observed_generation,
        Some(2)
    );
    let missing = third.applied::<ConfigMap>("two").unwrap_err().to_string();
    assert!(
        missing.contains("write: delete ConfigMap default/two"),
        "{missing}"
    );
    Ok(())
}

#[test]
fn a_stop_prunes_nothing_and_anothers_object_is_left_alone() -> Result {
    let old: ConfigMap = from_json(json!({"metadata": {"name": "old"}}))?;
    assert_eq!(
        run(given(&[]).child(&old)).deleted(),
        ["ConfigMap default/old"]
    );

    let failed = run(given(&[Step::Fail]).child(&old));
    assert_eq!((failed.writes().len(), failed.requeue()), (0, None));
    assert_eq!(failed.events(), ["Warning ReconcileFailed: failure 1"]);

    let blocked = run(given(&[config_map("old", "1")]).object(&old));
    assert_eq!((blocked.writes().len(), &*reason(&blocked)), (0, "NotOurs"));
    assert_eq!(blocked.requeue(), Some(Duration::from_secs(10)));
    let adopted = run(given(&[Step::Adopt(json!(old))]).object(&old));
    assert_eq!(adopted.writes(), ["update ConfigMap default/old"]);
    Ok(())
}

#[test]
fn a_secret_is_made_once_retained_and_read() -> Result {
    let secret = |value| {
        let data = json!({"value": value});
        json!({"kind": "Secret", "metadata": {"name": "password"}, "stringData": data})
    };
    let once = |value| {
        [with(secret(value), |options| {
            (options.once, options.retain) = (true, true)
        })]
    };
    let first = run(given(&once("first")));
    let second = run(given(&once("second")).after(&first));
    let kept = second.applied::<Secret>("password")?;
    assert_eq!(kept.owner_references(), []);
    assert_eq!(kept.data.unwrap()["value"].0, b"first");
    assert_eq!(run(given(&[]).after(&second)).writes(), [""; 0]);

    let input = "\u{feff}apiVersion: v1\r\nkind: Secret\r\n\
                 metadata: {name: input}\r\nstringData: {value: x}\r\n";
    let read = run(given(&[Step::Read]).yaml(input));
    assert_eq!(json!(read.object::<Script>("a")?)["status"]["seen"], "x");
    Ok(())
}

#[test]
fn a_gate_judges_the_given_pods() -> Result {
    let options = GateOptions {
        budget: true,
        ..GateOptions::default()
    };
    let steps = [
        Step::Run(deployment("web:1", 3), options),
        config_map("after", "1"),
    ];
    let pods = Pods::new;
    for (pods, state, expected) in [
        (pods().ready(3), "Ready", "Ready"),
        (
            pods().ready(2).unschedulable(1),
            "Degraded",
            "Unschedulable",
        ),
        (pods().ready(2).crashing(1), "Stalled", "PodFailing"),
        (pods().ready(2).starting(1), "Reconciling", "InProgress"),
        (pods().ready(3).outdated(2), "Reconciling", "InProgress"),
        (pods().unschedulable(3), "Reconciling", "BelowFloor"),
    ] {
        let pass = run(given(&steps).pods::<Deployment>("web", pods));
        assert!(pass.is(state), "{pass}");
        assert_eq!(pass.condition(state).unwrap().reason, expected, "{pass}");
        assert_eq!(pass.applied::<ConfigMap>("after").is_ok(), pass.is("Ready"));
        if state == "Degraded" {
            let budget = pass.applied::<PodDisruptionBudget>("web")?;
            assert_eq!(json!(budget)["spec"]["maxUnavailable"], 2);
        }
    }
    let unobserved = run(given(&steps));
    assert_eq!(unobserved.children(), ["Deployment default/web"]);
    Ok(())
}

#[test]
fn a_job_runs_once_for_its_key() -> Result {
    let steps = |key: &str| {
        let job = json!({"spec": {"template": {"spec": {"containers": [{"name": "job"}]}}}});
        [Step::RunOnce(key.into(), job), config_map("after", "1")]
    };
    let given = |key| given_to(controller().owns::<Job>(), &steps(key));
    let started = run(given("1"));
    assert_eq!(json!(started.object::<Job>("a")?)["spec"]["suspend"], false);
    assert_eq!(started.children().len(), 1, "{started}");
    let failed = run(given("1").after(&started).pods::<Job>("a", Pods::failed()));
    assert!(failed.is("Stalled"), "{failed}");
    let done = run(given("1")
        .after(&started)
        .pods::<Job>("a", Pods::succeeded()));
    assert_eq!(done.writes(), ["create ConfigMap default/after"]);
    let next = run(given("2").after(&done));
    assert!(
        next.writes()[0].starts_with("create Job default/a-"),
        "{next}"
    );
    assert_ne!(
        next.applied::<Job>("a")?.name_any(),
        done.applied::<Job>("a")?.name_any()
    );
    Ok(())
}

#[test]
fn pods_restart_in_order_if_that_is_declared() {
    let options = RestartOptions {
        last: vec!["web-2".into()],
        ..RestartOptions::default()
    };
    let steps = [Step::Restart(on_delete("web:2"), options)];
    let restart = |controller, pods: Pods| {
        run(given_to(controller, &steps).pods::<StatefulSet>("web", pods.outdated(3)))
    };
    let declared = || controller().uses(Access::to::<Pod>().delete());
    let first = restart(declared(), Pods::new().ready(3));
    assert_eq!(first.deleted(), ["Pod default/web-1"], "{first}");
    let broken = restart(declared(), Pods::new().crashing(1).ready(2));
    assert_eq!(broken.deleted(), ["Pod default/web-0"], "{broken}");

    let refused = restart(controller(), Pods::new().ready(3));
    assert_eq!(refused.deleted(), [""; 0]);
    let message = refused.condition("Ready").unwrap().message;
    assert!(
        message.contains(r#"cannot delete resource "pods""#),
        "{message}"
    );
}

#[test]
fn claims_grow_once_the_test_says_what_the_server_refuses() -> Result {
    let sized = |size: &str| {
        let mut set = stateful_set("web:1", 1);
        let spec = json!({"resources": {"requests": {"storage": size}}});
        set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": spec}]);
        [with(set, |_| ())]
    };
    let claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data-web-0}, \
                 spec: {resources: {requests: {storage: 1Gi}}}, \
                 status: {phase: Bound, capacity: {storage: 1Gi}}}";
    let first = run(given(&sized("1Gi")));
    let larger = || given(&sized("2Gi")).after(&first).yaml(claim);
    let error = larger().reconcile::<Script>("a").unwrap_err().to_string();
    assert!(error.contains(".immutable::<StatefulSet>("), "{error}");
    let grown = run(larger().immutable::<StatefulSet>("spec.volumeClaimTemplates"));
    assert_eq!(
        grown.writes(),
        ["update PersistentVolumeClaim default/data-web-0"]
    );
    assert_eq!(reason(&grown), "GrowingVolumes");
    Ok(())
}

#[test]
fn a_dynamic_or_optional_kind_must_be_installed() -> Result {
    let gadget = json!({
        "apiVersion": "optional.seaworthy.dev/v1",
        "kind": "Gadget",
        "metadata": {},
        "spec": {"size": 1},
    });
    let dynamic = || controller().owns_dynamic(Scope::all(), ["gadgets.optional.seaworthy.dev"]);
    let optional = || controller().owns_within::<Gadget>(Scope::all().if_installed());
    let cases: [(&dyn Fn() -> Controller, _); 2] = [
        (&dynamic, Step::Dynamic(gadget.clone())),
        (&optional, Step::Apply(gadget)),
    ];
    for (controller, step) in cases {
        let given = || given_to(controller(), std::slice::from_ref(&step));
        assert_eq!(reason(&run(given())), "NotInstalled");
        let applied = run(given().installed("optional.seaworthy.dev/v1", "Gadget"));
        assert_eq!(json!(applied.applied::<Gadget>("a")?)["spec"]["size"], 1);
        let pruned = run(given_to(controller(), &[]).after(&applied));
        assert_eq!(pruned.deleted(), ["Gadget default/a"]);
    }
    Ok(())
}

#[test]
fn a_deletion_runs_the_cleanup_and_removes_what_no_reference_reaches() -> Result {
    let scripts = Scripts::default();
    let class = Step::Apply(json!({"kind": "PriorityClass", "value": 1}));
    let given = || {
        let controller = scripts
            .controller("default")
            .finalizer("test.seaworthy.dev/a");
        given_to(controller, std::slice::from_ref(&class))
    };
    let first = run(given());
    let held = given().after(&first).cleanup::<Script>("a")?;
    assert_eq!(held.stop().unwrap().reason(), "StillThere");
    assert_eq!(held.object::<Script>("a")?.finalizers().len(), 2);
    scripts.flags.lock().insert("fixed");
    let gone = given().after(&first).cleanup::<Script>("a")?;
    assert_eq!(gone.deleted(), ["PriorityClass a"]);
    let without_history = given().child(&PriorityClass::default());
    assert_eq!(
        without_history.cleanup::<Script>("a")?.deleted(),
        gone.deleted()
    );
    assert_eq!(gone.object::<Script>("a")?.finalizers(), [""; 0]);
    Ok(())
}
