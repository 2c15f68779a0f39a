package recovery

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// step is one claim to create, or to wait for if an earlier run created it.
type step struct {
	from         nodeapi.Located
	claim        *v1.PersistentVolumeClaim
	exists       bool
	classMissing bool // the claim cannot bind until its class is applied
}

func (s snapshot) planOne(o RestoreOptions) (step, error) {
	found := s.find(o.query())
	if len(found) == 0 {
		return step{}, s.notFound(o.query())
	}
	return s.plan(found[0], cmp.Or(o.As, found[0].Claim), o.Class)
}

// planAll restores the newest volume of each claim name. The notes say which volumes it skips, and why.
func (s snapshot) planAll(o RestoreOptions) (steps []step, notes []string, failures []error) {
	named, trashed, restored := map[string]bool{}, s.skippedTrash, s.restoredClaims()
	for _, left := range s.find(o.query()) {
		key := left.Namespace + "/" + left.Claim
		existing := s.claims[key]
		switch {
		case left.Trashed() && !o.Trash:
			trashed++
		case left.Size == "" && left.NotRestorable == "":
			notes = append(notes, fmt.Sprintf("Left alone: %q on node %s has no record, so it may be no volume at all. To restore it: restore %s", left.Path, left.Node, left.Volume))
		case named[key], existing != nil && restored.Has(existing.UID):
			notes = append(notes, fmt.Sprintf("Left alone: %s is another volume of %s. To restore it too: restore %s --as NAME", s.describe(left), key, left.Volume))
		default:
			named[key] = true
			if next, err := s.plan(left, left.Claim, o.Class); err != nil {
				failures = append(failures, err)
			} else {
				steps = append(steps, next)
			}
		}
	}
	if trashed > 0 {
		notes = append(notes, fmt.Sprintf("Left alone: %s in the trash. To restore that too, add --include-trash.", text.Count(trashed, "volume")))
	}
	return steps, notes, failures
}

func (s snapshot) plan(left nodeapi.Located, name, class string) (step, error) {
	if left.NotRestorable != "" {
		return step{}, fmt.Errorf("%s cannot be restored. %s", left.Volume, left.NotRestorable)
	}
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return step{}, fmt.Errorf("%s cannot be a claim's name, so give %s one with --as", text.Quote(name), left.Volume)
	}
	next := step{from: left, claim: claimFor(left, name, cmp.Or(class, left.Class, s.fallbackClass()))}
	if existing := s.claims[clusterstate.Key(next.claim)]; existing != nil {
		if existing.DeletionTimestamp != nil || volume.OriginOf(existing).Restore != left.Volume {
			return step{}, nameTaken(next)
		}
		next.claim, next.exists = existing, true
	}
	class, _ = volume.ClassOf(next.claim)
	switch found := s.classes[class]; {
	case class == "":
		return step{}, fmt.Errorf("%s has no class, and none of ours was found; name one with --class", left.Volume)
	case found == nil:
		next.classMissing = s.Sees(clusterstate.Classes, "")
	case !volume.Serves(found.Provisioner):
		return step{}, fmt.Errorf("the class %s of %s belongs to %s, which would make an empty volume; name one of ours with --class", class, left.Volume, text.Quote(found.Provisioner))
	case found.Provisioner == volume.MinikubeProvisioner && s.Held(s.StockLock()) && nodeapi.IsOtherProvisioner(s.StockLock().Holder):
		return step{}, fmt.Errorf("minikube's own provisioner is serving the class %s, and would not restore %s; stop it, or name another class with --class", class, left.Volume)
	case !next.exists && !volume.WaitsForPod(found):
		return next, s.checkNoFreePVFits(next.claim)
	}
	return next, nil
}

func nameTaken(s step) error {
	return fmt.Errorf("the name %s is taken by a new claim; run `restore %s --as NAME`, or delete that claim and run `restore %[2]s`", clusterstate.Key(s.claim), s.from.Volume)
}

// checkNoFreePVFits fails if Kubernetes would bind the claim to an existing PV, which it prefers to provisioning.
func (s snapshot) checkNoFreePVFits(claim *v1.PersistentVolumeClaim) error {
	for _, key := range volume.BindingKeys(claim) {
		for _, pv := range s.pvsByBindingKey[key] {
			if pv.MayFit(claim) {
				return fmt.Errorf("Kubernetes would bind %s to the free PV %s, and not to its data; delete that PV, or name another class with --class", clusterstate.Key(claim), pv.Name)
			}
		}
	}
	return nil
}

// fallbackClass returns one of our classes, for data whose class is unknown.
func (s snapshot) fallbackClass() string {
	ours := slices.DeleteFunc(slices.Clone(s.Classes), func(class *storagev1.StorageClass) bool { return !volume.Serves(class.Provisioner) })
	if len(ours) == 0 {
		return ""
	}
	return cmp.Or(volume.DefaultClass(ours), ours[0]).Name
}

// claimFor returns a claim that asks for a leftover by its PV's name, so that it gets this data or none.
func claimFor(left nodeapi.Located, name, class string) *v1.PersistentVolumeClaim {
	claim := &v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: left.Namespace, Name: name, Annotations: map[string]string{volume.AnnRestoreFrom: left.Volume}},
		Spec:       v1.PersistentVolumeClaimSpec{Resources: v1.VolumeResourceRequirements{Requests: v1.ResourceList{v1.ResourceStorage: sizeOf(left.Leftover)}}},
	}
	if left.ClassInAnnotation {
		claim.Annotations[v1.BetaStorageClassAnnotation] = class
	} else {
		claim.Spec.StorageClassName = &class
	}
	for _, mode := range left.Modes {
		claim.Spec.AccessModes = append(claim.Spec.AccessModes, v1.PersistentVolumeAccessMode(mode))
	}
	if len(left.Modes) == 0 {
		claim.Spec.AccessModes = []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}
	}
	if left.CloneOf != "" && name == left.Claim {
		claim.Spec.DataSource = &v1.TypedLocalObjectReference{Kind: volume.ClaimKind, Name: left.CloneOf}
	}
	// A pod may be waiting for this claim, and the scheduler must not choose another node.
	if left.Node != clusterstate.UnknownNode {
		claim.Annotations[volume.AnnSelectedNode] = left.Node
	}
	return claim
}

// sizeOf guesses the next whole Gi for a directory that has no record.
func sizeOf(left nodeapi.Leftover) resource.Quantity {
	if size, err := resource.ParseQuantity(left.Size); err == nil {
		return size
	}
	var used int64
	if left.Usage != nil {
		used = left.Usage.Bytes
	}
	return *resource.NewQuantity((used>>30+1)<<30, resource.BinarySI)
}
