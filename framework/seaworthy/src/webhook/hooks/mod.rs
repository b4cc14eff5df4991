//! Typed webhooks, which the operator's own pods serve.
//!
//! An author's [`Hooks`] for each kind are gathered in one [`HookSet`]. From it follow the objects
//! in the `manifests`, and the `daemon` that routes each request to a `review` or a `conversion`.

mod conversion;
mod daemon;
mod manifests;
mod review;
mod shell;
mod three_way_merge;

use std::fmt::Display;
use std::sync::Arc;

use kube::CustomResourceExt;
use kube::core::Expression;
use kube::core::object::HasSpec;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::conversion::ServedVersion;
pub(crate) use self::daemon::HookSet;
pub use self::review::Review;
use self::review::{AdmissionFn, HookFn, Stage, block_on};
use super::Denial;
use crate::api::{Access, Kind, Object, View};

/// The defaulting, validating and conversion webhooks of the kind `K`, for
/// [`Operator::hooks`](crate::Operator::hooks).
///
/// Their Service and registrations go into `manifests`. Every replica serves them, and the operator
/// issues and renews their certificate. They fail closed, after ten seconds. Run from a shell, the
/// operator serves them to the local cluster, and to no other.
///
/// ```no_run
/// use seaworthy::webhook::{Denial, Hooks, Review};
///
/// #[seaworthy::resource(group = "example.com", version = "v1", kind = "Bucket", namespaced)]
/// pub struct BucketSpec {
///     region: Option<String>,
/// }
///
/// async fn validate(bucket: &Bucket, review: &mut Review<Bucket>) -> Result<(), Denial> {
///     match review.old() {
///         Some(old) if old.spec.region != bucket.spec.region => Err(Denial::new("spec.region cannot change")),
///         _ => Ok(()),
///     }
/// }
///
/// let hooks = Hooks::<Bucket>::new().validate(validate).defaults(async |bucket, _| {
///     bucket.spec.region.get_or_insert_with(|| "north".to_owned());
///     Ok(())
/// });
/// let operator = seaworthy::Operator::new("buckets", "1.0.0").hooks(hooks);
/// ```
///
/// An update that changes only finalizers or owner references is not reviewed, so neither a new
/// rule nor a webhook that is down can keep an object from going. For a kind that the operator does
/// not define, `kube-system` and the operator's own namespace are left out.
#[must_use = "each method returns the hooks, which are served only once they are given to `Operator::hooks`"]
pub struct Hooks<K> {
    steps: Vec<(Stage, HookFn<K>)>,
    hooks: KindHooks,
}

/// [`Hooks`] without their type.
#[derive(Clone)]
struct KindHooks {
    kind: Kind,
    calls: Vec<(Stage, AdmissionFn)>,
    versions: Vec<ServedVersion>,
    namespaces: Vec<Expression>,
    declared: Vec<Access>,
}

impl<K: Object> Hooks<K> {
    /// No webhook yet.
    pub fn new() -> Self {
        let hooks = KindHooks {
            kind: Kind::of::<K>(),
            calls: Vec::new(),
            versions: Vec::new(),
            namespaces: Vec::new(),
            declared: Vec::new(),
        };
        Self {
            steps: Vec::new(),
            hooks,
        }
    }

    /// Has `fill` change each object that is created or updated, before it is validated.
    ///
    /// Only what it changes is patched, so fields that `K` does not know stay. It can be called
    /// twice for one request. A constant default needs no webhook: `#[serde(default)]` puts it in
    /// the schema.
    pub fn defaults(
        mut self,
        fill: impl AsyncFn(&mut K, &mut Review<K>) -> Result<(), Denial> + Send + Sync + 'static,
    ) -> Self {
        let hook: HookFn<K> = Box::new(move |object, review| block_on(fill(object, review)));
        self.steps.push((Stage::Default, hook));
        self
    }

