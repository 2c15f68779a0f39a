package kube

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// NamespaceWasDeletedSince reports whether the namespace of a claim that was created at a time has been deleted, even if
// its name is in use again. It reports false for a claim that is older than the cluster, which was then rebuilt.
func (a *API) NamespaceWasDeletedSince(ctx context.Context, name string, claimed time.Time) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	namespace, err := a.Core.Namespaces().Get(ctx, name, metav1.GetOptions{})
	if err == nil && !namespace.CreationTimestamp.After(claimed) || err != nil && !apierrors.IsNotFound(err) {
		return false, err
	}
	// This namespace cannot be deleted, so it is as old as the cluster.
	system, err := a.Core.Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	return err == nil && !system.CreationTimestamp.After(claimed), err
}
