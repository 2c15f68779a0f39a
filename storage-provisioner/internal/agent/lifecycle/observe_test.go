//go:build linux

package lifecycle

import (
	"context"
	"os"
	"path"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/agenttest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// leading is an addon's leader on the home node.
type leading struct{}

func (leading) Leads() bool  { return true }
func (leading) IsHome() bool { return true }
func (leading) HandBack(context.Context, *v1.PersistentVolumeClaim, *storagev1.StorageClass) bool {
	return true
}

func TestObserve(t *testing.T) {
	release := func(pv *volume.PV) { pv.Phase = v1.VolumeReleased }
	other := func(n *agenttest.Node, dir string, changes ...func(*volume.PV)) *volume.PV {
		pv := &volume.PV{
			Meta: volume.Meta{Name: "other", UID: "other"}, Dir: dir, Provisioner: volume.MinikubeProvisioner,
			DeletePolicy: true,
		}
		for _, change := range changes {
			change(pv)
		}
		n.Must(n.View.Volumes.GetStore().Add(pv))
		return pv
	}
	bound := with(inUse, as(Leader), noFinalizer)
	for name, c := range map[string]struct {
		change func(*agenttest.Node, *volume.PV)
		want   Observed
	}{
		"as it was made": {func(*agenttest.Node, *volume.PV) {}, bound},
		"directory removed": {func(n *agenttest.Node, pv *volume.PV) { n.Must(os.RemoveAll(pv.Dir)) },
			with(bound, disk(DirectoryMissing))},
		"claim labelled": {func(n *agenttest.Node, pv *volume.PV) {
			n.View.BoundClaim(pv).Labels = map[string]string{"a": "b"}
		}, with(bound, recordIs(RecordStale))},
		"bound elsewhere": {func(_ *agenttest.Node, pv *volume.PV) {
			pv.Claim = volume.Meta{Namespace: "bank", Name: "db", UID: "2"}
		}, with(bound, claim(NoClaim), recordIs(RecordOtherNamespace))},
		"pointing elsewhere": {func(_ *agenttest.Node, pv *volume.PV) { pv.Dir = path.Dir(pv.Dir) },
			with(bound, recordIs(RecordOtherPath))},
		"a PV below": {func(n *agenttest.Node, pv *volume.PV) { release(pv); other(n, pv.Dir+"/sub") },
			with(bound, phase(Released), overlap(PVInRoot))},
		"a PV above the root": {func(n *agenttest.Node, pv *volume.PV) { release(pv); other(n, "/") },
			with(bound, phase(Released), overlap(PVAboveRoot))},
		"a Released PV below": {func(n *agenttest.Node, pv *volume.PV) {
			release(pv)
			other(n, pv.Dir+"/sub", release)
		}, with(bound, phase(Released))},
		"a reclaimed PV": {func(n *agenttest.Node, pv *volume.PV) {
			release(pv)
			n.View.MarkReclaimed(other(n, pv.Dir))
		}, with(bound, phase(Released))},
		"record damaged": {func(n *agenttest.Node, pv *volume.PV) {
			n.Must(os.Truncate(n.Root.Path+"/.storage-provisioner/volumes/"+pv.Name+".json", 9))
		}, with(bound, recordIs(RecordUnreadable))},
		"root wiped": {func(n *agenttest.Node, _ *volume.PV) { n.Must(os.RemoveAll(n.Root.Path)) },
			with(bound, at(view.OtherRoot), otherRootID, record(store.NoRecord), disk(DirectoryMissing))},
	} {
		n := agenttest.NewNode(t, false)
		r := newReconciler(n)
		pv := n.Bound("db")
		c.change(n, pv)
		if got := r.observe(&pass{name: pv.Name}).Observed; got != c.want {
			t.Errorf("%s:\n got %+v\nwant %+v", name, got, c.want)
		}
	}
}
