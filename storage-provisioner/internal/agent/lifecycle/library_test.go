//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/controller"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/agenttest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestTheLibraryIgnoresAStepThatIsNoLongerWanted(t *testing.T) {
	stopped, stop := context.WithCancel(t.Context())
	stop()
	for name, c := range map[string]struct {
		ctx     context.Context
		answer  error
		ignored bool
	}{
		"wanted":     {t.Context(), nil, false},
		"failed":     {t.Context(), io.EOF, false},
		"not wanted": {t.Context(), errNotNow, true},
		"stopping":   {stopped, nil, true},
	} {
		err := (&library{Reconciler: &Reconciler{}}).call(c.ctx, "pv", func() error { return c.answer })
		if _, ignored := errors.AsType[*controller.IgnoredError](err); ignored != c.ignored ||
			!ignored && !errors.Is(err, c.answer) {
			t.Errorf("%s: got %v", name, err)
		}
		// Any error from Create makes the library try again.
		_, retried := volumeClient{save: func(*v1.PersistentVolume) error {
			return err
		}}.Create(c.ctx, nil, metav1.CreateOptions{})
		if (retried != nil) != (name == "failed") {
			t.Errorf("%s: Create gave %v", name, retried)
		}
	}
}

func TestTheLibrarySeesAnAnnotatedCopyOfAClaim(t *testing.T) {
	n := agenttest.NewNode(t, false)
	p := &newReconciler(n).library
	cached := n.Claim("db", func(claim *v1.PersistentVolumeClaim) { claim.Annotations = nil })
	p.populated.Set(cached.PVName(), cached, libraryTimeout)
	if seen := p.claimWithUID(
		string(cached.UID)).(*v1.PersistentVolumeClaim); seen.Annotations[volume.AnnProvisioner] !=
		volume.LocalProvisioner || cached.Waiting.Annotations[volume.AnnProvisioner] != "" {
		t.Errorf("the library sees %v, and the cache has %v", seen.Annotations, cached.Waiting.Annotations)
	}

	if unknown := p.claimWithUID("unknown"); unknown != nil {
		t.Errorf("got %v", unknown)
	}
}

func TestTheLibraryWaitsForASlowCallUnlessARootHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, hangs := range []bool{true, false} {
			r := NewReconciler(monitor.Common{}, nil, nil)
			r.library.rootHangs = func() bool { return hangs }
			err := r.library.call(t.Context(), "pv", func() error {
				time.Sleep(time.Hour)
				return nil
			})
			requeued := r.queue.Len() > 0
			if _, ignored := errors.AsType[*controller.IgnoredError](err); ignored != hangs || requeued != hangs {
				t.Errorf("with hangs %v: got %v, requeued %v", hangs, err, requeued)
			}
			r.queue.ShutDown()
		}
		time.Sleep(time.Hour)
	})
}

func TestOnlyOneCallerHasAVolumesLock(t *testing.T) {
	var r Reconciler
	var running sync.WaitGroup
	var holders atomic.Int64
	defer r.lock("another volume")()
	for range 50 {
		running.Go(func() {
			defer r.lock("pv")()
			if holders.Add(1) > 1 {
				t.Error("two callers have the lock")
			}
			time.Sleep(time.Millisecond)
			holders.Add(-1)
		})
	}
	running.Wait()
}
