//go:build linux

package faults

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// These are the faults in which the cluster and the disks come to disagree.

const (
	// copyNode gets a copy of the root of copiedNode, at the same path. It is cordoned, and so gets no claim.
	copyNode, copiedNode = "n0", "n2"
	killsAroundEtcd      = 4
)

// backups makes the two kinds of bringBack alternate, so that a short run has both.
var backups atomic.Int64

// bringBack creates a deleted claim from a backup, with its PV or as a Lost claim that asks for its PV.
func (u *user) bringBack(at int) error {
	h := u.trash[at]
	u.trash = slices.Delete(u.trash, at, at+1)
	volumes := Admin.CoreV1().PersistentVolumes()
	if err := until(h.pv+" is gone, and its path is free", func() (bool, error) {
		_, err := volumes.Get(Ctx, h.pv, Get)
		_, statErr := os.Stat(h.dir)
		return apierrors.IsNotFound(err) && os.IsNotExist(statErr), nil
	}); err != nil {
		return err
	}
	saved, claim := AsBackedUp(h.object)
	named := func(c *PVC) { c.Spec = claim.Spec }
	if backups.Add(1)%2 == 0 {
		u.done["restored as a Lost claim"]++
		return u.obtain(h.name, &h, nil, named, Restoring(h.pv))
	}
	u.done["created from a backup"]++
	if err := until(h.pv+" is created", func() (bool, error) {
		if _, err := volumes.Create(Ctx, saved, Create); !apierrors.IsAlreadyExists(err) {
			return true, err
		}
		return true, nil
	}); err != nil {
		return err
	}
	return u.obtain(h.name, &h, nil, named)
}

// awaitRecordOf waits until the agent has put a volume back, and has seen that its claim is Bound.
func (u *user) awaitRecordOf(h holding, claim *PVC) error {
	return until(h.pv+" is back", func() (bool, error) {
		record, err := os.ReadFile(filepath.Join(u.rootOn[h.node], MetaDir, "volumes", h.pv+".json"))
		_, statErr := os.Stat(h.dir)
		return statErr == nil && strings.Contains(string(record), string(claim.UID)) &&
			!strings.Contains(string(record), "unbound"), err
	})
}

// copyRoot copies a root that is in use, as cloning a virtual machine does.
func (r *faultRun) copyRoot() {
	r.counts["roots copied"]++
	r.copied.Store(true)
	r.rootOfCopy = filepath.Join(r.Scratch, copyNode)
	_ = exec.Command("cp", "-a", r.rootOn[copiedNode], r.rootOfCopy).Run() // files come and go meanwhile
	r.AddNode(Node(copyNode, Cordoned))
	r.restartCopy()
}

func (r *faultRun) restartCopy() {
	if earlier := r.Running[copyNode]; earlier != nil {
		earlier.Kill()
	}
	root := r.rootOn[copiedNode]
	r.Running[copyNode] = r.Spawn(
		[]string{
			"--unshare-user", "--dev-bind", "/", "/", "--bind", r.rootOfCopy, root, Binary, "run", "--node-name",
			copyNode, "--root", root, "--shared-root", r.rootOn[""], "--volume-snapshots",
		},
		[]string{"KUBECONFIG=" + r.Kubeconfig(r.through[copiedNode].Config)}, true)
	r.Running[copyNode].Denied, r.Mounted = true, ""
}

func (r *faultRun) removeCopy() {
	r.Running[copyNode].Kill()
	r.Must(Admin.CoreV1().Nodes().Delete(Ctx, copyNode, AtOnce))
	r.Must(os.RemoveAll(r.rootOfCopy))
}

// restoreEtcd has each user delete a claim and make another, and then returns etcd to the time
// before. It returns the volumes that were made in between, which must be left as orphans.
func (r *faultRun) restoreEtcd(users []*user) (orphans []holding) {
	r.counts["etcd restores"]++
	r.Do(Cluster("save-etcd"))
	var working sync.WaitGroup
	later := make([]*user, len(users))
	for i, u := range users {
		later[i] = &user{
			namespace: u.namespace, rootOn: u.rootOn, random: u.random, live: map[string]holding{},
			done: map[string]int{}, copied: u.copied, shared: u.shared,
		}
		working.Go(func() {
			var err error
			for _, h := range u.live {
				err = later[i].delete(h)
				break
			}
			if err == nil {
				err = later[i].obtain(fmt.Sprint(u.prefix, "-later"), nil, nil)
			}
			if err != nil {
				r.Errorf("%s/%s: %v", u.namespace, u.prefix, err)
			}
		})
	}
	r.killSome()
	working.Wait()
	r.Do(Cluster("restore-etcd"))
	r.killSome()
	for i, u := range users {
		for _, h := range u.live {
			r.Await(h.name+" has its directory again", func() bool { return r.Exists(h.dir) })
		}
		for _, h := range later[i].live {
			r.Must(h.verify(h.dir))
			orphans = append(orphans, h)
		}
	}
	return orphans
}

// killSome spares one agent, which has to notice by itself that etcd was restored.
func (r *faultRun) killSome() {
	for range killsAroundEtcd {
		time.Sleep(time.Duration(r.random.IntN(400)) * time.Millisecond)
		r.restart(faultNodes[1+r.random.IntN(len(faultNodes)-1)])
		r.counts["kills"]++
	}
}
