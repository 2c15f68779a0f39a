package doctor

import (
	"path"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// Kubernetes does not record which pod runs a provisioner. This file infers the pod from the conventions of the
// provisioner library, which nearly all provisioners use.

var notInLockName = regexp.MustCompile(`[^a-z0-9-]`)

// lockOf returns the most recently renewed leader election lock of a provisioner, or an empty lock.
func (d *diagnosis) lockOf(name string) (found cluster.Lock) {
	libraryName := strings.ToLower(strings.ReplaceAll(name, "/", "-"))
	csiName := notInLockName.ReplaceAllString(libraryName, "-")
	for _, lock := range d.Locks {
		if (lock.Name == libraryName || lock.Name == csiName) && (found.Name == "" || lock.Renewed.After(found.Renewed)) {
			found = lock
		}
	}
	return found
}

// holderHost returns the hostname of a lock's holder: the pod's name, or the node's name if the pod uses hostNetwork.
func holderHost(lock cluster.Lock) string {
	if node, heldByStockAgent := protocol.StockHolder(lock.Holder); heldByStockAgent {
		return node
	}
	host, _, _ := strings.Cut(lock.Holder, "_")
	return host
}

func (d *diagnosis) holderNode(lock cluster.Lock) string {
	if _, heldByStockAgent := protocol.StockHolder(lock.Holder); heldByStockAgent || d.nodes[holderHost(lock)] != nil {
		return holderHost(lock)
	}
	return ""
}

func holderAmong(pods []*v1.Pod, lock cluster.Lock) *v1.Pod {
	for _, pod := range pods {
		if host := holderHost(lock); host != "" && (pod.Name == host || pod.Spec.HostNetwork && pod.Spec.NodeName == host) {
			return pod
		}
	}
	// Some CSI drivers hold the lock under an identity that does not contain a hostname.
	if len(pods) == 1 && strings.Contains(lock.Holder, lock.Name) && lock.Holder != "" {
		return pods[0]
	}
	return nil
}

// podsOf finds a provisioner's pods, trying the most reliable method first. basis names the method that succeeded.
func (d *diagnosis) podsOf(name string, lock cluster.Lock) (pods []*v1.Pod, basis string) {
	for _, method := range []struct {
		basis   string
		matches func(*v1.Pod) bool
	}{
		{ByLock, func(pod *v1.Pod) bool { return pod.Name == holderHost(lock) }},
		{ByEvents, func(pod *v1.Pod) bool { return pod.Name == d.events.hosts[name] }},
		{ByArguments, func(pod *v1.Pod) bool { return isConfiguredAs(pod, name) }},
		{ByName, func(pod *v1.Pod) bool { return isNamedFor(pod, name) }},
	} {
		for _, pod := range d.Pods {
			if !placement.Finished(pod) && method.matches(pod) {
				pods = append(pods, pod)
			}
		}
		if len(pods) > 0 {
			return pods, method.basis
		}
	}
	return nil, ""
}

// isConfiguredAs reports whether a pod has the provisioner's name in its arguments or environment. It excludes a CSI
// driver's node plugins, which are given the name too but do not provision.
func isConfiguredAs(pod *v1.Pod, name string) bool {
	var hasName, provisions bool
	for _, c := range pod.Spec.Containers {
		words := slices.Concat(c.Command, c.Args)
		for _, variable := range c.Env {
			words = append(words, variable.Name+"="+variable.Value)
		}
		hasName = hasName || slices.ContainsFunc(words, func(word string) bool { return word == name || strings.HasSuffix(word, "="+name) })
		provisions = provisions || strings.Contains(strings.ToLower(pod.Name+c.Name+c.Image+strings.Join(words, " ")), "provision")
	}
	return hasName && provisions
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
		return strings.Contains(c.Name+c.Image, "csi-provisioner") && slices.Contains(strings.Split(pod.Name, "-"), shortName)
	})
}
