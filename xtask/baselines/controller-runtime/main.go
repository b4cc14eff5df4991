// The WebApp operator of examples/webapp on controller-runtime, for `cargo xtask bench framework`.
package main

import (
	"net"
	"os"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

func main() {
	ctrl.SetLogger(zap.New())
	if err := run(); err != nil {
		ctrl.Log.Error(err, "stopped")
		os.Exit(1)
	}
}

func run() error {
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(corev1.AddToScheme, appsv1.AddToScheme, addWebApp)
	if err := kinds.AddToScheme(scheme); err != nil {
		return err
	}
	// It has no rate limit.
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	host := os.Getenv("POD_IP")
	if host == "" {
		host = "127.0.0.1"
	}
	ours := labels.SelectorFromSet(labels.Set{managedBy: manager})
	mgr, err := ctrl.NewManager(config, ctrl.Options{
		Scheme:  scheme,
		Metrics: metrics.Options{BindAddress: net.JoinHostPort(host, "8081")},
		Client: client.Options{
			FieldOwner: manager,
			// Without this a stale cache makes it repeat writes.
			Cache: &client.CacheOptions{EnableReadYourWritesConsistency: new(true)},
		},
		Cache: cache.Options{
			DefaultTransform: cache.TransformStripManagedFields(),
			ByObject: map[client.Object]cache.ByObject{
				&corev1.ConfigMap{}:  {Label: ours},
				&corev1.Service{}:    {Label: ours},
				&appsv1.Deployment{}: {Label: ours},
				&corev1.Pod{}:        {Label: ours, Transform: trimPod},
			},
		},
	})
	if err != nil {
		return err
	}
	ctx := ctrl.SetupSignalHandler()
	if err := setUp(ctx, mgr); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

// trimPod keeps what says whose pod it is, and whether it lacks a node.
func trimPod(object any) (any, error) {
	pod, ok := object.(*corev1.Pod)
	if !ok {
		return object, nil
	}
	small := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Name: pod.Name, Namespace: pod.Namespace, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
		Labels: pod.Labels, DeletionTimestamp: pod.DeletionTimestamp,
	}}
	if isUnschedulable(pod) {
		small.Status.Conditions = pod.Status.Conditions
	}
	return small, nil
}
