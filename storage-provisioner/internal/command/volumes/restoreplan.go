package volumes

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// step is one claim to create, or to wait for if an earlier run created it.
type restoration struct {
	from         protocol.Located
	claim        *v1.PersistentVolumeClaim
	exists       bool
	isLost       bool // the claim exists and names the PV of the data, so it only needs the request
	classMissing bool // the claim cannot bind until its class is applied
}

func (s state) planOne(o RestoreOptions) (restoration, error) {
	found, err := s.candidates(o.Target)
	if err != nil {
		return restoration{}, err
	}
	return s.planClaim(found, o)
}

// planClaim restores one of the leftovers of a claim.
func (s state) planClaim(found []protocol.Located, o RestoreOptions) (restoration, error) {
	left, err := s.choose(found, o.Target)
	if err != nil {
		return restoration{}, err
	}
	return s.plan(left, cmp.Or(o.ClaimName, left.LostClaim, left.ClaimName()), o.Class)
}

// planAll restores the newest volume of each claim name. The notes say which volumes it skips, and why.
func (s state) planAll(o RestoreOptions) (steps []restoration, notes []string, failures []error) {
	var keys []string
	byClaim, trashed, underWay := map[string][]protocol.Located{}, 0, s.deletionsUnderWay(o.Target)
	found, trashedOn := slices.DeleteFunc(placement.OnNode(s.find(o.query()), o.Node), protocol.Located.NeedsID), map[string]string{}
	for _, left := range found {
		if o.skips(left) {
			trashedOn[left.Volume] = left.Node
		}
	}
	for _, left := range found {
		switch key := left.Namespace + "/" + cmp.Or(left.LostClaim, left.Claim); {
		case o.skips(left):
			trashed++
		case cmp.Or(trashedOn[left.Volume], left.Node) != left.Node:
			notes = append(notes, fmt.Sprintf("Skipped: %s is a copy of a volume that is in the trash on node %s.", s.describe(left), trashedOn[left.Volume]))
		case left.HeldByPV:
			notes = append(notes, fmt.Sprintf("Skipped: PV %s exists, and its data is held in the trash. To restore the data, run: storage-provisioner restore %[1]s --name NAME", left.Volume))
		case left.OwnerUnknown:
			notes = append(notes, fmt.Sprintf("Skipped: %s. %s", s.describe(left), left.NotRestorable))
		case left.IsOfLocalPath() && left.NotRestorable == "":
			notes = append(notes, fmt.Sprintf("Skipped: %s has the data of %s, whose size and class are not known. To restore it with a guessed size and class, run: storage-provisioner restore %s", s.describe(left), key, left.Volume))
		case left.Size == "" && left.NotRestorable == "":
			notes = append(notes, fmt.Sprintf("Skipped: %q on node %s has no metadata file, so it may not be a volume. To restore it, run: storage-provisioner restore %s", left.Path, left.Node, left.Volume))
		default:
			if byClaim[key] = append(byClaim[key], left); len(byClaim[key]) == 1 {
				keys = append(keys, key)
			}
		}
	}

	for _, key := range keys {
		var next restoration
		if !s.wasRestored(s.ClaimsByKey[key]) {
			var err error
			if next, err = s.planClaim(byClaim[key], o); cmp.Or(underWay[key], err) != nil {
				failures = append(failures, cmp.Or(underWay[key], err))
				continue
			}
			steps = append(steps, next)
		}
		for _, left := range byClaim[key] {
			if left.Volume != next.from.Volume {
				notes = append(notes, fmt.Sprintf("Skipped: %s is another volume of %s. To restore it too, run: storage-provisioner restore %s --name NAME", s.describe(left), key, left.Volume))
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(underWay)) {
		if byClaim[key] == nil {
			failures = append(failures, fmt.Errorf("%s. %w", key, underWay[key]))
		}
	}
	if trashed > 0 {
		notes = append(notes, fmt.Sprintf("Skipped: %s in the trash. To restore volumes from the trash too, add --include-trash.", text.Count(trashed, "volume")))
	}
	return steps, notes, failures
}

func (s state) plan(left protocol.Located, name, class string) (restoration, error) {
	existing := s.ClaimsByKey[left.Namespace+"/"+name]
	isLost := existing != nil && name == left.LostClaim && existing.Spec.VolumeName == left.Volume
	if left.NotRestorable != "" && !isLost {
		return restoration{}, fmt.Errorf("%s cannot be restored. %s", left.Volume, left.NotRestorable)
	}
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return restoration{}, fmt.Errorf("%s cannot be a claim's name; use --name to choose a name for the claim of %s", text.Quote(name), left.Volume)
	}
	if left.Class == "" && class == "" {
		left.Class = s.fallbackClass(left.Leftover)
	}
	next := restoration{from: left, claim: claimFor(left, name, cmp.Or(class, left.Class))}
	if existing != nil {
		// A claim that asks by its former name may be waiting for this command, if its namespace was created again.
		asked := volume.OriginOf(existing).Restore
		isWaiting := asked != "" && asked == left.Claim && volume.Waiting(existing) && s.isNewest(left)
		if existing.DeletionTimestamp != nil || !isLost && !isWaiting && asked != left.Volume {
			return restoration{}, nameTaken(next)
		}
		next.claim, next.exists, next.isLost = existing, true, isLost
	}
	if own, _ := volume.ClassOf(next.claim); isLost && own == "" || next.exists && class != "" && class != own {
		return restoration{}, fmt.Errorf("claim %s exists with the class %s, which cannot be changed; to use another class, delete the claim, which keeps the data, and run `restore %s --class NAME`", cluster.Key(existing), text.Quote(own), left.Volume)
	}
	class, _ = volume.ClassOf(next.claim)
	switch found := s.Class(class); {
	case class == "" && isSized(left.Leftover):
		return restoration{}, fmt.Errorf("%s has no class, and no class for sized volumes was found; %s", left.Volume, s.classAdvice(left.Leftover))
	case class == "":
		return restoration{}, fmt.Errorf("%s has no class, and no class of storage-provisioner was found; name a class with --class", left.Volume)
	case found == nil:
		next.classMissing = s.Sees(cluster.Classes, "")
	case !s.Setup.Serves(found.Provisioner):
		return restoration{}, fmt.Errorf("the class %s of %s belongs to %s, which would create an empty volume; name a class of storage-provisioner with --class", class, left.Volume, text.Quote(found.Provisioner))
	case s.CheckNotYielded(found) != nil:
		return restoration{}, s.CheckNotYielded(found)
	case !s.makesKindOf(found, left.Leftover):
		return restoration{}, s.otherKind(left.Leftover, found)
	case found.Provisioner == volume.MinikubeProvisioner && s.Held(s.StockLock()) && protocol.IsOtherProvisioner(s.StockLock().Holder):
		return restoration{}, fmt.Errorf("minikube's built-in provisioner is handling the class %s, and would not restore %s; stop that provisioner, or name another class with --class", class, left.Volume)
	case !next.exists:
		return next, cmp.Or(s.checkRoot(left, found), s.checkNoPVIsReserved(next.claim))
	}
	return next, nil
}

func nameTaken(s restoration) error {
	if s.from.Superseded.By != "" {
		return fmt.Errorf("claim %s exists; run `restore %s --replace` to give the claim these contents again, or `restore %[2]s --name NAME` to create another claim", cluster.Key(s.claim), s.from.Volume)
	}
	return fmt.Errorf("the name %s is taken by a new claim; "+
		"run `restore %s --replace` to give that claim this data, or `restore %[2]s --name NAME` to use another name, or delete that claim and run `restore %[2]s`", cluster.Key(s.claim), s.from.Volume)
}

// checkNoPVIsReserved fails if a PV's claimRef has the claim's name. Kubernetes would bind the two despite the selector.
func (s state) checkNoPVIsReserved(claim *v1.PersistentVolumeClaim) error {
	for _, pv := range s.PVsByClaim[cluster.Key(claim)] {
		if pv.MayFit(claim) && !pv.Deleting {
			return fmt.Errorf("PV %s is reserved for a claim named %s, and Kubernetes would bind the claim to that PV; choose another name", pv.Name, cluster.Key(claim))
		}
	}
	return nil
}

// claimFor returns a claim that asks for a leftover by its PV's name, so that it gets this data or none.
func claimFor(left protocol.Located, name, class string) *v1.PersistentVolumeClaim {
	claim := &v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: left.Namespace, Name: name, Annotations: map[string]string{volume.AnnRestoreFrom: left.Volume}},
		Spec:       v1.PersistentVolumeClaimSpec{Resources: v1.VolumeResourceRequirements{Requests: v1.ResourceList{v1.ResourceStorage: sizeOf(left.Leftover)}}},
	}
	claim.Spec.Selector = volume.OwnVolumeOnly()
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
	if left.Image.IsBlock() {
		claim.Spec.VolumeMode = new(v1.PersistentVolumeBlock)
	}
	// A data source is kept only so that the claim's manifest applies again. The request to restore outranks it.
	switch {
	case name != left.ClaimName():
	case left.DataSourceRef != nil:
		claim.Spec.DataSourceRef = left.DataSourceRef
	case left.CloneOf != "":
		claim.Spec.DataSource = &v1.TypedLocalObjectReference{Kind: volume.ClaimKind, Name: left.CloneOf}
	}
	// A pod may be waiting for this claim, and the scheduler must not choose another node.
	if left.Node != cluster.UnknownNode && !left.Shared {
		claim.Annotations[volume.AnnSelectedNode], claim.Annotations[volume.AnnRestoreNode] = left.Node, left.Node
	}
	return claim
}

// sizeOf returns what a claim for a leftover should request. It guesses the next whole Gi for a directory that has no record.
func sizeOf(left protocol.Leftover) resource.Quantity {
	size, err := resource.ParseQuantity(left.Size)
	// The claim had asked for more than its image has if an expansion was refused.
	if isSized(left) && (err != nil || volume.Bytes(size) > left.Image.Size) {
		return left.Image.Capacity()
	} else if err == nil {
		return size
	}
	var used int64
	if left.Usage != nil {
		used = left.Usage.Bytes
	}
	return *resource.NewQuantity((used>>30+1)<<30, resource.BinarySI)
}

// wasRestored reports whether a claim, which may be nil, has got restored data. Only the PV says so, because the
// request is removed from a claim once it is Bound.
func (s state) wasRestored(claim *v1.PersistentVolumeClaim) bool {
	return claim != nil && slices.ContainsFunc(s.PVsByClaim[cluster.Key(claim)], func(pv *volume.PV) bool {
		return pv.Claim.UID == claim.UID && s.PVsByName[pv.Name].Annotations[volume.AnnRestoredFrom] != ""
	})
}
