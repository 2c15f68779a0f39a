package protocol

import (
	"encoding/json"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// HomeName names the ConfigMap in which the leader publishes the home node. The agent of that node
// serves the claims of classes with Immediate binding, without a write by the leader for each.
const HomeName = "storage-provisioner"

// StateKey is where a report's ConfigMap has its state.
const StateKey = "state"

// The state of its report is the one sign of whether an agent is alive. A running agent writes Serving whenever it
// sees another state. So the leader writes Asked when it has a doubt, and Stopped if no answer comes, and an idle
// agent writes nothing.
const (
	Serving = "serving"
	Asked   = "asked"
	Stopped = "stopped"
)

// Report is what an agent says of itself.
type Report struct {
	Node    string
	State   string
	Version string // of the agent's binary
	Roots   []Root
	// Offers has an entry for each sized class that allows the node. It is nil for an agent without --sized-volumes.
	Offers map[string]Offer
	Setup  volume.Setup
	// Yielded has the names of Setup.AlsoServe that the agent leaves alone, because their own provisioner has a pod.
	Yielded []string

	Inventory string // encoded
}

// Root is the state of one of an agent's roots.
type Root struct {
	Path string `json:"path"`

	Problem volume.Problem `json:"problem,omitzero"` // why no volume can be created there now
}

// MissingNode describes a volume whose node is not in the cluster. holders are the nodes whose agents
// report the root that the volume was made on. The caller adds the steps for its kind of object to the cure.
func MissingNode(node string, holders []string) volume.Problem {
	if len(holders) == 0 {
		return volume.Problemf(volume.CodeNodeGone,
			"The volume's node %s is not in the cluster, and no other node reports the volume's root. The data may still be on that node's disk.",
			text.Quote(node)).
			WithCure("If the node joins again with the same name and disk, the volume works again. If the node was renamed, start its agent with the same root.")
	}
	return volume.Problemf(volume.CodeNodeGone,
		"The volume's node %s is not in the cluster. Node %s has the data, because its agent reports the root in which the volume was created.",
		text.Quote(node), text.Some(holders, " or ")).
		WithCure("If that root is only a copy and node %s will return, wait for that node, because the copy may be out of date.",
			text.Quote(node))
}

// ReportName returns the name of a node's ConfigMap.
func ReportName(node string) string {
	name := HomeName + "-" + node
	if len(name) > validation.DNS1123SubdomainMaxLength {
		return strings.TrimRight(name[:200], ".-") + "-" + ShardOwner(node)
	}
	return name
}

// ReadReport treats a ConfigMap that is nil or cannot be decoded as the report of a stopped agent.
func ReadReport(object *v1.ConfigMap) Report {
	if object == nil {
		return Report{State: Stopped}
	}
	report := Report{
		Node: object.Data["node"], State: object.Data[StateKey], Version: object.Data["version"],
		Inventory: object.Data[InventoryKey],
	}
	if json.Unmarshal([]byte(object.Data["roots"]), &report.Roots) != nil || len(report.Roots) == 0 {
		report.State = Stopped
	}
	_ = json.Unmarshal([]byte(object.Data["offers"]), &report.Offers)
	_ = json.Unmarshal([]byte(object.Data["setup"]), &report.Setup)
	_ = json.Unmarshal([]byte(object.Data["yielded"]), &report.Yielded)
	return report
}

// Present reports whether the agent is running, as far as is known.
func (r Report) Present() bool { return r.State == Serving || r.State == Asked }

// Paths lists the agent's roots.
func (r Report) Paths() (paths []string) {
	for _, root := range r.Roots {
		paths = append(paths, root.Path)
	}
	return paths
}

// Root returns the root at path, or an empty one.
func (r Report) Root(path string) Root {
	for _, root := range r.Roots {
		if root.Path == path {
			return root
		}
	}
	return Root{}
}

// ConfigMap returns the ConfigMap that holds the report.
func (r Report) ConfigMap(node *v1.Node) *v1.ConfigMap {
	object := newConfigMap(ReportName(r.Node), map[string]string{
		"node": r.Node, StateKey: r.State, "roots": encode(r.Roots), "offers": encode(r.Offers),
		InventoryKey: r.Inventory,
		"setup":      encode(r.Setup), "yielded": encode(r.Yielded), "version": r.Version,
	})
	object.OwnerReferences = OwnedBy(node)
	return object
}

// OwnedBy makes Kubernetes delete an object together with its node.
func OwnedBy(node *v1.Node) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
}

// Home returns the ConfigMap that makes a node home.
func Home(node string) *v1.ConfigMap { return newConfigMap(HomeName, map[string]string{"home": node}) }

// ReadHome returns the node that is home, or "". object may be nil.
func ReadHome(object *v1.ConfigMap) string {
	if object == nil {
		return ""
	}
	return object.Data["home"]
}

// newConfigMap leaves the namespace to kube.API.Publish.
func newConfigMap(name string, data map[string]string) *v1.ConfigMap {
	return &v1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: Labels()},
		Data:       data,
	}
}
