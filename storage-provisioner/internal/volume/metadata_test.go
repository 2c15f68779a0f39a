package volume

import (
	"maps"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestARestoredClaimGetsBackOnlyItsOwnMetadata(t *testing.T) {
	former := SummarizeClaim(&v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
		Labels:      map[string]string{"app": "old", "empty": "", "addonmanager.kubernetes.io/mode": "Reconcile"},
		Annotations: map[string]string{"note": "a\x00b", v1.LastAppliedConfigAnnotation: "{}", AnnSelectedNode: "n1", AnnPlaced: "n1/1"},
	}})
	for name, annotations := range map[string]map[string]string{"db": {"note": "a\x00b", v1.LastAppliedConfigAnnotation: "{}"}, "other": {"note": "a\x00b"}} {
		claim := &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": "new"}}}
		from := metav1.ObjectMeta{Name: "db", Labels: former.Labels, Annotations: former.Annotations}
		if !RestoreMetadata(claim, from) || RestoreMetadata(claim, from) ||
			!maps.Equal(claim.Labels, map[string]string{"app": "new", "empty": ""}) || !maps.Equal(claim.Annotations, annotations) {
			t.Errorf("as %s: got %v and %v", name, claim.Labels, claim.Annotations)
		}
	}
}
