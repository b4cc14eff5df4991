package loopback

import (
	"context"

	"github.com/go-logr/zapr"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeoverlay"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/operator/logging"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/state/prediction"
)

// NewOperator stands in for Karpenter's constructor, whose servers for metrics and probes listen on every interface.
func NewOperator(ctx context.Context, config *rest.Config) (context.Context, *operator.Operator, error) {
	ctx = injection.WithOptionsOrDie(ctx, options.Injectables...)
	settings := options.FromContext(ctx)
	logger := zapr.NewLogger(logging.NewLogger(ctx, "controller"))
	log.SetLogger(logger)
	klog.SetLogger(logger)
	ctx = log.IntoContext(ctx, logger)

	config.QPS = float32(settings.KubeClientQPS)
	config.Burst = settings.KubeClientBurst
	config.UserAgent = operator.AppName + "/" + operator.Version
	nodeLeases := cache.ByObject{Field: fields.OneTermEqualSelector("metadata.namespace", corev1.NamespaceNodeLease)}
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Logger:                        logging.IgnoreDebugEvents(logger),
		LeaderElection:                true,
		LeaderElectionID:              settings.LeaderElectionName,
		LeaderElectionNamespace:       settings.LeaderElectionNamespace,
		LeaderElectionReleaseOnCancel: true,
		Metrics:                       metricsserver.Options{BindAddress: "0"},
		BaseContext:                   func() context.Context { return context.WithoutCancel(ctx) },
		Cache:                         cache.Options{ByObject: map[client.Object]cache.ByObject{&coordinationv1.Lease{}: nodeLeases}},
	})
	if err != nil {
		return nil, nil, err
	}
	for _, index := range indexes() {
		if err := manager.GetFieldIndexer().IndexField(ctx, index.kind, index.field, index.values); err != nil {
			return nil, nil, err
		}
	}
	clientset, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, nil, err
	}
	return ctx, &operator.Operator{
		Manager:             manager,
		KubernetesInterface: clientset,
		EventRecorder:       events.NewRecorder(manager.GetEventRecorderFor(operator.AppName)),
		Clock:               clock.RealClock{},
		InstanceTypeStore:   nodeoverlay.NewInstanceTypeStore(),
		PredictionStore:     prediction.NewStore(),
	}, nil
}

type index struct {
	kind   client.Object
	field  string
	values client.IndexerFunc
}

func indexOn[K client.Object](kind K, field string, value func(K) string) index {
	return index{kind, field, func(object client.Object) []string { return []string{value(object.(K))} }}
}

// indexes are the fields by which Karpenter's controllers list from the cache.
func indexes() []index {
	all := []index{
		indexOn(&corev1.Pod{}, "spec.nodeName", func(pod *corev1.Pod) string { return pod.Spec.NodeName }),
		indexOn(&corev1.Node{}, "spec.providerID", func(node *corev1.Node) string { return node.Spec.ProviderID }),
		indexOn(&storagev1.VolumeAttachment{}, "spec.nodeName", func(attachment *storagev1.VolumeAttachment) string {
			return attachment.Spec.NodeName
		}),
		indexOn(&v1.NodeClaim{}, "status.providerID", func(claim *v1.NodeClaim) string { return claim.Status.ProviderID }),
	}
	for name, part := range map[string]func(*v1.NodeClassReference) string{
		"group": func(class *v1.NodeClassReference) string { return class.Group },
		"kind":  func(class *v1.NodeClassReference) string { return class.Kind },
		"name":  func(class *v1.NodeClassReference) string { return class.Name },
	} {
		all = append(all,
			indexOn(&v1.NodeClaim{}, "spec.nodeClassRef."+name, func(claim *v1.NodeClaim) string {
				return part(claim.Spec.NodeClassRef)
			}),
			indexOn(&v1.NodePool{}, "spec.template.spec.nodeClassRef."+name, func(pool *v1.NodePool) string {
				return part(pool.Spec.Template.Spec.NodeClassRef)
			}))
	}
	return all
}
