//go:build linux

package contents

import (
	"cmp"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// This file has the parts of a move that need the command. The reconciler does the rest, from the records alone.

func (t transfer) leave(request protocol.Leave) error {
	v, err := t.reserveLive(request.Volume, request.Claim)
	if err != nil {
		return err
	}
	began := time.Now()
	err = t.proposeAndSend(v, request)
	v.release()
	// The fence goes before the old copy is listed in the trash. A reservation also waits for the end of that step.
	if release, unsettled := t.reserve(request.Volume, true); unsettled == nil {
		release()
	}
	if err != nil {
		return err
	}
	for _, left := range v.Store.Trashed() {
		if left.Superseded.Volume == request.Volume && !left.Deleted.Before(began) {
			t.replyWithTrash(left.Volume)
		}
	}
	return nil
}

func (t transfer) proposeAndSend(v liveVolume, request protocol.Leave) error {
	if v.pv.Shared {
		return volume.Problemf(volume.CodeSourceUnusable,
			"PV %s is in the shared root, so it is not on any one node and cannot be moved.", v.pv.Name)
	}
	// The new node accepts only data that has ended. Until then the fence can be lifted without asking the API server,
	// which matters to an agent that is stopped and loses its rights at the same time.
	if sent, err := t.fenceAndSend(v, request); !sent {
		_ = v.Store.Unfence(v.pv.Name) // the reconciler tries again, and withdraws the move
		return err
	} else if err := t.EndData(); err != nil {
		return err
	}
	return t.Receive(&protocol.Step{})
}

// fenceAndSend fails if the files change, as when a process that the cluster does not know of writes to them.
func (t transfer) fenceAndSend(v liveVolume, request protocol.Leave) (sent bool, err error) {
	if err := t.fence(v); err != nil {
		return false, err
	} else if err := t.propose(v.pv, request.ID); err != nil {
		return false, err
	} else if proceed, err := t.askToProceed(protocol.Reply{}); !proceed {
		return false, err
	} else if err := t.Send(protocol.Reply{Image: volume.Image(v.Record.Image)}); err != nil {
		return false, err
	}
	err = t.retryInUse(func() error {
		return v.Store.ReadFenced(v.pv.Name, func(contents store.Contents) error {
			_, err := t.pack(contents, archive.Description{}, archive.Zstd)
			return err
		})
	})
	if err == nil {
		err = v.Store.MarkAsCopy(v.pv.Name, request.To)
	}
	return err == nil, explain(v.Root, err)
}

func (t transfer) propose(pv *volume.PV, id string) error {
	annotations := kube.Fields{volume.AnnMove: volume.Move{ID: id}.String()}
	// A PV of minikube's provisioner may name no node yet, and the new node would take it for its own.
	if pv.Location.Unknown() {
		annotations[volume.AnnNode] = t.ThisNode.Name
	}
	if err := t.PatchPV(t.ctx, pv, kube.Annotations(annotations)); err != nil {
		return volume.Problemf(volume.CodeRejectedByAPI, "PV %s cannot be annotated for the move: %v.", pv.Name, err).
			WithCure("Try again.")
	}
	return nil
}

func (t transfer) arrive(request protocol.Arrive) error {
	release, err := t.reserve(request.Volume, request.HasData)
	if err != nil {
		return err
	}
	err = t.prepareArrival(request)
	if release(); err != nil {
		return err
	}
	if !t.await(func() bool { return !t.Roots.IsArriving(request.Volume) }) {
		return volume.Problemf(volume.CodeRejectedByAPI,
			"Node %s has the data, but its agent has not been able to update the PV yet.", t.ThisNode.Name).
			WithCure("The agent keeps trying. Read the agent's log for the reason.")
	}
	return nil
}

func (t transfer) prepareArrival(request protocol.Arrive) error {
	old, err := t.API.ReadWholePV(t.ctx, request.Volume)
	switch {
	case err != nil:
		return err
	case old == nil, old.Status.Phase != v1.VolumeBound, old.DeletionTimestamp != nil,
		volume.LocationOf(old).Unknown(), request.HasData && volume.LocationOf(old).Is(t.Self()),
		!request.HasData && volume.MoveOf(old) != volume.Move{ID: request.ID}:
		return volume.Problemf(volume.CodeSourceNotReady, "PV %s has changed since the move began.", request.Volume).
			WithCure("Try again.")
	}
	arrival := store.Arrival{ID: request.ID, From: volume.LocationOf(old).String()}
	if request.HasData {
		return t.takeOverRecord(old, arrival)
	}
	return t.receiveCopy(old, arrival, request)
}

// takeOverRecord is for a volume whose node is gone, and whose record is here.
func (t transfer) takeOverRecord(old *v1.PersistentVolume, arrival store.Arrival) error {
	root := t.Roots.WithRecord(old.Name, store.Committed)
	opened := root.Store()
	if opened == nil {
		return volume.Problemf(volume.CodeDirectoryMissing, "Node %s has no metadata file for volume %s.",
			t.ThisNode.Name, old.Name)
	}
	record, err := opened.Record(old.Name)
	if err != nil {
		return root.Explain(err)
	}
	dir := root.Path + "/" + record.Path
	if record.Claim.Namespace != old.Spec.ClaimRef.Namespace || root.IsMissing(dir) || t.PVUsing(dir, old.Name) != nil {
		return volume.Problemf(volume.CodeSourceUnusable,
			"The directory %q on node %s is missing, belongs to another namespace, or is used by another PV.",
			dir, t.ThisNode.Name)
	} else if err := t.checkNewPV(old, root, opened, record.Path, record.Image); err != nil {
		return err
	} else if err := t.propose(volume.SummarizePV(old), arrival.ID); err != nil {
		return err
	}
	return root.Explain(opened.SetArrival(old.Name, &arrival))
}

func (t transfer) receiveCopy(old *v1.PersistentVolume, arrival store.Arrival, request protocol.Arrive) error {
	pv, img := volume.SummarizePV(old), image.Image(request.Image)
	class := t.OurClass(pv.Class)
	root := t.Roots.At(cmp.Or(request.Root, t.Self().RootFor(class)))
	if root == nil || root.IsShared() {
		return volume.Problemf(volume.CodeNoSuitableNode, "Node %s does not have the root that the volume is to go to.",
			t.ThisNode.Name).WithCure("Choose another node, or a root with --to-root.")
	}
	opened, err := root.Open()
	if err != nil {
		return err
	}
	var original *roots.Root
	if pv.Location.Is(t.Self()) {
		original, arrival.From = t.Roots.Containing(pv.Dir), t.ThisNode.Name
	}
	// Only the root's ID in the new PV tells the old root that the volume has left.
	if from := original.Store(); from != nil && from.ID == opened.ID {
		return volume.Problemf(volume.CodeSourceUnusable,
			"The %s is the volume's own root, or a copy of that root. Choose another root, or empty the copy.", root)
	}
	paths := volume.MovedPaths(old, class)
	err = t.checkNewPV(old, root, opened, paths[0], img)
	for _, other := range t.Roots.All {
		if err == nil && other != original {
			err = t.supersedeStaleCopy(other, pv.Name)
		}
	}
	if err != nil {
		return err
	}
	staged, _, err := t.stageArchive(opened, img, img.Size > 0, image.Access{Mode: 0o700, UID: -1, GID: -1},
		request.Size, archive.Options{})
	if err != nil {
		return explain(root, err)
	}
	defer staged.Close()
	paths = t.FreePaths(opened, paths)
	if err := opened.Arrive(pv.Name, t.CurrentClaim(pv, store.Claim{}), paths, staged, arrival); err != nil {
		return explain(root, err)
	} else if _, err := opened.PreparePV(pv.Name); err != nil {
		return errors.Join(root.Explain(err), opened.Supersede(pv.Name, volume.ByMove))
	}
	return nil
}

// supersedeStaleCopy is for what an earlier move, or a copy of a root, has left in a root that the volume is not in.
func (t transfer) supersedeStaleCopy(root *roots.Root, name string) error {
	opened := root.Store()
	if opened == nil || opened.Phase(name) == store.NoRecord {
		return nil
	}
	defer root.LockOwnership()()
	if user := t.PVUsing(root.Path + "/" + opened.PathOf(name)); user != nil && user.Name != name {
		return volume.Problemf(volume.CodeDataInUse,
			"The %s has an earlier copy of the volume, and PV %s uses that copy.", root, user.Name).
			WithCure("Delete that PV, or choose another node.")
	}
	return root.Explain(opened.Supersede(name, volume.ByMove))
}

// checkNewPV finds out now whether the volume can be used here, because after the old PV is deleted it would be too
// late.
func (t transfer) checkNewPV(
	old *v1.PersistentVolume, root *roots.Root, opened *store.Store, path string, img image.Image,
) error {
	if img.Size > 0 && t.ThisNode.DirectoriesOnly {
		return sizedVolumesOff(root)
	}
	pv := volume.MovedPV(old, t.Self(), root.Path, opened.ID, path, volume.Image(img))
	pvs, dryRun := t.API.Core.PersistentVolumes(), []string{metav1.DryRunAll}
	// Admission comes before the check for an existing object.
	_, err := pvs.Create(t.ctx, pv, metav1.CreateOptions{DryRun: dryRun})
	if err == nil || apierrors.IsAlreadyExists(err) {
		err = pvs.Delete(t.ctx, pv.Name, metav1.DeleteOptions{DryRun: dryRun})
	}
	if err != nil {
		return volume.Problemf(volume.CodeRejectedByAPI,
			"A move deletes the PV and creates it again for node %s, but the API server rejected a dry run of those steps: %v.",
			t.ThisNode.Name, err).WithCure("Check the cluster's admission policies and webhooks.")
	}
	return nil
}
