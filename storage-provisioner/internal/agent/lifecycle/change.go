//go:build linux

package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// changeRoot makes the change to a root that a step needs, if there is one, and returns the store's error.
func (r *Reconciler) changeRoot(f *facts, step Step) error {
	switch step {
	case Commit:
		return f.store.Commit(f.name)
	case DropRecord:
		return f.store.DropRecord(f.name)
	case RollBack:
		defer f.root.Sweeps.Wake()
		return f.store.RollBack(f.name)
	case UpdateRecord:
		return f.store.UpdateClaim(f.name, r.CurrentClaim(f.pv, f.record.Claim))
	case Fence:
		return f.store.Fence(f.name)
	case Adopt, MakeOrphan:
		if f.Record == store.NoRecord {
			return f.store.Adopt(store.Record{
				Volume: f.name, Path: f.path, Claim: r.CurrentClaim(f.pv, store.Claim{}),
				Created: f.pv.Created, CreatesPath: f.pv.CreatesPath,
			}, f.outdated)
		}
	case Trash:
		return f.store.Trash(f.name, f.path)
	case TrashUnrecorded:
		return f.store.TrashUnrecorded(f.path, f.name, f.pv.Created, r.CurrentClaim(f.pv, store.Claim{}))
	case Untrash:
		paths := []string{f.left.Path}
		if f.pv == nil { // only a volume that has no PV may get another path
			paths = slices.DeleteFunc(append(paths, f.request.Paths()...), func(relative string) bool {
				return r.PVUsing(f.root.Path+"/"+relative) != nil
			})
		}
		return f.store.Untrash(f.left, paths)
	case RecreatePV:
		// Nothing else can take the data afterwards, because a Lost claim names its PV.
		recorded := f.recordedClaim()
		recorded.Unbound, recorded.Retain = true, f.record.Claim.Retain
		return f.store.UpdateClaim(f.name, recorded)
	}
	return nil
}

// changeOwnership decides again under the lock that orders all changes of ownership. Otherwise two PVs on
// one path could each leave the directory to the other, or a clone could begin from data that is being trashed.
// It writes to the API server only afterwards, so that a stalled call does not hold up the root's other volumes.
func (r *Reconciler) changeOwnership(ctx context.Context, f *facts, step Step, why Reason) error {
	unlock := f.root.LockOwnership()
	defer unlock()
	f = r.observe(f.pass)
	if stepNow, whyNow := Decide(f.Observed); stepNow != step || whyNow != why {
		return nil
	}
	began := time.Now()
	f.err = r.changeRoot(f, step)
	isNoVolume := errors.Is(f.err, store.ErrUnusable) // a link or a file is at the path, so trying again is useless
	switch {
	case step == Adopt:
		// After a failure the pass goes on, since the volume works without a record.
		if f.triedAdopt = true; f.err == nil {
			unlock()
			return r.write(ctx, f, Adopt)
		} else if !isNoVolume {
			f.updateErr = f.root.Explain(f.err)
		}
	case step == Untrash:
		if r.Operations.Count(monitor.Restore, began, f.err) != nil {
			return r.report(f, Retry, CannotUntrash)
		}
		klog.InfoS("Moved a volume back from the trash, because the cluster refers to the volume again", "pv", f.name)
		if f.claim != nil {
			r.Events.Inform(f.claim, kube.ReasonRestored, "The volume's data has been moved back from the trash.")
		}
	case f.err != nil && (step != MakeOrphan || !isNoVolume):
		return r.report(f, Retry, RootUnusable)
	case step == RecreatePV:
		unlock()
		pv := describePV(f)
		pv.Annotations[volume.AnnRestoredFrom] = f.name
		return r.createPV(ctx, pv, f.claim.Ref()) // Kubernetes then binds the Lost claim to it again
	default:
		if step == KeepData || step == MakeOrphan {
			klog.InfoS("Allowing a PV to be deleted without deleting any data",
				"pv", f.name, "path", f.pv.Dir, "reason", cmp.Or(why, LeftByOther))
		}
		if r.MarkReclaimed(f.pv); step != KeepData {
			f.root.Sweeps.Wake()
		}
		return r.Operations.Count(monitor.Reclaim, began, nil)
	}
	return nil
}

// mayRestoreLostClaim warns a claim that names the PV of an earlier namespace.
func (r *Reconciler) mayRestoreLostClaim(ctx context.Context, f *facts) bool {
	err := r.checkNamespace(ctx, f.claim, f.left)
	if err != nil {
		r.refuse(f, err)
		r.queue.AddAfter(f.name, timers.Recheck)
	}
	return err == nil
}
