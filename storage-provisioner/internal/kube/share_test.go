package kube

import (
	"fmt"
	"reflect"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestSharingKeepsEachObjectAsItWas(t *testing.T) {
	trim := NewSharer()
	var trimmed, want []*v1.PersistentVolume
	for i := range 10 * poolSize {
		pv := &v1.PersistentVolume{}
		pv.Annotations, pv.Labels = texts{"node": fmt.Sprint(i % 3)}, texts{"name": fmt.Sprint(i)}
		pv.Finalizers = []string{"a", "b"}[:1+i%2]
		pv.Spec.Capacity = v1.ResourceList{v1.ResourceStorage: resource.MustParse([]string{"1Ki", "1024", "2Gi"}[i%3])}
		pv.Spec.NodeAffinity = &v1.VolumeNodeAffinity{Required: &v1.NodeSelector{NodeSelectorTerms: make([]v1.NodeSelectorTerm, i%4)}}
		want = append(want, pv.DeepCopy())
		trim(pv)
		trimmed = append(trimmed, pv)
	}
	for i, pv := range trimmed {
		if !equality.Semantic.DeepEqual(pv, want[i]) || pv.Spec.Capacity.Storage().String() != want[i].Spec.Capacity.Storage().String() {
			t.Fatalf("got %v, want %v", pv, want[i])
		}
	}
	first, later := trimmed[0], trimmed[24*3]
	same := func(a, b any) bool { return reflect.ValueOf(a).Pointer() == reflect.ValueOf(b).Pointer() }
	if !same(first.Annotations, later.Annotations) || !same(first.Spec.Capacity, later.Spec.Capacity) || first.Spec.NodeAffinity != later.Spec.NodeAffinity {
		t.Error("equal parts are not shared")
	}
}
