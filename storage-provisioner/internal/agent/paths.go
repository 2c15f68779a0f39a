//go:build linux

package agent

import (
	"errors"
	"fmt"
	"path"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// freePaths returns the paths of a request that no PV has, and a few words on one that is taken.
func (a *agent) freePaths(disk *store.Store, request volume.Request) (free []string, obstacle string) {
	candidates := request.Paths()
	if a.caches.knowsOtherRoot(disk.Path(), disk.ID()) {
		// If the real disk is mounted later, it may have old data under the plain name.
		candidates = candidates[1:]
	}
	for _, candidate := range candidates {
		if taker := a.takenBy(path.Join(disk.Path(), candidate)); taker != nil {
			obstacle = fmt.Sprintf(" (PV %s uses %q)", taker.Name, volume.Dir(taker))
		} else {
			free = append(free, candidate)
		}
	}
	return free, obstacle
}

func (d *disk) explainCreate(err error, namespace, obstacle string) error {
	if errors.Is(err, store.ErrNoFreePath) {
		return fmt.Errorf("there is no free path for it in %q%s. Move what is there, or make the claim in another namespace", path.Join(d.root, namespace), obstacle)
	}
	return d.explain(err)
}

// takenBy returns a PV that keeps a new volume from dir, or nil.
func (a *agent) takenBy(dir string) *v1.PersistentVolume {
	return a.firstInRoot(a.caches.overlapping(dir))
}

// firstInRoot passes over a PV that spans the whole root, such as a hand-made one for /tmp.
func (a *agent) firstInRoot(pvs []*v1.PersistentVolume) *v1.PersistentVolume {
	for _, pv := range pvs {
		if a.disks.holding(volume.Dir(pv)) != nil {
			return pv
		}
	}
	return nil
}
