package volumes

import (
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestAFailedSnapshotIsNewerThanAGoodOneOfTheSameSecond(t *testing.T) {
	second := metav1.Date(2027, time.January, 1, 12, 0, 0, 0, time.UTC)
	snapshot := func(name, taken string) *v1.PersistentVolumeClaim {
		return &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: name, CreationTimestamp: second,
			Annotations: map[string]string{volume.AnnSnapshotOf: "db", volume.AnnSnapshotTime: taken},
		}}
	}
	s := state{State: &cluster.State{Claims: []*v1.PersistentVolumeClaim{
		snapshot("good", "2027-01-01T12:00:00.4Z"), snapshot("failed", ""), snapshot("later", "2027-01-01T12:00:01.1Z"),
	}}}
	if got := cluster.Names(s.snapshotsOf("shop/db")); !slices.Equal(got, []string{"later", "failed", "good"}) {
		t.Fatalf("got %q", got)
	}
}
