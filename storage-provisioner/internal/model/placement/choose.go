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
	return volume.Node{
		Name: c.Name, Labels: c.Labels, Roots: c.Report.Paths(), DirectoriesOnly: c.Report.Offers == nil,
		Setup: c.Report.Setup,
	}
}

// IsAvailable reports whether the node is Ready and its agent is running.
func (c Candidate) IsAvailable() bool {
	return c.Report.Present() && Readiness(c.Node) == v1.ConditionTrue
}

// LacksRootOf is false for a node whose agent has never reported.
func (c Candidate) LacksRootOf(class *storagev1.StorageClass) bool {
	return len(c.Report.Roots) > 0 && !c.AsVolumeNode().HasRootOf(class)
}

// Check returns why the node cannot make a claim's volume now, or nil.
func (c Candidate) Check(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) error {
	if !c.Report.Present() {
		return NoAgent(c.Name)
	}
	node := c.AsVolumeNode()
	if !node.IsIn(class.AllowedTopologies) {
		return volume.Problemf(volume.CodeNoSuitableNode, "Node %s is not in the allowedTopologies of class %q.",
			c.Name, class.Name).
			WithCure("Run the pod on a node that the class allows, or use another class.")
	}
	request, err := volume.NewRequest(claim, class, node)
	if err != nil {
		return err
	}
	if problem := c.Report.Root(request.Root()).Problem; problem.Code != "" {
		return problem
	}
	return checkOffers(claim, class, c)
}

// checkOffers returns why none of the nodes can take a sized claim, or nil.
func checkOffers(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass, nodes ...Candidate) error {
	var reports []protocol.Report
	for _, c := range nodes {
		reports = append(reports, c.Report)
	}
	return protocol.CheckOffers(reports, claim, class)
}

// AgentProblem is the Problem of work that waits for an agent. Its cure says how to list the agents.
func AgentProblem(cause string, args ...any) volume.Problem {
	return volume.Problemf(volume.CodeAgentUnavailable, cause, args...).WithCure(ListAgentsCure)
}

// NoAgent is the Problem of work that waits for a node whose agent is not running.
func NoAgent(node string) volume.Problem {
	return AgentProblem("Node %s has no running storage-provisioner agent.", node)
}

// Filter returns the items for which keep holds, or nil if there are none.
func Filter[T any](items []T, keep func(T) bool) (kept []T) {
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// Preference ranks nodes by name. A lower number comes first, and a node that is not listed has 0.
type Preference map[string]int64

// Shortlist returns the nodes that a volume may go to, best first. They rank by each preference in turn, and then
// oldest first, so that the order stays the same when nodes are added.
//
// Only the nodes that pods can use most freely are listed, whether or not they have room. Space can be freed, but a pod
// cannot use a volume on a node that excludes the pod.
func Shortlist(nodes []Candidate, preferences ...Preference) []Candidate {
	best := Tainted
	for _, c := range nodes {
		best = min(best, SchedulabilityOf(c.Node))
	}
	nodes = Filter(nodes, func(c Candidate) bool { return SchedulabilityOf(c.Node) == best })
	slices.SortFunc(nodes, func(a, b Candidate) (order int) {
		for _, preference := range preferences {
			order = cmp.Or(order, cmp.Compare(preference[a.Name], preference[b.Name]))
		}
		return cmp.Or(order, a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return nodes
}

// allowedBy returns the nodes that are in a class's allowedTopologies.
func allowedBy(class *storagev1.StorageClass, nodes []Candidate) []Candidate {
	return Filter(nodes, func(c Candidate) bool { return c.AsVolumeNode().IsIn(class.AllowedTopologies) })
}

// Choice is the node for a claim whose class has Immediate binding.
type Choice struct {
	Candidate
	BetterNode string // a node that pods could use more freely, but that is not available
	HomeIsAway bool   // the home node would be preferred if its agent were running
}

// ForClaim chooses the node for a new volume. home is the node whose agent serves such claims by default.
func ForClaim(
	nodes []Candidate, home string, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass,
) (choice Choice, err error) {
	if nodes = allowedBy(class, nodes); nodes == nil && len(class.AllowedTopologies) > 0 {
		return choice, volume.Problemf(volume.CodeNoSuitableNode, "No node is in the allowedTopologies of class %q.",
			class.Name).
			WithCure("Label a node so that it matches, or recreate the StorageClass without allowedTopologies.")
	}
	// If no node has the class's root, the fault is the class's, and Check says so.
	if slices.ContainsFunc(nodes, func(c Candidate) bool { return c.AsVolumeNode().HasRootOf(class) }) {
		nodes = Filter(nodes, func(c Candidate) bool { return !c.LacksRootOf(class) })
	}
	homeFirst := Preference{home: -1}
	eligible := Shortlist(Filter(nodes, Candidate.IsAvailable), homeFirst)
	for _, c := range eligible {
		if refusal := c.Check(claim, class); refusal != nil {
			err = cmp.Or(err, refusal)
			continue
		}
		ideal := Shortlist(nodes, homeFirst)[0]
		if SchedulabilityOf(ideal.Node) < SchedulabilityOf(c.Node) {
			choice.BetterNode = ideal.Name
		}
		choice.Candidate, choice.HomeIsAway = c, ideal.Name == home && !ideal.IsAvailable() && MayBeHome(ideal.Node)
		return choice, nil
	}
	return choice, cmp.Or[error](checkOffers(claim, class, eligible...), err, AgentProblem(
		"No node is available for the volume. "+
			"A node must have the class's root, be allowed by the class, be Ready, and have a running storage-provisioner agent."))
}

// CheckOffered tells why the scheduler will find no node for a sized claim, or returns nil. Room on a tainted
// control-plane node is of no use to most pods, so only the Shortlist counts.
func CheckOffered(nodes []Candidate, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) error {
	return checkOffers(claim, class, Shortlist(Filter(allowedBy(class, nodes), Candidate.IsAvailable))...)
}

// ExplainMissingRoot is for a claim that was sent to a node which lacks its class's root. It reports whether
// another node could take the claim now. If no node has the root, the Problem is the class's.
func ExplainMissingRoot(
	nodes []Candidate, selected Candidate, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass,
) (mayMove bool, problem error) {
	for _, c := range allowedBy(class, nodes) {
		if !c.AsVolumeNode().HasRootOf(class) {
			continue
		}
		err := c.Check(volume.WithSelectedNode(claim, c.Name), class)
		if err == nil {
			return true, volume.Problemf(volume.CodeNoSuitableNode,
				"The claim was scheduled to node %s, which does not have the root of class %q. Node %s has that root.",
				selected.Name, class.Name, c.Name).
				WithCure("The provisioner has asked for the claim to be scheduled to another node. " +
					"If the scheduler keeps choosing the same node, list the nodes that have the root in the class's allowedTopologies.")
		}
		problem = cmp.Or[error](problem, volume.AsProblem(err).WithCure(
			"The claim was scheduled to node %s, which does not have the root of class %q.", selected.Name, class.Name))
	}
	return false, cmp.Or(problem, selected.Check(claim, class))
}
