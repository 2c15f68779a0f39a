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
	group, resource   string
	findNamespace     func(context.Context, rest.Interface) (string, error) // nil for all namespaces
	fallbackNamespace string
	fields, labels    string
	list              listFunc
}

type listFunc func(ctx context.Context, newRequest func() *rest.Request, options metav1.ListOptions) error

// into returns a listFunc that stores the items that it lists.
func into[T any](items *[]*T, emptyList runtime.Object) listFunc {
	return func(ctx context.Context, newRequest func() *rest.Request, options metav1.ListOptions) (err error) {
		*items, err = List[T](ctx, newRequest, emptyList, options)
		return err
	}
}

// Read lists the named resources concurrently, or all of them if none is named. A resource that cannot be listed
// becomes a Gap. If the user may not list all namespaces, Read falls back to the given namespace.
func (c *Client) Read(ctx context.Context, namespace string, only ...string) (*State, error) {
	var (
		s                               State
		warnings, provisioning, cloning []*v1.Event
		leases                          []*coordinationv1.Lease
		endpoints                       []*v1.Endpoints //nolint:staticcheck // older provisioners lock these
	)
	findReports := func(ctx context.Context, client rest.Interface) (_ string, err error) {
		s.Namespaces, err = kube.FindNamespaces(ctx, client)
		return s.Namespaces.Reports(), err
	}
	queries := slices.DeleteFunc([]query{
		{group: core, resource: Claims, list: into(&s.Claims, &v1.PersistentVolumeClaimList{}), fallbackNamespace: namespace},
		{group: core, resource: Volumes, list: into(&s.Volumes, &v1.PersistentVolumeList{})},
		{group: storage, resource: Classes, list: into(&s.Classes, &storagev1.StorageClassList{})},
		{group: storage, resource: Drivers, list: into(&s.Drivers, &storagev1.CSIDriverList{})},
		{group: core, resource: Pods, list: into(&s.Pods, &v1.PodList{}), fallbackNamespace: namespace},
		{group: core, resource: Nodes, list: into(&s.Nodes, &v1.NodeList{})},
		{group: core, resource: Events, list: into(&warnings, &v1.EventList{}), fallbackNamespace: namespace, fields: "type=Warning"},
		{group: core, resource: Events, list: into(&provisioning, &v1.EventList{}), fallbackNamespace: namespace, fields: "type=Normal,reason=" + kube.ReasonProvisioning},
		{group: core, resource: Events, list: into(&cloning, &v1.EventList{}), fallbackNamespace: namespace, fields: "type=Normal,reason=" + kube.ReasonCloning},
		{group: core, resource: Reports, list: into(&s.Reports, &v1.ConfigMapList{}), findNamespace: findReports, labels: protocol.Selector},
		{group: coordination, resource: Leases, list: into(&leases, &coordinationv1.LeaseList{}), fallbackNamespace: protocol.LockNamespace},
		{group: core, resource: Endpoints, list: into(&endpoints, &v1.EndpointsList{}), fallbackNamespace: protocol.LockNamespace},
		{group: core, resource: Quotas, list: into(&s.Quotas, &v1.ResourceQuotaList{}), fallbackNamespace: namespace},
		{group: core, resource: LimitRanges, list: into(&s.LimitRanges, &v1.LimitRangeList{}), fallbackNamespace: namespace},
		{group: apps, resource: StatefulSets, list: into(&s.StatefulSets, &appsv1.StatefulSetList{}), fallbackNamespace: namespace},
		{group: apps, resource: DaemonSets, list: into(&s.DaemonSets, &appsv1.DaemonSetList{}), labels: protocol.Selector},
		{group: rbac, resource: Roles, list: into(&s.Roles, &rbacv1.RoleList{})},
		{group: rbac, resource: RoleBindings, list: into(&s.RoleBindings, &rbacv1.RoleBindingList{})},
		{group: rbac, resource: ClusterRoles, list: into(&s.ClusterRoles, &rbacv1.ClusterRoleList{})},
		{group: rbac, resource: ClusterRoleBindings, list: into(&s.ClusterRoleBindings, &rbacv1.ClusterRoleBindingList{})},
	}, func(q query) bool { return len(only) > 0 && !slices.Contains(only, q.resource) })

	c.serverTime.Store(nil)
	gaps, errs := make([]Gap, len(queries)), make([]error, len(queries))
	var running sync.WaitGroup
	for i, q := range queries {
		running.Go(func() { gaps[i], errs[i] = q.run(ctx, c.Core.RESTClient()) })
	}
	running.Wait()
	// The first query is for the claims, without which no command has anything to report.
	if err := errs[0]; err != nil && !apierrors.IsForbidden(err) || ctx.Err() != nil {
		return nil, explainError(ctx, c.Config.Host, err)
	}
	s.Now = ptr.Deref(c.serverTime.Load(), time.Now())
	s.Unseen = slices.Compact(slices.DeleteFunc(gaps, func(gap Gap) bool { return gap == Gap{} }))
	s.Events, s.Locks = slices.Concat(warnings, provisioning, cloning), locksIn(leases, endpoints)
	if len(only) == 0 && !s.Sees(Classes, "") {
		s.Events = append(s.Events, readBindingEvents(ctx, c.Core.RESTClient(), namespace)...)
	}
	s.Index()
	return &s, nil
}

