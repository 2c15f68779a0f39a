//go:build linux

package nodes

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestAddonOutlivesItsLeader(t *testing.T) {
	c := NewAddon(t, Node("n1"), Node("n2"), Node("n3"))
	c.Use(RealBuild)
	c.Install()
	for _, name := range []string{"n1", "n2", "n3"} {
		c.StartAgent(name)
	}
	// n1 started first and is the oldest, so it both leads and is home.
	c.FilledOn(c.LeaderBut(""), c.Claim("first", InClass("standard")))
	doomed := c.FilledFor("n2", "doomed")

	c.Running["n1"].Kill()
	killed, before := time.Now(), c.Lease()
	atOnce := c.Claim("at-once", InClass("standard"))
	c.FilledFor("n3", "meanwhile")
	c.Release("doomed")
	c.AwaitReclaimed(doomed)
	if holder := *c.Lease().HolderIdentity; holder != *before.HolderIdentity {
		t.Fatalf("the work waited for the new leader, %s", holder)
	}
	second := c.LeaderBut("n1")
	taken := c.Lease().AcquireTime.Time
	t.Logf("after a kill, the lease changed hands in %v", taken.Sub(killed))
	// The margin is one renewal, which is less than an elector that polled would need.
	if lapse := before.RenewTime.Add(time.Duration(*before.LeaseDurationSeconds+2) * time.Second); taken.After(lapse) {
		t.Fatalf("the lease was %+v, and the new leader came at %v", before, taken)
	}
	c.FilledOn("n2", atOnce)

	before, stopped := c.Lease(), time.Now()
	c.Running[second].Stop()
	c.LeaderBut(second)
	after := c.Lease()
	t.Logf("after a stop, the lease changed hands in %v", after.AcquireTime.Sub(stopped))
	if lapse := before.RenewTime.Add(
		time.Duration(*before.LeaseDurationSeconds) * time.Second); !after.AcquireTime.Before(
		new(metav1.NewMicroTime(lapse))) {
		t.Fatalf("the new leader waited out the lease: %+v, then %+v", before, after)
	}
	c.StartAgent("n1")
	c.StartAgent(second)
}

func TestAddonMakesOneVolumeUnderTwoLeaders(t *testing.T) {
	c := Installed(t, Node("n1"), Node("n2", Labelled("zone", "east")))
	c.Class("east", inZone("east"))
	c.FilledOn(c.LeaderBut(""), c.Claim("first", InClass("standard")))
	patch := metav1.PatchOptions{}
	var claims []*PVC
	for i := range 60 {
		// The follower takes a blank lease at once, and the leader learns of it only when it next renews.
		c.Do(
			Admin.CoordinationV1().Leases("kube-system").Patch(Ctx, "storage-provisioner", types.MergePatchType,
				[]byte(`{"spec":{"holderIdentity":""}}`), patch))
		claims = append(claims, c.Claim(fmt.Sprint("east-", i), InClass("east")),
			c.Claim(fmt.Sprint("data-", i), InClass("standard")))
		// At worst the two disagree on home, and both agents start on the claim.
		home := fmt.Appendf(nil, `{"data":{"home":"n%d"}}`, 2-i%2)
		c.Do(
			Admin.CoreV1().ConfigMaps("kube-node-lease").Patch(Ctx, "storage-provisioner", types.MergePatchType, home,
				patch))
	}
	for _, claim := range claims {
		volume := c.Bound(claim)
		c.Write(c.Dir(volume), claim.Name)
		c.Await("only one node has "+claim.Name, func() bool {
			found, err := filepath.Glob(c.Scratch + "/n?" + AddonRoot + "/" + c.NS + "/" + claim.Name + "_*")
			plain, _ := filepath.Glob(c.Scratch + "/n?" + AddonRoot + "/" + c.NS + "/" + claim.Name)
			return err == nil && len(found)+len(plain) == 1
		})
	}
	attempts := 0
	for _, agent := range c.Running {
		agent.AwaitLog(`"Successfully acquired lease" lock="kube-system/storage-provisioner"`)
		attempts += strings.Count(agent.Logged(), `reason="Provisioning"`)
	}
	t.Logf("%d attempts at %d claims", attempts, len(claims)+1)
	if volumes := len(c.AllPVs()); volumes != len(claims)+1 || attempts <= volumes {
		t.Fatalf("want a race with one PV for each of %d claims; %d attempts made %d", len(claims)+1, attempts, volumes)
	}
}

