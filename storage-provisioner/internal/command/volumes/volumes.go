// Package volumes implements the verbs that act on volumes: restore, discard, export, import, move, snapshot and
// rollback. They plan from one reading of the cluster, and the agents check everything again before they act.
package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

const (
	pollPeriod     = 50 * time.Millisecond
	slowPollPeriod = 250 * time.Millisecond // for a wait that lists the cluster
)

// Cluster is what the verbs act on.
type Cluster struct {
	*cluster.Client
	// Timeout bounds each wait for the cluster. It does not bound the copying.
	Timeout time.Duration
	// DryRun makes restore, import and move say what they would do, and change nothing.
	DryRun bool
	// Dial is relay.Dial, unless a test connects the command to an agent in the same process.
	Dial func(context.Context, *rest.Config, *kube.API, *v1.Pod, []string) *relay.Conn

	showing sync.Mutex // held for the transfer whose progress is on the Terminal
}

// poll calls check until that is done or the Timeout has passed, and returns its last error. So while check is not
// done, its error says what it is waiting for.
func (c *Cluster) poll(ctx context.Context, check func() (done bool, err error)) (err error) {
	kube.Poll(ctx, pollPeriod, c.Timeout, func() (done bool) {
		done, err = check()
		return done
	})
	return cmp.Or(context.Cause(ctx), err)
}

// interruptibly runs work that can block for any length of time, such as on a pipe, and abandons it when ctx ends.
func interruptibly(ctx context.Context, work func() error) error {
	result := make(chan error, 1)
	go func() { result <- work() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// withOutcome turns an error into the last message of a verb, which says what has become of the data. It returns nil
// for nil. outcome is a whole sentence.
func withOutcome(err error, outcome string, args ...any) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, relay.ErrLost):
		outcome +=
			" If an agent has stopped during a move or a replacement, no new pod can mount the volume until that agent is back."
	case errors.Is(err, context.Canceled):
		err = errors.New("interrupted")
	}
	return errors.New(strings.TrimSuffix(err.Error(), ".") + ". " + fmt.Sprintf(outcome, args...))
}

// volumesAtOnce hides the waits for the cluster, and bounds what a command asks of a node.
const volumesAtOnce = 4

// forEach goes on after a failure, and prints each one unless there is only one item. It begins the items in their
// order, and none once ctx has ended. verb is a past participle.
func forEach[T any](ctx context.Context, c *Cluster, atOnce int, items []T, verb string, act func(T) error) error {
	if len(items) == 1 {
		return act(items[0])
	}
	var done atomic.Int64
	workqueue.ParallelizeUntil(ctx, atOnce, len(items), func(i int) {
		if err := act(items[i]); err != nil {
			c.SayOnce("Not %s: %v", verb, err) // the claims of a pod fail together
		} else {
			done.Add(1)
		}
	})
	if failed := len(items) - int(done.Load()); failed > 0 {
		why := "for the reasons above"
		if ctx.Err() != nil {
			why = "because the command was interrupted"
		}
		return fmt.Errorf("%d of %s could not be %s, %s", failed, text.Count(len(items), "volume"), verb, why)
	}
	return nil
}

// Target is what the user has named.
type Target struct {
	Kind      string // "pod", "deployment" or "statefulset"; "" for a claim or a PV
	Name      string // "" for all
	Namespace string
	Chosen    bool   // the user gave the namespace with -n, so no other namespace is searched
	Node      string // "" for any
	// OrphansOnly leaves the trash out of all volumes, except the trash that a Lost claim needs.
	OrphansOnly bool
}

func (t Target) key() string { return t.Namespace + "/" + t.Name }

// forEachGroup is forEach for volumes that succeed or fail together with the others that have the same key.
func forEachGroup[T any](
	ctx context.Context, c *Cluster, atOnce int, items []T, verb string, keyOf func(T) string, act func([]T) error,
) error {
	groups, results := map[string][]T{}, map[string]func() error{}
	for _, item := range items {
		key := keyOf(item)
		groups[key], results[key] = append(groups[key], item), sync.OnceValue(func() error { return act(groups[key]) })
	}
	return forEach(ctx, c, atOnce, items, verb, func(item T) error { return results[keyOf(item)]() })
}
