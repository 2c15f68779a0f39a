package volumes

import (
	"fmt"
	"strings"
	"testing"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestDataIsRestoredIntoItsOwnKind(t *testing.T) {
	ext4, block := volume.Image{Size: 1 << 30, FSType: "ext4"}, volume.Image{Size: 1 << 30}
	sizedDefault := &storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: "capped", Annotations: map[string]string{volume.AnnDefault: "true"}},
		Provisioner: volume.SizedProvisioner,
	}
	for name, c := range map[string]struct {
		image              volume.Image
		size, had, asked   string
		noSizedClass       bool
		wantClaim, refusal string
	}{
		"a directory passes over a sized default": {size: "1Gi", wantClaim: "ours 1Gi block=false"},
		"a sized volume with no class":            {image: ext4, size: "1G", wantClaim: "capped 1G block=false"},
		"a raw block volume":                      {image: block, size: "1Gi", had: "capped", wantClaim: "capped 1Gi block=true"},
		"an expansion was refused":                {image: ext4, size: "5Gi", had: "capped", wantClaim: "capped 1Gi block=false"},
		"a directory into a sized class":          {size: "1Gi", asked: "capped", refusal: "--class ours; to convert the volume afterwards, clone"},
		"a sized volume into a directory class":   {image: ext4, size: "1Gi", asked: "ours", refusal: "--class capped; to convert the volume afterwards, clone"},
		"its class now makes directories":         {image: block, size: "1Gi", had: "ours", refusal: "is a raw block volume, but the class ours creates directory volumes"},
		"there is no sized class":                 {image: ext4, size: "1Gi", noSizedClass: true, refusal: "install --sized-volumes"},
	} {
		left := orphan("pv", "db", 1)
		left.Image, left.Size, left.Class = c.image, c.size, c.had
		var state cluster.State
		if !c.noSizedClass {
			state.Classes = append(state.Classes, sizedDefault)
		}
		steps, _, failures := snapshotOf(state, agentListing(false, left)).planAll(RestoreOptions{Class: c.asked})
		var got string
		for _, restoration := range steps {
			spec := restoration.claim.Spec
			got = fmt.Sprintf("%s %s block=%t", *spec.StorageClassName, spec.Resources.Requests.Storage(), volume.IsBlock(restoration.claim))
		}
		if got != c.wantClaim || !strings.Contains(fmt.Sprint(failures), c.refusal) {
			t.Errorf("%s: got %q and %v", name, got, failures)
		}
	}
}
