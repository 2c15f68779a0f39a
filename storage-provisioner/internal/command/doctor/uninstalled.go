package doctor

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// addonIsAbsent reports whether the addon has no DaemonSet, no pod and no leader. An agent that runs outside a pod
// shows only by its Lease.
func (d *diagnosis) addonIsAbsent() bool {
	return d.Sees(cluster.DaemonSets, "") && len(d.DaemonSets) == 0 &&
		d.Sees(cluster.Leases, protocol.LockNamespace) && !d.Held(d.AddonLock()) &&
		!slices.ContainsFunc(d.Pods, func(pod *v1.Pod) bool { return d.Namespaces.IsAgentPod(pod) && pod.DeletionTimestamp == nil })
}

// checkLeftFinalizers reports the PVs that still have our finalizer after Helm or kubectl has deleted the addon.
func (d *diagnosis) checkLeftFinalizers() (found []Finding) {
	if !d.addonIsAbsent() {
		return nil
	}
	f := Finding{
		ID: "finalizers-left", Cause: "The addon has been removed, but PVs still have its finalizer " + volume.Finalizer + ". Such a PV stays Terminating when it is deleted.",
		Evidence: evidencef("The addon has no DaemonSet, no pod and no leader, so nothing removes the finalizer."),
		Cure: "To finish uninstalling, run `" + d.ownCommand("uninstall") + "`. That command removes the finalizers, and deletes no claim, PV or data. " +
			"Or install the addon again, and the agents take over the existing volumes.",
	}
	for _, pv := range d.Volumes {
		if !volume.HasFinalizer(pv) {
			continue
		}
		// The finding is about the whole cluster. The copy for the claim makes it appear when only that claim is checked.
		f.Volumes = []string{pv.Name}
		found = append(found, f)
		if ref := pv.Spec.ClaimRef; ref != nil && pv.Status.Phase == v1.VolumeBound {
			found = append(found, forClaim(ref.Namespace+"/"+ref.Name, asList(f))...)
		}
	}
	return found
}
