package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/workload"
)

// The states of a class's provisioner.
const (
	Serving  = "serving"
	Down     = "down"
	Unknown  = "unknown"
	HandMade = "hand-made"
)

const (
	idNoProvisioner = "no-provisioner"
	idInTreeRemoved = "in-tree-removed"
	idNotReady      = "provisioner-not-ready"
)

// inTree has the provisioners that were once a part of Kubernetes, each with the CSI driver that now gets its claims.
var inTree = map[string]string{
	"aws-ebs": "ebs.csi.aws.com", "gce-pd": "pd.csi.storage.gke.io", "azure-disk": "disk.csi.azure.com", "azure-file": "file.csi.azure.com",
	"cinder": "cinder.csi.openstack.org", "vsphere-volume": "csi.vsphere.vmware.com", "portworx-volume": "pxd.portworx.com",
	"flocker": "", "glusterfs": "", "quobyte": "", "rbd": "", "scaleio": "", "storageos": "",
}

// Server is a pod that provisions. Its Pod or its Node is empty if that is unknown.
type Server struct {
	Pod    string `json:"pod"`
	Node   string `json:"node"`
	Leader bool   `json:"leader"`
	Basis  string `json:"basis"` // how it was found
}

// provisioner is what can be told of whoever answers to one name.
type provisioner struct {
	name        string
	ours, addon bool
	state       string
	pods        []*v1.Pod
	servers     []Server

	faults []fault  // are certain
	doubt  *Finding // explains a claim that waits, if nothing better does
}

// fault holds up the claims on one node, or with no node all claims.
type fault struct {
	Finding
	node string
}

func (p *provisioner) faultsOn(node string) (found []Finding) {
	for _, f := range p.faults {
		if p.state == Down || f.node == "" || f.node == node {
			found = append(found, f.Finding)
		}
	}
	return found
}

func (p *provisioner) works() bool {
	return p.state == Serving && p.doubt == nil && p.faultsOn("") == nil
}

// title is the same for both of our names, so that their findings are grouped.
func (p *provisioner) title() string {
	if p.ours {
		return "storage-provisioner"
	}
	return "The provisioner " + p.name
}

func (e *exam) provisioner(name string) *provisioner {
	if known := e.provisioners[name]; known != nil {
		return known
	}
	p := &provisioner{name: name, state: Unknown}
	e.provisioners[name] = p
	plugin, builtIn := strings.CutPrefix(name, "kubernetes.io/")
	switch driver, removed := inTree[plugin]; {
	case name == noProvisioner:
		p.state = HandMade
	case volume.Serves(name):
		e.assessOurs(p)
	case builtIn && removed:
		e.assessInTree(p, driver)
	case !builtIn:
		e.assessOther(p, name)
	}
	return p
}

func (e *exam) assessInTree(p *provisioner, driver string) {
	evidence, cure := "No CSI driver takes its place.", "Make the class again for a provisioner that is installed."
	if driver != "" {
		if e.assessOther(p, driver); p.doubt == nil || p.doubt.ID != idNoProvisioner {
			return
		}
		evidence, cure = "Its claims go to the CSI driver "+driver+", of which there is no CSIDriver object, pod or lock.", "Install the CSI driver "+driver+"."
	}
	p.state = Down
	p.doubt = &Finding{
		ID: idInTreeRemoved, Cause: fmt.Sprintf("The provisioner %s has been removed from Kubernetes, and no CSI driver stands behind it.", p.name),
		Evidence: []string{evidence}, Cure: cure,
	}
}

func (e *exam) assessOther(p *provisioner, name string) {
	lock := e.lockOf(name)
	pods, basis := e.podsOf(name, lock)
	e.assess(p, pods, basis, lock)
	registered := slices.ContainsFunc(e.Drivers, func(driver *storagev1.CSIDriver) bool { return driver.Name == name })
	// A cloud's drivers may run where they cannot be seen, so this leaves the state unknown.
	if len(pods) == 0 && lock.Holder == "" && !registered && e.Sees(clusterstate.Pods, "") && e.Sees(clusterstate.Drivers, "") {
		p.doubt = &Finding{
			ID: idNoProvisioner, Cause: fmt.Sprintf("Nobody seems to be running the provisioner %s.", p.name),
			Evidence: say("No pod names it, nobody holds a lock for it, and it has no CSIDriver object."), Cure: "Install that provisioner, or start it again.",
		}
	}
}

