//go:build linux

package copies

import (
	"errors"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// wantOn wants a claim to be the same object as before, Bound on a node, and with its name as its data.
func wantOn(c *Addon, node string, claim *PVC) *PV {
	c.Helper()
	latest := c.Latest(claim)
	volume := c.PV(latest.Spec.VolumeName)
	if latest.UID != claim.UID || latest.Status.Phase != v1.ClaimBound || volume.Name != NameFor(claim) {
		c.Fatalf("got %+v", latest)
	}
	c.WantPinned(volume, node)
	c.WantData(c.Dir(volume), claim.Name)
	return volume
}

func TestAddonRetiresANode(t *testing.T) {
	c := WithExec(t, Node("n1", Labelled("disk", "fast")), Node("n2", Labelled("disk", "fast")), Node("n3"))
	claims := map[string]*PVC{}
	for name, class := range map[string]string{"data": "local", "wal": "sized", "idle": "local", "retained": "local"} {
		claims[name] = c.Claim(name, InClass(class), Asking("16Mi"), SentTo("n2"))
		c.FilledOn("n2", claims[name])
	}
	c.SetPolicy(c.PVOf("idle"), v1.PersistentVolumeReclaimRetain)
	c.SetPolicy(c.PVOf("retained"), v1.PersistentVolumeReclaimRetain)
	retained := c.PVOf("retained")
	c.DeleteClaim("retained")
	c.Bound(c.Claim("raw", InClass("sized"), RawDevice, Asking("4Mi"), SentTo("n2")))
	raw := c.StartApp("raw", "raw", "")
	raw.Sh("printf raw | dd of=/dev/data conv=fsync")
	needsFastDisk := func(pod *v1.Pod) { pod.Spec.NodeSelector = map[string]string{"disk": "fast"} }
	app := c.StartApp("app", "data", "", AlsoUsing("wal"), needsFastDisk, InStatefulSet)
	c.RefusedIn("move data --to n3", "in use by 1 pod (app)", "kubectl -n "+c.NS+" patch statefulset/db",
		`"whenScaled":"Retain"`, "kubectl drain n2")
	c.RefusedIn("move idle --to n4", "there is no node")

	c.Kubectl("cordon", "n2")
	app.Remove()
	raw.Remove()
	c.Pod("app", "data", "", AlsoUsing("wal"), needsFastDisk)
	c.WantText(c.Finds("volume-node-unusable").Cure, "move "+c.NS+"/data")
	c.WantText(c.CLI("move", "--from", "n2", "--dry-run"), "/data from node n2 to node n1",
		"/wal from node n2 to node n1", "/idle from")
	wantOn(c, "n2", claims["data"])
	said := c.CLI("move", "--from", "n2")
	c.WantText(said, "PV "+retained.Name+" stays on node n2.", "export NAME")
	wantOn(c, "n1", claims["wal"])
	if moved := wantOn(c, "n1", claims["data"]); !slices.Contains(moved.Finalizers, "storage-provisioner/reclaim") ||
		c.Latest(claims["data"]).Annotations[SelectedNode] != "n1" {
		c.Fatalf("got %+v", moved)
	}
	idle := c.PVOf("idle")
	if idle.Spec.PersistentVolumeReclaimPolicy != v1.PersistentVolumeReclaimRetain || NodeOf(idle) == "n2" {
		c.Fatalf("got %+v", idle)
	}
	c.Await("the waiting pod is on n1", func() bool { return c.Scheduled("app") == "n1" })
	c.StartApp("raw", "raw", "").Sh("head -c 3 /dev/data | grep raw")
	c.AwaitEvent(claims["data"], "Moved")
	c.Nodes["n2"].WantAttached(0)
	c.WantText(c.Nodes["n2"].Sh("ls "+AddonRoot+"/"+c.NS+" "+AddonRoot+"/"+MetaDir+"/trash"), c.SupersededID(said),
		"retained")
	c.WantText(c.CLI("move", "--from", "n2"), "No Bound claim", c.SupersededID(said)+" stays")
	c.Sh("sp export " + retained.Name + " -f - | tar -xO ./data | grep -x retained")
	c.SetPolicy(retained, v1.PersistentVolumeReclaimDelete)
	c.SetPolicy(idle, v1.PersistentVolumeReclaimDelete)

	// A StatefulSet that has no pod still says which claims belong together.
	c.Apply(pgScaledToZero)
	c.Bound(c.Claim("data-pg-0", InClass("local"), SentTo("n1")))
	c.Bound(c.Claim("wal-pg-0", InClass("local"), SentTo("n1")))
	c.WantText(c.Verb("move", "data-pg-0", "--dry-run"), "/wal-pg-0 from node n1 to node n3")
	c.Kubectl("delete", "statefulset", "pg", "-n", c.NS)

	// A snapshot stays where it is, and doctor joins the volumes of one pod.
	c.Verb("snapshot", "idle", "--name", "earlier")
	c.Verb("move", "idle", "--to", "n2")
	c.Write(c.Dir(c.PVOf("idle")), "changed")
	c.Verb("rollback", "idle")
	wantOn(c, "n2", claims["idle"])
	c.Kubectl("uncordon", "n2")
	c.Pod("both", "idle", "", AlsoUsing("earlier"))
	c.Cure(c.Finds("volumes-on-different-nodes", "move"))
	c.Await("the pod has a node", func() bool { return c.Scheduled("both") != "" })
}

// moveRig has two agents whose calls a test can fail.
type moveRig struct {
	*Addon
	through map[string]*Proxy
	flags   []string // of each agent
}

// newMoveRig needs RealBuild for a test that deletes a Node. The test build would soon delete the PVs of that node.
func newMoveRig(t *testing.T, program string) moveRig {
	r := moveRig{Addon: NewAddon(t, Node("n1"), Node("n2")), through: map[string]*Proxy{}}
	r.start(program)
	return r
}

func (r moveRig) start(program string) {
	r.Use(program)
	r.Install()
	for name := range r.Hosts {
		r.through[name] = r.NewProxyFor(r.AgentConfig())
		r.through[name].Apply(PassAll)
		r.PodOn(name)
		r.restart(name)
	}
	r.AwaitDisks(2)
}

func (r moveRig) restart(node string) {
	if earlier := r.Running[node]; earlier != nil {
		earlier.Kill()
	}
	r.LaunchPlain(node, r.Hosts[node]+AddonRoot, r.through[node].Config, r.flags...).
		AwaitLog("Started provisioner controller")
}

// stopAt fails an agent's calls about PVs from its nth write on, and returns a function that waits for that.
func (r moveRig) stopAt(node string, nth int32) (await func()) {
	var writes atomic.Int32
	r.through[node].Apply(func(call *http.Request) int {
		// The dry runs come before the first patch.
		if IsAboutPVs(call) && call.Method != http.MethodGet &&
			(call.Method == http.MethodPatch || writes.Load() > 0) && writes.Add(1) >= nth {
			return http.StatusServiceUnavailable
		}
		return 0
	})
	return func() { r.Await("the agent has got that far", func() bool { return writes.Load() >= nth }) }
}

// settled waits until a claim is Bound to its data, which only one node has, and returns that node.
func (r moveRig) settled(claim *PVC) (node string) {
	r.Helper()
	r.Await("the move has ended", func() bool {
		volume := r.PV(NameFor(claim))
		if volume == nil || volume.Annotations["storage-provisioner/move"] != "" ||
			r.Latest(claim).Status.Phase != v1.ClaimBound {
			return false
		}
		node = NodeOf(volume)
		records, _ := filepath.Glob(r.Scratch + "/*" + AddonRoot + "/" + MetaDir + "/[pv]*/" + volume.Name + "*")
		data, _ := os.ReadFile(DirOf(volume) + "/data")
		return len(records) == 1 && string(data) == claim.Name &&
			!strings.Contains(string(r.Read(records[0])), "arrival")
	})
	return node
}

func TestAddonMoveSurvivesAKillAtEachWrite(t *testing.T) {
	r := newMoveRig(t, TestBuild)
	claim := r.Claim("db", InClass("local"), SentTo("n1"))
	r.Write(DirOf(r.Bound(claim)), "db")
	other := map[string]string{"n1": "n2", "n2": "n1"}
	from := "n1"
	// The new node accepts the offer, deletes the PV, removes its finalizers, and creates it again after a dry run.
	for nth := range int32(5) {
		to := other[from]
		await, dir := r.stopAt(to, nth+1), DirOf(r.PVOf("db"))
		move, _ := r.InBackground("move", "db", "--to", to)
		await()
		r.Must(move.Kill())
		r.Running[to].Kill()
		r.restart(from)
		if nth == 0 {
			r.Await("the offer is withdrawn", func() bool {
				return r.PVOf("db").Annotations["storage-provisioner/move"] == ""
			})
		} else if Pause(); r.Exists(dir + "/data") {
			r.Fatal("the old node has lifted the fence of a volume that the new node has accepted")
		}
		r.through[to].Apply(PassAll)
		r.restart(to)
		if got := r.settled(claim); got != map[bool]string{true: from, false: to}[nth == 0] {
			r.Fatalf("after a kill at write %d, the volume is on %s", nth+1, got)
		}
		r.Verb("move", "db", "--to", to)
		if from = r.settled(claim); from != to {
			r.Fatalf("running the command again has left the volume on %s", from)
		}
	}

	// The new node accepts the volume, and does not return in time.
	to := other[from]
	await := r.stopAt(to, 2)
	_, wait := r.InBackground("move", "db", "--to", to)
	await()
	r.FindsAmong("move-stuck", "cannot continue")
	r.Running[to].Stop()
	if code, said := wait(); code != 1 || !strings.Contains(said, "still has all its data") {
		r.Fatalf("exit %d: %s", code, said)
	}
	r.Cure(r.FindsAmong("move-stuck", to, "not running"))
	r.Await("the fence is lifted", func() bool { return r.Exists(DirOf(r.PVOf("db")) + "/data") })
	r.through[to].Apply(PassAll)
	r.restart(to)
	if got := r.settled(claim); got != from {
		r.Fatalf("a move that was called off has taken the volume to %s", got)
	}

	// A pod that comes during the move cannot mount the volume, and is named afterwards.
	await = r.stopAt(to, 1)
	_, wait = r.InBackground("move", "db", "--to", to)
	await()
	r.Pod("job", "db", "", Pinned(from))
	if info, err := os.Stat(DirOf(r.PVOf("db"))); err != nil || info.IsDir() {
		r.Fatalf("a pod would find %v (%v) at the path", info, err)
	}
	r.through[to].Apply(PassAll)
	if code, said := wait(); code != 0 || !strings.Contains(said, "kubectl -n "+r.NS+" delete pod job") {
		r.Fatalf("exit %d: %s", code, said)
	}
}

// interrupt runs a move to n2, and causes an event while that node's nth write fails. It returns how the command ended.
func (r moveRig) interrupt(claim string, nth int32, event func()) (code int, said string) {
	await := r.stopAt("n2", nth)
	_, wait := r.InBackground("move", claim, "--to", "n2")
	await()
	event()
	time.Sleep(300 * time.Millisecond) // for the agents' caches
	r.through["n2"].Apply(PassAll)
	return wait()
}

func (r moveRig) filledOnN1(name string) *PVC {
	claim := r.Claim(name, InClass("local"), SentTo("n1"))
	r.Write(DirOf(r.Bound(claim)), name)
	return claim
}

func TestAddonCancelsAMoveForADeletedClaimOrAStoppingAgent(t *testing.T) {
	r := newMoveRig(t, TestBuild)
	// The claim is deleted before the new node accepts, before it deletes the PV, and before it creates the PV again.
	for _, nth := range []int32{1, 2, 4} {
		volume := r.Bound(r.filledOnN1("gone"))
		r.SetPolicy(volume, v1.PersistentVolumeReclaimRetain)
		if code, said := r.interrupt("gone", nth, func() { r.DeleteClaim("gone") }); code != 1 ||
			!strings.Contains(said, "was deleted") {
			r.Fatalf("exit %d: %s", code, said)
		}
		r.Await("the PV is Released on the old node, and the new node has no volume", func() bool {
			kept := r.PV(volume.Name)
			records, _ := filepath.Glob(r.Hosts["n2"] + AddonRoot + "/" + MetaDir + "/[pv]*/" + volume.Name + "*")
			return kept != nil && kept.Status.Phase == v1.VolumeReleased && NodeOf(kept) == "n1" &&
				r.Exists(DirOf(kept)+"/data") && records == nil
		})
		r.SetPolicy(volume, v1.PersistentVolumeReclaimDelete)
		r.AwaitGone(volume)
	}

	claim := r.filledOnN1("db")
	dir := DirOf(r.PVOf("db"))
	r.interrupt("db", 2, func() {
		r.Refused([]string{"uninstall"}, r.NS+"/db", "is being moved")
		r.Running["n1"].Stop()
		r.WantData(dir, "db")
	})
	r.restart("n1")

	// An agent that has lost its rights, as in `helm uninstall`, can still lift the fence during the copy.
	noise := make([]byte, 64<<20) // data that compresses would all be sent before the agent stops
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	r.Must(os.WriteFile(dir+"/large", noise, 0o600))
	sending, stopped := make(chan struct{}), make(chan struct{})
	holdArrival := sync.OnceFunc(func() { close(sending); <-stopped })
	r.through["n2"].Apply(func(call *http.Request) int {
		if call.Method == http.MethodPost && IsAboutPVs(call) {
			holdArrival()
		}
		return 0
	})
	r.InBackground("move", "db", "--to", "n2")
	r.Await("the copy has begun", func() bool { return IsClosed(sending) })
	r.through["n1"].Apply(FailPVs(http.MethodPatch))
	r.Running["n1"].Stop()
	close(stopped)
	r.WantData(dir, "db")
	r.through["n1"].Apply(PassAll)
	if r.restart("n1"); r.settled(claim) != "n1" {
		r.Fatal("the move has gone on")
	}
}

func TestAddonMoveTakesACloneAlongAndOutlivesTheNewNode(t *testing.T) {
	r := newMoveRig(t, RealBuild)
	r.filledOnN1("db")
	r.filledOnN1("wal")
	stays := r.filledOnN1("stays")
	var clone *PVC
	code, said := r.interrupt("db", 1, func() {
		clone = r.Claim("copy", InClass("local"), CloneOf("db"))
		r.Await("the clone is sent to the old node", func() bool {
			return r.Latest(clone).Annotations[SelectedNode] == "n1"
		})
	})
	if copied := r.Bound(clone); code != 0 || NodeOf(copied) != "n2" {
		r.Fatalf("exit %d: %s, and the clone is on %s", code, said, NodeOf(copied))
	}
	r.WantData(DirOf(r.PVOf("copy")), "db")
	r.Verb("move", "wal", "--to", "n2")

	code, said = r.interrupt("stays", 2, func() { r.Kubectl("delete", "node", "n2") })
	if code != 1 || !strings.Contains(said, "cancelled") || r.settled(stays) != "n1" {
		r.Fatalf("exit %d: %s", code, said)
	}
	r.Running["n2"].Stop()
	cureFor := func(name string) (Finding, string) {
		found := r.AwaitDiagnosis("the old copy", func(d Diagnosis) bool {
			return Having(d.Findings, "old-copy-held", nil) >= 0
		}, name)
		held := found.Findings[Having(found.Findings, "old-copy-held", nil)]
		return held, r.SupersededID(held.Cause)
	}
	held, id := cureFor("wal")
	r.RefusedIn("discard --yes "+id, "is held in the trash")
	r.Cure(held)
	r.WantData(DirOf(r.PVOf(id)), "wal")
	_, id = cureFor("db")
	r.DeleteClaim("db")
	r.Verb("restore", id)
	r.WantData(DirOf(r.PVOf("db")), "db")
	r.AddNode(Node("n2"))
	r.restart("n2")
}

func TestAddonRestoresTheOldCopyIfTheNewNodeDiesWithoutThePV(t *testing.T) {
	r := newMoveRig(t, RealBuild)
	r.filledOnN1("db")
	await := r.stopAt("n2", 4)
	move, _ := r.InBackground("move", "db", "--to", "n2")
	await()
	r.Running["n2"].Kill()
	r.Kubectl("delete", "node", "n2")
	r.Must(move.Kill())
	r.RefusedIn("move --from n1", "do not delete node n1", r.NS+"/db")
	r.Cure(r.FindsAmong("claim-lost", "Node n1 has the volume's data"))
	r.WantData(DirOf(r.PVOf("db")), "db")
	r.AddNode(Node("n2"))
	r.through["n2"].Apply(PassAll)
	r.restart("n2")
	if got := r.settled(r.ClaimNamed("db")); got != "n1" {
		r.Fatalf("the node that came back has taken the volume to %s", got)
	}
}

func TestAddonNeverRestoresTheCopyOfANodeThatMissedTheEndOfAMove(t *testing.T) {
	r := newMoveRig(t, TestBuild)
	claim := r.Claim("db", InClass("local"), SentTo("n1"))
	r.Write(DirOf(r.Bound(claim)), "stale")
	await := r.stopAt("n2", 2)
	_, wait := r.InBackground("move", "db", "--to", "n2")
	await()
	r.Running["n1"].Kill()
	r.through["n2"].Apply(PassAll)
	if code, said := wait(); code != 0 {
		r.Fatal(said)
	}
	moved := r.PVOf("db")
	r.Write(DirOf(moved), "newer")
	r.Deleted(moved)
	r.restart("n1")
	r.AwaitListed("db", "Orphaned")
	r.WantData(DirOf(r.Bound(r.Claim("db", InClass("local"), Restoring(moved.Name)))), "newer")
	r.RefusedIn("restore "+moved.Name+" --name other", "a copy from node n2", "--node")
	r.Verb("discard", moved.Name, "--yes")
}

func TestAddonMoveNamesTheOldCopyAndThePodsThatGotTheFence(t *testing.T) {
	r := newMoveRig(t, TestBuild)
	claim, dir := r.Claim("old", InClass("local")), r.Hosts["n1"]+AddonRoot+"/"+r.NS+"/old"
	r.Plant(dir, "old")
	r.OldPV(claim, dir, func(volume *PV) { volume.Annotations["storage-provisioner/node"] = "n1" })
	r.Bound(claim)

	code, said := r.interrupt("old", 1, func() { r.Pod("late", "old", "", Pinned("n1")) })
	if r.WantText(said, "pod late has just started, and may have an empty file"); code != 0 {
		t.Fatal(said)
	}
	r.Must(Admin.CoreV1().Pods(r.NS).Delete(Ctx, "late", AtOnce))
	r.Must(errors.Join(os.Remove(dir), os.Remove(filepath.Dir(dir)))) // the file stays, in place of an empty directory

	// Each of the old node's steps is slow, so the fence is gone well before the old copy is in the trash.
	blocker, done := r.Hosts["n2"]+AddonRoot+"/.block-writes", make(chan struct{})
	var slowing sync.WaitGroup
	slowing.Go(func() {
		for !IsClosed(done) {
			_ = os.WriteFile(blocker, nil, 0o600)
			time.Sleep(30 * time.Millisecond)
			_ = os.Remove(blocker)
			time.Sleep(7 * time.Millisecond)
		}
	})
	defer slowing.Wait()
	defer close(done)
	r.SupersededID(r.Verb("move", "old", "--to", "n1"))
}
