//go:build linux

package lifecycle

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// side is one of the two sides of a move, which are both on this node in a move between its roots. A volume that is not
// being moved has only the side that is not arriving.
type side struct {
	volume   string
	arriving bool
}

// Reserve keeps the reconciler away from a volume, or from the copy of it that is arriving, while a command changes
// that. It reports false if another command has it. After release, the reconciler finishes or undoes whatever the
// command has left.
func (r *Reconciler) Reserve(name string, arriving bool) (release func(), ok bool) {
	defer r.lock(name)()
	if _, taken := r.reserved.LoadOrStore(side{name, arriving}, true); taken {
		return nil, false
	}
	return sync.OnceFunc(func() {
		r.reserved.Delete(side{name, arriving})
		r.Enqueue(name)
	}), true
}

// Fence keeps new pods from mounting a volume that is reserved. The caller has locked the ownership of the PV's root,
// and has found the volume's data in checked. The disk at that path may have been swapped since.
func (r *Reconciler) Fence(pv *volume.PV, checked *store.Store) (err error) {
	for step := Nothing; step != Fence && err == nil; {
		f := &facts{pass: &pass{name: pv.Name}, pv: pv, root: r.Roots.Containing(pv.Dir)}
		if r.observeRoot(f); f.store != checked {
			return cmp.Or(f.err, store.ErrRootChanged)
		} else if step = DecideFence(f.Observed); step == Refuse {
			return cmp.Or(f.err, store.ErrNoRecord)
		}
		err = r.changeRoot(f, step)
	}
	return err
}

func (r *Reconciler) isReserved(name string, arriving bool) bool {
	_, reserved := r.reserved.Load(side{name, arriving})
	return reserved
}

// CancelTransfers is for an agent that is about to exit, and whose workers have stopped.
// No pod could mount a volume that stays fenced.
func (r *Reconciler) CancelTransfers(ctx context.Context) {
	var cancelling sync.WaitGroup
	for _, opened := range r.Roots.Stores() {
		for _, name := range opened.InTransfer() {
			cancelling.Go(func() {
				defer r.lock(name)()
				for range maxSteps {
					if again, err := r.continueTransfer(ctx, name, true); err != nil && !kube.IsStaleWrite(err) {
						klog.InfoS("Leaving a move unfinished until this agent starts again", "pv", name, "reason", err)
						return
					} else if !again {
						return
					}
				}
			})
		}
	}
	for _, pv := range kube.All[volume.PV](r.Volumes) {
		_ = r.withdrawUnusedMove(ctx, pv) // the next start tries again
	}
	cancelling.Wait()
}

// withdrawUnusedMove tidies up after a move that failed before all data was sent, and so has lifted its own fence.
func (r *Reconciler) withdrawUnusedMove(ctx context.Context, pv *volume.PV) error {
	if pv == nil || pv.Move.ID == "" || pv.Move.To != "" || !pv.Location.Is(r.Self()) {
		return nil
	}
	return r.PatchPV(ctx, pv, kube.Annotation(volume.AnnMove, nil))
}

// transferFacts is a Transfer together with the objects that it was taken from.
type transferFacts struct {
	Transfer
	name      string
	root      *roots.Root
	store     *store.Store
	record    store.Record // of an arriving volume
	pv, saved *v1.PersistentVolume
	plan      store.Replacement
}

// continueTransfer takes a step in one root. The roots of a node agree through the PV alone, as two nodes do, and one
// that fails does not hold up the other.
func (r *Reconciler) continueTransfer(ctx context.Context, name string, stopping bool) (again bool, err error) {
	for _, root := range r.Roots.InTransfer(name) {
		f := &transferFacts{Transfer: Transfer{Stopping: stopping}, name: name, root: root}
		if tried, failure := r.continueSide(ctx, f); failure != nil {
			again, err = tried, failure
		} else if tried {
			return true, nil
		}
	}
	return again, err
}

