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

// Manager takes part in that election. While it wins, the agent serves the shared root as it does a root of its own.
type Manager struct {
	api        *kube.API
	node, path string
	lease      *election.Lease
	remembered kube.Informer // the ConfigMap that has the root's ID
	wake       chan struct{} // for manage
	managing   atomic.Bool
	// mayRemember is set while the cluster has no ID, and checkStorage has found this node's folder fit to give it one.
	mayRemember atomic.Bool
	problem     atomic.Pointer[volume.Problem]

	// These are used only by the calls of checkStorage, which never overlap.
	watchdog      timers.Watchdog
	markerRemoved bool
	aloneSince    time.Time
}

// New makes no API call. identity is the agent's in its elections.
func NewManager(api *kube.API, node, identity string) *Manager {
	m := &Manager{api: api, node: node, path: api.Setup.SharedRoot, wake: make(chan struct{}, 1)}
	m.lease = election.NewLease(api, protocol.SharedLeaseName, identity, func() { kube.Wake(m.wake) })
	return m
}

// NewInformers is called once, when the agent knows its namespaces. The informers must be in sync before Run is called.
func (m *Manager) NewInformers() []kube.Informer {
	m.remembered = m.api.Informer(kube.Source{Resource: "configmaps", Namespace: m.api.Namespaces.Reports(), Fields: kube.Named(protocol.SharedRootName)})
	return []kube.Informer{m.lease.Informer, m.remembered}
}

// Term returns the zero Term unless this agent manages the shared root right now.
func (m *Manager) Term() Term {
	if !m.managing.Load() {
		return Term{}
	} else if number, id := m.lease.Term(), m.rememberedID(); number != 0 && id != "" {
		return Term{Number: number, RootID: id}
	}
	return Term{}
}

// Holder is election.Lease.Holder.
func (m *Manager) Holder() (node, renewal string) { return m.lease.Holder() }

// Problem says why this node cannot use the shared root, or is empty.
func (m *Manager) Problem() volume.Problem { return *cmp.Or(m.problem.Load(), &volume.Problem{}) }

func (m *Manager) rememberedObject() *v1.ConfigMap {
	return kube.Get[v1.ConfigMap](m.remembered, m.api.Namespaces.ReportKey(protocol.SharedRootName))
}

func (m *Manager) rememberedID() string {
	return protocol.ReadSharedRootID(m.rememberedObject(), m.path)
}

// Agent is the rest of the agent.
type ManagerConfig struct {
	Root   *Root
	Caches *kube.Caches
	Events *kube.Events
	Node   func() volume.Node
	// TermChanged is called when the agent has begun or has ceased to manage the root.
	TermChanged func()
}

// Run takes part in the election whenever the node has the storage. It returns once ctx has ended and the Lease is released.
func (m *Manager) Run(ctx context.Context, agent ManagerConfig) {
	recheck := make(chan struct{}, 1)
	kube.Notify(ctx, m.remembered, func(*v1.ConfigMap) {
		kube.Wake(m.wake)
		kube.Wake(recheck)
	})
	var withdraw func()
	for ctx.Err() == nil {
		err := m.rememberFromPVs(ctx, agent.Caches)
		if err == nil {
			err = m.checkStorage(ctx, agent.Node())
		}
		if m.report(agent.Events, err); err == nil && withdraw == nil {
			withdraw = m.enterElection(ctx, agent)
		} else if err != nil && withdraw != nil {
			withdraw()
			withdraw = nil
		}
		select {
		case <-ctx.Done():
		case <-recheck:
		case <-time.After(timers.Check):
		}
	}
	if withdraw != nil {
		withdraw()
	}
}

// report publishes the result of checkStorage, if that is a Problem.
func (m *Manager) report(events *kube.Events, err error) {
	problem, _ := errors.AsType[volume.Problem](err)
	if problem != m.Problem() && problem.Code != "" {
		reason := kube.ReasonRootChanged
		if problem.Code == volume.CodeRootUnresponsive {
			reason = kube.ReasonRootUnresponsive
		}
		events.WarnNode(m.node, reason, problem)
	}
	m.problem.Store(&problem)
}

func (m *Manager) enterElection(ctx context.Context, agent ManagerConfig) (withdraw func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { m.lease.Run(ctx, func(ctx context.Context, _ string) { m.manage(ctx, agent) }) })
	return func() {
		cancel()
		running.Wait()
	}
}

// manage runs while this agent holds the Lease. It closes the root before the Lease is released.
func (m *Manager) manage(ctx context.Context, agent ManagerConfig) {
	klog.InfoS("Holding the shared root's Lease; this agent manages the shared volumes", "root", m.path)
	m.managing.Store(true)
	defer func() {
		m.managing.Store(false)
		agent.Root.EndTerm()
		agent.TermChanged()
		klog.InfoS("No longer holding the shared root's Lease", "root", m.path)
	}()
	var log kube.ErrorLog
	var announced Term
	for ctx.Err() == nil {
		if m.rememberedID() == "" && m.mayRemember.Swap(false) {
			if err := m.remember(ctx); !kube.IsStaleWrite(err) {
				log.Report(err, "The shared root cannot be set up")
			}
		}
		if term := m.Term(); term != announced {
			announced = term
			agent.TermChanged()
		}
		select {
		case <-ctx.Done():
		case <-m.wake:
		case <-time.After(timers.Check):
		}
	}
}

// rememberFromPVs is for a cluster whose ConfigMap is gone, as after an uninstallation. It returns errTooEarly until the cache has the ID again.
func (m *Manager) rememberFromPVs(ctx context.Context, caches *kube.Caches) error {
	seen := m.rememberedObject()
	if protocol.IsAboutSharedRoot(seen, m.path) {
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
func (m *Manager) remember(ctx context.Context) error {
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
