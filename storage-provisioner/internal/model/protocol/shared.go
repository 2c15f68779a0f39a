package protocol

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// SharedRootName names the ConfigMap in which the cluster remembers the ID of the shared root.
const SharedRootName = HomeName + ".shared-root"

// SharedRoot returns the ConfigMap that remembers the ID of the root at a path.
func SharedRoot(path, id string) *v1.ConfigMap {
	return newConfigMap(SharedRootName, map[string]string{"path": path, "id": id})
}

// ReadSharedRootID returns the ID that a ConfigMap, which may be nil, has for the root at a path. An ID that was
// cleared by hand is "", and is still found.
func ReadSharedRootID(object *v1.ConfigMap, path string) (id string, found bool) {
	if object == nil || object.Data["path"] != path {
		return "", false
	}
	return object.Data["id"], true
}

// WithoutSharedRoot is for the inventory of an agent that does not manage the shared root. That agent may have died
// while it did.
func (i Inventory) WithoutSharedRoot() Inventory {
	i.Disks = slices.DeleteFunc(i.Disks, func(disk Disk) bool { return disk.Shared })
	i.Leftovers = slices.DeleteFunc(i.Leftovers, func(left Leftover) bool { return left.Shared })
	return i
}

// SharedDisk returns the disk of the shared root. Its agent lists that after the root's trash and orphans, or with a
// Problem and no RootID if it cannot open the root.
func (i Inventory) SharedDisk() (Disk, bool) {
	for _, disk := range i.Disks {
		if disk.Shared {
			return disk, true
		}
	}
	return Disk{}, false
}

// NoManager is the Problem of work in the shared root that no agent will do now.
func NoManager(setup volume.Setup) volume.Problem {
	if setup.SharedRoot == "" {
		return volume.SharedRootOff()
	}
	return volume.Problemf(volume.CodeAgentUnavailable, "No agent manages the shared root %q.", setup.SharedRoot).
		WithCure("Work continues automatically when an agent runs on a node that has the storage mounted. Run `storage-provisioner doctor` to find out what prevents that.")
}
