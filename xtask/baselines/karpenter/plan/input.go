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

	"seaworthy.dev/baselines/karpenter/internal/catalog"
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
		var kind catalog.InstanceType
		if err := decoder.Decode(&kind); err != nil {
			return nil, err
		}
		in.types = append(in.types, kind.Convert())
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