func (r *Reconciler) continueSide(ctx context.Context, f *transferFacts) (again bool, err error) {
	if f.store, err = f.root.Open(); err != nil {
		return false, err
	} else if r.isReserved(f.name, f.store.IsArriving(f.name)) {
		return false, nil // the release requeues the volume
	} else if err := r.observeTransfer(ctx, f); err != nil {
		return false, err
	}
	step := DecideTransfer(f.Transfer)
	// The new node may never create the PV, and only a copy with no PV is listed and can be restored.
	if deleted := r.History(f.name).DeletedPV; f.PV == Gone && step == Nothing && deleted != nil &&
		!deleted.Reclaimable() {
		r.Forget(deleted)
	}
	err = r.takeTransferStep(ctx, f, step)
	if err != nil && f.Arriving && (f.PV == Accepted || f.PV == Gone && step == Commit) && !kube.IsStaleWrite(err) {
		r.Events.WarnOnce(volume.SummarizePV(cmp.Or(f.pv, f.saved)).Claim, kube.ReasonProvisioningFailed,
			volume.Problemf(volume.CodeRejectedByAPI, "The move to node %s cannot continue: %s.",
				r.ThisNode.Name, strings.TrimSuffix(err.Error(), ".")).
				WithCure("The agent keeps trying. Run `storage-provisioner doctor` to see how to cancel the move."))
	}
	return step != Nothing, err
}

func (r *Reconciler) observeTransfer(ctx context.Context, f *transferFacts) (err error) {
	// A fence is lifted even if its record cannot be read.
	if f.record, err = f.store.Record(f.name); err != nil && !f.store.IsFenced(f.name) {
		return f.root.Explain(err)
	}
	if f.pv, err = r.API.ReadWholePV(ctx, f.name); err != nil {
		return err
	}
	f.Arriving, f.Pending = f.record.Arrival != nil, f.store.Phase(f.name) == store.Pending
	if f.Arriving && f.record.Arrival.PV != nil {
		if err := json.Unmarshal(f.record.Arrival.PV, &f.saved); err != nil {
			return fmt.Errorf("the PV that is saved in the metadata file of %s cannot be read: %w", f.name, err)
		}
	}
	f.Claim = r.stateOfClaimsNaming(f.name)
	f.PV, f.Deleting = f.classifyPV(r.Self()), f.pv != nil && f.pv.DeletionTimestamp != nil
	f.Saved = f.saved != nil && (f.pv == nil || f.Deleting || f.saved.ResourceVersion == f.pv.ResourceVersion)
	if f.Arriving {
		f.NodeGone = r.NodeObject() == nil
	} else if f.PV == Accepted {
		// A root of this node that has accepted the volume, and no longer has it, was unmounted or swapped.
		to := volume.MoveOf(f.pv).To
		f.NodeGone = r.Node(to) == nil || to == r.ThisNode.Name && !r.Roots.IsArriving(f.name)
	}
	return r.observeReplacement(ctx, f)
}

func (f *transferFacts) movedPV(node volume.Node) *v1.PersistentVolume {
	return volume.MovedPV(f.saved, node, f.root.Path, f.store.ID, f.record.Path, volume.Image(f.record.Image))
}

func (f *transferFacts) classifyPV(node volume.Node) TransferPV {
	if f.pv == nil {
		return Gone
	}
	pv := volume.SummarizePV(f.pv)
	_, underThisRoot := volume.Within(f.root.Path, pv.Dir)
	onThisNode := pv.Location.Unknown() || pv.Location.Is(node)
	here, inThisRoot := onThisNode && underThisRoot, pv.RootID == f.store.ID
	hasArrived := f.Arriving && here && inThisRoot && pv.Dir == f.root.Path+"/"+f.record.Path
	// The volume may have moved again since. A PV with this root's ID may only have an earlier name of this node, or an
	// earlier path of this root.
	hasLeft := !f.Arriving && !here && pv.MovedFrom != "" && (pv.MovedFrom == node.Name && !onThisNode || !inThisRoot)
	switch {
	case hasArrived && (pv.Phase == v1.VolumePending || pv.Phase == ""):
		return Binding
	case hasArrived, hasLeft:
		return Moved
	case pv.Move.ID == "", f.Arriving && pv.Move.ID != f.record.Arrival.ID:
		return Unrelated
	case pv.Move.To != "":
		return Accepted
	case f.Arriving || here || inThisRoot:
		return Proposed
	}
	return Unrelated
}

