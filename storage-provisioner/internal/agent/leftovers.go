//go:build linux

package agent

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// leftover is data on one of this node's disks that has no PV.
type leftover struct {
	store.Leftover
	disk     *disk
	expires  time.Time // zero for an orphan
	obstacle string    // why it can be neither restored nor discarded, with the cure
}

// dir returns where an orphan is, or "".
func (l leftover) dir() string {
	if l.Item != "" || l.Path == "" {
		return ""
	}
	return path.Join(l.disk.root, l.Path)
}

// leftovers lists the orphans, and the trash that has not expired, in an order that lasts.
func (a *agent) leftovers() (all []leftover) {
	for _, d := range a.disks {
		all = slices.Concat(all, slices.DeleteFunc(a.trashOn(d), leftover.expired), a.orphansOn(d))
	}
	return all
}

func (l leftover) expired() bool { return !l.expires.IsZero() && !l.expires.After(time.Now()) }

// trashOn returns the oldest first. A disk that cannot be read is reported by its own watch.
func (a *agent) trashOn(d *disk) (trash []leftover) {
	disk := d.last()
	if disk == nil {
		return nil
	}
	found, _ := disk.Trashed()
	trash = slices.Grow(trash, len(found))
	for _, item := range found {
		left := newLeftover(d, item)
		if retention, err := volume.ParseRetention(item.Claim.TrashRetention); err == nil {
			left.expires = item.Deleted.Add(retention)
		} else if item.Err == nil {
			left.expires = item.Deleted.Add(a.retention)
		}
		trash = append(trash, left)
	}
	return trash
}

func newLeftover(d *disk, found store.Leftover) leftover {
	left := leftover{Leftover: found, disk: d}
	if found.Err != nil {
		left.obstacle = fmt.Sprintf("Its record cannot be used: %v.", found.Err)
		left.Claim.Namespace, left.Claim.Name, _ = strings.Cut(found.Path, "/")
	}
	return left
}

func (a *agent) orphansOn(d *disk) (orphans []leftover) {
	disk := d.last()
	if disk == nil {
		return nil
	}
	found, _ := disk.Orphans(a.hasPV)
	lost := sync.OnceValue(a.lostClaims)
	for _, orphan := range found {
		left := newLeftover(d, orphan)
		if left.Unrecorded && len(validation.IsDNS1123Label(left.Claim.Namespace)) > 0 || left.dir() != "" && a.takenBy(left.dir()) != nil {
			continue
		}
		key := left.Volume
		if left.Unrecorded {
			key = left.Claim.Namespace + "/" + left.Claim.Name
		}
		if claim := lost()[key]; claim != nil && left.obstacle == "" {
			left.obstacle = fmt.Sprintf("Claim %s has lost its PV, but a pod may still be using the data. Delete that claim first; the data stays.", claim.Name)
		}
		orphans = append(orphans, left)
	}
	slices.SortFunc(orphans, func(x, y leftover) int { return strings.Compare(x.Volume, y.Volume) })
	return orphans
}

// hasPV also counts a PV that is on its way here, or has just gone and is yet to be reclaimed.
func (a *agent) hasPV(name string) bool {
	_, submitted := a.submitted.Load(name)
	_, departed := a.departed.Load(name)
	return submitted || departed || kube.Get[v1.PersistentVolume](a.caches.volumes, name) != nil
}

// lostClaims returns those that name a PV which does not exist, by that name and by their own key.
func (a *agent) lostClaims() map[string]*v1.PersistentVolumeClaim {
	lost := map[string]*v1.PersistentVolumeClaim{}
	for _, claim := range kube.All[v1.PersistentVolumeClaim](a.caches.claims) {
		if name := claim.Spec.VolumeName; name != "" && kube.Get[v1.PersistentVolume](a.caches.volumes, name) == nil {
			lost[name], lost[claim.Namespace+"/"+claim.Name] = claim, claim
		}
	}
	return lost
}

// confirmOrphan asks the API server before an orphan is given away or removed. The cache may be behind.
func (a *agent) confirmOrphan(ctx context.Context, left store.Leftover) error {
	if left.Item != "" || left.Unrecorded {
		return nil
	}
	pv, err := a.fetchPV(ctx, left.Volume)
	if pv != nil {
		return volume.Refusef("The data belongs to PV %s.", pv.Name)
	}
	return err
}

// listing leaves out Usage and NotDiscardable, which take a look at the disk.
func (l leftover) listing() nodeapi.Leftover {
	claim := l.Claim
	return nodeapi.Leftover{
		Volume: l.Volume, Namespace: claim.Namespace, Claim: claim.Name, Class: claim.Class, Size: claim.Size, Modes: claim.AccessModes,
		CloneOf: claim.CloneOf, ClassInAnnotation: claim.ClassInAnnotation, Path: l.dir(),
		Created: l.Created, Deleted: l.Deleted.Truncate(time.Second), Expires: l.expires.Truncate(time.Second), NotRestorable: l.obstacle,
	}
}
