package placement

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// nodesFrom reads "name trait trait", oldest first.
func nodesFrom(specs []string) (nodes []Candidate) {
	for age, spec := range specs {
		words := strings.Fields(spec)
		c := Candidate{&v1.Node{}, protocol.Report{State: protocol.Serving, Roots: []protocol.Root{{Path: "/r"}}}}
		c.Name, c.Labels, c.CreationTimestamp = words[0], map[string]string{}, metav1.NewTime(time.Unix(int64(age), 0))
		c.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}
		for _, trait := range words[1:] {
			switch trait {
			case "master":
				c.Spec.Taints = []v1.Taint{
					{Key: "node-role.kubernetes.io/control-plane", Effect: v1.TaintEffectNoSchedule},
				}
			case "disliked":
				c.Spec.Taints = []v1.Taint{{Key: "slow", Effect: v1.TaintEffectPreferNoSchedule}}
			case "cordoned":
				c.Spec.Unschedulable = true
			case "down":
				c.Status.Conditions[0].Status = v1.ConditionUnknown
			case "agentless":
				c.Report = protocol.ReadReport(nil)
			case "full":
				c.Report.Roots[0].Problem = volume.Problemf(volume.CodeRootFull, "The root says that it is full.")

			case "ssd":
				c.Report.Roots = append(c.Report.Roots, protocol.Root{Path: "/ssd"})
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

		"no agent":                {nodes: []string{"a agentless"}, refusal: "running storage-provisioner agent"},
		"no node":                 {refusal: "running storage-provisioner agent"},
		"topology":                {nodes: []string{"a west", "b master east"}, home: "a", class: east, want: "b"},
		"no node in the topology": {nodes: []string{"a west"}, class: east, refusal: "allowedTopologies"},
		"a root that only one has": {
			nodes: []string{"a", "b ssd"}, class: storagev1.StorageClass{Parameters: map[string]string{"root": "/ssd"}},
			want: "b",
		},
		"a root that none has": {
			nodes: []string{"a"}, class: storagev1.StorageClass{Parameters: map[string]string{"root": "/ssd"}},
			refusal: "--root",
		},
	} {
		nodes := nodesFrom(c.nodes)
		for range 2 {
			got, err := ForClaim(nodes, c.home, &v1.PersistentVolumeClaim{}, &c.class)
			if c.refusal != "" {
				if err == nil || !strings.Contains(err.Error(), c.refusal) ||
					volume.AsProblem(err).Code == volume.CodeUnknown {
					t.Errorf("%s: got %+v, %v", name, got, err)
				}
			} else if err != nil || got.Name != c.want || got.BetterNode != c.better || got.HomeIsAway != c.homeAway {
				t.Errorf("%s: got %+v, %v", name, got, err)
			}
			slices.Reverse(nodes)
		}
	}
}

func TestARootThatOnlySomeNodesHave(t *testing.T) {
	class := &storagev1.StorageClass{Parameters: map[string]string{"root": "/ssd"}}
	for name, c := range map[string]struct {
		other   string // the node that has the root
		change  func(*Candidate)
		refusal volume.Code
	}{
		"with room": {"b ssd", func(*Candidate) {}, ""},
		"tainted":   {"b ssd master", func(*Candidate) {}, ""},
		"full": {"b ssd", func(c *Candidate) { c.Report.Roots[1].Problem.Code = volume.CodeRootFull },
			volume.CodeRootFull},
		"stopped": {"b ssd", func(c *Candidate) { c.Report.State = "stopped" }, volume.CodeAgentUnavailable},
	} {
		nodes, claim := nodesFrom([]string{"a", c.other}), &v1.PersistentVolumeClaim{}
		c.change(&nodes[1])
		got, err := ForClaim(nodes, "a", claim, class)
		if c.refusal == "" && (err != nil || got.Name != "b" || got.BetterNode != "") ||
			c.refusal != "" && (err == nil || volume.AsProblem(err).Code != c.refusal) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
		mayMove, err := ExplainMissingRoot(nodes, nodes[0], volume.WithSelectedNode(claim, "a"), class)
		problem := volume.AsProblem(err)
		if mayMove != (c.refusal == "") || !mayMove && problem.Code != c.refusal ||
			!strings.Contains(problem.Error(), "node a, which does not have the root") {
			t.Errorf("%s, sent to a: got %+v, %v", name, problem, mayMove)
		}
	}
}

func TestChooseForASizedClaim(t *testing.T) {
	class := &storagev1.StorageClass{Provisioner: volume.SizedProvisioner}
	claim := &v1.PersistentVolumeClaim{}
	claim.Spec.Resources.Requests = v1.ResourceList{v1.ResourceStorage: resource.MustParse("1Gi")}
	failure := volume.Problemf(volume.CodeNodeLacksSupport, "It has no mkfs.")
	offers := map[string]map[string]protocol.Offer{
		"flagless":     nil,
		"starting":     {},
		"unsupported":  {"": {Problem: failure}},
		"tiny":         {"": {Room: 16 << 20, Largest: 16 << 20}},
		"small":        {"": {Room: 16 << 20, Largest: 1023 << 20}},
		"trash":        {"": {Room: 32 << 20, Largest: 32 << 20, Trash: 1 << 30}},
		"roomy":        {"": {Room: 1 << 30, Largest: 1 << 30}},
		"huge":         {"": {Room: 1 << 40, Largest: 1 << 40}},
		"failed":       {"": {Room: 1 << 40, Largest: 1 << 40, Problem: failure, From: 1 << 30}},
		"failed-later": {"": {Room: 1 << 40, Largest: 1 << 40, Problem: failure, From: 1<<30 + 1}},
	}
	for specs, want := range map[string]string{
		"flagless,starting,unsupported,small,failed,trash,roomy": "on roomy.",
		"roomy,huge":              "on roomy.", // so that the claims of one pod stay together
		"tiny,trash":              "holds 1.0Gi, which `storage-provisioner discard` can free",
		"failed-later":            "on failed-later.",
		"flagless,tiny,small":     `asks for 1Gi, but the most free space that any eligible node has for class "" is 1023Mi, on node small.`,
		"tiny,huge master":        "16Mi, on node tiny.",
		"tiny,huge agentless":     "16Mi, on node tiny.",
		"flagless,unsupported":    "It has no mkfs.",
		"flagless,starting":       "has not published",
		"flagless,huge agentless": "install --sized-volumes",
	} {
		nodes := nodesFrom(strings.Split(specs, ","))
		for i, c := range nodes {
			nodes[i].Report.Node, nodes[i].Report.Offers = c.Name, offers[c.Name]
			c.Labels[v1.LabelHostname] = c.Name
		}
		chosen, err := ForClaim(nodes, "", claim, class)
		got := fmt.Sprint(err)
		if err == nil {
			got = "on " + chosen.Name + "."
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", specs, got, want)
		}
	}
}
