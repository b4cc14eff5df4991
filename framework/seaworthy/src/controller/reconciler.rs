//! The trait that an author implements, and how a pass calls it.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::Context;
use crate::api::{Kind, Object, Result};
use crate::cache::Entry;

/// The logic of a controller: it makes the cluster match one resource.
///
/// A *pass* is one call of [`reconcile`](Reconciler::reconcile). It runs from the top each time, says what
/// should exist, and keeps nothing for the next. It runs when the resource, one of its children, or anything
/// else that the last pass read has changed, and never twice at once for one resource.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a reconciler",
    label = "write `impl Reconciler for` a type of your own, with `type Resource` and `async fn reconcile`"
)]
pub trait Reconciler: Send + Sync + 'static {
    /// The kind that is reconciled.
    type Resource: Object;

    /// Applies the children of `resource` and waits at its gates. It is not called for one that is being deleted.
    fn reconcile(
        &self,
        resource: &Self::Resource,
        cx: &mut Context,
    ) -> impl Future<Output = Result> + Send; // Keep a guard or an Rc in a block with no `.await`.

    /// Undoes what owner references cannot, for a controller with a [`Controller::finalizer`](crate::Controller::finalizer).
    ///
    /// The resource goes once this succeeds. It can be called again after that.
    fn cleanup(
        &self,
        _resource: &Self::Resource,
        _cx: &mut Context,
    ) -> impl Future<Output = Result> + Send {
        async { Ok(()) }
    }

    /// Whether `resource` is this operator's business. Any other gets no pass, no finalizer and no status.
    fn manages(&self, _resource: &Self::Resource) -> bool {
        true
    }
}

/// A [`Reconciler`] without its types.
pub(super) trait DynReconciler: Send + Sync {
    fn manages(&self, entry: &Entry, kind: &Kind) -> bool;

    /// Calls `cleanup` for a resource that is being deleted, and `reconcile` for any other.
    fn run(self: Arc<Self>, cx: Context) -> BoxFuture<'static, (Result, Context)>;
}

impl<R: Reconciler> DynReconciler for R {
    fn manages(&self, entry: &Entry, kind: &Kind) -> bool {
        entry
            .view::<R::Resource>(kind)
            .map_or(true, |resource| Reconciler::manages(self, &resource))
    }

    fn run(self: Arc<Self>, mut cx: Context) -> BoxFuture<'static, (Result, Context)> {
        Box::pin(async move {
            let pass = cx.pass.clone();
            let resource = match pass.owner.entry.view::<R::Resource>(pass.owner.kind()) {
                Ok(resource) => resource,
                Err(error) => return (Err(error.into()), cx),
            };
            loop {
                let code = async {
                    if pass.owner.entry.terminating {
                        self.cleanup(&resource, &mut cx).await
                    } else {
                        self.reconcile(&resource, &mut cx).await
                    }
                };
                match pass.attempt(code).await {
                    Some(result) => return (result, cx),
                    None => cx.start_over(),
                }
            }
        })
    }
}
