//go:build linux

package e2e

import (
	"context"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
)

type counts struct{ bound, volumes int }

// tally counts Bound claims and PVs from watches, so the benchmark neither polls nor lags.
type tally struct {
	f       *fixture
	changed chan struct{}

	mu     sync.Mutex
	counts counts
}

// watchTally also plays the floor's provisioner, which deletes each of its PVs once it is Released.
func watchTally(ctx context.Context, f *fixture) *tally {
	t := &tally{f: f, changed: make(chan struct{}, 1)}
	factory := informers.NewSharedInformerFactory(admin, 0)
	volumes := factory.Core().V1().PersistentVolumes().Informer()
	f.do(volumes.AddEventHandler(t.counter(&t.counts.volumes)))
	f.do(factory.Core().V1().PersistentVolumeClaims().Informer().AddEventHandler(cache.FilteringResourceEventHandler{
		FilterFunc: func(obj any) bool { return obj.(*pvc).Status.Phase == v1.ClaimBound },
		Handler:    t.counter(&t.counts.bound),
	}))
	f.do(volumes.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, obj any) {
		if volume := obj.(*pv); volume.Spec.StorageClassName == "floor" && volume.Status.Phase == v1.VolumeReleased && volume.DeletionTimestamp == nil {
			go func() { _ = admin.CoreV1().PersistentVolumes().Delete(ctx, volume.Name, now) }()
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
		case <-time.After(patience):
			t.f.Fatalf("stuck at %+v", counts)
		}
	}
}
