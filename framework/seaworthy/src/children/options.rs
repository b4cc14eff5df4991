//! [`Context::apply`], and what can be added to a call of it.

use std::sync::Arc;

use futures::future::BoxFuture;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use crate::cache::{Entry, Projection};
use crate::cluster::encode;
use crate::object::{Kind, Object};
use crate::{Context, Result, text};

/// On a pod template: the digest of the configuration that it names.
const CONFIG: &str = "seaworthy.dev/config";

/// A call of [`Context::apply`]. It happens when it is awaited.
#[must_use = "nothing is applied until this is awaited"]
#[derive(Debug)]
pub struct Apply<'a, K> {
    cx: &'a mut Context,
    child: K,
    options: Options,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Options {
    pub(super) adopt: bool,
    pub(super) replace: bool,
    roll: bool,
    pub(super) dynamic: bool,
}

impl Context {
    /// Makes `child` exist as given, and returns it as the cluster has it.
    ///
    /// - Its name defaults to the owner's. Its namespace defaults to the owner's, or else the operator's.
    /// - Every field that it sets is ours, and is forced back when somebody changes it. Other fields are left
    ///   alone, unless they make ours invalid: to leave `replicas` to an autoscaler, omit it.
    /// - Nothing is sent when nothing would change.
    /// - An object of that name that is not ours is never touched: the pass stops, and status names it.
    /// - With `metadata.resourceVersion` set, a write happens only at that version; else the pass runs again.
    ///
    /// The kind must be declared with [`Controller::owns`](crate::Controller::owns). A child that a complete
    /// pass does not apply is deleted.
    ///
    /// ```no_run
    /// # use seaworthy::k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
    /// # async fn pass(cx: &mut seaworthy::Context, config: ConfigMap, server: Deployment) -> seaworthy::Result {
    /// cx.apply(config).await?;
    /// let server = cx.apply(server).rolling_on_config().await?;
    /// # Ok(()) }
    /// ```
    pub fn apply<K: Object>(&mut self, child: K) -> Apply<'_, K> {
        Apply { cx: self, child, options: Options::default() }
    }
}

impl<K> Apply<'_, K> {
    /// Takes over an object of that name that has no controller and was never a child, as after a move from a chart.
    ///
    /// It is then deleted with its owner. Whoever may create the owner can so gain any such object whose name the
    /// spec decides.
    pub fn adopting(mut self) -> Self {
        self.options.adopt = true;
        self
    }

    /// Deletes the child and makes it again, if the API server objects to nothing but a change of immutable fields.
    ///
    /// A workload's pods go with it.
    pub fn replacing(mut self) -> Self {
        self.options.replace = true;
        self
    }

    /// Rolls a workload's pods when a ConfigMap or Secret changes that this pass has applied and that they name.
    ///
    /// For one that is not a child, put its [`digest`](crate::digest) in an annotation of the pod template.
    pub fn rolling_on_config(mut self) -> Self {
        self.options.roll = true;
        self
    }
}

impl<'a, K: Object> IntoFuture for Apply<'a, K> {
    type Output = Result<K>;
    type IntoFuture = BoxFuture<'a, Result<K>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { cx, child, options } = self;
        Box::pin(async move {
            let kind = Kind::of::<K>();
            let entry = cx.apply_configured(&kind, encode(&child)?, options).await?;
            Ok(Arc::unwrap_or_clone(entry.view(&kind)?))
        })
    }
}

/// A child without a Rust type, in a call of [`Context::apply_dynamic`].
#[derive(Debug)]
pub struct DynamicChild(Box<DynamicObject>);

impl<'a> Apply<'a, DynamicChild> {
    pub(super) fn dynamic(cx: &'a mut Context, child: DynamicObject) -> Self {
        Self {
            cx,
            child: DynamicChild(Box::new(child)),
            options: Options { dynamic: true, ..Options::default() },
        }
    }
}

impl<'a> IntoFuture for Apply<'a, DynamicChild> {
    type Output = Result<DynamicObject>;
    type IntoFuture = BoxFuture<'a, Result<DynamicObject>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { cx, child: DynamicChild(child), options } = self;
        Box::pin(async move {
            let kind = cx.admit_kind(&child).await?;
            let entry = cx.apply_configured(&kind, encode(&child)?, options).await?;
            let stored = entry.to_json(&Projection::json()).unwrap_or_default();
            // The items of a list come without their kind.
            Ok(DynamicObject { types: child.types, ..serde_json::from_value(stored)? })
        })
    }
}

impl Context {
    /// Applies `child`, and keeps track of the configuration that workloads roll on.
    async fn apply_configured(
        &mut self,
        kind: &Kind,
        mut child: Value,
        options: Options,
    ) -> Result<Arc<Entry>> {
        if let Some(template) =
            child.pointer_mut("/spec/template").filter(|it| options.roll && it.is_object())
        {
            let named = self.findings.configs.iter().filter(|(name, _)| mentions(&template["spec"], name));
            // The UID keeps a short Secret from being guessed by its digest.
            let digest = text::digest(json!([self.owner.uid(), Vec::from_iter(named)]).to_string());
            template["metadata"]["annotations"][CONFIG] = digest.into();
        }
        let is_config =
            kind.api.group.is_empty() && ["ConfigMap", "Secret"].contains(&kind.api.kind.as_str());
        let content =
            is_config.then(|| crate::digest(&["data", "binaryData", "stringData"].map(|it| &child[it])));
        let entry = self.apply_json(kind, child, options).await?;
        if let Some(content) = content {
            self.findings.configs.insert((entry.key.name().to_owned(), content?));
        }
        Ok(entry)
    }
}

fn mentions(value: &Value, name: &str) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| mentions(item, name)),
        Value::Object(fields) => fields.iter().any(|(key, field)| {
            let refers = ["configMap", "secret"].iter().any(|start| key.starts_with(start));
            (refers && [field, &field["name"], &field["secretName"]].iter().any(|it| *it == name))
                || mentions(field, name)
        }),
        _ => false,
    }
}
