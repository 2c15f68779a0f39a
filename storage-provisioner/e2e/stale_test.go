//go:build linux

package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestRetainSetAtTheLastMomentCounts(t *testing.T) {
	f := newFixture(t)
	p := f.startBehindProxy(passAll)
	volume := f.filled("data")
	asked, answer := make(chan struct{}, 1), make(chan struct{})
	p.apply(func(r *http.Request) int {
		if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, volume.Name) && len(asked) == 0 {
			asked <- struct{}{}
			select {
			case <-answer:
			case <-r.Context().Done():
			}
		}
		return 0
	})
	f.deleteClaim("data")
	f.await("the agent has begun to reclaim", func() bool { return len(asked) > 0 })
	f.setPolicy(volume, v1.PersistentVolumeReclaimRetain)
	close(answer)
	f.roundTrip()
	f.wantData(dirOf(volume), "data")
	f.setPolicy(volume, v1.PersistentVolumeReclaimDelete)
}

func TestRetainSetDuringAGapInTheWatchCounts(t *testing.T) {
	f := newFixture(t)
	p := f.startBehindProxy(passAll)
	volume := f.filled("data")
	f.keep(dirOf(volume), f.record("volumes", volume.Name))
	blocker := f.handMadePV("blocker", dirOf(volume))
	f.deleteClaim("data")
	f.awaitWarning(volume, "VolumeFailedDelete")

	p.apply(failPVs(http.MethodGet))
	p.server.CloseClientConnections()
	f.setPolicy(volume, v1.PersistentVolumeReclaimRetain)
	f.deletePV(blocker)
	f.deletePV(volume)
	f.awaitGone(volume, blocker)
	var expired atomic.Bool
	p.apply(func(r *http.Request) int {
		if isAboutPVs(r) && r.URL.Query().Has("watch") && !expired.Swap(true) {
			return http.StatusGone
		}
		return 0
	})
	f.roundTrip()
	f.wantData(dirOf(volume), "data")
}

func TestPVDeletedUnderTheOldProvisionerIsNotReclaimedLater(t *testing.T) {
	f := newFixture(t)
	f.start()
	f.renewAsOld()
	f.agent.awaitLog("Another provisioner holds the lock")
	volume := f.strandedPV(f.path("data"))
	f.awaitReleased(volume)
	f.deletePV(volume)
	f.awaitGone(volume)
	f.plant(f.path("data"), "a later claim's")
	f.keep(f.path("data"))
	f.setLock("")
	f.roundTrip()
	f.wantData(f.path("data"), "a later claim's")
}
