package volume

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestTidy(t *testing.T) {
	entry := func(manager, annotation string) metav1.ManagedFieldsEntry {
		fields := metav1.NewFieldsV1(fmt.Sprintf(`{"f:metadata":{"f:annotations":{"f:%s":{}}}}`, annotation))
		return metav1.ManagedFieldsEntry{Manager: manager, FieldsV1: fields}
	}
	type entries = []metav1.ManagedFieldsEntry
	request, placed, users := entry(fieldManager, AnnRestoreFrom), entry(fieldManager, AnnPlaced),
		entry("helm", AnnRestoreFrom)
	made := metav1.ManagedFieldsEntry{
		Manager: fieldManager, FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:resources":{}}}`),
	}
	resized := metav1.ManagedFieldsEntry{
		Manager: fieldManager, Subresource: "status", FieldsV1: metav1.NewFieldsV1(`{"f:status":{}}`),
	}
	for name, c := range map[string]struct {
		phase      v1.PersistentVolumeClaimPhase
		entries    entries
		has, keeps []string
		untidy     bool
	}{
		"written by the command": {v1.ClaimBound, entries{request, placed},
			[]string{AnnRestoreFrom, AnnPlaced, "note"}, []string{"note"}, true},
		"written by the user": {v1.ClaimBound, entries{users, placed}, []string{AnnRestoreFrom, AnnPlaced},
			[]string{AnnRestoreFrom}, true},
		"written by both": {v1.ClaimBound, entries{users, request}, []string{AnnRestoreFrom},
			[]string{AnnRestoreFrom}, true},
		"owned by nobody": {v1.ClaimBound, entries{placed}, []string{AnnRestoreFrom}, []string{AnnRestoreFrom},
			true},
		"removed by hand": {v1.ClaimBound, entries{made}, nil, nil, true},
		"still Pending":   {phase: v1.ClaimPending, entries: entries{request}, has: []string{AnnRestoreFrom}},
		"still Lost":      {phase: v1.ClaimLost, entries: entries{request}, has: []string{AnnRestoreFrom}},
		"tidied and then resized": {
			phase: v1.ClaimBound, entries: entries{users, resized}, has: []string{AnnRestoreFrom},
		},
		"a clone": {phase: v1.ClaimBound, entries: entries{placed}, has: []string{AnnPlaced}},
	} {
		claim := &v1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{ManagedFields: c.entries},
			Status:     v1.PersistentVolumeClaimStatus{Phase: c.phase},
		}
		for _, key := range c.has {
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, key, "value")
		}
		if got := NeedsTidying(claim); got != c.untidy {
			t.Errorf("%s: NeedsTidying is %v", name, got)
		} else if got {
			if Tidy(claim); NeedsTidying(claim) || !slices.Equal(slices.Sorted(maps.Keys(claim.Annotations)), c.keeps) {
				t.Errorf("%s: got %+v", name, claim.ObjectMeta)
			}
		}
	}
}
