package election

import (
	"context"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
)

// staleVersion lets an update create a lock. RBAC can limit such a creation to a name, which it cannot do for a POST.
// The API server ignores the version if the lock is missing, and answers with a conflict if the lock exists.
const staleVersion = "1"

// leaseClient creates a Lease with an update, for client-go's LeaseLock.
type leaseClient struct{ coordination.LeaseInterface }

func (c leaseClient) Leases(string) coordination.LeaseInterface { return c }

func (c leaseClient) Create(ctx context.Context, lease *coordinationv1.Lease, _ metav1.CreateOptions) (*coordinationv1.Lease, error) {
	lease.ResourceVersion = staleVersion
	return c.Update(ctx, lease, metav1.UpdateOptions{})
}
