//go:build linux

package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/lifecycle"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/election"
)

// rights is how an agent takes part in the cluster. It holds all that differs between running under minikube's stock
// rights and under the addon's, except that view.View knows whether it is the only agent.
type rights interface {
	lifecycle.Rights
	// MayServe reports whether the claims and PVs of a provisioner name may be worked on right now.
	MayServe(provisioner string) bool
	// LoadInventory puts in the inventory what an earlier run published.
	LoadInventory()
	// Run takes part in the election and publishes the inventory, until ctx ends. It fails only if the agent has to be
	// restarted.
	Run(ctx context.Context) error
	// CheckReady returns nil while the agent is serving.
	CheckReady() error
}

// identity stays the same across restarts. That is safe because it names a root, and only one process can lock that
// root.
func identity(node, firstRoot string) string {
	hostname, _ := os.Hostname()
	return fmt.Sprintf("%s/%.4x", cmp.Or(node, hostname), sha256.Sum256([]byte(firstRoot)))
}

// stock is the only agent. The Endpoints lock is the only object that it may write, so its inventory is on that lock.
type stock struct{ *election.Stock }

func (stock) LoadInventory() {}
func (stock) IsHome() bool   { return true }

func (s stock) Run(ctx context.Context) error {
	s.Stock.Run(ctx)
	return nil
}

func (s stock) CheckReady() error {
	if !s.Leads() {
		return errors.New("this provisioner does not hold the lock")
	}
	return nil
}

func (stock) HandBack(context.Context, *v1.PersistentVolumeClaim, *storagev1.StorageClass) bool {
	return false
}
