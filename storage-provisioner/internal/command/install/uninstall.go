package install

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// revokeDelay gives the API server time to stop honouring RBAC objects that were deleted.
const revokeDelay = time.Second

// uninstallWithHelm warns of a parent chart, because the release then also has that chart's claims, which Helm would delete.
const uninstallWithHelm = "if the release has only our chart, run `helm uninstall %s`, which deletes no data; " +
	"if our chart is a dependency of another chart, remove that dependency and upgrade the release instead; then run this command again"

// Uninstall removes the addon's objects. It deletes no PV, no claim and no data.
func (c *Cluster) Uninstall(ctx context.Context) error {
	s, err := c.readState(ctx, "")
	if err != nil {
		return err
	}
	if err := s.checkNotHelm(uninstallWithHelm); err != nil {
		return err
	}
	// No pod can mount a volume while it is being moved, and only the agents can end that.
	if i := slices.IndexFunc(s.Volumes, isBeingMoved); i >= 0 && s.daemonSet.UID != "" {
		return fmt.Errorf("PV %s is being moved, so nothing was uninstalled; wait for `storage-provisioner move` or interrupt it, "+
			"or run `storage-provisioner doctor -A` if the move is stuck", describePV(s.Volumes[i]))
	}
	c.printf("Uninstalling from the cluster at %s", c.host)
	if s.daemonSet.UID == "" {
		c.printf("The addon's DaemonSet does not exist. Looking for other objects of the addon.")
		// After Helm or kubectl has deleted the DaemonSet, only the agents' reports say which provisioners were taken over.
		if s.Reports, err = c.listReports(ctx); err != nil {
			return err
		}
		s.Index()
	}
	if err := c.patchClasses(ctx, s.planClassRestore()); err != nil {
		return err
	}
	var locks []*manifest.Object
	for _, object := range slices.Backward(c.allObjects()) {
		switch kind := object.GetKind(); {
		case s.hasMinikubePod && object.GetNamespace() == metav1.NamespaceSystem && (kind == "ServiceAccount" || kind == "Endpoints"): // minikube's pod uses these too
		case kind == "StorageClass" && !isOurClass(s.Class(object.GetName())):
		case kind == "StorageClass" && s.belongsToMinikube(s.Class(object.GetName())):
			removeLabel := kube.Fields{"metadata": kube.Fields{"labels": kube.Fields{protocol.NameLabel: nil}}, "allowVolumeExpansion": nil}
			if err := c.patchClasses(ctx, []classPatch{{object.GetName(), "kept for minikube", removeLabel}}); err != nil {
				return err
			}
		case kind == "Lease" || kind == "Endpoints":
			locks = append(locks, object)
		default:
			if err := c.removeIfOurs(ctx, object); err != nil {
				return err
			}
		}
	}
	// An agent that is still running would recreate the locks, its report and its capacities until it loses its rights.
	time.Sleep(revokeDelay)
	for _, object := range locks {
		if err := c.removeIfOurs(ctx, object); err != nil {
			return err
		}
	}
	if err := c.removeLocksRole(ctx); err != nil {
		return err
	}
	if err := c.removeReports(ctx); err != nil {
		return err
	}
	if err := c.removeCapacities(ctx); err != nil {
		return err
	}
	c.warnOfAddonManager(s)
	volumes, err := c.removeFinalizers(ctx, func(*v1.PersistentVolume) bool { return false })
	if err != nil {
		return err
	}
	former := s.Setup
	s.Setup = volume.Setup{}
	if err := c.giveBack(ctx, s, former); err != nil {
		return err
	}
	c.listRemaining(slices.DeleteFunc(volumes, func(pv *v1.PersistentVolume) bool { return !former.ServesPV(pv) }))
	return nil
}

func isBeingMoved(pv *v1.PersistentVolume) bool { return volume.MoveOf(pv).ID != "" }

// allObjects returns every object that an installation may have.
func (c *Cluster) allObjects() []*manifest.Object {
	objects := slices.Concat(manifest.Objects(manifest.Options{Namespaces: c.namespaces}), manifest.SizedObjects(c.namespaces), manifest.SharedObjects(c.namespaces))
	// A kustomize overlay has also put unused copies of the locks in the agents' namespace.
	for _, object := range objects {
		if object.GetNamespace() == protocol.LockNamespace && c.namespaces.Agents() != protocol.LockNamespace {
			moved := object.DeepCopy()
			moved.SetNamespace(c.namespaces.Agents())
			objects = append(objects, moved)
		}
	}
	return objects
}

// belongsToMinikube reports whether minikube created a class, which has our label only because our manifests were
// applied over it.
func (s *state) belongsToMinikube(class *storagev1.StorageClass) bool {
	return s.isMinikube() && class.Name == protocol.StandardClass && !slices.ContainsFunc(class.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == protocol.Name && entry.Operation == metav1.ManagedFieldsOperationApply
	})
}

func (c *Cluster) removeIfOurs(ctx context.Context, object *manifest.Object) error {
	if existing, err := c.metadataOf(ctx, pathOf(object)); err != nil || !protocol.HasLabel(existing) {
		return err
	}
	if err := c.remove(ctx, pathOf(object)); err != nil {
		return fmt.Errorf("cannot delete %s: %w", nameOf(object), err)
	}
	c.reportChange(nameOf(object), "deleted")
	return nil
}

func (c *Cluster) reportsPath() string {
	return namespacesPath + "/" + c.namespaces.Reports() + "/configmaps"
}

func (c *Cluster) listReports(ctx context.Context) ([]*v1.ConfigMap, error) {
	return list[v1.ConfigMap](ctx, c, c.reportsPath(), &v1.ConfigMapList{}, metav1.ListOptions{LabelSelector: protocol.Selector})
}

func (c *Cluster) removeReports(ctx context.Context) error {
	reports, err := c.listReports(ctx)
	for _, report := range reports {
		if err := c.remove(ctx, c.reportsPath()+"/"+report.Name); err != nil {
			return err
		}
	}
	if len(reports) > 0 {
		c.reportChange(text.Count(len(reports), "ConfigMap")+" of the agents", "deleted")
	}
	return err
}

// removeFinalizers takes our finalizer off each PV that is not served any more, since no agent is left to
// do that. After a new installation the agents add the finalizer again. It returns all PVs.
func (c *Cluster) removeFinalizers(ctx context.Context, isServed func(*v1.PersistentVolume) bool) ([]*v1.PersistentVolume, error) {
	volumes, err := list[v1.PersistentVolume](ctx, c, volumesPath, &v1.PersistentVolumeList{}, metav1.ListOptions{})
	for _, pv := range volumes {
		if volume.HasFinalizer(pv) && !isServed(pv) {
			patch := kube.Fields{"metadata": kube.Fields{"$deleteFromPrimitiveList/finalizers": []string{volume.Finalizer}}}
			if err := c.patch(ctx, types.StrategicMergePatchType, volumesPath+"/"+pv.Name, patch); err != nil {
				return nil, fmt.Errorf("cannot take the finalizer off PV %s: %w; run this command again, or run: %s", pv.Name, err, volume.RemoveFinalizerCommand(pv.Name))
			}
		}
	}
	return volumes, err
}
