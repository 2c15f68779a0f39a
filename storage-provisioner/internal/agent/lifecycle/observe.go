//go:build linux

package lifecycle

import (
	"cmp"
	"errors"
	"reflect"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// facts is an Observed together with the objects that it was taken from, which the steps need.
type facts struct {
	Observed
	name     string
	claim    *volume.Claim
	order    Order // of a claim that needs a volume
	pv       *volume.PV
	other    *volume.PV // the PV that Overlap is about
	root     *roots.Root
	store    *store.Store
	record   store.Record
	outdated string         // the volume whose record is in the way of an adoption
	left     store.Leftover // the data of a Lost claim, or of a PV that has come back

	refusal, rootErr, recordErr error
}

// pass is what one run of reconcile has learnt so far.
type pass struct {
	name      string
	confirmed bool
	livePV    *volume.PV // if confirmed

	triedUpdate bool
	triedAdopt  bool
	updateErr   error
}

func (r *Reconciler) observe(p *pass) *facts {
	f := &facts{name: p.name, Observed: Observed{Confirmed: p.confirmed}}
	r.observePV(f, p)
	r.observeClaim(f)
	r.observeRole(f)
	if r.chooseRoot(f); f.root != nil && f.Role != Standby {
		r.observeRoot(f)
	}
	// A full disk may leave a record a little out of date, and that must not stop its data from being trashed.
	if p.triedUpdate && f.RecordState == RecordStale || p.triedAdopt && f.RecordState == RecordWanted {
		f.RecordState = RecordCurrent
	}
	switch {
	case r.isReserved(f.name), r.Roots.InTransfer(f.name) != nil:
		f.Progress = Transferring
	case r.Populator.IsCopying(f.name):
		f.Progress = Copying
	case f.pv == nil && r.PopulatedClaim(f.name) != nil:
		f.Progress = Populated
	case r.Roots.IsCloneSource(f.name):
		f.Progress = CloneSource
	}
	return f
}

func (r *Reconciler) observePV(f *facts, p *pass) {
	if f.pv = r.View.PV(f.name); p.confirmed {
		f.pv = p.livePV
	}
	switch {
	case f.pv != nil && f.pv.Deleting:
		f.PV = PVDeleting
	case f.pv != nil:
		f.PV = PVExists
	default:
		if f.pv = r.View.History(f.name).DeletedPV; f.pv == nil {
			return
		}
		f.PV = PVDeleted
	}
	switch f.pv.Phase {
	case v1.VolumeBound:
		f.Phase = Bound
	case v1.VolumeReleased:
		if f.Phase = Released; r.View.ReleasedEarlier(f.pv) {
			f.Phase = ReleasedEarlier
		}
	}
	f.DeletePolicy, f.Finalizer, f.NamesNode = f.pv.DeletePolicy, f.pv.HasFinalizer(), !f.pv.Location.Unknown() || f.pv.Shared
	f.Location, f.Reclaimed = r.View.Locate(f.pv), r.View.IsReclaimed(f.pv)
}

func (r *Reconciler) observeClaim(f *facts) {
	if f.claim = r.View.WaitingClaim(f.name); f.claim != nil {
		if f.Claim = ClaimWaiting; f.pv == nil {
			f.Claim = r.observeOrder(f)
		}
		return
	}
	if f.pv == nil {
		claims := r.View.ClaimsNaming(f.name)
		if len(claims) > 0 {
			f.Claim = ClaimNamesPV
		}
		if slices.ContainsFunc(claims, func(claim *volume.Claim) bool { return claim.WantsPV != nil }) {
			r.observeLostClaim(f)
		}
		return
	}
	switch f.claim = r.View.BoundClaim(f.pv); {
	case f.claim == nil:
	case !f.claim.NeedsExpansion:
		f.Claim = ClaimNamesPV
	case new(f.claim.Request).Cmp(f.pv.Capacity) > 0:
		f.Claim = ClaimExceedsPV
	default:
		f.Claim = ClaimStatusOld
	}
}

// observeOrder finds out whether this agent is to serve a claim that needs a volume.
func (r *Reconciler) observeOrder(f *facts) ClaimState {
	claim := f.claim.Waiting
	if _, hasClass := volume.ClassOf(claim); !hasClass {
		class := volume.DefaultClass(kube.All[storagev1.StorageClass](r.View.Classes))
		if class == nil || !r.View.Setup.Serves(class.Provisioner) || r.View.ExistingPVMayFit(claim) {
			return ClaimWaiting
		}
		f.order.Class = class
		return ClaimLacksClass
	}
	class := r.View.OurClass(f.claim.Class)
	if f.order.Class = class; class == nil || !r.Rights.Takes(claim, class) {
		return ClaimWaiting
	}
	// The controller manager annotates a claim once no existing PV fits it. Its writes are
	// rate-limited, so we wait for the annotation only when a PV might fit. A clone or a restore
	// always waits for it in the populator, which may have to select the node first.
	if !volume.Annotated(claim, class) && !volume.HasOrigin(claim) && r.View.ExistingPVMayFit(claim) {
		return ClaimWaiting
	}
	switch f.order, f.refusal = NewOrder(f.claim, class, r.Rights.Node()); {
	case f.refusal != nil:
		return ClaimInvalid
	case volume.WaitsForPod(class) && claim.Annotations[volume.AnnSelectedNode] == "" && !volume.HasOrigin(claim):
		return ClaimWaiting
	}
	return ClaimAssigned
}

func (r *Reconciler) observeRole(f *facts) {
	// With neither a PV nor a class to go by, minikube's provisioner may be using the same path.
	provisioner := volume.MinikubeProvisioner
	if f.pv != nil {
		provisioner = f.pv.Provisioner
	} else if f.order.Class != nil {
		provisioner = f.order.Class.Provisioner
	}
	switch {
	case !r.Rights.MayServe(provisioner):
		f.Role = Standby
	case r.Rights.IsStock():
		f.Role = Stock
	case r.Rights.Leads():
		f.Role = Leader
	default:
		f.Role = Follower
	}
}

// chooseRoot leaves the root nil for a volume that is none of this node's business. A volume can
// have uncommitted records in two roots, if its class was made again with another root.
func (r *Reconciler) chooseRoot(f *facts) {
	f.root = cmp.Or(f.root, r.Roots.WithRecord(f.name, store.Filling, store.Pending))
	switch {
	case f.Claim == ClaimAssigned && !volume.HasOrigin(f.claim.Waiting):
		f.root = r.Roots.At(f.order.Request.Root())
	case f.root != nil:
	case f.Claim == ClaimAssigned:
		f.root = r.Roots.WithRecord(f.name, store.Committed)
	case f.Location.Responsible():
		f.root = r.Roots.Containing(f.pv.Dir)
	}
}

func (r *Reconciler) observeRoot(f *facts) {
	previous := f.root.Store()
	if f.store, f.rootErr = f.root.Open(); f.rootErr != nil {
		if f.Disk = RootFailed; f.store != nil {
			f.Record = f.store.Phase(f.name)
		}
		return
	}
	r.observeRecord(f)
	if f.pv != nil {
		if f.store != previous {
			f.Location = r.View.Locate(f.pv)
		}
		switch {
		case f.pv.RootID == "":
		case f.pv.RootID == f.store.ID(), f.Location == view.Here && !f.Record.Uncommitted():
			f.RootID = SameRootID
		default:
			f.RootID = OtherRootID
		}
	}
	switch {
	case f.Record.Uncommitted():
		r.observeOverlapOfUncommitted(f)
	case f.pv != nil:
		if f.observeDirectory(); f.needsReclaim() {
			r.observeOverlap(f)
		}
		if f.Overlap == NoOverlap && f.store.CoveredByOther(f.name, f.root.Relative(f.pv.Dir)) && f.RecordState != RecordOtherPath {
			f.Overlap = OtherRecord
		}
		r.observeAdoption(f)
	case f.Claim == ClaimWantsPV:
		f.observeDirectory()
	}
}

func (r *Reconciler) observeRecord(f *facts) {
	if f.Record = f.store.Phase(f.name); f.Record == store.NoRecord {
		return
	}
	switch f.record, f.recordErr = f.store.Record(f.name); {
	case errors.Is(f.recordErr, store.ErrNoRecord): // it was removed by hand
		if f.recordErr = nil; f.Record.Uncommitted() {
			f.RecordState = RecordObsolete
		} else {
			f.Record = store.NoRecord
		}
	case roots.IsUnreadable(f.recordErr):
		f.RecordState = RecordUnreadable
	case f.recordErr != nil:
		f.Disk, f.rootErr = RootFailed, f.recordErr
	case f.pv == nil:
		if f.Claim == ClaimAssigned && r.Populator.IsObsolete(f.order, f.Record, f.record) {
			f.RecordState = RecordObsolete
		}
	case f.root.Path+"/"+f.record.Path != f.pv.Dir:
		f.RecordState = RecordOtherPath
	default:
		if current := r.View.CurrentClaim(f.pv, f.record.Claim); current.Namespace != f.record.Claim.Namespace {
			f.RecordState = RecordOtherNamespace
		} else if current.Unbound {
			f.RecordState = RecordNeverBound
		} else if !reflect.DeepEqual(current, f.record.Claim) {
			f.RecordState = RecordStale
		}
	}
	f.NeverDelete = f.record.NeverDelete
}

// observeOverlapOfUncommitted also counts a PV of the volume's own name, which the cache may not have yet.
func (r *Reconciler) observeOverlapOfUncommitted(f *facts) {
	dir := f.root.Path + "/" + f.store.PathOf(f.name)
	if r.View.PVUsing(dir) != nil || f.pv != nil && f.pv.Dir == dir && r.Rights.Node().MayHold(f.pv) {
		f.Overlap = PVInRoot
	}
}

func (r *Reconciler) observeOverlap(f *facts) {
	others := slices.DeleteFunc(r.View.Overlapping(f.pv.Dir), func(other *volume.PV) bool {
		// The order matters: a PV leaves the cache before its history is forgotten.
		if other.UID == f.pv.UID || r.View.IsReclaimed(other) || r.View.PV(other.Name) == nil {
			return true
		}
		// A Released PV of minikube's provisioner counts only on the same path, where it removes the directory in its turn.
		return other.Reclaimable() && other.RootID == "" && r.Roots.Containing(other.Dir) != nil && other.Dir != f.pv.Dir
	})
	switch f.other = r.View.FirstInRoot(others); {
	case f.other != nil:
		f.Overlap = PVInRoot
	case len(others) > 0:
		f.Overlap, f.other = PVAboveRoot, others[0]
	}
}
