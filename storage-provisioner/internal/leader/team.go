package leader

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

const (
	// This is shorter than the Endpoints' lease, so that the next leader renews that one in time.
	teamLease    = 10 * time.Second
	teamDeadline = 7 * time.Second
)

// Team is the election under the addon, where every agent serves its own node. The one that holds
// the Lease leads, and holds the Endpoints lock for them all.
type Team struct {
	api              *kube.API
	election         *election
	lease, endpoints kube.Informer
	verdict          atomic.Pointer[verdict]
	changed          func()
}

// NewTeam prepares a campaign. id begins with the node's name and a slash. changed is called
// whenever Leads or MayServe turns true.
func NewTeam(api *kube.API, id string, changed func()) *Team {
	return &Team{
		api: api, changed: changed,
		election: &election{lease: teamLease, deadline: teamDeadline, onHeld: changed, Interface: &resourcelock.LeaseLock{
			Client:     api.Coordination,
			LeaseMeta:  metav1.ObjectMeta{Namespace: nodeapi.LockNamespace, Name: nodeapi.LeaseName},
			Labels:     manifest.Labels(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: nodeapi.AddonPrefix + id},
		}},
		lease: api.Informer(kube.Source{
			Client: api.Coordination.RESTClient(), Resource: "leases", Example: &coordinationv1.Lease{},
			Namespace: nodeapi.LockNamespace, Fields: kube.Named(nodeapi.LeaseName),
		}),
		endpoints: api.Informer(kube.Source{
			Client: api.Core.RESTClient(), Resource: "endpoints", Example: &endpoints{},
			Namespace: nodeapi.LockNamespace, Fields: kube.Named(nodeapi.EndpointsName),
		}),
	}
}

// Informers must be in sync before any other method is called.
func (t *Team) Informers() []kube.Informer { return []kube.Informer{t.lease, t.endpoints} }

// Leads reports whether the Lease is ours right now.
func (t *Team) Leads() bool { return t.election.held() }

// MayServe reports whether claims and PVs of a provisioner name may be worked on right now. A
// stranger counts until the leader has taken the lock from it.
func (t *Team) MayServe(provisioner string) bool {
	return provisioner == volume.LocalProvisioner || t.stranger() == ""
}

// verdict is the stranger, or "", in one version of the Endpoints lock.
type verdict struct {
	lock     *endpoints
	stranger string
}

// stranger is asked several times for each claim, so it parses each version of the lock only once.
func (t *Team) stranger() string {
	latest := verdict{lock: kube.Get[endpoints](t.endpoints, nodeapi.LockNamespace+"/"+nodeapi.EndpointsName)}
	if latest.lock == nil {
		return ""
	}
	if known := t.verdict.Load(); known != nil && known.lock == latest.lock {
		return known.stranger
	}
	if current, _ := recordIn(latest.lock); !isTeammate(&current) {
		latest.stranger = current.HolderIdentity
	}
	t.verdict.Store(new(latest))
	return latest.stranger
}

func isTeammate(current *record) bool {
	return strings.HasPrefix(current.HolderIdentity, nodeapi.AddonPrefix)
}

// Run campaigns until ctx ends, and does the leader's work on view in each term that it wins.
func (t *Team) Run(ctx context.Context, view View) {
	var stranger string
	kube.Notify(ctx, t.endpoints, func(*endpoints) {
		previous := stranger
		if stranger = t.stranger(); stranger != previous && stranger != "" {
			logStranger(stranger)
		} else if stranger != previous {
			t.changed()
		}
	})
	renewals := make(chan struct{}, 1)
	kube.Notify(ctx, t.lease, func(*coordinationv1.Lease) { kube.Wake(renewals) })
	for ctx.Err() == nil {
		t.contend(ctx, view, t.awaitVacancy(ctx, renewals))
		// Whoever won may not be in the cache yet.
		select {
		case <-ctx.Done():
		case <-renewals:
		case <-time.After(retryPeriod):
		}
	}
	t.election.release(ctx)
}

// awaitVacancy follows the Lease by its watch: the elector polls, and would overrun the lease by
// seconds. It returns the record of a holder who let the lease run out, or else an empty one.
func (t *Team) awaitVacancy(ctx context.Context, renewals <-chan struct{}) (lapsed record) {
	var expiry <-chan time.Time
	for {
		var current record
		if lease := kube.Get[coordinationv1.Lease](t.lease, nodeapi.LockNamespace+"/"+nodeapi.LeaseName); lease != nil {
			current = *resourcelock.LeaseSpecToLeaderElectionRecord(&lease.Spec)
		}
		if current.HolderIdentity == "" || current.HolderIdentity == t.election.Identity() {
			return record{}
		}
		if !sameHold(&current, &lapsed) {
			lapsed, expiry = current, time.After(teamLease)
		}
		select {
		case <-renewals:
		case <-expiry:
			return lapsed
		case <-ctx.Done():
			return record{}
		}
	}
}

func sameHold(a, b *record) bool {
	return a.HolderIdentity == b.HolderIdentity && a.RenewTime.Equal(&b.RenewTime)
}

// contend returns as soon as another agent is seen to have the Lease.
func (t *Team) contend(ctx context.Context, view View, lapsed record) {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	t.election.yields = func(current *record) bool { return sameHold(current, &lapsed) }
	t.election.onOther = func(string) { giveUp() }
	t.election.campaign(ctx, func(ctx context.Context) {
		// This lock is never released: the old provisioner would slip in between two leaders.
		keepOut := newEndpointsElection(t.api.Core, t.election.Identity(), mail{func() string { return "" }, func(string) {}})
		keepOut.yields = isTeammate
		var holding sync.WaitGroup
		defer holding.Wait()
		holding.Go(func() { keepOut.persist(ctx) })
		fallen, _ := nodeapi.AddonHolder(lapsed.HolderIdentity)
		newTerm(t, view).run(ctx, fallen)
	})
}
