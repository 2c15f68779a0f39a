package install

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/manifest"
)

// snapshot is what the decisions are made from.
type snapshot struct {
	nodes     []*v1.Node
	classes   []*storagev1.StorageClass
	volumes   []*v1.PersistentVolume
	daemonSet appsv1.DaemonSet // empty if there is none
	stockPod  bool
}

func (c *Cluster) look(ctx context.Context) (s snapshot, err error) {
	if s.nodes, err = list[v1.Node](ctx, c, nodesPath); err != nil {
		return s, err
	}
	if s.classes, err = list[storagev1.StorageClass](ctx, c, classesPath); err != nil {
		return s, err
	}
	if s.volumes, err = list[v1.PersistentVolume](ctx, c, volumesPath); err != nil {
		return s, err
	}
	if _, err = c.read(ctx, daemonSetPath, &s.daemonSet); err != nil {
		return s, err
	}
	s.stockPod, err = c.read(ctx, systemPath+"/pods/"+manifest.Name, &v1.Pod{})
	return s, err
}

func (s snapshot) installedArgs() (args []string) {
	for _, container := range s.daemonSet.Spec.Template.Spec.Containers {
		args = append(args, container.Args...)
	}
	return args
}

func madeByUs(object metav1.Object) bool {
	return object.GetLabels()[manifest.NameLabel] == manifest.Name
}
