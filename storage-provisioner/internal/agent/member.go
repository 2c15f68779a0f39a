//go:build linux

package agent

import (
	"context"
	"sync"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/leader"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// member is the role of one agent of many. It keeps to its own node, and is silent on the rest.
type member struct {
	*leader.Team
	agent    *agent
	reporter *reporter
	home     kube.Informer
}

func newMember(a *agent, config Config, quit context.CancelCauseFunc) *member {
	return &member{
		Team: leader.NewTeam(a.api, identity(config), a.revisitAll), agent: a,
		reporter: newReporter(a, config.NodeName, quit), home: watchConfigMap(a.api, nodeapi.HomeName),
	}
}

func (m *member) informers() []kube.Informer {
	return append(m.Informers(), m.home, m.reporter.node, m.reporter.published)
}

// Run signs off before it resigns, so that the next leader knows that this agent has gone.
func (m *member) Run(ctx context.Context) {
	a := m.agent
	kube.Notify(ctx, m.home, func(*v1.ConfigMap) { a.revisitClaims() })
	kube.Notify(ctx, m.reporter.node, func(*v1.Node) { a.revisitClaims() })
	var campaigning sync.WaitGroup
	campaign, resign := context.WithCancel(context.WithoutCancel(ctx))
	campaigning.Go(func() {
		m.Team.Run(campaign, leader.View{Claims: a.caches.claims, Volumes: a.caches.volumes, Classes: a.caches.classes, Events: a.events})
	})
	// The last run may have died before it could list some trash, and the leader trusts what a live agent lists.
	if first := a.inventory(); len(first.Leftovers) > 0 {
		m.reporter.inventory.CompareAndSwap(nil, new(first.Encode(nodeapi.ReportLimit)))
	}
	m.reporter.run(ctx)
	resign()
	campaigning.Wait()
}

func (m *member) whyNotReady() string {
	if !m.reporter.ready.Load() {
		return "it cannot report to the cluster; the log says why"
	}
	return ""
}

func (m *member) publish(i nodeapi.Inventory) {
	m.reporter.inventory.Store(new(i.Encode(nodeapi.ReportLimit)))
	m.reporter.soon()
}

func (m *member) currentNode() volume.Node {
	node := m.agent.node
	if object := m.reporter.ownNode(); object != nil {
		node.Labels = object.Labels
	}
	return node
}

func (m *member) takes(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) bool {
	node := m.reporter.ownNode()
	if node == nil {
		return false
	}
	if volume.NeedsExistingData(claim, class) {
		dataNode, decided := volume.Placed(claim)
		if !decided {
			m.agent.takeStockSoon() // the leader is about to look for a directory that may have just been made
		}
		if !decided || dataNode != "" && dataNode != node.Name {
			return false
		}
	}
	if selected := claim.Annotations[volume.AnnSelectedNode]; selected != "" {
		return selected == node.Name
	}
	home := nodeapi.ReadHome(kube.Get[v1.ConfigMap](m.home, nodeapi.CacheKey(nodeapi.HomeName)))
	if volume.WaitsForPod(class) || home != node.Name || !nodeapi.MayBeHome(node) {
		return false
	}
	// What home cannot serve, the leader sends elsewhere or refuses.
	request, err := volume.NewRequest(claim, class, m.currentNode())
	if err != nil {
		return false
	}
	d := m.agent.disks.at(request.Root())
	return d.lastFault() == "" && !d.cramped.Load()
}

func (m *member) handBack(ctx context.Context, claim *v1.PersistentVolumeClaim) bool {
	m.reporter.soon()
	if dataNode, _ := volume.Placed(claim); dataNode != "" {
		return false
	}
	if claim.Annotations[volume.AnnSelectedNode] == "" {
		return true
	}
	claims := m.agent.api.Core.PersistentVolumeClaims(claim.Namespace)
	return kube.Patch(ctx, claims, claim, kube.Annotation(volume.AnnSelectedNode, nil)) == nil
}

func (m *member) owns(pv *v1.PersistentVolume) bool {
	if volume.LocationOf(pv).Is(m.agent.node) {
		return true
	}
	// The node may have been renamed, or unknown when the PV was made.
	disk := m.agent.disks.holding(volume.Dir(pv)).last()
	return disk != nil && disk.ID() == volume.RootID(pv) && disk.Has(pv.Name)
}

func (m *member) protect(pv *v1.PersistentVolume) {
	if pv.Spec.PersistentVolumeReclaimPolicy == v1.PersistentVolumeReclaimDelete && !volume.HasFinalizer(pv) {
		pv.Finalizers = append(pv.Finalizers, volume.Finalizer)
	}
}

func (m *member) patch(ctx context.Context, pv *v1.PersistentVolume, change kube.Fields) error {
	return kube.Patch(ctx, m.agent.api.Core.PersistentVolumes(), pv, change)
}
