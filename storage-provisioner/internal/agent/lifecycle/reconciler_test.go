//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/agenttest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/trash"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func newReconciler(n *agenttest.Node) *Reconciler {
	n.Must(
		n.View.Nodes.GetStore().Add(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Node.Name, Labels: n.Node.Labels}}))
	r := NewReconciler(monitor.Common{
		View: n.View, Leftovers: &trash.Catalog{View: n.View}, Inventory: monitor.NewInventory("n1"),
		Operations: monitor.NewOperations(prometheus.NewRegistry()),
	}, leading{}, nil)
	r.library.claims.handler = cache.ResourceEventHandlerFuncs{}
	n.Cleanup(r.queue.ShutDown)
	return r
}

// placedHere does for a clone or a restore what the leader would.
func placedHere(claim *v1.PersistentVolumeClaim) {
	claim.Annotations[volume.AnnSelectedNode], claim.Annotations[volume.AnnPlaced] = "n1", volume.Placement(claim, "n1")
}

// Two agents can both begin a volume while there are two leaders.
func TestAClaimThatWasBoundAfterItsPVWasReadIsNotTakenForLost(t *testing.T) {
	n := agenttest.NewNode(t, false)
	r, claim := newReconciler(n), *n.Claim("db")
	name := claim.PVName()
	_, err := n.Store.Create(name, view.DescribeClaim(&claim, "n1", ""), []string{"shop/db"},
		image.Access{UID: -1, GID: -1}, image.Image{})
	claim.VolumeName, claim.Phase, claim.Waiting = name, v1.ClaimBound, nil
	n.Must(errors.Join(err, n.View.Claims.GetStore().Update(&claim)))
	for wasNamed, want := range map[bool]Step{false: ReadPV, true: Commit} {
		if got, _ := Decide(r.observe(&pass{name: name, confirmed: true, wasNamed: wasNamed}).Observed); got != want {
			t.Errorf("named before the read: %v; got %s", wasNamed, got)
		}
	}
}

// stepConfirmed takes one step as if the API server had just confirmed what the cache shows.
func (r *Reconciler) stepConfirmed(t *testing.T, name string) error {
	_, err := r.step(t.Context(), &pass{name: name, confirmed: true, livePV: r.PV(name)})
	return err
}

func wantOneEvent(n *agenttest.Node, reason string, code volume.Code) {
	n.Helper()
	if events := n.TakeEvents(); len(events) != 1 || !strings.Contains(events[0], reason) ||
		!strings.Contains(events[0], "code:"+string(code)) {
		n.Errorf("want one %s event with the code %s, got %q", reason, code, events)
	}
}

func TestAReplacedRootIsReportedUntilItCannotBeOpened(t *testing.T) {
	n := agenttest.NewNode(t, false)
	r, pv := newReconciler(n), n.Bound("db")
	pv.Finalizers = []string{volume.Finalizer}
	n.Must(os.RemoveAll(n.Root.Path))
	n.Must(r.reconcile(t.Context(), pv.Name))
	wantOneEvent(n, kube.ReasonRootChanged, volume.CodeRootChanged)
	n.Must(errors.Join(os.RemoveAll(n.Root.Path), os.WriteFile(n.Root.Path, nil, 0o600)))
	n.Must(r.reconcile(t.Context(), pv.Name))
}