// takeTransferStep names the PV's resource version in each write to it.
func (r *Reconciler) takeTransferStep(ctx context.Context, f *transferFacts, step Step) (err error) {
	pvs, node := r.API.Core.PersistentVolumes(), r.Self()
	switch step {
	case WithdrawMove:
		return r.PatchPV(ctx, f.pv, kube.Annotation(volume.AnnMove, nil))
	case AcceptMove:
		// This finishes putting the copy in place, and shows that an image can be attached here.
		if f.Pending {
			if _, err := f.store.PreparePV(f.name); err != nil {
				return f.root.Explain(err)
			}
		}
		return r.PatchPV(ctx, f.pv,
			kube.Annotation(volume.AnnMove, volume.Move{ID: f.record.Arrival.ID, To: node.Name}.String()))
	case DeletePV:
		if f.Deleting {
			return r.PatchPV(ctx, f.pv, kube.Finalizers(nil))
		}
		return pvs.Delete(ctx, f.name, *metav1.NewRVDeletionPrecondition(f.pv.ResourceVersion))
	case CreatePV:
		_ = f.store.Attach(f.name) // KeepMounted tries again, and warns the claim
		return r.createPV(ctx, f.movedPV(node), f.saved.Spec.ClaimRef)
	case RestorePV:
		return r.createPV(ctx, volume.UnmovedPV(f.saved), f.saved.Spec.ClaimRef)
	case FinishMove:
		if err := r.announceMove(ctx, f); err != nil {
			return err
		}
		fallthrough
	case EndArrival:
		err = f.store.SetArrival(f.name, nil)
	case SavePV:
		f.pv.ManagedFields = nil
		if f.record.Arrival.PV, err = json.Marshal(f.pv); err == nil {
			err = f.store.SetArrival(f.name, f.record.Arrival)
		}
	case Commit:
		// The move cannot be cancelled afterwards, so the API server must be willing to create the PV.
		if f.PV == Gone {
			if _, err := pvs.Create(ctx, f.movedPV(node),
				metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
				return err
			}
		}
		err = f.store.Commit(f.name)
	case Exchange:
		err = r.Exchange(f.name, f.store, f.plan)
	case Unfence:
		defer f.root.Sweeps.Wake()
		err = f.store.Unfence(f.name)
	case Supersede:
		defer f.root.Sweeps.Wake()
		err = f.store.Supersede(f.name, volume.ByMove)
	}
	return f.root.Explain(err)
}

// announceMove also makes the controller manager bind the claim now, and not at its next resync.
func (r *Reconciler) announceMove(ctx context.Context, f *transferFacts) error {
	claim := r.BoundClaim(volume.SummarizePV(f.pv))
	if claim == nil {
		return nil
	}
	// The claim has to change also if its node stays the same.
	for _, selected := range []any{nil, r.ThisNode.Name} {
		if err := kube.Patch(ctx, r.API.Core.PersistentVolumeClaims(claim.Namespace), &volume.Meta{Name: claim.Name},
			kube.Annotation(volume.AnnSelectedNode, selected)); err != nil && kube.Unreachable(err) {
			return err
		}
	}
	r.Events.Inform(claim, kube.ReasonMoved,
		fmt.Sprintf("The volume has been moved from node %s to the %s.", f.record.Arrival.From, f.root))
	return nil
}
