package leader

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestAMissingNodeIsGivenTimeToRestart(t *testing.T) {
	l := newFixture(t)
	recorder := l.events
	synctest.Test(t, func(t *testing.T) {
		pv := &volume.PV{
			Provisioner: volume.LocalProvisioner, Location: volume.Location{Name: "n2"}, Phase: v1.VolumeBound,
			Claim: volume.Meta{Namespace: "shop", Name: "db"},
		}
		for _, want := range []int{0, 0, 1} {
			if err := l.reconcileVolume(t.Context(), pv); err != nil || len(recorder.Events) != want {
				t.Fatalf("after %v: %d events, %v", time.Since(l.wait.since), len(recorder.Events), err)
			}
			time.Sleep(90 * time.Second)
		}
		if event := <-recorder.Events; !strings.Contains(event, "may still be on that node's disk") {
			t.Errorf("got %q", event)
		}
	})
}
