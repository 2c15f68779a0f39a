package volume

import (
	"cmp"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
)

// CheckCloneSource returns why the claim with the given name cannot be copied, or nil. The claim and its PV may be nil.
func CheckCloneSource(name string, source *Claim, pv *PV) error {
	switch {
	case source == nil:
		return Problemf(CodeSourceNotReady, "There is no claim %s in this namespace to clone.", text.Quote(name)).
			WithCure("Create or restore it, and the copy then starts by itself.")
	case source.Phase != v1.ClaimBound, pv == nil, pv.Claim.UID != source.UID:
		return Problemf(CodeSourceNotReady, "The claim to clone, %s, is not Bound.", text.Quote(name)).
			WithCure("The copy starts by itself once it is; `storage-provisioner doctor` says what it waits for.")
	case !pv.Served():
		return Problemf(CodeSourceUnusable, "The claim to clone, %s, has a volume that storage-provisioner did not make.", text.Quote(name)).
			WithCure("Make this claim again without a data source, and copy the data in.")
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
					WithCure("If it is being deleted, its pods have to go first; to copy it, make a clone.")
			}
			if claim.Deleting {
				return true, cmp.Or[error](why, Problemf(CodeSourceNotReady, "Claim %s is still being deleted.", ref.Name))
			}
		case pv.DeletePolicy:
			return true, Problemf(CodeSourceNotReady, "The data of claim %s has not reached the trash yet.", ref.Name).
				WithCure("If this lasts, `kubectl describe pv %s` says why.", pv.Name)
		default:
			why = Problemf(CodeDataInUse, "The data of claim %s is still held by its PV, whose policy is Retain.", ref.Name).
				WithCure("Run `kubectl delete pv %s`, which keeps the data, and it can be restored.", pv.Name)
		}
	}
	return false, why
}

// NothingToRestore has the same wording whether or not another namespace has such data.
func NothingToRestore(namespace, name string) Problem {
	return Problemf(CodeNothingToRestore, "Namespace %s has no trashed or orphaned volume of a claim or PV named %s.", namespace, text.Quote(name)).
		WithCure("It may have been purged; `storage-provisioner volumes -n %s` lists what there is.", namespace).
		WithCure("To start with an empty volume, remove the annotation %s from the claim.", AnnRestoreFrom)
}

// NothingToReuse tells a claim that starts empty, in a class with reuse, that an earlier claim of its name left data.
// The cure names the PV, because the claim's name will soon also belong to the empty volume.
func NothingToReuse(namespace, pv string, trashed bool) Problem {
	where := "is an orphan, on a node or at a path that the class does not use"
	if trashed {
		where = "is in the trash, and is purged when it expires"
	}
	return Problemf(CodeNothingToReuse, "The claim starts empty although its class has reuse, because the data of the earlier claim of this name %s.", where).
		WithCure("To get the data back, run `storage-provisioner restore %s -n %s --as NEW-NAME`, or delete this claim and run that without --as.", pv, namespace)
}
