//go:build linux

package faults

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

const (
	sizedUsers = 6
	// One kill in this many is a reboot, which takes away all of the node's mounts and devices.
	killsPerReboot = 4
	// After this many kills a Node is deleted for a moment, while its agent runs.
	killsPerDeletedNode = 8
)

// sizedUser takes two claims through random lives as sized, raw block and directory volumes.
type sizedUser struct {
	c       *Addon
	prefix  string
	random  *rand.Rand
	booting *sync.RWMutex // read-locked while a node's files are in use
	placing *sync.RWMutex // read-locked while a claim waits for its node, since no scheduler would choose that again

	killWhen func() bool // nil, or the moment at which most commands are to be killed

	live  map[string]markedVolume
	trash []markedVolume
	done  map[string]int
	moved map[string]bool // the PV names that a move was begun for
}

// markedVolume is a volume and the text that it holds.
type markedVolume struct {
	volume *PV
	mark   string
	orMark string // what it may hold instead, after a command that was cut short
}

func (m markedVolume) isBlock() bool { return *m.volume.Spec.VolumeMode == v1.PersistentVolumeBlock }

func (m markedVolume) sameKind(claim *PVC) {
	claim.Spec.StorageClassName, claim.Spec.VolumeMode = &m.volume.Spec.StorageClassName, m.volume.Spec.VolumeMode
}

func TestFaultRunWithSizedVolumes(t *testing.T) {
	kills, seed := Setting("KILLS", shortRunKills), uint64(Setting("SEED", 1))
	c, nodes := NewAddon(t, Node("n1"), Node("n2")), []string{"n1", "n2"}
	c.Boot("n1")
	c.Boot("n2")
	c.Install("--sized-volumes", "--trash-retention", "24h")
	c.StartAgent("n1")
	c.StartAgent("n2")
	c.Running["n1"].Denied, c.Running["n2"].Denied = true, true
	pods := map[string]*v1.Pod{"n1": c.PodOn("n1"), "n2": c.PodOn("n2")}
	var booting, placing sync.RWMutex
	var working sync.WaitGroup
	var calm atomic.Bool
	defer working.Wait()
	defer calm.Store(true)
	var users []*sizedUser
	for i := range sizedUsers {
		u := &sizedUser{
			c: c, prefix: fmt.Sprint("u", i), random: rand.New(rand.NewPCG(seed, uint64(i+1))), booting: &booting,
			placing: &placing,
			live:    map[string]markedVolume{}, done: map[string]int{}, moved: map[string]bool{},
		}
		users = append(users, u)
		working.Go(func() {
			for !calm.Load() && !t.Failed() {
				if err := u.act(); err != nil {
					t.Errorf("%s: %v", u.prefix, err)
				}
			}
		})
	}
	random, counts := rand.New(rand.NewPCG(seed, 0)), map[string]int{}
	for kill := 1; kill <= kills && !t.Failed(); kill++ {
		time.Sleep(time.Duration(100+random.IntN(900)) * time.Millisecond)
		n := c.Nodes[nodes[random.IntN(len(nodes))]]
		if counts["kills"]++; kill%killsPerReboot == 0 {
			counts["reboots"]++
			func() {
				booting.Lock()
				defer booting.Unlock()
				n.Reboot()
			}()
		} else if kill%killsPerReboot == 2 {
			counts["stops"]++
			c.Running[n.Name].AwaitLog("Watching claims")
			c.Running[n.Name].Stop()
		} else {
			c.Running[n.Name].Kill()
		}
		c.LaunchFrom(pods[n.Name]).Denied = true // an API server that has just started refuses all for a moment
		if kill%killsPerDeletedNode == 1 {
			counts["deleted Nodes"]++
			deleteNodeBriefly(c, nodes[random.IntN(len(nodes))], &placing)
		}
		if kill%longestRound == shortRunKills/2 {
			counts["API server restarts"]++
			c.Do(Cluster("stop-apiserver"))
			c.Do(Cluster("start-apiserver"))
			c.Await("the API server has read its rules", func() bool { return Command("volumes").Run() == nil })
		}
	}
	calm.Store(true)
	if working.Wait(); t.Failed() {
		t.Log(c.Kubectl("get", "pvc,events", "-n", c.NS))
		t.FailNow()
	}
	auditSized(c, users, counts)
	t.Logf("seed %d: %v", seed, counts)
	for _, what := range []string{
		"made", "cloned", "deleted", "restored", "dropped", "moved", "rolled back", "imported",
		"deleted during a move", "cloned during a move", "rolled back in a pair",
	} {
		if counts[what] == 0 {
			t.Errorf("no claim was %s", what)
		}
	}
}

func deleteNodeBriefly(c *Addon, name string, placing *sync.RWMutex) {
	placing.Lock()
	defer placing.Unlock()
	object, err := Admin.CoreV1().Nodes().Get(Ctx, name, Get)
	c.Must(errors.Join(err, Admin.CoreV1().Nodes().Delete(Ctx, name, AtOnce)))
	time.Sleep(500 * time.Millisecond)
	object.UID, object.ResourceVersion = "", ""
	c.Do(Admin.CoreV1().Nodes().Create(Ctx, object, Create))
}

