package leader

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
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
		Client: api.Core.RESTClient(), Resource: "configmaps", Namespace: api.Namespaces.Reports(), Labels: protocol.Selector,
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
