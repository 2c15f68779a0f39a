package doctor

import (
	"cmp"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// checkSizedVolume checks a Bound sized volume. The inventory says whether a problem lasts, and the agent's event gives its cause.
func (d *diagnosis) checkSizedVolume(claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume, used protocol.Usage) (found []Finding) {
	key := cluster.Key(claim)
	warning := func(reason string) volume.Problem {
		if event := last(d.events.withReason(claim.UID, reason)); event != nil {
			return problemOf(event)
		}
		return volume.Problem{}
	}
	if used.Problem == protocol.NotMounted {
		problem := cmp.Or(warning(kube.ReasonCannotMount), volume.Problem{
			Cause: "The volume is not mounted on its node, so its pods cannot start.", Cure: "The agent mounts the volume soon after a reboot. If the volume stays unmounted, read the claim's events for the reason.",
		})
		return asList(Finding{ID: "not-mounted", Cause: problem.Cause, Cure: problem.Cure, Evidence: evidencef("The image file of %s is in %s.", key, volume.Dir(pv))})
	}
	if problem := warning(kube.ReasonReservationLost); problem.Cause != "" && used.Known() && pv.Spec.Capacity.Storage().CmpInt64(used.OnDisk) > 0 {
		found = asList(Finding{
			ID: "reservation-lost", Cause: problem.Cause, Cure: problem.Cure,
			Evidence: evidencef("For %s, only %s of %s is reserved on the disk.", key, text.Bytes(used.OnDisk), pv.Spec.Capacity.Storage()),
		})
	}
	if inside := used.Filesystem(); inside.NearlyFull() {
		found = append(found, Finding{
			ID: "volume-nearly-full", Cause: "The volume is nearly full. Writes will fail when the volume is full.",
			Evidence: evidencef("In %s, %s.", key, inside.Left()), Cure: "Delete some data, or increase the claim's storage request.",
		})
	}
	return found
}
