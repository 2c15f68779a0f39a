//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// source is the directory that a clone is copied from.
type source struct {
	pv   *v1.PersistentVolume
	disk *store.Store
	path string
}

func (a *agent) beginClone(ctx context.Context, o order) error {
	pv, err := kube.CloneSource(a.caches.claims, a.caches.volumes, o.claim)
	if err != nil {
		return notYet{err}
	}
	if _, err := a.findSource(pv, o.claim.Namespace); err != nil {
		return err
	}
	if ready, err := a.prepare(ctx, o, store.Claim{}); !ready {
		return err
	}
	d := a.disks.at(o.request.Root())
	disk, err := d.open()
	if err != nil {
		return d.explain(err)
	}
	// Under this lock, the source is either reclaimed already or held from now on.
	a.reclaiming.Lock()
	defer a.reclaiming.Unlock()
	from, err := a.findSource(pv, o.claim.Namespace)
	if err != nil {
		return err
	}
	free, obstacle := a.freePaths(disk, o.request)
	if err := disk.BeginClone(volume.NameFor(o.claim), o.describe(), free, pv.Name); d.makeRoom(err) {
		return nil
	} else if err != nil {
		return d.explainCreate(err, o.claim.Namespace, obstacle)
	}
	a.startCopy(ctx, o.claim, d, from)
	return nil
}

// resumeClone starts a copy anew from the PV that it began with, whose claim may be gone by now.
func (a *agent) resumeClone(ctx context.Context, o order, earlier arrival) error {
	if paused, why := a.copies.paused(earlier.record.Volume); paused {
		return why
	}
	pv := kube.Get[v1.PersistentVolume](a.caches.volumes, earlier.record.Origin.Volume)
	if pv == nil {
		if disk := earlier.disk.last(); disk != nil {
			if err := disk.Undo(earlier.record.Volume); err != nil {
				return earlier.disk.explain(err)
			}
		}
		return a.beginClone(ctx, o)
	}
	from, err := a.findSource(pv, o.claim.Namespace)
	if err == nil {
		a.startCopy(ctx, o.claim, earlier.disk, from)
	}
	return err
}

// findSource trusts a PV's path no further than reclaiming does.
func (a *agent) findSource(pv *v1.PersistentVolume, namespace string) (source, error) {
	refuse := func(format string, args ...any) (source, error) {
		return source{}, volume.Refusef("The source, PV %s, cannot be copied: %s.", pv.Name, fmt.Sprintf(format, args...))
	}
	dir := volume.Dir(pv)
	d := a.disks.holding(dir)
	if d == nil {
		return refuse("its path %q is not a volume's place in the roots %q. Make this claim again without a data source, and copy the data in", dir, a.node.Roots)
	}
	disk, err := d.open()
	if err != nil {
		return source{}, d.explain(err)
	}
	relative, _ := volume.Within(d.root, dir)
	folder, _, nested := strings.Cut(relative, "/")
	record, err := disk.Record(pv.Name)
	switch recorded := err == nil && volume.RootID(pv) == disk.ID(); {
	case isUnreadable(err):
		return refuse("%v", err)
	case err != nil && !errors.Is(err, store.ErrNoRecord):
		return source{}, d.explain(err)
	case !recorded && a.node.Excluded(pv):
		return refuse("it is on node %s, and this agent serves node %s. With the full addon, make this claim again, and it goes there", volume.LocationOf(pv), a.node.Name)
	case a.onOtherRoot(pv, disk):
		return refuse("%s is not the one that it was made on. Mount that disk", d)
	case a.isReclaimed(pv), pv.Spec.ClaimRef == nil, pv.Spec.ClaimRef.Namespace != namespace, a.isMissing(disk, pv):
		return refuse("its data is gone. Restore its claim, and the copy starts by itself")
	case recorded && record.Path != relative, !recorded && (volume.RootID(pv) != "" || disk.Covers(relative) || nested && folder != namespace):
		return refuse("the directory %q is not known to be its own. Make this claim again without a data source, and copy the data in", dir)
	}
	return source{pv, disk, relative}, nil
}

// startCopy comes back to the claim when the copy has ended, however that was.
func (a *agent) startCopy(ctx context.Context, claim *v1.PersistentVolumeClaim, d *disk, from source) {
	name := volume.NameFor(claim)
	a.copies.start(ctx, name, func(ctx context.Context, progress *store.Progress) error {
		disk, err := d.open()
		if err != nil {
			return d.explain(err)
		}
		began := time.Now()
		err = disk.Copy(ctx, name, from.disk, from.path, progress)
		switch {
		case errors.Is(err, context.Canceled):
			return nil
		case d.makeRoom(err):
			return errMakingRoom
		}
		return explainCopy(d, a.operations.count(opClone, began, err))
	}, func(progress *store.Progress) {
		a.events.Tell(claim, kube.ReasonCloning, describeProgress(volume.CloneOf(claim), progress))
	}, func() {
		d.purgeSoon()
		a.reviewIfPending(name)
		a.claimChanged(claim)
		if latest := kube.Get[v1.PersistentVolume](a.caches.volumes, from.pv.Name); latest != nil {
			a.volumeChanged(latest)
		}
	})
	a.reviewIfPending(name) // the claim may have gone meanwhile
}

var errMakingRoom = notYet{volume.Refusal("The claim waits while trash is purged to make room for it.")}

func explainCopy(d *disk, err error) error {
	if noRoom, ok := errors.AsType[store.NoRoomError](err); ok {
		return volume.Refusef("The copy would not fit in %s: it takes %s, in %s. Free some space there, and it starts by itself; or delete this claim.",
			d, text.Bytes(noRoom.Need.Bytes), text.Count(int(noRoom.Need.Inodes), "file"))
	}
	if errors.Is(err, store.ErrUncopyable) {
		return volume.Refusef("No whole copy can be made: %v. Once that is put right the copy starts again by itself; or delete this claim, and copy the data in by hand.", err)
	}
	if errors.Is(err, unix.ENOSPC) {
		err = unix.ENOSPC // which file met it differs each time, and would make each warning a new one
	}
	return d.explain(err)
}

func describeProgress(source string, progress *store.Progress) string {
	total := progress.Total.Load()
	if total == nil {
		return fmt.Sprintf("Getting ready to copy claim %s.", source)
	}
	return fmt.Sprintf("Copying claim %s: %s of about %s, and %d of about %d files.", source,
		text.Bytes(progress.Bytes.Load()), text.Bytes(total.Bytes), progress.Entries.Load(), total.Inodes)
}
