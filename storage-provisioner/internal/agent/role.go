//go:build linux

package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// role is all that differs between minikube's stock rights (solo.go) and the addon's (member.go).
type role interface {
	// informers are synced before any other method is called.
	informers() []kube.Informer
	// Run takes part in the election until ctx ends.
	Run(ctx context.Context)
	Leads() bool
	MayServe(provisioner string) bool
	// whyNotReady returns "" for an agent that is serving.
	whyNotReady() string
	// publish replaces the inventory in the cluster, soon.
	publish(nodeapi.Inventory)

	// currentNode has the latest labels that are known.
	currentNode() volume.Node
	// takes reports whether a claim is this agent's to serve or refuse.
	takes(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) bool
	// handBack is told that a root cannot take a claim, and reports whether another node may get it.
	handBack(ctx context.Context, claim *v1.PersistentVolumeClaim) bool

	// owns reports whether a PV is known to be this agent's to look after.
	owns(pv *v1.PersistentVolume) bool
	// protect adds to a new PV whatever keeps it from going before its data.
	protect(pv *v1.PersistentVolume)
	// patch changes a PV, or fails with errStockRights.
	patch(ctx context.Context, pv *v1.PersistentVolume, change kube.Fields) error
}

// identity stays the same across restarts. That is safe because it names a root, and the root's
// own lock admits one process.
func identity(config Config) string {
	hostname, _ := os.Hostname()
	root := sha256.Sum256([]byte(config.Roots[0]))
	return fmt.Sprintf("%s/%x", cmp.Or(config.NodeName, hostname), root[:4])
}
