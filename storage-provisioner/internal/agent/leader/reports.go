package leader

import (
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

// configMap is what is cached of an agent's report, of a shard of its inventory, or of the ConfigMap that names the home node.
type configMap struct {
	volume.Meta
	home   *v1.ConfigMap   // set only for the ConfigMap that names the home node
	report protocol.Report // without its encoded inventory; Node is empty unless this is a report

	owner     string // the protocol.ShardOwner of the node
	shard     int    // 0 for a report
	inventory protocol.Inventory
	// published is false until the agent has written an inventory, and readable is false unless that could be decoded.
	published, readable bool
}

func summarizeConfigMap(object *v1.ConfigMap) *configMap {
	c := &configMap{Meta: volume.MetaOf(object), report: protocol.ReadReport(object)}
	switch {
	case object.Name == protocol.HomeName:
		c.home = object
	case c.report.Node != "":
		c.owner = protocol.ShardOwner(c.report.Node)
	default:
		c.owner, c.shard = object.Labels[protocol.ShardLabel], protocol.ShardNumber(object.Name)
	}
	inventory, err := protocol.DecodeInventory(c.report.Inventory)
	c.inventory, c.published, c.readable = inventory, c.report.Inventory != "", err == nil
	c.report.Inventory = ""
	return c
}

func (c *configMap) DeepCopyObject() runtime.Object { return new(*c) }

// reportCache holds the agents' ConfigMaps. They share one watch, so a shard that an agent wrote
// before it answered a probe is in the cache by the time that the answer is.
type reportCache struct {
	kube.Informer
	namespaces protocol.Namespaces
}

const (
	reportsByOwner = "reportsByOwner"
	byLeftover     = "leftover" // reports and shards, by the leftoverKeys of all that they list
)

func newReportCache(api *kube.API) reportCache {
	return reportCache{api.Informer(kube.Source{
		Resource: "configmaps", Namespace: api.Namespaces.Reports(), Labels: protocol.Selector,
		Summarize: kube.Summarizer(summarizeConfigMap),
		Indexers: cache.Indexers{
			byLeftover: kube.Index(leftoverKeys),
			reportsByOwner: kube.Index(func(c *configMap) []string {
				if c.report.Node == "" {
					return nil
				}
				return []string{c.owner}
			}),
		},
	}), api.Namespaces}
}

// of returns a node's report, or nil if its agent has never published one.
func (r reportCache) of(node string) *configMap {
	return kube.Get[configMap](r, r.namespaces.ReportKey(protocol.ReportName(node)))
}

// status returns the state and roots of a node's agent. An agent with no report counts as stopped.
func (r reportCache) status(node string) protocol.Report {
	if object := r.of(node); object != nil {
		return object.report
	}
	return protocol.ReadReport(nil)
}

// home returns the ConfigMap that names the home node, or nil.
func (r reportCache) home() *v1.ConfigMap {
	if object := kube.Get[configMap](r, r.namespaces.ReportKey(protocol.HomeName)); object != nil {
		return object.home
	}
	return nil
}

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
	return placement.Search(byNode, wanted)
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
		WithCure("Provisioning continues automatically when that node's agent has published the whole list. %s If the node will not return, run `kubectl delete node %s`.", placement.ListAgentsCure, node)
}
