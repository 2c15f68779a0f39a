//go:build linux

package monitor

import (
	"cmp"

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
			bytes := cmp.Or(known.usage.OnDisk, known.usage.Bytes)
			if used.Volumes += bytes; bytes > used.LargestBytes {
				used.Largest, used.LargestBytes = known.path, bytes
			}
		}
	}
	return used
}
