//go:build linux

package e2e

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
)

func alsoUsing(claim string) func(*v1.Pod) {
	return func(pod *v1.Pod) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: claim, VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}})
	}
}

// wantOn wants a claim to be the same object as before, Bound on a node, and with its name as its data.
func (c *addon) wantOn(node string, claim *pvc) *pv {
	c.Helper()
	latest := c.latest(claim)
	volume := c.pv(latest.Spec.VolumeName)
	if latest.UID != claim.UID || latest.Status.Phase != v1.ClaimBound || volume.Name != nameFor(claim) {
		c.Fatalf("got %+v", latest)
	}
	c.wantPinned(volume, node)
	c.wantData(c.dir(volume), claim.Name)
	return volume
}

func TestAddonRetiresANode(t *testing.T) {
	c := withExec(t, node("n1", labelled("disk", "fast")), node("n2", labelled("disk", "fast")), node("n3"))
	claims := map[string]*pvc{}
	for name, class := range map[string]string{"data": "local", "wal": "sized", "idle": "local", "retained": "local"} {
		claims[name] = c.claim(name, inClass(class), asking("16Mi"), sentTo("n2"))
		c.filledOn("n2", claims[name])
	}
	c.setPolicy(c.pvOf("idle"), v1.PersistentVolumeReclaimRetain)
	c.setPolicy(c.pvOf("retained"), v1.PersistentVolumeReclaimRetain)
	retained := c.pvOf("retained")
	c.deleteClaim("retained")
	c.bound(c.claim("raw", inClass("sized"), rawDevice, asking("4Mi"), sentTo("n2")))
	raw := c.startApp("raw", "raw", "")
	raw.sh("printf raw | dd of=/dev/data conv=fsync")
	needsFastDisk := func(pod *v1.Pod) { pod.Spec.NodeSelector = map[string]string{"disk": "fast"} }
	app := c.startApp("app", "data", "", alsoUsing("wal"), needsFastDisk, inStatefulSet)
	c.refusedIn("move data --to n3", "in use by 1 pod (app)", "kubectl -n "+c.ns+" patch statefulset/db", `"whenScaled":"Retain"`, "kubectl drain n2")
	c.refusedIn("move idle --to n4", "there is no node")

	c.kubectl("cordon", "n2")
	app.remove()
	raw.remove()
	c.pod("app", "data", "", alsoUsing("wal"), needsFastDisk)
	c.wantText(c.finds("volume-node-unusable").Cure, "move "+c.ns+"/data")
	c.wantText(c.cli("move", "--from", "n2", "--dry-run"), "/data from node n2 to node n1", "/wal from node n2 to node n1", "/idle from")
	c.wantOn("n2", claims["data"])
	said := c.cli("move", "--from", "n2")
	c.wantText(said, "PV "+retained.Name+" stays on node n2. To keep its data")
	c.wantOn("n1", claims["wal"])
	if moved := c.wantOn("n1", claims["data"]); !slices.Contains(moved.Finalizers, "storage-provisioner/reclaim") || c.latest(claims["data"]).Annotations[selectedNode] != "n1" {
		c.Fatalf("got %+v", moved)
	}
	idle := c.pvOf("idle")
	if idle.Spec.PersistentVolumeReclaimPolicy != v1.PersistentVolumeReclaimRetain || nodeOf(idle) == "n2" {
		c.Fatalf("got %+v", idle)
	}
	c.await("the waiting pod is on n1", func() bool { return c.scheduled("app") == "n1" })
	c.startApp("raw", "raw", "").sh("head -c 3 /dev/data | grep raw")
	c.awaitEvent(claims["data"], "Moved")
	c.nodes["n2"].wantAttached(0)
	c.wantText(c.nodes["n2"].sh("ls "+addonRoot+"/"+c.ns+" "+addonRoot+"/"+meta+"/trash"), c.supersededID(said), "retained")
	c.wantText(c.cli("move", "--from", "n2"), "No Bound claim", "The trash item "+c.supersededID(said))
	c.sh("sp export " + retained.Name + " -f - | tar -xO ./data | grep -x retained")
	c.setPolicy(retained, v1.PersistentVolumeReclaimDelete)
	c.setPolicy(idle, v1.PersistentVolumeReclaimDelete)

	// A StatefulSet that has no pod still says which claims belong together.
	c.apply(`apiVersion: apps/v1
kind: StatefulSet
metadata: {name: pg}
spec:
  replicas: 0
  serviceName: pg
  selector: {matchLabels: {app: pg}}
  template: {metadata: {labels: {app: pg}}, spec: {containers: [{name: pg, image: pg}]}}
  volumeClaimTemplates:
    - {metadata: {name: data}, spec: &small {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
    - {metadata: {name: wal}, spec: *small}
`)
	c.bound(c.claim("data-pg-0", inClass("local"), sentTo("n1")))
	c.bound(c.claim("wal-pg-0", inClass("local"), sentTo("n1")))
	c.wantText(c.verb("move", "data-pg-0", "--dry-run"), "/wal-pg-0 from node n1 to node n3")
	c.kubectl("delete", "statefulset", "pg", "-n", c.ns)
	c.sh("mkdir backup; touch backup/{data,wal}.tar")
	c.refusedIn("import --all --replace --restart-pods -f "+c.scratch+"/backup", "pod app uses", "mixture")

	// A snapshot stays where it is, and doctor joins the volumes of one pod.
	c.verb("snapshot", "idle", "--name", "earlier")
	c.verb("move", "idle", "--to", "n2")
	c.write(c.dir(c.pvOf("idle")), "changed")
	c.verb("rollback", "idle")
	c.wantOn("n2", claims["idle"])
	c.kubectl("uncordon", "n2")
	c.pod("both", "idle", "", alsoUsing("earlier"))
	c.cure(c.finds("volumes-on-different-nodes", "move"))
	c.await("the pod has a node", func() bool { return c.scheduled("both") != "" })
}

