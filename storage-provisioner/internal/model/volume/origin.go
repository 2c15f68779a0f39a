package volume

import (
	"cmp"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// The annotations of a claim that asks for existing data, and of its PV.
const (
	// On a claim, the deleted claim of its namespace, or the PV, to restore. It takes precedence over a data source.
	AnnRestoreFrom = "storage-provisioner/restore-from"
	// On a claim, the node whose data to restore or reuse, if a root was copied.
	AnnRestoreNode = "storage-provisioner/restore-node"
	// On a claim, the node on which the leader found its data.
	AnnPlaced = "storage-provisioner/placed"

	// On a PV, the PV that its data came from.
	AnnRestoredFrom = "storage-provisioner/restored-from"
	AnnClonedFrom   = "storage-provisioner/cloned-from"
)

// The kinds of data source that can be served.
const (
	ClaimKind     = "PersistentVolumeClaim"
	SnapshotKind  = "VolumeSnapshot"
	SnapshotGroup = "snapshot.storage.k8s.io"
)

// Origin is the data that a claim asks to start with. At most one field is set.
type Origin struct {
	Restore string // the name of a claim or a PV
	Clone   string // the name of a claim, or see AwaitsSnapshot
}

// OriginOf prefers a restore to a clone. A restored clone keeps its data source, so that its
// manifest can still be applied.
func OriginOf(claim *v1.PersistentVolumeClaim) Origin {
	if typed, ok := claim.Annotations[AnnRestoreFrom]; ok {
		return Origin{Restore: strings.TrimPrefix(text.Fold(typed), claim.Namespace+"/")}
	} else if SourceSnapshot(claim) == "" {
		return Origin{Clone: CloneOf(claim)}
	} else if uid, held, _ := strings.Cut(claim.Annotations[AnnSnapshotClaim], "/"); uid == string(claim.UID) &&
		held != "" {
		return Origin{Clone: held} // the UID makes the annotation void on a copy of the claim
	}
	return Origin{Clone: SnapshotKind + "/"}
}

// AwaitsSnapshot reports whether the leader has yet to name the claim that holds the data of a claim's VolumeSnapshot.
func AwaitsSnapshot(claim *v1.PersistentVolumeClaim) bool {
	return OriginOf(claim).Clone == SnapshotKind+"/"
}

// SourceSnapshot returns the VolumeSnapshot of its own namespace that is a claim's data source, or "".
func SourceSnapshot(claim *v1.PersistentVolumeClaim) string {
	source := dataSource(claim)
	if source == nil || source.Kind != SnapshotKind || ptr.Deref(source.APIGroup, "") != SnapshotGroup ||
		isElsewhere(source, claim.Namespace) {
		return ""
	}
	return source.Name
}

// HasOrigin reports whether a claim asks for a clone or a restore.
func HasOrigin(claim *v1.PersistentVolumeClaim) bool { return OriginOf(claim) != Origin{} }

// CloneOf returns the claim that is a claim's data source, or "".
func CloneOf(claim *v1.PersistentVolumeClaim) string {
	if source := dataSource(claim); source != nil && source.Kind == ClaimKind && ptr.Deref(source.APIGroup, "") == "" {
		return source.Name
	}
	return ""
}

func dataSource(claim *v1.PersistentVolumeClaim) *v1.TypedObjectReference {
	if old := claim.Spec.DataSource; old != nil && claim.Spec.DataSourceRef == nil {
		return &v1.TypedObjectReference{APIGroup: old.APIGroup, Kind: old.Kind, Name: old.Name}
	}
	return claim.Spec.DataSourceRef
}

func isElsewhere(source *v1.TypedObjectReference, namespace string) bool {
	return cmp.Or(ptr.Deref(source.Namespace, ""), namespace) != namespace
}

// PopulatorSource returns the data source that a volume populator is to fill a claim from, or nil. The
// populator makes a second claim and hands that claim's PV over, so the first is not ours to serve.
func PopulatorSource(claim *v1.PersistentVolumeClaim) *v1.TypedObjectReference {
	source := dataSource(claim)
	if _, restores := claim.Annotations[AnnRestoreFrom]; restores || !needsPopulator(source) {
		return nil
	}
	return source
}

// needsPopulator is false for the two kinds that Kubernetes leaves to the provisioner.
func needsPopulator(source *v1.TypedObjectReference) bool {
	return source != nil && source.Kind != ClaimKind && source.Kind != SnapshotKind
}

// NeedsExistingData reports whether a claim is a clone, a restore or a reuse, and so must go to the node that has the
// data.
func NeedsExistingData(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) bool {
	// The agent that serves the claim reports any invalid parameter.
	return parseParameters(class, Node{}).reuse || HasOrigin(claim)
}

// Placement returns the value of AnnPlaced. The value includes the UID and the origin, so that it is
// void on a copy of the claim, and once the claim asks for other data.
func Placement(claim *v1.PersistentVolumeClaim, node string) string {
	return strings.TrimSuffix(node+"/"+string(claim.UID)+"/"+OriginOf(claim).Restore, "/")
}

// Placed returns the node that has a claim's data. If decided is set, "" means that no node has any.
func Placed(claim *v1.PersistentVolumeClaim) (node string, decided bool) {
	placed, chosen := claim.Annotations[AnnPlaced], claim.Annotations[AnnRestoreNode]
	if chosen != "" && chosen == claim.Annotations[AnnSelectedNode] && OriginOf(claim).Restore != "" {
		return chosen, true // a command has made the search, and the node's agent checks the result
	}
	if node, _, _ = strings.Cut(placed, "/"); placed != Placement(claim, node) {
		return "", false
	}
	return node, true
}

// WithSelectedNode returns a copy of a claim with node as its selected one.
func WithSelectedNode(claim *v1.PersistentVolumeClaim, node string) *v1.PersistentVolumeClaim {
	claim = claim.DeepCopy()
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, AnnSelectedNode, node)
	return claim
}

