//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// A PV of a provisioner that has been taken over gets a record and the root's ID, and is then like any of ours. Until then,
// and for as long as another PV points at its directory, it is treated as the PVs of minikube's provisioner are.

func (r *Reconciler) observeAdoption(f *facts) {
	if !f.pv.TakenOver || f.RootID != NoRootID || f.RecordState != RecordCurrent || f.pv.Claim.UID == "" || f.needsReclaim() ||
		r.View.FirstInRoot(slices.DeleteFunc(r.View.Overlapping(f.pv.Dir), func(other *volume.PV) bool { return other.Name == f.name })) != nil {
		return
	}
	f.RecordState = RecordWanted
	if f.Overlap == OtherRecord && f.Disk == DirectoryPresent {
		if f.outdated = r.View.OutdatedRecord(f.store, f.pv, f.root.Relative(f.pv.Dir)); f.outdated != "" {
			f.Overlap = NoOverlap
		}
	}
}

// adopt must be called under the lock on ownership. After a failure the pass goes on, since the volume works without a record.
func (r *Reconciler) adopt(ctx context.Context, p *pass, f *facts) error {
	p.triedAdopt = true
	if f.Record == store.NoRecord {
		if elsewhere, err := r.wasMadeElsewhere(ctx, f); elsewhere || err != nil {
			return err
		}
		adoption := r.View.Adoption(f.pv, f.root.Relative(f.pv.Dir))
		adoption.Replaces = f.outdated
		if err := f.store.Adopt(adoption); err != nil {
			if !errors.Is(err, store.ErrUnusable) { // a link stays one, however often this is tried
				p.updateErr = f.root.Explain(err)
			}
			return nil
		}
	}
	annotations := kube.Fields{volume.AnnRootID: f.store.ID(), volume.AnnRoot: f.root.Path}
	if f.pv.Shared {
		annotations[volume.AnnShared] = "true"
	} else {
		annotations[volume.AnnNode] = r.View.NodeName()
	}
	return kube.Patch(ctx, r.API.Core.PersistentVolumes(), f.pv, kube.Fields{"metadata": kube.Fields{"annotations": annotations}})
}

// checkMadeHere keeps a node from reclaiming a directory of its own that only has the same path as a PV's.
func (r *Reconciler) checkMadeHere(ctx context.Context, f *facts) error {
	elsewhere, err := r.wasMadeElsewhere(ctx, f)
	if elsewhere && err == nil {
		return fmt.Errorf("the PV was created on node %s, so the agent on that node handles it", f.pv.MadeOn)
	}
	return err
}

// wasMadeElsewhere is for a PV that is pinned by some other label than the hostname. If several nodes have that
// label, a kubelet may have created the directory on each. If the PV's first node is gone, it may have been renamed.
func (r *Reconciler) wasMadeElsewhere(ctx context.Context, f *facts) (bool, error) {
	if f.Location != view.FoundHere || f.pv.MadeOn == "" || f.pv.MadeOn == r.View.NodeName() {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	_, err := r.API.Core.Nodes().Get(ctx, f.pv.MadeOn, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return true, err
}
