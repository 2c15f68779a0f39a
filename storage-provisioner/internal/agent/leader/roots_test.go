package leader

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestARootThatOnlySomeNodesHave(t *testing.T) {
	class := &storagev1.StorageClass{Parameters: map[string]string{"root": "/ssd"}}
	for name, c := range map[string]struct {
		other   string // the node that has the root
		change  func(*candidate)
		refusal volume.Code
	}{
		"with room": {"b ssd", func(*candidate) {}, ""},
		"tainted":   {"b ssd master", func(*candidate) {}, ""},
		"full":      {"b ssd", func(c *candidate) { c.report.Roots[1].Problem.Code = volume.CodeRootFull }, volume.CodeRootFull},
		"stopped":   {"b ssd", func(c *candidate) { c.report.State = "stopped" }, volume.CodeAgentUnavailable},
	} {
		nodes, claim := nodesFrom([]string{"a", c.other}), &v1.PersistentVolumeClaim{}
		c.change(&nodes[1])
		got, err := choose(nodes, "a", claim, class)
		if c.refusal == "" && (err != nil || got.Name != "b" || got.betterNode != "") || c.refusal != "" && (err == nil || volume.AsProblem(err).Code != c.refusal) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
		problem, mayMove := explainMissingRoot(nodes, "a", volume.WithSelectedNode(claim, "a"), class)
		if mayMove != (c.refusal == "") || !mayMove && problem.Code != c.refusal || !strings.Contains(problem.Error(), "node a, which does not have the root") {
			t.Errorf("%s, sent to a: got %+v, %v", name, problem, mayMove)
		}
	}
}
