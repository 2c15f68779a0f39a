//go:build linux

package capacity

import (
	"context"
	"time"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// Only the scheduler knows where a pod can run. So to find out whether another node could take a claim, a
// node offers less than the claim's request for a while, hands the claim back, and sees whether it returns.
const (
	// DeclineTime is how long that lasts once the claim has stopped moving. The scheduler tries again within 11 seconds.
	DeclineTime = 15 * time.Second
	// A claim that returns later than this, perhaps for another pod, counts as new.
	forgetAfter = time.Minute
	// againPause slows down a claim that is sent straight back, as one is whose pod has a nodeName.
	againPause = time.Second
)

// declined is a claim that this node gave up although its figures said that the claim fits.
type declined struct {
	claim   *volume.Claim  // as it was then
	failure volume.Problem // empty if the reason was to keep the trash
	left    bool           // the claim has been handed back
	since   time.Time      // when it was first declined for this reason

	lastVersion string
	lastMoved   time.Time
}

// MayPurge reports whether trash may go early for a claim that was sent to this node: either the claim has come back after
// DeclineTime, or no other node has room for it. An earlier return may only mean that the scheduler had not seen the lower offer.
func (p *Publisher) MayPurge(ctx context.Context, claim *volume.Claim, class *storagev1.StorageClass) bool {
	p.mu.Lock()
	d := p.declined[claim.PVName()]
	returned := d != nil && d.left && d.failure.Code == "" && d.claim.ResourceVersion != claim.ResourceVersion && time.Since(d.since) >= DeclineTime
	p.mu.Unlock()
	return returned || !p.otherNodeMayHaveRoom(ctx, class.Name, volume.ImageFor(claim.Waiting, class))
}

// Decline stops offering enough for a claim, and then calls handBack and returns its result. failure
// is why the volume cannot be made, or empty if it could be made by purging trash.
func (p *Publisher) Decline(ctx context.Context, claim *volume.Claim, failure volume.Problem, handBack func() bool) bool {
	p.mu.Lock()
	earlier := p.declined[claim.PVName()]
	if earlier != nil && earlier.left && earlier.claim.ResourceVersion == claim.ResourceVersion {
		p.mu.Unlock()
		return true // the cache does not show yet that the claim has left
	}
	d := &declined{claim: claim, failure: failure, since: time.Now(), lastMoved: time.Now()}
	if earlier != nil && earlier.failure == failure {
		d.since = earlier.since
	}
	p.declined[claim.PVName()] = d
	p.mu.Unlock()

	if p.Publish(ctx); earlier != nil {
		kube.Sleep(ctx, againPause)
	}
	left := handBack()
	p.mu.Lock()
	defer p.mu.Unlock()
	d.left = left
	return left
}

// followDeclined keeps a claim declined while it goes from node to node, and forgets it once it is Bound. The caller holds mu.
func (p *Publisher) followDeclined() {
	for name, d := range p.declined {
		switch claim := p.Caches.WaitingClaim(name); {
		case claim == nil, time.Since(d.lastMoved) > forgetAfter:
			delete(p.declined, name)
		case claim.ResourceVersion != d.lastVersion && time.Since(d.lastMoved) < DeclineTime:
			d.lastVersion, d.lastMoved = claim.ResourceVersion, time.Now()
		}
	}
}

// withDeclined adds a recent failure to an offer, and returns the largest request that the scheduler may send.
// Smaller claims are still welcome, so one claim that always fails does not close the node. The caller holds mu.
func (p *Publisher) withDeclined(class string, offer nodeapi.Offer) (_ nodeapi.Offer, limit int64) {
	limit = anySize
	for _, d := range p.declined {
		if d.claim.Class != class || time.Since(d.lastMoved) >= DeclineTime {
			continue
		}
		request := max(1, volume.Bytes(d.claim.Request))
		limit = min(limit, request-1)
		if d.failure.Code != "" && (offer.Problem.Code == "" || request < offer.From) {
			offer.Problem, offer.From = d.failure, request
		}
	}
	return offer, limit
}
