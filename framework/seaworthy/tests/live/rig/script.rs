//! A resource whose spec is the steps that its reconciler takes, so that a new case is data.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Secret, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use parking_lot::Mutex;
use seaworthy::prelude::*;
use seaworthy::{Access, Placement};
use serde::Serialize;
use serde_json::{Value, from_value, json};

use super::{ApplyOptions, GateOptions, Step};

#[seaworthy::resource(
    group = "test.seaworthy.dev",
    version = "v1",
    kind = "Script",
    namespaced,
    status = "ScriptStatus"
)]
pub(crate) struct ScriptSpec {
    #[schemars(schema_with = "anything")]
    pub(crate) steps: Vec<Step>,
}

#[seaworthy::schema]
pub(crate) struct ScriptStatus {
    #[schemars(length(max = 10))]
    seen: String,
}

/// A kind that only one test installs.
#[seaworthy::resource(
    group = "optional.seaworthy.dev",
    version = "v1",
    kind = "Gadget",
    namespaced
)]
pub(crate) struct GadgetSpec {
    size: u8,
}

/// A kind without a status, which only one test installs.
#[derive(
    kube::CustomResource, Clone, Debug, Serialize, serde::Deserialize, schemars::JsonSchema,
)]
#[kube(
    group = "plain.seaworthy.dev",
    version = "v1",
    kind = "Note",
    namespaced
)]
pub(crate) struct NoteSpec {
    text: String,
}

fn anything(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Default)]
pub(crate) struct Scripts {
    /// The name of the Script and the start of each pass.
    pub(crate) passes: Arc<Mutex<Vec<(String, Instant)>>>,
    pub(crate) flags: Arc<Mutex<HashSet<&'static str>>>,
}

impl Scripts {
    pub(crate) fn controller(&self, namespace: &str) -> Controller {
        let here = || Scope::namespace(namespace);
        Controller::new(self.clone())
            .within(here())
            .owns::<ConfigMap>()
            .owns_within::<Secret>(here().named("password"))
            .owns_within::<Deployment>(here())
            .owns_within::<StatefulSet>(here().named("web"))
            .owns_within::<Service>(here())
            .owns_within::<PodDisruptionBudget>(here())
            .owns::<PriorityClass>()
            .gates_on::<Deployment>(here().labelled("foreign", "true"))
            .uses(Access::watch::<Secret>().within(here().named("input")))
    }

    pub(crate) fn has(&self, flag: &str) -> bool {
        self.flags.lock().contains(flag)
    }

    fn check(&self) -> Result<(), String> {
        if self.has("veto") {
            Err("there is no leader".to_owned())
        } else {
            Ok(())
        }
    }

