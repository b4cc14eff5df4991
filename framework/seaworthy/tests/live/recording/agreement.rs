//! A recorded pass does what the real one does on a real control plane.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::events::v1::Event;
use seaworthy::prelude::*;
use seaworthy::testing::{Given, Pods, Recorded};
use serde_json::{Value, json};

use crate::rig::{
    GateOptions, Outcome, Rig, Script, Step, config_map, deployment, run, script_object,
};

const KINDS: &str = "scripts,configmaps,deployments,replicasets,pods,poddisruptionbudgets";

#[test]
fn a_recorded_pass_agrees_with_the_real_one() {
    run("recorded", async |rig| {
        let server = || {
            let options = GateOptions {
                one_per_node: true,
                ..GateOptions::default()
            };
            Step::Run(deployment("web:1", 2), options)
        };
        let steps = [config_map("one", "1"), server(), config_map("two", "2")];
        rig.start().await?;
        rig.put("a", &steps).await?;
        rig.expect("a", "Degraded", true, "Unschedulable").await;
        rig.settled_passes("a").await;
        rig.stop().await?;

        // From counts alone.
        let script = script_object(json!({"name": "a", "namespace": rig.name}), &steps);
        let pods = Pods::new().ready(1).unschedulable(1);
        let counted = |given: Given| {
            given
                .yaml(&script.to_string())
                .pods::<Deployment>("web", pods.clone())
        };
        let first = counted(given(rig)).reconcile::<Script>("a")?;
        let settled = counted(given(rig).after(&first)).reconcile::<Script>("a")?;
        let live = json!(rig.api.get("a").await?);
        let states = ["type", "status", "reason"];
        assert_eq!(first.children(), settled.children());
        assert_eq!(conditions(&live, &states), conditions_of(&settled, &states));
        let live = json!(rig.here::<Deployment>().get("web").await?);
        let recorded = json!(settled.applied::<Deployment>("web")?);
        assert_eq!(recorded["spec"]["strategy"], live["spec"]["strategy"]);

        // From a dump, which has the server's defaults.
        for shows_managers in [false, true] {
            let at_rest = given(rig).yaml(&dump(rig, shows_managers).await?);
            assert_eq!(at_rest.reconcile::<Script>("a")?.writes(), [""; 0]);
        }
        let steps = [
            config_map("one", "new"),
            server(),
            config_map("three", "3"),
            Step::Say("hi".into()),
        ];
        rig.put("a", steps).await?;
        let pass = given(rig)
            .yaml(&dump(rig, false).await?)
            .reconcile::<Script>("a")?;
        let earlier_writes = rig.operator_writes().await.len();
        rig.start().await?;
        rig.expect("a", "Degraded", true, "Unschedulable").await;
        rig.settled_passes("a").await;

        let writes = rig.operator_writes().await;
        let of_children = writes[earlier_writes..]
            .iter()
            .filter(|write| !["scripts", "events"].contains(&&*write.resource));
        let live =
            Vec::from_iter(of_children.map(|write| format!("{} {}", write.verb, write.name)));
        assert_eq!(live, ["patch one", "patch three", "delete two"]);
        let recorded = [
            "update ConfigMap recorded/one",
            "create ConfigMap recorded/three",
            "delete ConfigMap recorded/two",
        ];
        assert_eq!(pass.writes(), recorded);
        for name in ["one", "three"] {
            let live = rig.here::<ConfigMap>().get(name).await?;
            let recorded = pass.applied::<ConfigMap>(name)?;
            // One of them is a digest of all that was sent.
            assert_eq!(recorded.annotations(), live.annotations());
            assert_eq!(recorded.data, live.data);
        }
        let live = json!(rig.api.get("a").await?);
        let whole = ["type", "status", "reason", "message", "observedGeneration"];
        assert_eq!(conditions(&live, &whole), conditions_of(&pass, &whole));
        assert_eq!(
            json!(pass.object::<Script>("a")?)["status"]["seen"],
            live["status"]["seen"]
        );
        the_events_are_live(rig, &pass).await
    });
}

fn given(rig: &Rig<'_>) -> Given {
    Given::new(rig.operator().controller(rig.scripts.controller(rig.name)))
}

async fn dump(rig: &Rig<'_>, shows_managers: bool) -> std::io::Result<String> {
    let output = tokio::process::Command::new(rig.kubectl())
        .args(["get", KINDS, "-o", "yaml", "-n", rig.name])
        .arg(format!("--show-managed-fields={shows_managers}"))
        .env("KUBECONFIG", rig.kubeconfig())
        .env("HOME", rig.dir())
        .output()
        .await?;
    assert!(output.status.success(), "{output:?}");
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn conditions(resource: &Value, fields: &[&str]) -> BTreeSet<String> {
    let describe =
        |condition: &Value| json!(Vec::from_iter(fields.iter().map(|field| &condition[field])));
    let conditions = resource["status"]["conditions"].as_array().unwrap().iter();
    conditions
        .map(|condition| describe(condition).to_string())
        .collect()
}

fn conditions_of(pass: &Recorded, fields: &[&str]) -> BTreeSet<String> {
    let types = [
        "Ready",
        "Available",
        "Degraded",
        "Reconciling",
        "Stalled",
        "Progressing",
    ];
    let found = Vec::from_iter(types.into_iter().filter_map(|type_| pass.condition(type_)));
    conditions(&json!({"status": {"conditions": found}}), fields)
}

async fn the_events_are_live(rig: &Rig<'_>, pass: &Recorded) -> Outcome {
    let [recorded] = &pass.events()[..] else {
        panic!("{pass}");
    };
    let is_recorded = |event: &Event| {
        let [type_, reason, note] =
            [&event.type_, &event.reason, &event.note].map(|text| text.clone().unwrap_or_default());
        format!("{type_} {reason}: {note}") == *recorded
    };
    let has_it = |events: &[Event]| events.iter().any(is_recorded);
    rig.wait_for_list(&rig.here::<Event>(), "", recorded, has_it)
        .await?;
    Ok(())
}
