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
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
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
	wasNamed  bool       // a claim named the PV already before it was read

	triedUpdate bool
	triedAdopt  bool
	updateErr   error
}

func (r *Reconciler) observe(p *pass) *facts {
	f := &facts{name: p.name, Observed: Observed{Confirmed: p.confirmed}}
	r.observePV(f, p)
	r.observeClaim(f)
	if f.PV == NoPV && f.Claim == ClaimNamesPV && !p.wasNamed {
		f.Confirmed = false // another agent may have created the PV since the read, so the claim need not be Lost
	}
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
	case r.populator.copies.isRunning(f.name):
		f.Progress = Copying
	case f.pv == nil && r.PopulatedClaim(f.name) != nil:
		f.Progress = Populated
	case r.Roots.IsCloneSource(f.name):
		f.Progress = CloneSource
	}
	return f
}

func (r *Reconciler) observePV(f *facts, p *pass) {
	if f.pv = r.PV(f.name); p.confirmed {
		f.pv = p.livePV
	}
	switch {
	case f.pv != nil && f.pv.Deleting:
		f.PV = PVDeleting
	case f.pv != nil:
		f.PV = PVExists
	default:
		if f.pv = r.History(f.name).DeletedPV; f.pv == nil {
			return
		}
		f.PV = PVDeleted
	}
	switch f.pv.Phase {
	case v1.VolumeBound:
		f.Phase = Bound
	case v1.VolumeReleased:
		if f.Phase = Released; r.ReleasedEarlier(f.pv) {
			f.Phase = ReleasedEarlier
		}
	}
	f.DeletePolicy, f.Finalizer, f.NamesNode = f.pv.DeletePolicy, f.pv.HasFinalizer(), !f.pv.Location.Unknown() || f.pv.Shared
	f.Location, f.Reclaimed = r.Locate(f.pv), r.IsReclaimed(f.pv)
}

func (r *Reconciler) observeClaim(f *facts) {
	if f.claim = r.WaitingClaim(f.name); f.claim != nil {
		if f.Claim = ClaimWaiting; f.pv == nil {
			f.Claim = r.observeOrder(f)
		}
		return
	}
	if f.pv == nil {
		claims := r.ClaimsNaming(f.name)
		if len(claims) > 0 {
			f.Claim = ClaimNamesPV
		}
		if slices.ContainsFunc(claims, func(claim *volume.Claim) bool { return claim.WantsPV != nil }) {
			r.observeLostClaim(f)
		}
		return
	}
	switch f.claim = r.BoundClaim(f.pv); {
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
		class := volume.DefaultClass(kube.All[storagev1.StorageClass](r.Classes))
		if class == nil || !r.Setup.Serves(class.Provisioner) || r.ExistingPVMayFit(claim) {
			return ClaimWaiting
		}
		f.order.Class = class
		return ClaimLacksClass
	}
	class := r.OurClass(f.claim.Class)
	if f.order.Class = class; class == nil {
		return ClaimWaiting
	}
	request, answers, refusal := r.serves(claim, class)
	f.order, f.refusal = Order{Claim: f.claim, Class: class, Request: request}, refusal
	if _, searched := volume.Placed(claim); !answers && !searched && !volume.HasOrigin(claim) && volume.NeedsExistingData(claim, class) {
		kube.Wake(r.Roots.Rescans) // the leader is about to look for a directory to reuse, which may have just been made
	}
	switch {
	case !answers:
		return ClaimWaiting
	case refusal != nil:
		return ClaimInvalid
	}
	return ClaimAssigned
}

// serves gathers the facts for placement.Agent.Serves.
func (r *Reconciler) serves(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) (volume.Request, bool, error) {
	if !r.IsOnlyAgent() && r.Node(r.NodeName()) == nil {
		return volume.Request{}, false, nil // the node has been deleted
	}
	return placement.Agent{
		Node: r.Self(), IsAlone: r.IsOnlyAgent(), IsHome: r.Rights.IsHome(),
		Manages:   func(root string) bool { return r.Roots.At(root).IsMine() },
		RootWorks: func(root string) bool { return r.Roots.At(root).Status().Problem.Code == "" },
	}.Serves(claim, class, r.ExistingPVMayFit(claim))
}

// RootFor returns the root in which this agent is to make a waiting claim's volume, or nil. It does not touch the disk.
// The root of a restore is the one that has the data, which is not known yet.
func (r *Reconciler) RootFor(claim *volume.Claim) *roots.Root {
	f := &facts{claim: claim}
	if r.observeOrder(f) != ClaimAssigned || volume.OriginOf(claim.Waiting).Restore != "" || !r.MayServe(f.order.Class.Provisioner) {
		return nil
	}
	return r.Roots.At(f.order.Request.Root())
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
	case !r.MayServe(provisioner):
		f.Role = Standby
	case r.IsOnlyAgent():
		f.Role = Alone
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
			f.Location = r.Locate(f.pv)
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
		if f.Claim != ClaimAssigned {
			break
		} else if r.populator.isObsolete(f.order, f.Record, f.record) {
			f.RecordState = RecordObsolete
		}
		// The claim's class may have been made again with another provisioner since the volume was populated.
		if f.refusal = f.order.checkFits(f.record.Image, f.root); f.refusal != nil {
			f.Claim = ClaimInvalid
		}
	case f.root.Path+"/"+f.record.Path != f.pv.Dir:
		f.RecordState = RecordOtherPath
	default:
		if current := r.CurrentClaim(f.pv, f.record.Claim); current.Namespace != f.record.Claim.Namespace {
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
	if r.PVUsing(dir) != nil || f.pv != nil && f.pv.Dir == dir && r.Self().MayHold(f.pv) {
		f.Overlap = PVInRoot
	}
}

func (r *Reconciler) observeOverlap(f *facts) {
	others := slices.DeleteFunc(r.Overlapping(f.pv.Dir), func(other *volume.PV) bool {
		// The order matters: a PV leaves the cache before its history is forgotten.
		if other.UID == f.pv.UID || r.IsReclaimed(other) || r.PV(other.Name) == nil {
			return true
		}
		// A Released PV of minikube's provisioner counts only on the same path, where it removes the directory in its turn.
		return other.Reclaimable() && other.RootID == "" && r.Roots.Containing(other.Dir) != nil && other.Dir != f.pv.Dir
	})
	switch f.other = r.FirstInRoot(others); {
	case f.other != nil:
		f.Overlap = PVInRoot
	case len(others) > 0:
		f.Overlap, f.other = PVAboveRoot, others[0]
	}
}
