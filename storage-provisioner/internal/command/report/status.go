package report

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// StatusResources are those that StatusOf reads, and the claims, from whose list cluster.Client.Read tells whether the
// cluster works.
var StatusResources = []string{
	cluster.Claims, cluster.Volumes, cluster.Classes, cluster.Pods, cluster.DaemonSets, cluster.Nodes,
	cluster.Reports, cluster.Leases, cluster.Endpoints,
}

// The states of a node's agent.
const (
	Serving = "serving"
	Stopped = "not running"
	Missing = "no agent"
)

// Status is what the command status prints. Its fields are empty for what is unknown or absent.
type Status struct {
	Version string `json:"version"` // the command's version
	// The namespace, image and arguments of the newest agent's pod.
	Namespace string   `json:"namespace"`
	Image     string   `json:"image"`
	Options   []string `json:"options"`
	// The names of the leader's node, the home node and the default class.
	Leader       string `json:"leader"`
	HomeNode     string `json:"homeNode"`
	DefaultClass string `json:"defaultClass"`
	Nodes        []Node `json:"nodes"` // the entries that are described below

	Stock bool `json:"minikubePermissions"` // the only agent is in the pod of minikube's built-in addon

	OutsideRoots []string `json:"outsideRoots,omitempty"` // the PVs that lie outside every root

	Unseen []cluster.Gap `json:"unseen"` // the resources that could not be listed
}

// Node is a node and its agent.
type Node struct {
	Name    string `json:"name"`    // the node's name
	Agent   string `json:"agent"`   // `serving`, `not running` or `no agent`
	Version string `json:"version"` // the agent's version
	Roots   []Disk `json:"roots"`   // entries like those of `disks`
}

// StatusOf summarizes a cluster.
func StatusOf(s *cluster.State) Status {
	status := Status{Version: protocol.Version(), Options: []string{}, Leader: leader(s), Nodes: nodes(s)}
	status.Unseen = slices.DeleteFunc(s.GapsFor(""), func(gap cluster.Gap) bool {
		return gap.Resource == cluster.Claims
	})
	status.HomeNode = protocol.ReadHome(cluster.ByKey(s.Reports)[s.Namespaces.ReportKey(protocol.HomeName)])
	if class := volume.DefaultClass(s.Classes); class != nil {
		status.DefaultClass = class.Name
	}
	for _, pv := range s.Volumes {
		if s.IsOutsideRoots(pv) {
			status.OutsideRoots = append(status.OutsideRoots, pv.Name)
		}
	}
	pod := addonPod(s)
	if pod == nil && slices.ContainsFunc(s.Agents, func(agent cluster.Agent) bool { return agent.Stock }) {
		pod = cluster.ByKey(s.Pods)[metav1.NamespaceSystem+"/"+protocol.Name]
		status.Stock = pod != nil
	}
	if pod != nil {
		container := pod.Spec.Containers[0]
		status.Namespace, status.Image, status.Options = pod.Namespace, container.Image,
			append(status.Options, container.Args...)
		if (manifest.Options{}).Keeping(container, nil).NoMountPropagation { // the one option that is no argument
			status.Options = append(status.Options, "--no-mount-propagation")
		}
	}
	return status
}

func leader(s *cluster.State) (node string) {
	if lock := s.AddonLock; s.Held(lock) {
		node, _ = protocol.AddonHolder(lock.Holder)
	} else if lock := s.StockLock; s.Held(lock) {
		node, _ = protocol.StockHolder(lock.Holder)
	}
	return node
}

// addonPod returns the addon's newest pod. If the DaemonSet has no pod, it returns the pod that the DaemonSet would
// create. It returns nil if the addon is not installed.
func addonPod(s *cluster.State) (newest *v1.Pod) {
	for _, pod := range s.Pods {
		isNewer := newest == nil || newest.CreationTimestamp.Before(&pod.CreationTimestamp)
		if s.Namespaces.IsAgentPod(pod) && pod.DeletionTimestamp == nil && isNewer {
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

// nodes has each node of the cluster, and each node from which an agent has reported.
func nodes(s *cluster.State) []Node {
	all := []Node{}
	for _, name := range sets.List(sets.KeySet(s.NodesByName).Union(sets.KeySet(s.Inventories))) {
		agent, state := s.Agents.On(name), ""
		switch {
		case agent.Away:
			state = Stopped
		case agent.Node != "":
			state = Serving
		case s.Sees(cluster.Reports, ""):
			state = Missing
		}
		all = append(all, Node{name, state, agent.Version, disksOf(s, agent)})
	}
	return all
}
