// Package leader does the work that belongs to no node, in the agent that leads under the addon. It
// chooses the node of each claim that the scheduler does not place (claims.go), and handles the PVs
// whose node or agent is gone (volumes.go).
package leader

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// Config is what the leader shares with the agent that it runs in.
type Config struct {
	API *kube.API
	*kube.Caches
	Events   *kube.Events
	Election interface {
		Leads() bool
		MayServe(provisioner string) bool
	}
	// SharedHolder is election.Lease.Holder for the Lease of the shared root.
	SharedHolder func() (node, renewal string)
}

// leader is used only by its queue's one worker. Each of its writes names the resource version that
// it is based on, so two leaders that overlap for a moment do no harm.
type leader struct {
	Config
	pods, agentPods kube.Informer
	reports         reportCache
	queue           *kube.Queue[task]
	waits           map[task]waitState
	probes          map[string]probe  // the latest for each node
	doubts          map[string]string // by node, the result of doubtAbout that was last acted on
}

// task is an object to reconcile. The zero task stands for all waiting claims and all PVs.
type task struct{ Kind, Key string }

const (
	claimTask  = "claim"
	volumeTask = "volume"
	classTask  = "class"  // stands for all classes
	reportTask = "report" // its key is a node's name
	offersTask = "offers" // stands for all waiting claims
)

// Run does the leader's work until ctx ends. expiredNode is the node whose agent let the Lease expire, or "".
func Run(ctx context.Context, config Config, expiredNode string) {
	api := config.API
	l := &leader{
		Config: config, waits: map[task]waitState{}, probes: map[string]probe{}, pods: newPodInformer(api), reports: newReportCache(api),
		agentPods: newAgentPodInformer(api), doubts: map[string]string{},
	}
	l.queue = kube.NewQueue(l.reconcile)
	defer l.queue.ShutDown()
	kube.Start(ctx, l.reports, l.pods, l.agentPods)
	if !kube.WaitForSync(ctx, l.reports, l.pods, l.agentPods) {
		return
	}
	if report := l.reports.of(expiredNode); report != nil {
		_ = l.setState(ctx, report, protocol.Stopped) // if this fails, a later probe finds that the agent has stopped
	}
	l.watch(ctx)
	l.queue.Run(ctx)
}

func (l *leader) watch(ctx context.Context) {
	nodeChanged := func(name string) {
		l.queue.Add(task{reportTask, name})
		l.queue.Add(task{})
	}
	kube.Notify(ctx, l.Claims, func(claim *volume.Claim) {
		l.queue.Add(task{claimTask, claim.Key()})
		if claim.NeedsExpansion {
			l.queue.Add(task{volumeTask, claim.VolumeName})
		}
	})
	kube.Notify(ctx, l.Volumes, func(pv *volume.PV) {
		l.queue.Add(task{volumeTask, pv.Name})
		l.queue.Add(task{claimTask, pv.Claim.Key()})
	})
	kube.Notify(ctx, l.agentPods, func(pod *v1.Pod) { nodeChanged(pod.Spec.NodeName) })
	kube.Notify(ctx, l.pods, func(pod *v1.Pod) {
		for _, key := range claimKeys(pod) {
			l.queue.Add(task{claimTask, key})
		}
	})
	kube.Notify(ctx, l.Classes, func(*storagev1.StorageClass) {
		l.queue.Add(task{Kind: classTask})
		l.queue.Add(task{})
	})
	kube.Notify(ctx, l.Nodes, func(node *v1.Node) { nodeChanged(node.Name) })
	// Most changes are to an inventory alone. They requeue no claim or PV, because a claim that needs an inventory polls.
	known := map[string]protocol.Report{}
	changed := func(object *configMap, report protocol.Report) {
		node := object.report.Node
		if node != "" {
			l.queue.Add(task{reportTask, node})
		}
		before := known[node]
		if known[node] = report; !reflect.DeepEqual(report.Offers, before.Offers) {
			l.queue.Add(task{Kind: offersTask})
		}
		if before.Offers = report.Offers; object.home != nil || node != "" && !reflect.DeepEqual(report, before) {
			l.queue.Add(task{})
		}
	}
	kube.Handle(ctx, l.reports,
		func(object *configMap) { changed(object, object.report) },
		func(deleted *configMap, _ bool) { changed(deleted, protocol.Report{}) })
}

func (l *leader) reconcile(ctx context.Context, next task) error {
	if !l.Election.Leads() {
		l.queue.AddAfter(next, timers.LockRenewal)
		return nil
	}
	timer := l.resumeTimer(next)
	switch next.Kind {
	case claimTask:
		return l.reconcileClaim(ctx, l.Claim(next.Key), timer)
	case volumeTask:
		return l.reconcileVolume(ctx, l.PV(next.Key), timer)
	case classTask:
		return l.reconcileDefaultClass(ctx)
	case reportTask:
		return l.reconcileReport(ctx, l.reports.of(next.Key), timer)
	}
	for _, claim := range l.WaitingClaims() {
		l.queue.Add(task{claimTask, claim.Key()})
	}
	if next.Kind == offersTask {
		return nil
	}
	for _, name := range l.Volumes.GetStore().ListKeys() {
		l.queue.Add(task{volumeTask, name})
	}
	return nil
}

// placement.Candidate returns a node together with its agent's report.
func (l *leader) candidate(name string) (c placement.Candidate, exists bool) {
	node := l.Node(name)
	return placement.Candidate{node, l.reports.status(name)}, node != nil
}

// candidates returns all nodes, sorted by name so that repeated warnings name the same node.
func (l *leader) candidates() (all []placement.Candidate) {
	for _, node := range kube.All[v1.Node](l.Nodes) {
		all = append(all, placement.Candidate{node, l.reports.status(node.Name)})
	}
	slices.SortFunc(all, func(a, b placement.Candidate) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// candidateAt returns the node that a PV names, by its name or else by its hostname label.
func (l *leader) candidateAt(location volume.Location) (c placement.Candidate, exists bool) {
	if c, exists = l.candidate(location.Name); exists {
		return c, true
	}
	for _, node := range kube.All[v1.Node](l.Nodes) {
		if location.Is(volume.Node{Name: node.Name, Labels: node.Labels}) {
			return l.candidate(node.Name)
		}
	}
	return placement.Candidate{}, false
}

// waitState says what an object is waiting for, and since when.
type waitState struct {
	reason string
	since  time.Time
}

// waitTimer measures, across reconciles, how long one object has been waiting for the same reason.
type waitTimer struct {
	waitState
	save         func(waitState)
	requeueAfter func(time.Duration)
}

// resumeTimer returns the timer for one reconcile of a task. The wait ends unless that reconcile calls waited.
func (l *leader) resumeTimer(t task) *waitTimer {
	state := l.waits[t]
	delete(l.waits, t)
	return &waitTimer{
		waitState:    state,
		save:         func(state waitState) { l.waits[t] = state },
		requeueAfter: func(d time.Duration) { l.queue.AddAfter(t, d) },
	}
}

// waited reports whether the object has been waiting for this reason for d. If not, it is requeued for that time.
func (t *waitTimer) waited(reason string, d time.Duration) bool {
	if t.reason != reason {
		t.waitState = waitState{reason, time.Now()}
	}
	t.save(t.waitState)
	left := d - time.Since(t.since)
	if left > 0 {
		t.requeueAfter(left)
	}
	return left <= 0
}
