package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/snapshot"
)

const (
	core         = "/api/v1"
	apps         = "/apis/apps/v1"
	storage      = "/apis/storage.k8s.io/v1"
	coordination = "/apis/coordination.k8s.io/v1"
	rbac         = "/apis/rbac.authorization.k8s.io/v1"
)

// query is one list. If the user may not list the resource in all namespaces, it is listed in fallbackNamespace.
type query struct {
	group, resource string
	destination
	fallbackNamespace string
	selector          metav1.ListOptions
}

// destination receives the items of a list.
type destination struct {
	emptyList runtime.Object
	add       func(item runtime.Object) error
}

// into takes the list type whose items are of type T.
func into[T any](items *[]*T, emptyList runtime.Object) destination {
	return destination{emptyList, func(item runtime.Object) error {
		*items = append(*items, any(item).(*T))
		return nil
	}}
}

// Read lists the named resources concurrently, or all that doctor needs if none is named. A resource that cannot be
// listed becomes a Gap. If the user may not list all namespaces, Read falls back to the given namespace.
func (c *Client) Read(ctx context.Context, namespace string, only ...string) (*State, error) {
	var (
		s                                        State
		warnings, provisioning, cloning, binding []*v1.Event
		leases                                   []*coordinationv1.Lease
		endpoints                                []*v1.Endpoints //nolint:staticcheck // older provisioners lock these
	)
	all, ours := metav1.ListOptions{}, metav1.ListOptions{LabelSelector: protocol.Selector}
	events := func(items *[]*v1.Event, fields string) query {
		return query{core, Events, into(items, &v1.EventList{}), namespace, metav1.ListOptions{FieldSelector: fields}}
	}
	queries := slices.DeleteFunc([]query{
		{core, Claims, into(&s.Claims, &v1.PersistentVolumeClaimList{}), namespace, all},
		{core, Volumes, into(&s.Volumes, &v1.PersistentVolumeList{}), "", all},
		{storage, Classes, into(&s.Classes, &storagev1.StorageClassList{}), "", all},
		{storage, Drivers, into(&s.Drivers, &storagev1.CSIDriverList{}), "", all},
		{"/apis/" + snapshot.GroupVersion.String(), snapshot.Snapshots,
			into(&s.Snapshots, &snapshot.List[snapshot.VolumeSnapshot]{}), namespace, all},
		{core, Pods, into(&s.Pods, &v1.PodList{}), namespace, all},
		{core, Nodes, into(&s.Nodes, &v1.NodeList{}), "", all},
		events(&warnings, "type=Warning"),
		events(&provisioning, "type=Normal,reason="+kube.ReasonProvisioning),
		events(&cloning, "type=Normal,reason="+kube.ReasonCloning),
		{core, Reports, into(&s.Reports, &v1.ConfigMapList{}), "", ours},
		{coordination, Leases, into(&leases, &coordinationv1.LeaseList{}), protocol.LockNamespace, all},
		{core, Endpoints, into(&endpoints, &v1.EndpointsList{}), protocol.LockNamespace, all},
		{core, Quotas, into(&s.Quotas, &v1.ResourceQuotaList{}), namespace, all},
		{core, LimitRanges, into(&s.LimitRanges, &v1.LimitRangeList{}), namespace, all},
		{apps, StatefulSets, into(&s.StatefulSets, &appsv1.StatefulSetList{}), namespace, all},
		{apps, Deployments, into(&s.Deployments, &appsv1.DeploymentList{}), namespace, all},
		{apps, DaemonSets, into(&s.DaemonSets, &appsv1.DaemonSetList{}), "", ours},
		{rbac, Roles, into(&s.Roles, &rbacv1.RoleList{}), "", all},
		{rbac, RoleBindings, into(&s.RoleBindings, &rbacv1.RoleBindingList{}), "", all},
		{rbac, ClusterRoles, into(&s.ClusterRoles, &rbacv1.ClusterRoleList{}), "", all},
		{rbac, ClusterRoleBindings, into(&s.ClusterRoleBindings, &rbacv1.ClusterRoleBindingList{}), "", all},
	}, func(q query) bool {
		return !slices.Contains(only, q.resource) && (len(only) > 0 || q.resource == Deployments)
	})

	c.serverTime.Store(nil)
	client := c.Core.RESTClient()
	gaps, errs := make([]Gap, len(queries)), make([]error, len(queries))
	var running sync.WaitGroup
	for i, q := range queries {
		running.Go(func() { gaps[i], errs[i] = q.run(ctx, client, &s) })
	}
	running.Wait()
	// The first query is for the claims, without which no command has anything to report.
	switch err := errs[0]; {
	case ctx.Err() != nil:
		return nil, fmt.Errorf("interrupted: %w", ctx.Err())
	case err == nil, apierrors.IsForbidden(err):
	case kube.Unreachable(err):
		return nil, kube.CannotReach(c.Config.Host, err)
	case apierrors.IsUnauthorized(err):
		return nil, fmt.Errorf(
			"the cluster at %s does not accept these credentials; log in again, or check --kubeconfig and --context",
			c.Config.Host)
	default:
		return nil, fmt.Errorf(
			"the server at %s did not list the claims (%.200s); check that it is a working Kubernetes cluster, and --kubeconfig and --context",
			c.Config.Host, err.Error())
	}
	s.Now = ptr.Deref(c.serverTime.Load(), time.Now())
	s.Unseen = slices.Compact(slices.DeleteFunc(gaps, func(gap Gap) bool { return gap == Gap{} }))
	// Every new claim gets a Normal event in which Kubernetes says what the claim waits for. So these are read only for
	// a user who cannot learn the same from the classes. The other lists of events have recorded any gap.
	if len(only) == 0 && !s.Sees(Classes, "") {
		_, _ = events(&binding, "type=Normal,source="+PVController).run(ctx, client, &s)
	}
	s.Events, s.Locks = slices.Concat(warnings, provisioning, cloning, binding), locksIn(leases, endpoints)
	if s.Index(); !s.Setup.VolumeSnapshots {
		// A user is forbidden to list even what the cluster does not have.
		s.Unseen = slices.DeleteFunc(s.Unseen, func(gap Gap) bool { return gap.Resource == snapshot.Snapshots })
	}
	return &s, nil
}

