//go:build linux

package agent

import (
	"slices"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// disks has one disk for each root, in the order in which they were given.
type disks []*disk

func newDisks(config Config) (all disks) {
	for _, root := range config.Roots {
		all = append(all, &disk{root: root, node: config.NodeName, purges: make(chan struct{}, 1)})
	}
	return all
}

// at takes one of the agent's roots.
func (all disks) at(root string) *disk {
	return all[slices.IndexFunc(all, func(d *disk) bool { return d.root == root })]
}

// holding returns the disk in which a volume could be at dir, or nil.
func (all disks) holding(dir string) *disk {
	for _, d := range all {
		if _, ok := volume.Within(d.root, dir); ok {
			return d
		}
	}
	return nil
}

// withPending can return several, if a claim's class was made again with another root.
func (all disks) withPending(name string) (found disks) {
	for _, d := range all {
		if disk := d.last(); disk != nil {
			if _, pending := disk.PendingPath(name); pending {
				found = append(found, d)
			}
		}
	}
	return found
}

// copying reports whether any clone is yet to be filled from the named PV.
func (all disks) copying(source string) bool {
	return slices.ContainsFunc(all, func(d *disk) bool {
		disk := d.last()
		return disk != nil && disk.IsCopying(source)
	})
}

func (all disks) close() {
	for _, d := range all {
		d.close()
	}
}
