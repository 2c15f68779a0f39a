package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// This file explains why no node takes a new claim of a sized class.

const (
	idNoRoom     = "no-room"
	idNoCapacity = "no-capacity"

	// lacksStorage is all that the scheduler says of a node whose capacity is too small or is not published.
	lacksStorage = "did not have enough free storage"
)

// requireSizedFlag leaves the sized provisioner only those servers that run with --sized-volumes.
func (d *diagnosis) requireSizedFlag(p *provisioner) {
	if p.state != Serving || p.addon && !d.Sees(cluster.Reports, "") {
		return
	}
	if p.servers = slices.DeleteFunc(p.servers, func(s Server) bool { return !p.addon || d.agents.On(s.Node).Offers == nil }); len(p.servers) > 0 {
		return
	}
	f := Finding{
		ID: "provisioner-lacks-flag", Cause: "No agent creates sized volumes, so claims of the provisioner " + p.name + " stay Pending.",
		Evidence: evidencef("No agent runs with --sized-volumes and the addon's permissions."), advisesInstall: true,
		Cure: "Run `" + d.ownCommand("install", "--sized-volumes") + "`. " + disableMinikubeAddon,
	}
	if slices.ContainsFunc(d.Drivers, func(driver *storagev1.CSIDriver) bool { return driver.Name == p.name }) {
		f.Evidence = append(f.Evidence, fmt.Sprintf("The CSIDriver %s exists, but no agent publishes capacity for it. That is why the scheduler says that the nodes %s.", p.name, lacksStorage))
	}
	p.state, p.suspectedCause = Down, &f
}

// reportsFor returns the offers of the running agents on those nodes that a sized class allows and that are
// eligible. A node whose object cannot be seen counts as both.
func (d *diagnosis) reportsFor(class *storagev1.StorageClass, eligible func(*v1.Node) bool) (reports []protocol.Report) {
	if !volume.IsSized(class) || d.provisioner(class.Provisioner).state != Serving {
		return nil
	}
	for _, agent := range d.agents {
		node := d.nodes[agent.Node]
		if !agent.Away && !agent.Stock && (node == nil || volume.Node{Labels: node.Labels}.IsIn(class.AllowedTopologies) && eligible(node)) {
			reports = append(reports, protocol.Report{Node: agent.Node, Offers: agent.Offers})
		}
	}
	return reports
}

func anyNode(*v1.Node) bool { return true }

// canServe is false for a sized class in which no node would take the claim.
func (d *diagnosis) canServe(class *storagev1.StorageClass, claim *v1.PersistentVolumeClaim) bool {
	reports := d.reportsFor(class, anyNode)
	return !volume.IsSized(class) || reports != nil && protocol.CheckOffers(reports, claim, class) == nil
}

// checkOffers reports the nodes that make no volume of a sized class. They are notes while another node does.
func (d *diagnosis) checkOffers(class *storagev1.StorageClass) (found []Finding) {
	var smallest v1.PersistentVolumeClaim
	for _, report := range d.reportsFor(class, anyNode) {
		if err := protocol.CheckOffers([]protocol.Report{report}, &smallest, class); err != nil && volume.AsProblem(err).Code != volume.CodeNoRoom {
			f := offerFinding(err)
			f.Evidence, f.isNote = evidencef("Node %s publishes no capacity for the class %s.", report.Node, class.Name), true
			found = append(found, f)
		}
	}
	if len(found) > 0 && len(found) == len(d.reportsFor(class, anyNode)) {
		found[0].isNote = false
	}
	return found
}

// checkRoom reports a Pending sized claim that none of the nodes which its pod could use will take.
func (d *diagnosis) checkRoom(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) []Finding {
	// A claim that has a node may have taken its room already.
	if !volume.IsSized(class) || claim.Annotations[volume.AnnSelectedNode] != "" || volume.PopulatorSource(claim) != nil || d.matchingPV(claim) != nil {
		return nil
	}
	pods := d.activePods(claim)
	reports := d.reportsFor(class, func(node *v1.Node) bool {
		return !volume.WaitsForPod(class) || !slices.ContainsFunc(pods, func(pod *v1.Pod) bool { return !d.mayRunOn(pod, node) })
	})
	err := protocol.CheckOffers(reports, claim, class)
	if err == nil {
		return nil
	}
	var offers []string
	for _, report := range reports {
		offers = append(offers, fmt.Sprintf("%s on %s", new(volume.Image{Size: report.Offers[class.Name].Largest}.Capacity()), report.Node))
	}
	f := offerFinding(err)
	f.Evidence, f.isNote = evidencef("For %s, the largest volume that the class %s can create is %s.", cluster.Key(claim), class.Name, text.Some(offers, ", ")), volume.WaitsForPod(class) && len(pods) == 0
	if failure := last(d.events.withReason(claim.UID, kube.ReasonProvisioningFailed)); failure != nil {
		f.Evidence = append(f.Evidence, evidencef("%s got the Warning: %s", cluster.Key(claim), messageOf(failure))...)
	}
	return asList(f)
}

func offerFinding(err error) Finding {
	problem := volume.AsProblem(err)
	f := Finding{ID: idNoCapacity, Cause: problem.Cause, Cure: cmp.Or(problem.Cure, genericCure)}
	if problem.Code == volume.CodeNoRoom {
		f.ID = idNoRoom
	}
	return f
}

// mayRunOn goes by a pod's nodeName, selectors, tolerations and Bound volumes, and not by what else runs on the node.
func (d *diagnosis) mayRunOn(pod *v1.Pod, node *v1.Node) bool {
	if pod.Spec.NodeName != "" {
		return pod.Spec.NodeName == node.Name
	}
	for _, key := range placement.Claims(pod) {
		if claim := d.claims[key]; claim != nil && d.volumes[claim.Spec.VolumeName] != nil && len(placement.NodesMatchingPV(d.volumes[claim.Spec.VolumeName], []*v1.Node{node})) == 0 {
			return false
		}
	}
	return placement.SelectsNode(pod, node) && len(placement.UntoleratedTaints(node, pod)) == 0
}

// lacksUnseenOffers reports whether the scheduler misses capacity for a pod while there are no offers to
// explain that. The state of the provisioner, or its warnings, then say more than the scheduler does.
func (d *diagnosis) lacksUnseenOffers(pod *v1.Pod, class *storagev1.StorageClass) bool {
	return volume.IsSized(class) && strings.Contains(placement.FailureOf(pod).Detail, lacksStorage) && d.reportsFor(class, anyNode) == nil
}
