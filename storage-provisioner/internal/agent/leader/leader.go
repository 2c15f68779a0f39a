// Package leader does the work that belongs to no node, in the agent that leads under the addon. It
// chooses the node of each claim that the scheduler does not place (claims.go), and handles the PVs
// whose node or agent is gone (volumes.go).
package leader

import (
	"context"
	"reflect"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/snapshots"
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
	snapshots       *snapshots.Controller // nil without --volume-snapshots
	current         task                  // the one that is being reconciled
	wait            wait                  // of that task
	waits           map[task]wait
	probes          map[string]probe  // the latest for each node
	doubts          map[string]string // by node, the result of doubtAbout that was last acted on
}

// task is an object to reconcile.
type task struct{ Kind, Key string }

const (
	claimTask      = "claim"
	volumeTask     = "volume"
	classTask      = "class"      // stands for all classes
	reportTask     = "report"     // its key is a node's name
	offersTask     = "offers"     // stands for all waiting claims
	everythingTask = "everything" // stands for all waiting claims and all PVs
)

// Run does the leader's work until ctx ends. expiredNode is the node whose agent let the Lease expire, or "".
func Run(ctx context.Context, config Config, expiredNode string) {
	api := config.API
	l := &leader{
		Config: config, waits: map[task]wait{}, probes: map[string]probe{}, pods: api.PodsWithClaims(podsWithNode),
		reports:   newReportCache(api),
		agentPods: newAgentPodInformer(api), doubts: map[string]string{},
	}
	l.queue = kube.NewQueue(l.reconcile)
	defer l.queue.ShutDown()
	if !kube.Start(ctx, l.reports, l.pods, l.agentPods) {
		return
	}
	if report := l.reports.of(expiredNode); report.Node != "" {
		_ = l.setState(ctx, report, protocol.Stopped) // if this fails, a later probe finds that the agent has stopped
	}
	if l.Setup.VolumeSnapshots {
		l.snapshots = snapshots.New(api, l.Caches, l.Events, l.Election.MayServe)
		go l.snapshots.Run(ctx)
	}
	l.watch(ctx)
	l.queue.Run(ctx)
}

func (l *leader) add(kind, key string) { l.queue.Add(task{kind, key}) }

func (l *leader) watch(ctx context.Context) {
	nodeChanged := func(name string) {
		l.add(reportTask, name)
		l.add(everythingTask, "")
	}
	kube.Notify(ctx, l.Claims, func(claim *volume.Claim) {
		if l.add(claimTask, claim.Key()); claim.NeedsExpansion {
			l.add(volumeTask, claim.VolumeName)
		}
	})
	kube.Notify(ctx, l.Volumes, func(pv *volume.PV) {
		l.add(volumeTask, pv.Name)
		l.add(claimTask, pv.Claim.Key())
	})
	kube.Notify(ctx, l.agentPods, func(pod *v1.Pod) { nodeChanged(pod.Spec.NodeName) })
	kube.Notify(ctx, l.Nodes, func(node *v1.Node) { nodeChanged(node.Name) })
	kube.Notify(ctx, l.pods, func(pod *v1.Pod) {
		for _, key := range kube.NeededClaims(pod) {
			l.add(claimTask, key)
		}
	})
	kube.Notify(ctx, l.Classes, func(*storagev1.StorageClass) {
		l.add(classTask, "")
		l.add(everythingTask, "")
	})
	// Most changes are to an inventory alone. They requeue no claim or PV, because a claim that needs an inventory
	// polls.
	known := map[string]protocol.Report{}
	changed := func(object *configMap, report protocol.Report) {
		before := known[object.Node]
		if object.Node != "" {
			known[object.Node] = report
			l.add(reportTask, object.Node)
		}
		if !reflect.DeepEqual(report.Offers, before.Offers) {
			l.add(offersTask, "")
		}
		if before.Offers = report.Offers; object.home != nil ||
			object.Node != "" && !reflect.DeepEqual(report, before) {
			l.add(everythingTask, "")
		}
	}
	kube.Handle(ctx, l.reports,
		func(object *configMap) { changed(object, object.Report) },
		func(deleted *configMap, _ bool) { changed(deleted, protocol.Report{}) })
}

func (l *leader) reconcile(ctx context.Context, next task) error {
	if !l.Election.Leads() {
		l.queue.AddAfter(next, timers.LockRetry)
		return nil
	}
	// The task's wait ends unless this reconcile calls waited.
	l.current, l.wait = next, l.waits[next]
	delete(l.waits, next)
	switch next.Kind {
	case claimTask:
		return l.reconcileClaim(ctx, l.Claim(next.Key))
	case volumeTask:
		return l.reconcileVolume(ctx, l.PV(next.Key))
	case classTask:
		return l.reconcileDefaultClass(ctx)
	case reportTask:
		return l.reconcileReport(ctx, l.reports.of(next.Key))
	}
	for _, claim := range l.WaitingClaims() {
		l.add(claimTask, claim.Key())
	}
	if next.Kind == everythingTask {
		for _, name := range l.Volumes.GetStore().ListKeys() {
			l.add(volumeTask, name)
		}
	}
	return nil
}

// candidate returns a node together with its agent's report. Its Node is nil if the node is not in the cluster.
func (l *leader) candidate(name string) placement.Candidate {
	return placement.Candidate{Node: l.Node(name), Report: l.reports.of(name).Report}
}

// candidates returns all nodes, sorted by name so that repeated warnings name the same node.
func (l *leader) candidates() (all []placement.Candidate) {
	for _, name := range slices.Sorted(slices.Values(l.Nodes.GetStore().ListKeys())) {
		if c := l.candidate(name); c.Node != nil {
			all = append(all, c)
		}
	}
	return all
}

// nodeOf returns the node that a PV names, by its name or else by its hostname label, or "" if the cluster has no such
// node.
func (l *leader) nodeOf(pv *volume.PV) string {
	if l.Node(pv.Location.Name) != nil {
		return pv.Location.Name
	}
	for _, node := range kube.All[v1.Node](l.Nodes) {
		if pv.Location.Is(volume.Node{Labels: node.Labels}) {
			return node.Name
		}
	}
	return ""
}

// wait says what a task is waiting for, and since when.
type wait struct {
	reason string
	since  time.Time
}

func (l *leader) requeueAfter(d time.Duration) { l.queue.AddAfter(l.current, d) }

// waited reports whether the current task has been waiting for this reason for d, across reconciles. If not, the task
// is requeued for that time.
func (l *leader) waited(reason string, d time.Duration) bool {
	if l.wait.reason != reason {
		l.wait = wait{reason, time.Now()}
	}
	l.waits[l.current] = l.wait
	left := d - time.Since(l.wait.since)
	if left > 0 {
		l.requeueAfter(left)
	}
	return left <= 0
}
