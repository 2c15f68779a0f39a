//go:build linux

package trash

import (
	"errors"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestTheOldCopyOfAMoveIsHeldWhileTheNewNodeIsLost(t *testing.T) {
	for name, c := range map[string]struct {
		verb  string
		ready v1.ConditionStatus // "" for a deleted Node
		phase v1.PersistentVolumePhase
		held  bool
	}{
		"the node is Ready":      {volume.ByMove, v1.ConditionTrue, v1.VolumeBound, false},
		"the node is silent":     {volume.ByMove, v1.ConditionUnknown, v1.VolumeBound, true},
		"the node is deleted":    {volume.ByMove, "", v1.VolumeBound, true},
		"the claim is deleted":   {volume.ByMove, "", v1.VolumeReleased, false},
		"a rollback left a copy": {"rollback", "", v1.VolumeBound, false},
	} {
		n, catalog := newCatalog(t)
		pv := *n.Bound("db")
		pv.Location, pv.Phase = volume.Location{Name: "n2"}, c.phase
		n.Must(errors.Join(n.Store.Supersede(pv.Name, c.verb), n.View.Volumes.GetStore().Update(&pv)))
		if c.ready != "" {
			status := v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: c.ready}}}
			n.Must(n.View.Nodes.GetStore().Add(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n2"}, Status: status}))
		}
		entry := catalog.Entry(catalog.Named(n.Store.Trashed()[0].Volume)[0])
		if entry.Expires.IsZero() != c.held || (entry.HeldFor == pv.Name) != c.held ||
			(entry.NotDiscardable != "") != c.held {
			t.Errorf("%s: got %+v", name, entry)
		}
	}
}