func TestAddonFindsOutDeadAgents(t *testing.T) {
	c := Installed(t, Node("master", Tainted), Node("n1"), Node("n2"), Node("n3"))
	c.FilledOn("n1", c.Claim("first", InClass("standard")))
	released := c.FilledFor("n2", "released")
	c.FilledFor("n2", "grown")
	reports := func() string {
		return c.Kubectl("get", "configmaps", "-n", "kube-node-lease", "-l", OurLabel, "-o", "yaml")
	}
	c.Await("all is measured", func() bool {
		l := c.Volumes()
		return len(l.Disks) == 4 &&
			!slices.ContainsFunc(l.Volumes, func(v ListedVolume) bool {
				return v.UsedBytes == nil || *v.UsedInodes < 2
			})
	})
	// A report may change once, as when another program uses the disk. One that is renewed would never stay the same.
	c.Await("the idle agents leave their reports alone", func() bool {
		idle := reports()
		Pause()
		return reports() == idle
	})

	// Each has its own kind of work left undone: a claim for home, a deletion, and a claim that it would refuse.
	for _, name := range []string{"n1", "n2", "n3"} {
		c.Running[name].Kill()
	}
	atOnce, grown := c.Claim("at-once", InClass("standard")), c.ClaimNamed("grown")
	c.Release("released")
	c.Resize(grown, "2Gi")
	sent := c.Claim("sent", InClass("local"), func(c *PVC) {
		c.Annotations, c.Spec.VolumeMode = map[string]string{SelectedNode: "n3"}, new(v1.PersistentVolumeBlock)
	})
	c.AwaitWarning(released, "VolumeFailedDelete", "n2 has no running", "kubectl delete node n2")
	c.WantDoctorToReport("VolumeFailedDelete", released)
	c.AwaitWarning(grown, "VolumeResizeFailed", "n2 has no running")
	c.WantDoctorToReport("VolumeResizeFailed", grown)
	c.AwaitWarning(sent, "ProvisioningFailed", "n3 has no running storage-provisioner agent")
	c.Await("the claim is taken back", func() bool { return c.Latest(sent).Annotations[SelectedNode] == "" })
	c.FilledOn("master", atOnce)
	c.AwaitWarning(atOnce, "RestrictedNode", "node master")
	c.WantDoctorToReport("RestrictedNode", atOnce)
	c.StartAgent("n1")
	c.StartAgent("n2")
}

func TestAddonLeavesAStrangerItsProvisionerName(t *testing.T) {
	c := Installed(t, Node("n1"), Node("n2"))
	c.LeaderBut("")
	volume := c.FilledOn("n1", c.Claim("old-name", InClass("standard")))
	c.RenewAsOld()
	for _, agent := range c.Running {
		agent.AwaitLog("Another provisioner holds the lock")
	}
	c.DeleteClaim("old-name")
	held := []*PVC{
		c.Claim("at-once", InClass("standard")),
		c.Claim("sent", InClass("standard"), func(c *PVC) { c.Annotations = map[string]string{SelectedNode: "n2"} }),
	}
	c.FilledFor("n2", "new-name")
	Pause()
	if c.WantData(c.Dir(volume), "old-name"); len(c.AllPVs()) != 2 {
		t.Fatalf("got %v", c.AllPVs())
	}
	c.SetLock("")
	c.FilledOn("n1", held[0])
	c.FilledOn("n2", held[1])
	c.AwaitReclaimed(volume)

	c.Kubectl("delete", "-n", "kube-system", "lease/storage-provisioner", "endpoints/"+LockName)
	c.Await("both locks are made again", func() bool {
		return len(
			strings.Fields(
				c.Kubectl("get", "leases,endpoints", "-n", "kube-system", "-l", OurLabel, "-o", "name"))) == 2
	})
	c.LeaderBut("")
}

func TestAddonWithoutARightIsNotReady(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	c.Install()
	revoke := func() {
		c.Kubectl("patch", "clusterrole", "storage-provisioner-agent", "--type=json", "-p",
			`[{"op":"test","path":"/rules/4/resources/0","value":"pods"},{"op":"replace","path":"/rules/4/verbs","value":["list"]}]`)
	}
	revoke()
	pod := c.PodOn("n1")
	agent := c.LaunchFrom(pod)
	agent.AwaitLog("has no permission to watch pods;")
	if c.Probe(pod, agent) {
		t.Fatal("the agent is ready")
	}
	c.SetStatus(pod, `{"phase":"Running"}`)
	c.WantText(c.FailedInstall("--timeout", "500ms"), "is not Ready", "kubectl -n kube-system logs "+pod.Name)
	c.Await("the agent is ready", func() bool { return c.Probe(pod, agent) })

	// The leader's caches start with its term, so a new term meets the loss.
	c.LeaderBut("")
	revoke()
	c.Kubectl("patch", "lease", "storage-provisioner", "-n", "kube-system", "-p",
		`{"spec":{"holderIdentity":"someone"}}`)
	agent.AwaitLog("Failed to renew lease")
	c.Kubectl("patch", "lease", "storage-provisioner", "-n", "kube-system", "-p", `{"spec":{"holderIdentity":""}}`)
	agent.AwaitLog(`cannot watch resource \"pods\"`)
	c.Await("the agent is not ready", func() bool { return !c.Probe(pod, agent) })
	c.Install()
	c.Await("the agent is ready again", func() bool { return c.Probe(pod, agent) })
	c.FilledOn("n1", c.Claim("data"))

	// A ServiceAccount that is made again does not bring the old tokens back to life.
	c.Kubectl("delete", "serviceaccount", "storage-provisioner", "-n", "kube-system")
	c.Await("the agent is not ready", func() bool { return !c.Probe(pod, agent) })
	c.Install()
	c.Await("the pod is replaced", func() bool { return c.PodOn("n1").UID != pod.UID })
	agent.Kill()
	agent.Denied = true
	c.StartAgent("n1")
}
