//go:build linux

package roots

import (
	"slices"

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
