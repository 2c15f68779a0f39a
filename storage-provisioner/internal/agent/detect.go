//go:build linux

package agent

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

var (
	// Both sets of rights include this one.
	lockRight = protocol.Right{
		Verb: "update", Resource: "endpoints", Namespace: protocol.LockNamespace, Name: protocol.EndpointsName,
	}
	// Either of these shows that the addon was installed, even if the rest of its rights are missing.
	addonOnlyRights = []protocol.Right{
		{
			Verb: "update", Group: "coordination.k8s.io", Resource: "leases", Namespace: protocol.LockNamespace,
			Name: protocol.LeaseName,
		},
		reportRight(protocol.Namespaces{}),
	}
)

func reportRight(n protocol.Namespaces) protocol.Right {
	return protocol.Right{Verb: "create", Resource: "configmaps", Namespace: n.Reports()}
}

// detectRights waits until the agent has the addon's rights or minikube's, and reads its node. It fails only when ctx
// ends. With sizedVolumes, the addon's rights include those for sized volumes, and with a shared root those for that.
// It completes api.Namespaces.
func detectRights(
	ctx context.Context, api *kube.API, nodeName string, sizedVolumes bool,
) (node volume.Node, addon bool, err error) {
	node, err = kube.Retry(ctx, "find this agent's permissions and node", timers.SlowestRightsCheck, func(error) bool {
		return true
	}, func() (node volume.Node, err error) {
		if addon, err = hasAddonRights(ctx, api, nodeName != "", sizedVolumes); err != nil {
			return node, err
		}
		if node, err = readNode(ctx, api, nodeName); err == nil && addon && node.Hostname() == "" {
			err = fmt.Errorf(
				"node %s has no label %s, which a PV's node affinity needs; add the label with `kubectl label node`",
				node.Name, v1.LabelHostname)
		}
		return node, err
	})
	if err == nil && !addon {
		klog.InfoS(
			"Provisioning on one node only and without volume expansion, because the addon's permissions or the node's name are missing; without --node-name or NODE_NAME, new PVs are hostPath PVs, which have no fsGroup support")
	}
	return node, addon, err
}

// hasAddonRights fails if the rights are neither all of the addon's nor minikube's.
func hasAddonRights(ctx context.Context, api *kube.API, knowsNode, sizedVolumes bool) (bool, error) {
	// In this order, the addon's rights cannot be mistaken for minikube's while they are being granted.
	noLock, err := missing(ctx, api, lockRight)
	if err != nil {
		return false, err
	}
	noAddon, err := missing(ctx, api, addonOnlyRights...)
	if err != nil || len(noLock) == 0 && (len(noAddon) == len(addonOnlyRights) || !knowsNode) {
		return false, err
	}
	// The agent reports in its own namespace if it may report only there, as after a kustomize overlay.
	namespaces := api.Namespaces
	if beside := namespaces.WithReportsBesideAgents(); slices.Contains(noAddon, reportRight(namespaces)) {
		if denied, err := missing(ctx, api, reportRight(beside)); err != nil {
			return false, err
		} else if denied == nil {
			namespaces = beside
		}
	}
	denied, err := missing(ctx, api, namespaces.Rights(api.Setup, sizedVolumes)...)
	if err == nil && len(denied) > 0 {

		err = fmt.Errorf(
			"the agent has no permission to %s; run `storage-provisioner install` with this agent's flags, or apply the manifests again",
			strings.Join(protocol.DescribeRights(denied), ", "))
	} else if err == nil {
		api.Namespaces = namespaces
	}
	return knowsNode, err
}

// missing asks the API server about rights, so that the agent never makes a call that is forbidden.
func missing(ctx context.Context, api *kube.API, wanted ...protocol.Right) (denied []protocol.Right, err error) {
	allowed := make([]bool, len(wanted))
	var asking errgroup.Group
	for i := range wanted {
		asking.Go(func() error {
			review, err := api.Authorization.SelfSubjectAccessReviews().Create(ctx,
				&authorizationv1.SelfSubjectAccessReview{
					Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &wanted[i]},
				}, metav1.CreateOptions{})
			allowed[i] = err == nil && review.Status.Allowed
			return err
		})
	}
	err = asking.Wait()
	for i, right := range wanted {
		if !allowed[i] {
			denied = append(denied, right)
		}
	}
	return denied, err
}

func readNode(ctx context.Context, api *kube.API, name string) (volume.Node, error) {
	if name == "" {
		return volume.Node{}, nil
	}
	denied, err := missing(ctx, api, protocol.Right{Verb: "get", Resource: "nodes", Name: name})
	if err != nil || len(denied) > 0 {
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
