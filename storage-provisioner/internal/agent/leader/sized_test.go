package leader

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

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
			nodes[i].report.Node, nodes[i].report.Offers = c.Name, offers[c.Name]
			c.Labels[v1.LabelHostname] = c.Name
		}
		chosen, err := choose(nodes, "", claim, class)
		got := fmt.Sprint(err)
		if err == nil {
			got = "on " + chosen.Name + "."
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", specs, got, want)
		}
	}
}