// readBindingEvents lists the Normal events in which Kubernetes says what a claim waits for. Every new claim gets such
// an event, so they are read only for a user who cannot learn the same from the classes.
func readBindingEvents(ctx context.Context, client rest.Interface, namespace string) (events []*v1.Event) {
	q := query{group: core, resource: Events, list: into(&events, &v1.EventList{}), fallbackNamespace: namespace, fields: "type=Normal,source=" + PVController}
	_, _ = q.run(ctx, client) // the other lists of events have recorded the gap
	return events
}

func (q query) run(ctx context.Context, client rest.Interface) (Gap, error) {
	listIn := func(namespace string) error {
		return q.list(ctx, func() *rest.Request {
			// client-go's default of ten retries, a second apart, makes a dead tunnel look like a hang.
			return client.Get().AbsPath(q.group).NamespaceIfScoped(namespace, namespace != "").Resource(q.resource).MaxRetries(1)
		}, metav1.ListOptions{FieldSelector: q.fields, LabelSelector: q.labels})
	}
	var namespace string
	var err error
	if q.findNamespace != nil {
		namespace, err = q.findNamespace(ctx, client)
	}
	if err == nil {
		err = listIn(namespace)
	}
	switch {
	case err == nil:
		return Gap{}, nil
	case !apierrors.IsForbidden(err):
		return Gap{Resource: q.resource, Reason: fmt.Sprintf("%.200s", err)}, err
	case q.fallbackNamespace != "" && listIn(q.fallbackNamespace) == nil:
		return Gap{Resource: q.resource, Except: q.fallbackNamespace, Reason: Forbidden}, nil
	default:
		return Gap{Resource: q.resource, Reason: Forbidden}, err
	}
}

func explainError(ctx context.Context, host string, err error) error {
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("interrupted: %w", ctx.Err())
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the cluster at %s does not accept these credentials; log in again, or check --kubeconfig and --context", host)
	case kube.Unreachable(err):
		return kube.CannotReach(host, err)
	}
	return fmt.Errorf("the server at %s did not list the claims (%.200s); check that it is a working Kubernetes cluster, and --kubeconfig and --context", host, err.Error())
}

// List fetches a list page by page and returns its items. newRequest returns a GET request for the resource, and
// emptyList is the list type whose items are of type T.
func List[T any](ctx context.Context, newRequest func() *rest.Request, emptyList runtime.Object, options metav1.ListOptions) (items []*T, err error) {
	list, _, err := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page := emptyList.DeepCopyObject()
		return page, newRequest().UseProtobufAsDefault().VersionedParams(&options, scheme.ParameterCodec).Do(ctx).Into(page)
	}).List(ctx, options)
	if err != nil {
		return nil, err
	}
	err = meta.EachListItem(list, func(item runtime.Object) error {
		items = append(items, any(item).(*T))
		return nil
	})
	return items, err
}
