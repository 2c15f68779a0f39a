package doctor

import (
	"path"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/workload"
)

// Nothing in Kubernetes ties a provisioner's name to a pod, so this file goes by the habits of the
// library that nearly all of them use.

var notInLockName = regexp.MustCompile(`[^a-z0-9-]`)

// lockOf returns the lock for a name that was renewed last, or an empty one.
func (e *exam) lockOf(name string) (found clusterstate.Lock) {
	plain := strings.ToLower(strings.ReplaceAll(name, "/", "-"))
	ofCSI := notInLockName.ReplaceAllString(plain, "-")
	for _, lock := range e.Locks {
		if (lock.Name == plain || lock.Name == ofCSI) && (found.Name == "" || lock.Renewed.After(found.Renewed)) {
			found = lock
		}
	}
	return found
}

// holderHost is a pod's name, or on the node's network the node's.
func holderHost(lock clusterstate.Lock) string {
	if node, solo := nodeapi.StockHolder(lock.Holder); solo {
		return node
	}
	host, _, _ := strings.Cut(lock.Holder, "_")
	return host
}

func (e *exam) holderNode(lock clusterstate.Lock) string {
	if _, solo := nodeapi.StockHolder(lock.Holder); solo || e.nodes[holderHost(lock)] != nil {
		return holderHost(lock)
	}
	return ""
}

func holderAmong(pods []*v1.Pod, lock clusterstate.Lock) *v1.Pod {
	for _, pod := range pods {
		if host := holderHost(lock); host != "" && (pod.Name == host || pod.Spec.HostNetwork && pod.Spec.NodeName == host) {
			return pod
		}
	}
	// Some CSI drivers hold the lock under a name that tells nothing.
	if len(pods) == 1 && strings.Contains(lock.Holder, lock.Name) && lock.Holder != "" {
		return pods[0]
	}
	return nil
}

// podsOf returns the pods that the best evidence points to, and names that evidence.
func (e *exam) podsOf(name string, lock clusterstate.Lock) (pods []*v1.Pod, basis string) {
	for _, clue := range []struct {
		basis string
		fits  func(*v1.Pod) bool
	}{
		{"lock", func(pod *v1.Pod) bool { return pod.Name == holderHost(lock) }},
		{"events", func(pod *v1.Pod) bool { return pod.Name == e.events.hosts[name] }},
		{"arguments", func(pod *v1.Pod) bool { return isTold(pod, name) }},
		{"name", func(pod *v1.Pod) bool { return isNamedFor(pod, name) }},
	} {
		for _, pod := range e.Pods {
			if !workload.Finished(pod) && clue.fits(pod) {
				pods = append(pods, pod)
			}
		}
		if len(pods) > 0 {
			return pods, clue.basis
		}
	}
	return nil, ""
}

// isTold leaves out a CSI driver's node plugins, which are told its name and do not provision.
func isTold(pod *v1.Pod, name string) bool {
	var told, provisions bool
	for _, c := range pod.Spec.Containers {
		words := slices.Concat(c.Command, c.Args)
		for _, variable := range c.Env {
			words = append(words, variable.Name+"="+variable.Value)
		}
		told = told || slices.ContainsFunc(words, func(word string) bool { return word == name || strings.HasSuffix(word, "="+name) })
		provisions = provisions || strings.Contains(strings.ToLower(pod.Name+c.Name+c.Image+strings.Join(words, " ")), "provision")
	}
	return told && provisions
}

// isNamedFor matches example.io/thing to the image thing-provisioner, and thing.csi.example.io to
// a pod named for thing that has the CSI sidecar.
func isNamedFor(pod *v1.Pod, name string) bool {
	_, thing, hasPath := strings.Cut(name, "/")
	return slices.ContainsFunc(pod.Spec.Containers, func(c v1.Container) bool {
		if hasPath {
			return strings.HasPrefix(path.Base(c.Image), thing+"-provisioner")
		}
		thing, _, _ := strings.Cut(strings.TrimPrefix(name, "csi."), ".")
		return strings.Contains(c.Name+c.Image, "csi-provisioner") && slices.Contains(strings.Split(pod.Name, "-"), thing)
	})
}
