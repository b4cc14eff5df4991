// Reconciles a WebApp: a ConfigMap, a Deployment and, once enough of that runs, a Service.

package main

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

// The index of unschedulable pods, by their WebApp.
const stranded = "stranded"

type reconciler struct {
	client.Client
}

func setUp(ctx context.Context, mgr ctrl.Manager) error {
	strandedOf := func(pod client.Object) []string {
		if isUnschedulable(pod.(*corev1.Pod)) {
			return []string{pod.GetLabels()[appLabel]}
		}
		return nil
	}
	if err := mgr.GetFieldIndexer().IndexField(ctx, &corev1.Pod{}, stranded, strandedOf); err != nil {
		return err
	}
	// Every other change of a pod shows in its Deployment's status. An update is mapped in both of its states.
	toWebApp := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, pod client.Object) (requests []ctrl.Request) {
		for _, name := range strandedOf(pod) {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKey{Namespace: pod.GetNamespace(), Name: name}})
		}
		return requests
	})
	return ctrl.NewControllerManagedBy(mgr).
		For(&WebApp{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Owns(&corev1.ConfigMap{}).
		Owns(&appsv1.Deployment{}).
		Owns(&corev1.Service{}).
		Watches(&corev1.Pod{}, toWebApp).
		WithOptions(controller.Options{MaxConcurrentReconciles: 16}).
		Complete(reconciler{mgr.GetClient()})
}

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	app := &WebApp{}
	if err := r.Get(ctx, request.NamespacedName, app); err != nil || app.DeletionTimestamp != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if err := ensure(ctx, r, app, &corev1.ConfigMap{}, shapeConfigMap); err != nil {
		return ctrl.Result{}, err
	}
	server := &appsv1.Deployment{}
	if err := ensure(ctx, r, app, server, shapeDeployment); err != nil {
		return ctrl.Result{}, err
	}
	var waiting corev1.PodList
	if err := r.List(ctx, &waiting, client.InNamespace(app.Namespace), client.MatchingFields{stranded: app.Name}); err != nil {
		return ctrl.Result{}, err
	}

	wanted, status := app.Spec.Replicas, server.Status
	rolledOut := status.ObservedGeneration >= server.Generation && status.UpdatedReplicas == wanted && status.Replicas == wanted
	serving := status.AvailableReplicas >= min(wanted, 1)
	ready := rolledOut && serving && status.AvailableReplicas+int32(len(waiting.Items)) >= wanted
	if ready {
		if err := ensure(ctx, r, app, &corev1.Service{}, shapeService); err != nil {
			return ctrl.Result{}, err
		}
	}
	return ctrl.Result{}, r.report(ctx, app, ready, serving, ready && status.AvailableReplicas < wanted)
}

// ensure creates the child or patches what differs. Unlike CreateOrUpdate, it meets no conflict with another
// controller's status write, and unlike CreateOrPatch it converts nothing while nothing differs.
func ensure[T client.Object](ctx context.Context, c client.Client, app *WebApp, child T, shape func(*WebApp, T)) error {
	log := ctrl.LoggerFrom(ctx)
	if err := c.Get(ctx, client.ObjectKeyFromObject(app), child); client.IgnoreNotFound(err) != nil {
		return err
	} else if err != nil {
		child.SetName(app.Name)
		child.SetNamespace(app.Namespace)
		child.SetLabels(labels.Set{managedBy: manager})
		shape(app, child)
		if err := ctrl.SetControllerReference(app, child, c.Scheme()); err != nil {
			return err
		}
		log.Info("creating", "child", fmt.Sprintf("%T", child))
		return c.Create(ctx, child)
	}
	if !metav1.IsControlledBy(child, app) {
		return fmt.Errorf("%T %s belongs to another", child, app.Name)
	}
	before := child.DeepCopyObject().(T)
	shape(app, child)
	if equality.Semantic.DeepEqual(before, child) {
		return nil
	}
	log.Info("patching", "child", fmt.Sprintf("%T", child))
	return c.Patch(ctx, child, client.MergeFrom(before))
}

// report writes the status if it has changed.
func (r reconciler) report(ctx context.Context, app *WebApp, ready, serving, degraded bool) error {
	before, reason := app.DeepCopy(), "Progressing"
	if degraded {
		reason = "Unschedulable"
	} else if ready {
		reason = "Reconciled"
	}
	changed := app.Status.ObservedGeneration != app.Generation
	app.Status.ObservedGeneration = app.Generation
	set := func(kind string, holds bool) {
		condition := metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: reason, ObservedGeneration: app.Generation}
		if holds {
			condition.Status = metav1.ConditionTrue
		}
		changed = meta.SetStatusCondition(&app.Status.Conditions, condition) || changed
	}
	set("Ready", ready)
	set("Available", serving)
	set("Degraded", degraded)
	if !changed {
		return nil
	}
	ctrl.LoggerFrom(ctx).Info("state changed", "reason", reason)
	return r.Status().Patch(ctx, app, client.MergeFrom(before))
}

func isUnschedulable(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(it corev1.PodCondition) bool {
		return it.Type == corev1.PodScheduled && it.Reason == corev1.PodReasonUnschedulable
	})
}
