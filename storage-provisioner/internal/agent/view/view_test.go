//go:build linux

package view_test

import (
	"os"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/agenttest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestLocate(t *testing.T) {
	pinnedTo := func(hostname string) func(*agenttest.Node, *v1.PersistentVolume) {
		return func(_ *agenttest.Node, pv *v1.PersistentVolume) {
			pv.Spec.NodeAffinity =
				&v1.VolumeNodeAffinity{Required: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
					MatchExpressions: []v1.NodeSelectorRequirement{
						{Key: v1.LabelHostname, Operator: v1.NodeSelectorOpIn, Values: []string{hostname}},
					},
				}}}}
		}
	}
	type changes = []func(*agenttest.Node, *v1.PersistentVolume)
	handMade := func(_ *agenttest.Node, pv *v1.PersistentVolume) { clear(pv.Annotations) }
	outside := func(_ *agenttest.Node, pv *v1.PersistentVolume) { pv.Spec.HostPath.Path = "/elsewhere" }
	otherID := func(_ *agenttest.Node, pv *v1.PersistentVolume) { pv.Annotations[volume.AnnRootID] = "other" }
	planted := func(n *agenttest.Node, pv *v1.PersistentVolume) { n.Must(os.MkdirAll(pv.Spec.HostPath.Path, 0o700)) }
	taken := func(n *agenttest.Node, _ *v1.PersistentVolume) { n.Bound("db") }
	recorded := func(n *agenttest.Node, pv *v1.PersistentVolume) {
		pv.Name, pv.Annotations[volume.AnnRootID] = n.Bound("db").Name, n.Store.ID
	}
	for name, c := range map[string]struct {
		changes      changes
		addon, stock view.Location
	}{
		"hand-made": {changes{pinnedTo("n1"), handMade}, view.OtherProvisioner,
			view.OtherProvisioner},
		"on this node":                     {changes{pinnedTo("n1")}, view.Here, view.Here},
		"on another node":                  {changes{pinnedTo("n2"), planted}, view.OtherAgent, view.OtherNode},
		"recorded, on another node":        {changes{pinnedTo("n2"), recorded}, view.OtherAgent, view.Here},
		"recorded, with another root's ID": {changes{pinnedTo("n1"), recorded, otherID}, view.Here, view.Here},
		"outside the roots":                {changes{pinnedTo("n1"), outside}, view.OutsideRoots, view.OutsideRoots},
		"made on another root":             {changes{pinnedTo("n1"), otherID}, view.OtherRoot, view.OtherRoot},
		"no node, no directory":            {nil, view.Unlocated, view.Here},
		"no node, directory here":          {changes{planted}, view.FoundHere, view.Here},
		"no node, path taken since":        {changes{taken}, view.Unlocated, view.Here},
		"no node, another root's":          {changes{planted, otherID}, view.Unlocated, view.OtherRoot},
	} {
		for onlyAgent, want := range map[bool]view.Location{false: c.addon, true: c.stock} {
			n := agenttest.NewNode(t, onlyAgent)
			pv := &v1.PersistentVolume{
				ObjectMeta: metav1.ObjectMeta{
					Name: "pv", UID: "pv",
					Annotations: map[string]string{volume.AnnProvisionedBy: volume.MinikubeProvisioner},
				},
			}
			pv.Spec.HostPath = &v1.HostPathVolumeSource{Path: n.Root.Path + "/shop/db"}
			for _, change := range c.changes {
				change(n, pv)
			}
			if got := n.View.Locate(volume.SummarizePV(pv)); got != want {
				t.Errorf("%s, as the only agent %v: got %v, want %v", name, onlyAgent, got, want)
			}
		}
	}
}

func TestOverlappingFindsPVsAtAboveAndBelow(t *testing.T) {
	n := agenttest.NewNode(t, false)
	for name, dir := range map[string]string{
		"at": "/shop/db", "above": "/shop", "below": "/shop/db/a/b", "root": "", "beside": "/shop/db2",
	} {
		n.Must(n.View.Volumes.GetStore().Add(&volume.PV{Meta: volume.Meta{Name: name}, Dir: n.Root.Path + dir}))
	}
	var got []string
	for _, pv := range n.View.Overlapping(n.Root.Path + "/shop/db") {
		got = append(got, pv.Name)
	}
	if want := []string{"above", "at", "below", "root"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if pv := n.View.PVUsing(n.Root.Path + "/bank/db"); pv != nil {
		t.Errorf("PV %s blocks a path in another namespace", pv.Name)
	}
}

func TestOnlyThePVThatWasReclaimedCountsAsReclaimed(t *testing.T) {
	n := agenttest.NewNode(t, false)
	pv := n.Bound("db")
	namesake := *pv
	namesake.UID = "later"
	if n.View.MarkReclaimed(pv); !n.View.IsReclaimed(pv) || n.View.IsReclaimed(&namesake) {
		t.Error("the mark does not go by the PV's UID")
	}
}
