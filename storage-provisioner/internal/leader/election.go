// Package leader decides which process may serve claims. It shares its lock with minikube's own
// provisioner, so the two never work at once.
package leader

import (
	"context"
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"
)

// These are the timings of minikube's provisioner.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

const releaseTimeout = 2 * time.Second

// Election campaigns for the lock.
type Election struct {
	lock    *endpointsLock
	elector *leaderelection.LeaderElector
	onHeld  func()

	mu        sync.Mutex
	heldUntil time.Time
	stranger  string
}

// NewElection prepares a campaign. A process that returns under the same identity takes the lock
// back at once, so no two live ones may share it. onHeld is called whenever Held turns true.
func NewElection(client corev1.EndpointsGetter, identity string, onHeld func()) (*Election, error) {
	e := &Election{onHeld: onHeld}
	e.lock = &endpointsLock{client: client.Endpoints(lockNamespace), identity: identity, saw: e.saw, wrote: e.wrote}
	var err error
	e.elector, err = leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock:          e.lock,
		LeaseDuration: leaseDuration,
		RenewDeadline: renewDeadline,
		RetryPeriod:   retryPeriod,
		// These come late: up to ten seconds after a stranger has taken the lock. Held does not.
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {}},
	})
	if err != nil {
		return nil, fmt.Errorf("set up the election: %w", err)
	}
	return e, nil
}

// Run campaigns until ctx ends, again after each loss, and then gives the lock up. End ctx only
// when the work that the lock guards has stopped.
func (e *Election) Run(ctx context.Context) {
	for ctx.Err() == nil {
		e.elector.Run(ctx)
	}
	if e.Held() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
		defer cancel()
		if err := e.release(ctx); err != nil {
			klog.ErrorS(err, "Could not release the lock; it will expire", "after", leaseDuration)
		}
	}
}

// Held reports whether the lock is ours right now. It goes by the clock, so it is also right in a
// process that was paused.
func (e *Election) Held() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return time.Now().Before(e.heldUntil)
}

func (e *Election) wrote(began time.Time) {
	e.mu.Lock()
	regained := !time.Now().Before(e.heldUntil)
	e.heldUntil, e.stranger = began.Add(renewDeadline), ""
	e.mu.Unlock()
	if regained {
		e.onHeld()
	}
}

func (e *Election) saw(holder string) {
	if holder == e.lock.identity {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if holder != "" && holder != e.stranger {
		klog.InfoS("Another provisioner holds the lock; waiting until it stops renewing", "holder", holder, "lock", e.lock.Describe())
	}
	e.heldUntil, e.stranger = time.Time{}, holder
}

func (e *Election) release(ctx context.Context) error {
	record, _, err := e.lock.Get(ctx)
	if err != nil || record.HolderIdentity != e.lock.identity {
		return err
	}
	now := metav1.Now()
	return e.lock.Update(ctx, resourcelock.LeaderElectionRecord{
		LeaseDurationSeconds: 1, AcquireTime: now, RenewTime: now, LeaderTransitions: record.LeaderTransitions,
	})
}
