package nodeapi

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/manifest"
)

// Namespace holds all of these ConfigMaps.
const Namespace = v1.NamespaceNodeLease

// HomeName names the ConfigMap in which the leader says which node is home.
const HomeName = "storage-provisioner"

// StateKey is where a report's ConfigMap has its state.
const StateKey = "state"

// An agent that is alive puts Serving back whenever it sees another state. So the leader can find
// a dead one when it needs to, and an idle one writes nothing.
const (
	Serving = "serving"
	Asked   = "asked"
	Stopped = "stopped"
)

// Report is what an agent says of itself.
type Report struct {
	Node  string
	State string
	Roots []Root

	Inventory string // encoded
}

// Root is one of an agent's roots. Fault says why no volume can be made there now, with the cure.
type Root struct {
	Path  string `json:"path"`
	Fault string `json:"fault,omitempty"`
	// NeedsPurge means that a volume can be made only at the cost of trash that has not expired.
	NeedsPurge bool `json:"cramped,omitempty"`
}

// ReportName returns the name of a node's ConfigMap.
func ReportName(node string) string {
	name := HomeName + "-" + node
	if len(name) > validation.DNS1123SubdomainMaxLength {
		sum := sha256.Sum256([]byte(node))
		return fmt.Sprintf("%s-%x", strings.TrimRight(name[:200], ".-"), sum[:8])
	}
	return name
}

// ReadReport takes a ConfigMap that is nil or garbled for that of a stopped agent.
func ReadReport(object *v1.ConfigMap) Report {
	if object == nil {
		return Report{State: Stopped}
	}
	report := Report{Node: object.Data["node"], State: object.Data[StateKey], Inventory: object.Data[ReportKey]}
	if json.Unmarshal([]byte(object.Data["roots"]), &report.Roots) != nil || len(report.Roots) == 0 {
		report.State = Stopped
	}
	return report
}

// Present reports whether the agent is there, as far as is known.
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

// Fault returns what is wrong with the root at path, or "".
func (r Report) Fault(path string) string { return r.Root(path).Fault }

// ConfigMap makes node the report's owner, so that Kubernetes deletes the two together.
func (r Report) ConfigMap(node *v1.Node) *v1.ConfigMap {
	roots, _ := json.Marshal(r.Roots) // strings cannot fail
	object := newConfigMap(ReportName(r.Node), map[string]string{"node": r.Node, StateKey: r.State, "roots": string(roots)})
	if r.Inventory != "" {
		object.Data[ReportKey] = r.Inventory
	}
	object.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
	return object
}

// TrimReport drops the inventory of a report that the leader is to cache.
func TrimReport(obj runtime.Object) { delete(obj.(*v1.ConfigMap).Data, ReportKey) }

// Home returns the ConfigMap that makes a node home.
func Home(node string) *v1.ConfigMap { return newConfigMap(HomeName, map[string]string{"home": node}) }

// ReadHome returns the node that is home, or "". object may be nil.
func ReadHome(object *v1.ConfigMap) string {
	if object == nil {
		return ""
	}
	return object.Data["home"]
}

// CacheKey returns the key under which a cache has the named ConfigMap.
func CacheKey(name string) string { return Namespace + "/" + name }

func newConfigMap(name string, data map[string]string) *v1.ConfigMap {
	return &v1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: name, Labels: manifest.Labels()},
		Data:       data,
	}
}
