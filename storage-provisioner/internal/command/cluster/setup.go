package cluster

import (
	"fmt"
	"slices"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// ReadSetup sets Setup and Yielded from the Reports. It takes them from a running agent if there is one,
// since a stopped agent may have had earlier flags.
func (s *State) ReadSetup() {
	var fromRunning bool
	nodes := ByKey(s.Nodes)
	for _, object := range s.Reports {
		report := protocol.ReadReport(object)
		if running := report.Present() && !isSilent(nodes[report.Node]); report.Node != "" && !fromRunning {
			s.Setup, s.Yielded, fromRunning = report.Setup, report.Yielded, running
		}
	}
}

// SharedManager returns the node whose agent holds the Lease of the shared root, or "". That agent may have died.
func (s *State) SharedManager() string {
	node, _ := protocol.AddonHolder(s.SharedLock().Holder)
	return node
}

// LacksManager reports whether there is a shared root, and no agent has it open.
func (s *State) LacksManager(agents Agents) bool {
	return s.Setup.SharedRoot != "" && agents.Manager() == nil
}

// HasNewManager reports whether an agent holds the Lease of the shared root, and has not listed that root yet.
func (s *State) HasNewManager(agents Agents) bool {
	_, listed := agents.On(s.SharedManager()).Inventory.SharedDisk()
	return s.SharedManager() != "" && !listed
}

// CheckNotYielded fails for a class whose own provisioner is running again. That would give an empty volume to a claim that asks for data.
func (s *State) CheckNotYielded(class *storagev1.StorageClass) error {
	if slices.Contains(s.Yielded, class.Provisioner) {
		return fmt.Errorf("local-path-provisioner is running and serves the class %s, so a new claim would be empty; `storage-provisioner doctor` says how to stop it", class.Name)
	}
	return nil
}
