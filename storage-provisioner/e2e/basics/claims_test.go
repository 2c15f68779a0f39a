//go:build linux

package basics

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestAddonOnALoneTaintedMaster(t *testing.T) {
	c := NewAddon(t, Node("master", Tainted, Labelled(v1.LabelHostname, "ip-10-0-0-1")))
	c.WantText(c.Install(), "default class is standard")
	c.StartAgent("master")
	c.WantPinned(c.FilledOn("master", c.Claim("at-once")), "ip-10-0-0-1")

	claim := c.Claim("waits", InClass("local"))
	c.Pod("waits", "waits", "", func(pod *v1.Pod) {
		pod.Spec.Tolerations = []v1.Toleration{{Operator: v1.TolerationOpExists}}
	})
	c.WantPinned(c.FilledOn("master", claim), "ip-10-0-0-1")
	if got := c.Scheduled("waits"); got != "master" {
		t.Fatalf("the pod is on %q", got)
	}
}

func TestAddonExpandsAlsoAfterACrash(t *testing.T) {
	c := Installed(t, Node("n1"))
	claim := c.Claim("data")
	volume := c.FilledOn("n1", claim)
	c.Resize(claim, "2Gi")
	c.AwaitSize(claim, "2Gi")

	c.Running["n1"].Kill()
	c.Resize(claim, "3Gi")
	c.PatchPV(volume, `{"spec":{"capacity":{"storage":"3Gi"}}}`) // the first of the two steps
	c.StartAgent("n1")
	c.AwaitSize(claim, "3Gi")
	c.WantData(c.Dir(volume), "data")
	for _, condition := range c.Latest(claim).Status.Conditions {
		if condition.Type != "Unused" { // newer Kubernetes gives this to a claim that has no pod
			t.Fatalf("got %+v", condition)
		}
	}
}

func TestClaimsLifeInEveryAccessMode(t *testing.T) {
	f := InParallel(t)
	for _, mode := range []v1.PersistentVolumeAccessMode{
		v1.ReadWriteOnce, v1.ReadOnlyMany, v1.ReadWriteMany, v1.ReadWriteOncePod,
	} {
		name := strings.ToLower(string(mode))
		volume := f.Filled(name, func(c *PVC) {
			c.Spec.AccessModes = []v1.PersistentVolumeAccessMode{mode}
			c.Labels = map[string]string{"addonmanager.kubernetes.io/mode": "Reconcile"}
		})
		f.WantPinned(volume, Home)
		if DirOf(volume) != f.PathOf(f.Latest(NewClaim(name))) || volume.Spec.Capacity.Storage().String() != "1Gi" ||
			len(volume.Labels) > 0 ||
			!slices.Equal(volume.Finalizers, []string{"kubernetes.io/pv-protection"}) {
			t.Fatalf("got %+v", volume)
		}
		if info, err := os.Stat(DirOf(volume)); err != nil || info.Mode().Perm() != 0o777 {
			t.Fatalf("got %v, %v; want mode 0777", info, err)
		}
		if os.Getuid() == 0 {
			// Like a pod with its mount, the user is handed the directory and does not pass through the root.
			dir, err := os.Open(DirOf(volume))
			f.Must(err)
			touch := exec.Command("touch", "/proc/self/fd/3/as-nobody")
			touch.ExtraFiles = []*os.File{dir}
			touch.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
			f.Must(errors.Join(touch.Run(), dir.Close()))
		}
		f.DeleteClaim(name)
		f.AwaitReclaimed(volume)
	}
}

func TestPodFollowsItsData(t *testing.T) {
	f := InParallel(t)
	volume := f.Filled("data")
	f.Pod("anywhere", "data", "")
	f.Pod("elsewhere", "data", Away)
	if anywhere, elsewhere := f.Scheduled("anywhere"), f.Scheduled("elsewhere"); anywhere != Home || elsewhere != "" {
		t.Fatalf("the data is on %s, and the pods on %q and %q", Home, anywhere, elsewhere)
	}
	f.WantData(DirOf(volume), "data")
}
