//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"io/fs"
	"path"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// reuse takes over the directory at the claim's first path. While something else has that directory it fails, since the
// claim must not start empty beside that directory.
func (p *populator) reuse(ctx context.Context, o Order) (bool, error) {
	opened, err := o.Root.Open()
	if err != nil {
		return false, o.Root.Explain(err)
	}
	relative := o.Request.Paths()[0]
	left, err := opened.LeftoverAt(relative, o.Claim.Namespace)
	if errors.Is(err, fs.ErrNotExist) {
		return p.startEmpty(ctx, o)
	}
	dir := path.Join(o.Root.Path, relative)
	if pv := p.PVUsing(dir); pv != nil {
		return false, volume.Problemf(volume.CodeDataInUse, "The claim's class reuses %q, but PV %s still points at %q.", dir, pv.Name, pv.Dir).
			WithCure("The claim gets the directory when that PV is deleted.")
	}
	if lost := p.LostClaim(left); lost != nil {
		return false, volume.Problemf(volume.CodeDataInUse, "The claim's class reuses %q, which a pod of claim %s may still be using.", dir, lost.Name).
			WithCure("Delete that claim. Its data is kept.")
	}
	// An administrator has made this class hand its own directories on by name. That does not cover another class's data.
	if err == nil && left.Claim.Class != o.Class.Name {
		if err := p.checkNamespace(ctx, o.Claim, left); err != nil {
			return false, err
		}
	}
	if err == nil {
		if err := p.Leftovers.ConfirmOrphan(ctx, left); err != nil {
			return false, err
		}
		o.Root.Ownership.Lock()
		err = opened.Reuse(o.name(), o.recordedClaim(), left)
		o.Root.Ownership.Unlock()
	}
	switch {
	case errors.Is(err, store.ErrGone):
		p.Events.Warn(o.Claim.Meta, kube.ReasonSettingIgnored,
			volume.Problemf(volume.CodeNothingToReuse, "The claim cannot reuse %q, because %v.", dir, err).WithCure("The claim starts empty if nothing is left at that path."))
		p.requeue(o.name())
		return false, nil
	case errors.Is(err, store.ErrUnusable), errors.Is(err, store.ErrOverlap), errors.Is(err, store.ErrOtherNamespace), errors.Is(err, store.ErrOtherKind):
		return false, volume.Problemf(volume.CodeSourceUnusable, "The claim's class reuses the existing directory at the claim's path, but %v.", err).
			WithCure("Move the files at that path away, or give the claim another name.")
	case err != nil:
		return false, o.Root.Explain(err)
	}
	o.Root.WarnIfLarger(p.Events, o.Claim)
	return true, nil
}

// startEmpty says where an earlier claim's data is, unless the leader has searched all nodes and said so already.
func (p *populator) startEmpty(ctx context.Context, o Order) (bool, error) {
	done, err := p.createEmpty(ctx, o)
	if dataNode, searched := volume.Placed(o.Claim.Waiting); done && (!searched || dataNode != "") {
		if found := p.Leftovers.Matching(o.Claim.Namespace, o.Claim.Name); len(found) > 0 {
			p.Events.Warn(o.Claim.Meta, kube.ReasonSettingIgnored, volume.NothingToReuse(o.Claim.Namespace, found[0].Volume, found[0].Item != ""))
		}
	}
	return done, err
}
