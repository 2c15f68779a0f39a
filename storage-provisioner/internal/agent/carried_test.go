//go:build linux

package agent

import (
	"reflect"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestPackingChangesNoRecord(t *testing.T) {
	for _, meta := range []metav1.ObjectMeta{
		{},
		{GenerateName: "data-", Labels: map[string]string{"empty": "", "addonmanager.kubernetes.io/mode": "Reconcile"}},
		{Annotations: map[string]string{"note": "a\x00b\n\xff", v1.BetaStorageClassAnnotation: "old", "pv.kubernetes.io/bind-completed": "yes"}},
	} {
		claim := &v1.PersistentVolumeClaim{ObjectMeta: meta, Spec: v1.PersistentVolumeClaimSpec{VolumeName: "pv"}, Status: v1.PersistentVolumeClaimStatus{Phase: v1.ClaimBound}}
		want := describe(claim, "")
		packCarried(claim)
		if got := describe(claim, ""); !reflect.DeepEqual(got, want) || carried(claim.Labels) != nil || carried(claim.Annotations) != nil {
			t.Errorf("got %+v from %+v, want %+v", got, claim.ObjectMeta, want)
		}
	}
}

func TestAClaimThatMayBeWrittenBackIsNotPacked(t *testing.T) {
	claim := &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "db"}}}
	want := claim.DeepCopy()
	if packCarried(claim); !reflect.DeepEqual(claim, want) {
		t.Errorf("got %+v", claim)
	}
}
