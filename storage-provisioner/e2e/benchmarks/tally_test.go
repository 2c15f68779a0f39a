//go:build linux

package benchmarks

import (
	"context"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

type counts struct{ bound, volumes int }

// tally counts Bound claims and PVs from watches, so the benchmark neither polls nor lags.
type tally struct {
	f       *Fixture
	changed chan struct{}

	mu     sync.Mutex
	counts counts
}

// watchTally also plays the floor's provisioner, which deletes each of its PVs once it is Released.
func watchTally(ctx context.Context, f *Fixture) *tally {
	t := &tally{f: f, changed: make(chan struct{}, 1)}
	factory := informers.NewSharedInformerFactory(Admin, 0)
	volumes := factory.Core().V1().PersistentVolumes().Informer()
	f.Do(volumes.AddEventHandler(t.counter(&t.counts.volumes)))
	f.Do(factory.Core().V1().PersistentVolumeClaims().Informer().AddEventHandler(cache.FilteringResourceEventHandler{
		FilterFunc: func(obj any) bool { return obj.(*PVC).Status.Phase == v1.ClaimBound },
		Handler:    t.counter(&t.counts.bound),
	}))
	f.Do(volumes.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, obj any) {
		if volume := obj.(*PV); volume.Spec.StorageClassName == "floor" && volume.Status.Phase == v1.VolumeReleased &&
			volume.DeletionTimestamp == nil {
			go func() { _ = Admin.CoreV1().PersistentVolumes().Delete(ctx, volume.Name, AtOnce) }()
		}
	}}))
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	return t
}

func (t *tally) counter(count *int) cache.ResourceEventHandler {
	add := func(n int) {
		t.mu.Lock()
		defer t.mu.Unlock()
		*count += n
		select {
		case t.changed <- struct{}{}:
		default:
		}
	}
	return cache.ResourceEventHandlerFuncs{AddFunc: func(any) { add(1) }, DeleteFunc: func(any) { add(-1) }}
}

func (t *tally) await(done func(counts) bool) {
	for {
		t.mu.Lock()
		counts := t.counts
		t.mu.Unlock()
		if done(counts) {
			return
		}
		select {
		case <-t.changed:
		case <-time.After(Patience):
			t.f.Fatalf("stuck at %+v", counts)
		}
	}
}
