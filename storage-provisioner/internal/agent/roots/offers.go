//go:build linux

package roots

import (
	"context"
	"slices"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	mebibyte = 1 << 20
	anySize  = 1 << 60

	// A smaller change than both of these is published only if it decides the fate of a waiting claim.
	leastChange        = 16 * mebibyte
	leastChangePercent = 5
)

// offerFor returns the offer of a root that has room bytes to reserve. smallest is the image that the class makes for
// the smallest request.
func offerFor(room int64, smallest volume.Image) (offer protocol.Offer) {
	// The scheduler compares the request, which is rounded up later. So the figure is rounded down, lest it
	// keep sending a claim that does not fit. One mebibyte is left for the volume's record and folders.
	if usable := (room/mebibyte - 1) * mebibyte; usable >= smallest.Size {
		offer.Room, offer.Largest = usable, usable
	}
	if smallest.Sparse && room >= 0 {
		offer.Largest = anySize
	}
	return offer
}

// isWorthWriting reports whether an offer should replace the one that was published. waiting has the
// images of the class's waiting claims.
func isWorthWriting(published, now protocol.Offer, waiting []volume.Image) bool {
	differs := func(before, after int64) bool {
		return max(before-after, after-before) >= max(leastChange, before/100*leastChangePercent)
	}
	return published.Problem != now.Problem || published.From != now.From ||
		differs(published.Room, now.Room) || differs(published.Largest, now.Largest) ||
		differs(published.Trash, now.Trash) || (published.Trash == 0) != (now.Trash == 0) ||
		slices.ContainsFunc(waiting, func(image volume.Image) bool {
			return (image.Size <= published.Largest) != (image.Size <= now.Largest)
		})
}

// A node on which a claim has failed offers less than the claim's request for a while, so that the scheduler tries
// the other nodes.
const (
	// declineTime is how long that lasts once the claim has stopped moving. The scheduler tries again within 11
	// seconds.
	declineTime = 15 * time.Second
	// againPause slows down a claim that is sent straight back, as one is whose pod has a nodeName.
	againPause = time.Second
)

// declined is a claim whose volume could not be made, although this node's figures said that it fits.
type declined struct {
	claim   *volume.Claim // as it was then
	failure volume.Problem

	lastVersion string
	lastMoved   time.Time
}

// Decline stops offering enough for a claim. Call it before the claim is handed back.
func (p *Publisher) Decline(ctx context.Context, claim *volume.Claim, failure volume.Problem) {
	p.mu.Lock()
	_, again := p.declined[claim.PVName()]
	p.declined[claim.PVName()] = &declined{claim: claim, failure: failure, lastMoved: time.Now()}
	p.mu.Unlock()
	if p.Publish(ctx); again {
		kube.Sleep(ctx, againPause)
	}
}

// followDeclined keeps a claim declined while it goes from node to node. The caller holds mu.
func (p *Publisher) followDeclined() {
	for name, d := range p.declined {
		switch claim := p.WaitingClaim(name); {
		case claim == nil, time.Since(d.lastMoved) >= declineTime:
			delete(p.declined, name)
		case claim.ResourceVersion != d.lastVersion:
			d.lastVersion, d.lastMoved = claim.ResourceVersion, time.Now()
		}
	}
}

// withDeclined adds the failure of the smallest declined claim to an offer. Smaller claims are still welcome, so one
// claim that always fails does not close the node. The caller holds mu.
func (p *Publisher) withDeclined(class string, offer protocol.Offer) protocol.Offer {
	for _, d := range p.declined {
		request := max(1, volume.Bytes(d.claim.Request))
		if d.claim.Class == class && (offer.Problem.Code == "" || request < offer.From) {
			offer.Problem, offer.From = d.failure, request
		}
	}
	return offer
}
