package leader

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

const agentAdvice = "`kubectl -n kube-system get pods -l app.kubernetes.io/name=storage-provisioner -o wide` shows the agents."

// candidate is a node, with what its agent says.
type candidate struct {
	*v1.Node
	report nodeapi.Report
}

func (c candidate) asVolumeNode() volume.Node {
	return volume.Node{Name: c.Name, Labels: c.Labels, Roots: c.report.Paths()}
}

func (c candidate) serves() bool {
	return c.report.Present() && nodeapi.Readiness(c.Node) == v1.ConditionTrue
}

// obstacle returns why the node cannot make a claim's volume now, with the cure, or "".
func (c candidate) obstacle(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) string {
	if !c.report.Present() {
		return fmt.Sprintf("Node %s has no running storage-provisioner agent. %s", c.Name, agentAdvice)
	}
	if !c.asVolumeNode().IsIn(class.AllowedTopologies) {
		return fmt.Sprintf("Node %s is not in the allowedTopologies of class %q. Run the pod on a node that is, or use another class.", c.Name, class.Name)
	}
	request, err := volume.NewRequest(claim, class, c.asVolumeNode())
	if err != nil {
		return err.Error()
	}
	if fault := c.report.Fault(request.Root()); fault != "" {
		return fmt.Sprintf("No volume can be made: %s.", fault)
	}
	return ""
}

func (c candidate) isCramped(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) bool {
	request, err := volume.NewRequest(claim, class, c.asVolumeNode())
	return err == nil && c.report.Root(request.Root()).NeedsPurge
}

// choice is where a claim that binds at once should go.
type choice struct {
	candidate
	// better names a node that pods could use more freely, but that is not ready or has no agent.
	better string
	// homeAway is set if home would do, but for its agent.
	homeAway bool
	// cramped is set if the node has to purge trash for the claim, which it does only when it is sent one.
	cramped bool
}

// choose prefers home, and then the oldest node, so that the answer outlasts restarts and new nodes.
// It goes to a node of worse standing only if no better one is serving: a full disk can be cured,
// but a volume where no pod may run cannot.
func choose(nodes []candidate, home string, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) (chosen choice, obstacle string) {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(c candidate) bool { return !c.asVolumeNode().IsIn(class.AllowedTopologies) })
	if len(nodes) == 0 && len(class.AllowedTopologies) > 0 {
		return choice{}, fmt.Sprintf("No node is in the allowedTopologies of class %q. Label a node to match, or make the class again without them.", class.Name)
	}
	away := func(c candidate) int {
		if c.Name == home {
			return 0
		}
		return 1
	}
	slices.SortFunc(nodes, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(nodeapi.SchedulabilityOf(a.Node), nodeapi.SchedulabilityOf(b.Node)), away(a)-away(b),
			a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	first := slices.IndexFunc(nodes, candidate.serves)
	if first < 0 {
		return choice{}, "No node that the class allows is Ready and has a running storage-provisioner agent. " + agentAdvice
	}
	standing := nodeapi.SchedulabilityOf(nodes[first].Node)
	if nodeapi.SchedulabilityOf(nodes[0].Node) < standing {
		chosen.better = nodes[0].Name
	}
	chosen.homeAway = first > 0 && nodes[0].Name == home && nodeapi.MayBeHome(nodes[0].Node)
	for _, chosen.cramped = range []bool{false, true} {
		for _, c := range nodes[first:] {
			if c.serves() && nodeapi.SchedulabilityOf(c.Node) == standing && c.obstacle(claim, class) == "" && c.isCramped(claim, class) == chosen.cramped {
				chosen.candidate = c
				return chosen, ""
			}
		}
	}
	return choice{}, nodes[first].obstacle(claim, class)
}