func TestACloneWhoseRecordIsDamagedOrGone(t *testing.T) {
	for _, copied := range []bool{false, true} {
		n := agenttest.NewNode(t, false)
		r, source := newReconciler(n), n.Bound("db")
		claim := n.Claim("copy", func(claim *v1.PersistentVolumeClaim) {
			claim.Spec.DataSource = &v1.TypedLocalObjectReference{Kind: volume.ClaimKind, Name: "db"}
		}, placedHere)
		name := claim.PVName()
		if n.Must(
			n.Store.BeginClone(name, view.DescribeClaim(claim, "n1", ""), []string{"shop/copy"}, source.Name,
				image.Image{})); copied {
			n.Must(n.Store.Copy(t.Context(), name, n.Store, "shop/db", store.Live, &safefs.Progress{}))
		}
		file := n.Root.Path + "/.storage-provisioner/pending/" + name + ".json"
		n.Must(os.Truncate(file, 9))
		n.Must(r.stepConfirmed(t, name))
		wantOneEvent(n, kube.ReasonProvisioningFailed, volume.CodeRecordUnreadable)

		n.Must(os.Remove(file))
		if n.Must(r.stepConfirmed(t, name)); n.Store.Phase(name) != store.NoRecord ||
			n.Roots.IsCloneSource(source.Name) {
			t.Errorf("copied %v: the store still has the record that was removed", copied)
		}
	}
}

func TestDataIsNotTrashedUntilItsRecordNamesItsNewNamespace(t *testing.T) {
	n := agenttest.NewNode(t, false)
	r, pv := newReconciler(n), n.Bound("db")
	pv.Claim, pv.Phase = volume.Meta{Namespace: "bank", Name: "db", UID: "2"}, v1.VolumeReleased
	obstacle := n.Root.Path + "/.storage-provisioner/volumes/" + pv.Name + ".json" + safefs.TempSuffix
	n.Must(os.MkdirAll(obstacle+"/x", 0o700))
	if r.stepConfirmed(t, pv.Name) == nil || n.Root.IsMissing(pv.Dir) {
		t.Fatal("the reclaim went on")
	}
	wantOneEvent(n, kube.ReasonFailedDelete, volume.CodeRootFailed)
	n.Must(errors.Join(os.RemoveAll(obstacle), r.stepConfirmed(t, pv.Name), r.stepConfirmed(t, pv.Name)))
	if trashed := n.Store.Trashed(); len(trashed) != 1 || trashed[0].Claim.Namespace != "bank" ||
		!n.View.IsReclaimed(pv) {
		t.Errorf("got %+v", trashed)
	}
}

func TestAPolicyThatChangesDuringAPassReachesTheTrash(t *testing.T) {
	n := agenttest.NewNode(t, false)
	r, pv := newReconciler(n), n.Bound("db")
	p := &pass{name: pv.Name}
	step := func() {
		_, err := r.step(t.Context(), p)
		n.Must(err)
	}
	pv.DeletePolicy = false
	step()
	if record, err := n.Store.Record(pv.Name); err != nil || !record.Claim.Retain {
		t.Fatalf("got %+v, %v", record, err)
	}
	pv.DeletePolicy, pv.Phase = true, v1.VolumeReleased
	ended, end := context.WithCancel(t.Context())
	end()
	_ = r.readPV(ended, p) // there is no API server, so the next line gives the answer
	p.confirmed, p.livePV = true, pv
	step()
	step()
	if trashed := n.Store.Trashed(); len(trashed) != 1 || trashed[0].Claim.Retain {
		t.Errorf("got %+v", trashed)
	}
}

func TestAFreePVHoldsUpAPlainClaimButNotARestore(t *testing.T) {
	n := agenttest.NewNode(t, false)
	r := newReconciler(n)
	free := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "free"}}
	free.Spec.StorageClassName, free.Spec.Capacity = "ours",
		v1.ResourceList{v1.ResourceStorage: resource.MustParse("1Gi")}
	n.Must(n.View.Volumes.GetStore().Add(volume.SummarizePV(free)))
	for want, annotations := range map[ClaimState]map[string]string{
		ClaimWaiting: {}, ClaimAssigned: {volume.AnnRestoreFrom: "db"},
	} {
		claim := n.Claim("db", func(claim *v1.PersistentVolumeClaim) { claim.Annotations = annotations }, placedHere)
		if got := r.observe(&pass{name: claim.PVName()}).Claim; got != want {
			t.Errorf("with the annotations %v: got %v, want %v", annotations, got, want)
		}
	}
}
