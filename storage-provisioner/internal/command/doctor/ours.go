package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// inspectOurs finds out what serves one of our provisioner names: the addon, our image under minikube's manifest, or
// minikube's own provisioner.
func (d *diagnosis) inspectOurs(p *provisioner) {
	var stock, agents []*v1.Pod
	for _, pod := range d.Pods {
		switch {
		case pod.DeletionTimestamp != nil:
		case d.Namespaces.IsAgentPod(pod):
			agents = append(agents, pod)
		case pod.Namespace == metav1.NamespaceSystem && pod.Name == protocol.Name:
			stock = append(stock, pod)
		}
	}
	lock := d.StockLock()
	_, heldByStockAgent := protocol.StockHolder(lock.Holder)
	heldByOther := protocol.IsOtherProvisioner(lock.Holder)
	hasAddon := len(agents) > 0 || slices.ContainsFunc(d.agents, func(agent cluster.Agent) bool { return !agent.Stock && !agent.Away })
	switch p.ours = true; {
	case p.name == volume.MinikubeProvisioner && heldByOther && (d.Held(lock) || !hasAddon):
		p.ours = false
		d.inspectReplicas(p, stock, ByName, lock)
	case hasAddon && (!heldByStockAgent || !d.Held(lock)):
		d.inspectAddon(p, agents)
	case !heldByOther:
		d.inspectReplicas(p, stock, ByName, lock)
	}
	if p.state == Unknown && d.Sees(cluster.Pods, d.Namespaces.Agents()) && d.Sees(cluster.Endpoints, protocol.LockNamespace) {
		p.state, p.suspectedCause = Down, new(d.notInstalled())
	}
	switch p.name {
	case volume.SizedProvisioner:
		d.requireSizedFlag(p)
	case volume.SharedProvisioner:
		d.requireManager(p)
	}
}

func (d *diagnosis) notInstalled() Finding {
	f := Finding{
		ID: idNoProvisioner, Cause: "storage-provisioner is not running.",
		Evidence: evidencef("storage-provisioner has no pod in %s, and holds no leader election lock.", d.Namespaces.Agents()), Cure: d.installAdvice(), advisesInstall: true,
	}
	for _, event := range d.Events {
		if object := event.InvolvedObject; object.Kind == "DaemonSet" && object.Namespace == d.Namespaces.Agents() && object.Name == protocol.Name {
			f.Evidence = append(f.Evidence[:1], fmt.Sprintf("%s ago, its DaemonSet got the Warning: %s", d.Age(cluster.LastSeen(event)), messageOf(event)))
		}
	}
	return f
}

func (d *diagnosis) inspectAddon(p *provisioner, pods []*v1.Pod) {
	p.addon, p.pods, p.state = true, pods, Down
	lock := d.AddonLock()
	leader, _ := protocol.AddonHolder(lock.Holder)
	// A killed agent's report still says that the agent is serving, until the leader checks on that agent. So the pods
	// are checked too.
	serving, podOn := map[string]bool{}, map[string]*v1.Pod{}
	for _, agent := range d.agents {
		serving[agent.Node] = !agent.Away && !agent.Stock
	}
	for _, pod := range pods {
		node := placement.Node(pod)
		podOn[node] = pod
		if !d.Sees(cluster.Reports, "") {
			serving[node] = placement.Ready(pod) && !d.Lapsed(lock)
		}
		if f := d.checkProvisionerPod(p, pod); f != nil {
			p.faults, serving[node] = append(p.faults, fault{*f, cmp.Or(node, "unknown")}), false
		}
	}
	for _, node := range slices.Sorted(maps.Keys(serving)) {
		if !serving[node] {
			continue
		}
		server := Server{Node: node, Leader: node == leader, Basis: ByReport}
		if pod := podOn[node]; pod != nil {
			server.Pod = cluster.Key(pod)
		}
		if p.state = Serving; server.Leader {
			p.servers = slices.Insert(p.servers, 0, server)
		} else {
			p.servers = append(p.servers, server)
		}
	}
	if len(pods) == 0 {
		return
	}
	if lacks := d.checkRights(p, pods[0], lock); lacks != nil {
		// The missing right explains why a pod is not Ready, so those findings are dropped.
		p.faults = append([]fault{{Finding: *lacks}}, slices.DeleteFunc(p.faults, func(f fault) bool { return f.ID == idNotReady })...)
	}
	if p.state == Down && len(p.faults) == 0 && d.Lapsed(lock) {
		p.faults = []fault{{Finding: d.lockExpired(p, lock, podOn[leader])}}
	} else if p.state == Down {
		p.suspectedCause = new(d.notServing(p, pods[0]))
	}
}
