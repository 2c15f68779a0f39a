package install

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// state holds the objects from which install and uninstall decide what to do.
type state struct {
	cluster.State // only Nodes, Classes and Volumes are read; Setup is as installed, until install chooses another

	daemonSet      appsv1.DaemonSet // empty if the addon is not installed
	hasMinikubePod bool
	hasPolicies    bool
	localPaths     []localPath
	localPathsErr  error
}

// readState also sets c.namespaces. namespace is the one that the user has asked for, or "".
func (c *Cluster) readState(ctx context.Context, namespace string) (s *state, err error) {
	s = &state{}
	if s.Nodes, err = list[v1.Node](ctx, c, nodesPath, &v1.NodeList{}, metav1.ListOptions{}); err != nil {
		return s, err
	}
	if s.Classes, err = list[storagev1.StorageClass](ctx, c, classesPath, &storagev1.StorageClassList{}, metav1.ListOptions{}); err != nil {
		return s, err
	}
	if s.Volumes, err = list[v1.PersistentVolume](ctx, c, volumesPath, &v1.PersistentVolumeList{}, metav1.ListOptions{}); err != nil {
		return s, err
	}
	if s.daemonSet, err = c.findInstallation(ctx, namespace); err != nil {
		return s, err
	}
	s.Setup = manifest.SetupIn(s.installedArgs())
	// Credentials that were enough for an earlier release may not allow this, and still do for all but a take-over.
	if s.localPaths, s.localPathsErr = c.findLocalPaths(ctx); s.localPathsErr != nil && (!apierrors.IsForbidden(s.localPathsErr) || len(s.Setup.AlsoServe) > 0) {
		return s, s.localPathsErr
	}
	if s.hasPolicies, err = c.read(ctx, policiesPath, &struct{}{}); err != nil {
		return s, err
	}
	s.hasMinikubePod, err = c.read(ctx, minikubePodPath, &v1.Pod{})
	return s, err
}

func (s *state) installedArgs() (args []string) {
	for _, container := range s.daemonSet.Spec.Template.Spec.Containers {
		args = append(args, container.Args...)
	}
	return args
}

// installedImage returns "" if the addon is not installed.
func (s *state) installedImage() string {
	for _, container := range s.daemonSet.Spec.Template.Spec.Containers {
		if container.Name == protocol.Name {
			return container.Image
		}
	}
	return ""
}
