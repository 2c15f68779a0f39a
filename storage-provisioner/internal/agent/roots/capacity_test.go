//go:build linux

package roots

import (
	"math/rand/v2"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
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
		"new trash":              {offer(0, 0), protocol.Offer{Trash: mebibyte}, 100, true},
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
	api, err := kube.NewAPI(&rest.Config{Host: "unused.invalid"})
	if err != nil {
		t.Fatal(err)
	}
	p := &Publisher{Env: &Env{Caches: kube.NewCaches(api)}, declined: map[string]*declined{}}
	decline := func(class, request string, age time.Duration) {
		claim := &volume.Claim{
			Meta: volume.Meta{Name: request, UID: types.UID(request)}, Class: class,
			Request: resource.MustParse(request), Waiting: &v1.PersistentVolumeClaim{},
		}
		if err := p.Claims.GetStore().Add(claim); err != nil {
			t.Fatal(err)
		}
		p.declined[claim.PVName()] = &declined{claim: claim, failure: failure, lastMoved: time.Now().Add(-age)}
	}
	decline("a", "400", 0)
	decline("a", "500", 0)
	decline("a", "100", declineTime)
	decline("b", "200", 0)
	p.followDeclined()
	offer := p.withDeclined("a", protocol.Offer{Largest: 1000})
	if limit := newObject(&v1.Node{}, "a", offer).MaximumVolumeSize.Value(); limit != 399 ||
		offer != (protocol.Offer{Largest: 1000, Problem: failure, From: 400}) {
		t.Errorf("got %+v and %d", offer, limit)
	}
	fault := withdrawn(volume.Problemf(volume.CodeRootFailed, "It failed."))
	if offer := p.withDeclined("a", fault); offer != fault {
		t.Errorf("a fault was replaced: %+v", offer)
	}
}
