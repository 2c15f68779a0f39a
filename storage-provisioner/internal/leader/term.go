package leader

import (
	"context"
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// View is what the leader shares with the agent that it is a part of.
type View struct {
	Claims, Volumes, Classes kube.Informer
	Events                   *kube.Events
}

// term is one spell as leader. Only its queue's one worker touches it. Each of its writes names
// the version that it is based on, so two leaders for a moment do no harm.
type term struct {
	View
	team                *Team
	api                 *kube.API
	nodes, roster, pods kube.Informer
	queue               *kube.Queue[task]
	waits               map[task]wait
	asked               map[string]question // by node

	// By node, and nil unless a claim has needed them since a report changed.
	inventories   map[string]nodeapi.Inventory
	inventoriesOf []string // the versions of the reports that they are at least as new as
}

// task is an object to look at. The zero task stands for all of them.
type task struct{ Kind, Key string }

const (
	claimTask  = "claim"
	volumeTask = "volume"
	reportTask = "report"
)

// wait is a state that a task's object has been in for some time.
type wait struct {
	state string
	since time.Time
}

func newTerm(team *Team, view View) *term {
	api, core := team.api, team.api.Core.RESTClient()
	t := &term{
		View: view, team: team, api: api, waits: map[task]wait{}, asked: map[string]question{},
		nodes: api.Informer(kube.Source{Client: core, Resource: "nodes", Example: &v1.Node{}, Trim: nodeapi.TrimNode}),
		roster: api.Informer(kube.Source{
			Client: core, Resource: "configmaps", Example: &v1.ConfigMap{}, Namespace: nodeapi.Namespace, Labels: manifest.Selector, Trim: nodeapi.TrimReport,
		}),
		pods: newPodInformer(api),
	}
	t.queue = kube.NewQueue(t.work)
	return t
}

// run takes the name of a node whose agent let its lease run out, or "".
func (t *term) run(ctx context.Context, fallen string) {
	defer t.queue.ShutDown()
	kube.Start(ctx, t.nodes, t.roster, t.pods)
	if !kube.Synced(ctx, t.nodes, t.roster, t.pods) {
		return
	}
	if report := t.reportOf(fallen); report != nil {
		_ = t.setState(ctx, report, nodeapi.Stopped) // failing this, a roll call finds it out
	}
	t.watch(ctx)
	t.queue.Run(ctx)
}

func (t *term) watch(ctx context.Context) {
	kube.Notify(ctx, t.Claims, func(claim *v1.PersistentVolumeClaim) {
		t.queue.Add(taskFor(claim))
		if volume.NeedsExpansion(claim) {
			t.queue.Add(task{volumeTask, claim.Spec.VolumeName})
		}
	})
	kube.Notify(ctx, t.Volumes, func(pv *v1.PersistentVolume) {
		t.queue.Add(task{volumeTask, pv.Name})
		if claim := pv.Spec.ClaimRef; claim != nil {
			t.queue.Add(task{claimTask, claim.Namespace + "/" + claim.Name})
		}
	})
	kube.Notify(ctx, t.pods, func(pod *v1.Pod) {
		if isAgent(pod) {
			t.queue.Add(task{})
		}
		for _, key := range wantedClaims(pod) {
			t.queue.Add(task{claimTask, key})
		}
	})
	kube.Notify(ctx, t.Classes, func(*storagev1.StorageClass) { t.queue.Add(task{}) })
	kube.Notify(ctx, t.nodes, func(*v1.Node) { t.queue.Add(task{}) })
	known := map[string]map[string]string{}
	kube.Handle(ctx, t.roster, func(object *v1.ConfigMap) {
		t.queue.Add(task{reportTask, nodeapi.CacheKey(object.Name)})
		// Most changes are to the inventory alone, which is no reason to look at every PV.
		if !maps.Equal(known[object.Name], object.Data) {
			t.queue.Add(task{})
		}
		known[object.Name] = object.Data
	}, func(object *v1.ConfigMap, _ bool) {
		delete(known, object.Name)
		t.queue.Add(task{reportTask, nodeapi.CacheKey(object.Name)})
		t.queue.Add(task{})
	})
}

func taskFor(claim *v1.PersistentVolumeClaim) task {
	return task{claimTask, cache.MetaObjectToName(claim).String()}
}

func (t *term) work(ctx context.Context, next task) error {
	if !t.team.Leads() {
		t.queue.AddAfter(next, retryPeriod)
		return nil
	}
	// A wait goes on only if this look at the object asks for it again.
	clock := &stopwatch{task: next, term: t, earlier: t.waits[next]}
	delete(t.waits, next)
	switch next.Kind {
	case claimTask:
		return t.place(ctx, kube.Get[v1.PersistentVolumeClaim](t.Claims, next.Key), clock)
	case volumeTask:
		return t.tidy(ctx, kube.Get[v1.PersistentVolume](t.Volumes, next.Key), clock)
	case reportTask:
		t.inventories = nil
		return t.awaitAnswer(ctx, kube.Get[v1.ConfigMap](t.roster, next.Key), clock)
	}
	for _, claim := range kube.All[v1.PersistentVolumeClaim](t.Claims) {
		if volume.Waiting(claim) {
			t.queue.Add(taskFor(claim))
		}
	}
	for _, name := range t.Volumes.GetStore().ListKeys() {
		t.queue.Add(task{volumeTask, name})
	}
	return nil
}

// stopwatch times how long one task's object has been in a state.
type stopwatch struct {
	task    task
	term    *term
	earlier wait
}

// lasted reports whether the state has held for d. If not, the task comes round again by then.
func (s *stopwatch) lasted(state string, d time.Duration) bool {
	if s.earlier.state != state {
		s.earlier = wait{state, time.Now()}
	}
	s.term.waits[s.task] = s.earlier
	left := d - time.Since(s.earlier.since)
	if left > 0 {
		s.againIn(left)
	}
	return left <= 0
}

func (s *stopwatch) againIn(d time.Duration) { s.term.queue.AddAfter(s.task, d) }
