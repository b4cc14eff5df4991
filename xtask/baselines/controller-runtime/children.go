// The fields that a WebApp sets on its children. Whatever the API server has defaulted is left as it is.

package main

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	managedBy = "app.kubernetes.io/managed-by"
	manager   = "webapp"
	appLabel  = "app"
	port      = 8080
)

func shapeConfigMap(app *WebApp, config *corev1.ConfigMap) {
	config.Data = app.Spec.Env
}

func shapeDeployment(app *WebApp, server *appsv1.Deployment) {
	metav1.SetMetaDataLabel(&server.ObjectMeta, appLabel, app.Name)
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{appLabel: app.Name}}
	server.Spec.Replicas, server.Spec.Selector = new(app.Spec.Replicas), selector

	template := &server.Spec.Template
	metav1.SetMetaDataLabel(&template.ObjectMeta, appLabel, app.Name)
	metav1.SetMetaDataLabel(&template.ObjectMeta, managedBy, manager)
	// fmt prints a map in the order of its keys.
	env := sha256.Sum256(fmt.Appendf(nil, "%q", app.Spec.Env))
	metav1.SetMetaDataAnnotation(&template.ObjectMeta, "examples.seaworthy.dev/env", hex.EncodeToString(env[:16]))
	if len(template.Spec.Containers) == 0 {
		template.Spec.Containers = make([]corev1.Container, 1)
	}
	container := &template.Spec.Containers[0]
	container.Name, container.Image = "app", app.Spec.Image
	container.Ports = []corev1.ContainerPort{{ContainerPort: port, Protocol: corev1.ProtocolTCP}}
	source := &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: app.Name}}
	container.EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: source}}

	term := corev1.PodAffinityTerm{
		LabelSelector:  selector,
		MatchLabelKeys: []string{appsv1.DefaultDeploymentUniqueLabelKey},
		TopologyKey:    corev1.LabelHostname,
	}
	apart, unavailable := &corev1.PodAntiAffinity{}, int32(0)
	if app.Spec.OnePerNode {
		apart.RequiredDuringSchedulingIgnoredDuringExecution = []corev1.PodAffinityTerm{term}
		unavailable = max(app.Spec.Replicas, 1) - 1
	} else {
		apart.PreferredDuringSchedulingIgnoredDuringExecution = []corev1.WeightedPodAffinityTerm{{Weight: 100, PodAffinityTerm: term}}
	}
	template.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: apart}
	server.Spec.Strategy = appsv1.DeploymentStrategy{
		Type: appsv1.RollingUpdateDeploymentStrategyType,
		RollingUpdate: &appsv1.RollingUpdateDeployment{
			MaxSurge:       new(intstr.FromInt32(1)),
			MaxUnavailable: new(intstr.FromInt32(unavailable)),
		},
	}
}

func shapeService(app *WebApp, service *corev1.Service) {
	service.Spec.Selector = map[string]string{appLabel: app.Name}
	service.Spec.Ports = []corev1.ServicePort{{Port: port, TargetPort: intstr.FromInt32(port), Protocol: corev1.ProtocolTCP}}
}
