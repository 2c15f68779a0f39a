package doctor

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
)

// Kubernetes does not record which pod runs a provisioner. This file infers the pod from the conventions of the
// provisioner library, which nearly all provisioners use.

// The values of Server.Basis.
const (
	ByReport    = "report"    // one of our agents has published a report
	ByLock      = "lock"      // the pod holds the provisioner's leader election lock
	ByEvents    = "events"    // the pod is the source of the provisioner's events
	ByArguments = "arguments" // the provisioner's name is in the pod's arguments or environment
	ByName      = "name"      // the name of the pod or its image resembles the provisioner's name
)

// inTree maps each provisioner that was removed from Kubernetes to the CSI driver that now gets its claims, if any.
var inTree = map[string]string{
	"aws-ebs": "ebs.csi.aws.com", "gce-pd": "pd.csi.storage.gke.io", "azure-disk": "disk.csi.azure.com",
	"azure-file": "file.csi.azure.com",
	"cinder":     "cinder.csi.openstack.org", "vsphere-volume": "csi.vsphere.vmware.com",
	"portworx-volume": "pxd.portworx.com",
	"flocker":         "", "glusterfs": "", "quobyte": "", "rbd": "", "scaleio": "", "storageos": "",
}

func (p *provisioner) inspectInTree(plugin string) {
	driver, removed := inTree[plugin]
	if driver != "" {
		p.inspectExternal(driver)
	}
	if removed && driver == "" || p.suspected.is(idNoProvisioner) {
		p.state, p.suspected = Down, problem(idInTreeRemoved,
			"The provisioner %s has been removed from Kubernetes, and no CSI driver is installed to replace it.",
			p.name).
			evidence("Kubernetes sends the provisioner's claims to %s.", cmp.Or(driver, "no CSI driver")).
			cure("Install the CSI driver or, if there is none, recreate the StorageClass with a provisioner that is installed.")
	}
}

// inspectExternal looks for the pods of a provisioner or a CSI driver, and tries the most reliable method first.
func (p *provisioner) inspectExternal(name string) {
	p.lock = p.lockOf(name)
	var basis string
	eventHost := p.eventHost(name)
	try := func(method string, matches func(*v1.Pod) bool) {
		if p.pods == nil {
			basis, p.pods = method,
				filter(p.Pods, func(pod *v1.Pod) bool { return !placement.Finished(pod) && matches(pod) })
		}
	}
	try(ByLock, func(pod *v1.Pod) bool { return pod.Name == p.holderHost() })
	try(ByEvents, func(pod *v1.Pod) bool { return pod.Name == eventHost })
	try(ByArguments, func(pod *v1.Pod) bool { return isConfiguredAs(pod, name) })
	try(ByName, func(pod *v1.Pod) bool { return isNamedFor(pod, name) })
	p.inspectReplicas(basis)

	// A cloud provider may run its drivers outside the cluster, so the state stays Unknown.
	hasNoTrace := p.pods == nil && p.lock.Holder == "" && !slices.Contains(cluster.Names(p.Drivers), name)
	if hasNoTrace && p.Sees(cluster.Pods, "") && p.Sees(cluster.Drivers, "") {
		p.suspected = problem(idNoProvisioner, "%s does not seem to be running.", p).
			evidence("No pod mentions that provisioner, and it has no leader election lock and no CSIDriver object.").
			cure("Install that provisioner, or start it again.")
	}
}

// eventHost returns the hostname in a provisioner's latest event, whose source the library sets to NAME_HOSTNAME_UUID.
func (d *diagnosis) eventHost(name string) string {
	for _, e := range d.allEvents {
		if parts := strings.Split(e.Source.Component, "_"); len(parts) == 3 && parts[0] == name {
			return parts[1]
		}
	}
	return ""
}

var notInLockName = regexp.MustCompile(`[^a-z0-9-]`)

// lockOf returns the most recently renewed leader election lock of a provisioner, or an empty lock.
func (d *diagnosis) lockOf(name string) (found cluster.Lock) {
	// The provisioner library keeps the dots of the name, and the CSI sidecar replaces them.
	wanted := notInLockName.ReplaceAllString(strings.ToLower(name), "-")
	for _, lock := range d.Locks {
		if strings.ReplaceAll(lock.Name, ".", "-") == wanted &&
			(found.Name == "" || lock.Renewed.After(found.Renewed)) {
			found = lock
		}
	}
	return found
}

// holderHost returns the hostname of the lock's holder: the pod's name, or the node's name if the pod uses hostNetwork.
func (p *provisioner) holderHost() string {
	host, _, _ := strings.Cut(p.lock.Holder, "_")
	return cmp.Or(p.stockNode, host)
}

// lockHolder returns nil if none of the provisioner's pods is known to be the lock's holder.
func (p *provisioner) lockHolder() *v1.Pod {
	if p.lock.Holder == "" {
		return nil
	}
	// Some CSI drivers hold the lock under an identity that does not contain a hostname.
	if len(p.pods) == 1 && strings.Contains(p.lock.Holder, p.lock.Name) {
		return p.pods[0]
	}
	host := p.holderHost()
	return find(p.pods, func(pod *v1.Pod) bool {
		return pod.Name == host || pod.Spec.HostNetwork && pod.Spec.NodeName == host
	})
}

// isConfiguredAs reports whether a pod has the provisioner's name in its arguments or environment. It excludes a CSI
// driver's node plugins, which are given the name too but do not provision.
func isConfiguredAs(pod *v1.Pod, name string) bool {
	var words []string
	names := pod.Name
	for _, c := range pod.Spec.Containers {
		words, names = slices.Concat(words, c.Command, c.Args), names+c.Name+c.Image
		for _, variable := range c.Env {
			words = append(words, variable.Name+"="+variable.Value)
		}
	}
	return slices.ContainsFunc(words, func(word string) bool { return strings.HasSuffix("="+word, "="+name) }) &&
		strings.Contains(strings.ToLower(names+strings.Join(words, " ")), "provision")
}

// isNamedFor reports whether a pod is named after a provisioner. example.io/thing matches the image thing-provisioner.
// thing.csi.example.io matches a pod that has "thing" in its name and runs the csi-provisioner sidecar.
func isNamedFor(pod *v1.Pod, name string) bool {
	_, shortName, hasPath := strings.Cut(name, "/")
	return slices.ContainsFunc(pod.Spec.Containers, func(c v1.Container) bool {
		if hasPath {
			return strings.HasPrefix(path.Base(c.Image), shortName+"-provisioner")
		}
		shortName, _, _ := strings.Cut(strings.TrimPrefix(name, "csi."), ".")
		return strings.Contains(c.Name+c.Image, "csi-provisioner") &&
			slices.Contains(strings.Split(pod.Name, "-"), shortName)
	})
}
