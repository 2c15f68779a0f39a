//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"io/fs"
	"path"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// reuse takes over the directory at the claim's first path. While something else has that directory it fails, since the
// claim must not start empty beside that directory.
func (r *Reconciler) reuse(ctx context.Context, f *facts) (bool, error) {
	relative := f.request.Paths()[0]
	left, err := f.store.LeftoverAt(relative, f.claim.Namespace)
	if errors.Is(err, fs.ErrNotExist) {
		return r.startEmpty(ctx, f)
	}
	dir := path.Join(f.root.Path, relative)
	if pv := r.PVUsing(dir); pv != nil {
		return false, volume.Problemf(volume.CodeDataInUse,
			"The claim's class reuses %q, but PV %s still points at %q.", dir, pv.Name, pv.Dir).
			WithCure("The claim gets the directory when that PV is deleted.")
	}
	if lost := r.LostClaim(left); lost != nil {
		return false, volume.Problemf(volume.CodeDataInUse,
			"The claim's class reuses %q, which a pod of claim %s may still be using.", dir, lost.Name).
			WithCure("Delete that claim. Its data is kept.")
	}
	if err == nil {
		// An administrator has made this class hand its own directories on by name. That does not cover another class's
		// data.
		if left.Claim.Class != f.class.Name {
			if err := r.checkNamespace(ctx, f.claim, left); err != nil {
				return false, err
			}
		}
		if err := r.Leftovers.ConfirmOrphan(ctx, left); err != nil {
			return false, err
		}
		unlock := f.root.LockOwnership()
		err = f.store.Reuse(f.name, f.recordedClaim(), left)
		unlock()
	}
	if errors.Is(err, store.ErrGone) {
		r.Events.Warn(f.claim, kube.ReasonSettingIgnored,
			volume.Problemf(volume.CodeNothingToReuse, "The claim cannot reuse %q, because %v.", dir, err).
				WithCure("The claim starts empty if nothing is left at that path."))
		r.Enqueue(f.name)
		return false, nil
	} else if err == nil {
		r.warnIfLargerThanDisk(f)
	}
	return err == nil, f.root.Explain(err, roots.Explains(volume.CodeSourceUnusable,
		"The claim's class reuses the existing directory at the claim's path, but {error}.",
		"Move the files at that path away, or give the claim another name.",
		store.ErrUnusable, store.ErrOverlap, store.ErrOtherNamespace, store.ErrOtherKind))
}

// startEmpty says where an earlier claim's data is, unless the leader has searched all nodes and said so already.
func (r *Reconciler) startEmpty(ctx context.Context, f *facts) (bool, error) {
	done, err := r.createEmpty(ctx, f)
	if dataNode, searched := volume.Placed(f.claim.Waiting); done && (!searched || dataNode != "") {
		if found := r.Leftovers.Matching(f.claim.Namespace, f.claim.Name); len(found) > 0 {
			r.Events.Warn(f.claim, kube.ReasonSettingIgnored,
				volume.NothingToReuse(f.claim.Namespace, found[0].Volume, found[0].Item != ""))
		}
	}
	return done, err
}
