// Acts on a spot notice as Karpenter's AWS provider does: deletes the claim, and avoids its offering for a while.

package main

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
)

const avoidFor = 3 * time.Minute

type interruptions struct {
	cloud *cloud
}

func (i interruptions) Register(_ context.Context, manager manager.Manager) error {
	return ctrl.NewControllerManagedBy(manager).Named("interruption").For(&SimulatedInstance{}).
		Complete(reconcile.AsReconciler(manager.GetClient(), i))
}

func (i interruptions) Reconcile(ctx context.Context, instance *SimulatedInstance) (reconcile.Result, error) {
	if instance.Spec.Notice == "" {
		return reconcile.Result{}, nil
	}
	var claim v1.NodeClaim
	err := i.cloud.client.Get(ctx, client.ObjectKey{Name: instance.Spec.NodeName}, &claim)
	if err != nil || claim.DeletionTimestamp != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	i.cloud.setAvailable(instance.Spec.Labels, false)
	go func() {
		i.cloud.clock.Sleep(avoidFor)
		i.cloud.setAvailable(instance.Spec.Labels, true)
	}()
	return reconcile.Result{}, client.IgnoreNotFound(i.cloud.client.Delete(ctx, &claim))
}

// setAvailable changes the offering from which a node with these labels comes.
func (c *cloud) setAvailable(labels map[string]string, available bool) {
	c.lock.Lock()
	defer c.lock.Unlock()
	index := slices.IndexFunc(c.types, func(kind *cloudprovider.InstanceType) bool {
		return kind.Name == labels[corev1.LabelInstanceTypeStable]
	})
	changed := c.types[index].DeepCopy()
	for _, offering := range changed.Offerings {
		if offering.Zone() == labels[corev1.LabelTopologyZone] && offering.CapacityType() == labels[v1.CapacityTypeLabelKey] {
			offering.Available = available
		}
	}
	c.types[index] = changed
}
