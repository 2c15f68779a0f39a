//go:build linux

package agent

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/leader"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/election"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// addon is one agent of many. It serves only its own node, and sends no events about the others.
type addon struct {
	*election.Addon
	parts                 *parts
	home, reports, shards kube.Informer
	rivals                rivals
	ready                 atomic.Bool
	flagged               readyFlag // what was last set in the first root
}

func newAddon(p *parts, id string) *addon {
	watch := func(fields, labels string) kube.Informer {
		return p.API.Informer(kube.Source{Resource: "configmaps", Namespace: p.API.Namespaces.Reports(), Fields: fields, Labels: labels})
	}
	return &addon{
		Addon: election.NewAddon(p.API, id, p.reconcileAll), parts: p, rivals: newRivals(p.API),
		home:    watch(kube.Named(protocol.HomeName), ""),
		reports: watch(kube.Named(protocol.ReportName(p.NodeName())), ""),
		shards:  watch("", protocol.ShardLabel+"="+protocol.ShardOwner(p.NodeName())),
	}
}

func (a *addon) Informers() []kube.Informer {
	return slices.Concat(a.Addon.Informers(), a.rivals.informers(), []kube.Informer{a.home, a.parts.Nodes, a.reports, a.shards})
}

func (a *addon) MayServe(provisioner string) bool {
	return a.Addon.MayServe(provisioner) && !a.rivals.yields(provisioner)
}

// Run reports that the agent has stopped before it releases the Lease, so that the next leader knows.
func (a *addon) Run(ctx context.Context) error {
	p := a.parts
	kube.Notify(ctx, a.home, func(*v1.ConfigMap) { p.reconciler.EnqueueWaiting() })
	kube.Notify(ctx, p.Nodes, func(node *v1.Node) {
		if node.Name == p.NodeName() {
			p.reconciler.EnqueueWaiting()
			p.reportSoon()
		}
	})
	a.rivals.watch(ctx, func() {
		p.reconciler.EnqueueAll()
		p.reportSoon()
	})
	config := leader.Config{API: p.API, Caches: p.Caches, Events: p.Events, Election: a, SharedHolder: p.Roots.Holder}
	var electing sync.WaitGroup
	defer electing.Wait()
	electionCtx, resign := context.WithCancel(context.WithoutCancel(ctx))
	defer resign()
	electing.Go(func() {
		a.Addon.Run(electionCtx, func(ctx context.Context, expiredNode string) { leader.Run(ctx, config, expiredNode) })
	})
	return a.keepPublishing(ctx)
}

func (a *addon) CheckReady() error {
	if !a.ready.Load() {
		return errors.New("the agent cannot publish its status to the cluster; see the agent's log for the reason")
	}
	return nil
}

// ownNode returns nil while the Node is deleted.
func (a *addon) ownNode() *v1.Node { return a.parts.Node(a.parts.NodeName()) }

// cached returns a ConfigMap of one of the informers, or nil.
func (a *addon) cached(informer kube.Informer, name string) *v1.ConfigMap {
	return kube.Get[v1.ConfigMap](informer, a.parts.API.Namespaces.ReportKey(name))
}

func (a *addon) IsHome() bool {
	node := a.ownNode()
	return node != nil && protocol.ReadHome(a.cached(a.home, protocol.HomeName)) == node.Name && placement.MayBeHome(node)
}

func (a *addon) HandBack(ctx context.Context, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) bool {
	a.parts.reportSoon()
	if dataNode, _ := volume.Placed(claim); dataNode != "" || a.parts.Setup.IsSharedClass(class) {
		return false
	}
	// The controller manager's annotation requeues the claim, and it is handed back then.
	if claim.Annotations[volume.AnnSelectedNode] == "" || volume.AwaitsAnnotation(claim, class) {
		return true
	}
	return kube.Patch(ctx, a.parts.API.Core.PersistentVolumeClaims(claim.Namespace), claim, kube.Annotation(volume.AnnSelectedNode, nil)) == nil
}
