//go:build linux

package claims

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestRetainSetAtTheLastMomentCounts(t *testing.T) {
	f := NewFixture(t)
	p := f.StartBehindProxy(PassAll)
	volume := f.Filled("data")
	asked, answer := make(chan struct{}, 1), make(chan struct{})
	p.Apply(func(r *http.Request) int {
		if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, volume.Name) && len(asked) == 0 {
			asked <- struct{}{}
			select {
			case <-answer:
			case <-r.Context().Done():
			}
		}
		return 0
	})
	f.DeleteClaim("data")
	f.Await("the agent has begun to reclaim", func() bool { return len(asked) > 0 })
	f.SetPolicy(volume, v1.PersistentVolumeReclaimRetain)
	close(answer)
	f.RoundTrip()
	f.WantData(DirOf(volume), "data")
	f.SetPolicy(volume, v1.PersistentVolumeReclaimDelete)
}

func TestRetainSetDuringAGapInTheWatchCounts(t *testing.T) {
	f := NewFixture(t)
	p := f.StartBehindProxy(PassAll)
	volume := f.Filled("data")
	f.Keep(DirOf(volume), f.Record("volumes", volume.Name))
	blocker := f.HandMadePV("blocker", DirOf(volume))
	f.DeleteClaim("data")
	f.AwaitWarning(volume, "VolumeFailedDelete")

	p.Apply(FailPVs(http.MethodGet))
	p.Server.CloseClientConnections()
	f.SetPolicy(volume, v1.PersistentVolumeReclaimRetain)
	f.DeletePV(blocker)
	f.DeletePV(volume)
	f.AwaitGone(volume, blocker)
	var expired atomic.Bool
	p.Apply(func(r *http.Request) int {
		if IsAboutPVs(r) && r.URL.Query().Has("watch") && !expired.Swap(true) {
			return http.StatusGone
		}
		return 0
	})
	f.RoundTrip()
	f.WantData(DirOf(volume), "data")
}

func TestPVDeletedUnderTheOldProvisionerIsNotReclaimedLater(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	f.RenewAsOld()
	f.Agent.AwaitLog("Another provisioner holds the lock")
	volume := f.StrandedPV(f.Path("data"))
	f.AwaitReleased(volume)
	f.DeletePV(volume)
	f.AwaitGone(volume)
	f.Plant(f.Path("data"), "a later claim's")
	f.Keep(f.Path("data"))
	f.SetLock("")
	f.RoundTrip()
	f.WantData(f.Path("data"), "a later claim's")
}
