//go:build linux

package agent

import (
	"context"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// findNode learns as much of the node as the agent's rights allow. It is the one place where the
// agent uses more than minikube's stock rights. It fails only when ctx ends.
func findNode(ctx context.Context, api api, name string) (volume.Node, error) {
	node, err := patiently(ctx, "find this node", always, func() (volume.Node, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		return readNode(ctx, api, name)
	})
	if err == nil && node.Hostname() == "" {
		klog.InfoS("The node's hostname is unknown, so PVs will be hostPath ones with no node affinity and no fsGroup; set --node-name or NODE_NAME to change that")
	}
	return node, err
}

func readNode(ctx context.Context, api api, name string) (volume.Node, error) {
	if name == "" {
		return volume.Node{}, nil
	}
	allowed, err := api.may(ctx, authorizationv1.ResourceAttributes{Verb: "get", Resource: "nodes", Name: name})
	if err != nil || !allowed {
		return volume.NodeNamed(name), err
	}
	node, err := api.core.Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		err = fmt.Errorf("%w; --node-name or NODE_NAME must be a name from `kubectl get nodes`", err)
	}
	if err != nil {
		return volume.Node{}, err
	}
	return volume.Node{Name: name, Labels: node.Labels}, nil
}

// may asks first, so that the agent never makes a call that is forbidden.
func (a api) may(ctx context.Context, action authorizationv1.ResourceAttributes) (bool, error) {
	review, err := a.authorization.SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &action},
	}, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}
