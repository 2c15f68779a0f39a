package install

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// checkKeepsSizedVolumes refuses agents that could not mount the existing sized volumes after a reboot.
func (s *state) checkKeepsSizedVolumes(addon manifest.Options) error {
	if i := slices.IndexFunc(s.Volumes, isSized); i >= 0 && !addon.SizedVolumes {
		return fmt.Errorf("PV %s is a sized volume, which only agents with --sized-volumes can mount, so nothing was changed; "+
			"install with --sized-volumes, or first clone each sized claim into the class local, and delete those claims and their PVs", describePV(s.Volumes[i]))
	}
	return nil
}

// removeNodeMounts takes the mounts for sized volumes out of the DaemonSet. Applying it without them would leave
// them there if kubectl has applied them too.
func (c *Cluster) removeNodeMounts(ctx context.Context) error {
	var mounts, volumes []kube.Fields
	for _, mount := range manifest.NodeMounts {
		mounts = append(mounts, kube.Fields{"mountPath": mount.InPod, "$patch": "delete"})
		volumes = append(volumes, kube.Fields{"name": mount.Name, "$patch": "delete"})
	}
	return c.patchPodSpec(ctx, kube.Fields{"volumes": volumes, "containers": []kube.Fields{{"name": protocol.Name, "volumeMounts": mounts}}})
}

// removeSizedObjects deletes what only sized volumes need, whoever applied it.
func (c *Cluster) removeSizedObjects(ctx context.Context, s *state) error {
	for _, object := range slices.Backward(manifest.SizedObjects(c.namespaces)) {
		if object.GetKind() == "StorageClass" && !isOurClass(s.Class(object.GetName())) {
			continue
		}
		if err := c.removeIfOurs(ctx, object); err != nil {
			return err
		}
	}
	if manifest.SizedIn(s.installedArgs()) {
		time.Sleep(revokeDelay) // until then, an agent that is still running would publish its capacities again
	}
	return c.removeCapacities(ctx)
}

func (c *Cluster) removeCapacities(ctx context.Context) error {
	capacitiesPath := "/apis/storage.k8s.io/v1/namespaces/" + c.namespaces.Reports() + "/csistoragecapacities"
	capacities, err := list[storagev1.CSIStorageCapacity](ctx, c, capacitiesPath, &storagev1.CSIStorageCapacityList{}, metav1.ListOptions{LabelSelector: protocol.Selector})
	for _, capacity := range capacities {
		if err := c.remove(ctx, capacitiesPath+"/"+capacity.Name); err != nil {
			return err
		}
		c.reportChange("csistoragecapacity/"+capacity.Name, "deleted")
	}
	return err
}

// reportSizedVolumes lists the sized volumes, and says what happens to them while no agent serves them.
func (c *Cluster) reportSizedVolumes(volumes []*v1.PersistentVolume) {
	volumes = slices.DeleteFunc(slices.Clone(volumes), func(pv *v1.PersistentVolume) bool { return !isSized(pv) })
	if len(volumes) == 0 {
		return
	}
	c.printf("These sized volumes remain, and none of their data is lost:")
	c.printAll(describeVolumes(volumes))
	c.printf("Each stays mounted until its node's next reboot. After that, its pods cannot start until you run `storage-provisioner install --sized-volumes`.")
	c.printf("Without that flag, a volume that is mounted cannot be reclaimed either.")
}

func isSized(pv *v1.PersistentVolume) bool { return volume.Provisioner(pv) == volume.SizedProvisioner }
