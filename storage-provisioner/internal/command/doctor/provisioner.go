package doctor

import (
	"cmp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// The states of a class's provisioner.
const (
	Serving = "serving"
	Down    = "down"
	Unknown = "unknown"
	Static  = "hand-made"
)

const (
	idNoProvisioner = "no-provisioner"
	idInTreeRemoved = "in-tree-removed"
	idNotReady      = "provisioner-not-ready"
	idLacksFlag     = "provisioner-lacks-flag"
)

// Server is a pod that runs a provisioner. Pod and Node are empty if they are unknown.
type Server struct {
	// The pod, its node, and whether it is the leader.
	Pod    string `json:"pod"`
	Node   string `json:"node"`
	Leader bool   `json:"leader"`
	// How the pod was found: by our agent's `report`, by the provisioner's `lock` or `events`, by the pod's
	// `arguments`, or as a guess from its `name`.
	Basis string `json:"basis"`
}

// provisioner is what doctor has found out about one provisioner name. The name is empty if it is unknown.
type provisioner struct {
	*diagnosis
	name        string
	ours, addon bool
	isBusy      bool // it has just created a PV
	state       string
	pods        []*v1.Pod
	lock        cluster.Lock // may be empty
	stockNode   string       // the node of the lock's holder, if that is our agent under minikube's manifest
	servers     []Server

	faults    findings // problems that are confirmed
	suspected findings // one cause, which is reported for a Pending claim only if nothing else explains the wait
}

func (d *diagnosis) provisioner(name string) *provisioner {
	if known := d.provisioners[name]; known != nil {
		return known
	}
	p := &provisioner{diagnosis: d, name: name, state: Unknown}
	d.provisioners[name] = p
	p.isBusy = slices.ContainsFunc(d.Volumes, func(pv *v1.PersistentVolume) bool {
		return volume.Provisioner(pv) == name && d.isNew(pv)
	})
	switch plugin, builtIn := strings.CutPrefix(name, "kubernetes.io/"); {
	case name == staticProvisioner:
		p.state = Static
	case d.Setup.Serves(name) && !slices.Contains(d.Yielded, name):
		p.inspectOurs()
	case builtIn:
		p.inspectInTree(plugin)
	case name != "":
		p.inspectExternal(name)
	}
	return p
}

// String is the same for all of our provisioner names, so that their findings are merged.
func (p *provisioner) String() string {
	if p.ours {
		return "storage-provisioner"
	}
	return strings.TrimSpace("The provisioner " + p.name)
}

func (p *provisioner) faultsOn(node string) findings {
	return filter(p.faults, func(f Finding) bool { return p.state == Down || f.node == "" || f.node == node })
}

// podOn returns nil if the provisioner has no pod on the node.
func (p *provisioner) podOn(node string) *v1.Pod {
	return find(p.pods, func(pod *v1.Pod) bool { return placement.Node(pod) == node })
}

// inspectReplicas works out the state of a provisioner that has one active replica at a time.
func (p *provisioner) inspectReplicas(basis string) {
	holder, held, lapsed := p.lockHolder(), p.Held(p.lock), p.Lapsed(p.lock)
	healthy := filter(p.pods, func(pod *v1.Pod) bool { return p.checkReplica(pod) == nil })
	ready := filter(healthy, placement.Ready)
	// If the lock is held and the pod has several containers, the failing container may be only a sidecar.
	switch allFail := p.pods != nil && healthy == nil; {
	case allFail && (!held || len(p.pods[0].Spec.Containers) < 2):
		p.state, p.faults = Down, each(p.pods, p.checkReplica)
	case held && holder != nil:
		p.serveFrom(ByLock, holder)
		p.suspected = p.checkReplica(holder)
	case held:
		p.state, p.servers = Serving, []Server{{Basis: ByLock, Node: p.stockNode}}
	case lapsed && (holder != nil || ready == nil):
		p.state, p.faults = Down, p.checkLock(holder)
	case ready != nil:
		p.serveFrom(basis, ready...)
		p.suspected = p.checkLock(nil) // the lock may be left over from an earlier release
	case healthy != nil:
		p.state, p.suspected = Down, p.notServing(healthy[0])
	}
	// For another provisioner, missing rights are only a suspicion, unless they explain a lapsed lock. We guess which
	// rights it needs, and the cluster may use an authorizer other than RBAC.
	if lacks := p.checkRights(holder); p.ours || p.faults != nil && healthy != nil {
		p.faults = slices.Concat(lacks, p.faults)
	} else {
		p.suspected = first(lacks, p.suspected)
	}
}

func (p *provisioner) serveFrom(basis string, pods ...*v1.Pod) {
	p.state = Serving
	for _, pod := range pods {
		p.servers = append(p.servers, Server{Pod: cluster.Key(pod), Node: pod.Spec.NodeName, Basis: basis})
	}
}

// checkLock reports a lock that has lapsed. holder may be nil.
func (p *provisioner) checkLock(holder *v1.Pod) findings {
	lock := p.lock
	if !p.Lapsed(lock) {
		return nil
	}
	found := problem("lock-lapsed",
		"%s has stopped renewing its leader election lock, and no other replica has taken the lock.", p).
		evidence("%s/%s in %s is held by %q, which last renewed the lock %s ago.",
			lock.Resource, lock.Name, lock.Namespace, lock.Holder, p.Age(lock.Renewed))
	if holder != nil && len(holder.OwnerReferences) > 0 { // a pod with no owner would not be recreated
		found = found.run(p.kubectlOn("delete", "pod", holder, "--wait=false"))
	}
	return found.cure("%s Then restart the provisioner, which acquires the lock automatically.", p.logAdvice())
}

// failing reports the Warning that the provisioner has recorded about a claim or a PV.
func (p *provisioner) failing(e *event) findings {
	// Without the classes and the reports, doctor cannot tell whether we serve a claim. But only our events have a
	// code.
	if canTell := p.seesReports && p.seesClasses; p.ours || !canTell && e.Code != volume.CodeUnknown {
		return reportedBy("refused", e).prefixed("storage-provisioner reports: ")
	}
	// Without the names of claims and PVs, the same error on many claims becomes one finding.
	object := e.InvolvedObject
	masked := strings.NewReplacer(object.Namespace+"/"+object.Name, "CLAIM", `"`+object.Name+`"`,
		"CLAIM").Replace(e.text)
	return problem("provisioner-failing", "%s keeps failing: %.300s", p,
		pvName.ReplaceAllString(masked, "PV")).quoting(e).citing(p.suspected).
		cure("Fix the cause of the error in the event. The provisioner retries automatically, but may wait several minutes first. %s",
			p.logAdvice())
}

func (p *provisioner) logAdvice() string {
	if p.pods == nil {
		return "Check that the provisioner is running, and read its log."
	}
	return "Read the provisioner's log with `" + p.kubectlOn("logs", "pod", p.pods[0], "--all-containers") + "`."
}

// checkReplica returns nil for a pod that works or may still be starting.
func (p *provisioner) checkReplica(pod *v1.Pod) findings {
	found, ready := p.podFault(pod).prefixed(p.String()+" has a pod that "), placement.Condition(pod, v1.PodReady)
	staysUnready := ready.Status == v1.ConditionFalse && !p.isRecent(ready.LastTransitionTime.Time)
	if found == nil && pod.Status.Phase == v1.PodRunning && staysUnready {
		return p.notServing(pod)
	}
	return found
}

func (p *provisioner) notServing(pod *v1.Pod) findings {
	return problem(idNotReady, "%s has a pod, but is not provisioning volumes.", p).
		evidence("Pod %s was created %s ago.", pod, p.ageOf(pod)).
		cure("If the pod is new, wait a minute. Otherwise read its log with `%s`.", p.kubectlOn("logs", "pod", pod))
}

// checkHelperPod reports a helper pod that blocks the creation or deletion of a PV. Some provisioners start such a pod,
// and put the PV's name in the pod's name. since is when the work became due. failure may be nil.
func (p *provisioner) checkHelperPod(pv string, since time.Time, failure *event) (found findings) {
	if failure != nil {
		since = later(since, failure.seen.Add(-backlogGracePeriod))
	}
	pod := find(p.helperPods[pv], func(pod *v1.Pod) bool { return pod.Status.Phase != v1.PodSucceeded })
	switch e := cmp.Or(p.helperEvents[pv]...); {
	case p.ours:
	case pod != nil:
		found = p.podFault(pod)
	case e != nil && p.faults == nil && !e.seen.Before(since):
		// A helper pod that does not finish is deleted after two minutes, but its events remain.
		found = cannotStart.quoting(e)
	}
	return found.prefixed(p.String() + " is waiting for a helper pod that ").quoting(failure).
		with(func(f *Finding) { f.ID = "helper-pod-stuck" })
}

// podFault returns a cause that continues the words "a pod that".
func (d *diagnosis) podFault(pod *v1.Pod) (found findings) {
	failure, node := placement.FailureOf(pod), d.NodesByName[placement.Node(pod)]
	if node != nil && placement.Readiness(node) == v1.ConditionUnknown {
		return problem("provisioner-node-down", "is on a node that does not respond.").
			evidence("Pod %s is on node %s.", pod, node).
			cure("Start the node. If the node will not return, delete it with `kubectl delete node`.")
	}
	// A failure to mount a volume appears only in events, and not in the pod's status.
	if e := cmp.Or(d.startFailures(pod)...); e != nil {
		return cannotStart.quoting(e)
	}
	switch failure.Kind {
	case placement.Unschedulable:
		found = d.cureScheduling(problem("provisioner-unschedulable", "cannot be scheduled."), pod, d.Nodes)
	case placement.ImagePullFailed:
		found = problem("provisioner-image", "cannot pull the image %s.", failure.Image).
			cure("Correct the image's name, give the node access to the image's registry, or load the image onto the node. " +
				"On minikube, `minikube image load` does not reach nodes that were added later, so run it again after you add a node.")
	case placement.Crashing:
		found = problem("provisioner-crashing", "keeps crashing.").
			cure("Fix the error in the container's log, which you can read with `%s`.",
				d.kubectlOn("logs", "pod", pod, "-c", failure.Container, "--previous"))
	case placement.NeedsPropagation:
		found = problem("provisioner-cannot-start", "cannot start because a mount of its node is private.").
			cure("Run `mount --make-rshared /` on that node, now and at each boot. " +
				"For storage-provisioner without sized volumes, you can instead give install or manifests the flag --no-mount-propagation, or the chart the value noMountPropagation=true.")
	case placement.CannotStart:
		found = cannotStart
	}
	return found.evidence("Pod %s: %s", pod, failure.Detail)
}

var cannotStart = problem("provisioner-cannot-start", "cannot start.").
	cure("Fix the error that the kubelet reports, and the kubelet retries automatically. " +
		"If a ConfigMap lacks a key, copy the key from the provisioner's own manifest with `kubectl edit configmap`.")
