package clusterstate

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
)

const callTimeout = 30 * time.Second

const (
	core         = "/api/v1"
	storage      = "/apis/storage.k8s.io/v1"
	coordination = "/apis/coordination.k8s.io/v1"
	rbac         = "/apis/rbac.authorization.k8s.io/v1"
)

// source is one list call. If that is forbidden, it is made again in the namespace fallback.
type source struct {
	group, resource     string
	into                runtime.Object
	namespace, fallback string
	fields, labels      string
}

// Read makes all its calls at once, and takes what it may not list for a Gap. It reads only the
// named resources, if there are any. namespace is for a user who may not look at all of them.
func Read(ctx context.Context, config *rest.Config, namespace string, only ...string) (*State, error) {
	var (
		claims                 v1.PersistentVolumeClaimList
		volumes                v1.PersistentVolumeList
		classes                storagev1.StorageClassList
		drivers                storagev1.CSIDriverList
		pods                   v1.PodList
		nodes                  v1.NodeList
		warnings, provisioning v1.EventList
		cloning                v1.EventList
		reports                v1.ConfigMapList
		leases                 coordinationv1.LeaseList
		endpoints              v1.EndpointsList
		roles                  rbacv1.RoleList
		roleBindings           rbacv1.RoleBindingList
		clusterRoles           rbacv1.ClusterRoleList
		clusterRoleBindings    rbacv1.ClusterRoleBindingList
	)
	s, err := listAll(ctx, config, slices.DeleteFunc([]source{
		{group: core, resource: Claims, into: &claims, fallback: namespace},
		{group: core, resource: Volumes, into: &volumes},
		{group: storage, resource: Classes, into: &classes},
		{group: storage, resource: Drivers, into: &drivers},
		{group: core, resource: Pods, into: &pods, fallback: namespace},
		{group: core, resource: Nodes, into: &nodes},
		{group: core, resource: Events, into: &warnings, fallback: namespace, fields: "type=Warning"},
		{group: core, resource: Events, into: &provisioning, fallback: namespace, fields: "type=Normal,reason=" + kube.ReasonProvisioning},
		{group: core, resource: Events, into: &cloning, fallback: namespace, fields: "type=Normal,reason=" + kube.ReasonCloning},
		{group: core, resource: Reports, into: &reports, namespace: nodeapi.Namespace, labels: manifest.Selector},
		{group: coordination, resource: Leases, into: &leases, fallback: nodeapi.LockNamespace},
		{group: core, resource: Endpoints, into: &endpoints, fallback: nodeapi.LockNamespace},
		{group: rbac, resource: Roles, into: &roles},
		{group: rbac, resource: RoleBindings, into: &roleBindings},
		{group: rbac, resource: ClusterRoles, into: &clusterRoles},
		{group: rbac, resource: ClusterRoleBindings, into: &clusterRoleBindings},
	}, func(s source) bool { return len(only) > 0 && !slices.Contains(only, s.resource) }))
	if err != nil {
		return nil, err
	}
	s.Claims, s.Volumes, s.Classes, s.Drivers = pointers(claims.Items), pointers(volumes.Items), pointers(classes.Items), pointers(drivers.Items)
	s.Pods, s.Nodes, s.Reports = pointers(pods.Items), pointers(nodes.Items), pointers(reports.Items)
	s.Events, s.Locks = pointers(slices.Concat(warnings.Items, provisioning.Items, cloning.Items)), locksIn(leases.Items, endpoints.Items)
	s.Roles, s.RoleBindings = pointers(roles.Items), pointers(roleBindings.Items)
	s.ClusterRoles, s.ClusterRoleBindings = pointers(clusterRoles.Items), pointers(clusterRoleBindings.Items)
	return s, nil
}

func listAll(ctx context.Context, config *rest.Config, sources []source) (*State, error) {
	var serverTime atomic.Pointer[time.Time]
	config = rest.CopyConfig(config)
	config.Timeout = callTimeout
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return clockReader{next, &serverTime} })
	api, err := kube.NewAPI(config)
	if err != nil {
		return nil, err
	}
	gaps, errs := make([]Gap, len(sources)), make([]error, len(sources))
	var listing sync.WaitGroup
	for i, from := range sources {
		listing.Go(func() { gaps[i], errs[i] = from.read(ctx, api.Core.RESTClient()) })
	}
	listing.Wait()
	// The claims are what both commands are about.
	if err := errs[0]; err != nil && !apierrors.IsForbidden(err) || ctx.Err() != nil {
		return nil, explain(ctx, config.Host, err)
	}
	return &State{Now: ptr.Deref(serverTime.Load(), time.Now()), Unseen: slices.Compact(slices.DeleteFunc(gaps, func(gap Gap) bool { return gap == Gap{} }))}, nil
}

func (s source) read(ctx context.Context, client rest.Interface) (Gap, error) {
	list := func(namespace string) error {
		request := client.Get().UseProtobufAsDefault().AbsPath(s.group).NamespaceIfScoped(namespace, namespace != "").Resource(s.resource)
		if s.fields != "" {
			request.Param("fieldSelector", s.fields)
		}
		if s.labels != "" {
			request.Param("labelSelector", s.labels)
		}
		// The default, ten a second apart, makes a dead tunnel look like a hang.
		return request.MaxRetries(1).Do(ctx).Into(s.into)
	}
	switch err := list(s.namespace); {
	case err == nil:
		return Gap{}, nil
	case !apierrors.IsForbidden(err):
		return Gap{Resource: s.resource, Reason: fmt.Sprintf("%.200s", err)}, err
	case s.fallback != "" && list(s.fallback) == nil:
		return Gap{Resource: s.resource, Except: s.fallback, Reason: "forbidden"}, nil
	default:
		return Gap{Resource: s.resource, Reason: "forbidden"}, err
	}
}

func explain(ctx context.Context, host string, err error) error {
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

// clockReader matters for a cluster in a virtual machine, whose clock is often wrong after a sleep.
type clockReader struct {
	next http.RoundTripper
	now  *atomic.Pointer[time.Time]
}

func (c clockReader) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.next.RoundTrip(request)
	if err == nil {
		// The earliest, since a lock that was read then would seem to have lapsed by the end of a slow list.
		if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
			c.now.CompareAndSwap(nil, &date)
		}
	}
	return response, err
}

func (c clockReader) WrappedRoundTripper() http.RoundTripper { return c.next }

func pointers[T any](items []T) []*T {
	all := make([]*T, len(items))
	for i := range items {
		all[i] = &items[i]
	}
	return all
}
