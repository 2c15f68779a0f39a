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

// step is one claim to make, or to wait for if an earlier run made it.
type step struct {
	from    nodeapi.Located
	claim   *v1.PersistentVolumeClaim
	made    bool
	noClass bool // it cannot bind until its class is applied
}

func (s survey) planOne(o RestoreOptions) (step, error) {
	found := s.find(o.Target)
	if len(found) == 0 {
		return step{}, s.notFound(o.Target)
	}
	return s.plan(found[0], cmp.Or(o.As, found[0].Claim), o.Class)
}

// planAll gives each name to its newest volume. What it passes over with good reason goes in notes.
func (s survey) planAll(o RestoreOptions) (steps []step, notes []string, faults []error) {
	named, trashed := map[string]bool{}, 0
	for _, left := range s.find(o.Target) {
		key := left.Namespace + "/" + left.Claim
		holder := s.claims[key]
		switch {
		case left.Trashed() && !o.Trash:
			trashed++
		case left.Size == "" && left.NotRestorable == "":
			notes = append(notes, fmt.Sprintf("Left alone: %q on node %s has no record, so it may be no volume at all. To restore it: restore %s", left.Path, left.Node, left.Volume))
		case named[key], holder != nil && holder.Spec.VolumeName != "" && volume.OriginOf(holder).Restore != "":
			notes = append(notes, fmt.Sprintf("Left alone: %s is another volume of %s. To restore it too: restore %s --as NAME", s.account(left), key, left.Volume))
		default:
			named[key] = true
			if next, err := s.plan(left, left.Claim, o.Class); err != nil {
				faults = append(faults, err)
			} else {
				steps = append(steps, next)
			}
		}
	}
	if trashed > 0 {
		notes = append(notes, fmt.Sprintf("Left alone: %s in the trash. To restore that too, add --include-trash.", text.Count(trashed, "volume")))
	}
	return steps, notes, faults
}

func (s survey) plan(left nodeapi.Located, name, class string) (step, error) {
	if left.NotRestorable != "" {
		return step{}, fmt.Errorf("%s cannot be restored. %s", left.Volume, left.NotRestorable)
	}
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return step{}, fmt.Errorf("%s cannot be a claim's name, so give %s one with --as", text.Quote(name), left.Volume)
	}
	next := step{from: left, claim: claimFor(left, name, cmp.Or(class, left.Class, s.usualClass()))}
	if holder := s.claims[clusterstate.Key(next.claim)]; holder != nil {
		if holder.DeletionTimestamp != nil || volume.OriginOf(holder).Restore != left.Volume {
			return step{}, nameTaken(next)
		}
		next.claim, next.made = holder, true
	}
	class, _ = volume.ClassOf(next.claim)
	switch found := clusterstate.ByKey(s.Classes)[class]; {
	case class == "":
		return step{}, fmt.Errorf("%s has no class, and none of ours was found; name one with --class", left.Volume)
	case found == nil:
		next.noClass = s.Sees(clusterstate.Classes, "")
	case !volume.Serves(found.Provisioner):
		return step{}, fmt.Errorf("the class %s of %s belongs to %s, which would make an empty volume; name one of ours with --class", class, left.Volume, text.Quote(found.Provisioner))
	case found.Provisioner == volume.MinikubeProvisioner && s.Held(s.StockLock()) && nodeapi.IsOtherProvisioner(s.StockLock().Holder):
		return step{}, fmt.Errorf("minikube's own provisioner is serving the class %s, and would not restore %s; stop it, or name another class with --class", class, left.Volume)
	case !next.made && !volume.WaitsForPod(found):
		return next, s.checkNoRival(next.claim)
	}
	return next, nil
}

func nameTaken(s step) error {
	return fmt.Errorf("the name %s is taken by a new claim; run `restore %s --as NAME`, or delete that claim and run `restore %[2]s`", clusterstate.Key(s.claim), s.from.Volume)
}

// checkNoRival looks ahead, since Kubernetes gives a claim any free PV that fits before it asks a provisioner.
func (s survey) checkNoRival(claim *v1.PersistentVolumeClaim) error {
	for _, pv := range s.Volumes {
		if slices.Contains(volume.BindingKeys(claim), volume.BindingKey(pv)) && volume.MayFit(pv, claim) {
			return fmt.Errorf("Kubernetes would bind %s to the free PV %s, and not to its data; delete that PV, or name another class with --class", clusterstate.Key(claim), pv.Name)
		}
	}
	return nil
}

// usualClass is for data whose own is unknown.
func (s survey) usualClass() string {
	ours := slices.DeleteFunc(slices.Clone(s.Classes), func(class *storagev1.StorageClass) bool { return !volume.Serves(class.Provisioner) })
	if len(ours) == 0 {
		return ""
	}
	return cmp.Or(volume.DefaultClass(ours), ours[0]).Name
}

// claimFor names the PV, so that the claim gets this data or none.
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
