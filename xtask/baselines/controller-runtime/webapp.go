// The WebApp resource.

package main

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

type WebApp struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              WebAppSpec   `json:"spec"`
	Status            WebAppStatus `json:"status"`
}

type WebAppSpec struct {
	Image      string            `json:"image"`
	Replicas   int32             `json:"replicas"`
	Env        map[string]string `json:"env,omitempty"`
	OnePerNode bool              `json:"onePerNode"`
}

type WebAppStatus struct {
	ObservedGeneration int64              `json:"observedGeneration"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

type WebAppList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []WebApp `json:"items"`
}

func addWebApp(scheme *runtime.Scheme) error {
	version := schema.GroupVersion{Group: "examples.seaworthy.dev", Version: "v1"}
	scheme.AddKnownTypes(version, &WebApp{}, &WebAppList{})
	metav1.AddToGroupVersion(scheme, version)
	return nil
}

func (app *WebApp) DeepCopy() *WebApp {
	other := *app
	app.ObjectMeta.DeepCopyInto(&other.ObjectMeta)
	other.Spec.Env = maps.Clone(app.Spec.Env)
	other.Status.Conditions = slices.Clone(app.Status.Conditions)
	return &other
}

func (app *WebApp) DeepCopyObject() runtime.Object {
	return app.DeepCopy()
}

func (list *WebAppList) DeepCopyObject() runtime.Object {
	other := *list
	list.ListMeta.DeepCopyInto(&other.ListMeta)
	other.Items = make([]WebApp, len(list.Items))
	for i := range list.Items {
		other.Items[i] = *list.Items[i].DeepCopy()
	}
	return &other
}
