package clusterstate

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// UnknownNode stands for the node of an agent that cannot learn its name.
const UnknownNode = "unknown"

// Agent is what one of our agents has last said.
type Agent struct {
	Node  string
	Stock bool // it has only minikube's rights
	Away  bool // it is known to have stopped, so its figures may be old

	Inventory    nodeapi.Inventory
	InventoryErr error // why there is no inventory
}

// Agents are those that have reported, whether or not they still run.
type Agents []Agent

// Agents reads the reports, and the lock that stands in for one under minikube's rights.
func (s *State) Agents() (agents Agents) {
	nodes, allGone := ByKey(s.Nodes), s.Lapsed(s.AddonLock())
	for _, object := range s.Reports {
		report := nodeapi.ReadReport(object)
		if report.Node == "" {
			continue
		}
		node := nodes[report.Node]
		agent := Agent{Node: report.Node, Away: allGone || !report.Present() || node != nil && nodeapi.Readiness(node) == v1.ConditionUnknown}
		agent.Inventory, agent.InventoryErr = nodeapi.DecodeInventory(report.Inventory)
		agents = append(agents, agent)
	}
	lock := s.StockLock()
	if node, solo := nodeapi.StockHolder(lock.Holder); solo || lock.Holder == "" && lock.inventory != "" {
		agent := Agent{Stock: true, Away: !s.Held(lock)}
		agent.Inventory, agent.InventoryErr = nodeapi.DecodeInventory(lock.inventory)
		agent.Node = cmp.Or(agent.Inventory.Node, node, UnknownNode)
		agents = append(agents, agent)
	}
	return agents
}

// Of returns the agent that has measured a PV, or else the one on its node, or nil.
func (all Agents) Of(pv *v1.PersistentVolume) (found *Agent) {
	location := volume.LocationOf(pv)
	for i, agent := range all {
		if _, measured := agent.Inventory.Volumes[pv.Name]; measured {
			return &all[i]
		}
		if location.String() == agent.Node || location.Unknown() && len(all) == 1 {
			found = &all[i]
		}
	}
	return found
}

// On prefers the agent that is running: one under other rights may have left its word behind.
// If there is none, its Node is empty.
func (all Agents) On(node string) (found Agent) {
	for _, agent := range all {
		if agent.Node == node && (found.Node == "" || found.Away) {
			found = agent
		}
	}
	return found
}

// Inventories returns one for each node. It may be a moment behind, so what pvs show to be in use is left out.
func (all Agents) Inventories(pvs []*v1.PersistentVolume) map[string]nodeapi.Inventory {
	inUse := map[string]bool{}
	for _, pv := range pvs {
		inUse[pv.Name], inUse[pv.Annotations[volume.AnnRestoredFrom]] = true, true
	}
	byNode := map[string]nodeapi.Inventory{}
	for _, agent := range all {
		i := all.On(agent.Node).Inventory
		i.Leftovers = slices.DeleteFunc(slices.Clone(i.Leftovers), func(left nodeapi.Leftover) bool { return inUse[left.Volume] })
		byNode[agent.Node] = i
	}
	return byNode
}
