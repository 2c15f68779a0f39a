package placement

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// ListAgentsCure is the cure of a Problem about an agent that is missing.
const ListAgentsCure = "To see the agents, run `kubectl get pods -A -l app.kubernetes.io/name=storage-provisioner -o wide`."

// Candidate is a node, with its agent's report.
type Candidate struct {
	*v1.Node
	Report protocol.Report
}

// AsVolumeNode describes the node as its agent does.
func (c Candidate) AsVolumeNode() volume.Node {
	return volume.Node{Name: c.Name, Labels: c.Labels, Roots: c.Report.Paths(), DirectoriesOnly: c.Report.Offers == nil, Setup: c.Report.Setup}
}

// IsAvailable reports whether the node is Ready and its agent is running.
func (c Candidate) IsAvailable() bool {
	return c.Report.Present() && Readiness(c.Node) == v1.ConditionTrue
}

func (c Candidate) hasRootOf(class *storagev1.StorageClass) bool {
	return len(c.Report.Roots) > 0 && c.AsVolumeNode().HasRootOf(class)
}

// LacksRootOf is false for a node whose agent has never reported.
func (c Candidate) LacksRootOf(class *storagev1.StorageClass) bool {
	return len(c.Report.Roots) > 0 && !c.hasRootOf(class)
}

// Check returns why the node cannot make a claim's volume now, or nil.
func (c Candidate) Check(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) error {
	if !c.Report.Present() {
		return NoAgent(c.Name)
	}
	if !c.AsVolumeNode().IsIn(class.AllowedTopologies) {
		return volume.Problemf(volume.CodeNoSuitableNode, "Node %s is not in the allowedTopologies of class %q.", c.Name, class.Name).
			WithCure("Run the pod on a node that the class allows, or use another class.")
	}
	request, err := volume.NewRequest(claim, class, c.AsVolumeNode())
	if err != nil {
		return err
	}
	if problem := c.Report.Root(request.Root()).Problem; problem.Code != "" {
		return problem
	}
	return CheckOffers([]Candidate{c}, claim, class)
}

// CheckOffers returns why none of the nodes can take a sized claim, or nil.
func CheckOffers(nodes []Candidate, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) error {
	var reports []protocol.Report
	for _, c := range nodes {
		reports = append(reports, c.Report)
	}
	return protocol.CheckOffers(reports, claim, class)
}

// NoAgent is the Problem of work that waits for a node whose agent is not running.
func NoAgent(node string) volume.Problem {
	return volume.Problemf(volume.CodeAgentUnavailable, "Node %s has no running storage-provisioner agent.", node).WithCure(ListAgentsCure)
}

// Filter returns the nodes for which keep holds.
func Filter(nodes []Candidate, keep func(Candidate) bool) []Candidate {
	return slices.DeleteFunc(slices.Clone(nodes), func(c Candidate) bool { return !keep(c) })
}

// ChooseNode returns the best node that passes both checks, or else what the checks said. Nodes rank by how freely pods
// can use them, then by prefer, and then oldest first, so that the order stays the same when nodes are added.
//
// A tainted or cordoned node is chosen only if no better node passes checkUsable, even if the better node fails
// checkRoom. Space can be freed, but a pod cannot use a volume on a node that excludes the pod.
func ChooseNode(nodes []Candidate, prefer func(a, b Candidate) int, checkUsable, checkRoom func(Candidate) error) (chosen Candidate, refusals []error) {
	worst := Tainted
	for _, c := range rank(nodes, prefer) {
		if SchedulabilityOf(c.Node) > worst {
			break
		}
		err := checkUsable(c)
		if err == nil {
			worst, err = SchedulabilityOf(c.Node), checkRoom(c)
		}
		if err == nil {
			return c, nil
		}
		refusals = append(refusals, err)
	}
	return Candidate{}, refusals
}

func rank(nodes []Candidate, prefer func(a, b Candidate) int) []Candidate {
	return slices.SortedFunc(slices.Values(nodes), func(a, b Candidate) int {
		return cmp.Or(
			cmp.Compare(SchedulabilityOf(a.Node), SchedulabilityOf(b.Node)),
			prefer(a, b),
			a.CreationTimestamp.Compare(b.CreationTimestamp.Time),
			cmp.Compare(a.Name, b.Name),
		)
	})
}