// These agents have only the capabilities of the default manifests.
func TestAddonLeavesOnANodeWhatItCannotMove(t *testing.T) {
	c := installed(t, node("n1"), node("n2"))
	c.serveSandboxedExec("n1")
	c.serveSandboxedExec("n2")
	c.awaitDisks(2)
	dir := c.dir(c.filledOn("n1", c.claim("docker", inClass("local"), sentTo("n1"))))
	c.must(syscall.Mknod(dir+"/deleted", syscall.S_IFCHR, 0))
	c.filledOn("n1", c.claim("code", inClass("local"), sentTo("n1")))
	c.pod("ci", "code", "", alsoUsing("docker"), func(p *v1.Pod) {
		p.Spec.SchedulingGates = []v1.PodSchedulingGate{{Name: "example.com/later"}}
	})
	c.refusedIn("move docker --to n2", "overlayfs layers", "--sized-volumes", "one pod needs both")
	c.wantPinned(c.pvOf("code"), "n1")
	c.must(admin.CoreV1().Pods(c.ns).DeleteCollection(ctx, now, list))
	c.refusedIn("export docker -f "+c.scratch+"/docker.tar", "overlayfs layers")
	c.wantData(dir, "docker")
	c.must(os.Remove(dir + "/deleted"))

	c.apply(`apiVersion: v1
kind: PersistentVolume
metadata: {name: by-hand}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  storageClassName: by-hand
  local: {path: /mnt/disk}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [n1]}]}]}}
`)
	byHand := c.bound(c.claim("disk", inClass("by-hand")))
	code, said, failure := c.run("move", "--from", "n1")
	if c.wantText(said+failure, "PV by-hand stays on node n1", "do not delete node n1", c.ns+"/disk"); code != 1 {
		c.Fatalf("exit %d", code)
	}
	c.wantData(c.dir(c.pvOf("docker")), "docker")
	c.deleteClaim("disk")
	c.cli("move", "--from", "n1")
	c.deletePV(byHand)
}

// moveRig has two agents whose calls a test can fail.
type moveRig struct {
	*addon
	through map[string]*proxy
}

