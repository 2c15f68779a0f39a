package doctor

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/localpath"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// This file finds out what serves our provisioner names: the addon, our image under minikube's manifest, or minikube's
// own provisioner. Other files ask isOfAddon what an agent can do.

// isOfAddon is false for an agent that has only minikube's rights, and for the zero Agent.
func isOfAddon(agent cluster.Agent) bool { return agent.Node != "" && !agent.Stock }

func (d *diagnosis) agentPods() []*v1.Pod {
	return filter(d.Pods, func(pod *v1.Pod) bool {
		return d.Namespaces.IsAgentPod(pod) && pod.DeletionTimestamp == nil
	})
}

func (p *provisioner) inspectOurs() {
	lock := p.StockLock
	_, heldByStockAgent := protocol.StockHolder(lock.Holder)
	heldByOther := protocol.IsOtherProvisioner(lock.Holder)
	hasAddon := p.agentPods() != nil || slices.ContainsFunc(p.running, isOfAddon)
	otherServes := heldByOther && (p.Held(lock) || !hasAddon)
	switch p.ours = !otherServes || p.name != volume.MinikubeProvisioner; {
	case p.ours && hasAddon && (!heldByStockAgent || !p.Held(lock)):
		p.inspectAddon()
	case !p.ours || !heldByOther:
		p.inspectStockPod(lock)
	}
	switch {
	case p.state == Unknown && p.Sees(cluster.Pods, p.Namespaces.Agents()) &&
		p.Sees(cluster.Endpoints, protocol.LockNamespace):
		p.state, p.suspected = Down, problem(idNoProvisioner, "storage-provisioner is not running.").
			evidence("storage-provisioner has no pod in %s, and holds no leader election lock.", p.Namespaces.Agents()).
			quoting(find(p.allEvents, func(e *event) bool { // it says why no pod can be created
				return e.subject() == "DaemonSet "+p.Namespaces.Agents()+"/"+protocol.Name
			})).cure("%s", p.installAdvice())
	case p.state != Serving:
	case p.name == volume.SizedProvisioner:
		p.requireSizedFlag()
	case p.name == volume.SharedProvisioner:
		p.requireManager()
	}
}

func (p *provisioner) inspectStockPod(lock cluster.Lock) {
	// The pod needs the rights for its lock even if the lock does not exist yet.
	lock.Resource, lock.Namespace, lock.Name = cluster.Endpoints, protocol.LockNamespace, protocol.EndpointsName
	p.stockNode, _ = protocol.StockHolder(lock.Holder)
	p.lock, p.pods = lock, filter(p.Pods, func(pod *v1.Pod) bool {
		isStockPod := pod.Namespace == metav1.NamespaceSystem && pod.Name == protocol.Name
		return isStockPod && pod.DeletionTimestamp == nil && !p.Namespaces.IsAgentPod(pod)
	})
	p.inspectReplicas(ByName)
}

// inspectAddon takes from the reports which agents are running. The pods explain what is wrong, and stand in for the
// reports only if the user may not read those.
func (p *provisioner) inspectAddon() {
	p.addon, p.state, p.pods, p.lock = true, Down, p.agentPods(), p.AddonLock
	leader, _ := protocol.AddonHolder(p.lock.Holder)
	serve := func(node string) {
		server := Server{Node: node, Leader: node == leader, Basis: ByReport}
		if pod := p.podOn(node); pod != nil {
			server.Pod = cluster.Key(pod)
		}
		p.state, p.servers = Serving, append(p.servers, server)
	}
	for _, agent := range filter(p.running, isOfAddon) {
		serve(agent.Node)
	}
	p.faults = p.checkRights(nil)
	lacksRights := p.faults != nil
	for _, pod := range p.pods {
		node, faults := placement.Node(pod), p.checkReplica(pod)
		if seemsToServe := faults == nil && placement.Ready(pod) && !p.Lapsed(p.lock); seemsToServe && !p.seesReports {
			serve(node)
		}
		// A missing right explains why a pod is not Ready.
		if !lacksRights || !faults.is(idNotReady) {
			p.faults.add(faults.with(func(f *Finding) { f.node = cmp.Or(node, cluster.UnknownNode) }))
		}
	}
	if p.state == Down {
		p.faults, p.suspected = first(p.faults, p.checkLock(p.podOn(leader))), p.notServing(p.pods[0])
	}
}

// checkTakenOver reports a provisioner whose name has been taken over, and that is running again.
func (d *diagnosis) checkTakenOver(name string) findings {
	return problem("local-path-returned",
		"local-path-provisioner is running again, so the agents have stopped provisioning volumes for %s. When such a claim is deleted, its data does not go to the trash, and its PV stays Terminating.",
		name).
		evidence("The agents run with --also-serve %s.", name).
		cure("Find its Deployment with `kubectl get deployments -A`, scale that to zero, and disable whatever started it. On k3s, create %s on each server. "+
			"To keep local-path-provisioner instead, run `%s`, and list in that option any other provisioner names that the agents should keep serving.",
			localpath.K3sSkipFile, d.ownCommand("install", "--also-serve="))
}
