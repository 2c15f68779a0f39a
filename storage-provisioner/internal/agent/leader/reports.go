package leader

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// configMap is what is cached of an agent's report, of a shard of its inventory, or of the ConfigMap that names the
// home node.
type configMap struct {
	volume.Meta
	protocol.Report               // without its encoded inventory; Node is empty unless this is a report
	home            *v1.ConfigMap // set only for the ConfigMap that names the home node
	owner           string        // of a shard, the protocol.ShardOwner of its node
	inventory       protocol.Inventory
	// published is false until the agent has written an inventory, and readable is false unless that could be decoded.
	published, readable bool
}

func summarizeConfigMap(object *v1.ConfigMap) *configMap {
	c := &configMap{
		Meta: volume.MetaOf(object), Report: protocol.ReadReport(object), owner: object.Labels[protocol.ShardLabel],
	}
	if object.Name == protocol.HomeName {
		c.home = object
	}
	inventory, err := protocol.DecodeInventory(c.Inventory)
	c.inventory, c.published, c.readable, c.Inventory = inventory, c.Inventory != "", err == nil, ""
	return c
}

func (c *configMap) DeepCopyObject() runtime.Object { return new(*c) }

// missing stands for a ConfigMap that does not exist. An agent that has no report counts as stopped.
var missing = summarizeConfigMap(&v1.ConfigMap{})

// reportCache holds the agents' ConfigMaps. They share one watch, so a shard that an agent wrote
// before it answered a probe is in the cache by the time that the answer is.
type reportCache struct {
	kube.Informer
	namespaces protocol.Namespaces
}

const (
	byOwner    = "owner"    // reports, by the label on their shards
	byLeftover = "leftover" // reports and shards, by the leftoverKeys of all that they list
)

func newReportCache(api *kube.API) reportCache {
	return reportCache{api.Informer(kube.Source{
		Resource: "configmaps", Namespace: api.Namespaces.Reports(), Labels: protocol.Selector,
		Summarize: kube.Summarizer(summarizeConfigMap),
		Indexers: cache.Indexers{
			byLeftover: kube.Index(leftoverKeys),
			byOwner:    kube.IndexBy(func(c *configMap) string { return protocol.ShardOwner(c.Node) }),
		},
	}), api.Namespaces}
}

func (r reportCache) named(name string) *configMap {
	return cmp.Or(kube.Get[configMap](r, r.namespaces.ReportKey(name)), missing)
}

// of returns a node's report, which has no Node if the agent has never published one.
func (r reportCache) of(node string) *configMap { return r.named(protocol.ReportName(node)) }

// leftoverKeys returns the keys by which a claim can ask for the leftovers in a report or a shard.
func leftoverKeys(c *configMap) (keys []string) {
	for _, left := range c.inventory.Leftovers {
		keys = append(keys, left.Namespace+"/"+left.Volume, left.Namespace+"/"+left.Claim, left.Path)
	}
	return keys
}

// findByName returns a namespace's leftovers whose claim or PV had the given name, newest first.
func (r reportCache) findByName(namespace, name string) []protocol.Located {
	query := placement.Query{Namespace: namespace, Name: name}
	return r.find(func(left protocol.Located) bool { return query.Matches(left.Leftover) }, namespace+"/"+name)
}

// findByDir returns a namespace's orphans that are at the directory given for their node, newest first.
func (r reportCache) findByDir(namespace string, dirByNode map[string]string) []protocol.Located {
	return r.find(func(left protocol.Located) bool {
		return left.Namespace == namespace && left.Path != "" && left.Path == dirByNode[left.Node]
	}, slices.Compact(slices.Sorted(maps.Values(dirByNode)))...)
}

// find reads only the shards that list one of keys, so its cost does not depend on the size of the trash.
func (r reportCache) find(wanted func(protocol.Located) bool, keys ...string) []protocol.Located {
	byNode := map[string]protocol.Inventory{}
	for _, part := range kube.Find[configMap](r, byLeftover, keys...) {
		if node := r.nodeOf(part); node != "" {
			byNode[node] = protocol.Inventory{Leftovers: append(byNode[node].Leftovers, part.inventory.Leftovers...)}
		}
	}
	return placement.Search(byNode, wanted)
}

// nodeOf returns the node of a report or a shard. It returns "" for a shard that no report counts as its own.
func (r reportCache) nodeOf(part *configMap) string {
	for _, header := range kube.Find[configMap](r, byOwner, part.owner) {
		if protocol.ShardNumber(part.Name) <= header.inventory.Shards {
			return header.Node
		}
	}
	return part.Node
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

// checkComplete returns a Problem if a published inventory may leave out some leftovers.
func (r reportCache) checkComplete() error {
	var node string
	for _, header := range kube.All[configMap](r) {
		complete := header.readable && !header.inventory.Incomplete
		for number := 1; complete && number <= header.inventory.Shards; number++ {
			shard := r.named(protocol.ShardName(header.Node, number))
			complete = shard.readable && r.nodeOf(shard) == header.Node
		}
		if header.published && !complete {
			node = max(node, header.Node)
		}
	}
	if node == "" {
		return nil
	}
	return placement.AgentProblem(
		"The list of deleted and orphaned volumes on node %s is incomplete, so the provisioner cannot tell which data the claim should get.",
		node).
		WithCure("Provisioning continues automatically when that node's agent has published the whole list. If the node will not return, run `kubectl delete node %s`.",
			node)
}
