package volume

import (
	"cmp"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// CheckCloneSource returns why the claim with the given name cannot be copied, or nil. The claim and its PV may be nil.
func CheckCloneSource(name string, source *Claim, pv *PV) error {
	switch {
	case source == nil:
		return Problemf(CodeSourceNotReady, "There is no claim %s in this namespace to clone.", text.Quote(name)).
			WithCure("Create or restore that claim. The copy then starts automatically.")
	case source.Phase != v1.ClaimBound, pv == nil, pv.Claim.UID != source.UID:
		return Problemf(CodeSourceNotReady, "The claim to clone, %s, is not Bound.", text.Quote(name)).
			WithCure("The copy starts automatically when that claim is Bound. Run `storage-provisioner doctor` to see what that claim is waiting for.")
	case !pv.Served():
		return Problemf(CodeSourceUnusable, "The claim to clone, %s, has a volume that storage-provisioner did not create.", text.Quote(name)).
			WithCure("Delete this claim, create it again without a data source, and copy the data into it yourself.")
	}
	return nil
}

// RestoreBlocker returns why one of pvs still has the data of the claim or PV with the given name, or nil.
// mustWait is set if that data is about to reach the trash, and so is newer than anything that is there.
func RestoreBlocker(pvs []*PV, namespace, name string, claimAt func(key string) *Claim) (mustWait bool, why error) {
	for _, pv := range pvs {
		ref := pv.Claim
		if ref.UID == "" || ref.Namespace != namespace || ref.Name != name && pv.Name != name || !pv.Served() {
			continue
		}
		switch claim := claimAt(ref.Key()); {
		case claim != nil && claim.UID == ref.UID:
			if claim.VolumeName != "" {
				why = Problemf(CodeDataInUse, "Claim %s still exists and has its data, in PV %s.", ref.Name, pv.Name).
					WithCure("If that claim is being deleted, delete its pods first. To copy its data, create a clone.")
			}
			if claim.Deleting {
				return true, cmp.Or[error](why, Problemf(CodeSourceNotReady, "Claim %s is still being deleted.", ref.Name))
			}
		case pv.DeletePolicy:
			return true, Problemf(CodeSourceNotReady, "The data of claim %s has not reached the trash yet.", ref.Name).
				WithCure("If this continues, run `kubectl describe pv %s` to find out why.", pv.Name)
		default:
			why = Problemf(CodeDataInUse, "The data of claim %s still belongs to its PV, whose reclaim policy is Retain.", ref.Name).
				WithCure("Run `kubectl delete pv %s`, which keeps the data. The data can then be restored.", pv.Name)
		}
	}
	return false, why
}

// NothingToRestore has the same wording whether or not another namespace has such data.
func NothingToRestore(namespace, name string) Problem {
	return Problemf(CodeNothingToRestore, "Namespace %s has no deleted or orphaned volume of a claim or PV named %s.", namespace, text.Quote(name)).
		WithCure("The volume may have been deleted permanently. Run `storage-provisioner volumes -n %s` to see what can be restored.", namespace).
		WithCure("To start with an empty volume, remove the annotation %s from the claim.", AnnRestoreFrom)
}

// NothingToReuse tells a claim that starts empty, in a class with reuse, that an earlier claim of its name left data.
// The cure names the PV, because the claim's name will soon also belong to the empty volume.
func NothingToReuse(namespace, pv string, trashed bool) Problem {
	where := "is an orphan, on a node or at a path that the class does not use"
	if trashed {
		where = "is in the trash, and is deleted permanently when it expires"
	}
	return Problemf(CodeNothingToReuse, "The claim starts empty although its class has reuse, because the data of the earlier claim with this name %s.", where).
		WithCure("To get the data back, run `storage-provisioner restore %s -n %s --as NEW-NAME`, or delete this claim and run that command without --as.", pv, namespace)
}
