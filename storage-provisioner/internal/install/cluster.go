// Package install puts the addon into a cluster and takes it out again. It looks first (look.go),
// decides in pure functions (classes.go, roots.go), and only then writes.
package install

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
)

const (
	callTimeout = 30 * time.Second

	classesPath   = "/apis/storage.k8s.io/v1/storageclasses"
	volumesPath   = "/api/v1/persistentvolumes"
	nodesPath     = "/api/v1/nodes"
	systemPath    = "/api/v1/namespaces/" + manifest.Namespace
	daemonSetPath = "/apis/apps/v1/namespaces/" + manifest.Namespace + "/daemonsets/" + manifest.Name
)

// Cluster is the one that a command works on. It is called by path, since a typed client for each
// kind in the addon would add much to the binary.
type Cluster struct {
	client rest.Interface
	host   string
	out    io.Writer
	dryRun bool
}

// Connect makes no call yet. Progress goes to out. With dryRun, the server checks each write and keeps none.
func Connect(config *rest.Config, out io.Writer, dryRun bool) (*Cluster, error) {
	config = rest.CopyConfig(config)
	config.Timeout = callTimeout
	api, err := kube.NewAPI(config)
	if err != nil {
		return nil, err
	}
	return &Cluster{client: api.Core.RESTClient(), host: config.Host, out: out, dryRun: dryRun}, nil
}

func (c *Cluster) say(format string, args ...any) {
	_, _ = fmt.Fprintln(c.out, text.OneLine(fmt.Sprintf(format, args...)))
}

// did reports a write.
func (c *Cluster) did(object, what string) {
	if c.dryRun {
		what += " (dry run)"
	}
	c.say("  %s: %s", object, what)
}

// explain keeps err's type, and adds the cure to the faults that any call may have.
func (c *Cluster) explain(ctx context.Context, err error) error {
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

// read takes query parameters as pairs. It reports false for an object that does not exist.
func (c *Cluster) read(ctx context.Context, path string, into any, query ...string) (bool, error) {
	request := c.client.Get().AbsPath(path)
	for i := 0; i < len(query); i += 2 {
		request.Param(query[i], query[i+1])
	}
	result := request.Do(ctx)
	if err := result.Error(); apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return false, c.explain(ctx, err)
	}
	data, _ := result.Raw()
	return true, c.explain(ctx, json.Unmarshal(data, into))
}

// metadataOf returns an empty result for an object that does not exist.
func (c *Cluster) metadataOf(ctx context.Context, path string) (*metav1.PartialObjectMetadata, error) {
	var object metav1.PartialObjectMetadata
	_, err := c.read(ctx, path, &object)
	return &object, err
}

func list[T any](ctx context.Context, c *Cluster, path string, query ...string) ([]*T, error) {
	var listed struct{ Items []*T }
	found, err := c.read(ctx, path, &listed, query...)
	if err == nil && !found {
		err = fmt.Errorf("the server at %s has no %s, so it is not a Kubernetes cluster; check --kubeconfig and --context", c.host, path)
	}
	return listed.Items, err
}

func (c *Cluster) write(ctx context.Context, request *rest.Request, body any) (created bool, err error) {
	data, err := json.Marshal(body)
	if err != nil {
		return false, err
	}
	if c.dryRun {
		request.Param("dryRun", metav1.DryRunAll)
	}
	err = request.Param("fieldManager", manifest.Name).Body(data).Do(ctx).WasCreated(&created).Error()
	return created, c.explain(ctx, err)
}

func (c *Cluster) apply(ctx context.Context, object *manifest.Object) error {
	created, err := c.write(ctx, c.client.Patch(types.ApplyPatchType).AbsPath(pathOf(object)).Param("force", "true"), object)
	switch {
	case err != nil:
		return fmt.Errorf("cannot apply %s: %w", nameOf(object), err)
	case created:
		c.did(nameOf(object), "created")
	default:
		c.did(nameOf(object), "applied")
	}
	return nil
}

func (c *Cluster) patch(ctx context.Context, kind types.PatchType, path string, change kube.Fields) error {
	_, err := c.write(ctx, c.client.Patch(kind).AbsPath(path), change)
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// remove does nothing on a dry run, and takes an object that is gone for one that it removed.
func (c *Cluster) remove(ctx context.Context, path string) error {
	if c.dryRun {
		return nil
	}
	if err := c.client.Delete().AbsPath(path).Do(ctx).Error(); !apierrors.IsNotFound(err) {
		return c.explain(ctx, err)
	}
	return nil
}

func pathOf(object *manifest.Object) string {
	group, namespace, resource := "/apis", "", strings.ToLower(object.GetKind())
	if object.GetAPIVersion() == "v1" {
		group = "/api"
	}
	if object.GetNamespace() != "" {
		namespace = "namespaces/" + object.GetNamespace()
	}
	if strings.HasSuffix(resource, "ss") {
		resource += "e"
	}
	return path.Join(group, object.GetAPIVersion(), namespace, strings.TrimSuffix(resource, "s")+"s", object.GetName())
}

func nameOf(object *manifest.Object) string {
	return strings.ToLower(object.GetKind()) + "/" + object.GetName()
}
