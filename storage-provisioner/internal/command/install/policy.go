package install

import (
	"context"
	"slices"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// policiesPath is not found on Kubernetes 1.29.
const policiesPath = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"

// removeLocksRole deletes the Role and the binding with which older manifests let the agents create any Lease or
// Endpoints. A kustomize overlay has moved them to the agents' namespace.
func (c *Cluster) removeLocksRole(ctx context.Context) error {
	for _, namespace := range slices.Compact([]string{protocol.LockNamespace, c.namespaces.Agents()}) {
		for _, kind := range []string{"RoleBinding", "Role"} {
			object := &manifest.Object{Object: map[string]any{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind}}
			object.SetNamespace(namespace)
			object.SetName(protocol.Name + "-locks")
			if err := c.removeIfOurs(ctx, object); err != nil {
				return err
			}
		}
	}
	return nil
}
