//go:build linux

package roots

import (
	"math/rand/v2"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestTheSchedulerSendsOnlyWhatFits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100_000 {
		kind := volume.Image{FSType: []string{"ext4", "xfs"}[random.IntN(2)]}
		scale := int64(1) << (20 + random.IntN(12))
		room, request := random.Int64N(2*scale)-scale/2, 1+random.Int64N(scale)
		offer, size := offerFor(room, kind.Resized(resource.Quantity{})),
			kind.Resized(*resource.NewQuantity(request, resource.BinarySI)).Size
		sent := request <= offer.Largest
		if offer.Room < 0 || offer.Room > max(0, room) || offer.Room > offer.Largest ||
			sent && size+mebibyte > room || !sent && size+2*mebibyte <= room {
			t.Fatalf("room %d, request %d, image %d: %+v", room, request, size, offer)
		}
	}
}

func TestASparseClassTakesAnySizeUntilTheMarginIsReached(t *testing.T) {
	for _, c := range []struct{ room, want int64 }{{0, anySize}, {-1, 0}} {
		if got := offerFor(c.room,
			volume.Image{Size: 16 * mebibyte, Sparse: true}); got != (protocol.Offer{Largest: c.want}) {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestWhichChangesAreWritten(t *testing.T) {
	offer := func(room, largest int64) protocol.Offer {
		return protocol.Offer{Room: room * mebibyte, Largest: largest * mebibyte}
	}
	for name, c := range map[string]struct {
		before, now protocol.Offer
		waiting     int64
		want        bool
	}{
		"a drift":                {offer(1000, 1000), offer(960, 960), 100, false},
		"a drift on a full disk": {offer(20, 20), offer(30, 30), 100, false},
		"a twentieth":            {offer(1000, 1000), offer(950, 950), 100, true},
		"a claim no longer fits": {offer(1000, 1000), offer(999, 999), 1000, true},
		"a claim fits now":       {offer(999, 999), offer(1000, 1000), 1000, true},
		"a fault on a node that was full": {offer(0, 0),
			withdrawn(volume.Problemf(volume.CodeRootFailed, "It failed.")), 100, true},
	} {
		if got := isWorthWriting(c.before, c.now, []volume.Image{{Size: c.waiting * mebibyte}}); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestADeclinedClaimLimitsOnlyItsClassAndOnlyForAWhile(t *testing.T) {
	failure := volume.Problemf(volume.CodeNodeLacksSupport, "mkfs fails.")
	claim := func(class, request string) *volume.Claim {
		return &volume.Claim{Class: class, Request: resource.MustParse(request)}
	}
	p := &Publisher{declined: map[string]*declined{
		"failed":      {claim: claim("a", "400"), lastMoved: time.Now(), failure: failure},
		"failed too":  {claim: claim("a", "500"), lastMoved: time.Now(), failure: failure},
		"old":         {claim: claim("a", "100"), lastMoved: time.Now().Add(-declineTime), failure: failure},
		"other class": {claim: claim("b", "200"), lastMoved: time.Now(), failure: failure},
	}}
	if offer, limit := p.withDeclined("a", protocol.Offer{}); limit != 399 ||
		offer != (protocol.Offer{Problem: failure, From: 400}) {
		t.Errorf("got %+v and %d", offer, limit)
	}
	if offer, _ := p.withDeclined("a",
		withdrawn(volume.Problemf(volume.CodeRootFailed, "It failed."))); !offer.IsWithdrawn() {
		t.Errorf("a fault was replaced: %+v", offer)
	}
}
