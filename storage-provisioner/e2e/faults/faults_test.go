//go:build linux

package faults

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

const (
	shortRunKills = 25
	// The API server is restarted, an agent is cut off and the disk fills up once in each round of kills.
	longestRound = 50
	userCount    = 12
	sharedUsers  = 4 // further users, whose claims are in the shared root
	smallNode    = "n3"
)

var faultNodes = []string{"n1", "n2", smallNode}

// faultRun is a cluster under faults. Its agents are plain processes with the addon's token, each behind a proxy.
type faultRun struct {
	*Addon
	random  *rand.Rand
	rootOn  map[string]string
	through map[string]*Proxy
	counts  map[string]int

	copied     atomic.Bool // a root is being copied, or has been
	rootOfCopy string
}

func TestFaultRun(t *testing.T) {
	kills, seed := Setting("KILLS", shortRunKills), uint64(Setting("SEED", 1))
	r := newFaultRun(t, seed)
	first := r.NS
	r.UseNamespace(first + "-b")
	var users []*user
	var working sync.WaitGroup
	var calm atomic.Bool
	defer working.Wait()
	defer calm.Store(true)
	for i := range userCount + sharedUsers {
		// Two users have the same names, in two namespaces.
		u := &user{
			namespace: []string{first, r.NS}[i%2], prefix: fmt.Sprint("u", i/2), rootOn: r.rootOn, copied: &r.copied,
			shared: i >= userCount,
			random: rand.New(rand.NewPCG(seed, uint64(i+1))), live: map[string]holding{}, done: map[string]int{},
		}
		users = append(users, u)
		working.Go(func() {
			for !calm.Load() && !t.Failed() {
				if err := u.act(); err != nil {
					t.Errorf("%s/%s: %v", u.namespace, u.prefix, err)
				}
			}
		})
	}
	r.inflict(kills)
	calm.Store(true)
	if working.Wait(); t.Failed() {
		t.Log(r.Kubectl("get", "pvc,events", "-n", first))
		t.FailNow()
	}
	orphans := r.restoreEtcd(users)
	r.removeCopy()
	r.audit(users, orphans)
	t.Logf("seed %d: %v", seed, r.counts)
	if r.counts["changes of manager"] == 0 {
		t.Error("the shared root never changed hands")
	}
	for _, what := range []string{
		"made", "cloned", "deleted", "restored", "dropped", "created from a backup", "restored as a Lost claim",
		"put in the shared root", "created from a VolumeSnapshot",
	} {
		if r.counts[what] == 0 {
			t.Errorf("no claim was %s", what)
		}
	}
}

func newFaultRun(t *testing.T, seed uint64) *faultRun {
	r := &faultRun{
		Addon: NewAddon(t), random: rand.New(rand.NewPCG(seed, 0)), rootOn: map[string]string{},
		through: map[string]*Proxy{}, counts: map[string]int{},
	}
	// The PVs of the shared root name no node.
	r.rootOn[""] = filepath.Join(r.Scratch, "shared")
	r.Must(os.Mkdir(r.rootOn[""], 0o755))
	r.ApplySnapshotCRDs()
	r.Install("--shared-root", r.rootOn[""], "--volume-snapshots")
	config := r.AgentConfig()
	for _, name := range faultNodes {
		r.AddNode(Node(name))
		if r.rootOn[name] = filepath.Join(r.Scratch, name); name == smallNode {
			r.rootOn[name] = r.smallDisk()
		}
		r.through[name] = r.NewProxyFor(config)
		r.through[name].Apply(PassAll)
		r.restart(name)
	}
	return r
}

// smallDisk returns a path into a filesystem that outlives the agents, and ends with the test.
func (r *faultRun) smallDisk() string {
	dir := filepath.Join(r.Scratch, "small")
	r.Must(os.Mkdir(dir, 0o755))
	holder := r.Spawn(
		[]string{
			"--unshare-user", "--dev-bind", "/", "/", "--size", "16777216", "--tmpfs", dir, "sh", "-c",
			"echo Starting; exec sleep 86400",
		}, []string{"PATH=" + os.Getenv("PATH")}, true)
	holder.Ended = true // it is no agent, and need not stop cleanly
	dir, r.Mounted = r.Mounted+dir, ""
	return dir + "/root"
}

func (r *faultRun) restart(node string) {
	if earlier := r.Running[node]; earlier != nil {
		if !earlier.Running() {
			r.Fatalf("the agent on %s has exited by itself", node)
		}
		earlier.Kill()
		time.Sleep(time.Duration(r.random.IntN(100)) * time.Millisecond)
	}
	// An API server that has just started refuses all for a moment.
	r.LaunchPlain(node, r.rootOn[node], r.through[node].Config, "--shared-root", r.rootOn[""],
		"--volume-snapshots").Denied = true
}

