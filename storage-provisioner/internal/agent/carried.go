//go:build linux

package agent

import (
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
)

// These are of one binding or one cluster, and would mislead Kubernetes or us on another claim.
var notCarried = []string{
	"pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/", "volume.alpha.kubernetes.io/",
	"storage-provisioner/", manifest.ModeLabel,
}

func isCarried(key, _ string) bool {
	return !slices.ContainsFunc(notCarried, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// carried returns the labels or annotations that a record keeps, and that a restored claim gets back.
func carried(all map[string]string) map[string]string {
	kept := maps.Clone(all)
	maps.DeleteFunc(kept, func(key, value string) bool { return !isCarried(key, value) })
	if len(kept) == 0 {
		return nil // as it is read back from a record
	}
	return kept
}

// packedMark cannot begin a name.
const packedMark = "\x00"

// packCarried shrinks a Bound claim for the cache. Only its record needs what is carried,
// so that goes from two maps into one string, in a field that is of no use once the claim exists.
// No Bound claim is ever written back whole.
func packCarried(claim *v1.PersistentVolumeClaim) {
	if claim.Spec.VolumeName == "" || claim.Status.Phase != v1.ClaimBound {
		return
	}
	packed, _ := (&metav1.ObjectMeta{Labels: carried(claim.Labels), Annotations: carried(claim.Annotations)}).Marshal() // strings cannot fail
	claim.GenerateName = packedMark + string(packed)
	maps.DeleteFunc(claim.Labels, isCarried)
	maps.DeleteFunc(claim.Annotations, isCarried)
}

// carriedBy takes a claim that may or may not be packed.
func carriedBy(claim *v1.PersistentVolumeClaim) (labels, annotations map[string]string) {
	packed, isPacked := strings.CutPrefix(claim.GenerateName, packedMark)
	if !isPacked {
		return carried(claim.Labels), carried(claim.Annotations)
	}
	var unpacked metav1.ObjectMeta
	_ = unpacked.Unmarshal([]byte(packed)) // it is packCarried's own
	return unpacked.Labels, unpacked.Annotations
}

// addMissing gives a claim the labels and annotations that a former one had, and reports whether it lacked any.
func addMissing(claim *v1.PersistentVolumeClaim, former store.Claim) (changed bool) {
	fill := func(into *map[string]string, from map[string]string) {
		for key, value := range carried(from) {
			// What kubectl last applied is of a claim by that name.
			if _, has := (*into)[key]; has || key == v1.LastAppliedConfigAnnotation && claim.Name != former.Name {
				continue
			}
			if *into == nil {
				*into = map[string]string{}
			}
			(*into)[key], changed = value, true
		}
	}
	fill(&claim.Labels, former.Labels)
	fill(&claim.Annotations, former.Annotations)
	return changed
}
