//go:build linux

package lifecycle

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// overcommits makes a volume, and reports whether its claim is warned.
func (f fixture) overcommits(name string, size any) (pvName string, warned bool) {
	claim := f.Claim(name, func(claim *v1.PersistentVolumeClaim) {
		claim.Spec.Resources.Requests[v1.ResourceStorage] = resource.MustParse(fmt.Sprint(size))
	})
	f.want(claim, "empty")
	return claim.PVName(), strings.Contains(strings.Join(f.TakeEvents(), ""), "code:"+string(volume.CodeOvercommitted))
}

func TestOnlyWhatIsYetToBeWrittenCountsAgainstTheFreeSpace(t *testing.T) {
	f := newFixture(t)

	most := f.Root.Disk().Free * 2 / 3
	want := func(name string, size any, want bool) string {
		t.Helper()
		pvName, warned := f.overcommits(name, size)
		if warned != want {
			t.Fatalf("claim %s: warned is %v", name, warned)
		}
		return pvName
	}
	filled := want("filled", most, false)
	f.Inventory.Load(0, protocol.Inventory{Volumes: map[string]protocol.Usage{filled: {Bytes: most}}})
	want("fits", most, false)
	f.forget(want("too-much", most, true))

	first, second := want("huge", "1e30", false), want("huge-too", "1e30", false) // these get LargerThanDisk
	want("beside-the-huge", 1, true)
	f.forget(first)
	f.forget(second)
	want("after-the-huge", 1, false)
}

// forget deletes a volume's claim, rolls the volume back, and lets the reconciler see that.
func (f fixture) forget(pvName string) {
	f.Must(errors.Join(f.Claims.GetStore().Delete(f.WaitingClaim(pvName)), f.Store.RollBack(pvName)))
	f.countRequest(f.observe(&pass{name: pvName}))
}
