package doctor

import (
	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const idClaimLost = "claim-lost"

// checkLost explains a claim that names a PV which is gone, or which is bound to an earlier claim.
func (d *diagnosis) checkLost(claim *v1.PersistentVolumeClaim) []Finding {
	if found := d.checkRestorable(claim, idClaimLost); found != nil {
		return found
	}
	key, pv := cluster.Key(claim), d.volumes[claim.Spec.VolumeName]
	f := Finding{
		ID: idClaimLost, Cause: "The claim has lost its PV.",
		Evidence: evidencef("%s was bound to PV %s, which has been deleted or is bound to another claim.", key, text.Quote(claim.Spec.VolumeName)),
		Cure: "Do not delete the claim yet. If a node's disk has the data, start that node's agent with the same --root, and run doctor again. `" + d.ownCommand("volumes", "-A") + "` lists the data that the agents have. " +
			"If the data is elsewhere, create a PV that has the old name and points at the data. Delete and recreate the claim only if the data is lost.",
	}
	if pv == nil || pv.Status.Phase != v1.VolumeReleased || pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.Namespace != claim.Namespace {
		return asList(f)
	}
	f.Evidence = evidencef("%s names PV %s, which is Released and still refers to an earlier claim.", key, pv.Name)
	switch {
	case pv.Spec.PersistentVolumeReclaimPolicy == v1.PersistentVolumeReclaimRetain:
		f.Cause, f.Cure = "The claim has lost its binding to its PV. The PV still has the data.", "Bind the PV to this claim."
		f.Commands = []string{d.reservePV(pv, v1.ObjectReference{Kind: volume.ClaimKind, APIVersion: "v1", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID})}
	case d.Setup.ServesPV(pv):
		f = d.restoreCure(claim, f)
	}
	return asList(f)
}

// checkRestorable returns a finding if an agent holds the data of the PV that a claim names.
func (d *diagnosis) checkRestorable(claim *v1.PersistentVolumeClaim, id string) []Finding {
	for _, left := range d.leftovers[claim.Spec.VolumeName] {
		if left.Namespace == claim.Namespace && left.LostClaim != "" {
			return asList(d.restoreCure(claim, Finding{ID: id, Evidence: evidencef("%s names PV %s, which does not exist. Node %s has the volume's data.", cluster.Key(claim), left.Volume, left.Node)}))
		}
	}
	return nil
}

func (d *diagnosis) restoreCure(claim *v1.PersistentVolumeClaim, f Finding) Finding {
	f.Cause, f.Cure = "The claim has lost its PV. The agent keeps the data as long as the claim exists.", "Do not delete the claim. Restore it with this command, which keeps the claim's name and UID."
	f.Commands = []string{d.ownCommand("restore", claim.Name, "-n", claim.Namespace)}
	return f
}

// reservePV returns the command that gives a Released PV to another claim. It fails if the PV has been bound meanwhile.
func (d *diagnosis) reservePV(pv *v1.PersistentVolume, claim v1.ObjectReference) string {
	return d.kubectl("patch", "pv", pv.Name, "--type=json", "-p", toJSON([]kube.Fields{
		{"op": "test", "path": "/spec/claimRef/uid", "value": pv.Spec.ClaimRef.UID},
		{"op": "add", "path": "/spec/claimRef", "value": claim},
	}))
}
