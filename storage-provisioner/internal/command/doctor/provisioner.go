package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
)

// The states of a class's provisioner.
const (
	Serving = "serving"
	Down    = "down"
	Unknown = "unknown"
	Static  = "hand-made"
)

// The values of Server.Basis.
const (
	ByReport    = "report"    // one of our agents has published a report
	ByLock      = "lock"      // the pod holds the provisioner's leader election lock
	ByEvents    = "events"    // the pod is the source of the provisioner's events
	ByArguments = "arguments" // the provisioner's name is in the pod's arguments or environment
	ByName      = "name"      // the name of the pod or its image resembles the provisioner's name
)

const (
	idNoProvisioner = "no-provisioner"
	idInTreeRemoved = "in-tree-removed"
	idNotReady      = "provisioner-not-ready"
)

// inTree maps each provisioner that was removed from Kubernetes to the CSI driver that now gets its claims, if any.
var inTree = map[string]string{
	"aws-ebs": "ebs.csi.aws.com", "gce-pd": "pd.csi.storage.gke.io", "azure-disk": "disk.csi.azure.com", "azure-file": "file.csi.azure.com",
	"cinder": "cinder.csi.openstack.org", "vsphere-volume": "csi.vsphere.vmware.com", "portworx-volume": "pxd.portworx.com",
	"flocker": "", "glusterfs": "", "quobyte": "", "rbd": "", "scaleio": "", "storageos": "",
}

// Server is a pod that runs a provisioner. Pod and Node are empty if they are unknown.
type Server struct {
	Pod    string `json:"pod"`
	Node   string `json:"node"`
	Leader bool   `json:"leader"`
	Basis  string `json:"basis"` // how the pod was found
}

// provisioner is what doctor has found out about one provisioner name.
type provisioner struct {
	name        string
	ours, addon bool
	state       string
	pods        []*v1.Pod
	servers     []Server

	faults         []fault  // problems that are confirmed
	suspectedCause *Finding // reported for a Pending claim only if nothing else explains the wait
}

// fault is a problem that blocks the claims on one node, or all claims if node is empty.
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

func (p *provisioner) isHealthy() bool {
	return p.state == Serving && p.suspectedCause == nil && p.faultsOn("") == nil
}

// displayName is the same for all of our provisioner names, so that their findings are merged.
func (p *provisioner) displayName() string {
	if p.ours {
		return "storage-provisioner"
	}
	return "The provisioner " + p.name
}

func (d *diagnosis) provisioner(name string) *provisioner {
	if known := d.provisioners[name]; known != nil {
		return known
	}
	p := &provisioner{name: name, state: Unknown}
	d.provisioners[name] = p
	plugin, builtIn := strings.CutPrefix(name, "kubernetes.io/")
	switch driver, removed := inTree[plugin]; {
	case name == staticProvisioner:
		p.state = Static
	case d.Setup.Serves(name) && !slices.Contains(d.Yielded, name):
		d.inspectOurs(p)
	case builtIn && removed:
		d.inspectInTree(p, driver)
	case !builtIn:
		d.inspectExternal(p, name)
	}
	return p
}

func (d *diagnosis) inspectInTree(p *provisioner, driver string) {
	evidence, cure := "No CSI driver replaces that provisioner.", "Delete the StorageClass and recreate it with a provisioner that is installed."
	if driver != "" {
		if d.inspectExternal(p, driver); p.suspectedCause == nil || p.suspectedCause.ID != idNoProvisioner {
			return
		}
		evidence, cure = "Kubernetes sends the provisioner's claims to the CSI driver "+driver+", but that driver has no CSIDriver object, pod or leader election lock.", "Install the CSI driver "+driver+"."
	}
	p.state = Down
	p.suspectedCause = &Finding{
		ID: idInTreeRemoved, Cause: fmt.Sprintf("The provisioner %s has been removed from Kubernetes, and no CSI driver is installed to replace it.", p.name),
		Evidence: []string{evidence}, Cure: cure,
	}
}

func (d *diagnosis) inspectExternal(p *provisioner, name string) {
	lock := d.lockOf(name)
	pods, basis := d.podsOf(name, lock)
	d.inspectReplicas(p, pods, basis, lock)
	registered := slices.ContainsFunc(d.Drivers, func(driver *storagev1.CSIDriver) bool { return driver.Name == name })
	// A cloud provider may run its drivers outside the cluster, so the state stays Unknown.
	if len(pods) == 0 && lock.Holder == "" && !registered && d.Sees(cluster.Pods, "") && d.Sees(cluster.Drivers, "") {
		p.suspectedCause = &Finding{
			ID: idNoProvisioner, Cause: fmt.Sprintf("The provisioner %s does not seem to be running.", p.name),
			Evidence: evidencef("No pod mentions that provisioner, and it has no leader election lock and no CSIDriver object."), Cure: "Install that provisioner, or start it again.",
		}
	}
}

