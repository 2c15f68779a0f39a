//go:build linux

package roots

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Env is what the parts of an agent work with once it knows its node: the API server, the caches and the roots.
type Env struct {
	*kube.Caches
	API    *kube.API
	Events *kube.Events
	Roots  *Set
	// ThisNode has the labels that the node had when the agent started. Its name is "" if that is unknown.
	ThisNode volume.Node
}

// Self returns the agent's node, with the latest labels that are known.
func (e *Env) Self() volume.Node {
	node := e.ThisNode
	if object := e.NodeObject(); object != nil {
		node.Labels = object.Labels
	}
	return node
}

// NodeObject returns the agent's Node. It returns nil while that is deleted, and under minikube's stock rights.
func (e *Env) NodeObject() *v1.Node { return e.Node(e.ThisNode.Name) }

// Signal wakes a loop that also runs periodically. Make it with a capacity of one, so that no wake-up is lost.
type Signal chan struct{}

// Wake never blocks.
func (s Signal) Wake() { kube.Wake(s) }

// Wait returns after a Wake, after the longest time, or when ctx ends.
func (s Signal) Wait(ctx context.Context, longest time.Duration) (woken bool) {
	select {
	case <-s:
		return true
	case <-ctx.Done():
	case <-time.After(longest):
	}
	return false
}
