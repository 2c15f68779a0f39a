package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/workload"
)

// assessOurs tells apart the addon, our image under minikube's manifest, and minikube's own provisioner.
func (e *exam) assessOurs(p *provisioner) {
	var stock, agents []*v1.Pod
	for _, pod := range e.Pods {
		switch {
		case pod.Namespace != manifest.Namespace || pod.DeletionTimestamp != nil:
		case pod.Labels[manifest.NameLabel] == manifest.Name:
			agents = append(agents, pod)
		case pod.Name == manifest.Name:
			stock = append(stock, pod)
		}
	}
	lock := e.StockLock()
	_, solo := nodeapi.StockHolder(lock.Holder)
	stranger := nodeapi.IsOtherProvisioner(lock.Holder)
	hasAddon := len(agents) > 0 || slices.ContainsFunc(e.agents, func(agent clusterstate.Agent) bool { return !agent.Stock && !agent.Away })
	switch p.ours = true; {
	case p.name == volume.MinikubeProvisioner && stranger && (e.Held(lock) || !hasAddon):
		p.ours = false
		e.assess(p, stock, "name", lock)
	case hasAddon && (!solo || !e.Held(lock)):
		e.assessAddon(p, agents)
	case !stranger:
		e.assess(p, stock, "name", lock)
	}
	if p.state == Unknown && e.Sees(clusterstate.Pods, manifest.Namespace) && e.Sees(clusterstate.Endpoints, nodeapi.LockNamespace) {
		p.state, p.doubt = Down, new(e.notInstalled())
	}
}

func (e *exam) notInstalled() Finding {
	f := Finding{
		ID: idNoProvisioner, Cause: "Nobody is running storage-provisioner.",
		Evidence: say("There is no pod of it in %s, and it holds no lock.", manifest.Namespace), Cure: e.installAdvice(),
	}
	for _, event := range e.Events {
		if object := event.InvolvedObject; object.Kind == "DaemonSet" && object.Namespace == manifest.Namespace && object.Name == manifest.Name {
			f.Evidence = append(f.Evidence[:1], fmt.Sprintf("%s ago, its DaemonSet had the warning: %s", e.Age(lastSeen(event)), messageOf(event)))
		}
	}
	return f
}

func (e *exam) assessAddon(p *provisioner, pods []*v1.Pod) {
	p.addon, p.pods, p.state = true, pods, Down
	lock := e.AddonLock()
	leader, _ := nodeapi.AddonHolder(lock.Holder)
	// An agent that was killed is still there by its report, until the leader has cause to ask.
	serving, podOn := map[string]bool{}, map[string]*v1.Pod{}
	for _, agent := range e.agents {
		serving[agent.Node] = !agent.Away && !agent.Stock
	}
	for _, pod := range pods {
		node := workload.Node(pod)
		podOn[node] = pod
		if !e.Sees(clusterstate.Reports, "") {
			serving[node] = workload.Ready(pod) && !e.Lapsed(lock)
		}
		if f := e.checkServer(p, pod); f != nil {
			p.faults, serving[node] = append(p.faults, fault{*f, cmp.Or(node, "unknown")}), false
		}
	}
	for _, node := range slices.Sorted(maps.Keys(serving)) {
		if !serving[node] {
			continue
		}
		server := Server{Node: node, Leader: node == leader, Basis: "report"}
		if pod := podOn[node]; pod != nil {
			server.Pod = clusterstate.Key(pod)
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
	if lacks := e.checkRights(p, pods[0], lock); lacks != nil {
		// It explains any pod that is not Ready.
		p.faults = append([]fault{{Finding: *lacks}}, slices.DeleteFunc(p.faults, func(f fault) bool { return f.ID == idNotReady })...)
	}
	if p.state == Down && len(p.faults) == 0 && e.Lapsed(lock) {
		p.faults = []fault{{Finding: e.lapsed(p, lock, podOn[leader])}}
	} else if p.state == Down {
		p.doubt = new(e.notStarted(p, pods[0]))
	}
}
