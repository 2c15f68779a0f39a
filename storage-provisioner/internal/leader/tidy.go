package leader

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

const (
	// nodeGrace lets a node register again and reclaim its own data, which would otherwise be an orphan.
	nodeGrace = 20 * time.Second
	// holderGrace is long enough for a roll call, and for whoever has a directory to reclaim it.
	holderGrace = askAfter + answerTime + 2*time.Second
)

// tidy deals with the PVs that no agent will. It deletes only API objects, never data or a claim.
func (t *term) tidy(ctx context.Context, pv *v1.PersistentVolume, clock *stopwatch) error {
	if pv == nil || !volume.Serves(volume.Provisioner(pv)) {
		return nil
	}
	location := volume.LocationOf(pv)
	if location.Unknown() {
		return t.tidyUnplaced(ctx, pv, clock)
	}
	if node := t.nodeAt(location); node != nil {
		return t.oversee(ctx, pv, candidate{node, nodeapi.ReadReport(t.reportOf(node.Name))}, clock)
	}
	switch claim := pv.Spec.ClaimRef; {
	case pv.Status.Phase == v1.VolumeBound && claim != nil:
		t.Events.Warn(claim, claim.UID, kube.ReasonNodeGone, fmt.Sprintf("Node %q was deleted, and the data of this claim is gone with it. "+
			"If the node joins again under that name with its disk, the volume works again. "+
			"Otherwise delete the claim and its pods, and make the claim again to get an empty volume on another node.", location))
	case !volume.Reclaimable(pv) && pv.DeletionTimestamp == nil:
		t.Events.Warn(pv, pv.UID, kube.ReasonNodeGone, fmt.Sprintf("Node %q was deleted, and the data of this volume is gone with it. "+
			"The PV is kept in case the node comes back; if it will not, run `kubectl delete pv %s`.", location, pv.Name))
	case clock.lasted("its node is gone", nodeGrace):
		return t.drop(ctx, pv, "its node is gone")
	}
	return nil
}

// nodeAt returns nil if the node has been deleted.
func (t *term) nodeAt(location volume.Location) *v1.Node {
	if node := kube.Get[v1.Node](t.nodes, location.Name); node != nil {
		return node
	}
	for _, node := range kube.All[v1.Node](t.nodes) {
		if location.Is(volume.Node{Name: node.Name, Labels: node.Labels}) {
			return node
		}
	}
	return nil
}

// oversee says so when a deletion or an expansion waits for an agent that is not there.
func (t *term) oversee(ctx context.Context, pv *v1.PersistentVolume, c candidate, clock *stopwatch) error {
	outgrown := kube.ClaimToExpand(t.Claims, pv)
	toReclaim := volume.Reclaimable(pv) && (pv.DeletionTimestamp == nil || volume.HasFinalizer(pv))
	if !toReclaim && outgrown == nil {
		return nil
	}
	if c.report.Present() {
		return t.expect(ctx, c, clock)
	}
	if !clock.lasted("its agent is away", askAfter+answerTime) {
		return nil
	}
	message := fmt.Sprintf("Node %s has no running storage-provisioner agent, so this waits for one. %s If the node is gone for good, run `kubectl delete node %[1]s`.", c.Name, agentAdvice)
	if toReclaim {
		t.Events.Warn(pv, pv.UID, kube.ReasonFailedDelete, message)
	} else {
		t.Events.Warn(outgrown, outgrown.UID, kube.ReasonResizeFailed, message)
	}
	return nil
}

// tidyUnplaced is for the old provisioner's PVs, which name no node. An agent that has the directory
// deletes the PV or writes its node there, so if all are alive and none does, no node has it.
func (t *term) tidyUnplaced(ctx context.Context, pv *v1.PersistentVolume, clock *stopwatch) error {
	if !volume.Reclaimable(pv) {
		return nil
	}
	if !t.team.MayServe(volume.Provisioner(pv)) {
		clock.againIn(retryPeriod)
		return nil
	}
	if id := volume.RootID(pv); id != "" {
		if clock.lasted("no agent has its record", holderGrace) {
			t.Events.Warn(pv, pv.UID, kube.ReasonRootChanged, fmt.Sprintf("The PV names no node, and no running agent has the root with ID %q that it was made on. "+
				"Mount that disk and start its agent; or, if the data is lost, delete the PV.", id))
		}
		return nil
	}
	nodes := t.candidates()
	slices.SortFunc(nodes, func(a, b candidate) int { return strings.Compare(a.Name, b.Name) })
	blind := slices.IndexFunc(nodes, func(c candidate) bool {
		root := volume.RootOf(c.report.Paths(), volume.Dir(pv))
		return !c.report.Present() || root == "" || c.report.Fault(root) != ""
	})
	if blind >= 0 {
		if clock.lasted("a node cannot be searched", holderGrace) {
			t.Events.Warn(pv, pv.UID, kube.ReasonFailedDelete, fmt.Sprintf("The PV names no node, and node %s has no agent with a working root at %q, so its data may be there. "+
				"Start that agent with the --root that made the volume, or remove the data and the PV by hand.", nodes[blind].Name, volume.Dir(pv)))
		}
		return nil
	}
	const unclaimed = "no agent has claimed it"
	if !clock.lasted(unclaimed, askAfter) {
		return nil
	}
	due := clock.lasted(unclaimed, holderGrace)
	for _, c := range nodes {
		if err := t.ask(ctx, c.Name); err != nil {
			return err
		}
		due = due && c.report.State == nodeapi.Serving
	}
	if !due {
		return nil
	}
	return t.drop(ctx, pv, "no node has its directory")
}

// drop takes two turns for a PV with our finalizer.
func (t *term) drop(ctx context.Context, pv *v1.PersistentVolume, why string) error {
	client := t.api.Core.PersistentVolumes()
	if pv.DeletionTimestamp == nil {
		klog.InfoS("Deleting a PV without removing any data", "pv", pv.Name, "path", volume.Dir(pv), "reason", why)
		ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
		defer cancel()
		return client.Delete(ctx, pv.Name, *metav1.NewRVDeletionPrecondition(pv.ResourceVersion))
	}
	if !volume.HasFinalizer(pv) {
		return nil
	}
	return kube.Patch(ctx, client, pv, kube.Finalizers(volume.OtherFinalizers(pv)))
}
