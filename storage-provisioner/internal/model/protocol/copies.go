package protocol

import (
	"maps"
	"slices"
)

// CopiesOf returns the leftovers among found that have the PV name of left. There are several if a
// root was copied to another node.
func CopiesOf(left Located, found []Located) []Located {
	return slices.DeleteFunc(slices.Clone(found), func(other Located) bool { return other.Volume != left.Volume })
}

// Original returns the one of copies that is on the node where the volume was last served. If that node
// no longer exists, its disk may have moved, and any copy counts. It reports false unless exactly one
// node qualifies. shared is the result of DuplicateRootIDs.
func Original(copies []Located, shared map[string][]string, nodeExists func(name string) bool) (original Located, certain bool) {
	sharing := slices.Concat(slices.Collect(maps.Values(shared))...)
	originals := slices.DeleteFunc(slices.Clone(copies), func(left Located) bool {
		return left.CopyOf != "" && nodeExists(left.CopyOf) || left.NodeUnknown && slices.Contains(sharing, left.Node)
	})
	if len(originals) == 0 || slices.ContainsFunc(originals, func(left Located) bool { return left.Node != originals[0].Node }) {
		return Located{}, false
	}
	return originals[0], true
}

// DuplicateRootIDs returns the root IDs that several nodes have in roots of their own, each with those nodes in sorted order.
func DuplicateRootIDs(byNode map[string]Inventory) map[string][]string {
	nodes := map[string][]string{}
	for _, node := range slices.Sorted(maps.Keys(byNode)) {
		for _, disk := range byNode[node].Disks {
			if !disk.Shared && !slices.Contains(nodes[disk.RootID], node) {
				nodes[disk.RootID] = append(nodes[disk.RootID], node)
			}
		}
	}
	maps.DeleteFunc(nodes, func(id string, sharing []string) bool { return id == "" || len(sharing) < 2 })
	return nodes
}
