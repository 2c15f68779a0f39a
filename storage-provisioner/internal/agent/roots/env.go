//go:build linux

package roots

import (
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
