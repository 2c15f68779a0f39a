package leader

import (
	"errors"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestACloneFollowsItsSource(t *testing.T) {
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
		l, source := newFixture(t).leader, volume.Meta{Namespace: "shop", Name: "db", UID: "new"}
		err := errors.Join(
			l.Nodes.GetStore().Add(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1"}}),
			l.Nodes.GetStore().Add(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n2"}}),
			l.Claims.GetStore().Add(&volume.Claim{Meta: source, VolumeName: "pv", Phase: v1.ClaimBound}),
			l.Volumes.GetStore().Add(&volume.PV{
				Meta: volume.Meta{Name: "pv"}, Claim: source, Provisioner: volume.LocalProvisioner,
				Location: volume.Location{Name: c.node}, MovedFrom: map[bool]string{true: "n1"}[c.moved],
			}))
		if source.UID = "old"; c.earlierPVOnN1 {
			earlier := &volume.PV{
				Meta: volume.Meta{Name: "earlier"}, Claim: source, Location: volume.Location{Name: "n1"},
			}
			err = errors.Join(err, l.Volumes.GetStore().Add(earlier))
		}
		if got := (assignment{leader: l, claim: clone}).sourceHasLeft("n1"); got != c.follow || err != nil {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}
