// Package election decides which agent leads, and keeps our agents and minikube's provisioner from
// serving the same claims. Stock is for minikube's stock rights, and Addon is for the addon's.
package election

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

const releaseTimeout = 2 * time.Second

type record = resourcelock.LeaderElectionRecord

// elector runs client-go's leader election, and wraps the lock so that it sees each read and write.
// client-go's own callbacks come up to a whole renewDeadline after another process has taken the lock.
type elector struct {
	resourcelock.Interface
	leaseDuration, renewDeadline time.Duration
	due                          timers.Signal // has the lock renewed before its time

	// Each of these may be nil.
	mayTakeOver   func(*record) bool  // whether the lock may be taken from its holder without waiting
	onOtherHolder func(holder string) // called each time that a read shows another holder
	onAcquired    func()              // called whenever Leads turns true

	renewAt time.Time // used only by the calls of client-go, which never overlap

	mu        sync.Mutex
	heldUntil time.Time
	term      int // rises whenever Leads turns true
}

// runUntilLost acquires the lock, and runs lead until ctx ends or the lock is lost. A process that
// restarts under the same identity takes the lock back at once.
func (e *elector) runUntilLost(ctx context.Context, lead func(context.Context)) {
	var leading sync.Mutex
	leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock: e, LeaseDuration: e.leaseDuration, RenewDeadline: e.renewDeadline, RetryPeriod: timers.LockRetry,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(ctx context.Context) {
				leading.Lock()
				defer leading.Unlock()
				if ctx.Err() == nil {
					lead(ctx)
				}
			},
			OnStoppedLeading: func() {},
		},
	})
	leading.Lock() // client-go does not wait for OnStartedLeading to return
	defer leading.Unlock()
}

// run holds the lock until ctx ends, and acquires it again after each loss.
func (e *elector) run(ctx context.Context) {
	for ctx.Err() == nil {
		e.runUntilLost(ctx, func(context.Context) {})
	}
}

// Leads reports whether this process holds the lock right now.
func (e *elector) Leads() bool { return e.Term() != 0 }

// Term is 0 unless this process holds the lock right now. It stays the same for as long as no other can have held the
// lock.
func (e *elector) Term() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !isAhead(e.heldUntil) {
		e.heldUntil = time.Time{} // the term stays over if the wall clock is set back
		return 0
	}
	return e.term
}

// isAhead compares times, so it is also right in a process that was paused. It asks the wall clock too,
// because the monotonic clock stands still while the machine is suspended.
func isAhead(deadline time.Time) bool {
	now := time.Now()
	return now.Before(deadline) && now.Round(0).Before(deadline)
}

func (e *elector) setHeldUntil(until time.Time) (wasHeld bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if wasHeld = isAhead(e.heldUntil); !wasHeld {
		e.term++
	}
	e.heldUntil = until
	return wasHeld
}

func (e *elector) Get(ctx context.Context) (*record, []byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timers.LockRequest)
	defer cancel()
	current, raw, err := e.Interface.Get(ctx)
	if err != nil || current.HolderIdentity == e.Identity() {
		return current, raw, err
	}
	e.setHeldUntil(time.Time{})
	if e.mayTakeOver != nil && e.mayTakeOver(current) {
		current.HolderIdentity = ""
	} else if current.HolderIdentity != "" && e.onOtherHolder != nil {
		e.onOtherHolder(current.HolderIdentity)
	}
	return current, raw, nil
}

func (e *elector) Create(ctx context.Context, ours record) error {
	return e.write(ctx, ours, e.Interface.Create)
}

// Update waits until a renewal is due. client-go has one period for renewals and for retries, and only the retries
// must be quick.
func (e *elector) Update(ctx context.Context, ours record) error {
	if e.Leads() {
		if e.due.Wait(ctx, time.Until(e.renewAt)); ctx.Err() != nil {
			return nil //nolint:nilerr // client-go would log the error of a stop
		}
		ours.RenewTime = metav1.Now()
	}
	return e.write(ctx, ours, e.Interface.Update)
}

func (e *elector) write(ctx context.Context, ours record, call func(context.Context, record) error) error {
	ctx, cancel := context.WithTimeout(ctx, timers.LockRequest)
	defer cancel()
	began := time.Now()
	err := call(ctx, ours)
	if e.renewAt = began; err != nil {
		return err
	}
	e.renewAt = began.Add(timers.LockRenewal)
	if !e.setHeldUntil(began.Add(e.renewDeadline)) && e.onAcquired != nil {
		e.onAcquired()
	}
	return nil
}

// release gives the lock up. Call it only when the work that the lock guards has stopped.
func (e *elector) release(ctx context.Context) {
	if !e.Leads() {
		return
	}
	e.setHeldUntil(time.Time{})
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	current, _, err := e.Interface.Get(ctx)
	if err == nil && current.HolderIdentity == e.Identity() {
		now := metav1.Now()
		err = e.Interface.Update(ctx,
			record{
				LeaseDurationSeconds: 1, AcquireTime: now, RenewTime: now, LeaderTransitions: current.LeaderTransitions,
			})
	}
	if err != nil {
		klog.ErrorS(err, "Could not release the lock; it will expire", "after", e.leaseDuration)
	}
}
