//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAddonOutlivesItsLeader(t *testing.T) {
	c := installed(t, node("n1"), node("n2"), node("n3"))
	// n1 started first and is the oldest, so it both leads and is home.
	c.filledOn(c.leaderBut(""), c.claim("first", inClass("standard")))
	doomed := c.filledFor("n2", "doomed")

	c.running["n1"].kill()
	killed, before := time.Now(), c.lease()
	atOnce := c.claim("at-once", inClass("standard"))
	c.filledFor("n3", "meanwhile")
	c.release("doomed")
	c.awaitReclaimed(doomed)
	if holder := *c.lease().HolderIdentity; holder != *before.HolderIdentity {
		t.Fatalf("the work waited for the new leader, %s", holder)
	}
	second := c.leaderBut("n1")
	taken := c.lease().AcquireTime.Time
	t.Logf("after a kill, the lease changed hands in %v", taken.Sub(killed))
	if lapse := before.RenewTime.Add(15 * time.Second); taken.After(lapse) {
		t.Fatalf("the old provisioner could have had its lock at %v, before the new leader came at %v", lapse, taken)
	}
	c.filledOn("n2", atOnce)

	before, stopped := c.lease(), time.Now()
	c.running[second].stop()
	c.leaderBut(second)
	after := c.lease()
	t.Logf("after a stop, the lease changed hands in %v", after.AcquireTime.Sub(stopped))
	if lapse := before.RenewTime.Add(time.Duration(*before.LeaseDurationSeconds) * time.Second); !after.AcquireTime.Before(new(metav1.NewMicroTime(lapse))) {
		t.Fatalf("the new leader waited out the lease: %+v, then %+v", before, after)
	}
	c.startAgent("n1")
	c.startAgent(second)
}

func TestAddonMakesOneVolumeUnderTwoLeaders(t *testing.T) {
	c := installed(t, node("n1"), node("n2"))
	c.filledOn(c.leaderBut(""), c.claim("first", inClass("standard")))
	c.must(syscall.Kill(c.running["n1"].pid, syscall.SIGSTOP))
	var claims []*pvc
	for i := range 30 {
		claims = append(claims, c.claim(fmt.Sprint("data-", i), inClass("standard")))
	}
	// It wakes as the other takes over, still believing that it is home, with every claim in its queue.
	c.await("the other agent leads", func() bool { return strings.Contains(*c.lease().HolderIdentity, "/n2/") })
	c.await("the other agent has begun", func() bool { return c.exists(c.hosts["n2"] + addonRoot + "/" + c.ns) })
	c.must(syscall.Kill(c.running["n1"].pid, syscall.SIGCONT))
	for _, claim := range claims {
		volume := c.bound(claim)
		c.write(c.dir(volume), claim.Name)
		c.await("only one node has "+claim.Name, func() bool {
			return c.exists(c.hosts["n1"]+addonRoot+"/"+c.ns+"/"+claim.Name) != c.exists(c.hosts["n2"]+addonRoot+"/"+c.ns+"/"+claim.Name)
		})
	}
	if volumes := c.allPVs(); len(volumes) != len(claims)+1 || c.leaderBut("") != "n2" {
		t.Fatalf("got %d PVs, and the lease is %+v", len(volumes), c.lease())
	}
}

