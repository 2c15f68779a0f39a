//go:build linux

package monitor

import (
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/trash"
)

// RootUsage adds up the last measurements of a root's volumes and trash.
func (m *Meter) RootUsage(root *roots.Root) (used trash.RootUsage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, known := range m.byName {
		switch {
		case known.root != root || known.usage == nil:
		case known.item != "":
			used.Trash += known.usage.Bytes
		default:
			if used.Volumes += known.usage.Bytes; known.usage.Bytes > used.LargestBytes {
				used.Largest, used.LargestBytes = known.path, known.usage.Bytes
			}
		}
	}
	return used
}