func newMoveRig(t *testing.T) moveRig {
	r := moveRig{newAddon(t, node("n1"), node("n2")), map[string]*proxy{}}
	r.install()
	for name := range r.hosts {
		r.through[name] = r.newProxyFor(r.agentConfig())
		r.through[name].apply(passAll)
		r.podOn(name)
		r.restart(name)
		r.servePlainExec(name, binary)
	}
	r.awaitDisks(2)
	return r
}

func (r moveRig) restart(node string) {
	if earlier := r.running[node]; earlier != nil {
		earlier.kill()
	}
	r.launchPlain(node, r.hosts[node]+addonRoot, r.through[node].config).awaitLog("Started provisioner controller")
}

// stopAt fails an agent's calls about PVs from its nth write on, and returns a function that waits for that.
func (r moveRig) stopAt(node string, nth int32) (await func()) {
	var writes atomic.Int32
	r.through[node].apply(func(call *http.Request) int {
		// The dry runs come before the first patch.
		if isAboutPVs(call) && call.Method != http.MethodGet && (call.Method == http.MethodPatch || writes.Load() > 0) && writes.Add(1) >= nth {
			return http.StatusServiceUnavailable
		}
		return 0
	})
	return func() { r.await("the agent has got that far", func() bool { return writes.Load() >= nth }) }
}

// settled waits until a claim is Bound to its data, which only one node has, and returns that node.
func (r moveRig) settled(claim *pvc) (node string) {
	r.Helper()
	r.await("the move has ended", func() bool {
		volume := r.pv(nameFor(claim))
		if volume == nil || volume.Annotations["storage-provisioner/move"] != "" || r.latest(claim).Status.Phase != v1.ClaimBound {
			return false
		}
		node = nodeOf(volume)
		records, _ := filepath.Glob(r.scratch + "/*" + addonRoot + "/" + meta + "/[pv]*/" + volume.Name + "*")
		data, _ := os.ReadFile(dirOf(volume) + "/data")
		return len(records) == 1 && string(data) == claim.Name && !strings.Contains(string(r.read(records[0])), "arrival")
	})
	return node
}

func TestAddonMoveSurvivesAKillAtEachWrite(t *testing.T) {
	r := newMoveRig(t)
	claim := r.claim("db", inClass("local"), sentTo("n1"))
	r.write(dirOf(r.bound(claim)), "db")
	other := map[string]string{"n1": "n2", "n2": "n1"}
	from := "n1"
	// The new node accepts the offer, deletes the PV, removes its finalizers, and creates it again after a dry run.
	for nth := range int32(5) {
		to := other[from]
		await, dir := r.stopAt(to, nth+1), dirOf(r.pvOf("db"))
		move, _ := r.inBackground("move", "db", "--to", to)
		await()
		r.must(move.Kill())
		r.running[to].kill()
		r.restart(from)
		if nth == 0 {
			r.await("the offer is withdrawn", func() bool { return r.pvOf("db").Annotations["storage-provisioner/move"] == "" })
		} else if pause(); r.exists(dir + "/data") {
			r.Fatal("the old node has lifted the fence of a volume that the new node has accepted")
		}
		r.through[to].apply(passAll)
		r.restart(to)
		if got := r.settled(claim); got != map[bool]string{true: from, false: to}[nth == 0] {
			r.Fatalf("after a kill at write %d, the volume is on %s", nth+1, got)
		}
		r.verb("move", "db", "--to", to)
		if from = r.settled(claim); from != to {
			r.Fatalf("running the command again has left the volume on %s", from)
		}
	}

	// The new node accepts the volume, and does not return in time.
	to := other[from]
	await := r.stopAt(to, 2)
	_, wait := r.inBackground("move", "db", "--to", to)
	await()
	r.findsAmong("move-stuck", "cannot continue")
	r.running[to].stop()
	if code, said := wait(); code != 1 || !strings.Contains(said, "still has all its data") {
		r.Fatalf("exit %d: %s", code, said)
	}
	r.cure(r.findsAmong("move-stuck", to, "not running"))
	r.await("the fence is lifted", func() bool { return r.exists(dirOf(r.pvOf("db")) + "/data") })
	r.through[to].apply(passAll)
	r.restart(to)
	if got := r.settled(claim); got != from {
		r.Fatalf("a move that was called off has taken the volume to %s", got)
	}

	// A pod that comes during the move cannot mount the volume, and is named afterwards.
	await = r.stopAt(to, 1)
	_, wait = r.inBackground("move", "db", "--to", to)
	await()
	r.pod("job", "db", "", pinned(from))
	if info, err := os.Stat(dirOf(r.pvOf("db"))); err != nil || info.IsDir() {
		r.Fatalf("a pod would find %v (%v) at the path", info, err)
	}
	r.through[to].apply(passAll)
	if code, said := wait(); code != 0 || !strings.Contains(said, "kubectl -n "+r.ns+" delete pod job") {
		r.Fatalf("exit %d: %s", code, said)
	}
}

