package volumes

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// restoration is a leftover and the claim that is to get it.
type restoration struct {
	protocol.Located
	claim  *v1.PersistentVolumeClaim
	key    string // the claim's namespace/name
	exists bool   // an earlier run or the user has created the claim
	isLost bool   // the claim exists and names the PV of the data, so it only needs the request
	err    error  // why the data is not restored
}

// planAll restores the newest volume of each claim name. It says which volumes it skips, and why.
func (s state) planAll(o RestoreOptions, say func(format string, args ...any)) (steps []restoration) {
	var trashed int
	var wanted []protocol.Located
	byClaim, trashedOn, underWay := map[string][]protocol.Located{}, map[string]string{}, s.deletionsUnderWay(o.Target)
	for _, left := range s.findOnNode(o.Target) {
		switch {
		case left.NeedsID():
		case o.OrphansOnly && left.Trashed() && left.LostClaim == "":
			trashed, trashedOn[left.Volume] = trashed+1, left.Node
		default:
			wanted = append(wanted, left)
		}
	}
	for _, left := range wanted {
		switch key := left.Namespace + "/" + cmp.Or(left.LostClaim, left.Claim); {
		case cmp.Or(trashedOn[left.Volume], left.Node) != left.Node:
			say("Skipped: %s is a copy of a volume that is in the trash on node %s.",
				s.describe(left), trashedOn[left.Volume])
		case left.HeldByPV:
			say("Skipped: PV %s exists, and its data is held in the trash. To restore the data, run: storage-provisioner restore %[1]s --name NAME",
				left.Volume)
		case left.OwnerUnknown:
			say("Skipped: %s. %s", s.describe(left), left.NotRestorable)
		case left.Size == "" && left.NotRestorable == "":
			say("Skipped: %q on node %s has no metadata file, so it may not be a volume. To restore it as %s with a guessed size and class, run: storage-provisioner restore %s",
				left.Path, left.Node, key, left.Volume)
		default:
			byClaim[key] = append(byClaim[key], left)
		}
	}
	for key, found := range text.InOrder(byClaim) {
		var r restoration
		if !s.wasRestored(key) {
			if r.Located, r.err = s.choose(found, o.Target); r.err == nil {
				r = s.plan(r.Located, o)
			}
			r.err = cmp.Or(underWay[key], r.err)
			steps = append(steps, r)
		}
		for _, left := range found {
			if r.err == nil && left.Volume != r.Volume {
				say("Skipped: %s is another volume of %s. To restore it too, run: storage-provisioner restore %s --name NAME",
					s.describe(left), key, left.Volume)
			}
		}
	}
	for key, why := range text.InOrder(underWay) {
		if byClaim[key] == nil {
			steps = append(steps, restoration{err: fmt.Errorf("%s. %w", key, why)})
		}
	}
	if trashed > 0 {
		say("Skipped: %s in the trash. To restore volumes from the trash too, add --include-trash.",
			text.Count(trashed, "volume"))
	}
	return steps
}

func (s state) plan(left protocol.Located, o RestoreOptions) restoration {
	if left.Class == "" && o.Class == "" {
		left.Class = s.fallbackClass(left)
	}
	name := cmp.Or(o.ClaimName, left.LostClaim, left.ClaimName())
	r := newRestoration(left, name, cmp.Or(o.Class, left.Class))
	if existing := s.ClaimsByKey[r.key]; existing != nil {
		r.claim, r.exists, r.isLost = existing, true, name == left.LostClaim && existing.Spec.VolumeName == left.Volume
	}
	switch class, _ := volume.ClassOf(r.claim); {
	case left.NotRestorable != "" && !r.isLost:
		r.err = fmt.Errorf("%s cannot be restored. %s", left.Volume, left.NotRestorable)
	case len(validation.IsDNS1123Subdomain(name)) > 0:
		r.err = fmt.Errorf("%s cannot be a claim's name; use --name to choose a name for the claim of %s",
			text.Quote(name), left.Volume)
	case r.exists && !s.awaitsData(r):
		r.err = r.nameTaken()
	case r.isLost && class == "", r.exists && cmp.Or(o.Class, class) != class:
		r.err = fmt.Errorf(
			"claim %s exists with the class %s, which cannot be changed; to use another class, delete the claim, which keeps the data, and run `restore %s --class NAME`",
			r.key, text.Quote(class), left.Volume)
	case class == "":
		r.err = fmt.Errorf("%s has no class, and no class for its kind of volume was found; %s",
			left.Volume, s.classAdvice(left))
	case s.Class(class) != nil: // otherwise the claim is created, and binds when its class is applied
		if r.err = s.checkClass(r, s.Class(class)); r.err == nil && !r.exists {
			r.err = s.checkNoPVIsReserved(r.claim)
		}
	}
	return r
}

