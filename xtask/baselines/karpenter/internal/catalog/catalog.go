// Package catalog reads Seaworthy's instance types, as bench-planner writes them.
package catalog

import (
	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

// InstanceType is one JSON value of a file.
type InstanceType struct {
	Name        string
	Labels      map[string]string
	Capacity    corev1.ResourceList
	Allocatable corev1.ResourceList
	AttachSlots map[string]int
	Offerings   []struct {
		Zone         string
		CapacityType string
		Price        float64
	}
}

// Convert returns the type as a provider gives it to Karpenter.
func (t InstanceType) Convert() *cloudprovider.InstanceType {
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
		Name:                   t.Name,
		Requirements:           requirements,
		Offerings:              offerings,
		Capacity:               t.Capacity,
		VolumeAttachmentLimits: t.AttachSlots,
		Overhead:               &cloudprovider.InstanceTypeOverhead{KubeReserved: resources.Subtract(t.Capacity, t.Allocatable)},
	}
	// It is computed on first use, which a running Karpenter has behind it.
	converted.Allocatable()
	return converted
}