    async fn run_step(&self, step: Step, namespace: &str, cx: &mut Context) -> Result {
        let plain = ApplyOptions::default();
        match step {
            Step::Apply(child) => match child["kind"].as_str().unwrap() {
                "ConfigMap" => plain.apply::<ConfigMap>(child, cx).await?,
                "Secret" => plain.apply::<Secret>(child, cx).await?,
                "Service" => plain.apply::<Service>(child, cx).await?,
                "PriorityClass" => plain.apply::<PriorityClass>(child, cx).await?,
                "Deployment" => plain.apply::<Deployment>(child, cx).await?,
                "Gadget" => plain.apply::<Gadget>(child, cx).await?,
                _ => {
                    let set = cx.apply::<StatefulSet>(from_value(child)?).await?;
                    cx.gate(&set, Policy::default()).await?;
                }
            },
            Step::Adopt(map) => {
                cx.apply::<ConfigMap>(from_value(map)?).adopting().await?;
            }
            Step::Replace(map) => {
                cx.apply::<ConfigMap>(from_value(map)?).replacing().await?;
            }
            Step::With(child, options) => match child["kind"].as_str().unwrap() {
                "ConfigMap" => options.apply::<ConfigMap>(child, cx).await?,
                "Secret" => options.apply::<Secret>(child, cx).await?,
                "Service" => options.apply::<Service>(child, cx).await?,
                "PersistentVolumeClaim" => {
                    options.apply::<PersistentVolumeClaim>(child, cx).await?
                }
                "Deployment" => options.apply::<Deployment>(child, cx).await?,
                "StatefulSet" => options.apply::<StatefulSet>(child, cx).await?,
                "Job" => options.apply::<Job>(child, cx).await?,
                "Note" => options.apply::<Note>(child, cx).await?,
                "Script" => options.apply::<Script>(child, cx).await?,
                other => panic!("no step applies a {other}"),
            },
            Step::Password(password) => {
                let fresh = format!("made-up-{}", self.passes.lock().len());
                password.apply(namespace, fresh, cx).await?;
            }
            Step::AwaitScript(name) => {
                let script = cx.get::<Script>((namespace, &name))?;
                cx.gate(&script, Policy::all()).await?;
            }
            Step::Dynamic(child) => {
                cx.apply_dynamic(from_value(child)?).await?;
            }
            Step::Optional(child) => {
                let api_version = child["apiVersion"].as_str().unwrap();
                let kind = child["kind"].as_str().unwrap();
                if cx.is_installed(api_version, kind).await? {
                    cx.apply_dynamic(from_value(child)?).await?;
                }
            }
            Step::Roll(server) => {
                cx.apply::<Deployment>(from_value(server)?)
                    .rolling_on_config()
                    .await?;
            }
            Step::Run(deployment, wait) => self.run(from_value(deployment)?, &wait, cx).await?,
            Step::RunOnce(key, job) => cx.run_once(&key, from_value(job)?).await?,
            Step::Restart(set, options) => options.run(set, self.check(), cx).await?,
            Step::Await(name) => {
                cx.gate(cx.get::<Deployment>((namespace, &name))?, Policy::all())
                    .await?;
            }
            Step::Quote(name) => {
                let deployment = cx.get::<Deployment>((namespace, &name))?.unwrap();
                if let Err(closed) = cx.gate(&*deployment, Policy::all()).await {
                    let quote = json!({"metadata": {"name": "quote"}, "data": {"value": closed.to_string()}});
                    cx.apply::<ConfigMap>(from_value(quote)?).await?;
                    return Err(closed);
                }
            }
            Step::AwaitGone(name) => {
                while cx.get::<ConfigMap>((namespace, &name))?.is_some() {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            }
            Step::Keep(name) => cx.keep::<ConfigMap>(&name),
            Step::Say(seen) => cx.set_status(&ScriptStatus { seen })?,
            Step::Read => {
                let secret = cx.get::<Secret>((namespace, "input"))?;
                let value = secret.and_then(|secret| {
                    String::from_utf8(secret.data.as_ref()?["value"].0.clone()).ok()
                });
                cx.set_status(&json!({"seen": value}))?;
            }
            Step::LookIn(other) => {
                let child = cx.get::<ConfigMap>((&other, "child"))?;
                cx.set_status(&json!({"seen": child.map_or("absent", |_| "present")}))?;
            }
            Step::Census => {
                for script in cx.list::<Script>()? {
                    let map = json!({"metadata": {"name": script.namespace()}, "data": {"value": "seen"}});
                    cx.apply::<ConfigMap>(from_value(map)?).await?;
                }
            }
            Step::InSpan(secret) => {
                let secret: Secret = from_value(secret)?;
                let span = tracing::info_span!("logging in", user = "ada", ?secret);
                span.in_scope(|| {
                    tracing::error!(?secret, "a line of the log is no part of a trace")
                });
                tracing::Instrument::instrument(cx.apply(secret), span).await?;
            }
            Step::CreateOnce => {
                if cx.list::<Secret>()?.is_empty() {
                    let metadata = json!({
                        "generateName": "once-",
                        "namespace": namespace,
                        "labels": {"once": "true"},
                    });
                    cx.create::<Secret>(&from_value(json!({"metadata": metadata}))?)
                        .await?;
                }
            }
            Step::CountManagers(name) => {
                let child = cx.get::<ConfigMap>((namespace, &name))?.unwrap();
                cx.set_status(&ScriptStatus {
                    seen: child.managed_fields().len().to_string(),
                })?;
            }
            Step::Warn {
                count,
                length,
                alike,
            } => {
                for number in 0..count {
                    cx.warn(
                        "Noted",
                        format!("{} {}", if alike { 0 } else { number }, "é".repeat(length)),
                    );
                }
            }
            Step::Fail if self.has("fixed") => {}
            Step::Fail => {
                let message = format!("failure {}", self.passes.lock().len());
                return Err(std::io::Error::other(message).into());
            }
            Step::Terminal => {
                return Err(Stop::terminal(
                    "InvalidSpec",
                    "spec.steps: this cannot work",
                ));
            }
            Step::Panic => panic!("a bug in the reconciler"),
            Step::Hang => std::future::pending().await,
            Step::Spin => {
                while !self.has("go") {
                    std::thread::sleep(Duration::from_millis(20));
                }
            }
            Step::Pause => {
                while !self.has("go") {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            }
        }
        Ok(())
    }

    async fn run(&self, deployment: Deployment, wait: &GateOptions, cx: &mut Context) -> Result {
        let placement = if wait.one_per_node {
            Placement::required()
        } else {
            Placement::preferred()
        };
        let deployment = cx.apply(placement.apply_to(deployment)).await?;
        let gate = wait.gate();
        let verdict = if wait.only_check {
            cx.check(&deployment, gate).await?.verdict().clone()
        } else if wait.with_check {
            cx.gate_if(&deployment, gate, |_| async { self.check() })
                .await?
        } else {
            cx.gate(&deployment, gate).await?
        };
        if wait.budget {
            cx.budget_disruptions(&deployment, &verdict).await?;
        }
        Ok(())
    }
}

impl Reconciler for Scripts {
    type Resource = Script;

    async fn reconcile(&self, script: &Script, cx: &mut Context) -> Result {
        self.passes.lock().push((script.name_any(), Instant::now()));
        for step in script.spec.steps.clone() {
            self.run_step(step, &script.namespace().unwrap(), cx)
                .await?;
        }
        Ok(())
    }

    async fn cleanup(&self, _: &Script, _: &mut Context) -> Result {
        if self.has("fixed") {
            Ok(())
        } else {
            Err(Stop::retry("StillThere", "the outside resource is in use"))
        }
    }

    fn manages(&self, script: &Script) -> bool {
        !script.labels().contains_key("theirs")
    }
}

/// A Script as JSON.
pub(crate) fn script_object(metadata: Value, steps: impl Serialize) -> Value {
    json!({
        "apiVersion": "test.seaworthy.dev/v1",
        "kind": "Script",
        "metadata": metadata,
        "spec": {"steps": steps},
    })
}
