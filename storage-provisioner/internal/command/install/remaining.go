package install

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// maxListedVolumes is the most volumes that get a line each.
const maxListedVolumes = 10

func (c *Cluster) listRemaining(volumes []*v1.PersistentVolume) {
	if directories := slices.DeleteFunc(slices.Clone(volumes), isSized); len(directories) > 0 {
		c.printf("These volumes remain with their data, and pods can still use them. Only a running provisioner reclaims them:")
		c.printAll(describeVolumes(directories))
	} else if len(volumes) == 0 {
		c.printf("No volume remains. Any trash and orphans are still in the roots on the nodes.")
	}
	c.reportSizedVolumes(volumes)
}

// describeVolumes returns a line for each volume. If there are many volumes, it returns a line for each node.
func describeVolumes(volumes []*v1.PersistentVolume) (lines []string) {
	if len(volumes) <= maxListedVolumes {
		for _, pv := range volumes {
			lines = append(lines, "  "+describePV(pv))
		}
		return lines
	}
	counts := map[string]int{}
	for _, pv := range volumes {
		counts[nodeOf(pv)]++
	}
	for _, node := range slices.Sorted(maps.Keys(counts)) {
		lines = append(lines, fmt.Sprintf("  %s: %s", node, text.Count(counts[node], "volume")))
	}
	return append(lines, fmt.Sprintf("  `kubectl get pv` lists all %d.", len(volumes)))
}

func describePV(pv *v1.PersistentVolume) string {
	claim := "no claim"
	if ref := pv.Spec.ClaimRef; ref != nil {
		claim = ref.Namespace + "/" + ref.Name
	}
	return fmt.Sprintf("%s (%s, %s) at %s:%s", pv.Name, claim, pv.Status.Phase, nodeOf(pv), volume.Dir(pv))
}

func nodeOf(pv *v1.PersistentVolume) string {
	if pv.Annotations[volume.AnnShared] != "" {
		return "(shared)"
	}
	return cmp.Or(volume.LocationOf(pv).String(), "unknown node")
}