// auditSized wants one loop device for each sized volume that is in use, and discards the orphans that dropped clones
// may leave.
func auditSized(c *Addon, users []*sizedUser, counts map[string]int) {
	images, moved := map[string]int{}, map[string]bool{}
	for _, u := range users {
		maps.Copy(moved, u.moved)
		for what, n := range u.done {
			counts[what] += n
		}
		for _, m := range u.live {
			if c.Must(u.use(m, m.mark)); m.volume.Spec.StorageClassName == "sized" {
				images[NodeOf(m.volume)]++
			}
		}
	}
	for name, n := range c.Nodes {
		n.WantAttached(images[name])
	}
	c.DeleteWorkloads()
	c.AwaitNoPVs()
	c.Await("the orphans are discarded", func() bool {
		for _, listed := range c.Volumes().Volumes {
			if listed.Status == "Orphaned" {
				// The old node of a move keeps its copy if the claim is gone before it has seen the new PV.
				if !moved[listed.Volume] {
					c.WantText(listed.Claim, "-dropped")
				}
				c.Run("discard", listed.Volume, "-n", c.NS, "--yes", "--node", listed.Node)
			}
		}
		return !slices.ContainsFunc([]string{"n1", "n2"}, func(name string) bool {
			c.Mounted, c.Root = c.Hosts[name], AddonRoot
			return len(c.Leftovers()) > 0
		})
	})
}

func (u *sizedUser) act() error {
	name := fmt.Sprint(u.prefix, "-", u.random.IntN(2))
	if m, exists := u.live[name]; exists && u.random.IntN(2) == 0 {
		return u.transfer(name, m)
	} else if exists {
		u.done["deleted"]++
		delete(u.live, name)
		u.trash = append(u.trash, m)
		return errors.Join(u.use(m, m.mark), (&user{namespace: u.c.NS}).remove(name))
	}
	// A new claim is a sized volume, a raw block volume or a directory.
	kind := [][]func(*PVC){
		{InClass("sized")}, {InClass("sized"), RawDevice}, {InClass("sized")}, {InClass("local")},
	}[u.random.IntN(4)]
	source, what := markedVolume{}, "made"
	switch choice := u.random.IntN(10); {
	case choice < 4 && len(u.live) > 0:
		for _, source = range u.live {
			what = "cloned"
		}
		kind = append(kind, CloneOf(source.volume.Spec.ClaimRef.Name), func(claim *PVC) {
			claim.Spec.VolumeMode = source.volume.Spec.VolumeMode
		})
		if source.isBlock() {
			kind = append(kind, source.sameKind)
		}
	case choice < 7 && len(u.trash) > 0:
		source, u.trash, what = u.trash[len(u.trash)-1], u.trash[:len(u.trash)-1], "restored"
		kind = []func(*PVC){source.sameKind, Restoring(source.volume.Name)}
	}
	if what != "restored" && u.random.IntN(4) == 0 {
		name, what = name+"-dropped", "dropped"
	}
	u.done[what]++
	u.placing.RLock()
	defer u.placing.RUnlock()
	claim, err := (&user{namespace: u.c.NS, random: u.random}).create(name,
		append(kind, Asking("16Mi"), SentTo(fmt.Sprint("n", 1+u.random.IntN(2))))...)
	if err != nil {
		return err
	} else if what == "dropped" {
		time.Sleep(time.Duration(u.random.IntN(120)) * time.Millisecond)
		return (&user{namespace: u.c.NS}).remove(name)
	}
	volume, err := u.settled(name)
	if err != nil {
		return err
	} else if volume.Name != NameFor(claim) {
		return fmt.Errorf("%s is bound to another claim's PV", name)
	}
	u.live[name] = markedVolume{volume: volume, mark: volume.Name}
	return u.use(markedVolume{volume: volume, mark: source.mark}, volume.Name)
}

// use waits until a pod could have the volume, checks that the volume holds m.mark, and writes the next mark.
func (u *sizedUser) use(m markedVolume, next string) error {
	found, err := u.swapMark(m, next)
	if err == nil && found != m.mark && (m.orMark == "" || found != m.orMark) {
		return fmt.Errorf("%s holds %q, want %q", m.volume.Name, found, m.mark)
	}
	return err
}

// swapMark is use without the check.
func (u *sizedUser) swapMark(m markedVolume, next string) (mark string, wrong error) {
	n, path := u.c.Nodes[NodeOf(m.volume)], DirOf(m.volume)
	err := until(m.volume.Name+" is attached", func() (bool, error) {
		u.booting.RLock()
		defer u.booting.RUnlock()
		target, flags := path+"/mark", os.O_RDWR|os.O_CREATE
		if m.isBlock() {
			device, err := os.Readlink(n.Path(path))
			if target, flags = device, os.O_RDWR; err != nil {
				return false, err
			}
		}
		file, err := os.OpenFile(n.Path(target), flags, 0o600)
		if err != nil {
			return false, err
		}
		found := make([]byte, len(next))
		length, _ := file.Read(found)
		mark = string(bytes.TrimRight(found[:length], "\x00"))
		_, err = file.WriteAt([]byte(next), 0)
		wrong = errors.Join(wrong, err, file.Sync(), file.Close())
		return true, nil
	})
	return mark, errors.Join(err, wrong)
}
