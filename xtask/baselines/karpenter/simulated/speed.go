// Makes Karpenter's timers run faster, without a change to its code.

package main

import (
	"context"
	"reflect"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// fastClock shortens waits, and lengthens the time that has passed. Now stays true, since it is written to objects.
type fastClock struct {
	clock.RealClock
	speed time.Duration
}

func (c fastClock) Since(start time.Time) time.Duration       { return time.Since(start) * c.speed }
func (c fastClock) After(wait time.Duration) <-chan time.Time { return time.After(wait / c.speed) }
func (c fastClock) Sleep(wait time.Duration)                  { time.Sleep(wait / c.speed) }

// fastManager shortens the requeues of each controller that is added to it.
type fastManager struct {
	manager.Manager
	speed time.Duration
}

func (m fastManager) Add(runnable manager.Runnable) error {
	// The type of a controller is internal to controller-runtime, but these two fields are exported.
	if controller := reflect.Indirect(reflect.ValueOf(runnable)); controller.Kind() == reflect.Struct {
		if field := controller.FieldByName("Do"); field.IsValid() {
			field.Set(reflect.ValueOf(fastReconciler{field.Interface().(reconcile.Reconciler), m.speed}))
			field = controller.FieldByName("RateLimiter")
			field.Set(reflect.ValueOf(fastLimiter{field.Interface().(limiter), m.speed}))
		}
	}
	return m.Manager.Add(runnable)
}

type fastReconciler struct {
	reconciler reconcile.Reconciler
	speed      time.Duration
}

func (r fastReconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	result, err := r.reconciler.Reconcile(ctx, request)
	if result.RequeueAfter > 0 {
		// Karpenter asks for a nanosecond to go again at once, and zero would mean never.
		result.RequeueAfter = max(result.RequeueAfter/r.speed, time.Nanosecond)
	}
	return result, err
}

type limiter = workqueue.TypedRateLimiter[reconcile.Request]

type fastLimiter struct {
	limiter
	speed time.Duration
}

func (l fastLimiter) When(request reconcile.Request) time.Duration {
	return l.limiter.When(request) / l.speed
}
