package protocol

import (
	"cmp"
	"runtime/debug"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-base/version"
)

// These names must match the embedded manifests.
const (
	Name          = "storage-provisioner"
	NameLabel     = "app.kubernetes.io/name"
	Selector      = NameLabel + "=" + Name
	StandardClass = "standard"
	LocalClass    = "local"
	SizedClass    = "sized"
	SharedClass   = "shared"
	// ViewRole names the ClusterRole and the Role that let a person read what doctor, volumes and status need.
	ViewRole = Name + "-view"
)

// Labels returns the labels on every object of the addon, including the objects that agents create.
func Labels() map[string]string { return map[string]string{NameLabel: Name} }

// HasLabel reports whether an object carries the addon's label.
func HasLabel(object metav1.Object) bool { return object.GetLabels()[NameLabel] == Name }

// LockNamespace has the locks of every installation, because minikube's provisioner looks for its lock there.
const LockNamespace = metav1.NamespaceSystem

// The bindings from which commands learn an installation's Namespaces.
const (
	AgentBinding   = Name + "-agent"
	ReportsBinding = Name + "-reports"
)

// Namespaces says where an installation is. The zero value is the default installation.
type Namespaces struct{ agents, reports string }

// AgentsIn describes an installation by the chart or with --namespace, which move only the agents.
func AgentsIn(namespace string) Namespaces { return Namespaces{agents: namespace} }

// WithReportsBesideAgents describes an installation by a kustomize overlay, whose `namespace:` moves every Role too.
func (n Namespaces) WithReportsBesideAgents() Namespaces { return Namespaces{n.agents, n.Agents()} }

// Agents is the namespace of the DaemonSet and its ServiceAccount.
func (n Namespaces) Agents() string { return cmp.Or(n.agents, metav1.NamespaceSystem) }

// Reports is the namespace in which the agents write ConfigMaps and CSIStorageCapacities.
func (n Namespaces) Reports() string { return cmp.Or(n.reports, v1.NamespaceNodeLease) }

// ReportKey returns the key under which a cache has the named object of the namespace Reports.
func (n Namespaces) ReportKey(name string) string { return n.Reports() + "/" + name }

// IsAgentPod reports whether a pod belongs to the addon's DaemonSet. The pod may be terminating.
func (n Namespaces) IsAgentPod(pod *v1.Pod) bool { return pod.Namespace == n.Agents() && HasLabel(pod) }

// Version prefers the version that make passes to the linker. A binary from `go install` has only its module's version.
func Version() string {
	linked := version.Get().GitVersion
	if !strings.HasPrefix(linked, "v0.0.0-master") {
		return linked
	}
	if build, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(build.Main.Version, "v") {
		return build.Main.Version
	}
	return "v0.0.0-dev"
}

// The locks.
const (
	LeaseName       = "storage-provisioner"        // among the addon's agents
	SharedLeaseName = "storage-provisioner-shared" // among the agents that have the shared root mounted
	EndpointsName   = "k8s.io-minikube-hostpath"   // shared with minikube's provisioner
)

// An agent's identity in a lock is one of these prefixes, its node's name, a slash and a hash of its first root.
const (
	AddonPrefix = "storage-provisioner-agent/" // under the addon
	StockPrefix = "storage-provisioner/"       // under minikube's stock rights
)

// AddonHolder returns the node of a lock's holder, if that is one of the addon's agents.
func AddonHolder(identity string) (node string, ok bool) { return nodeAfter(AddonPrefix, identity) }

// StockHolder is AddonHolder for an agent under minikube's stock rights.
func StockHolder(identity string) (node string, ok bool) { return nodeAfter(StockPrefix, identity) }

// IsOtherProvisioner reports whether a lock has a holder that is no agent of ours.
func IsOtherProvisioner(identity string) bool {
	return identity != "" && !strings.HasPrefix(identity, AddonPrefix) && !strings.HasPrefix(identity, StockPrefix)
}

func nodeAfter(prefix, identity string) (node string, ok bool) {
	if rest, ok := strings.CutPrefix(identity, prefix); ok {
		node, _, _ = strings.Cut(rest, "/")
		return node, true
	}
	return "", false
}
