package leader

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestAMissingNodeIsGivenTimeToRestart(t *testing.T) {
	api, err := kube.NewAPI(&rest.Config{Host: "unused.invalid"})
	if err != nil {
		t.Fatal(err)
	}
	caches := kube.NewCaches(api)
	synctest.Test(t, func(t *testing.T) {
		recorder := record.NewFakeRecorder(10)
		l := &leader{
			Config: Config{Events: kube.NewEvents(recorder), Caches: caches}, reports: newReportCache(api),
		}
		timer := &waitTimer{save: func(waitState) {}, requeueAfter: func(time.Duration) {}}
		pv := &volume.PV{Provisioner: volume.LocalProvisioner, Location: volume.Location{Name: "n2"}, Phase: v1.VolumeBound, Claim: volume.Meta{Namespace: "shop", Name: "db"}}
		for _, want := range []int{0, 0, 1} {
			if err := l.reconcileVolume(t.Context(), pv, timer); err != nil || len(recorder.Events) != want {
				t.Fatalf("after %v: %d events, %v", time.Since(timer.since), len(recorder.Events), err)
			}
			time.Sleep(90 * time.Second)
		}
		if event := <-recorder.Events; !strings.Contains(event, "may still be on that node's disk") {
			t.Errorf("got %q", event)
		}
	})
}
