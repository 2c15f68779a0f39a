//go:build linux

package e2e

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// leavesClaimsToTheControllerManager pauses the controller manager just when it has claims to annotate.
// A write of ours at that time is what makes it report "Error saving claim".
func (f *fixture) leavesClaimsToTheControllerManager(otherNode string) {
	labelled := func(claim *pvc) { claim.Labels = map[string]string{"to": "restore"} }
	f.class("late", waiting)
	for _, name := range []string{"at-once", "late"} {
		f.deleted(f.bound(f.claim(name, inClass("standard"), labelled)))
	}
	f.bound(f.claim("source", inClass("standard")))
	resume := f.pauseControllers()
	claims := []*pvc{
		f.claim("at-once", inClass("standard"), restoring("at-once"), annotated(selectedNode, otherNode)),
		f.claim("late", inClass("late"), restoring("late"), annotated(selectedNode, otherNode)),
		f.claim("copy", inClass("late"), cloneOf("source"), annotated(selectedNode, otherNode)),
	}
	time.Sleep(3 * time.Second) // longer than the leader takes to find the data
	for _, claim := range claims {
		if latest := f.latest(claim); latest.ResourceVersion != claim.ResourceVersion {
			f.Errorf("claim %s was written before the controller manager had annotated it: %v", claim.Name, latest.Annotations)
		}
	}
	resume()
	for _, claim := range claims {
		f.bound(claim)
	}
	if events, err := admin.CoreV1().Events(f.ns).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning"}); err != nil || len(events.Items) > 0 {
		f.Errorf("got the warnings %v, %v", events, err)
	}
}

func TestRestoreAndCloneDoNotRaceTheControllerManager(t *testing.T) {
	f := newFixture(t)
	f.start()
	f.leavesClaimsToTheControllerManager(away)
}

func TestAddonDoesNotRaceTheControllerManager(t *testing.T) {
	installed(t, node("n1"), node("n2")).leavesClaimsToTheControllerManager("n2")
}