// inflict goes on killing agents while the other faults last.
func (r *faultRun) inflict(kills int) {
	round, hog := min(kills, longestRound), filepath.Join(r.rootOn[smallNode], "../hog")
	var cutOff *Proxy
	for kill := 0; kill < kills && !r.Failed(); kill++ {
		switch kill % round {
		case round / 5:
			r.counts["full disks"]++
			if os.WriteFile(hog, make([]byte, 32<<20), 0o600) == nil {
				r.Fatal("the disk did not fill")
			}
		case 2 * round / 5:
			r.Must(os.Remove(hog))
			r.counts["agents cut off"]++
			cutOff = r.through[faultNodes[r.random.IntN(len(faultNodes))]]
			cutOff.Apply(func(*http.Request) int { return http.StatusServiceUnavailable })
			cutOff.Server.CloseClientConnections()
		case 4 * round / 5:
			cutOff.Apply(PassAll)
		case round - 3:
			r.counts["API server restarts"]++
			// A controller manager that kept running would wait up to a minute between attempts to watch again.
			// With a restart every half minute, it could then bind no claim for minutes.
			r.Do(Cluster("restart"))
		}
		if kill == round/2 {
			r.copyRoot()
		} else if r.copied.Load() && kill%4 == 0 {
			r.restartCopy()
		}
		if kill%4 == 1 {
			r.changeManager(kill%8 == 1)
		}
		time.Sleep(time.Duration(100+r.random.IntN(900)) * time.Millisecond)
		r.restart(faultNodes[r.random.IntN(len(faultNodes))])
		r.counts["kills"]++
	}
	_ = os.Remove(hog)
	for _, p := range r.through {
		p.Apply(PassAll)
	}
}

// changeManager marks the Lease of the shared root as released, so that another agent need not wait for it to expire.
// Unless the manager is killed too, it believes for a moment that it still holds the Lease.
func (r *faultRun) changeManager(kill bool) {
	leases := Admin.CoordinationV1().Leases("kube-system")
	lease, err := leases.Get(Ctx, "storage-provisioner-shared", Get)
	if err != nil || ptr.Deref(lease.Spec.HolderIdentity, "") == "" {
		return // the API server is starting, or there is no manager now
	}
	_, _ = leases.Patch(Ctx, lease.Name, types.MergePatchType, []byte(`{"spec":{"holderIdentity":""}}`),
		metav1.PatchOptions{})
	r.counts["changes of manager"]++
	if node := strings.Split(*lease.Spec.HolderIdentity, "/")[1]; kill && node != copyNode {
		r.restart(node)
	}
}

// audit holds the cluster and the disks against what the users know, and then empties them all.
func (r *faultRun) audit(users []*user, orphans []holding) {
	var live int
	mayStay := map[string]holding{}
	for _, h := range orphans {
		mayStay[h.pv] = h
	}
	for _, u := range users {
		for what, n := range u.done {
			r.counts[what] += n
		}
		for _, h := range u.live {
			r.Must(h.verify(h.dir))
			live++
		}
		for _, h := range u.trash {
			// Only a disk that was full may have given trash up.
			if item := u.inTrash(h); item != "" || h.node != smallNode {
				r.Must(h.verify(item))
			}
		}
		for _, h := range u.droppedClones {
			mayStay[h.pv] = h
		}
	}
	r.Await(fmt.Sprint("there are ", live, " PVs"), func() bool { return len(r.AllPVs()) == live })
	for _, u := range users {
		r.Must(Admin.CoreV1().PersistentVolumeClaims(u.namespace).DeleteCollection(Ctx, AtOnce, List))
	}
	r.AwaitNoPVs()
	for _, node := range faultNodes {
		r.restart(node)
	}
	manager := r.ManagerBut("")
	for _, node := range append([]string{""}, faultNodes...) {
		r.Root = r.rootOn[node]
		r.Await("nothing is pending on "+node, func() bool { return len(r.recordsIn("pending")) == 0 })
		// A clone whose agent died in the middle of making its PV, and whose claim then went, cannot be
		// told from one whose PV was deleted. It is an orphan, and has to be listed as one.
		var discarding sync.WaitGroup
		for _, record := range r.recordsIn("volumes") {
			name := strings.TrimSuffix(filepath.Base(record), ".json")
			if _, known := mayStay[name]; !known {
				r.Fatalf("%s has leaked", record)
			}
			discarding.Go(func() {
				if out, err := Command("discard", name, "--yes", "--node",
					cmp.Or(node, manager)).CombinedOutput(); err != nil {
					r.Errorf("%v: %s", err, out)
				}
			})
			r.counts["orphans"]++
		}
		discarding.Wait()
	}
	for _, node := range append([]string{""}, faultNodes...) {
		r.Root = r.rootOn[node]
		// The agent may not have listed all of its trash yet.
		r.Await("the trash on "+node+" is purged", func() bool {
			_ = Command("discard", "--all", "-A", "--yes", "--node", cmp.Or(node, manager)).Run()
			return len(r.recordsIn("trash")) == 0
		})
		r.AwaitCleanRoot()
		r.Running[cmp.Or(node, manager)].AwaitLog("Started provisioner controller")
	}
}

func (r *faultRun) recordsIn(folder string) []string {
	found, err := filepath.Glob(r.Record(folder, "*"))
	r.Must(err)
	return found
}
