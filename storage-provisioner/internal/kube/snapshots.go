package kube

import (
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/snapshot"
)

func init() { snapshot.AddToScheme(scheme.Scheme) }

// Snapshots returns the client for the VolumeSnapshots of a namespace.
func (a *API) Snapshots(namespace string) *gentype.Client[*snapshot.VolumeSnapshot] {
	return gentype.NewClient(snapshot.Snapshots, a.snapshots, scheme.ParameterCodec, namespace,
		zero[snapshot.VolumeSnapshot])
}

// SnapshotContents returns the client for VolumeSnapshotContents.
func (a *API) SnapshotContents() *gentype.Client[*snapshot.VolumeSnapshotContent] {
	return gentype.NewClient(snapshot.Contents, a.snapshots, scheme.ParameterCodec, "",
		zero[snapshot.VolumeSnapshotContent])
}

// SnapshotClasses returns the client for VolumeSnapshotClasses.
func (a *API) SnapshotClasses() *gentype.Client[*snapshot.VolumeSnapshotClass] {
	return gentype.NewClient(snapshot.Classes, a.snapshots, scheme.ParameterCodec, "",
		zero[snapshot.VolumeSnapshotClass])
}

func zero[T any]() *T { return new(T) }
