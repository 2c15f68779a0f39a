//go:build linux

package e2e

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func naming(volume string) func(*pvc) { return func(c *pvc) { c.Spec.VolumeName = volume } }

// This one also runs on the oldest Kubernetes, whose kubectl has to take the cures too.
func TestAddonDoctorCuresClasses(t *testing.T) {
	c := newAddon(t, node("a"))
	c.install("--default-class", "none")
	c.startAgent("a")
	c.wantServedBy("standard", "serving kube-system/"+c.podOn("a").Name+"@a")

	one, two := c.claim("one"), c.claim("two")
	c.cure(c.finds("no-default-class", c.ns+"/one", c.ns+"/two"), one, two)

	empty := c.claim("empty", inClass(""))
	found := c.finds("empty-class-name", "No available PV")
	c.cure(found, empty)
	// Run again by mistake, the cure must not delete what is now a claim with data.
	volume := c.filledOn("a", empty)
	if _, err := shell(found.Commands[0] + " 2>&1"); err == nil || c.latest(empty).Spec.VolumeName != volume.Name || c.latest(empty).DeletionTimestamp != nil {
		t.Fatalf("the second run gave %v and left %+v", err, c.latest(empty))
	}

	typo := c.claim("typo", inClass("standrad"))
	old := c.claim("old", func(claim *pvc) { claim.Annotations = map[string]string{v1.BetaStorageClassAnnotation: "standrad"} })
	c.cure(c.finds("class-missing", "nearest name is standard", "/typo", "/old"), typo, old)

	chart := c.claim("chart", inClass("gp2"))
	c.cure(c.finds("class-missing", "copy of standard"), chart)
	if c.latest(chart).UID != chart.UID {
		t.Fatal("the claim was made again, though a class would do")
	}

	c.class("second", marked(betaDefault))
	c.cure(c.finds("several-defaults", "second has the annotation "+betaDefault, "standard has"))
	if defaults := c.defaults(); defaults == "" || strings.Contains(defaults, " ") {
		t.Fatalf("the defaults are %q", defaults)
	}
	c.findsNothing()
}

func TestDoctorCuresClaimsThatNameAPV(t *testing.T) {
	f := newFixture(t)
	f.start()
	missing := f.claim("missing", naming("nowhere"))
	f.cure(f.finds("named-volume-missing", `"nowhere"`), missing)

	hand := f.handMadePV("hand", "/hand")
	misfit := f.claim("misfit", naming("hand"), func(c *pvc) {
		c.Spec.AccessModes, c.Spec.Resources.Requests = []v1.PersistentVolumeAccessMode{v1.ReadWriteMany}, v1.ResourceList{v1.ResourceStorage: quantity("2Gi")}
	})
	f.cure(f.finds("named-volume-mismatch", "storage 2Gi but the PV has 1Gi", `"standard" but the PV has ""`, "ReadWriteMany"), misfit)

	rival := f.claim("rival", naming("hand"))
	f.cure(f.finds("named-volume-taken", "/misfit"), rival)

	f.deleteClaim("misfit")
	f.awaitReleased(hand)
	heir := f.claim("heir", naming("hand"), inClass(""))
	f.cure(f.finds("named-volume-released", "/misfit"), heir)

	f.deleteClaim("heir")
	f.awaitReleased(hand)
	f.deletePV(hand)

	large := f.claim("large", inClass("manual"))
	f.class("manual", by("kubernetes.io/no-provisioner"))
	f.cure(f.finds("no-volume-fits", "No available PV"), large)
}

func TestDoctorCuresClaimsThatWaitForAPod(t *testing.T) {
	f := newFixture(t)
	f.start()
	f.class("waits", waiting)
	f.claim("idle", inClass("waits"))
	f.pod("picky", "idle", "nowhere")
	if found := f.finds("pod-unschedulable", "/picky", "node affinity/selector"); len(found.Commands) > 0 {
		t.Fatalf("no command can cure %v", found)
	}
	f.deleteWorkloads()

	t.Cleanup(func() { f.kubectl("uncordon", home) })
	f.kubectl("cordon", home)
	blocked := f.claim("blocked", inClass("waits"))
	f.pod("blocked", "blocked", home)
	f.cure(f.finds("pod-unschedulable", "uncordon "+home), blocked)

	bypassed := f.claim("bypassed", inClass("waits"))
	f.pod("bypassed", "bypassed", "", pinned(home))
	f.cure(f.finds("pod-bypasses-scheduler", "nodeName "+home), bypassed)

	// Doctor reports a new pod only once the scheduler has said that the claim is "not found".
	f.pod("lonely", "absent", "")
	f.finds("claim-missing", "/lonely", "/absent")
}

func TestDoctorExplainsOurRefusalsAndStuckDeletions(t *testing.T) {
	f := newFixture(t)
	f.start()
	volume := f.filled("held")
	f.pod("holder", "held", "", pinned(home), func(p *v1.Pod) { p.Spec.TerminationGracePeriodSeconds = new(int64(1)) })
	f.must(admin.CoreV1().PersistentVolumeClaims(f.ns).Delete(ctx, "held", now))
	f.cure(f.finds("claim-held-by-pod", "pod holder on node "+home))
	// With no kubelet to confirm that the pod has stopped, it is as on a node that is down.
	f.cure(f.finds("claim-held-by-pod", "--force"))
	f.awaitReclaimed(volume)

	stranded := f.strandedPV("/elsewhere/data")
	f.finds("refused", stranded.Name, "/elsewhere/data")
	f.deletePV(stranded)
}

func TestDoctorExplainsVolumesOnTheWrongNodes(t *testing.T) {
	c := installed(t, node("a"), node("b"))
	c.filledFor("a", "first")
	c.findsNothing()

	// With both nodes closed, the scheduler does not speak of the volume.
	c.kubectl("cordon", "a", "b")
	c.pod("follower", "first", "")
	c.cure(c.finds("volume-node-unusable", "first on a", "uncordon a"))
	c.findsNothing()
}
