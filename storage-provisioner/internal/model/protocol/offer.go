package protocol

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Offer is what one node can give to new claims of one sized class.
type Offer struct {
	Room    int64 `json:"room"`            // what can be reserved
	Largest int64 `json:"largest"`         // the largest volume that can be made, which for a sparse class exceeds Room
	Trash   int64 `json:"trash,omitempty"` // what the trash of the class's root holds
	// Problem says why the node takes no request of From bytes or more. From is 0 unless a claim has just failed.
	Problem volume.Problem `json:"problem,omitzero"`
	From    int64          `json:"from,omitempty"`
}

// IsWithdrawn reports whether the node can make no volume of the class, however small.
func (o Offer) IsWithdrawn() bool { return o.Problem.Code != "" && o.From == 0 }

// CapacityName names the CSIStorageCapacity in which a node's offer for a class is shown to the scheduler.
func CapacityName(node, class string) string {
	return HomeName + "-" + ShardOwner(node) + "-" + ShardOwner(class)
}

// CheckOffers returns nil if the node of one of the reports can take a claim, and otherwise the Problem of
// the node that comes closest. It has nothing against a directory volume, nor against a clone or a restore,
// which go to their data whatever is offered there.
func CheckOffers(reports []Report, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) error {
	if !volume.IsSized(class) || volume.HasOrigin(claim) || len(reports) == 0 {
		return nil
	}
	const flagIsOff, unpublished, failing = -3, -2, -1
	largest := func(r Report) int64 {
		switch offer, published := r.Offers[class.Name]; {
		case r.Offers == nil:
			return flagIsOff
		case !published:
			return unpublished
		case offer.Problem.Code != "" && volume.Bytes(*claim.Spec.Resources.Requests.Storage()) >= offer.From:
			return failing
		default:
			return offer.Largest
		}
	}
	best := slices.MaxFunc(reports, func(a, b Report) int { return cmp.Compare(largest(a), largest(b)) })
	switch most, image := largest(best), volume.ImageFor(claim, class); {
	case most == flagIsOff:
		return volume.Problemf(volume.CodeSizedVolumesOff,
			"The class %q creates sized volumes, but the agent on node %s runs without --sized-volumes.",
			class.Name, best.Node).
			WithCure("Run `storage-provisioner install --sized-volumes`, or delete the claim and create it again with another class.")
	case most == unpublished:
		return volume.Problemf(volume.CodeAgentUnavailable,
			"The agent on node %s has not published its capacity for class %q.", best.Node, class.Name).
			WithCure("If the problem continues, read the agent's log, and run `storage-provisioner install --sized-volumes` to restore the agent's permissions.")
	case most == failing:
		return best.Offers[class.Name].Problem
	case most < image.Size:
		return volume.Problemf(volume.CodeNoRoom,
			"The claim asks for %s, but the most free space that any eligible node has for class %q is %s, on node %s.",
			new(image.Capacity()), class.Name, new(volume.Image{Size: most}.Capacity()), best.Node).
			WithCure("%s%s", NoRoomCure, DescribeTrash(best.Offers[class.Name].Trash))
	}
	return nil
}

// NoRoomCure is the cure for a sized volume that fits on no node.
const NoRoomCure = "Free some space or add a node, and the claim binds automatically. Otherwise, create the claim again with a smaller request. " +
	"A part of each disk is kept free, so that the kubelet does not evict pods."

// DescribeTrash returns a sentence to append to a cure for a lack of space, or "" if the trash is empty.
func DescribeTrash(bytes int64) string {
	if bytes == 0 {
		return ""
	}
	return " The trash on that disk holds " + text.Bytes(bytes) + ", which `storage-provisioner discard` can free."
}
