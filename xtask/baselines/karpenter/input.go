// The input file of bench-planner, as Karpenter's types.

package main

import (
	"encoding/json"
	"os"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

type input struct {
	types   []*cloudprovider.InstanceType
	pools   []*v1.NodePool
	daemons []*corev1.Pod
	pods    []*corev1.Pod
}

// header is the file's first value. The instance types follow it, and then the pods.
type header struct {
	Pools      []pool
	DaemonSets []appsv1.DaemonSet
	Types      int
}

type pool struct {
	Name         string
	Requirements []v1.NodeSelectorRequirementWithMinValues
	Taints       []corev1.Taint
	Limits       v1.Limits
}

type instanceType struct {
	Name        string
	Labels      map[string]string
	Capacity    corev1.ResourceList
	Allocatable corev1.ResourceList
	Offerings   []struct {
		Zone         string
		CapacityType string
		Price        float64
	}
}

func readInput(path string) (*input, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	decoder, in := json.NewDecoder(file), &input{}
	var head header
	if err := decoder.Decode(&head); err != nil {
		return nil, err
	}
	for _, pool := range head.Pools {
		in.pools = append(in.pools, pool.convert())
	}
	for _, set := range head.DaemonSets {
		meta := metav1.ObjectMeta{Name: set.Name, Namespace: set.Namespace, UID: types.UID(set.Name)}
		in.daemons = append(in.daemons, &corev1.Pod{ObjectMeta: meta, Spec: set.Spec.Template.Spec})
	}
	for range head.Types {
		var kind instanceType
		if err := decoder.Decode(&kind); err != nil {
			return nil, err
		}
		in.types = append(in.types, kind.convert())
	}
	for decoder.More() {
		pod := &corev1.Pod{}
		if err := decoder.Decode(pod); err != nil {
			return nil, err
		}
		in.pods = append(in.pods, pod)
	}
	return in, nil
}

func (p pool) convert() *v1.NodePool {
	converted := &v1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: p.Name, UID: types.UID(p.Name)}}
	converted.Spec.Limits = p.Limits
	converted.Spec.Template.Spec = v1.NodeClaimTemplateSpec{
		Requirements: p.Requirements,
		Taints:       p.Taints,
		NodeClassRef: &v1.NodeClassReference{Group: "seaworthy.dev", Kind: "SimulatedNodeClass", Name: "default"},
	}
	return converted
}

func (t instanceType) convert() *cloudprovider.InstanceType {
	var offerings cloudprovider.Offerings
	var zones, capacityTypes []string
	for _, offering := range t.Offerings {
		labels := map[string]string{corev1.LabelTopologyZone: offering.Zone, v1.CapacityTypeLabelKey: offering.CapacityType}
		offerings = append(offerings, &cloudprovider.Offering{
			Requirements: scheduling.NewLabelRequirements(labels),
			Price:        offering.Price,
			Available:    true,
		})
		zones, capacityTypes = append(zones, offering.Zone), append(capacityTypes, offering.CapacityType)
	}
	requirements := scheduling.NewLabelRequirements(t.Labels)
	requirements.Add(
		scheduling.NewRequirement(corev1.LabelInstanceTypeStable, corev1.NodeSelectorOpIn, t.Name),
		scheduling.NewRequirement(corev1.LabelTopologyZone, corev1.NodeSelectorOpIn, zones...),
		scheduling.NewRequirement(v1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, capacityTypes...),
	)
	// A provider registers the labels that it sets.
	v1.WellKnownLabels.Insert(requirements.Keys().UnsortedList()...)
	converted := &cloudprovider.InstanceType{
		Name:         t.Name,
		Requirements: requirements,
		Offerings:    offerings,
		Capacity:     t.Capacity,
		Overhead:     &cloudprovider.InstanceTypeOverhead{KubeReserved: resources.Subtract(t.Capacity, t.Allocatable)},
	}
	// It is computed on first use, which a running Karpenter has behind it.
	converted.Allocatable()
	return converted
}