// Choice is the node for a claim whose class has Immediate binding.
type Choice struct {
	Candidate
	BetterNode string // a node that pods could use more freely, but that is not available
	HomeIsAway bool   // the home node would be preferred if its agent were running
}

// ForClaim is ChooseNode for a new volume. home is the node whose agent serves such claims by default.
func ForClaim(nodes []Candidate, home string, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) (Choice, error) {
	allowed := Filter(nodes, func(c Candidate) bool { return c.AsVolumeNode().IsIn(class.AllowedTopologies) })
	if len(allowed) == 0 && len(class.AllowedTopologies) > 0 {
		return Choice{}, volume.Problemf(volume.CodeNoSuitableNode, "No node is in the allowedTopologies of class %q.", class.Name).
			WithCure("Label a node so that it matches, or recreate the StorageClass without allowedTopologies.")
	}
	// If no node has the class's root, the fault is the class's, and Check says so.
	if slices.ContainsFunc(allowed, func(c Candidate) bool { return c.hasRootOf(class) }) {
		allowed = Filter(allowed, func(c Candidate) bool { return !c.LacksRootOf(class) })
	}
	first := map[string]int{home: -1}
	homeFirst := func(a, b Candidate) int { return cmp.Compare(first[a.Name], first[b.Name]) }
	var eligible []Candidate
	chosen, refusals := ChooseNode(Filter(allowed, Candidate.IsAvailable), homeFirst, func(c Candidate) error {
		eligible = append(eligible, c)
		return nil
	}, func(c Candidate) error { return c.Check(claim, class) })
	if eligible == nil {
		return Choice{}, volume.Problemf(volume.CodeAgentUnavailable, "No node is available for the volume. "+
			"A node must have the class's root, be allowed by the class, be Ready, and have a running storage-provisioner agent.").
			WithCure(ListAgentsCure)
	} else if chosen.Node == nil {
		return Choice{}, cmp.Or(CheckOffers(eligible, claim, class), refusals[0])
	}
	ideal := rank(allowed, homeFirst)[0]
	choice := Choice{Candidate: chosen, HomeIsAway: ideal.Name == home && !ideal.IsAvailable() && MayBeHome(ideal.Node)}
	if SchedulabilityOf(ideal.Node) < SchedulabilityOf(chosen.Node) {
		choice.BetterNode = ideal.Name
	}
	return choice, nil
}

// CheckOffered tells why the scheduler will find no node for a sized claim, or returns nil. Room on a tainted
// control-plane node is of no use to most pods, so only the nodes that pods can use most freely count.
func CheckOffered(nodes []Candidate, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) error {
	usable := Filter(nodes, func(c Candidate) bool { return c.IsAvailable() && c.AsVolumeNode().IsIn(class.AllowedTopologies) })
	best := Tainted
	for _, c := range usable {
		best = min(best, SchedulabilityOf(c.Node))
	}
	return CheckOffers(Filter(usable, func(c Candidate) bool { return SchedulabilityOf(c.Node) == best }), claim, class)
}

// ExplainMissingRoot is for a claim that was sent to a node which lacks its class's root. It reports whether
// another node could take the claim now. If no node has the root, the Problem is the class's.
func ExplainMissingRoot(nodes []Candidate, selected Candidate, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) (mayMove bool, problem error) {
	for _, c := range nodes {
		if !c.hasRootOf(class) || !c.AsVolumeNode().IsIn(class.AllowedTopologies) {
			continue
		}
		err := c.Check(volume.WithSelectedNode(claim, c.Name), class)
		if err == nil {
			return true, volume.Problemf(volume.CodeNoSuitableNode, "The claim was scheduled to node %s, which does not have the root of class %q. Node %s has that root.", selected.Name, class.Name, c.Name).
				WithCure("The provisioner has asked for the claim to be scheduled to another node. " +
					"If the scheduler keeps choosing the same node, list the nodes that have the root in the class's allowedTopologies.")
		}
		problem = cmp.Or[error](problem, volume.AsProblem(err).WithCure("The claim was scheduled to node %s, which does not have the root of class %q.", selected.Name, class.Name))
	}
	return false, cmp.Or(problem, selected.Check(claim, class))
}
