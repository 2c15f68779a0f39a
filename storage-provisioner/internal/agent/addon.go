//go:build linux

package agent

import (
	"context"
	"errors"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/leader"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/election"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// addon is one agent of many. It serves only its own node, and sends no events about the others.
type addon struct {
	*election.Addon
	config   rightsConfig
	reporter *reporter
	home     kube.Informer
	rivals   rivals
}

// NewAddon returns the Rights of an agent of the addon's DaemonSet.
func NewAddon(c rightsConfig) Rights {
	rivals := newRivals(c.API)
	return &addon{
		Addon: election.NewAddon(c.API, c.identity(), c.RequeueAll), config: c, reporter: newReporter(c, rivals.yielded), rivals: rivals,
		home: watchConfigMaps(c.API, kube.Named(protocol.HomeName), ""),
	}
}

func (a *addon) Informers() []kube.Informer {
	return slices.Concat(a.Addon.Informers(), a.rivals.informers(), []kube.Informer{a.home, a.reporter.nodes, a.reporter.reports, a.reporter.shards})
}

func (a *addon) MayServe(provisioner string) bool {
	return a.Addon.MayServe(provisioner) && !a.rivals.yields(provisioner)
}

func (a *addon) LoadInventory()       { a.reporter.loadInventory() }
func (a *addon) NodeObject() *v1.Node { return a.reporter.ownNode() }
func (a *addon) ReportSoon()          { kube.Wake(a.reporter.wake) }
func (*addon) IsStock() bool          { return false }

// Run reports that the agent has stopped before it releases the Lease, so that the next leader knows.
func (a *addon) Run(ctx context.Context) error {
	c := a.config
	kube.Notify(ctx, a.home, func(*v1.ConfigMap) { c.RequeueWaiting() })
	a.reporter.notifyOfOwnNode(ctx, c.RequeueWaiting)
	a.rivals.watch(ctx, func() {
		c.RequeueAll()
		a.ReportSoon()
	})
	var electing sync.WaitGroup
	defer electing.Wait()
	electionCtx, resign := context.WithCancel(context.WithoutCancel(ctx))
	defer resign()
	electing.Go(func() {
		a.Addon.Run(electionCtx, func(ctx context.Context, expiredNode string) {
			leader.Run(ctx, leader.Config{API: c.API, Caches: c.Caches, Events: c.Events, Election: a, SharedHolder: c.SharedHolder}, expiredNode)
		})
	})
	return a.reporter.run(ctx)
}

func (a *addon) CheckReady() error {
	if !a.reporter.ready.Load() {
		return errors.New("the agent cannot publish its status to the cluster; see the agent's log for the reason")
	}
	return nil
}

func (a *addon) Node() volume.Node {
	node := a.config.Node
	if object := a.reporter.ownNode(); object != nil {
		node.Labels = object.Labels
	}
	return node
}

func (a *addon) Takes(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) bool {
	node := a.reporter.ownNode()
	if node == nil {
		return false
	} else if a.config.Node.IsSharedClass(class) {
		return a.config.Roots.Shared.IsManaged() && !volume.AwaitsSearch(claim)
	}
	if volume.NeedsExistingData(claim, class) {
		dataNode, decided := volume.Placed(claim)
		if !decided && !volume.HasOrigin(claim) {
			a.config.Rescan() // the leader is about to look for a directory to reuse, which may have just been made
		}
		if !decided || dataNode != "" && dataNode != node.Name {
			return false
		}
	}
	if selected := claim.Annotations[volume.AnnSelectedNode]; selected != "" {
		return selected == node.Name
	}
	home := protocol.ReadHome(kube.Get[v1.ConfigMap](a.home, a.config.API.Namespaces.ReportKey(protocol.HomeName)))
	// Only the leader sees every node's room, so it selects a node for each sized claim.
	if volume.WaitsForPod(class) || volume.IsSized(class) || home != node.Name || !protocol.MayBeHome(node) {
		return false
	}
	// The leader refuses a claim that the home node cannot serve, or sends it to another node.
	request, err := volume.NewRequest(claim, class, a.Node())
	if err != nil {
		return false
	}
	return a.config.Roots.At(request.Root()).Status().Fault == ""
}

func (a *addon) HandBack(ctx context.Context, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) bool {
	a.ReportSoon()
	if dataNode, _ := volume.Placed(claim); dataNode != "" || a.config.Node.IsSharedClass(class) {
		return false
	}
	// The controller manager's annotation requeues the claim, and it is handed back then.
	if claim.Annotations[volume.AnnSelectedNode] == "" || volume.AwaitsAnnotation(claim, class) {
		return true
	}
	return kube.Patch(ctx, a.config.API.Core.PersistentVolumeClaims(claim.Namespace), claim, kube.Annotation(volume.AnnSelectedNode, nil)) == nil
}
