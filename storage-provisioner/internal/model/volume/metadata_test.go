package volume

import (
	"maps"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestARestoredClaimGetsBackOnlyItsOwnMetadata(t *testing.T) {
	former := SummarizeClaim(&v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
		Labels: map[string]string{"app": "old", "empty": "", "addonmanager.kubernetes.io/mode": "Reconcile"},
		Annotations: map[string]string{
			"note": "a\x00b", v1.LastAppliedConfigAnnotation: "{}", AnnSelectedNode: "n1", AnnPlaced: "n1/1",
		},
	}})
	for name, annotations := range map[string]map[string]string{
		"db": {"note": "a\x00b", v1.LastAppliedConfigAnnotation: "{}"}, "other": {"note": "a\x00b"},
	} {
		claim := &v1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": "new"}},
		}
		from := metav1.ObjectMeta{Name: "db", Labels: former.Labels, Annotations: former.Annotations}
		if !RestoreMetadata(claim, from) || RestoreMetadata(claim, from) ||
			!maps.Equal(claim.Labels, map[string]string{"app": "new", "empty": ""}) ||
			!maps.Equal(claim.Annotations, annotations) {
			t.Errorf("as %s: got %v and %v", name, claim.Labels, claim.Annotations)
		}
	}
}

func TestOnlyTheOriginalClaimBelongsToItsDeploymentTool(t *testing.T) {
	own := map[string]string{
		"app": "db", "app.kubernetes.io/name": "db", "example.com/release": "1", "nothelm.sh/a": "",
	}
	all := maps.Clone(own)
	for _, key := range []string{
		"app.kubernetes.io/managed-by", "meta.helm.sh/release-name", "helm.sh/hook", "release",
		"app.kubernetes.io/instance", v1.LastAppliedConfigAnnotation,
		"argocd.argoproj.io/tracking-id", "kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name",
		"applyset.kubernetes.io/part-of", "objectset.rio.cattle.io/hash", "kapp.k14s.io/app",
	} {
		all[key] = "shop"
	}
	db := metav1.ObjectMeta{Namespace: "shop", Name: "db", Labels: all, Annotations: all}
	ofSnapshot := map[string]string{
		AnnSnapshotOf:     "db",
		AnnSourceMetadata: SummarizeClaim(&v1.PersistentVolumeClaim{ObjectMeta: db}).EncodeMetadata(),
	}
	snapshot := metav1.ObjectMeta{Namespace: "shop", Name: "seeded", Annotations: ofSnapshot}
	for _, test := range []struct {
		former              metav1.ObjectMeta
		namespace, name     string
		labels, annotations map[string]string
	}{
		{db, "shop", "db", all, all},
		{db, "shop", "copy", own, own},
		{db, "blog", "db", own, own},
		{snapshot, "shop", "db", all, all},
		{snapshot, "blog", "db", own, own},
		{snapshot, "shop", "copy", nil, nil},
		{snapshot, "blog", "seeded", nil, ofSnapshot},
	} {
		claim := &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: test.namespace, Name: test.name}}
		RestoreMetadata(claim, test.former)
		isRight := maps.Equal(claim.Labels, test.labels) && maps.Equal(claim.Annotations, test.annotations)
		if !isRight || RestoreMetadata(claim, test.former) {
			t.Errorf("%s as %s/%s: got %+v", test.former.Name, test.namespace, test.name, claim.ObjectMeta)
		}
	}
}
