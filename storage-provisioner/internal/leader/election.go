// Package leader elects one of the agents, and does that one's extra work: it places the claims
// that the scheduler does not (place.go), and tidies after deleted nodes (tidy.go).
package leader

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
)

const (
	retryPeriod = nodeapi.RenewPeriod
	// The elector sets no time limit while it campaigns, and would hang on a dead connection.
	requestTimeout = 5 * time.Second
	releaseTimeout = 2 * time.Second
)

type record = resourcelock.LeaderElectionRecord

// election is a lock that sees each of the elector's calls. The elector's own callbacks come
// late: up to a whole deadline after somebody else has taken the lock.
type election struct {
	resourcelock.Interface
	lease, deadline time.Duration

	// Each of these may be nil.
	yields  func(*record) bool  // whether another's hold may be taken without waiting
	onOther func(holder string) // called each time that another's hold is read
	onHeld  func()              // called whenever held turns true

	mu        sync.Mutex
	heldUntil time.Time
}

// campaign returns when ctx ends or the lock is lost. It runs lead, which may be nil, for as long
// as it has the lock. A process that returns under the same identity takes the lock back at once.
func (e *election) campaign(ctx context.Context, lead func(context.Context)) {
	var leading sync.Mutex
	leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock: e, LeaseDuration: e.lease, RenewDeadline: e.deadline, RetryPeriod: retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(ctx context.Context) {
				leading.Lock()
				defer leading.Unlock()
				if lead != nil && ctx.Err() == nil {
					lead(ctx)
				}
			},
			OnStoppedLeading: func() {},
		},
	})
	leading.Lock() // the elector does not wait for its callback
	defer leading.Unlock()
}

// persist campaigns until ctx ends, again after each loss.
func (e *election) persist(ctx context.Context) {
	for ctx.Err() == nil {
		e.campaign(ctx, nil)
	}
}

// held goes by the clock, so it is also right in a process that was paused.
func (e *election) held() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return time.Now().Before(e.heldUntil)
}

func (e *election) holdUntil(until time.Time) (regained bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	regained = !time.Now().Before(e.heldUntil)
	e.heldUntil = until
	return regained
}

func (e *election) Get(ctx context.Context) (*record, []byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	current, raw, err := e.Interface.Get(ctx)
	if err != nil || current.HolderIdentity == e.Identity() {
		return current, raw, err
	}
	e.holdUntil(time.Time{})
	if e.yields != nil && e.yields(current) {
		current.HolderIdentity = ""
	} else if current.HolderIdentity != "" && e.onOther != nil {
		e.onOther(current.HolderIdentity)
	}
	return current, raw, nil
}

func (e *election) Create(ctx context.Context, ours record) error {
	return e.write(ctx, ours, e.Interface.Create)
}

func (e *election) Update(ctx context.Context, ours record) error {
	return e.write(ctx, ours, e.Interface.Update)
}

func (e *election) write(ctx context.Context, ours record, call func(context.Context, record) error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	began := time.Now()
	err := call(ctx, ours)
	if err == nil && e.holdUntil(began.Add(e.deadline)) && e.onHeld != nil {
		e.onHeld()
	}
	return err
}

// release gives the lock up. Call it only when the work that the lock guards has stopped.
func (e *election) release(ctx context.Context) {
	if !e.held() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	current, _, err := e.Interface.Get(ctx)
	if err == nil && current.HolderIdentity == e.Identity() {
		now := metav1.Now()
		err = e.Interface.Update(ctx, record{LeaseDurationSeconds: 1, AcquireTime: now, RenewTime: now, LeaderTransitions: current.LeaderTransitions})
	}
	if err != nil {
		klog.ErrorS(err, "Could not release the lock; it will expire", "after", e.lease)
	}
}
