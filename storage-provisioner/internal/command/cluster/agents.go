package cluster

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// UnknownNode stands for the node of an agent that cannot learn its name.
const UnknownNode = "unknown"

// Agent is what one of our agents last published.
type Agent struct {
	Node  string
	Stock bool // the agent has only minikube's rights
	Away  bool // the agent is known to have stopped, so its figures may be old

	Namespaces protocol.Namespaces
	Version    string // as in protocol.Report; an agent with minikube's rights has none

	Inventory    protocol.Inventory
	InventoryErr error // why there is no inventory

	Offers map[string]protocol.Offer // as in protocol.Report
	Setup  volume.Setup
}

// Agents are those that have reported, whether or not they still run.
type Agents []Agent

// Agents reads the reports, and the Endpoints lock, which carries the inventory under minikube's rights.
func (s *State) Agents() (agents Agents) {
	nodes, allStopped := ByKey(s.Nodes), s.addonHasStopped()
	configMaps := ByKey(s.Reports)
	shardNamed := func(name string) *v1.ConfigMap { return configMaps[s.Namespaces.ReportKey(name)] }
	for _, object := range s.Reports {
		report := protocol.ReadReport(object)
		if report.Node == "" {
			continue // a shard, or the ConfigMap that names the home node
		}
		agent := Agent{Node: report.Node, Namespaces: s.Namespaces, Version: report.Version, Offers: report.Offers, Setup: report.Setup, Away: allStopped || !report.Present() || isSilent(nodes[report.Node])}
		agent.Inventory, agent.InventoryErr = protocol.ReadInventory(report, shardNamed)
		if agent.Node != s.SharedManager() && s.Sees(Leases, protocol.LockNamespace) {
			agent.Inventory = agent.Inventory.WithoutSharedRoot()
		}
		agents = append(agents, agent)
	}
	lock := s.StockLock()
	if node, ours := protocol.StockHolder(lock.Holder); ours || lock.Holder == "" && lock.inventory != "" {
		agent := Agent{Stock: true, Away: !s.Held(lock)}
		agent.Inventory, agent.InventoryErr = protocol.DecodeInventory(lock.inventory)
		agent.Node = cmp.Or(agent.Inventory.Node, node, UnknownNode)
		agents = append(agents, agent)
	}
	return agents
}

// addonHasStopped reports whether the addon's Lease has expired or was deleted. The agents of a deleted addon lose their
// permissions before they stop, so their reports still say that they are serving. A running agent recreates the Lease.
func (s *State) addonHasStopped() bool {
	lock := s.AddonLock()
	return s.Lapsed(lock) || lock.Name == "" && s.Sees(Leases, protocol.LockNamespace)
}

// isSilent reports whether a node's kubelet has stopped reporting. node may be nil.
func isSilent(node *v1.Node) bool {
	return node != nil && protocol.Readiness(node) == v1.ConditionUnknown
}

// Manager returns the agent that has listed the shared root, or nil.
func (all Agents) Manager() *Agent {
	for i, agent := range all {
		if disk, _ := agent.Inventory.SharedDisk(); disk.RootID != "" {
			return &all[i]
		}
	}
	return nil
}

// Of returns the agent that has measured a PV, or else the agent on the PV's node, or nil. For a PV in the shared root it returns Manager.
func (all Agents) Of(pv *v1.PersistentVolume) (found *Agent) {
	if slices.ContainsFunc(all, func(agent Agent) bool { return agent.Setup.IsSharedPV(pv) }) {
		return all.Manager()
	}
	location := volume.LocationOf(pv)
	for i, agent := range all {
		// The node that a volume has just left may still list it.
		if _, measured := agent.Inventory.Volumes[pv.Name]; measured && pv.Annotations[volume.AnnMovedFrom] != agent.Node {
			return &all[i]
		}
		if location.String() == agent.Node || location.Unknown() && len(all) == 1 {
			found = &all[i]
		}
	}
	return found
}

// On returns a node's agent, or the zero Agent. It prefers a running agent, because an earlier agent
// with the other set of rights may have left its inventory behind.
func (all Agents) On(node string) (found Agent) {
	for _, agent := range all {
		if agent.Node == node && (found.Node == "" || found.Away) {
			found = agent
		}
	}
	return found
}

// Inventories returns each node's inventory. An inventory lags behind the PVs, so the leftovers that
// pvs show to be in use are left out.
func (all Agents) Inventories(pvs []*v1.PersistentVolume) map[string]protocol.Inventory {
	// A restore takes the data on its own node, and leaves a copy on another node alone.
	hasPV, restored := map[string]bool{}, map[[2]string]bool{}
	for _, pv := range pvs {
		hasPV[pv.Name] = true
		if from := pv.Annotations[volume.AnnRestoredFrom]; from != pv.Name {
			restored[[2]string{from, volume.LocationOf(pv).Name}] = true
		}
	}
	byNode := map[string]protocol.Inventory{}
	for _, agent := range all {
		i := all.On(agent.Node).Inventory
		i.Leftovers = slices.DeleteFunc(slices.Clone(i.Leftovers), func(left protocol.Leftover) bool {
			return hasPV[left.Volume] && !left.HeldByPV || restored[[2]string{left.Volume, agent.Node}] || restored[[2]string{left.Volume, ""}]
		})
		byNode[agent.Node] = i
	}
	return byNode
}