// assess is for a provisioner of which one replica works at a time. lock may be empty.
func (e *exam) assess(p *provisioner, pods []*v1.Pod, basis string, lock clusterstate.Lock) {
	p.pods = pods
	holder := holderAmong(pods, lock)
	sound := slices.DeleteFunc(slices.Clone(pods), func(pod *v1.Pod) bool { return e.checkServer(p, pod) != nil })
	ready := slices.DeleteFunc(slices.Clone(sound), func(pod *v1.Pod) bool { return !workload.Ready(pod) })
	switch {
	// With the lock held, the container that fails may be one of the many beside the provisioner.
	case len(pods) > 0 && len(sound) == 0 && (!e.Held(lock) || len(pods[0].Spec.Containers) < 2):
		p.state = Down
		for _, pod := range pods {
			p.faults = append(p.faults, fault{Finding: *e.checkServer(p, pod)})
		}
	case e.Held(lock):
		p.state, p.servers = Serving, []Server{{Basis: "lock", Node: e.holderNode(lock)}}
		if holder != nil {
			p.servers, p.doubt = []Server{serverIn(holder, "lock")}, e.checkServer(p, holder)
		}
	case e.Lapsed(lock) && (holder != nil || len(ready) == 0):
		p.state, p.faults = Down, []fault{{Finding: e.lapsed(p, lock, holder)}}
	case len(ready) > 0:
		p.state = Serving
		for _, pod := range ready {
			p.servers = append(p.servers, serverIn(pod, basis))
		}
		if e.Lapsed(lock) {
			p.doubt = new(e.lapsed(p, lock, nil)) // it may be left from an earlier release
		}
	case len(sound) > 0:
		p.state, p.doubt = Down, new(e.notStarted(p, sound[0]))
	}
	if len(pods) == 0 {
		return
	}
	// Another's needs are a guess, and the cluster may grant rights by other means than RBAC.
	if lacks := e.checkRights(p, cmp.Or(holder, pods[0]), lock); lacks != nil && (p.ours || p.state == Down && len(p.faults) > 0 && len(sound) > 0) {
		p.faults = append([]fault{{Finding: *lacks}}, p.faults...)
	} else if lacks != nil {
		p.doubt = lacks
	}
}

func serverIn(pod *v1.Pod, basis string) Server {
	return Server{Pod: clusterstate.Key(pod), Node: pod.Spec.NodeName, Basis: basis}
}

func (e *exam) lapsed(p *provisioner, lock clusterstate.Lock, holder *v1.Pod) Finding {
	f := Finding{
		ID: "lock-lapsed", Cause: p.title() + " has stopped renewing its lock, and nobody has taken over.",
		Evidence: say("%s/%s in %s is held by %q, which last renewed it %s ago. It lasts %v.", lock.Resource, lock.Name, lock.Namespace, lock.Holder, e.Age(lock.Renewed), lock.Lease),
		Cure:     "Start the provisioner again. It takes the lock over by itself.",
	}
	if holder != nil {
		f.Cure = "Read its log, " + e.seeLog(holder) + ", and restart its pod."
		// A pod with no owner would not come back.
		if len(holder.OwnerReferences) > 0 {
			f.Commands = []string{e.kubectl("-n", holder.Namespace, "delete", "pod", holder.Name, "--wait=false")}
		}
	}
	return f
}

func (e *exam) notStarted(p *provisioner, pod *v1.Pod) Finding {
	return Finding{
		ID: idNotReady, Cause: p.title() + " has a pod, but is not serving.",
		Evidence: say("Pod %s on node %s is %s, %s after it was made.", clusterstate.Key(pod), cmp.Or(workload.Node(pod), "unknown"), pod.Status.Phase, e.Age(pod.CreationTimestamp.Time)),
		Cure:     "If it is new, give it a minute. Otherwise read its log: " + e.seeLog(pod) + ".",
	}
}