// interrupt runs a move to n2, and causes an event while that node's nth write fails. It returns how the command ended.
func (r moveRig) interrupt(claim string, nth int32, event func()) (code int, said string) {
	await := r.stopAt("n2", nth)
	_, wait := r.inBackground("move", claim, "--to", "n2")
	await()
	event()
	time.Sleep(300 * time.Millisecond) // for the agents' caches
	r.through["n2"].apply(passAll)
	return wait()
}

func (r moveRig) filledOnN1(name string) *pvc {
	claim := r.claim(name, inClass("local"), sentTo("n1"))
	r.write(dirOf(r.bound(claim)), name)
	return claim
}

func TestAddonCancelsAMoveForADeletedClaimOrAStoppingAgent(t *testing.T) {
	r := newMoveRig(t)
	// The claim is deleted before the new node accepts, before it deletes the PV, and before it creates the PV again.
	for _, nth := range []int32{1, 2, 4} {
		volume := r.bound(r.filledOnN1("gone"))
		r.setPolicy(volume, v1.PersistentVolumeReclaimRetain)
		if code, said := r.interrupt("gone", nth, func() { r.deleteClaim("gone") }); code != 1 || !strings.Contains(said, "was deleted") {
			r.Fatalf("exit %d: %s", code, said)
		}
		r.await("the PV is Released on the old node, and the new node has no volume", func() bool {
			kept := r.pv(volume.Name)
			records, _ := filepath.Glob(r.hosts["n2"] + addonRoot + "/" + meta + "/[pv]*/" + volume.Name + "*")
			return kept != nil && kept.Status.Phase == v1.VolumeReleased && nodeOf(kept) == "n1" && r.exists(dirOf(kept)+"/data") && records == nil
		})
		r.setPolicy(volume, v1.PersistentVolumeReclaimDelete)
		r.awaitGone(volume)
	}

	claim := r.filledOnN1("db")
	dir := dirOf(r.pvOf("db"))
	r.interrupt("db", 2, func() {
		r.refused([]string{"uninstall"}, r.ns+"/db", "is being moved")
		r.running["n1"].stop()
		r.wantData(dir, "db")
	})
	r.restart("n1")

	// An agent that has lost its rights, as in `helm uninstall`, can still lift the fence during the copy.
	r.must(os.WriteFile(dir+"/large", bytes.Repeat([]byte{1}, 64<<20), 0o600))
	sending, stopped := make(chan struct{}), make(chan struct{})
	holdArrival := sync.OnceFunc(func() { close(sending); <-stopped })
	r.through["n2"].apply(func(call *http.Request) int {
		if call.Method == http.MethodPost && isAboutPVs(call) {
			holdArrival()
		}
		return 0
	})
	r.inBackground("move", "db", "--to", "n2")
	r.await("the copy has begun", func() bool { return isClosed(sending) })
	r.through["n1"].apply(failPVs(http.MethodPatch))
	r.running["n1"].stop()
	close(stopped)
	r.wantData(dir, "db")
	r.through["n1"].apply(passAll)
	if r.restart("n1"); r.settled(claim) != "n1" {
		r.Fatal("the move has gone on")
	}
}

