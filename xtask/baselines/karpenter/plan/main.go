// Command plan plans one input file of bench-planner with Karpenter's scheduler, and prints what that took.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/logging"
	"sigs.k8s.io/karpenter/pkg/operator/options"
)

// measurement is the output. Seaworthy's side prints the same fields.
type measurement struct {
	Millis    float64 `json:"millis"`
	LoadedKiB int     `json:"loadedKiB"`
	PeakKiB   int     `json:"peakKiB"`
	Price     float64 `json:"price"`
	Nodes     int     `json:"nodes"`
	Placed    int     `json:"placed"`
}

func main() {
	workers := flag.Int("workers", runtime.NumCPU(), "how many nodes the scheduler tries at once")
	flag.Parse()
	if err := run(flag.Arg(0), *workers); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(path string, workers int) error {
	log.SetLogger(logging.NopLogger)
	ctx := options.ToContext(context.Background(), &options.Options{IgnoreDRARequests: true})
	in, err := readInput(path)
	if err != nil {
		return fmt.Errorf("reading the input: %w", err)
	}
	// The garbage of parsing is not the scheduler's.
	debug.FreeOSMemory()
	var result measurement
	if result.LoadedKiB, err = memory("VmRSS"); err != nil {
		return err
	}
	scheduler, err := newScheduler(ctx, in, workers)
	if err != nil {
		return err
	}

	// As in Karpenter's own benchmark, the clock covers only the solve, and nothing cuts it short.
	start := time.Now()
	plan, err := scheduler.Solve(ctx, in.pods)
	result.Millis = time.Since(start).Seconds() * 1000
	if err != nil {
		return fmt.Errorf("solving: %w", err)
	}
	if result.PeakKiB, err = memory("VmHWM"); err != nil {
		return err
	}
	for pod, cause := range plan.PodErrors {
		return fmt.Errorf("%d pods have no node, such as %s: %w", len(plan.PodErrors), pod.Name, cause)
	}

	placed := sets.New[types.UID]()
	for _, claim := range plan.NewNodeClaims {
		result.Price += cheapest(claim)
		for _, pod := range claim.Pods {
			placed.Insert(pod.UID)
		}
	}
	result.Nodes, result.Placed = len(plan.NewNodeClaims), placed.Len()
	return json.NewEncoder(os.Stdout).Encode(result)
}

// newScheduler makes a scheduler for a cluster that has no nodes yet.
func newScheduler(ctx context.Context, in *input, workers int) (*scheduling.Scheduler, error) {
	catalogs := map[string][]*cloudprovider.InstanceType{}
	for _, pool := range in.pools {
		catalogs[pool.Name] = in.types
	}
	api, wall, parallel := fake.NewFakeClient(), clock.RealClock{}, scheduling.NumConcurrentReconciles(workers)
	cluster := state.NewCluster(wall, api, nil)
	topology, err := scheduling.NewTopology(ctx, api, cluster, nil, in.pools, catalogs, in.pods, parallel)
	if err != nil {
		return nil, fmt.Errorf("building the topology: %w", err)
	}
	recorder := events.NewRecorder(&record.FakeRecorder{})
	return scheduling.NewScheduler(
		ctx, api, in.pools, cluster, nil, topology, catalogs, in.daemons, recorder, wall, nil, nil, parallel,
	), nil
}

// cheapest is the least that a cloud could charge for the claim.
func cheapest(claim *scheduling.NodeClaim) float64 {
	least := math.Inf(1)
	for _, kind := range claim.InstanceTypeOptions {
		for _, offering := range kind.Offerings {
			// The price is compared first, since matching requirements is slow.
			if offering.Price < least && (cloudprovider.Offerings{offering}).HasCompatible(claim.Requirements) {
				least = offering.Price
			}
		}
	}
	return least
}

// memory reads one of the kernel's figures for this process, in KiB.
func memory(field string) (kib int, err error) {
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return 0, err
	}
	_, rest, found := strings.Cut(string(status), field+":")
	if !found {
		return 0, errors.New("the kernel does not report " + field)
	}
	_, err = fmt.Sscan(rest, &kib)
	return kib, err
}
