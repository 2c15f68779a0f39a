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

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// This file holds all that differs between running under minikube's stock rights (stock.go)
// and under the addon's (addon.go).

// Rights is how an agent takes part in the cluster.
type Rights interface {
	// Informers must be synced before any other method is called.
	Informers() []kube.Informer
	// LoadInventory puts in the inventory what an earlier run published.
	LoadInventory()
	// Run takes part in the election and publishes the inventory, until ctx ends. It fails only if the agent has to be restarted.
	Run(ctx context.Context) error
	// CheckReady returns nil while the agent is serving.
	CheckReady() error

	IsStock() bool
	Leads() bool
	// MayServe reports whether the claims and PVs of a provisioner name may be worked on right now.
	MayServe(provisioner string) bool

	// Node returns the agent's node, with the latest labels that are known.
	Node() volume.Node
	// NodeObject returns the agent's Node, or nil if it is deleted or cannot be read.
	NodeObject() *v1.Node
	// ReportSoon is called when Config.Offers has a new result.
	ReportSoon()
	// Takes reports whether this agent is the one to serve or refuse a claim.
	Takes(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) bool
	// HandBack gives up a claim that a root cannot take, and reports whether another node may get it.
	HandBack(ctx context.Context, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) bool
}

// Config is what the two implementations of Rights use.
type rightsConfig struct {
	API       *kube.API
	Node      volume.Node // as it was at the start
	Roots     *roots.Set
	Caches    *kube.Caches
	Events    *kube.Events
	Inventory *monitor.Inventory
	Mailbox   *protocol.Mailbox

	// RequeueAll is called when the agent may serve more than before, and RequeueWaiting when the result of Takes may have changed.
	RequeueAll, RequeueWaiting func()
	// Rescan has the roots searched for directories that were made by hand.
	Rescan func()
	// SharedHolder is as in leader.Config.
	SharedHolder func() (node, renewal string)
	// Offers returns the value of protocol.Report.Offers.
	Offers func() map[string]protocol.Offer
}

// Identity stays the same across restarts. That is safe because it names a root, and only one process can lock that root.
func Identity(node, firstRoot string) string {
	hostname, _ := os.Hostname()
	root := sha256.Sum256([]byte(firstRoot))
	return fmt.Sprintf("%s/%x", cmp.Or(node, hostname), root[:4])
}

func (c rightsConfig) identity() string { return Identity(c.Node.Name, c.Node.Roots[0]) }
