//! The builder that `Context::apply` returns, and the options that can be set on it.

use std::any::Any;
use std::sync::Arc;

use futures::future::BoxFuture;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::DynamicObject;

use crate::api::{Kind, Object, Result, encode};
use crate::children::{Children, is_stateful_set};

/// A call of [`Context::apply`](crate::Context::apply). It happens when it is awaited.
#[must_use = "nothing is applied until this is awaited"]
pub struct Apply<'a, K> {
    children: &'a mut Children,
    child: K,
    options: Options,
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
            children: self,
            child,
            options: Options::default(),
        }
    }

    pub(crate) fn apply_dynamic(&mut self, child: DynamicObject) -> Apply<'_, DynamicChild> {
        Apply {
            children: self,
            child: DynamicChild(Box::new(child)),
            options: Options {
                dynamic: true,
                ..Options::default()
            },
        }
    }
}

impl<K: std::fmt::Debug> std::fmt::Debug for Apply<'_, K> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Apply").field(&self.child).finish()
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

impl<'a, K: Object> IntoFuture for Apply<'a, K> {
    type Output = Result<K>;
    type IntoFuture = BoxFuture<'a, Result<K>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self {
            children,
            mut child,
            options,
        } = self;
        Box::pin(async move {
            let kind = Kind::of::<K>();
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
        })
    }
}

/// A child without a Rust type, in a call of [`Context::apply_dynamic`](crate::Context::apply_dynamic).
#[derive(Debug)]
pub struct DynamicChild(Box<DynamicObject>);

impl<'a> IntoFuture for Apply<'a, DynamicChild> {
    type Output = Result<DynamicObject>;
    type IntoFuture = BoxFuture<'a, Result<DynamicObject>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self {
            children,
            child: DynamicChild(child),
            options,
        } = self;
        Box::pin(async move {
            let kind = children.register_kind(&child).await?;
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
            Ok(DynamicObject {
                types: child.types,
                ..serde_json::from_value(stored)?
            })
        })
    }
}
