//go:build linux

package agent

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/leader"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// slowestInquiry keeps down the calls of agents that are waiting for a right or a node.
const slowestInquiry = 5 * time.Second

type right = manifest.Right

var (
	// Both sets of rights have this one.
	lockRight = right{Verb: "update", Resource: "endpoints", Namespace: nodeapi.LockNamespace, Name: nodeapi.EndpointsName}
	// Either of these shows that the addon was meant, even if the rest of its rights are missing.
	addonSigns = []right{
		{Verb: "update", Group: "coordination.k8s.io", Resource: "leases", Namespace: nodeapi.LockNamespace, Name: nodeapi.LeaseName},
		{Verb: "create", Resource: "configmaps", Namespace: nodeapi.Namespace},
	}
)

// findRole asks what the agent may do, and waits until that is enough for one of the roles. It
// returns a nil role only when ctx ends.
func (a *agent) findRole(ctx context.Context, config Config, quit context.CancelCauseFunc) (volume.Node, role) {
	var addon bool
	// Under minikube's rights, the manifests need never be parsed.
	unconfirmed := sync.OnceValue(func() *[]right { return new(manifest.Rights()) })
	node, err := kube.Retry(ctx, "find this agent's rights and node", slowestInquiry, func(error) bool { return true }, func() (node volume.Node, err error) {
		ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
		defer cancel()
		if addon, err = hasAddonRights(ctx, a.api, config.NodeName != "", unconfirmed); err != nil {
			return node, err
		}
		if node, err = readNode(ctx, a.api, config.NodeName); err == nil && addon && node.Hostname() == "" {
			err = fmt.Errorf("node %s has no label %s, which pins a volume to it; add one with `kubectl label node`", node.Name, v1.LabelHostname)
		}
		return node, err
	})
	node.Roots, node.OneOfMany = config.Roots, addon
	switch {
	case err != nil:
		return node, nil
	case addon:
		return node, newMember(a, config, quit)
	case node.Hostname() == "":
		klog.InfoS("The node's hostname is unknown, so PVs will be hostPath ones with no node affinity and no fsGroup; set --node-name or NODE_NAME to change that")
	default:
		klog.InfoS("Serving one node with no expansion, since the addon's rights are missing", "lacks", describeRights(addonSigns))
	}
	return node, solo{leader.NewSolo(a.api, identity(config), a.revisitAll, a.askDiscard), node}
}

// hasAddonRights fails if the rights are neither the addon's in full nor like minikube's. It
// leaves in unconfirmed those that it has to ask about again.
func hasAddonRights(ctx context.Context, api *kube.API, knowsNode bool, unconfirmed func() *[]right) (bool, error) {
	// In this order, rights that are being granted right now cannot pass for minikube's.
	noLock, err := lacking(ctx, api, lockRight)
	if err != nil {
		return false, err
	}
	missing, err := lacking(ctx, api, addonSigns...)
	if err != nil || len(noLock) == 0 && (len(missing) == len(addonSigns) || !knowsNode) {
		return false, err
	}
	rest := unconfirmed()
	if *rest, err = lacking(ctx, api, *rest...); err == nil && len(*rest) > 0 {
		err = fmt.Errorf("the agent lacks the right to %s; run `storage-provisioner install` or apply the manifests again", describeRights(*rest))
	}
	return knowsNode, err
}

// lacking asks about rights all at once, so that the agent never makes a call that is forbidden.
func lacking(ctx context.Context, api *kube.API, rights ...right) (missing []right, err error) {
	allowed, errs := make([]bool, len(rights)), make([]error, len(rights))
	var asking sync.WaitGroup
	for i := range rights {
		asking.Go(func() {
			review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &rights[i]}}
			review, errs[i] = api.Authorization.SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
			allowed[i] = errs[i] == nil && review.Status.Allowed
		})
	}
	asking.Wait()
	for i, r := range rights {
		if !allowed[i] {
			missing = append(missing, r)
		}
	}
	return missing, cmp.Or(errs...)
}

func describeRights(rights []right) string { return strings.Join(manifest.Describe(rights), ", ") }

func readNode(ctx context.Context, api *kube.API, name string) (volume.Node, error) {
	if name == "" {
		return volume.Node{}, nil
	}
	missing, err := lacking(ctx, api, right{Verb: "get", Resource: "nodes", Name: name})
	if err != nil || len(missing) > 0 {
		return volume.NodeNamed(name), err
	}
	node, err := api.Core.Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		err = fmt.Errorf("%w; --node-name or NODE_NAME must be a name from `kubectl get nodes`", err)
	}
	if err != nil {
		return volume.Node{}, err
	}
	return volume.Node{Name: name, Labels: node.Labels}, nil
}
