package volume

import (
	"cmp"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
)

// What a claim that asks for data has, and its PV.
const (
	AnnRestoreFrom = "storage-provisioner/restore-from" // a deleted claim of its namespace, or that claim's PV
	AnnPlaced      = "storage-provisioner/placed"       // the leader's word on which node has the data

	AnnRestoredFrom = "storage-provisioner/restored-from" // the PV that had the data
	AnnClonedFrom   = "storage-provisioner/cloned-from"
)

// ClaimKind is the one kind of data source that can be served.
const ClaimKind = "PersistentVolumeClaim"

// Origin is the data that a claim asks to start with. At most one field is set.
type Origin struct {
	Restore string // the name of a claim or a PV
	Clone   string // the name of a claim
}

// OriginOf lets a restore outrank a clone: a restored clone has both, so that its manifest still fits it.
func OriginOf(claim *v1.PersistentVolumeClaim) Origin {
	if typed, ok := claim.Annotations[AnnRestoreFrom]; ok {
		return Origin{Restore: strings.TrimPrefix(text.Fold(typed), claim.Namespace+"/")}
	}
	return Origin{Clone: CloneOf(claim)}
}

// HasOrigin reports whether a claim asks for a clone or a restore.
func HasOrigin(claim *v1.PersistentVolumeClaim) bool { return OriginOf(claim) != Origin{} }

// CloneOf returns the claim that is a claim's data source, or "".
func CloneOf(claim *v1.PersistentVolumeClaim) string {
	if source := dataSource(claim.Spec); source != nil && source.Kind == ClaimKind && ptr.Deref(source.APIGroup, "") == "" {
		return source.Name
	}
	return ""
}

func dataSource(spec v1.PersistentVolumeClaimSpec) *v1.TypedObjectReference {
	if old := spec.DataSource; old != nil && spec.DataSourceRef == nil {
		return &v1.TypedObjectReference{APIGroup: old.APIGroup, Kind: old.Kind, Name: old.Name}
	}
	return spec.DataSourceRef
}

func originFaults(claim *v1.PersistentVolumeClaim) (faults []string) {
	switch source := dataSource(claim.Spec); {
	case source == nil:
	case CloneOf(claim) == "":
		faults = append(faults, fmt.Sprintf("The claim has the data source %s, but only another claim can be copied. "+
			"Make the claim again without spec.dataSource and spec.dataSourceRef, and copy the data in.", text.Quote(source.Kind+"/"+source.Name)))
	case ptr.Deref(source.Namespace, "") != "" && *source.Namespace != claim.Namespace:
		faults = append(faults, fmt.Sprintf("The claim's data source is in namespace %s, and data never crosses namespaces. Make the clone there.", text.Quote(*source.Namespace)))
	}
	typed, restores := claim.Annotations[AnnRestoreFrom]
	if restores && len(validation.IsDNS1123Subdomain(OriginOf(claim).Restore)) > 0 {
		faults = append(faults, fmt.Sprintf("The annotation %s is %s. It must be the name of a deleted claim of this namespace, or of that claim's PV, "+
			"since data never crosses namespaces. Put it right, or remove it to get an empty volume.", AnnRestoreFrom, text.Quote(typed)))
	}
	var slip string
	for key := range claim.Annotations {
		if !restores && text.Near(key, AnnRestoreFrom) {
			slip = max(slip, key)
		}
	}
	if slip != "" {
		faults = append(faults, fmt.Sprintf("The annotation %s looks like a slip for %s. Put it right, or remove it to get an empty volume.", text.Quote(slip), AnnRestoreFrom))
	}
	return faults
}

// NeedsExistingData reports whether a claim has to go where some data is, if there is any.
func NeedsExistingData(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) bool {
	// A fault in another parameter is for whoever serves the claim to report.
	p, _ := parseParameters(class.Parameters, []string{""})
	return p.reuse || HasOrigin(claim)
}

// Placement returns the value of AnnPlaced. It does not hold for a copy of the claim, nor once the
// claim asks for other data.
func Placement(claim *v1.PersistentVolumeClaim, node string) string {
	return strings.TrimSuffix(node+"/"+string(claim.UID)+"/"+OriginOf(claim).Restore, "/")
}

// Placed returns the node that has a claim's data. Once it is decided, "" means that none has.
func Placed(claim *v1.PersistentVolumeClaim) (node string, decided bool) {
	placed := claim.Annotations[AnnPlaced]
	if node, _, _ = strings.Cut(placed, "/"); placed != Placement(claim, node) {
		return "", false
	}
	return node, true
}

// CloneSource returns the PV of the claim named name, or why that cannot be copied. Both objects may be nil.
func CloneSource(name string, source *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) (*v1.PersistentVolume, error) {
	switch {
	case source == nil:
		return nil, Refusef("There is no claim %s in this namespace to clone. Create or restore it, and the copy then starts by itself.", text.Quote(name))
	case source.Status.Phase != v1.ClaimBound, pv == nil, pv.Spec.ClaimRef == nil, pv.Spec.ClaimRef.UID != source.UID:
		return nil, Refusef("The claim to clone, %s, is not Bound. The copy starts by itself once it is; `storage-provisioner doctor` says what it waits for.", text.Quote(name))
	case !Serves(Provisioner(pv)):
		return nil, Refusef("The claim to clone, %s, has a volume that storage-provisioner did not make. Make this claim again without a data source, and copy the data in.", text.Quote(name))
	}
	return pv, nil
}

// RestoreBlocker returns why a restore of name has to wait for a PV whose claim is gone, or nil. Data that
// is on its way to the trash is newer than any that is there, and so pressing is set.
func RestoreBlocker(pvs []*v1.PersistentVolume, namespace, name string, claimAt func(key string) *v1.PersistentVolumeClaim) (pressing bool, why error) {
	for _, pv := range pvs {
		ref := pv.Spec.ClaimRef
		if ref == nil || ref.UID == "" || ref.Namespace != namespace || ref.Name != name && pv.Name != name || !Serves(Provisioner(pv)) {
			continue
		}
		switch claim := claimAt(namespace + "/" + ref.Name); {
		case claim != nil && claim.UID == ref.UID:
			if claim.Spec.VolumeName != "" {
				why = Refusef("Claim %s still exists and has its data, in PV %s. If it is being deleted, its pods have to go first; to copy it, make a clone.", ref.Name, pv.Name)
			}
			if claim.DeletionTimestamp != nil {
				return true, cmp.Or(why, Refusef("Claim %s is still being deleted.", ref.Name))
			}
		case pv.Spec.PersistentVolumeReclaimPolicy == v1.PersistentVolumeReclaimDelete:
			return true, Refusef("The data of claim %s has not reached the trash yet. If this lasts, `kubectl describe pv %s` says why.", ref.Name, pv.Name)
		default:
			why = Refusef("The data of claim %s is still held by its PV, whose policy is Retain. Run `kubectl delete pv %s`, which keeps the data, and it can be restored.", ref.Name, pv.Name)
		}
	}
	return false, why
}

// NothingToRestore says the same whether or not another namespace has such data.
func NothingToRestore(namespace, name string) error {
	return Refusef("Namespace %s has no trashed or orphaned volume of a claim or PV named %s. It may have been purged; `storage-provisioner volumes -n %[1]s` lists what there is.",
		namespace, text.Quote(name))
}

// WithSelectedNode returns a copy of a claim with node as its selected one.
func WithSelectedNode(claim *v1.PersistentVolumeClaim, node string) *v1.PersistentVolumeClaim {
	claim = claim.DeepCopy()
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, AnnSelectedNode, node)
	return claim
}
