package leader

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const listAgentsCure = "To see the agents, run `kubectl get pods -A -l app.kubernetes.io/name=storage-provisioner -o wide`."

// candidate is a node, with its agent's report.
type candidate struct {
	*v1.Node
	report protocol.Report
}

func (c candidate) asVolumeNode() volume.Node {
	return volume.Node{Name: c.Name, Labels: c.Labels, Roots: c.report.Paths(), DirectoriesOnly: c.report.Offers == nil, Setup: c.report.Setup}
}

// available reports whether the node is Ready and its agent is running.
func (c candidate) available() bool {
	return c.report.Present() && protocol.Readiness(c.Node) == v1.ConditionTrue
}

func (c candidate) schedulability() protocol.Schedulability { return protocol.SchedulabilityOf(c.Node) }

// hasRootOf and lacksRootOf are both false for a node whose agent has never reported.
func (c candidate) hasRootOf(class *storagev1.StorageClass) bool {
	return len(c.report.Roots) > 0 && c.asVolumeNode().HasRootOf(class)
}

func (c candidate) lacksRootOf(class *storagev1.StorageClass) bool {
	return len(c.report.Roots) > 0 && !c.hasRootOf(class)
}

// check returns why the node cannot make a claim's volume now, or nil.
func (c candidate) check(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) error {
	if !c.report.Present() {
		return noAgent(c.Name)
	}
	if !c.asVolumeNode().IsIn(class.AllowedTopologies) {
		return volume.Problemf(volume.CodeNoSuitableNode, "Node %s is not in the allowedTopologies of class %q.", c.Name, class.Name).
			WithCure("Run the pod on a node that the class allows, or use another class.")
	}
	request, err := volume.NewRequest(claim, class, c.asVolumeNode())
	if err != nil {
		return err
	}
	switch root := c.report.Root(request.Root()); {
	case root.Problem.Code != "":
		return root.Problem
	case root.Fault != "": // from an agent of the first release
		return volume.Problemf(volume.CodeRootFailed, "No volume can be created: %s.", root.Fault)
	}
	return checkOffers([]candidate{c}, claim, class)
}

// checkOffers returns why none of the nodes can take a sized claim, or nil.
func checkOffers(nodes []candidate, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) error {
	var reports []protocol.Report
	for _, c := range nodes {
		reports = append(reports, c.report)
	}
	return protocol.CheckOffers(reports, claim, class)
}

func noAgent(node string) volume.Problem {
	return volume.Problemf(volume.CodeAgentUnavailable, "Node %s has no running storage-provisioner agent.", node).WithCure(listAgentsCure)
}

// explainMissingRoot is for a claim that was sent to a node which lacks its class's root. It reports whether
// another node could take the claim now. The Problem is empty if no node has the root, which that node's agent reports.
func explainMissingRoot(nodes []candidate, selected string, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) (problem volume.Problem, mayMove bool) {
	for _, c := range nodes {
		if !c.hasRootOf(class) || !c.asVolumeNode().IsIn(class.AllowedTopologies) {
			continue
		}
		err := c.check(volume.WithSelectedNode(claim, c.Name), class)
		if err == nil {
			return volume.Problemf(volume.CodeNoSuitableNode, "The claim was scheduled to node %s, which does not have the root of class %q. Node %s has that root.", selected, class.Name, c.Name).
				WithCure("The provisioner has asked for the claim to be scheduled to another node. " +
					"If the scheduler keeps choosing the same node, list the nodes that have the root in the class's allowedTopologies."), true
		}
		problem = cmp.Or(problem, volume.AsProblem(err).WithCure("The claim was scheduled to node %s, which does not have the root of class %q.", selected, class.Name))
	}
	return problem, false
}

// choice is the node for a claim whose class has Immediate binding.
type choice struct {
	candidate
	betterNode      string // a node that pods could use more freely, but that is not available
	homeUnavailable bool   // the home node would be preferred if its agent were running
}

// choose filters the nodes and takes the best that remains. home is the node whose agent serves such
// claims by default. A tainted or cordoned node is chosen only if no better node is available, even
// one whose disk is full: space can be freed, but a volume cannot leave a node that its pod may not use.
func choose(nodes []candidate, home string, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) (choice, error) {
	allowed := filter(nodes, func(c candidate) bool { return c.asVolumeNode().IsIn(class.AllowedTopologies) })
	if len(allowed) == 0 && len(class.AllowedTopologies) > 0 {
		return choice{}, volume.Problemf(volume.CodeNoSuitableNode, "No node is in the allowedTopologies of class %q.", class.Name).
			WithCure("Label a node so that it matches, or recreate the StorageClass without allowedTopologies.")
	}
	// If no node has the class's root, the fault is the class's, and check says so below.
	if slices.ContainsFunc(allowed, func(c candidate) bool { return c.hasRootOf(class) }) {
		allowed = filter(allowed, func(c candidate) bool { return !c.lacksRootOf(class) })
	}
	slices.SortFunc(allowed, byPreference(home))
	available := filter(allowed, candidate.available)
	if len(available) == 0 {
		return choice{}, volume.Problemf(volume.CodeAgentUnavailable, "No node is available for the volume. "+
			"A node must have the class's root, be allowed by the class, be Ready, and have a running storage-provisioner agent.").
			WithCure(listAgentsCure)
	}
	eligible := mostSchedulable(available)
	feasible := filter(eligible, func(c candidate) bool { return c.check(claim, class) == nil })
	if len(feasible) == 0 {
		return choice{}, cmp.Or(checkOffers(eligible, claim, class), eligible[0].check(claim, class))
	}
	ideal := allowed[0]
	chosen := choice{candidate: feasible[0], homeUnavailable: ideal.Name == home && !ideal.available() && protocol.MayBeHome(ideal.Node)}
	if ideal.schedulability() < chosen.schedulability() {
		chosen.betterNode = ideal.Name
	}
	return chosen, nil
}

// byPreference orders nodes by how freely pods can use them, then home first, and then oldest first,
// so that the order stays the same across restarts and when nodes are added.
func byPreference(home string) func(a, b candidate) int {
	homeFirst := map[string]int{home: -1}
	return func(a, b candidate) int {
		return cmp.Or(
			cmp.Compare(a.schedulability(), b.schedulability()),
			cmp.Compare(homeFirst[a.Name], homeFirst[b.Name]),
			a.CreationTimestamp.Compare(b.CreationTimestamp.Time),
			cmp.Compare(a.Name, b.Name),
		)
	}
}

// mostSchedulable keeps the nodes that pods can use most freely. They must be sorted byPreference.
func mostSchedulable(nodes []candidate) []candidate {
	return filter(nodes, func(c candidate) bool { return c.schedulability() == nodes[0].schedulability() })
}

func filter(nodes []candidate, keep func(candidate) bool) []candidate {
	return slices.DeleteFunc(slices.Clone(nodes), func(c candidate) bool { return !keep(c) })
}
