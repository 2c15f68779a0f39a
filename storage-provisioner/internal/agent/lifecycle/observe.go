//go:build linux

package lifecycle

import (
	"cmp"
	"errors"
	"reflect"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// facts is an Observed together with the objects that it was taken from, which the steps need.
type facts struct {
	Observed
	*pass
	claim   *volume.Claim
	class   *storagev1.StorageClass // of a claim that needs a volume
	request volume.Request
	origin  volume.Origin // the data that a waiting claim asks for
	refusal error         // why the claim is ClaimInvalid
	pv      *volume.PV
	other   *volume.PV // the PV that Overlap is about

	// root is nil for a volume that is none of this node's business, and for a clone or a restore with no record yet.
	root     *roots.Root
	store    *store.Store
	path     string // of the PV's directory, in the root
	record   store.Record
	outdated string         // the volume whose record is in the way of an adoption
	left     store.Leftover // the data of a Lost claim, or of a PV that has come back
	err      error          // why the root or the record cannot be read, or why the last change to them failed
}

func (f *facts) hasOrigin() bool { return f.origin != volume.Origin{} }

// pass is what one run of reconcile has learnt so far.
type pass struct {
	name      string
	confirmed bool
	livePV    *volume.PV // if confirmed
	wasNamed  bool       // a claim named the PV already before it was read

	triedUpdate, triedAdopt bool
	updateErr               error
}

func (r *Reconciler) observe(p *pass) *facts {
	f := &facts{pass: p}
	r.observePV(f)
	r.observeClaim(f)
	// Another agent may have created the PV since the read, so a claim that names it only now need not be Lost.
	mayBeNew := f.PV == NoPV && f.Claim == ClaimNamesPV && !p.wasNamed
	f.Confirmed = p.confirmed && !mayBeNew
	r.observeRole(f)
	if r.chooseRoot(f); f.root != nil && f.Role != Standby {
		r.observeRoot(f)
	}
	// A full disk may leave a record a little out of date, and that must not stop its data from being trashed.
	if p.triedUpdate && f.RecordState == RecordStale || p.triedAdopt && f.RecordState == RecordWanted {
		f.RecordState = RecordCurrent
	}
	switch {
	case r.isReserved(f.name, false), r.Roots.InTransfer(f.name) != nil:
		f.Progress = Transferring
	case r.copies.isRunning(f.name):
		f.Progress = Copying
	case f.pv == nil && r.populatedClaim(f.name) != nil:
		f.Progress = Populated
	case r.Roots.IsCloneSource(f.name):
		f.Progress = CloneSource
	}
	return f
}

func (r *Reconciler) observePV(f *facts) {
	if f.pv = r.PV(f.name); f.confirmed {
		f.pv = f.livePV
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
	f.DeletePolicy, f.Finalizer, f.NamesNode = f.pv.DeletePolicy, f.pv.HasFinalizer(), !f.pv.Location.Unknown() ||
		f.pv.Shared
	f.Location, f.Reclaimed = r.Locate(f.pv), r.IsReclaimed(f.pv)
}

func (r *Reconciler) observeClaim(f *facts) {
	if f.claim = r.WaitingClaim(f.name); f.claim != nil {
		if f.Claim = ClaimWaiting; f.pv == nil {
			f.Claim = r.observeWaitingClaim(f)
		}
		return
	}
	if f.pv == nil {
		if f.Claim = r.stateOfClaimsNaming(f.name); f.Claim == ClaimWantsPV {
			f.Claim = ClaimNamesPV // unless this agent has the data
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

// stateOfClaimsNaming returns ClaimWantsPV if any claim asks for a PV again, and otherwise ClaimNamesPV or NoClaim.
func (r *Reconciler) stateOfClaimsNaming(pv string) (state ClaimState) {
	for _, claim := range r.ClaimsNaming(pv) {
		if state = ClaimNamesPV; claim.WantsPV != nil {
			return ClaimWantsPV
		}
	}
	return state
}

// observeWaitingClaim finds out whether this agent is to serve a claim that needs a volume.
func (r *Reconciler) observeWaitingClaim(f *facts) ClaimState {
	claim := f.claim.Waiting
	nodeIsDeleted := !r.IsOnlyAgent && r.NodeObject() == nil
	if f.class = r.OurClass(f.claim.Class); f.class == nil || nodeIsDeleted {
		return ClaimWaiting
	}
	var answers bool
	f.origin = volume.OriginOf(claim)
	f.request, answers, f.refusal = placement.Agent{
		Node: r.Self(), IsAlone: r.IsOnlyAgent, IsHome: r.Rights.IsHome(),
		Manages:   func(root string) bool { return r.Roots.At(root).IsMine() },
		RootWorks: func(root string) bool { return r.Roots.At(root).Problem().Code == "" },
	}.Serves(claim, f.class, r.ExistingPVMayFit)
	switch _, searched := volume.Placed(claim); {
	case answers && f.refusal != nil:
		return ClaimInvalid
	case answers:
		return ClaimAssigned
	case !searched && !f.hasOrigin() && volume.NeedsExistingData(claim, f.class):
		r.Roots.Rescans.Wake() // the leader is about to look for a directory to reuse, which may have just been made
	}
	return ClaimWaiting
}

// observeLostClaim finds out whether this agent is to create the PV of a Lost claim again.
func (r *Reconciler) observeLostClaim(f *facts) {
	for _, left := range r.Leftovers.Named(f.name) {
		claim := r.LostClaim(left.Leftover)
		// A root that has missed the end of a move still has the older copy.
		if claim == nil || claim.WantsPV == nil || left.Err != nil || left.Unrecorded ||
			left.Created.Before(f.left.Created) {
			continue
		}
		// Another node may have a copy of the root, and so of this record.
		node, class := r.Self(), r.OurClass(claim.Class)
		chosen := cmp.Or(claim.WantsPV.Annotations[volume.AnnRestoreNode], left.Claim.Node, node.Name)
		if isOurs := chosen == node.Name || r.IsOnlyAgent || left.Root.IsShared(); class == nil || !isOurs {
			continue
		}
		f.claim, f.class, f.Claim, f.left, f.root = claim, class, ClaimWantsPV, left.Leftover, left.Root
		if f.request, f.refusal = volume.NewRequest(volume.FollowingData(claim.WantsPV, class, node), class,
			node); f.refusal == nil {
			f.refusal = f.checkFits(left.Image, left.Root)
		}
		if f.refusal != nil {
			f.Claim = ClaimInvalid
		}
	}
}

// RootFor returns the root in which this agent is to make a waiting claim's volume, or nil. It does not touch the disk.
// The root of a restore is the one that has the data, which is not known yet.
func (r *Reconciler) RootFor(claim *volume.Claim) *roots.Root {
	f := &facts{claim: claim}
	if r.observeWaitingClaim(f) != ClaimAssigned || f.origin.Restore != "" || !r.MayServe(f.class.Provisioner) {
		return nil
	}
	return r.rootOfClass(f)
}

func (r *Reconciler) observeRole(f *facts) {
	// With neither a PV nor a class to go by, minikube's provisioner may be using the same path.
	provisioner := volume.MinikubeProvisioner
	if f.pv != nil {
		provisioner = f.pv.Provisioner
	} else if f.class != nil {
		provisioner = f.class.Provisioner
	}
	switch {
	case !r.MayServe(provisioner):
		f.Role = Standby
	case r.IsOnlyAgent:
		f.Role = Alone
	case r.Rights.Leads():
		f.Role = Leader
	default:
		f.Role = Follower
	}
}

// chooseRoot allows for uncommitted records in two roots, which a volume has if its class was made again with another
// root.
func (r *Reconciler) chooseRoot(f *facts) {
	f.root = cmp.Or(f.root, r.Roots.WithRecord(f.name, store.Filling, store.Pending))
	switch {
	case f.Claim == ClaimAssigned && !f.hasOrigin():
		f.root = r.rootOfClass(f)
	case f.root != nil:
	case f.Claim == ClaimAssigned:
		f.root = r.Roots.WithRecord(f.name, store.Committed)
	case f.Location.Responsible():
		f.root = r.Roots.Containing(f.pv.Dir)
	}
}

func (r *Reconciler) observeRoot(f *facts) {
	previous := f.root.Store()
	if f.store, f.err = f.root.Open(); f.err != nil {
		if f.Disk = RootFailed; f.store != nil {
			f.Record = f.store.Phase(f.name)
		}
		return
	}
	r.observeRecord(f)
	if f.pv != nil {
		if f.path = f.root.Relative(f.pv.Dir); f.store != previous {
			f.Location = r.Locate(f.pv)
		}
		switch {
		case f.pv.RootID == "":
		case f.pv.RootID == f.store.ID, f.Location == view.Here && !f.Record.Uncommitted():
			f.RootID = SameRootID
		default:
			f.RootID = OtherRootID
		}
	}
	switch {
	case f.Record.Uncommitted():
		// A PV of the volume's own name counts too, which the cache may not have yet.
		dir := f.root.Path + "/" + f.store.PathOf(f.name)
		if r.PVUsing(dir) != nil || f.pv != nil && f.pv.Dir == dir && r.Self().MayHold(f.pv) {
			f.Overlap = PVInRoot
		}
	case f.pv != nil:
		if f.observeDirectory(); f.needsReclaim() {
			r.observeOverlap(f)
		}
		if f.Overlap == NoOverlap && f.store.CoveredByOther(f.name, f.path) && f.RecordState != RecordOtherPath {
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
	switch f.record, f.err = f.store.Record(f.name); {
	case errors.Is(f.err, store.ErrNoRecord): // it was removed by hand
		if f.err = nil; f.Record.Uncommitted() {
			f.RecordState = RecordObsolete
		} else {
			f.Record = store.NoRecord
		}
	case roots.IsAny(f.err, store.ErrDamaged, store.ErrNewerFormat):
		f.RecordState = RecordUnreadable
	case f.err != nil:
		f.Disk = RootFailed
	case f.pv == nil:
		if f.Claim != ClaimAssigned {
			break
		} else if r.isObsolete(f) {
			f.RecordState = RecordObsolete
		}
		// The claim's class may have been made again with another provisioner since the volume was populated.
		if f.refusal = f.checkFits(f.record.Image, f.root); f.refusal != nil {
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

// observeOverlap prefers the first PV in a root to any PV above the roots.
func (r *Reconciler) observeOverlap(f *facts) {
	for _, other := range r.Overlapping(f.pv.Dir) {
		inRoot := r.Roots.Containing(other.Dir) != nil
		isReleasedByMinikube := other.Reclaimable() && other.RootID == ""
		switch {
		case other.UID == f.pv.UID || r.IsReclaimed(other) || r.PV(other.Name) == nil:
		// The order matters: a PV leaves the cache before its history is forgotten.
		case isReleasedByMinikube && inRoot && other.Dir != f.pv.Dir:
		// Such a PV counts only on the same path, where it removes the directory in its turn.
		case inRoot:
			f.Overlap, f.other = PVInRoot, other
			return
		case f.other == nil:
			f.Overlap, f.other = PVAboveRoot, other
		}
	}
}

// observeAdoption is for a PV of a provisioner that has been taken over. That gets a record and the root's ID, and is
// then like any of ours. Until then, and for as long as another PV points at its directory, it is treated as the PVs of
// minikube's provisioner are.
func (r *Reconciler) observeAdoption(f *facts) {
	lacksAdoption := f.pv.TakenOver && f.RootID == NoRootID && f.RecordState == RecordCurrent
	isInUse := f.pv.Claim.UID != "" && !f.needsReclaim()
	if !lacksAdoption || !isInUse || r.PVUsing(f.pv.Dir, f.name) != nil {
		return
	}
	f.RecordState = RecordWanted
	if f.Overlap == OtherRecord && f.Disk == DirectoryPresent {
		if f.outdated = r.OutdatedRecord(f.store, f.pv, f.path); f.outdated != "" {
			f.Overlap = NoOverlap
		}
	}
}

// dir returns where the data of a PV that exists, or that a Lost claim asks for, belongs.
func (f *facts) dir() string {
	if f.pv == nil {
		return f.root.Path + "/" + f.left.Path
	}
	return f.pv.Dir
}

// observeDirectory looks at dir, and in the trash if the volume has no record.
func (f *facts) observeDirectory() {
	if f.pv != nil && f.Record == store.NoRecord && !f.Reclaimed {
		f.left, _ = f.store.TrashOf(f.name, f.path)
	}
	switch trashed, missing := f.left.Item != "" && f.left.Err == nil, f.root.IsMissing(f.dir()); {
	case trashed && missing:
		f.Disk = InTrash
	case trashed:
		f.Disk = InTrashPathTaken
	case missing:
		f.Disk = DirectoryMissing
	}
}
