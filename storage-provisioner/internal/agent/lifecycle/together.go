//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// The scheduler compares each of a pod's claims with a node's free space by itself, and the first volume ties the pod
// to its node. So none of a pod's new volumes is created until room is set aside for all of them.

// promiseRoom sets room aside for the volume of f's claim, and for the other new volumes of one pod that needs the
// claim. If no such pod fits, it returns false with what to tell the claim, or with nil.
func (r *Reconciler) promiseRoom(ctx context.Context, f *facts) (bool, error) {
	if r.Capacity == nil || f.Record != store.NoRecord {
		return true, nil
	}
	pods := kube.PodsNeeding(r.Capacity.Pods, f.claim.Key())
	if len(pods) == 0 || !volume.WaitsForPod(f.class) {
		pods = []*v1.Pod{{}}
	}
	var largest *volume.Claim
	var err error
	for _, pod := range pods {
		if largest, err = r.promiseRoomTo(f, pod); err == nil {
			return true, nil
		}
	}
	// A pod that has a node cannot try another. Its claims would come straight back, and keep the node's offer low.
	if _, isExplained := errors.AsType[volume.Problem](err); isExplained &&
		slices.ContainsFunc(pods, func(pod *v1.Pod) bool { return pod.Spec.NodeName != "" }) {
		return false, err
	}
	return false, r.refuseSized(ctx, f, largest, err)
}

// promiseRoomTo also returns the claim that needs the most. Its error is a Problem, unless only f's claim needs room.
func (r *Reconciler) promiseRoomTo(f *facts, pod *v1.Pod) (largest *volume.Claim, err error) {
	byRoot, largest := map[*roots.Root]map[string]image.Image{}, f.claim
	var most, total int64
	for key := range sets.New(placement.Claims(pod)...).Insert(f.claim.Key()) {
		claim := r.Claim(key)
		if claim == nil || claim.Waiting == nil || volume.HasOrigin(claim.Waiting) || r.PV(claim.PVName()) != nil {
			continue
		}
		class := r.OurClass(claim.Class)
		if class == nil || !volume.IsSized(class) || !volume.WaitsForPod(class) && claim.UID != f.claim.UID {
			continue
		}
		request, refusal := volume.NewRequest(claim.Waiting, class, r.Self())
		if refusal != nil {
			continue
		}
		root, img := r.Roots.At(request.Root()), image.Image(request.Image())
		if byRoot[root] == nil {
			byRoot[root] = map[string]image.Image{}
		}
		if byRoot[root][claim.PVName()], total = img, volume.AddBytes(total, img.Reserved()); img.Reserved() > most {
			largest, most = claim, img.Reserved()
		}
	}
	for root, images := range byRoot {
		opened, err := root.Open()
		if err == nil {
			err = opened.PromiseRoom(images)
		}
		switch _, lacksRoom := errors.AsType[store.NoRoomError](err); {
		case err == nil:
		case !lacksRoom:
			return largest, root.Explain(err)
		case total <= image.Image(f.request.Image()).Reserved():
			return largest, err
		default:
			return largest, volume.Problemf(volume.CodeNoRoom,
				"The new sized volumes of one pod request %s together, which does not fit in the %s.",
				text.Bytes(total), root).
				WithCure("%s%s", protocol.NoRoomCure, protocol.DescribeTrash(root.Trashed.Load()))
		}
	}
	return largest, nil
}
