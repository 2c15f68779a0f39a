package protocol

import (
	"crypto/sha256"
	"fmt"
	"maps"

	v1 "k8s.io/api/core/v1"
)

const maxShards = 1<<16 - 1

// ShardLabel is a label on a ConfigMap that holds a part of a node's list of volumes.
//
// Its value is ShardOwner.
const ShardLabel = "storage-provisioner/inventory-of"

// ShardOwner identifies a node in a label, where its name may be too long.
func ShardOwner(node string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(node))) }

// ShardName names a node's shard. The numbers begin at 1, because the report holds shard 0.
func ShardName(node string, number int) string {
	return fmt.Sprintf("%s.%s.%d", HomeName, ShardOwner(node), number)
}

// ShardNumber returns 0 for the name of any ConfigMap that is not a shard.
func ShardNumber(name string) int {
	var number uint16
	_, _ = fmt.Sscanf(name, HomeName+".%x.%d", new(uint64), &number)
	return int(number)
}

// ShardConfigMap returns the ConfigMap that holds an encoded shard.
func ShardConfigMap(node *v1.Node, number int, encoded string) *v1.ConfigMap {
	object := newConfigMap(ShardName(node.Name, number), map[string]string{InventoryKey: encoded})
	object.Labels[ShardLabel], object.OwnerReferences = ShardOwner(node.Name), OwnedBy(node)
	return object
}

// ReadInventory joins the inventory in a node's report with its shards. lookup returns the ConfigMap
// with a given name, or nil. If a shard is missing or unreadable, the result is Incomplete.
func ReadInventory(report Report, lookup func(name string) *v1.ConfigMap) (Inventory, error) {
	whole, err := DecodeInventory(report.Inventory)
	if whole.Volumes == nil {
		whole.Volumes = map[string]Usage{}
	}
	for number := 1; number <= min(whole.Shards, maxShards); number++ {
		shard, err := DecodeInventory(ReadReport(lookup(ShardName(report.Node, number))).Inventory)
		maps.Copy(whole.Volumes, shard.Volumes)
		whole.Leftovers, whole.Incomplete = append(whole.Leftovers, shard.Leftovers...), whole.Incomplete || err != nil
	}
	return whole, err
}
