//go:build linux

package lifecycle

import (
	"cmp"
	"context"
	"errors"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// A PV of a provisioner that has been taken over gets a record and the root's ID, and is then like any of ours. Until then,
// and for as long as another PV points at its directory, it is treated as the PVs of minikube's provisioner are.

func (r *Reconciler) observeAdoption(f *facts) {
	if !f.pv.TakenOver || f.RootID != NoRootID || f.RecordState != RecordCurrent || f.pv.Claim.UID == "" || f.needsReclaim() ||
		r.OtherPVUsing(f.pv.Dir, f.name) != nil {
		return
	}
	f.RecordState = RecordWanted
	if f.Overlap == OtherRecord && f.Disk == DirectoryPresent {
		if f.outdated = r.OutdatedRecord(f.store, f.pv, f.root.Relative(f.pv.Dir)); f.outdated != "" {
			f.Overlap = NoOverlap
		}
	}
}

// adopt reports whether the volume has a record now. It must be called under the lock on ownership. After a failure the
// pass goes on, since the volume works without a record.
func (r *Reconciler) adopt(p *pass, f *facts) bool {
	if p.triedAdopt = true; f.Record != store.NoRecord {
		return true
	}
	adoption := r.Adoption(f.pv, f.root.Relative(f.pv.Dir))
	adoption.Replaces = f.outdated
	err := f.store.Adopt(adoption)
	if !errors.Is(err, store.ErrUnusable) { // a symbolic link at the path can never be adopted, so that is not retried
		p.updateErr = cmp.Or(f.root.Explain(err), p.updateErr)
	}
	return err == nil
}

func (r *Reconciler) annotateAdopted(ctx context.Context, f *facts) error {
	annotations := kube.Fields{volume.AnnRootID: f.store.ID(), volume.AnnRoot: f.root.Path}
	if f.pv.Shared {
		annotations[volume.AnnShared] = "true"
	} else {
		annotations[volume.AnnNode] = r.NodeName()
	}
	return kube.Patch(ctx, r.API.Core.PersistentVolumes(), f.pv, kube.Annotations(annotations))
}
