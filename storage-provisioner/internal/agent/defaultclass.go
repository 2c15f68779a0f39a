//go:build linux

package agent

import (
	"context"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// giveDefaultClass writes our default class on a claim that was made before there was one.
// Kubernetes does the same, but only when it next goes over all claims, up to 15 seconds later.
func (a *agent) giveDefaultClass(ctx context.Context, key string) error {
	claim := kube.Get[v1.PersistentVolumeClaim](a.caches.claims, key)
	class := volume.DefaultClass(kube.All[storagev1.StorageClass](a.caches.classes))
	if claim == nil || class == nil || !volume.Serves(class.Provisioner) || !a.role.Leads() {
		return nil
	}
	if _, set := volume.ClassOf(claim); set || !volume.Waiting(claim) || a.caches.existingMayFit(claim) {
		return nil
	}
	end, ok := a.begin(ctx, volume.NameFor(claim), class.Provisioner)
	if !ok {
		return nil
	}
	defer end()
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	claim = claim.DeepCopy()
	claim.Spec.StorageClassName = &class.Name
	_, err := a.api.Core.PersistentVolumeClaims(claim.Namespace).Update(ctx, claim, metav1.UpdateOptions{})
	// A claim that has changed comes round again. Before Kubernetes 1.26 the update is invalid.
	if kube.IsStaleWrite(err) || apierrors.IsInvalid(err) {
		return nil
	}
	return err
}