// inspectReplicas works out the state of a provisioner that has one active replica at a time. lock may be empty.
func (d *diagnosis) inspectReplicas(p *provisioner, pods []*v1.Pod, basis string, lock cluster.Lock) {
	p.pods = pods
	holder := holderAmong(pods, lock)
	healthy := slices.DeleteFunc(slices.Clone(pods), func(pod *v1.Pod) bool { return d.checkProvisionerPod(p, pod) != nil })
	ready := slices.DeleteFunc(slices.Clone(healthy), func(pod *v1.Pod) bool { return !placement.Ready(pod) })
	switch {
	// If the lock is held and the pod has several containers, the failing container may be only a sidecar.
	case len(pods) > 0 && len(healthy) == 0 && (!d.Held(lock) || len(pods[0].Spec.Containers) < 2):
		p.state = Down
		for _, pod := range pods {
			p.faults = append(p.faults, fault{Finding: *d.checkProvisionerPod(p, pod)})
		}
	case d.Held(lock):
		p.state, p.servers = Serving, []Server{{Basis: ByLock, Node: d.holderNode(lock)}}
		if holder != nil {
			p.servers, p.suspectedCause = []Server{serverIn(holder, ByLock)}, d.checkProvisionerPod(p, holder)
		}
	case d.Lapsed(lock) && (holder != nil || len(ready) == 0):
		p.state, p.faults = Down, []fault{{Finding: d.lockExpired(p, lock, holder)}}
	case len(ready) > 0:
		p.state = Serving
		for _, pod := range ready {
			p.servers = append(p.servers, serverIn(pod, basis))
		}
		if d.Lapsed(lock) {
			p.suspectedCause = new(d.lockExpired(p, lock, nil)) // the lock may be left over from an earlier release
		}
	case len(healthy) > 0:
		p.state, p.suspectedCause = Down, new(d.notServing(p, healthy[0]))
	}
	if len(pods) == 0 {
		return
	}
	// For another provisioner, missing rights are only a suspicion: we guess which rights it needs, and the cluster may
	// use an authorizer other than RBAC.
	if lacks := d.checkRights(p, cmp.Or(holder, pods[0]), lock); lacks != nil && (p.ours || p.state == Down && len(p.faults) > 0 && len(healthy) > 0) {
		p.faults = append([]fault{{Finding: *lacks}}, p.faults...)
	} else if lacks != nil {
		p.suspectedCause = lacks
	}
}

func serverIn(pod *v1.Pod, basis string) Server {
	return Server{Pod: cluster.Key(pod), Node: pod.Spec.NodeName, Basis: basis}
}

func (d *diagnosis) lockExpired(p *provisioner, lock cluster.Lock, holder *v1.Pod) Finding {
	f := Finding{
		ID: "lock-lapsed", Cause: p.displayName() + " has stopped renewing its leader election lock, and no other replica has taken the lock.",
		Evidence: evidencef("%s/%s in %s is held by %q, which last renewed the lock %s ago. The lock expires after %v.", lock.Resource, lock.Name, lock.Namespace, lock.Holder, d.Age(lock.Renewed), lock.Lease),
		Cure:     "Start the provisioner again. It acquires the lock automatically.",
	}
	if holder != nil {
		f.Cure = "Read the provisioner's log with " + d.logsCommand(holder) + ". Then restart its pod."
		// A pod with no owner would not be recreated.
		if len(holder.OwnerReferences) > 0 {
			f.Commands = []string{d.kubectl("-n", holder.Namespace, "delete", "pod", holder.Name, "--wait=false")}
		}
	}
	return f
}

func (d *diagnosis) notServing(p *provisioner, pod *v1.Pod) Finding {
	return Finding{
		ID: idNotReady, Cause: p.displayName() + " has a pod, but is not provisioning volumes.",
		Evidence: evidencef("Pod %s on node %s is %s, and was created %s ago.", cluster.Key(pod), cmp.Or(placement.Node(pod), "unknown"), pod.Status.Phase, d.Age(pod.CreationTimestamp.Time)),
		Cure:     "If the pod is new, wait a minute. Otherwise read its log with " + d.logsCommand(pod) + ".",
	}
}
