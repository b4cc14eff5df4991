//! Declares a controller: its [`Reconciler`], and what that touches.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, ValidationRule,
};
use kube::CustomResourceExt;

use super::controller_loop::Settings;
use super::reconciler::DynReconciler;
use super::siblings::Profile;
use super::{ControllerConfig, ControllerLoop, Reconciler, Runnable, Trigger};
use crate::api::{Access, Defined, Kind, Namespace, Object, Projection, Role, Scope, View};
use crate::workqueue::Limits;
use crate::{children, gate, status};

/// A [`Reconciler`] and what it touches. Each declaration gives a watch, a cache and permissions.
#[must_use = "each method returns the controller, which runs only once it is given to `Operator::controller`"]
pub struct Controller {
    reconciler: Arc<dyn DynReconciler>,
    type_name: &'static str,
    primary: Access,
    declared: Vec<Access>,
    crd: Option<CustomResourceDefinition>,
    settings: Settings,
    limits: Limits,
}

impl Controller {
    /// A controller for a custom resource of this operator.
    ///
    /// Its definition goes into `manifests`, with the status fields that the framework writes.
    pub fn new<R: Reconciler<Resource: Defined>>(reconciler: R) -> Self {
        let mut controller = Self::without_status(reconciler);
        controller.crd = Some(status::with_status(R::Resource::crd()));
        controller.primary = controller.primary.patch_status();
        controller.settings.reports = true;
        controller
    }

    /// A controller for a kind whose status is somebody else's, such as Node. Failures are logged and become events.
    ///
    /// Where the kind has no generation, no change to an object ends its backoff.
    pub fn without_status<R: Reconciler>(reconciler: R) -> Self {
        Self {
            reconciler: Arc::new(reconciler),
            type_name: std::any::type_name::<R>(),
            primary: Access::watch::<R::Resource>().role(Role::Primary),
            declared: Vec::new(),
            crd: None,
            settings: Settings::default(),
            limits: Limits::default(),
        }
    }

    /// Makes the API server refuse, with `message`, a resource for which the CEL `expression` is false.
    ///
    /// `self` is the whole object, so the rule can be about `self.metadata.name`.
    pub fn rule(mut self, expression: &str, message: &str) -> Self {
        let rule = ValidationRule {
            rule: expression.to_owned(),
            message: Some(message.to_owned()),
            ..ValidationRule::default()
        };
        let versions = self.crd.iter_mut().flat_map(|crd| &mut crd.spec.versions);
        for root in
            versions.filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
        {
            root.x_kubernetes_validations
                .get_or_insert_default()
                .push(rule.clone());
        }
        self
    }

    /// Reconciles only the resources in `scope`. One that leaves it keeps any finalizer that it was given.
    pub fn within(mut self, scope: Scope) -> Self {
        self.primary = self.primary.within(scope);
        self
    }

    /// Declares a kind of child, for [`Context::apply`](crate::Context::apply). A workload's pods and revisions are watched with it.
    ///
    /// Reads of the kind show this operator's children only. To read others too, add [`Controller::watches`].
    pub fn owns<K: Object>(self) -> Self {
        self.owns_within::<K>(Scope::all())
    }

    /// As [`Controller::owns`], with permissions for `scope` alone. Secrets and webhook configurations deserve it.
    pub fn owns_within<K: Object>(mut self, scope: Scope) -> Self {
        let descendants = gate::sources(&Kind::of::<K>(), &scope);
        if children::is_stateful_set(&Kind::of::<K>()) {
            // They grow with the claim templates.
            let claims = Scope {
                namespace: scope.namespace.clone(),
                ..Scope::all()
            };
            self.declared.push(
                Access::to::<PersistentVolumeClaim>()
                    .within(claims)
                    .get()
                    .patch(),
            );
        }
        self.declared
            .push(Access::own::<K>().within(scope).create().patch().delete());
        self.declared.extend(
            descendants
                .into_iter()
                .map(|access| access.role(Role::Descendant)),
        );
        // `blockOwnerDeletion` needs the second where the API server enforces owner permissions.
        self.primary = self.primary.patch().subresource("finalizers", "update");
        self
    }

