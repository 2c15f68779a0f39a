package doctor

import (
	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

const idClaimLost = "claim-lost"

// checkLost explains a claim that names a PV which is gone, or which is bound to an earlier claim.
func (d *diagnosis) checkLost(claim *v1.PersistentVolumeClaim) []Finding {
	if found := d.checkRestorable(claim, idClaimLost); found != nil {
		return found
	}
	key, pv := clusterstate.Key(claim), d.volumes[claim.Spec.VolumeName]
	f := Finding{
		ID: idClaimLost, Cause: "The claim has lost its PV.",
		Evidence: evidencef("%s was bound to PV %s, which is gone or is now another claim's.", key, text.Quote(claim.Spec.VolumeName)),
		Cure: "Do not delete the claim yet. If a node's disk has the data, start its agent with the same --root, and run this again; `" + d.ownCommand("volumes", "-A") + "` lists what the agents have. " +
			"If the data is elsewhere, make a PV of that name that points at it. Only if the data is lost, delete the claim and make it again.",
	}
	if pv == nil || pv.Status.Phase != v1.VolumeReleased || pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.Namespace != claim.Namespace {
		return asList(f)
	}
	f.Evidence = evidencef("%s names PV %s, which is Released and still refers to an earlier claim.", key, pv.Name)
	switch {
	case pv.Spec.PersistentVolumeReclaimPolicy == v1.PersistentVolumeReclaimRetain:
		f.Cause, f.Cure = "The claim has lost its PV, which still has the data.", "Bind the PV to this claim."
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
			return asList(d.restoreCure(claim, Finding{ID: id, Evidence: evidencef("%s names PV %s, which is gone. Node %s has its data.", clusterstate.Key(claim), left.Volume, left.Node)}))
		}
	}
	return nil
}

func (d *diagnosis) restoreCure(claim *v1.PersistentVolumeClaim, f Finding) Finding {
	f.Cause, f.Cure = "The claim has lost its PV. Its data is held for as long as the claim exists.", "Restore the claim, and do not delete it. It keeps its name and UID."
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
