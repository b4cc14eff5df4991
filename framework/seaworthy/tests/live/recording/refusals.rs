//! What stops a recorded pass: an absent workload, an undeclared access, or a test that lacks something.

use anyhow::Context as _;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::Api;
use seaworthy::Access;
use seaworthy::prelude::*;
use seaworthy::testing::{Given, Pods};
use serde_json::json;

use super::{controller, given, given_to, reason, run, with};
use crate::rig::{GateOptions, Note, Script, deployment, script_object};

/// Does what a Script cannot say.
#[derive(Clone, Copy)]
enum Trial {
    GateThroughAnyhow,
    CheckAbsent,
    UndeclaredThroughAnyhow,
    UndeclaredWrite,
    Evict,
}

impl Trial {
    async fn run(self, cx: &mut Context) -> anyhow::Result<()> {
        let agent = cx.get::<DaemonSet>(("default", "agent"))?;
        match self {
            Self::GateThroughAnyhow => {
                let gate = cx.gate(&agent, Policy::all()).await;
                gate.context("the agent is needed")?;
            }
            Self::CheckAbsent => assert!(!cx.check(&agent, Policy::all()).await?.is_open()),
            Self::UndeclaredThroughAnyhow => drop(cx.list::<Job>()?),
            Self::UndeclaredWrite => cx.delete::<Job>(("default", "a"), "uid").await?,
            Self::Evict => {
                let pods = Api::<Pod>::namespaced(cx.client(), "default");
                let _ = pods.evict("agent-0", &Default::default()).await;
            }
        }
        Ok(())
    }

    fn given(self) -> Given {
        let controller = Controller::new(self)
            .owns::<ConfigMap>()
            .gates_on::<DaemonSet>(Scope::all())
            .uses(Access::to::<Pod>().subresource("eviction", "create"));
        given_to(controller, &[]).child(&ConfigMap::default())
    }
}

impl Reconciler for Trial {
    type Resource = Script;

    async fn reconcile(&self, _: &Script, cx: &mut Context) -> Result {
        Ok(self.run(cx).await?)
    }
}

#[test]
fn an_absent_workload_is_waited_for_by_name_and_a_wait_passes_through_anyhow() {
    for trial in [Trial::GateThroughAnyhow, Trial::CheckAbsent] {
        let pass = run(trial.given());
        let ready = pass.condition("Ready").unwrap();
        assert_eq!((&*ready.status, &*ready.reason), ("False", "NotFound"));
        assert!(
            ready
                .message
                .ends_with("DaemonSet default/agent does not exist"),
            "{pass}"
        );
        assert!(
            pass.writes().is_empty() && pass.events().is_empty(),
            "{pass}"
        );
    }
    let mut agent = deployment("agent:1", 1);
    agent["kind"] = "DaemonSet".into();
    agent["metadata"]["name"] = "agent".into();
    let with_pods = |pods| {
        let given = Trial::GateThroughAnyhow.given().yaml(&agent.to_string());
        run(given.pods::<DaemonSet>("agent", pods))
    };
    let closed = with_pods(Pods::new().ready(1).starting(1));
    assert_eq!(closed.stop().unwrap().reason(), "GateClosed");
    assert!(
        closed.is("Reconciling") && closed.events().is_empty(),
        "{closed}"
    );
    assert_eq!(
        with_pods(Pods::new().ready(2)).deleted(),
        ["ConfigMap default/a"]
    );
}

#[test]
fn what_is_not_declared_fails_as_it_would_live() {
    let read = run(Trial::UndeclaredThroughAnyhow.given());
    assert!(
        read.is("Stalled") && reason(&read) == "Undeclared",
        "{read}"
    );
    assert_eq!(
        reason(&run(Trial::UndeclaredWrite.given())),
        "RequestFailed"
    );
    let other_name = with(json!({"kind": "Secret"}), |_| ());
    assert_eq!(reason(&run(given(&[other_name]))), "Undeclared");
}

#[tokio::test]
async fn a_test_that_lacks_something_is_told_what() {
    let gated = with(
        json!({"kind": "Note", "metadata": {}, "spec": {"text": ""}}),
        |options| {
            options.gate = Some(GateOptions::default());
        },
    );
    let notes = given_to(controller().owns::<Note>(), &[gated]);
    let theirs = script_object(json!({"name": "a", "labels": {"theirs": "true"}}), [0; 0]);
    let elsewhere = script_object(json!({"name": "a", "namespace": "other"}), [0; 0]);
    let empty = Given::new(Operator::new("scripts", "1.0.0"));
    for (given, text) in [
        (
            Trial::Evict.given(),
            "pods/agent-0/eviction: only a server can answer",
        ),
        (notes, "whether a Note has a status"),
        (empty, "no Script a was given"),
        (
            given(&[]).yaml(&theirs.to_string()),
            "no controller of the operator manages",
        ),
        (
            given(&[]).yaml(&elsewhere.to_string()),
            "in several namespaces",
        ),
        (given(&[]).yaml("a: ["), "yaml:1"),
        (given(&[]).yaml("# nothing"), "has no object"),
        (
            given(&[]).object(&ConfigMap::default()),
            "has no metadata.name",
        ),
        (
            given(&[]).pods::<ConfigMap>("a", Pods::new()),
            "a ConfigMap has no pods",
        ),
    ] {
        let error = given.reconcile::<Script>("a").unwrap_err().to_string();
        assert!(error.contains(text), "{error}");
    }
}
