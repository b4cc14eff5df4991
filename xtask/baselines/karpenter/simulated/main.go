// Command simulated runs Karpenter's controllers on Seaworthy's simulated cloud, in a local cluster. It takes
// Karpenter's own flags and variables. CATALOG names the file of instance types, and TIMER_SPEED says how many times
// faster its timers run. With the argument `crds` it prints Karpenter's definitions instead.
package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/karpenter/pkg/apis"
	"sigs.k8s.io/karpenter/pkg/cloudprovider/overlay"
	"sigs.k8s.io/karpenter/pkg/controllers"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"seaworthy.dev/baselines/karpenter/internal/loopback"
)

func main() {
	if len(os.Args) == 2 && os.Args[1] == "crds" {
		fmt.Printf("%s\n---\n%s", apis.NodePoolCRD, apis.NodeClaimCRD)
		return
	}
	if err := run(ctrl.SetupSignalHandler()); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	factor, err := strconv.Atoi(os.Getenv("TIMER_SPEED"))
	if err != nil || factor < 1 {
		return fmt.Errorf("TIMER_SPEED is %q, and not a whole number from 1", os.Getenv("TIMER_SPEED"))
	}
	speed := time.Duration(factor)
	config, err := loopback.Cluster()
	if err != nil {
		return err
	}
	ctx, core, err := loopback.NewOperator(ctx, config)
	if err != nil {
		return err
	}
	settings := options.FromContext(ctx)
	settings.BatchIdleDuration /= speed
	settings.BatchMaxDuration /= speed
	core.Manager = fastManager{core.Manager, speed}
	clock, client := fastClock{speed: speed}, core.GetClient()

	plainCloud, err := newCloud(client, os.Getenv("CATALOG"), clock)
	if err != nil {
		return fmt.Errorf("reading CATALOG: %w", err)
	}
	cloud := overlay.Decorate(plainCloud, client, core.InstanceTypeStore)
	cluster := state.NewCluster(clock, client, cloud)
	ofCore := controllers.NewControllers(ctx, core.Manager, clock, client, core.EventRecorder, cloud, plainCloud,
		cluster, core.InstanceTypeStore, core.PredictionStore)
	core.WithControllers(ctx, append(ofCore, interruptions{plainCloud})...)
	return core.Manager.Start(ctx)
}
