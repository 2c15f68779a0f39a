package leader

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

const (
	// searchPeriod paces the search for data that is not there yet. It makes a call only if a report has changed.
	searchPeriod = 500 * time.Millisecond
	// searchGrace lets a source that was applied with its clone become Bound.
	searchGrace = 3 * time.Second
	// silenceGrace is how long a search waits for a node that may have the data.
	silenceGrace = 45 * time.Second
)

// sendToData decides, once, on the node of a clone, a restore or a reuse. It does not wait for a pod,
// and overrules the scheduler, which then tries again and sends the pod to that node.
func (t *term) sendToData(ctx context.Context, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass, clock *stopwatch) error {
	if err := volume.CheckClaim(claim); err != nil {
		t.warn(claim, err.Error())
		return nil
	}
	if !volume.WaitsForPod(class) && !volume.Serves(claim.Annotations[volume.AnnProvisioner]) {
		return nil // as in place
	}
	clock.againIn(searchPeriod)
	node, whyNot, err := t.locate(ctx, claim, class, clock)
	if err != nil || node == nil && whyNot == nil {
		return err
	}
	if whyNot != nil {
		if clock.lasted(searching, searchGrace) {
			t.warn(claim, whyNot.Error())
		}
		return nil
	}
	if podNode := t.nodeOfPodUsing(claim); *node != "" && podNode != "" && podNode != *node {
		t.Events.WarnNow(claim, kube.ReasonRestrictedNode, fmt.Sprintf("The claim's data is on node %s, but its pod has the nodeName %q and so cannot use it. Make the pod again without nodeName.", *node, podNode))
	}
	return t.markPlaced(ctx, claim, *node)
}

// The states in which a search for data waits.
const (
	searching = "searching for its data"
	lingering = "its data is on the way to the trash"
)

// locate returns neither a node nor a reason while it is too early to say. The node is "" if a reuse finds nothing.
func (t *term) locate(ctx context.Context, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass, clock *stopwatch) (node *string, whyNot, err error) {
	origin := volume.OriginOf(claim)
	if origin.Clone != "" {
		return t.locateSource(ctx, claim)
	}
	pressing, held := kube.RestoreBlocker(t.Claims, t.Volumes, claim.Namespace, cmp.Or(origin.Restore, claim.Name))
	if pressing {
		if clock.lasted(lingering, searchGrace) {
			t.warn(claim, held.Error())
		}
		return nil, nil, nil
	}
	if origin.Restore == "" {
		if node := t.nodeOfPVAtPath(claim, class); node != "" {
			return &node, nil, nil // whose agent says that the claim waits for that PV
		}
	}
	wanted := func(left nodeapi.Located) bool {
		if origin.Restore != "" {
			return left.Matches(claim.Namespace, origin.Restore)
		}
		return left.Namespace == claim.Namespace && left.Path != "" && left.Path == t.pathOn(left.Node, claim, class)
	}
	inventories, err := t.readInventories(ctx)
	found := nodeapi.Search(inventories, wanted)
	// Only a PV's name rules out newer data that is yet to be reported.
	if exact := len(found) > 0 && found[0].Volume == origin.Restore; err == nil && !exact {
		if !t.upToDate(ctx, claim, inventories, len(found) > 0 && origin.Restore != "", clock) {
			return nil, nil, nil
		}
		inventories, err = t.readInventories(ctx)
		found = nodeapi.Search(inventories, wanted)
	}
	if err != nil {
		return nil, nil, err
	}
	switch selected := claim.Annotations[volume.AnnSelectedNode]; {
	case len(found) > 0:
		return &found[0].Node, nil, nil
	case origin.Restore == "":
		if unheard := t.unheardNode(inventories); unheard != "" && !clock.lasted(searching, agentGrace) {
			t.warn(claim, fmt.Sprintf("The claim's class reuses a directory, and node %s, which may have it, has not said what is on its disk. "+
				"After %v the claim starts empty on another node. %s", unheard, agentGrace, agentAdvice))
			return nil, nil, nil
		}
		return new(""), nil, nil
	case inventories[selected].OmittedLeftovers > 0:
		return &selected, nil, nil // only that node's agent can tell
	}
	return nil, cmp.Or(held, volume.NothingToRestore(claim.Namespace, origin.Restore)), nil
}

func (t *term) locateSource(ctx context.Context, claim *v1.PersistentVolumeClaim) (node *string, whyNot, err error) {
	pv, whyNot := kube.CloneSource(t.Claims, t.Volumes, claim)
	if whyNot != nil {
		return nil, whyNot, nil
	}
	if location := volume.LocationOf(pv); !location.Unknown() {
		if object := t.nodeAt(location); object != nil {
			return &object.Name, nil, nil
		}
		return nil, volume.Refusef("The claim to clone is on node %q, which is gone. The copy starts by itself if that node joins again.", location), nil
	}
	// The old provisioner's PVs name no node, but the agent that has the directory measures it.
	inventories, err := t.readInventories(ctx)
	for name, i := range inventories {
		if _, measured := i.Volumes[pv.Name]; measured {
			return &name, nil, nil
		}
	}
	return nil, volume.Refusef("The PV of the claim to clone names no node, and no agent has found its directory %q yet. %s", volume.Dir(pv), agentAdvice), err
}

// nodeOfPVAtPath returns a node on which a PV points at the directory that a claim would reuse, or "".
func (t *term) nodeOfPVAtPath(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) string {
	pvs := kube.All[v1.PersistentVolume](t.Volumes)
	for _, c := range t.candidates() {
		dir, node := t.pathOn(c.Name, claim, class), c.asVolumeNode()
		if dir != "" && slices.ContainsFunc(pvs, func(pv *v1.PersistentVolume) bool { return volume.Dir(pv) == dir && volume.LocationOf(pv).Is(node) }) {
			return c.Name
		}
	}
	return ""
}

// pathOn returns the directory that a claim would reuse on a node, or "".
func (t *term) pathOn(node string, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) string {
	c, exists := t.candidate(node)
	if !exists || len(c.report.Roots) == 0 {
		return ""
	}
	request, err := volume.NewRequest(volume.WithSelectedNode(claim, node), class, c.asVolumeNode())
	if err != nil {
		return ""
	}
	return path.Join(request.Root(), request.Paths()[0])
}

// keepWithData is followUp for a claim that no other node can serve.
func (t *term) keepWithData(ctx context.Context, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass, node string, clock *stopwatch) error {
	switch c, exists := t.candidate(node); {
	case !exists:
		t.warn(claim, fmt.Sprintf("The claim's data is on node %q, which is gone. The claim binds by itself if that node joins again.", node))
	case claim.Annotations[volume.AnnSelectedNode] != node:
		return t.markPlaced(ctx, claim, node)
	case c.report.Present():
		return t.expect(ctx, c, clock)
	case clock.lasted("no agent on "+node, searchGrace):
		t.warn(claim, "The claim waits for the node that has its data. "+c.obstacle(claim, class))
	}
	return nil
}

func (t *term) markPlaced(ctx context.Context, claim *v1.PersistentVolumeClaim, node string) error {
	marks := kube.Fields{volume.AnnPlaced: volume.Placement(claim, node)}
	if node != "" {
		marks[volume.AnnSelectedNode] = node
	}
	return kube.Patch(ctx, t.api.Core.PersistentVolumeClaims(claim.Namespace), claim, kube.Fields{"metadata": kube.Fields{"annotations": marks}})
}
