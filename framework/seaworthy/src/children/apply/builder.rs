//! The builder that `Context::apply` returns, and the options that can be set on it.

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{DynamicObject, ObjectMeta};

use crate::api::{Kind, Object, Result, encode};
use crate::children::{Children, is_stateful_set};
use crate::client::spans;

/// A call of [`Context::apply`](crate::Context::apply). It happens when it is awaited.
// Only for a `Future`, and not for an `IntoFuture`, does the compiler point out a forgotten `.await`.
#[must_use = "nothing is applied until this is awaited: add `.await?`"]
pub struct Apply<'a, K> {
    /// Until the first poll.
    call: Option<(&'a mut Children, Box<K>)>,
    options: Options,
    running: Option<BoxFuture<'a, Result<K>>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Options {
    pub(crate) adopt: bool,
    pub(crate) replace: bool,
    pub(crate) roll: bool,
    pub(crate) deletable: bool,
    pub(crate) once: bool,
    pub(crate) retain: bool,
    pub(crate) dynamic: bool,
}

impl Children {
    pub(crate) fn apply<K: Object>(&mut self, child: K) -> Apply<'_, K> {
        Apply {
            call: Some((self, Box::new(child))),
            running: None,
            options: Options::default(),
        }
    }

    pub(crate) fn apply_dynamic(&mut self, child: DynamicObject) -> Apply<'_, DynamicChild> {
        Apply {
            call: Some((self, Box::new(DynamicChild(child)))),
            running: None,
            options: Options {
                dynamic: true,
                ..Options::default()
            },
        }
    }

    fn name_span(&self, kind: &Kind, child: &ObjectMeta) {
        spans::note(spans::APPLY, "object", || {
            let home = &self.pass.client().install.namespace;
            let namespace = child.namespace.as_deref();
            kind.describe(
                &self
                    .pass
                    .owner
                    .child_key(kind, namespace, child.name.as_deref(), home),
            )
        });
    }
}

impl<K: std::fmt::Debug> std::fmt::Debug for Apply<'_, K> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let child = self.call.as_ref().map(|(_, child)| child);
        formatter.debug_tuple("Apply").field(&child).finish()
    }
}

impl<K> Apply<'_, K> {
    /// Takes over an object of that name that has no controller and is nobody's child, as after a
    /// move from a chart.
    ///
    /// Fields that only its earlier manager set are dropped, except a Secret's data, `replicas`,
    /// selectors and metadata. A pod template stays as it is until you change it, so no pod
    /// restarts. The object is then deleted with its owner. Whoever may create the owner can so
    /// gain any such object whose name the spec decides.
    pub fn adopting(mut self) -> Self {
        self.options.adopt = true;
        self
    }

    /// Creates the child if the API server has none, and never changes one that exists. What is
    /// returned is the stored one.
    ///
    /// So a generated Secret can be applied with a new password in every pass. If somebody deletes
    /// it, the next pass makes it with that pass's.
    pub fn once(mut self) -> Self {
        self.options.once = true;
        self
    }

    /// Lets the child outlive its owner. A new owner of the same kind, namespace and name takes it
    /// back.
    ///
    /// Nor is it pruned once it is no longer applied, unless it is [`deletable`](Self::deletable).
    pub fn retained(mut self) -> Self {
        self.options.retain = true;
        self
    }

    /// Deletes the child and makes it again, if the API server objects to nothing but a change of
    /// immutable fields.
    ///
    /// A workload's pods go with it, but a StatefulSet keeps its pods and claims. A child that
    /// holds data must be [`deletable`](Self::deletable) too.
    pub fn replacing(mut self) -> Self {
        self.options.replace = true;
        self
    }

    /// Lets a PersistentVolumeClaim, PersistentVolume, Namespace or CustomResourceDefinition be
    /// pruned once it is no longer applied, and be [replaced](Self::replacing). Its data goes with
    /// it.
    ///
    /// Without this such a child stays until its owner is deleted. On a StatefulSet it allows a
    /// replacement that its pods cannot outlast, such as for a new claim template. Its claims stay
    /// even then.
    pub fn deletable(mut self) -> Self {
        self.options.deletable = true;
        self
    }

    /// Rolls a workload's pods when a ConfigMap or Secret changes that they name, and that this
    /// pass has applied or kept.
    ///
    /// For one that is not a child, put its [`digest`](crate::digest) in an annotation of the pod
    /// template.
    pub fn rolling_on_config(mut self) -> Self {
        self.options.roll = true;
        self
    }
}

impl<'a, K> Apply<'a, K> {
    fn poll_from(
        &mut self,
        start: fn(&'a mut Children, K, Options) -> BoxFuture<'a, Result<K>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<K>> {
        if let Some((children, child)) = self.call.take() {
            self.running = Some(start(children, *child, self.options));
        }
        let running = self.running.as_mut().expect("the first poll starts it");
        running.as_mut().poll(cx)
    }
}

#[diagnostic::do_not_recommend]
impl<K: Object> Future for Apply<'_, K> {
    type Output = Result<K>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<K>> {
        self.poll_from(Self::start, cx)
    }
}

impl<'a, K: Object> Apply<'a, K> {
    fn start(
        children: &'a mut Children,
        mut child: K,
        options: Options,
    ) -> BoxFuture<'a, Result<K>> {
        Box::pin(spans::apply(async move {
            let kind = Kind::of::<K>();
            children.name_span(&kind, child.meta());
            if let Some(deployment) =
                (&mut child as &mut (dyn Any + Send)).downcast_mut::<Deployment>()
            {
                Box::pin(children.set_max_unavailable(deployment)).await?;
            }
            let entry = children.apply_typed(&kind, child, options).await?;
            children.release_if_retained(&kind, &entry, options);
            if is_stateful_set(&kind) {
                // Boxed, since few applies come here.
                Box::pin(children.grow_late_claims(&kind, &entry)).await?;
            }
            Ok(Arc::unwrap_or_clone(entry.view(&kind)?))
        }))
    }
}

/// A child without a Rust type, in a call of [`Context::apply_dynamic`](crate::Context::apply_dynamic).
#[derive(Debug)]
pub struct DynamicChild(DynamicObject);

impl Future for Apply<'_, DynamicChild> {
    type Output = Result<DynamicObject>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<DynamicObject>> {
        self.poll_from(DynamicChild::start, cx)
            .map_ok(|DynamicChild(stored)| stored)
    }
}

impl DynamicChild {
    fn start(
        children: &mut Children,
        Self(child): Self,
        options: Options,
    ) -> BoxFuture<'_, Result<Self>> {
        Box::pin(spans::apply(async move {
            let kind = children.register_kind(&child).await?;
            children.name_span(&kind, &child.metadata);
            // To a built-in kind a null is the same as an absent field. A custom one may store it.
            let json = if kind.is_built_in() {
                encode(&child)?
            } else {
                serde_json::to_value(&child)?
            };
            let entry = children.apply_json(&kind, json, None, options).await?;
            children.release_if_retained(&kind, &entry, options);
            let stored = entry.stored().unwrap_or_default();
            // The items of a list come without their kind.
            Ok(Self(DynamicObject {
                types: child.types,
                ..serde_json::from_value(stored)?
            }))
        }))
    }
}
