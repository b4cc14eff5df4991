//! The steps that a Script can take, their options, and the children that tests commonly apply.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use seaworthy::prelude::*;
use seaworthy::{Object, Placement, RestartOrder};
use seaworthy_rules::Rules;
use serde::{Deserialize, Serialize};
use serde_json::{Value, from_value, json};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Step {
    Apply(Value),
    /// Each applies a ConfigMap, with an option.
    Adopt(Value),
    Replace(Value),
    /// Applies a typed child with these options.
    With(Value, ApplyOptions),
    /// Reads the Secret `password`, makes one up if there is none, and applies it.
    Password(Password),
    /// Gates on a Script that is not a child.
    AwaitScript(String),
    /// Applies an object of any kind.
    Dynamic(Value),
    /// The same, if its kind is installed.
    Optional(Value),
    /// Applies a Deployment that rolls on its configuration.
    Roll(Value),
    /// Applies a Deployment, and then gates on it.
    Run(Value, GateOptions),
    /// Runs a Job once for a key.
    RunOnce(String, Value),
    /// Applies a StatefulSet, restarts it in order above a majority, gates on it and budgets it. The
    /// check vetoes while the flag `veto` is set.
    Restart(Value, RestartOptions),
    /// Gates on a Deployment that is not a child.
    Await(String),
    /// The same, and copies the message of the closed gate into the ConfigMap `quote`.
    Quote(String),
    /// Waits, within the pass, until the cache lacks this ConfigMap.
    AwaitGone(String),
    /// Keeps a ConfigMap, by its name alone.
    Keep(String),
    /// Sets `status.seen`.
    Say(String),
    /// Copies the key `value` of the Secret `input` to `status.seen`.
    Read,
    /// Says in `status.seen` whether this namespace has the ConfigMap `child`.
    LookIn(String),
    /// Applies a ConfigMap for each namespace that has a Script.
    Census,
    /// Applies a Secret within a span of the author's, which records it.
    InSpan(Value),
    /// Creates a Secret with a generated name, unless the cache has one.
    CreateOnce,
    /// Puts the number of `managedFields` entries of a cached child in `status.seen`.
    CountManagers(String),
    /// Records this many Warning events, with notes of this length, alike or not.
    Warn {
        count: usize,
        length: usize,
        alike: bool,
    },
    /// Fails with another message each time, unless the flag `fixed` is set.
    Fail,
    Terminal,
    Panic,
    Hang,
    /// Keeps its thread busy, without yielding, until the flag `go` is set.
    Spin,
    /// Waits until the flag `go` is set.
    Pause,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct GateOptions {
    pub(crate) one_per_node: bool,
    pub(crate) serving: bool,
    pub(crate) keep_capacity: bool,
    pub(crate) only_check: bool,
    /// Vetoes while the flag `veto` is set.
    pub(crate) with_check: bool,
    pub(crate) budget: bool,
    pub(crate) all: bool,
    pub(crate) unlatched: bool,
    pub(crate) grace: Option<u64>,
    pub(crate) deadline: Option<u64>,
    /// As YAML.
    pub(crate) rules: Option<String>,
}

impl GateOptions {
    pub(super) fn gate(&self) -> Gate {
        let mut policy = if self.all {
            Policy::all()
        } else {
            Policy::at_least(1)
        };
        if let Some(seconds) = self.grace {
            policy = policy.grace(Duration::from_secs(seconds));
        }
        if let Some(seconds) = self.deadline {
            policy = policy.deadline(Duration::from_secs(seconds));
        }
        let gate = if self.serving {
            Gate::serving(policy)
        } else {
            Gate::current(policy)
        };
        let gate = if self.unlatched {
            gate.unlatched()
        } else {
            gate
        };
        let gate = match &self.rules {
            Some(rules) => gate.with_rules(Rules::default().with_yaml("rules", rules).unwrap()),
            None => gate,
        };
        if self.keep_capacity {
            gate.keeping_capacity()
        } else {
            gate
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ApplyOptions {
    pub(crate) adopt: bool,
    pub(crate) replace: bool,
    pub(crate) roll: bool,
    pub(crate) deletable: bool,
    pub(crate) once: bool,
    pub(crate) retain: bool,
    pub(crate) gate: Option<GateOptions>,
}

impl ApplyOptions {
    pub(super) async fn apply<K: Object>(&self, child: Value, cx: &mut Context) -> Result {
        let mut apply = cx.apply::<K>(from_value(child)?);
        if self.adopt {
            apply = apply.adopting();
        }
        if self.replace {
            apply = apply.replacing();
        }
        if self.roll {
            apply = apply.rolling_on_config();
        }
        if self.deletable {
            apply = apply.deletable();
        }
        if self.once {
            apply = apply.once();
        }
        if self.retain {
            apply = apply.retained();
        }
        let stored = apply.await?;
        if let Some(wait) = &self.gate {
            cx.gate(&stored, wait.gate()).await?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RestartOptions {
    pub(crate) one_per_node: bool,
    pub(crate) last: Vec<String>,
    pub(crate) downtime: bool,
}

impl RestartOptions {
    pub(super) async fn run(
        self,
        set: Value,
        check: Result<(), String>,
        cx: &mut Context,
    ) -> Result {
        let placement = if self.one_per_node {
            Placement::required()
        } else {
            Placement::preferred()
        };
        let set = cx
            .apply(placement.apply_to_stateful_set(from_value(set)?))
            .await?;
        let mut order = RestartOrder::keeping(Policy::majority()).ending_with(self.last);
        if self.downtime {
            order = order.allowing_downtime();
        }
        cx.restart_in_order(&set, order, |_| async { check })
            .await?;
        let verdict = cx.gate(&set, Gate::serving(Policy::majority())).await?;
        cx.budget_disruptions(&set, &verdict).await
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Password {
    pub(crate) adopt: bool,
    /// Keeps one that exists, in place of applying it again.
    pub(crate) keep: bool,
    /// Reads it from a list.
    pub(crate) list: bool,
    /// First applies the ConfigMap `copy`, which holds it too.
    pub(crate) copy: bool,
}

impl Password {
    pub(super) async fn apply(&self, namespace: &str, fresh: String, cx: &mut Context) -> Result {
        let stored = if self.list {
            let secrets = cx.list_in::<Secret>(namespace)?;
            secrets
                .into_iter()
                .find(|secret| secret.name_any() == "password")
        } else {
            cx.get::<Secret>((namespace, "password"))?
        };
        let data = stored.map(|secret| secret.data.as_ref().unwrap()["value"].clone());
        if self.copy {
            let value = data
                .clone()
                .map_or(fresh.clone(), |data| String::from_utf8(data.0).unwrap());
            let copy = json!({"metadata": {"name": "copy"}, "data": {"value": value}});
            let options = ApplyOptions {
                adopt: self.adopt,
                ..ApplyOptions::default()
            };
            options.apply::<ConfigMap>(copy, cx).await?;
        }
        let secret = match data {
            Some(_) if self.keep => {
                cx.keep::<Secret>("password");
                return Ok(());
            }
            Some(data) => json!({"metadata": {"name": "password"}, "data": {"value": data}}),
            None => json!({"metadata": {"name": "password"}, "stringData": {"value": fresh}}),
        };
        // Only the branch that makes one up adopts, as an author may well write it.
        let options = ApplyOptions {
            adopt: self.adopt && secret["data"].is_null(),
            ..ApplyOptions::default()
        };
        options.apply::<Secret>(secret, cx).await
    }
}

pub(crate) fn config_map(name: &str, value: &str) -> Step {
    Step::Apply(json!({"kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": value}}))
}

/// A Deployment called `web`.
pub(crate) fn deployment(image: &str, replicas: u32) -> Value {
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {
        "replicas": replicas,
        "selector": {"matchLabels": {"app": "web"}},
        "template": {
            "metadata": {"labels": {"app": "web"}},
            "spec": {
                "terminationGracePeriodSeconds": 1,
                "containers": [{"name": "web", "image": image}],
            },
        },
    }})
}

/// A StatefulSet called `web`, whose pods start together.
pub(crate) fn stateful_set(image: &str, replicas: u32) -> Value {
    let mut set = deployment(image, replicas);
    set["kind"] = json!("StatefulSet");
    set["spec"]["podManagementPolicy"] = json!("Parallel");
    set
}