    /// Has `check` allow or deny each object that is created or updated. One that is no `K` is
    /// denied.
    pub fn validate(
        mut self,
        check: impl AsyncFn(&K, &mut Review<K>) -> Result<(), Denial> + Send + Sync + 'static,
    ) -> Self {
        let hook: HookFn<K> = Box::new(move |object, review| block_on(check(object, review)));
        self.steps.push((Stage::Validate, hook));
        self
    }

    /// Has `check` allow or deny each deletion, the garbage collector's too. An object that is no
    /// `K` may go.
    pub fn validate_deletion(
        mut self,
        check: impl AsyncFn(&K, &mut Review<K>) -> Result<(), Denial> + Send + Sync + 'static,
    ) -> Self {
        let hook: HookFn<K> = Box::new(move |object, review| block_on(check(object, review)));
        self.steps.push((Stage::Delete, hook));
        self
    }

    /// Serves `V` as a further version of `K`, which stays the one that is stored and reconciled.
    ///
    /// Write `From` or `TryFrom` each way between the two specs. What one version cannot express is
    /// kept in an annotation and restored on the way back, so an old client loses nothing. All
    /// versions have `K`'s status.
    ///
    /// ```no_run
    /// mod v1alpha1 {
    ///     #[seaworthy::resource(group = "example.com", version = "v1alpha1", kind = "Disk", deprecated)]
    ///     pub struct DiskSpec {
    ///         pub gigabytes: i32,
    ///     }
    /// }
    ///
    /// #[seaworthy::resource(group = "example.com", version = "v1", kind = "Disk")]
    /// pub struct DiskSpec {
    ///     size: i32,
    ///     encrypted: bool,
    /// }
    ///
    /// impl From<v1alpha1::DiskSpec> for DiskSpec {
    ///     fn from(old: v1alpha1::DiskSpec) -> Self {
    ///         Self { size: old.gigabytes, encrypted: false }
    ///     }
    /// }
    ///
    /// impl From<DiskSpec> for v1alpha1::DiskSpec {
    ///     fn from(new: DiskSpec) -> Self {
    ///         Self { gigabytes: new.size }
    ///     }
    /// }
    ///
    /// fn main() {
    ///     let hooks = seaworthy::webhook::Hooks::<Disk>::new().version::<v1alpha1::Disk>();
    /// }
    /// ```
    pub fn version<V>(mut self) -> Self
    where
        K: HasSpec<Spec: Serialize + DeserializeOwned + TryFrom<V::Spec, Error: Display>>,
        V: CustomResourceExt + HasSpec,
        V::Spec: Serialize + DeserializeOwned + TryFrom<<K as HasSpec>::Spec, Error: Display>,
    {
        self.hooks
            .versions
            .push(ServedVersion::new::<V::Spec, <K as HasSpec>::Spec>(V::crd()));
        self
    }

    /// Defaults and validates only in namespaces whose labels meet this, and any earlier,
    /// condition.
    pub fn in_namespaces(mut self, condition: Expression) -> Self {
        self.hooks.namespaces.push(condition);
        self
    }

    /// Declares a kind that a [`Review`] reads: short for `uses(Access::watch::<V>())`.
    pub fn watches<V: View>(self) -> Self {
        self.uses(Access::watch::<V>())
    }

    /// Declares any other use of a kind. A webhook should only read, since the request may still
    /// fail.
    pub fn uses(mut self, access: Access) -> Self {
        self.hooks.declared.push(access);
        self
    }
}

impl<K: Object> Default for Hooks<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl HookSet {
    pub(crate) fn add<K: Object>(&mut self, Hooks { steps, mut hooks }: Hooks<K>) {
        let steps = Arc::new(steps);
        for stage in Stage::ALL {
            if steps.iter().any(|(at, _)| *at == stage) {
                let steps = steps.clone();
                let call: AdmissionFn =
                    Arc::new(move |request, cluster| stage.run(&steps, request, cluster));
                hooks.calls.push((stage, call));
            }
        }
        self.kinds.push(hooks);
    }
}
