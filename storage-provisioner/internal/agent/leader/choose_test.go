package leader

import (
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// nodesFrom reads "name trait trait", oldest first.
func nodesFrom(specs []string) (nodes []candidate) {
	for age, spec := range specs {
		words := strings.Fields(spec)
		c := candidate{&v1.Node{}, protocol.Report{State: protocol.Serving, Roots: []protocol.Root{{Path: "/r"}}}}
		c.Name, c.Labels, c.CreationTimestamp = words[0], map[string]string{}, metav1.NewTime(time.Unix(int64(age), 0))
		c.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}
		for _, trait := range words[1:] {
			switch trait {
			case "master":
				c.Spec.Taints = []v1.Taint{{Key: "node-role.kubernetes.io/control-plane", Effect: v1.TaintEffectNoSchedule}}
			case "disliked":
				c.Spec.Taints = []v1.Taint{{Key: "slow", Effect: v1.TaintEffectPreferNoSchedule}}
			case "cordoned":
				c.Spec.Unschedulable = true
			case "down":
				c.Status.Conditions[0].Status = v1.ConditionUnknown
			case "agentless":
				c.report = protocol.ReadReport(nil)
			case "full":
				c.report.Roots[0].Problem = volume.Problemf(volume.CodeRootFull, "The root says that it is full.")
			case "first-release-full":
				c.report.Roots[0].Fault = "it is full"
			case "ssd":
				c.report.Roots = append(c.report.Roots, protocol.Root{Path: "/ssd"})
			default:
				c.Labels["zone"] = trait
			}
		}
		nodes = append(nodes, c)
	}
	return nodes
}

func TestChoose(t *testing.T) {
	east := storagev1.StorageClass{AllowedTopologies: []v1.TopologySelectorTerm{{
		MatchLabelExpressions: []v1.TopologySelectorLabelRequirement{{Key: "zone", Values: []string{"east"}}},
	}}}
	for name, c := range map[string]struct {
		nodes []string
		home  string
		class storagev1.StorageClass

		want, better, refusal string
		homeAway              bool
	}{
		"the oldest":                  {nodes: []string{"b", "a"}, want: "b"},
		"home":                        {nodes: []string{"a", "b"}, home: "b", want: "b"},
		"home may be restarting":      {nodes: []string{"a", "b agentless"}, home: "b", want: "a", homeAway: true},
		"home is down":                {nodes: []string{"a", "b down"}, home: "b", want: "a"},
		"not a cordoned home":         {nodes: []string{"a cordoned", "b"}, home: "a", want: "b"},
		"a mere preference":           {nodes: []string{"a disliked", "b"}, want: "a"},
		"a lone master":               {nodes: []string{"a master"}, want: "a"},
		"a cordon before a taint":     {nodes: []string{"a master", "b cordoned"}, want: "b"},
		"past the unfit":              {nodes: []string{"a down", "b agentless", "c full", "d master", "e"}, want: "e"},
		"a worker may yet come":       {nodes: []string{"a master", "b agentless"}, want: "a", better: "b"},
		"a full worker is waited for": {nodes: []string{"a master", "b full"}, refusal: "it is full"},
		"a fault without a code":      {nodes: []string{"a first-release-full"}, refusal: "No volume can be created: it is full."},

		"no agent":                 {nodes: []string{"a agentless"}, refusal: "running storage-provisioner agent"},
		"no node":                  {refusal: "running storage-provisioner agent"},
		"topology":                 {nodes: []string{"a west", "b master east"}, home: "a", class: east, want: "b"},
		"no node in the topology":  {nodes: []string{"a west"}, class: east, refusal: "allowedTopologies"},
		"a root that only one has": {nodes: []string{"a", "b ssd"}, class: storagev1.StorageClass{Parameters: map[string]string{"root": "/ssd"}}, want: "b"},
		"a root that none has":     {nodes: []string{"a"}, class: storagev1.StorageClass{Parameters: map[string]string{"root": "/ssd"}}, refusal: "--root"},
	} {
		nodes := nodesFrom(c.nodes)
		for range 2 {
			got, err := choose(nodes, c.home, &v1.PersistentVolumeClaim{}, &c.class)
			if c.refusal != "" {
				if err == nil || !strings.Contains(err.Error(), c.refusal) || volume.AsProblem(err).Code == volume.CodeUnknown {
					t.Errorf("%s: got %+v, %v", name, got, err)
				}
			} else if err != nil || got.Name != c.want || got.betterNode != c.better || got.homeUnavailable != c.homeAway {
				t.Errorf("%s: got %+v, %v", name, got, err)
			}
			slices.Reverse(nodes)
		}
	}
}
