package doctor

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// checkSettings finds what our classes and claims ask for and do not get. Each has the Warning SettingIgnored.
func (d *diagnosis) checkSettings() (found []Finding) {
	for _, class := range d.Classes {
		if d.provisioner(class.Provisioner).ours {
			found = append(found, ignoredSetting(volume.IgnoredInClass(class, true), "the class "+class.Name)...)
		}
	}
	var bound []*v1.PersistentVolumeClaim
	for _, claim := range d.Claims {
		pv, key := d.volumes[claim.Spec.VolumeName], cluster.Key(claim)
		if pv == nil || claim.Status.Phase != v1.ClaimBound || !d.Setup.ServesPV(pv) {
			continue
		}
		bound = append(bound, claim)
		ofClaim := slices.Concat(ignoredSetting(volume.IgnoredInClaim(claim), key), d.checkSharing(claim, pv), d.checkReuse(claim))
		if class := d.Class(pv.Spec.StorageClassName); class != nil && d.provisioner(class.Provisioner).ours {
			ofClaim = append(ofClaim, ignoredSetting(volume.IgnoredInClass(class, pv.Spec.NodeAffinity != nil), "the class "+class.Name)...)
		}
		found = append(found, forClaim(key, ofClaim)...)
	}
	return append(found, d.checkOvercommit(bound)...)
}

func ignoredSetting(err error, object string) []Finding {
	if err == nil {
		return nil
	}
	problem := volume.AsProblem(err)
	return asNote(Finding{ID: "setting-ignored", Cause: problem.Cause, Cure: problem.Cure, Evidence: evidencef("The setting is on %s.", object)})
}

// checkSharing makes an access mode for several nodes a problem only once it holds a pod up.
func (d *diagnosis) checkSharing(claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) []Finding {
	err := volume.SharedOnOneNode(claim.Spec.AccessModes)
	if err == nil || len(d.Nodes) < 2 || d.Setup.IsSharedPV(pv) {
		return nil
	}
	problem, usable := volume.AsProblem(err), placement.NodesMatchingPV(pv, d.Nodes)
	f := Finding{
		ID: "shared-on-one-node", Cause: problem.Cause, Cure: problem.Cure, isNote: true,
		Evidence: evidencef("%s is on one of the cluster's %d nodes.", cluster.Key(claim), len(d.Nodes)),
	}
	if len(usable) != 1 {
		return asList(f)
	}
	node, pods := usable[0], d.activePods(claim)
	f.Evidence = evidencef("%s is on node %s.", cluster.Key(claim), node.Name)
	inUse := slices.ContainsFunc(pods, func(pod *v1.Pod) bool { return pod.Spec.NodeName == node.Name })
	for _, pod := range pods {
		elsewhere := pod.Spec.NodeName != "" && pod.Spec.NodeName != node.Name
		if elsewhere || placement.FailureOf(pod).Kind == placement.Unschedulable && (inUse || !placement.SelectsNode(pod, node)) {
			f.Evidence, f.isNote = append(f.Evidence, fmt.Sprintf("Pod %s cannot run on node %s.", cluster.Key(pod), node.Name)), false
		}
	}
	return asList(f)
}

func (d *diagnosis) checkReuse(claim *v1.PersistentVolumeClaim) []Finding {
	for _, event := range d.events.withReason(claim.UID, kube.ReasonSettingIgnored) {
		if problem := problemOf(event); problem.Code == volume.CodeNothingToReuse {
			return asNote(Finding{
				ID: "nothing-to-reuse", Cause: problem.Cause, Cure: problem.Cure,
				Evidence: evidencef("%s got this Warning %s ago.", cluster.Key(claim), d.Age(cluster.LastSeen(event))),
			})
		}
	}
	return nil
}

// checkOvercommit compares each root's free space with what its volumes have yet to write. A volume that has not been
// measured counts as empty. Sized volumes are left out, since their room is reserved, or is overcommitted on purpose.
func (d *diagnosis) checkOvercommit(bound []*v1.PersistentVolumeClaim) (found []Finding) {
	type root struct {
		node, path string
		free       int64
	}
	var order []root
	claims, unwritten := map[root][]string{}, map[root]int64{}
	for _, claim := range bound {
		pv := d.volumes[claim.Spec.VolumeName]
		agent := d.agents.Of(pv)
		if agent == nil || agent.Away || volume.Provisioner(pv) == volume.SizedProvisioner {
			continue
		}
		disk, inRoot := agent.Inventory.DiskOf(volume.Dir(pv))
		used := agent.Inventory.Volumes[pv.Name]
		if rest := volume.Bytes(*pv.Spec.Capacity.Storage()) - used.Bytes; inRoot && disk.Size > 0 && used.Known() && rest > 0 {
			r := root{agent.Node, disk.Root, disk.Free}
			if claims[r] == nil {
				order = append(order, r)
			}
			claims[r], unwritten[r] = append(claims[r], cluster.Key(claim)), volume.AddBytes(unwritten[r], rest)
		}
	}
	for _, r := range order {
		if unwritten[r] <= r.free {
			continue
		}
		f := asList(Finding{
			ID: "overcommitted", Cause: fmt.Sprintf("The claims request more space than is free in %s on node %s.", r.path, r.node),
			Evidence: evidencef("The %s in that root may write %s more, but only %s is free.", text.Count(len(claims[r]), "volume"), text.Bytes(unwritten[r]), text.Bytes(r.free)),
			Cure:     volume.OvercommitCure + " `" + d.ownCommand("volumes", "-A") + "` shows each claim's request.",
		})
		for _, key := range claims[r] {
			found = append(found, forClaim(key, f)...)
		}
	}
	return found
}
