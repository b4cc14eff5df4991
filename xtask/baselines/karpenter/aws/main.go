// Command aws runs the controllers of Karpenter and of its AWS provider against a local cluster and a local
// stand-in for AWS. It takes Karpenter's own flags and environment variables, serves nothing, and reaches only loopback.
package main

import (
	"context"
	"fmt"
	"os"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	awscloud "github.com/aws/karpenter-provider-aws/pkg/cloudprovider"
	"github.com/aws/karpenter-provider-aws/pkg/cloudprovider/registrationhooks"
	awscontrollers "github.com/aws/karpenter-provider-aws/pkg/controllers"
	awsoperator "github.com/aws/karpenter-provider-aws/pkg/operator"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/karpenter/pkg/cloudprovider/overlay"
	"sigs.k8s.io/karpenter/pkg/controllers"
	"sigs.k8s.io/karpenter/pkg/controllers/node/health"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"seaworthy.dev/baselines/karpenter/internal/loopback"
)

func main() {
	if err := run(ctrl.SetupSignalHandler()); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	config, err := confineToLoopback()
	if err != nil {
		return err
	}
	ctx, core, err := loopback.NewOperator(ctx, config)
	if err != nil {
		return err
	}
	ctx, aws := awsoperator.NewOperator(ctx, core)
	client := aws.GetClient()
	awsv1.CapacityReservationsEnabled = options.FromContext(ctx).FeatureGates.ReservedCapacity

	plainCloud := awscloud.New(aws.InstanceTypesProvider, aws.InstanceProvider, aws.EventRecorder, client,
		aws.AMIProvider, aws.SecurityGroupProvider, aws.CapacityReservationProvider, aws.PlacementGroupProvider,
		aws.InstanceTypeStore, aws.CABundle)
	cloud := overlay.Decorate(plainCloud, client, aws.InstanceTypeStore)
	repairPolicies, err := health.NewRepairPolicyMatcher(ctx, cloud)
	if err != nil {
		return err
	}
	cluster := state.NewCluster(aws.Clock, client, cloud, state.WithRepairPolicyMatcher(repairPolicies))
	placementHook := registrationhooks.NewPlacementGroupRegistrationHook(aws.InstanceProvider)

	ofCore := controllers.NewControllers(ctx, aws.Manager, aws.Clock, client, aws.EventRecorder, cloud, plainCloud,
		cluster, aws.InstanceTypeStore, aws.PredictionStore, controllers.WithRegistrationHook(placementHook))
	ofProvider := awscontrollers.NewControllers(ctx, aws.Manager, aws.Config, aws.Clock, aws.EC2API, client,
		aws.EventRecorder, aws.UnavailableOfferingsCache, aws.SSMCache, aws.ValidationCache, aws.RecreationCache, cloud,
		aws.SubnetProvider, aws.SecurityGroupProvider, aws.InstanceProfileProvider, aws.InstanceProvider,
		aws.PricingProvider, aws.AMIProvider, aws.LaunchTemplateProvider, aws.VersionProvider, aws.InstanceTypesProvider,
		aws.CapacityReservationProvider, aws.PlacementGroupProvider, aws.AMIResolver, aws.ZonalShiftProvider,
		aws.InstanceStatusProvider, aws.CABundle, aws.CELEnvironment)
	core.WithControllers(ctx, append(ofCore, ofProvider...)...)
	return aws.Manager.Start(ctx)
}
