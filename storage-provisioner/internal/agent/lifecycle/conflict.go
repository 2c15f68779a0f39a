//go:build linux

package lifecycle

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const stopSharing = "The pods of both claims use the same files, so stop the pods of one of the claims."

// ownerOfPath returns another PV whose recorded volume is at, above or below the path of f's PV, or nil.
func (r *Reconciler) ownerOfPath(f *facts) *volume.PV {
	return r.View.FirstInRoot(slices.DeleteFunc(r.View.Overlapping(f.pv.Dir), func(other *volume.PV) bool {
		return other.Name == f.name || f.store.Phase(other.Name) == store.NoRecord
	}))
}

// sharesRecordedPath reports whether a conflict is between two records, and not only between a PV and a record.
func (f *facts) sharesRecordedPath() bool {
	return f.Record != store.NoRecord && f.RecordState != RecordOtherPath
}

// describeConflict is for the claim of a PV that points at what is not its own volume. owner may be nil.
func describeConflict(f *facts, owner *volume.PV) error {
	if f.sharesRecordedPath() {
		return volume.Problemf(volume.CodeVolumeConflict, "The metadata files of two volumes name the directory %q, so the data of the two volumes may be mixed.", f.pv.Dir).
			WithCure("Neither volume is reclaimed. Copy out the data that you need. Then choose the volume to give up, and delete its metadata file from %q.", f.root.Path+"/.storage-provisioner/volumes")
	}
	problem := volume.Problemf(volume.CodeVolumeConflict, "PV %s points at %q, which now holds other data.", f.name, f.pv.Dir)
	if owner != nil {
		problem = volume.Problemf(volume.CodeVolumeConflict, "PV %s points at %q, which belongs to the volume of PV %s.", f.name, f.pv.Dir, owner.Name).WithCure(stopSharing)
	}
	if f.RecordState == RecordOtherPath {
		return problem.WithCure("This claim's own data is at %q. Delete this claim and then its PV, which deletes no data. Then run `storage-provisioner restore %s`.", f.root.Path+"/"+f.record.Path, f.name)
	} else if f.inTrash() {
		return problem.WithCure("This claim's own data is held in the trash. Restore the data with `storage-provisioner restore %s --as NAME`. Then delete this claim, which deletes no data.", f.name)
	}
	return problem.WithCure("Delete this claim, which deletes no data. Then run `storage-provisioner volumes -n %s` to see what can be restored.", f.pv.Claim.Namespace)
}

// warnOwner tells the other claim of a conflict. It does not name f's claim, which may be in another namespace.
func (r *Reconciler) warnOwner(f *facts) {
	// If both volumes have a record, each has a conflict of its own.
	if owner := r.ownerOfPath(f); owner != nil && owner.Phase == v1.VolumeBound && !f.sharesRecordedPath() {
		r.Events.WarnOnce(owner.Claim, kube.ReasonVolumeConflict,
			volume.Problemf(volume.CodeVolumeConflict, "PV %s of another claim points at %q, which belongs to this claim's volume.", f.name, f.pv.Dir).
				WithCure("%s Run `kubectl describe pv %s` to find the other claim. The events of that claim say how to resolve the conflict.", stopSharing, f.name))
	}
}