func TestAddonFindsOutADeadAgent(t *testing.T) {
	c := newAddon(t, node("master", tainted), node("n1"), node("n2"))
	c.install()
	for _, name := range []string{"master", "n1", "n2"} {
		c.startAgent(name)
	}
	unattended := c.filledFor("n2", "unattended")
	c.running["n2"].stop()
	c.release("unattended")
	c.filledOn("n1", c.claim("first", inClass("standard")))
	reports := func() string {
		return c.kubectl("get", "configmaps", "-n", "kube-node-lease", "-l", ourLabel, "-o", "yaml")
	}
	idle := reports()
	sent := c.claim("sent", inClass("local"), func(c *pvc) { c.Annotations = map[string]string{selectedNode: "n2"} })
	time.Sleep(4 * time.Second) // two of an agent's looks at itself
	if reports() != idle {
		t.Fatalf("idle agents changed their reports from %s to %s", idle, reports())
	}

	c.running["n1"].kill()
	atOnce := c.claim("at-once", inClass("standard"))
	c.awaitWarning(sent, "ProvisioningFailed", "n2 has no running storage-provisioner agent")
	c.await("the claim is taken back", func() bool { return c.latest(sent).Annotations[selectedNode] == "" })
	c.awaitWarning(unattended, "VolumeFailedDelete", "n2 has no running", "kubectl delete node n2")
	c.startAgent("n2")
	c.filledOn("n2", atOnce)
	c.startAgent("n1")
}

func TestAddonLeavesAStrangerItsProvisionerName(t *testing.T) {
	c := installed(t, node("n1"), node("n2"))
	c.leaderBut("")
	volume := c.filledOn("n1", c.claim("old-name", inClass("standard")))
	c.renewAsOld()
	for _, agent := range c.running {
		agent.awaitLog("Another provisioner holds the lock")
	}
	c.deleteClaim("old-name")
	held := []*pvc{
		c.claim("at-once", inClass("standard")),
		c.claim("sent", inClass("standard"), func(c *pvc) { c.Annotations = map[string]string{selectedNode: "n2"} }),
	}
	c.filledFor("n2", "new-name")
	pause()
	if c.wantData(c.dir(volume), "old-name"); len(c.allPVs()) != 2 {
		t.Fatalf("got %v", c.allPVs())
	}
	c.setLock("")
	c.filledOn("n1", held[0])
	c.filledOn("n2", held[1])
	c.awaitReclaimed(volume)

	c.kubectl("delete", "-n", "kube-system", "lease/storage-provisioner", "endpoints/"+lockName)
	c.await("both locks are made again", func() bool {
		return len(strings.Fields(c.kubectl("get", "leases,endpoints", "-n", "kube-system", "-l", ourLabel, "-o", "name"))) == 2
	})
	c.leaderBut("")
}

func TestAddonWithoutARightIsNotReady(t *testing.T) {
	c := newAddon(t, node("n1"))
	c.install()
	revoke := func() {
		c.kubectl("patch", "clusterrole", "storage-provisioner-agent", "--type=json", "-p",
			`[{"op":"test","path":"/rules/4/resources/0","value":"pods"},{"op":"replace","path":"/rules/4/verbs","value":["list"]}]`)
	}
	revoke()
	pod := c.podOn("n1")
	agent := c.launchFrom(pod)
	agent.awaitLog("lacks the right to watch pods;")
	if c.probe(pod, agent) {
		t.Fatal("the agent is ready")
	}
	c.setStatus(pod, `{"phase":"Running"}`)
	c.wantText(c.failedInstall("--timeout", "500ms"), "runs but is not Ready", "kubectl -n kube-system logs "+pod.Name)
	c.await("the agent is ready", func() bool { return c.probe(pod, agent) })

	// The leader's caches start with its term, so a new term meets the loss.
	c.leaderBut("")
	revoke()
	c.kubectl("patch", "lease", "storage-provisioner", "-n", "kube-system", "-p", `{"spec":{"holderIdentity":"someone"}}`)
	agent.awaitLog("Failed to renew lease")
	c.kubectl("patch", "lease", "storage-provisioner", "-n", "kube-system", "-p", `{"spec":{"holderIdentity":""}}`)
	agent.awaitLog(`cannot watch resource \"pods\"`)
	c.await("the agent is not ready", func() bool { return !c.probe(pod, agent) })
	c.install()
	c.await("the agent is ready again", func() bool { return c.probe(pod, agent) })
	c.filledOn("n1", c.claim("data"))
	agent.kill()
	c.startAgent("n1")
}
