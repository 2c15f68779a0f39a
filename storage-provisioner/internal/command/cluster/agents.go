package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// UnknownNode stands for the node of an agent that cannot learn its name.
const UnknownNode = "unknown"

// Agent is what one of our agents last published.
type Agent struct {
	protocol.Report
	Stock        bool // the agent has only minikube's rights, and the lock stands in for its report
	Away         bool // the agent is known to have stopped, so its figures may be old
	Inventory    protocol.Inventory
	InventoryErr error // why there is no inventory
}

// Agents are those that have reported, whether or not they still run.
type Agents []Agent

// readAgents reads the reports, and the Endpoints lock, which carries the inventory under minikube's rights.
func (s *State) readAgents() (agents Agents) {
	// The agents of a deleted addon lose their permissions before they stop, so their reports still say that they are
	// serving. A running agent recreates the Lease.
	addonHasStopped := s.Lapsed(s.AddonLock) || s.AddonLock.Name == "" && s.Sees(Leases, protocol.LockNamespace)
	configMaps := ByKey(s.Reports)
	shardNamed := func(name string) *v1.ConfigMap { return configMaps[s.Namespaces.ReportKey(name)] }
	for _, object := range s.Reports {
		report := protocol.ReadReport(object)
		if report.Node == "" {
			continue // a shard, or the ConfigMap that names the home node
		}
		agent := Agent{Report: report, Away: !report.Present() || addonHasStopped}
		agent.Inventory, agent.InventoryErr = protocol.ReadInventory(report, shardNamed)
		if agent.Node != s.SharedManager() && s.Sees(Leases, protocol.LockNamespace) {
			agent.Inventory = agent.Inventory.WithoutSharedRoot()
		}
		agents = append(agents, agent)
	}
	lock := s.StockLock
	if node, ours := protocol.StockHolder(lock.Holder); ours || lock.Holder == "" && lock.inventory != "" {
		agent := Agent{Stock: true, Away: !s.Held(lock)}
		agent.Inventory, agent.InventoryErr = protocol.DecodeInventory(lock.inventory)
		agent.Node = cmp.Or(agent.Inventory.Node, node, UnknownNode)
		for _, disk := range agent.Inventory.Disks {
			agent.Roots = append(agent.Roots, protocol.Root{Path: disk.Root, Problem: disk.Problem})
		}
		agents = append(agents, agent)
	}
	return agents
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

// Of returns the agent that has measured a PV, or else the agent on the PV's node, or nil. For a PV in the shared root
// it returns Manager.
func (all Agents) Of(pv *v1.PersistentVolume) (found *Agent) {
	if slices.ContainsFunc(all, func(agent Agent) bool { return agent.Setup.IsSharedPV(pv) }) {
		return all.Manager()
	}
	location := volume.LocationOf(pv)
	for i, agent := range all {
		// The node that a volume has just left may still list it.
		if _, measured := agent.Inventory.Volumes[pv.Name]; measured &&
			pv.Annotations[volume.AnnMovedFrom] != agent.Node {
			return &all[i]
		}
		if location.String() == agent.Node || location.Unknown() && len(all) == 1 {
			found = &all[i]
		}
	}
	return found
}

// AddRoot is the cure for a volume that is outside every root.
const AddRoot = "For a node's own volume, give the agents its root as a further --root, after the existing roots. " +
	"For a shared volume, or if that root would overlap another, copy the data into a new claim."

// IsOutsideRoots reports whether a PV of ours is in no root of its running agent or, if its agent is not known, of any
// running agent.
func (s *State) IsOutsideRoots(object *v1.PersistentVolume) (outside bool) {
	pv, own := s.Setup.SummarizePV(object), s.Agents.Of(object)
	for _, agent := range s.Agents {
		if !agent.Away && agent.Inventory.Disks != nil && (own == nil || own.Node == agent.Node) {
			if _, inRoot := agent.Inventory.DiskOf(pv.Dir); inRoot {
				return false
			}
			outside = pv.Served() && !pv.Shared && pv.Dir != ""
		}
	}
	return outside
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
	hasPV, restored := map[string]bool{}, map[string]bool{}
	for _, pv := range pvs {
		hasPV[pv.Name] = true
		if from := pv.Annotations[volume.AnnRestoredFrom]; from != pv.Name {
			restored[volume.LocationOf(pv).Name+"/"+from] = true
		}
	}
	byNode := map[string]protocol.Inventory{}
	for _, agent := range all {
		i := all.On(agent.Node).Inventory
		i.Leftovers = slices.DeleteFunc(slices.Clone(i.Leftovers), func(left protocol.Leftover) bool {
			wasRestored := restored[agent.Node+"/"+left.Volume] || restored["/"+left.Volume]
			return wasRestored || hasPV[left.Volume] && !left.HeldByPV
		})
		byNode[agent.Node] = i
	}
	return byNode
}

// SharedManager returns the node whose agent holds the Lease of the shared root, or "". That agent may have died.
func (s *State) SharedManager() string {
	node, _ := protocol.AddonHolder(s.SharedLock.Holder)
	return node
}

// LacksManager reports whether there is a shared root, and no agent has it open.
func (s *State) LacksManager() bool {
	return s.Setup.SharedRoot != "" && s.Agents.Manager() == nil
}

// HasNewManager reports whether an agent holds the Lease of the shared root, and has not listed that root yet.
func (s *State) HasNewManager() bool {
	_, listed := s.Agents.On(s.SharedManager()).Inventory.SharedDisk()
	return s.SharedManager() != "" && !listed
}

// CheckNotYielded fails for a class whose own provisioner is running again. That would give an empty volume to a claim
// that asks for data.
func (s *State) CheckNotYielded(class *storagev1.StorageClass) error {
	if slices.Contains(s.Yielded, class.Provisioner) {
		return fmt.Errorf(
			"local-path-provisioner is running and serves the class %s, so a new claim would be empty; `storage-provisioner doctor` says how to stop it",
			class.Name)
	}
	return nil
}

// OnlyAgent returns the running agent that has no leader and serves the whole cluster, or nil.
func (s *State) OnlyAgent() *Agent {
	for _, agent := range s.Agents {
		if agent.Stock && !agent.Away {
			return &agent
		}
	}
	return nil
}

// InventoryLag is ample time for a change on a disk to show in the Inventories. A lock takes one renewal more than a
// report.
func (s *State) InventoryLag() time.Duration {
	if s.OnlyAgent() != nil {
		return protocol.InventoryLag + timers.LockRetry
	}
	return protocol.InventoryLag
}
