package placement

import (
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Agent is what an agent knows of itself when it decides whether a claim is its own.
type Agent struct {
	volume.Node
	// IsAlone is set for an agent that has no leader and no other agents. It answers for every claim, if only to say
	// that it cannot serve another node's.
	IsAlone   bool
	IsHome    bool                   // the leader has made its node the home node, and pods can still use that node
	Manages   func(root string) bool // false of the shared root while another agent has that
	RootWorks func(root string) bool
}

// Serves decides whether an agent answers a claim that needs a volume. If it does, it either meets the request or
// refuses the claim with a Problem. At most one agent answers a claim, and the leader warns a claim that none answers.
// pvMayFit says whether Kubernetes might bind the claim to a PV that exists already.
func (a Agent) Serves(
	claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass, pvMayFit func(*v1.PersistentVolumeClaim) bool,
) (request volume.Request, answers bool, refusal error) {
	// The controller manager annotates a claim once no existing PV fits it. Its writes are rate-limited, so we wait for
	// the annotation only when a PV might fit. A clone or a restore waits for it later, when its node is selected.
	if !volume.Annotated(claim, class) && !volume.HasOrigin(claim) && pvMayFit(claim) {
		return request, false, nil
	}
	request, refusal = volume.NewRequest(volume.FollowingData(claim, class, a.Node), class, a.Node)
	selected := claim.Annotations[volume.AnnSelectedNode]
	awaitsPod := volume.WaitsForPod(class) && selected == "" && !volume.HasOrigin(claim)
	switch dataNode, searched := volume.Placed(claim); {
	case a.IsAlone:
		answers = true
	case a.IsSharedClass(class):
		answers = a.Manages(a.SharedRoot) && !volume.AwaitsSearch(claim)
	case volume.NeedsExistingData(claim, class) && (!searched || dataNode != ""):
		answers = searched && dataNode == a.Name && selected == a.Name
	case selected != "":
		answers = selected == a.Name && a.HasRootOf(class) // only the leader knows whether another node has the root
	default:
		// The leader selects a node for each sized claim, since only the leader sees every node's room. It also
		// refuses a claim that the home node cannot serve, or sends that claim to another node.
		answers = a.IsHome && !awaitsPod && !volume.IsSized(class) && refusal == nil && a.RootWorks(request.Root())
	}
	return request, answers && (refusal != nil || !awaitsPod), refusal
}
