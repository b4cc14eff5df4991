// Karpenter's provider for the simulated cloud. A launch takes the cheapest offering that the claim allows.

package main

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"seaworthy.dev/baselines/karpenter/internal/catalog"
)

const providerPrefix = "simulated:///"

type cloud struct {
	client client.Client
	clock  fastClock

	lock sync.Mutex
	// Karpenter may be reading them, so a change replaces the slice and the type.
	types []*cloudprovider.InstanceType
}

func newCloud(client client.Client, path string, clock fastClock) (*cloud, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	made := &cloud{client: client, clock: clock}
	for decoder := json.NewDecoder(file); decoder.More(); {
		var kind catalog.InstanceType
		if err := decoder.Decode(&kind); err != nil {
			return nil, err
		}
		made.types = append(made.types, kind.Convert())
	}
	return made, nil
}

func (c *cloud) GetInstanceTypes(context.Context, *v1.NodePool) ([]*cloudprovider.InstanceType, error) {
	c.lock.Lock()
	defer c.lock.Unlock()
	return slices.Clone(c.types), nil
}

func (c *cloud) Create(ctx context.Context, claim *v1.NodeClaim) (*v1.NodeClaim, error) {
	var class SimulatedNodeClass
	if err := c.client.Get(ctx, client.ObjectKey{Name: claim.Spec.NodeClassRef.Name}, &class); err != nil {
		return nil, err
	}
	kind, offering := c.cheapest(ctx, claim)
	if kind == nil {
		return nil, cloudprovider.NewInsufficientCapacityError(errors.New("no offering is in stock"))
	}
	labels := map[string]string{}
	for _, requirements := range []scheduling.Requirements{kind.Requirements, offering.Requirements} {
		for key, requirement := range requirements {
			labels[key] = requirement.Any()
		}
	}
	instance := &SimulatedInstance{
		ObjectMeta: metav1.ObjectMeta{Name: "i-" + strings.ReplaceAll(string(claim.UID), "-", "")},
		Spec: instanceSpec{
			ClaimUID:    string(claim.UID),
			NodeName:    claim.Name,
			LaunchedAt:  metav1.NewMicroTime(time.Now()),
			BootDelay:   class.Spec.BootDelay,
			CSIDelay:    class.Spec.CSIDelay,
			Labels:      labels,
			JoinLabels:  claim.Labels,
			Taints:      slices.Concat(claim.Spec.Taints, []corev1.Taint{v1.UnregisteredNoExecuteTaint}),
			Capacity:    kind.Capacity,
			Allocatable: kind.Allocatable(),
			AttachSlots: kind.VolumeAttachmentLimits,
		},
	}
	described := describe(instance)
	// The reply is decoded into the object, whose maps belong to the catalog.
	instance.Spec = cloneMaps(instance.Spec)
	return described, c.client.Create(ctx, instance)
}

func cloneMaps(spec instanceSpec) instanceSpec {
	spec.Labels, spec.JoinLabels = maps.Clone(spec.Labels), maps.Clone(spec.JoinLabels)
	spec.Capacity, spec.Allocatable = spec.Capacity.DeepCopy(), spec.Allocatable.DeepCopy()
	spec.AttachSlots = maps.Clone(spec.AttachSlots)
	return spec
}

func (c *cloud) cheapest(ctx context.Context, claim *v1.NodeClaim) (best *cloudprovider.InstanceType, its *cloudprovider.Offering) {
	wanted := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...)
	names := wanted.Get(corev1.LabelInstanceTypeStable)
	types, _ := c.GetInstanceTypes(ctx, nil)
	for _, kind := range types {
		if !names.Has(kind.Name) {
			continue
		}
		// Zones cost the same, and EC2 prefers none of them.
		offerings := kind.Offerings.Available().Compatible(wanted)
		for _, index := range rand.Perm(len(offerings)) {
			if its == nil || offerings[index].Price < its.Price {
				best, its = kind, offerings[index]
			}
		}
	}
	return best, its
}

func (c *cloud) Delete(ctx context.Context, claim *v1.NodeClaim) error {
	name := strings.TrimPrefix(claim.Status.ProviderID, providerPrefix)
	return asClaimError(c.client.Delete(ctx, &SimulatedInstance{ObjectMeta: metav1.ObjectMeta{Name: name}}))
}

func (c *cloud) Get(ctx context.Context, providerID string) (*v1.NodeClaim, error) {
	var instance SimulatedInstance
	if err := c.client.Get(ctx, client.ObjectKey{Name: strings.TrimPrefix(providerID, providerPrefix)}, &instance); err != nil {
		return nil, asClaimError(err)
	}
	return describe(&instance), nil
}

func (c *cloud) List(ctx context.Context) (claims []*v1.NodeClaim, err error) {
	var instances SimulatedInstanceList
	err = c.client.List(ctx, &instances)
	for _, instance := range instances.Items {
		claims = append(claims, describe(&instance))
	}
	return claims, err
}

func describe(instance *SimulatedInstance) *v1.NodeClaim {
	spec := cloneMaps(instance.Spec)
	return &v1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: spec.NodeName, Labels: spec.Labels, DeletionTimestamp: instance.DeletionTimestamp},
		Status: v1.NodeClaimStatus{
			ProviderID:  providerPrefix + instance.Name,
			Capacity:    spec.Capacity,
			Allocatable: spec.Allocatable,
		},
	}
}

func asClaimError(err error) error {
	if apierrors.IsNotFound(err) {
		return cloudprovider.NewNodeClaimNotFoundError(err)
	}
	return err
}

func (c *cloud) IsDrifted(context.Context, *v1.NodeClaim) (cloudprovider.DriftReason, error) {
	return "", nil
}

func (c *cloud) Reboot(context.Context, *v1.NodeClaim, string) error {
	return errors.New("the simulated cloud reboots nothing")
}

func (c *cloud) RepairPolicies() []cloudprovider.RepairPolicy { return nil }
func (c *cloud) Name() string                                 { return "simulated" }

func (c *cloud) GetSupportedNodeClasses() []status.Object {
	return []status.Object{&SimulatedNodeClass{}}
}
