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
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/leader"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/election"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/localpath"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// addon is one agent of many. It serves only its own node, and sends no events about the others.
type addon struct {
	*election.Addon
	*parts
	home, reports, shards kube.Informer
	// rivals has the pods of local-path-provisioner, which takes no lock, so that its pods are the only sign of it. A
	// pod counts until it has ended, also while it is starting or terminating. It is nil if no name has been taken
	// over.
	rivals  kube.Informer
	ready   atomic.Bool
	flagged readyFlag // what was last set in the first root
}

func newAddon(p *parts, id string) *addon {
	a := &addon{Addon: election.NewAddon(p.API, id, p.reconcileAll), parts: p}
	watch := func(fields, labels string) kube.Informer {
		return p.API.Informer(
			kube.Source{Resource: "configmaps", Namespace: p.API.Namespaces.Reports(), Fields: fields, Labels: labels})
	}
	a.home = watch(kube.Named(protocol.HomeName), "")
	a.reports = watch(kube.Named(protocol.ReportName(p.ThisNode.Name)), "")
	a.shards = watch("", protocol.ShardLabel+"="+protocol.ShardOwner(p.ThisNode.Name))
	const unfinished = "status.phase!=Succeeded,status.phase!=Failed"
	p.tracker.Pods = p.API.PodsWithClaims(unfinished + ",spec.nodeName=" + p.ThisNode.Name)
	p.informers = append(a.Informers(), a.home, p.Nodes, a.reports, a.shards, p.tracker.Pods)
	if p.capacity != nil {
		p.informers = append(p.informers, p.capacity.Pods)
	}
	if len(p.Setup.AlsoServe) > 0 {
		a.rivals = p.API.Informer(kube.Source{
			Resource: "pods", Fields: unfinished,
			Keep: func(obj runtime.Object) bool {
				pod, ok := obj.(*v1.Pod)
				return ok && localpath.RivalOf(pod, p.Setup.LocalPathNamespaces) != ""
			},
		})
		p.informers = append(p.informers, a.rivals)
	}
	return a
}

func (a *addon) MayServe(provisioner string) bool {
	return a.Addon.MayServe(provisioner) && !a.yields(provisioner)
}

// Run reports that the agent has stopped before it releases the Lease, so that the next leader knows.
func (a *addon) Run(ctx context.Context) error {
	kube.Notify(ctx, a.home, func(*v1.ConfigMap) { a.reconciler.EnqueueWaiting() })
	kube.Notify(ctx, a.Nodes, func(node *v1.Node) {
		if node.Name == a.ThisNode.Name {
			a.reconciler.EnqueueWaiting()
			a.reportDue.Wake()
		}
	})
	if a.rivals != nil {
		kube.Notify(ctx, a.rivals, func(*v1.Pod) {
			a.reconciler.EnqueueAll()
			a.reportDue.Wake()
		})
	}
	config := leader.Config{API: a.API, Caches: a.Caches, Events: a.Events, Election: a, SharedHolder: a.Roots.Holder}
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

// cached returns a ConfigMap of one of the informers, or nil.
func (a *addon) cached(informer kube.Informer, name string) *v1.ConfigMap {
	return kube.Get[v1.ConfigMap](informer, a.API.Namespaces.ReportKey(name))
}

func (a *addon) IsHome() bool {
	node := a.NodeObject()
	return node != nil && protocol.ReadHome(a.cached(a.home, protocol.HomeName)) == node.Name &&
		placement.MayBeHome(node)
}

func (a *addon) HandBack(ctx context.Context, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) bool {
	a.reportDue.Wake()
	if dataNode, _ := volume.Placed(claim); dataNode != "" || a.Setup.IsSharedClass(class) {
		return false
	}
	// The controller manager's annotation requeues the claim, and it is handed back then.
	if claim.Annotations[volume.AnnSelectedNode] == "" || volume.AwaitsAnnotation(claim, class) {
		return true
	}
	return kube.Patch(ctx, a.API.Core.PersistentVolumeClaims(claim.Namespace), claim,
		kube.Annotation(volume.AnnSelectedNode, nil)) == nil
}

// yields reports whether a name that has been taken over is left to its own provisioner right now.
func (a *addon) yields(provisioner string) bool {
	return slices.Contains(a.Setup.AlsoServe, provisioner) &&
		slices.ContainsFunc(kube.All[v1.Pod](a.rivals), func(pod *v1.Pod) bool {
			return localpath.ProvisionerOf(pod.Spec) == provisioner
		})
}