func (q query) run(ctx context.Context, client rest.Interface, s *State) (gap Gap, err error) {
	listIn := func(namespace string) error {
		list, _, err := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			page := q.emptyList.DeepCopyObject()
			// client-go's default of ten retries, a second apart, makes a dead tunnel look like a hang.
			return page, client.Get().AbsPath(q.group).Namespace(namespace).Resource(q.resource).MaxRetries(1).
				UseProtobufAsDefault().VersionedParams(&options, scheme.ParameterCodec).Do(ctx).Into(page)
		}).List(ctx, q.selector)
		if err != nil {
			return err
		}
		return meta.EachListItem(list, q.add)
	}
	if q.resource != Reports {
		err = listIn(metav1.NamespaceAll)
	} else if s.Namespaces, err = kube.FindNamespaces(ctx, client); err == nil {
		err = listIn(s.Namespaces.Reports())
	}
	switch {
	case err == nil:
		return gap, nil
	case apierrors.IsNotFound(err) && q.resource == snapshot.Snapshots:
		s.LacksSnapshotAPI = true
		return gap, nil
	case !apierrors.IsForbidden(err):
		return Gap{q.resource, "", fmt.Sprintf("%.200s", err)}, err
	case q.fallbackNamespace != "" && listIn(q.fallbackNamespace) == nil:
		return Gap{q.resource, q.fallbackNamespace, Forbidden}, nil
	}
	return Gap{q.resource, "", Forbidden}, err
}
