package volumes

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestPlanAllKnowsAnEarlierRestoreByItsPV(t *testing.T) {
	claim := &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "db", UID: "current"}}
	claim.Spec.VolumeName, claim.Status.Phase = "pv", v1.ClaimBound
	for name, c := range map[string]struct {
		restoredFrom string
		claimUID     types.UID
		want         string
	}{
		"restored":                  {"newer", "current", "Skipped: older"},
		"started empty":             {"", "current", "taken by a new claim"},
		"restored for an older one": {"newer", "earlier", "taken by a new claim"},
	} {
		pv := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv", Annotations: map[string]string{volume.AnnRestoredFrom: c.restoredFrom}}}
		pv.Spec.ClaimRef = &v1.ObjectReference{Namespace: "ns", Name: "db", UID: c.claimUID}
		state := cluster.State{Claims: []*v1.PersistentVolumeClaim{claim}, Volumes: []*v1.PersistentVolume{pv}}
		steps, notes, failures := snapshotOf(state, agentListing(false, orphan("older", "db", 1))).planAll(RestoreOptions{})
		if got := fmt.Sprint(notes, failures); len(steps) > 0 || len(notes)+len(failures) != 1 || !strings.Contains(got, c.want) {
			t.Errorf("%s: got %d steps and %s", name, len(steps), got)
		}
	}
}
