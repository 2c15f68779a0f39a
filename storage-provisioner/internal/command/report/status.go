package report

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Resources are those that Of reads, and the claims, from whose list cluster.Read tells whether the cluster works.
var StatusResources = []string{
	cluster.Claims, cluster.Classes, cluster.Pods, cluster.DaemonSets, cluster.Nodes,
	cluster.Reports, cluster.Leases, cluster.Endpoints,
}

// The states of a node's agent.
const (
	Serving  = "serving"
	NotReady = "not ready"
	Stopped  = "not running"
	Missing  = "no agent"
)

// Status is what the command status prints. Its fields are empty for what is unknown or absent.
type Status struct {
	Version      string   `json:"version"`   // of the command
	Namespace    string   `json:"namespace"` // of the agents' pods
	Image        string   `json:"image"`
	Options      []string `json:"options"` // the arguments of the newest pod
	Leader       string   `json:"leader"`
	HomeNode     string   `json:"homeNode"`
	DefaultClass string   `json:"defaultClass"`
	Nodes        []Node   `json:"nodes"`

	Stock bool `json:"minikubePermissions"` // the only agent is in the pod of minikube's built-in addon

	Unseen []cluster.Gap `json:"unseen"`
}

// Node is a node and its agent.
type Node struct {
	Name    string `json:"name"`
	Agent   string `json:"agent"`
	Version string `json:"version"`
	Roots   []Disk `json:"roots"`
}

// Of summarizes a cluster. version is the command's.
func StatusOf(s *cluster.State, version string) Status {
	agents := s.Agents
	status := Status{Version: version, Options: []string{}, Leader: leader(s), Nodes: nodes(s, agents)}
	status.Unseen = slices.DeleteFunc(s.GapsFor(""), func(gap cluster.Gap) bool { return gap.Resource == cluster.Claims })
	status.HomeNode = protocol.ReadHome(cluster.ByKey(s.Reports)[s.Namespaces.ReportKey(protocol.HomeName)])
	if class := volume.DefaultClass(s.Classes); class != nil {
		status.DefaultClass = class.Name
	}
	pod := addonPod(s)
	if pod == nil && slices.ContainsFunc(agents, func(agent cluster.Agent) bool { return agent.Stock }) {
		pod = cluster.ByKey(s.Pods)[metav1.NamespaceSystem+"/"+protocol.Name]
		status.Stock = pod != nil
	}
	if pod != nil {
		container := pod.Spec.Containers[0]
		status.Namespace, status.Image, status.Options = pod.Namespace, container.Image, append(status.Options, container.Args...)
	}
	return status
}

func leader(s *cluster.State) (node string) {
	if lock := s.AddonLock(); s.Held(lock) {
		node, _ = protocol.AddonHolder(lock.Holder)
	} else if lock := s.StockLock(); s.Held(lock) {
		node, _ = protocol.StockHolder(lock.Holder)
	}
	return node
}

// addonPod returns the addon's newest pod. If the DaemonSet has no pod, it returns the pod that the DaemonSet would create.
// It returns nil if the addon is not installed.
func addonPod(s *cluster.State) (newest *v1.Pod) {
	for _, pod := range s.Pods {
		if s.Namespaces.IsAgentPod(pod) && pod.DeletionTimestamp == nil && (newest == nil || newest.CreationTimestamp.Before(&pod.CreationTimestamp)) {
			newest = pod
		}
	}
	for _, set := range s.DaemonSets {
		if newest == nil && set.Namespace == s.Namespaces.Agents() {
			return &v1.Pod{ObjectMeta: set.ObjectMeta, Spec: set.Spec.Template.Spec}
		}
	}
	return newest
}

// notReady returns the nodes on which the kubelet says that the agent's pod is not ready. An agent that crashes
// cannot say so in its report.
func notReady(s *cluster.State) map[string]bool {
	nodes := map[string]bool{}
	for _, pod := range s.Pods {
		if s.Namespaces.IsAgentPod(pod) && pod.DeletionTimestamp == nil {
			nodes[pod.Spec.NodeName] = placement.Condition(pod, v1.PodReady).Status == v1.ConditionFalse
		}
	}
	return nodes
}

// nodes has each node of the cluster, and each node from which an agent has reported.
func nodes(s *cluster.State, agents cluster.Agents) []Node {
	names := map[string]bool{}
	for _, node := range s.Nodes {
		names[node.Name] = true
	}
	for _, agent := range agents {
		names[agent.Node] = true
	}
	all, unready := []Node{}, notReady(s)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		agent := agents.On(name)
		node := Node{Name: name, Agent: Serving, Version: agent.Version, Roots: DisksOf(agent)}
		switch {
		case agent.Node == "" && !s.Sees(cluster.Reports, ""):
			node.Agent = ""
		case agent.Node == "" && !unready[name]:
			node.Agent = Missing
		case agent.Away:
			node.Agent = Stopped
		case unready[name]:
			node.Agent = NotReady
		}
		all = append(all, node)
	}
	return all
}