// FollowingData returns a clone or a restore with the node that has its data as the selected node, whatever the
// scheduler chose. It returns any other claim as it is.
func FollowingData(
	claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass, node Node,
) *v1.PersistentVolumeClaim {
	// Every node can use a volume in the shared root, so there the scheduler's choice stands.
	selected := claim.Annotations[AnnSelectedNode]
	if !HasOrigin(claim) || selected != "" && node.IsSharedClass(class) {
		return claim
	}
	// A class that waits for a pod needs a selected node. If the node's name is unknown, any value will do.
	return WithSelectedNode(claim, cmp.Or(node.Name, selected, "unknown"))
}

// CheckCloneSource returns why a clone's source cannot be copied, or nil. The source and its PV may be nil.
func CheckCloneSource(clone *v1.PersistentVolumeClaim, source *Claim, pv *PV) error {
	switch name, uid := OriginOf(clone).Clone, sourceMetadata(clone.ObjectMeta).UID; {
	case uid != "" && (source == nil || source.UID != uid):
		return SourceWasDeleted(name)
	case source == nil:
		return Problemf(CodeSourceNotReady, "There is no claim %s in this namespace to clone.", text.Quote(name)).
			WithCure("Create or restore that claim. The copy then starts automatically.")
	case source.Phase != v1.ClaimBound, pv == nil, pv.Claim.UID != source.UID:
		return Problemf(CodeSourceNotReady, "The claim to clone, %s, is not Bound.", text.Quote(name)).
			WithCure("The copy starts automatically when that claim is Bound. Run `storage-provisioner doctor` to see what that claim is waiting for.")
	case !pv.Served():
		return Problemf(CodeSourceUnusable,
			"The claim to clone, %s, has a volume that storage-provisioner did not create.", text.Quote(name)).
			WithCure("Delete this claim, create it again without a data source, and copy the data into it yourself.")
	}
	return nil
}

// RestoreBlocker returns why one of pvs still has the data of the claim or PV with the given name, or nil.
// mustWait is set if that data is about to reach the trash, and so is newer than anything that is there.
func RestoreBlocker(pvs []*PV, namespace, name string, claimAt func(key string) *Claim) (mustWait bool, why error) {
	for _, pv := range pvs {
		ref := pv.Claim
		if ref.UID == "" || ref.Namespace != namespace || ref.Name != name && pv.Name != name || !pv.Served() {
			continue
		}
		switch claim := claimAt(ref.Key()); {
		case claim != nil && claim.UID == ref.UID:
			if claim.VolumeName != "" {
				why = Problemf(CodeDataInUse, "Claim %s still exists and has its data, in PV %s.", ref.Name, pv.Name).
					WithCure("If that claim is being deleted, delete its pods first. To copy its data, create a clone.")
			}
			if claim.Deleting {
				return true, cmp.Or[error](why,
					Problemf(CodeSourceNotReady, "Claim %s is still being deleted.", ref.Name))
			}
		case pv.DeletePolicy:
			return true, Problemf(CodeSourceNotReady, "The data of claim %s has not reached the trash yet.", ref.Name).
				WithCure("If this continues, run `kubectl describe pv %s` to find out why.", pv.Name)
		default:
			why = Problemf(CodeDataInUse,
				"The data of claim %s still belongs to its PV, whose reclaim policy is Retain.", ref.Name).
				WithCure("Run `kubectl delete pv %s`, which keeps the data. The data can then be restored.", pv.Name)
		}
	}
	return false, why
}

// NothingToRestore has the same wording whether or not another namespace has such data.
func NothingToRestore(namespace, name string) Problem {
	return Problemf(CodeNothingToRestore, "Namespace %s has no deleted or orphaned volume of a claim or PV named %s.",
		namespace, text.Quote(name)).
		WithCure("The volume may have been deleted permanently. Run `storage-provisioner volumes -n %s` to see what can be restored.",
			namespace).
		WithCure("To start with an empty volume, remove the annotation %s from the claim.", AnnRestoreFrom)
}

// NothingToReuse tells a claim that starts empty, in a class with reuse, that an earlier claim of its name left data.
// The cure names the PV, because the claim's name will soon also belong to the empty volume.
func NothingToReuse(namespace, pv string, trashed bool) Problem {
	where := "is an orphan, on a node or at a path that the class does not use"
	if trashed {
		where = "is in the trash, and is deleted permanently when it expires"
	}
	return Problemf(CodeNothingToReuse,
		"The claim starts empty although its class has reuse, because the data of the earlier claim with this name %s.",
		where).
		WithCure("To get the data back, run `storage-provisioner restore %s -n %s --name NEW-NAME`, or delete this claim and run that command without --name.",
			pv, namespace)
}
