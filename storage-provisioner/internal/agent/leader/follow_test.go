package leader

import (
	"errors"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestACloneFollowsItsSource(t *testing.T) {
	api, err := kube.NewAPI(&rest.Config{Host: "unused.invalid"})
	if err != nil {
		t.Fatal(err)
	}
	clone := &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "copy"}}
	clone.Spec.DataSource = &v1.TypedLocalObjectReference{Kind: volume.ClaimKind, Name: "db"}
	// The clone has been placed on n1.
	for name, c := range map[string]struct {
		node                         string
		moved, earlierPVOnN1, follow bool
	}{
		"the source is still there":                {node: "n1", moved: true},
		"the source has moved":                     {node: "n2", moved: true, follow: true},
		"it has moved away from a retained PV":     {node: "n2", moved: true, earlierPVOnN1: true, follow: true},
		"it was created again before the copy":     {node: "n2", follow: true},
		"it was created again during the copy":     {node: "n2", earlierPVOnN1: true},
		"it is on a node that is not in a cluster": {node: "n3", moved: true},
	} {
		caches, source := kube.NewCaches(api), volume.Meta{Namespace: "shop", Name: "db", UID: "new"}
		l := &leader{Config: Config{Caches: caches}, reports: newReportCache(api)}
		err := errors.Join(
			caches.Nodes.GetStore().Add(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1"}}),
			caches.Nodes.GetStore().Add(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n2"}}),
			caches.Claims.GetStore().Add(&volume.Claim{Meta: source, VolumeName: "pv", Phase: v1.ClaimBound}),
			caches.Volumes.GetStore().Add(&volume.PV{
				Meta: volume.Meta{Name: "pv"}, Claim: source, Provisioner: volume.LocalProvisioner,
				Location: volume.Location{Name: c.node}, WasMoved: c.moved,
			}))
		if source.UID = "old"; c.earlierPVOnN1 {
			earlier := &volume.PV{Meta: volume.Meta{Name: "earlier"}, Claim: source, Location: volume.Location{Name: "n1"}}
			err = errors.Join(err, caches.Volumes.GetStore().Add(earlier))
		}
		claim := pendingClaim{PersistentVolumeClaim: clone, timer: &waitTimer{requeueAfter: func(time.Duration) {}}}
		if got := l.sourceHasLeft(claim, "n1"); got != c.follow || err != nil {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}
