//go:build linux

package roots

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/election"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// This file chooses the one agent that manages the shared root, among those whose node has the storage mounted.

// manager takes part in that election. While it wins, the agent serves the shared root as it does a root of its own.
type manager struct {
	api        *kube.API
	node, path string
	lease      *election.Lease
	remembered kube.Informer // the ConfigMap that has the root's ID
	wake       timers.Signal // for manage
	managing   atomic.Bool
	// mayRemember is set while the cluster has no ID, and checkStorage has found this node's folder fit to give it one.
	mayRemember atomic.Bool
	problem     atomic.Pointer[volume.Problem]

	// These are used only by the calls of checkStorage, which never overlap.
	watchdog      timers.Watchdog
	markerRemoved bool
	aloneSince    time.Time
}

// term returns the zero Term unless this agent manages the shared root right now.
func (m *manager) term() Term {
	if m.managing.Load() {
		if term := (Term{m.lease.Term(), m.rememberedID()}); term.Number != 0 && term.RootID != "" {
			return term
		}
	}
	return Term{}
}

// lastProblem says why this node cannot use the shared root, or is empty.
func (m *manager) lastProblem() volume.Problem { return *cmp.Or(m.problem.Load(), &volume.Problem{}) }

func (m *manager) rememberedObject() *v1.ConfigMap {
	return kube.Get[v1.ConfigMap](m.remembered, m.api.Namespaces.ReportKey(protocol.SharedRootName))
}

func (m *manager) rememberedID() string {
	id, _ := protocol.ReadSharedRootID(m.rememberedObject(), m.path)
	return id
}

// run stands for election for as long as mayManage is true, and calls manage while it holds the Lease.
func (m *manager) run(ctx context.Context, env *Env, manage func(context.Context, string)) {
	recheck := timers.NewSignal()
	kube.Notify(ctx, m.remembered, func(*v1.ConfigMap) {
		m.wake.Wake()
		recheck.Wake()
	})
	for ; ctx.Err() == nil; recheck.Wait(ctx, timers.QuickCheck) {
		if !m.mayManage(ctx, env) {
			continue
		}
		standing, withdraw := context.WithCancel(ctx)
		var running sync.WaitGroup
		running.Go(func() { m.lease.Run(standing, manage) })
		for fit := true; fit; fit = ctx.Err() == nil && m.mayManage(ctx, env) {
			recheck.Wait(ctx, timers.QuickCheck)
		}
		withdraw()
		running.Wait()
	}
}

// mayManage checks the node's storage, and publishes the result if that is a Problem.
func (m *manager) mayManage(ctx context.Context, env *Env) bool {
	err := m.rememberFromPVs(ctx, env.Caches)
	if err == nil {
		err = m.checkStorage(ctx, env.Self())
	}
	problem, _ := errors.AsType[volume.Problem](err)
	if problem != m.lastProblem() && problem.Code != "" {
		reason := kube.ReasonRootChanged
		if problem.Code == volume.CodeRootUnresponsive {
			reason = kube.ReasonRootUnresponsive
		}
		env.Events.WarnNode(m.node, reason, problem)
	}
	m.problem.Store(&problem)
	return err == nil
}

// manage runs while this agent holds the Lease. It closes the root before the Lease is released.
func (m *manager) manage(ctx context.Context, root *Root, termChanged func()) {
	klog.InfoS("Holding the shared root's Lease; this agent manages the shared volumes", "root", m.path)
	m.managing.Store(true)
	defer func() {
		m.managing.Store(false)
		root.endTerm()
		termChanged()
		klog.InfoS("No longer holding the shared root's Lease", "root", m.path)
	}()
	var log kube.ErrorLog
	var announced Term
	for ; ctx.Err() == nil; m.wake.Wait(ctx, timers.QuickCheck) {
		if m.rememberedID() == "" && m.mayRemember.Swap(false) {
			if err := m.remember(ctx); !kube.IsStaleWrite(err) {
				log.Report(err, "The shared root cannot be set up")
			}
		}
		if term := m.term(); term != announced {
			announced = term
			termChanged()
		}
	}
}

// rememberFromPVs is for a cluster whose ConfigMap is gone, as after an uninstallation. It returns errTooEarly until
// the cache has the ID again.
func (m *manager) rememberFromPVs(ctx context.Context, caches *kube.Caches) error {
	seen := m.rememberedObject()
	if _, found := protocol.ReadSharedRootID(seen, m.path); found {
		return nil
	}
	newest := &volume.PV{}
	for _, pv := range kube.All[volume.PV](caches.Volumes) {
		if _, within := volume.Within(m.path, pv.Dir); within && pv.RootID != "" && pv.Created.After(newest.Created) {
			newest = pv
		}
	}
	if newest.RootID == "" {
		return nil
	}
	m.mayRemember.Store(false)
	return cmp.Or(m.api.Publish(ctx, seen, protocol.SharedRoot(m.path, newest.RootID)), errTooEarly)
}

// remember sets the root up if it is new, and publishes its ID. No volume is made before the cluster has that ID.
func (m *manager) remember(ctx context.Context) error {
	seen := m.rememberedObject()
	err, _ := timers.Await(func() error {
		id, err := store.SetUp(m.path, func() error {
			if m.lease.Term() == 0 {
				return store.ErrNotManager
			}
			return nil
		})
		if err != nil {
			return err
		}
		return m.api.Publish(ctx, seen, protocol.SharedRoot(m.path, id))
	}, func() bool { return ctx.Err() != nil })
	return err
}
