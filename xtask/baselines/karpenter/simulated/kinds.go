// The simulated cloud's kinds, with the fields that this provider uses.

package main

import (
	"slices"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

func init() {
	version := schema.GroupVersion{Group: "seaworthy.dev", Version: "v1"}
	metav1.AddToGroupVersion(scheme.Scheme, version)
	scheme.Scheme.AddKnownTypes(version,
		&SimulatedNodeClass{}, &SimulatedNodeClassList{}, &SimulatedInstance{}, &SimulatedInstanceList{})
}

type SimulatedNodeClass struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		BootDelay string `json:"bootDelay"`
		CSIDelay  string `json:"csiDelay"`
	} `json:"spec"`
	Status struct {
		Conditions []status.Condition `json:"conditions"`
	} `json:"status"`
}

func (c *SimulatedNodeClass) GetConditions() []status.Condition    { return c.Status.Conditions }
func (c *SimulatedNodeClass) SetConditions(all []status.Condition) { c.Status.Conditions = all }

func (c *SimulatedNodeClass) StatusConditions(settings ...status.ForOption) status.ConditionSet {
	return status.NewReadyConditions().For(c, settings...)
}

func (c *SimulatedNodeClass) DeepCopyObject() runtime.Object {
	clone := *c
	clone.ObjectMeta = *c.ObjectMeta.DeepCopy()
	clone.Status.Conditions = slices.Clone(c.Status.Conditions)
	return &clone
}

type SimulatedNodeClassList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []SimulatedNodeClass `json:"items"`
}

func (l *SimulatedNodeClassList) DeepCopyObject() runtime.Object {
	return &SimulatedNodeClassList{l.TypeMeta, l.ListMeta, slices.Clone(l.Items)}
}

type SimulatedInstance struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              instanceSpec `json:"spec"`
}

// instanceSpec is never changed here once it is made, so copies share its maps.
type instanceSpec struct {
	ClaimUID    string              `json:"claimUid"`
	NodeName    string              `json:"nodeName"`
	LaunchedAt  metav1.MicroTime    `json:"launchedAt"`
	BootDelay   string              `json:"bootDelay"`
	CSIDelay    string              `json:"csiDelay"`
	Notice      string              `json:"notice,omitempty"`
	Labels      map[string]string   `json:"labels"`
	JoinLabels  map[string]string   `json:"joinLabels"`
	Taints      []corev1.Taint      `json:"taints"`
	Capacity    corev1.ResourceList `json:"capacity"`
	Allocatable corev1.ResourceList `json:"allocatable"`
	AttachSlots map[string]int      `json:"attachSlots"`
}

func (i *SimulatedInstance) DeepCopyObject() runtime.Object {
	return &SimulatedInstance{i.TypeMeta, *i.ObjectMeta.DeepCopy(), i.Spec}
}

type SimulatedInstanceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []SimulatedInstance `json:"items"`
}

func (l *SimulatedInstanceList) DeepCopyObject() runtime.Object {
	return &SimulatedInstanceList{l.TypeMeta, l.ListMeta, slices.Clone(l.Items)}
}
