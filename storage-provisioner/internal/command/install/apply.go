package install

import (
	"context"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

const unchanged = "unchanged"

// apply applies an object on the server, and says whether that changed the object.
func (c *Cluster) apply(ctx context.Context, object *manifest.Object) error {
	var before map[string]any
	existed, err := c.read(ctx, pathOf(object), &before)
	if err != nil {
		return err
	}
	after, err := c.write(ctx, c.client.Patch(types.ApplyPatchType).AbsPath(pathOf(object)).Param("force", "true"), object)
	switch {
	case c.dryRun && apierrors.IsNotFound(err), err == nil && !existed: // a dry run has not created the object's namespace
		c.reportChange(nameOf(object), "created")
	case err != nil:
		return fmt.Errorf("cannot apply %s: %w", nameOf(object), err)
	case reflect.DeepEqual(withoutServerFields(before), withoutServerFields(after)):
		c.reportChange(nameOf(object), unchanged)
	default:
		c.reportChange(nameOf(object), "applied")
	}
	return nil
}

// withoutServerFields removes the fields that change although the user's settings do not.
func withoutServerFields(object map[string]any) map[string]any {
	delete(object, "status")
	unstructured.RemoveNestedField(object, "metadata", "resourceVersion")
	unstructured.RemoveNestedField(object, "metadata", "managedFields")
	return object
}

// removeFormerPort takes the metrics port out of the DaemonSet if its number changes. Applying another number would
// keep a port that kubectl has applied, and the API server refuses two ports of one name.
func (c *Cluster) removeFormerPort(ctx context.Context, s *state, wanted *manifest.Object, listen string) error {
	former := manifest.PortOf(manifest.ListenIn(s.installedArgs()))
	if former == 0 || former == manifest.PortOf(listen) {
		return nil
	} else if c.dryRun {
		// A dry run does not store the removal, so it must not apply the new port.
		containers, _, _ := unstructured.NestedFieldNoCopy(wanted.Object, "spec", "template", "spec", "containers")
		delete(containers.([]any)[0].(map[string]any), "ports")
	}
	return c.patchPodSpec(ctx, kube.Fields{"containers": []kube.Fields{{"name": protocol.Name, "ports": []kube.Fields{{"containerPort": former, "$patch": "delete"}}}}})
}

func (c *Cluster) patchPodSpec(ctx context.Context, pod kube.Fields) error {
	if err := c.patch(ctx, types.StrategicMergePatchType, c.daemonSetPath(), kube.Fields{"spec": kube.Fields{"template": kube.Fields{"spec": pod}}}); err != nil {
		return fmt.Errorf("cannot change daemonset/%s: %w", protocol.Name, err)
	}
	return nil
}
