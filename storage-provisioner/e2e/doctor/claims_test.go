//go:build linux

package doctor

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestDoctorCuresClaimsThatNameAPV(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	missing := f.Claim("missing", Naming("nowhere"))
	f.Cure(f.Finds("named-volume-missing", `"nowhere"`), missing)

	hand := f.HandMadePV("hand", "/hand")
	misfit := f.Claim("misfit", Naming("hand"), func(c *PVC) {
		c.Spec.AccessModes, c.Spec.Resources.Requests = []v1.PersistentVolumeAccessMode{v1.ReadWriteMany},
			v1.ResourceList{v1.ResourceStorage: Quantity("2Gi")}
	})
	f.Cure(
		f.Finds("named-volume-mismatch", `storage":"1Gi"`, `"storageClassName":""`, "ReadWriteOnce"), misfit)

	rival := f.Claim("rival", Naming("hand"))
	f.Cure(f.Finds("named-volume-taken", "/misfit"), rival)

	f.DeleteClaim("misfit")
	f.AwaitReleased(hand)
	heir := f.Claim("heir", Naming("hand"), InClass(""))
	f.Cure(f.Finds("named-volume-released", "/misfit"), heir)

	f.DeleteClaim("heir")
	f.AwaitReleased(hand)
	f.DeletePV(hand)

	large := f.Claim("large", InClass("manual"))
	f.Class("manual", ProvidedBy("kubernetes.io/no-provisioner"))
	f.Cure(f.Finds("no-volume-fits", "No available PV"), large)
}

func TestDoctorCuresClaimsThatWaitForAPod(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	f.Class("waits", Waiting)
	f.Claim("idle", InClass("waits"))
	f.Pod("picky", "idle", "nowhere")
	if found := f.Finds("pod-unschedulable", "/picky", "node affinity/selector"); len(found.Commands) > 0 {
		t.Fatalf("no command can cure %v", found)
	}
	f.DeleteWorkloads()

	t.Cleanup(func() { f.Kubectl("uncordon", Home) })
	f.Kubectl("cordon", Home)
	blocked := f.Claim("blocked", InClass("waits"))
	f.Pod("blocked", "blocked", Home)
	f.Cure(f.Finds("pod-unschedulable", "uncordon "+Home), blocked)

	bypassed := f.Claim("bypassed", InClass("waits"))
	f.Pod("bypassed", "bypassed", "", Pinned(Home))
	f.Cure(f.Finds("pod-bypasses-scheduler", "nodeName "+Home), bypassed)

	// Doctor reports a new pod only once the scheduler has said that the claim is "not found".
	f.Pod("lonely", "absent", "")
	f.Finds("claim-missing", "/lonely", "/absent")
}

func TestDoctorExplainsOurRefusalsAndStuckDeletions(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	volume := f.Filled("held")
	f.Pod("holder", "held", "", Pinned(Home), func(p *v1.Pod) { p.Spec.TerminationGracePeriodSeconds = new(int64(1)) })
	f.Must(Admin.CoreV1().PersistentVolumeClaims(f.NS).Delete(Ctx, "held", AtOnce))
	f.Cure(f.Finds("claim-held-by-pod", "pod holder on node "+Home))
	// With no kubelet to confirm that the pod has stopped, it is as on a node that is down.
	f.Cure(f.Finds("claim-held-by-pod", "--force"))
	f.AwaitReclaimed(volume)

	stranded := f.StrandedPV("/elsewhere/data")
	f.Finds("refused", stranded.Name, "/elsewhere/data")
	f.DeletePV(stranded)
}

func TestDoctorExplainsVolumesOnTheWrongNodes(t *testing.T) {
	c := Installed(t, Node("a"), Node("b"))
	c.FilledFor("a", "first")
	c.Must(Admin.CoreV1().Pods(c.NS).Delete(Ctx, "first", AtOnce))
	c.FindsNothing()

	// With both nodes closed, the scheduler does not speak of the volume.
	c.Kubectl("cordon", "a", "b")
	c.Pod("follower", "first", "")
	found := c.Finds("volume-node-unusable", "first on a", "uncordon a")
	if c.RefusedIn("move first", "no node is suitable"); strings.Contains(found.Cure, " move ") {
		t.Fatalf("doctor suggests a move that is refused: %v", found)
	}
	c.Cure(found)
	c.Kubectl("annotate", "-n", c.NS, "pvc/first", "storage-provisioner/snapshot-off=x")
	c.Notes("setting-ignored", "/first", "nearest is storage-provisioner/snapshot-of.")
	c.FindsNothing()
}
