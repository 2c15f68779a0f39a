package doctor

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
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
func (p *provisioner) requireSizedFlag() {
	if p.addon && !p.seesReports {
		return
	}
	if p.servers = filter(p.servers, func(s Server) bool {
		return p.addon && p.Agents.On(s.Node).Offers != nil
	}); p.servers != nil {
		return
	}
	// On a cluster with several nodes, minikube runs its addon without recording it as enabled.
	p.state, p.suspected = Down,
		problem(idLacksFlag, "No agent creates sized volumes, so claims of the provisioner %s stay Pending.", p.name).
			evidence(
				"No agent runs with --sized-volumes and the addon's permissions. If the CSIDriver exists, the scheduler therefore says that the nodes "+
					lacksStorage+".").
			cure("Run `%s`. On minikube, first run `minikube addons disable storage-provisioner`. If the cluster has several nodes, "+
				"that command does nothing until you have run `minikube addons enable storage-provisioner`, so enable the addon and then disable it.",
				p.ownCommand("install", "--sized-volumes"))
}

// offers returns the reports of the running agents on those nodes that a sized class and all the pods allow. A node
// whose object cannot be seen counts as allowed.
func (d *diagnosis) offers(class *storagev1.StorageClass, pods ...*v1.Pod) (reports []protocol.Report) {
	if !volume.IsSized(class) || d.provisioner(class.Provisioner).state != Serving {
		return nil
	}
	for _, agent := range filter(d.running, isOfAddon) {
		node := d.NodesByName[agent.Node]
		excludes := func(pod *v1.Pod) bool { return !d.mayRunOn(pod, node) }
		if node == nil ||
			(volume.Node{Labels: node.Labels}).IsIn(class.AllowedTopologies) && !slices.ContainsFunc(pods, excludes) {
			reports = append(reports, agent.Report)
		}
	}
	return reports
}

// hasRoom is false for a sized class in which no node would take the claim.
func (d *diagnosis) hasRoom(class *storagev1.StorageClass, claim *v1.PersistentVolumeClaim) bool {
	reports := d.offers(class)
	return !volume.IsSized(class) || reports != nil && protocol.CheckOffers(reports, claim, class) == nil
}

// refusalOf says why none of the agents takes a claim.
func refusalOf(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass, reports ...protocol.Report) findings {
	err := protocol.CheckOffers(reports, claim, class)
	if err == nil {
		return nil
	}
	p := volume.AsProblem(err)
	if p.Code == volume.CodeNoRoom {
		return reported(idNoRoom, p)
	}
	return reported(idNoCapacity, p)
}

// checkOffers reports the nodes that make no volume of a sized class. They are notes while another node does.
func (d *diagnosis) checkOffers(class *storagev1.StorageClass) (found findings) {
	reports := d.offers(class)
	for _, report := range reports {
		if refused := refusalOf(&v1.PersistentVolumeClaim{}, class, report); refused.is(idNoCapacity) {
			found.add(
				refused.evidence("Node %s publishes no capacity for the class %s.", report.Node, class).noteIf(true))
		}
	}
	if found != nil && len(found) == len(reports) {
		found[0].isNote = false
	}
	return found
}

// checkRoom reports a Pending sized claim that none of the nodes which its pods could use will take.
func (c *claimCheck) checkRoom() findings {
	// A claim that has a node may have taken its room already.
	needsRoom := volume.IsSized(c.class) && c.selectedNode == ""
	if !needsRoom || c.checkPopulator() != nil || c.hasMatchingPV() {
		return nil
	}
	var pods []*v1.Pod // those that will choose the node
	waits := volume.WaitsForPod(c.class)
	if waits {
		pods = c.pods
	}
	return refusalOf(c.PersistentVolumeClaim, c.class, c.offers(c.class, pods...)...).
		evidence("%s has the class %s.", c, c.class).quoting(c.failure).noteIf(waits && c.pods == nil)
}

// mayRunOn goes by a pod's nodeName, selectors, tolerations and Bound volumes, and not by what else runs on the node.
func (d *diagnosis) mayRunOn(pod *v1.Pod, node *v1.Node) bool {
	if isScheduled(pod) {
		return pod.Spec.NodeName == node.Name
	}
	nodes := []*v1.Node{node}
	for _, key := range placement.Claims(pod) {
		if c := d.claims[key]; c != nil && c.pv != nil {
			nodes = c.pv.among(nodes)
		}
	}
	return anyAdmits(nodes, pod)
}
