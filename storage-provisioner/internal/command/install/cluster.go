// Package install puts the addon into a cluster and removes the addon again. It reads the cluster first (state.go),
// decides in pure functions (classes.go, roots.go), and only then writes.
package install

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

const (
	classesPath     = "/apis/storage.k8s.io/v1/storageclasses"
	volumesPath     = "/api/v1/persistentvolumes"
	nodesPath       = "/api/v1/nodes"
	namespacesPath  = "/api/v1/namespaces"
	minikubePodPath = namespacesPath + "/" + metav1.NamespaceSystem + "/pods/" + protocol.Name
)

// agentsPath returns the path of a core resource in the agents' namespace.
func (c *Cluster) agentsPath(resource string) string {
	return path.Join(namespacesPath, c.namespaces.Agents(), resource)
}

func (c *Cluster) daemonSetPath() string {
	return path.Join("/apis/apps/v1/namespaces", c.namespaces.Agents(), "daemonsets", protocol.Name)
}

// Cluster is the cluster that install or uninstall works on. Requests are built from URL paths, because a typed client
// for each kind in the addon would make the binary much larger.
type Cluster struct {
	client rest.Interface
	host   string
	out    io.Writer
	dryRun bool

	namespaces protocol.Namespaces // as installed, or as chosen for a first installation
}

// Connect returns a Cluster that prints its progress to out. It sends no request. With dryRun, the API server validates
// each write and stores nothing.
func Connect(config *rest.Config, out io.Writer, dryRun bool) (*Cluster, error) {
	api, err := kube.NewAPI(config)
	if err != nil {
		return nil, err
	}
	return &Cluster{client: api.Core.RESTClient(), host: config.Host, out: out, dryRun: dryRun}, nil
}

func (c *Cluster) printf(format string, args ...any) {
	_, _ = fmt.Fprintln(c.out, text.OneLine(fmt.Sprintf(format, args...)))
}

func (c *Cluster) printAll(lines []string) {
	for _, line := range lines {
		c.printf("%s", line)
	}
}

// reportChange prints what was done to an object.
func (c *Cluster) reportChange(object, description string) {
	if c.dryRun {
		description += " (dry run)"
	}
	c.printf("  %s: %s", object, description)
}

// explainError adds advice to the errors that any request can return. An API error stays in the chain.
func (c *Cluster) explainError(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return errInterrupted
	case kube.Unreachable(err):
		return kube.CannotReach(c.host, err)
	case apierrors.IsForbidden(err), apierrors.IsUnauthorized(err):
		return fmt.Errorf("%w; this command needs a cluster administrator's credentials", err)
	}
	return err
}

// read gets one object. It reports false if the object does not exist.
func (c *Cluster) read(ctx context.Context, path string, into any) (bool, error) {
	result := c.client.Get().AbsPath(path).Do(ctx)
	if err := result.Error(); apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return false, c.explainError(ctx, err)
	}
	data, _ := result.Raw()
	return true, c.explainError(ctx, json.Unmarshal(data, into))
}

// metadataOf returns an object's metadata, which is empty if the object does not exist.
func (c *Cluster) metadataOf(ctx context.Context, path string) (*metav1.PartialObjectMetadata, error) {
	var object metav1.PartialObjectMetadata
	_, err := c.read(ctx, path, &object)
	return &object, err
}

func list[T any](ctx context.Context, c *Cluster, path string, emptyList runtime.Object, options metav1.ListOptions) ([]*T, error) {
	items, err := cluster.List[T](ctx, func() *rest.Request { return c.client.Get().AbsPath(path) }, emptyList, options)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("the server at %s has no %s, so it is not a Kubernetes cluster; check --kubeconfig and --context", c.host, path)
	}
	return items, c.explainError(ctx, err)
}

// write returns the object as the API server has stored it.
func (c *Cluster) write(ctx context.Context, request *rest.Request, body any) (stored map[string]any, err error) {
	data, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	if c.dryRun {
		request.Param("dryRun", metav1.DryRunAll)
	}
	result := request.Param("fieldManager", protocol.Name).Body(data).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, c.explainError(ctx, err)
	}
	data, _ = result.Raw()
	return stored, json.Unmarshal(data, &stored)
}

func (c *Cluster) patch(ctx context.Context, kind types.PatchType, path string, change kube.Fields) error {
	_, err := c.write(ctx, c.client.Patch(kind).AbsPath(path), change)
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// remove deletes an object, except in a dry run. An object that is already gone is not an error.
func (c *Cluster) remove(ctx context.Context, path string) error {
	if c.dryRun {
		return nil
	}
	if err := c.client.Delete().AbsPath(path).Do(ctx).Error(); !apierrors.IsNotFound(err) {
		return c.explainError(ctx, err)
	}
	return nil
}

func pathOf(object *manifest.Object) string {
	resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	group, namespace := "/apis", ""
	if object.GetAPIVersion() == "v1" {
		group = "/api"
	}
	if object.GetNamespace() != "" {
		namespace = "namespaces/" + object.GetNamespace()
	}
	return path.Join(group, object.GetAPIVersion(), namespace, resource.Resource, object.GetName())
}

func nameOf(object *manifest.Object) string {
	return strings.ToLower(object.GetKind()) + "/" + object.GetName()
}
