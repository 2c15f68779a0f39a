package doctor

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
)

func TestNodeAffinityMatchesAsInTheScheduler(t *testing.T) {
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1", Labels: map[string]string{"cores": "8", "zone": "a"}}}
	label := func(key string, operator v1.NodeSelectorOperator, values ...string) v1.NodeSelectorTerm {
		return v1.NodeSelectorTerm{
			MatchExpressions: []v1.NodeSelectorRequirement{{Key: key, Operator: operator, Values: values}},
		}
	}
	named := func(name string) v1.NodeSelectorTerm {
		return v1.NodeSelectorTerm{
			MatchFields: label(metav1.ObjectNameField, v1.NodeSelectorOpIn, name).MatchExpressions,
		}
	}
	for name, c := range map[string]struct {
		term v1.NodeSelectorTerm
		want bool
	}{
		"8 > 4":                     {label("cores", v1.NodeSelectorOpGt, "4"), true},
		"8 > 8":                     {label("cores", v1.NodeSelectorOpGt, "8"), false},
		"8 > 16":                    {label("cores", v1.NodeSelectorOpGt, "16"), false},
		"8 < 16":                    {label("cores", v1.NodeSelectorOpLt, "16"), true},
		"8 < 8":                     {label("cores", v1.NodeSelectorOpLt, "8"), false},
		"8 < 4":                     {label("cores", v1.NodeSelectorOpLt, "4"), false},
		"Gt on a missing label":     {label("gpus", v1.NodeSelectorOpGt, "0"), false},
		"Gt on a label of letters":  {label("zone", v1.NodeSelectorOpGt, "0"), false},
		"Lt with an invalid number": {label("cores", v1.NodeSelectorOpLt, "many"), false},
		"In":                        {label("zone", v1.NodeSelectorOpIn, "a", "b"), true},
		"NotIn":                     {label("zone", v1.NodeSelectorOpNotIn, "a"), false},
		"NotIn on a missing label":  {label("gpus", v1.NodeSelectorOpNotIn, "1"), true},
		"Exists":                    {label("zone", v1.NodeSelectorOpExists), true},
		"DoesNotExist":              {label("zone", v1.NodeSelectorOpDoesNotExist), false},
		"the node's name":           {named("n1"), true},
		"another node's name":       {named("n2"), false},
		"an empty term":             {v1.NodeSelectorTerm{}, false},
	} {
		selector := &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{c.term}}
		pv := &v1.PersistentVolume{
			Spec: v1.PersistentVolumeSpec{NodeAffinity: &v1.VolumeNodeAffinity{Required: selector}},
		}
		pod := &v1.Pod{
			Spec: v1.PodSpec{
				Affinity: &v1.Affinity{
					NodeAffinity: &v1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: selector},
				},
			},
		}
		if forPV, forPod := len(placement.NodesMatchingPV(pv, []*v1.Node{node})) == 1,
			placement.SelectsNode(pod, node); forPV != c.want || forPod != c.want {
			t.Errorf("%s: got %v for a PV and %v for a pod, want %v", name, forPV, forPod, c.want)
		}
	}
}
