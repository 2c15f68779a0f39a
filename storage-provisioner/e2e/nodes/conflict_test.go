//go:build linux

package nodes

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// leavesClaimsToTheControllerManager pauses the controller manager just when it has claims to annotate.
// A write of ours at that time is what makes it report "Error saving claim".
func leavesClaimsToTheControllerManager(f *Fixture, otherNode string) {
	labelled := func(claim *PVC) { claim.Labels = map[string]string{"to": "restore"} }
	f.Class("late", Waiting)
	for _, name := range []string{"at-once", "late"} {
		f.Deleted(f.Bound(f.Claim(name, InClass("standard"), labelled)))
	}
	f.Bound(f.Claim("source", InClass("standard")))
	resume := f.PauseControllers()
	claims := []*PVC{
		f.Claim("at-once", InClass("standard"), Restoring("at-once"), Annotated(SelectedNode, otherNode)),
		f.Claim("late", InClass("late"), Restoring("late"), Annotated(SelectedNode, otherNode)),
		f.Claim("copy", InClass("late"), CloneOf("source"), Annotated(SelectedNode, otherNode)),
	}
	time.Sleep(3 * time.Second) // longer than the leader takes to find the data
	for _, claim := range claims {
		if latest := f.Latest(claim); latest.ResourceVersion != claim.ResourceVersion {
			f.Errorf("claim %s was written before the controller manager had annotated it: %v",
				claim.Name, latest.Annotations)
		}
	}
	resume()
	for _, claim := range claims {
		f.Bound(claim)
	}
	if events, err := Admin.CoreV1().Events(f.NS).List(Ctx,
		metav1.ListOptions{FieldSelector: "type=Warning"}); err != nil || len(events.Items) > 0 {
		f.Errorf("got the warnings %v, %v", events, err)
	}
}

func TestRestoreAndCloneDoNotRaceTheControllerManager(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	leavesClaimsToTheControllerManager(f, Away)
}

func TestAddonDoesNotRaceTheControllerManager(t *testing.T) {
	leavesClaimsToTheControllerManager(Installed(t, Node("n1"), Node("n2")).Fixture, "n2")
}