// awaitsData reports whether an existing claim is waiting for a restoration's data. A claim that asks by its former
// name may be waiting for this command, if its namespace was created again.
func (s state) awaitsData(r restoration) bool {
	asked := volume.OriginOf(r.claim).Restore
	asksByName := asked != "" && asked == r.Claim && volume.Waiting(r.claim)
	asksForIt := r.isLost || asked == r.Volume || asksByName && s.isNewest(r.Located)
	return asksForIt && r.claim.DeletionTimestamp == nil
}

func (r restoration) nameTaken() error {
	return fmt.Errorf(
		"the name %s is taken by an existing claim; run `restore %s --replace` to give that claim this data, or `restore %[2]s --name NAME` to use another name, or delete that claim and run `restore %[2]s`",
		r.key, r.Volume)
}

// checkNoPVIsReserved fails if a PV's claimRef has the claim's name. Kubernetes would bind the two despite the
// selector.
func (s state) checkNoPVIsReserved(claim *v1.PersistentVolumeClaim) error {
	for _, pv := range s.PVsByClaim[cluster.Key(claim)] {
		if pv.MayFit(claim) && !pv.Deleting {
			return fmt.Errorf(
				"PV %s is reserved for a claim named %s, and Kubernetes would bind the claim to that PV; choose another name",
				pv.Name, pv.Claim.Key())
		}
	}
	return nil
}

// newRestoration makes a claim like the one that a leftover had.
func newRestoration(left protocol.Located, name, class string) restoration {
	claim := &v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: left.Namespace, Name: name, Annotations: map[string]string{}},
		Spec:       v1.PersistentVolumeClaimSpec{StorageClassName: &class, Selector: volume.OwnVolumeOnly()},
	}
	spec := &claim.Spec
	if left.ClassInAnnotation {
		claim.Annotations[v1.BetaStorageClassAnnotation], spec.StorageClassName = class, nil
	}
	for _, mode := range left.Modes {
		spec.AccessModes = append(spec.AccessModes, v1.PersistentVolumeAccessMode(mode))
	}
	if spec.AccessModes == nil {
		spec.AccessModes = append(spec.AccessModes, v1.ReadWriteOnce)
	}
	if left.Image.IsBlock() {
		spec.VolumeMode = new(v1.PersistentVolumeBlock)
	}
	// A data source is kept only so that the claim's manifest applies again. The request to restore outranks it.
	switch {
	case name != left.ClaimName():
	case left.DataSourceRef != nil:
		spec.DataSourceRef = left.DataSourceRef
	case left.CloneOf != "":
		spec.DataSource = &v1.TypedLocalObjectReference{Kind: volume.ClaimKind, Name: left.CloneOf}
	}
	r := restoration{Located: left, claim: claim, key: cluster.Key(claim)}
	r.completeClaim()
	return r
}

// askForData makes a claim ask for a leftover by its PV's name, so that it gets this data or none.
func askForData(claim *v1.PersistentVolumeClaim, id, node string, shared bool) {
	claim.Annotations[volume.AnnRestoreFrom] = id
	// A pod may be waiting for this claim, and the scheduler must not choose another node.
	if node != "" && node != cluster.UnknownNode && !shared {
		claim.Annotations[volume.AnnSelectedNode], claim.Annotations[volume.AnnRestoreNode] = node, node
	}
}

// completeClaim gives the claim its request for the data, and its size. An import calls it again once it knows more
// about its leftover.
func (r restoration) completeClaim() {
	askForData(r.claim, r.Volume, r.Node, r.Shared)
	size, err := resource.ParseQuantity(r.Size)
	// The claim had asked for more than its image has if an expansion was refused.
	if isSized(r.Located) && (err != nil || volume.Bytes(size) > r.Image.Size) {
		size = r.Image.Capacity()
	} else if err != nil {
		// For a directory that has no record, the guess is the next whole Gi.
		used := cmp.Or(r.Usage, &protocol.Usage{}).Bytes
		size = *resource.NewQuantity((used>>30+1)<<30, resource.BinarySI)
	}
	r.claim.Spec.Resources.Requests = v1.ResourceList{v1.ResourceStorage: size}
}

// wasRestored reports whether a claim exists and has got restored data. Only the PV says so, because the
// request is removed from a claim once it is Bound.
func (s state) wasRestored(key string) bool {
	claim := s.ClaimsByKey[key]
	return claim != nil && slices.ContainsFunc(s.PVsByClaim[key], func(pv *volume.PV) bool {
		return pv.Claim.UID == claim.UID && s.PVsByName[pv.Name].Annotations[volume.AnnRestoredFrom] != ""
	})
}