func TestAddonMoveTakesACloneAlongAndOutlivesTheNewNode(t *testing.T) {
	r := newMoveRig(t)
	r.filledOnN1("db")
	r.filledOnN1("wal")
	stays := r.filledOnN1("stays")
	var clone *pvc
	code, said := r.interrupt("db", 1, func() {
		clone = r.claim("copy", inClass("local"), cloneOf("db"))
		r.await("the clone is sent to the old node", func() bool { return r.latest(clone).Annotations[selectedNode] == "n1" })
	})
	if copied := r.bound(clone); code != 0 || nodeOf(copied) != "n2" {
		r.Fatalf("exit %d: %s, and the clone is on %s", code, said, nodeOf(copied))
	}
	r.wantData(dirOf(r.pvOf("copy")), "db")
	r.verb("move", "wal", "--to", "n2")

	code, said = r.interrupt("stays", 2, func() { r.kubectl("delete", "node", "n2") })
	if code != 1 || !strings.Contains(said, "cancelled") || r.settled(stays) != "n1" {
		r.Fatalf("exit %d: %s", code, said)
	}
	r.running["n2"].stop()
	cureFor := func(name string) (finding, string) {
		found := r.awaitDiagnosis("the old copy", func(d diagnosis) bool { return having(d.Findings, "old-copy-held", nil) >= 0 }, name)
		held := found.Findings[having(found.Findings, "old-copy-held", nil)]
		return held, r.supersededID(held.Cause)
	}
	held, id := cureFor("wal")
	r.refusedIn("discard --yes "+id, "is held in the trash")
	r.cure(held)
	r.wantData(dirOf(r.pvOf(id)), "wal")
	_, id = cureFor("db")
	r.deleteClaim("db")
	r.verb("restore", id)
	r.wantData(dirOf(r.pvOf("db")), "db")
	r.addNode(node("n2"))
	r.restart("n2")
}

func TestAddonRestoresTheOldCopyIfTheNewNodeDiesWithoutThePV(t *testing.T) {
	r := newMoveRig(t)
	r.filledOnN1("db")
	await := r.stopAt("n2", 4)
	move, _ := r.inBackground("move", "db", "--to", "n2")
	await()
	r.running["n2"].kill()
	r.kubectl("delete", "node", "n2")
	r.must(move.Kill())
	r.refusedIn("move --from n1", "do not delete node n1", r.ns+"/db")
	r.cure(r.findsAmong("claim-lost", "Node n1 has the volume's data"))
	r.wantData(dirOf(r.pvOf("db")), "db")
	r.addNode(node("n2"))
	r.through["n2"].apply(passAll)
	r.restart("n2")
	if got := r.settled(r.claimNamed("db")); got != "n1" {
		r.Fatalf("the node that came back has taken the volume to %s", got)
	}
}

func TestAddonNeverRestoresTheCopyOfANodeThatMissedTheEndOfAMove(t *testing.T) {
	r := newMoveRig(t)
	claim := r.claim("db", inClass("local"), sentTo("n1"))
	r.write(dirOf(r.bound(claim)), "stale")
	await := r.stopAt("n2", 2)
	_, wait := r.inBackground("move", "db", "--to", "n2")
	await()
	r.running["n1"].kill()
	r.through["n2"].apply(passAll)
	if code, said := wait(); code != 0 {
		r.Fatal(said)
	}
	moved := r.pvOf("db")
	r.write(dirOf(moved), "newer")
	r.deleted(moved)
	r.restart("n1")
	r.awaitListed("db", "Orphaned")
	r.wantData(dirOf(r.bound(r.claim("db", inClass("local"), restoring(moved.Name)))), "newer")
	r.refusedIn("restore "+moved.Name+" --as other", "a copy from node n2", "--node")
	r.verb("discard", moved.Name, "--yes")
}
