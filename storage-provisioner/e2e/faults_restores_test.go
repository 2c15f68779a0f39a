//go:build linux

package e2e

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
	volumes := admin.CoreV1().PersistentVolumes()
	if err := until(h.pv+" is gone, and its path is free", func() (bool, error) {
		_, err := volumes.Get(ctx, h.pv, get)
		_, statErr := os.Stat(h.dir)
		return apierrors.IsNotFound(err) && os.IsNotExist(statErr), nil
	}); err != nil {
		return err
	}
	saved, claim := asBackedUp(h.object)
	named := func(c *pvc) { c.Spec = claim.Spec }
	if backups.Add(1)%2 == 0 {
		u.done["restored as a Lost claim"]++
		return u.obtain(h.name, &h, nil, named, restoring(h.pv))
	}
	u.done["created from a backup"]++
	if err := until(h.pv+" is created", func() (bool, error) {
		if _, err := volumes.Create(ctx, saved, create); !apierrors.IsAlreadyExists(err) {
			return true, err
		}
		return true, nil
	}); err != nil {
		return err
	}
	return u.obtain(h.name, &h, nil, named)
}

// awaitRecordOf waits until the agent has put a volume back, and has seen that its claim is Bound.
func (u *user) awaitRecordOf(h holding, claim *pvc) error {
	return until(h.pv+" is back", func() (bool, error) {
		record, err := os.ReadFile(filepath.Join(u.rootOn[h.node], meta, "volumes", h.pv+".json"))
		_, statErr := os.Stat(h.dir)
		return statErr == nil && strings.Contains(string(record), string(claim.UID)) && !strings.Contains(string(record), "unbound"), err
	})
}

// copyRoot copies a root that is in use, as cloning a virtual machine does.
func (r *faultRun) copyRoot() {
	r.counts["roots copied"]++
	r.copied.Store(true)
	r.rootOfCopy = filepath.Join(r.scratch, copyNode)
	_ = exec.Command("cp", "-a", r.rootOn[copiedNode], r.rootOfCopy).Run() // files come and go meanwhile
	r.addNode(node(copyNode, cordoned))
	r.restartCopy()
}

func (r *faultRun) restartCopy() {
	if earlier := r.running[copyNode]; earlier != nil {
		earlier.kill()
	}
	root := r.rootOn[copiedNode]
	r.running[copyNode] = r.spawn([]string{"--unshare-user", "--dev-bind", "/", "/", "--bind", r.rootOfCopy, root, binary, "run", "--node-name", copyNode, "--root", root, "--shared-root", r.rootOn[""]},
		[]string{"KUBECONFIG=" + r.kubeconfig(r.through[copiedNode].config)}, true)
	r.running[copyNode].denied, r.mounted = true, ""
}

func (r *faultRun) removeCopy() {
	r.running[copyNode].kill()
	r.must(admin.CoreV1().Nodes().Delete(ctx, copyNode, now))
	r.must(os.RemoveAll(r.rootOfCopy))
}

// restoreEtcd has each user delete a claim and make another, and then returns etcd to the time
// before. It returns the volumes that were made in between, which must be left as orphans.
func (r *faultRun) restoreEtcd(users []*user) (orphans []holding) {
	r.counts["etcd restores"]++
	r.do(cluster("save-etcd"))
	var working sync.WaitGroup
	later := make([]*user, len(users))
	for i, u := range users {
		later[i] = &user{namespace: u.namespace, rootOn: u.rootOn, random: u.random, live: map[string]holding{}, done: map[string]int{}, copied: u.copied, shared: u.shared}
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
	r.do(cluster("restore-etcd"))
	r.killSome()
	for i, u := range users {
		for _, h := range u.live {
			r.await(h.name+" has its directory again", func() bool { return r.exists(h.dir) })
		}
		for _, h := range later[i].live {
			r.must(h.verify(h.dir))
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
