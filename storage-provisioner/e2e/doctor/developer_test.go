//go:build linux

package doctor

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func finds(d Developer, id string, parts ...string) {
	d.Fixture.Helper()
	isOnlyFinding := func(got Diagnosis) bool { return len(got.Findings) == 1 && Having(got.Findings, id, parts) == 0 }
	d.Fixture.AwaitDiagnosis("the developer to see "+id, isOnlyFinding, d.Kubeconfig)
}

func TestDoctorReachesTheSameFindingsForADeveloper(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	developer := f.Developer("edit")
	bothFind := func(id string, parts ...string) {
		t.Helper()
		f.Finds(id, parts...)
		finds(developer, id, parts...)
		f.DeleteWorkloads()
	}
	f.Claim("raw", func(c *PVC) { c.Spec.VolumeMode = new(v1.PersistentVolumeBlock) })
	bothFind("refused", "volumeMode Block")

	// For a developer, doctor recognizes this case by the wording of the PV controller's event.
	f.Class("manual", ProvidedBy("kubernetes.io/no-provisioner"))
	f.Claim("static", InClass("manual"))
	bothFind("no-volume-fits")

	// Only a Normal event tells a developer that the claim waits for a pod.
	f.Class("waits", Waiting)
	f.Claim("idle", InClass("waits"))
	f.Pod("picky", "idle", "nowhere")
	bothFind("pod-unschedulable", "/picky")
}