    /// Declares children whose kinds are known only at run time, for [`Context::apply_dynamic`](crate::Context::apply_dynamic).
    ///
    /// `resources` are those that the generated role permits, as kubectl names them: `configmaps`,
    /// `podmonitors.monitoring.coreos.com`. An administrator can bind further roles. Whoever decides what
    /// such a child is can make any object that the operator may. Call it once.
    pub fn owns_dynamic<'a>(
        mut self,
        scope: Scope,
        resources: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let access =
            |resource| Access::to_kind(Kind::named(resource)).within(scope.clone().if_installed());
        self.declared.push(access("").role(Role::Dynamic));
        let permit = |resource| {
            access(resource)
                .get()
                .verb("list")
                .verb("watch")
                .create()
                .patch()
                .delete()
        };
        self.declared.extend(resources.into_iter().map(permit));
        self.primary = self.primary.patch().subresource("finalizers", "update");
        self
    }

    /// Declares a kind that is only read: short for `uses(Access::watch::<V>())`.
    pub fn watches<V: View>(self) -> Self {
        self.uses(Access::watch::<V>())
    }

    /// Declares any other use of a kind.
    pub fn uses(mut self, access: Access) -> Self {
        self.declared.push(access);
        self
    }

    /// Declares workloads that are not ours, to be read and given to [`Context::gate`](crate::Context::gate).
    ///
    /// Their pods are watched by each workload's own selector, for as long as a pass gates on it.
    pub fn gates_on<K: Object>(mut self, scope: Scope) -> Self {
        let descendants = gate::sources(&Kind::of::<K>(), &scope);
        self.declared
            .extend(descendants.into_iter().map(|access| Access {
                projection: None,
                ..access
            }));
        // The gate needs the whole status, of which `K` may know only a part.
        self.uses(Access {
            projection: Some(Projection::packed::<K>()),
            ..Access::watch::<K>().within(scope)
        })
    }

    /// Holds each resource with the finalizer `name` until [`Reconciler::cleanup`] has succeeded.
    pub fn finalizer(mut self, name: impl Into<String>) -> Self {
        self.settings.finalizer = Some(name.into());
        self.primary = self.primary.patch();
        self
    }

    /// Deletes the children before their owner, in the reverse order of the `owns` declarations.
    ///
    /// Without it the garbage collector takes them in any order, and no finalizer is needed. It also does
    /// that under `--cascade=foreground`, since the children keep their owner references as a fallback.
    pub fn ordered_deletion(mut self) -> Self {
        self.settings.ordered_deletion = true;
        self
    }

    /// Lets the `diff` command run this controller though it has a [`finalizer`](Self::finalizer), which suggests
    /// that it changes something outside the cluster. Each such change must follow [`leading`](crate::Cluster::leading).
    pub fn diffable(mut self) -> Self {
        self.settings.diffable = true;
        self
    }

    /// Lets `trigger` run this controller's passes.
    pub fn triggered_by(mut self, trigger: &Trigger) -> Self {
        self.settings.triggers.push(trigger.clone());
        self
    }

    /// How many passes run at once. The default is 16.
    pub fn concurrency(mut self, passes: usize) -> Self {
        self.limits.concurrency = passes.clamp(1, 256);
        self
    }

    /// How long a pass may take before it is dropped and counts as failed. The default is a minute.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.limits.timeout = timeout;
        self
    }

    /// How often a resource gets a pass though nothing changed. The default is an hour.
    pub fn resync(mut self, period: Duration) -> Self {
        self.limits.resync = period;
        self
    }
}

impl From<Controller> for Runnable {
    fn from(controller: Controller) -> Self {
        let Controller {
            reconciler,
            type_name,
            primary,
            mut declared,
            crd,
            settings,
            limits,
        } = controller;
        if declared
            .iter()
            .any(|access| may_own_beyond_references(&primary, access))
        {
            let leases = Scope {
                namespace: primary.scope.namespace.clone(),
                ..Scope::all()
            };
            declared.push(Access::to::<Lease>().within(leases).get().create());
        }
        let profile = Arc::new(Profile::new(type_name, &declared, primary.kind.clone()));
        declared.insert(0, primary);
        let config = ControllerConfig {
            reconciler,
            settings,
            limits,
            profile,
            identity: Arc::default(),
        };
        let running = config.clone();
        Runnable::new(declared, move |cluster, life| {
            ControllerLoop::prepare(running, cluster, life)
        })
        .only_on_the_leader()
        .controlling(crd, config)
    }
}

/// Whether `access` allows for a child that no owner reference can tie to a resource of `primary`.
///
/// Such an owner may need a Lease, by which an orphaning is told from a deletion.
fn may_own_beyond_references(primary: &Access, access: &Access) -> bool {
    let is_one_namespace = !matches!(access.scope.namespace, Namespace::Any);
    let is_near = access.kind.namespaced
        && is_one_namespace
        && access.scope.namespace == primary.scope.namespace;
    primary.kind.namespaced
        && (access.role == Role::Dynamic || (access.role == Role::Owned && !is_near))
}
