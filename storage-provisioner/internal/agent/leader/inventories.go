package leader

import (
	"maps"
	"slices"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// leftoverKeys returns the keys by which a claim can ask for the leftovers in a report or a shard.
func leftoverKeys(c *configMap) (keys []string) {
	for _, left := range c.inventory.Leftovers {
		keys = append(keys, left.Namespace+"/"+left.Volume, left.Namespace+"/"+left.Claim, left.Path)
	}
	return keys
}

// findByName returns a namespace's leftovers whose claim or PV had the given name, newest first.
func (r reportCache) findByName(namespace, name string) []protocol.Located {
	query := protocol.Query{Namespace: namespace, Name: name}
	return r.find([]string{namespace + "/" + name}, func(left protocol.Located) bool { return query.Matches(left.Leftover) })
}

// findByDir returns a namespace's orphans that are at the directory given for their node, newest first.
func (r reportCache) findByDir(namespace string, dirByNode map[string]string) []protocol.Located {
	return r.find(slices.Compact(slices.Sorted(maps.Values(dirByNode))), func(left protocol.Located) bool {
		return left.Namespace == namespace && left.Path != "" && left.Path == dirByNode[left.Node]
	})
}

// find reads only the shards that list one of keys, so its cost does not depend on the size of the trash.
func (r reportCache) find(keys []string, wanted func(protocol.Located) bool) []protocol.Located {
	byNode := map[string]protocol.Inventory{}
	for _, part := range kube.Find[configMap](r, byLeftover, keys...) {
		if node := r.nodeOf(part); node != "" {
			byNode[node] = protocol.Inventory{Leftovers: append(byNode[node].Leftovers, part.inventory.Leftovers...)}
		}
	}
	return protocol.Search(byNode, wanted)
}

// nodeOf returns the node of a report or a shard. It returns "" for a shard that no report counts as its own.
func (r reportCache) nodeOf(part *configMap) string {
	for _, header := range kube.Find[configMap](r, reportsByOwner, part.owner) {
		if part.shard <= header.inventory.Shards {
			return header.report.Node
		}
	}
	return ""
}

// nodeMeasuring returns the node whose inventory has the usage of a PV, or "".
func (r reportCache) nodeMeasuring(pvName string) (node string) {
	for _, part := range kube.All[configMap](r) {
		if _, measured := part.inventory.Volumes[pvName]; measured {
			node = max(node, r.nodeOf(part))
		}
	}
	return node
}

// duplicateRootIDs is protocol.DuplicateRootIDs for the reports of the nodes.
func (r reportCache) duplicateRootIDs(nodes []candidate) map[string][]string {
	byNode := map[string]protocol.Inventory{}
	for _, node := range nodes {
		if header := r.of(node.Name); header != nil {
			byNode[node.Name] = header.inventory
		}
	}
	return protocol.DuplicateRootIDs(byNode)
}

func (r reportCache) hasInventory(node string) bool {
	header := r.of(node)
	return header != nil && header.published
}

// checkComplete returns a Problem if a published inventory may leave out some leftovers.
func (r reportCache) checkComplete() error {
	all, shards := kube.All[configMap](r), map[string][]int{}
	for _, part := range all {
		if part.readable && part.shard > 0 {
			shards[part.owner] = append(shards[part.owner], part.shard)
		}
	}
	var node string
	for _, header := range all {
		if header.report.Node == "" || !header.published {
			continue
		}
		counted := slices.DeleteFunc(shards[header.owner], func(number int) bool { return number > header.inventory.Shards })
		if !header.readable || header.inventory.Incomplete || len(counted) < header.inventory.Shards {
			node = max(node, header.report.Node)
		}
	}
	if node == "" {
		return nil
	}
	return volume.Problemf(volume.CodeAgentUnavailable, "The list of deleted and orphaned volumes on node %s is incomplete, so the provisioner cannot tell which data the claim should get.", node).
		WithCure("Provisioning continues automatically when that node's agent has published the whole list. %s If the node will not return, run `kubectl delete node %s`.", listAgentsCure, node)
}
