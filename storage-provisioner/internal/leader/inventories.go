package leader

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// readInventories goes past the cache, which leaves them out because they are large and seldom needed.
func (t *term) readInventories(ctx context.Context) (map[string]nodeapi.Inventory, error) {
	var versions []string
	for _, report := range kube.All[v1.ConfigMap](t.roster) {
		versions = append(versions, report.ResourceVersion)
	}
	if slices.Sort(versions); t.inventories != nil && slices.Equal(versions, t.inventoriesOf) {
		return t.inventories, nil
	}
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	reports, err := t.api.Core.ConfigMaps(nodeapi.Namespace).List(ctx, metav1.ListOptions{LabelSelector: manifest.Selector})
	if err != nil {
		return nil, err
	}
	t.inventories, t.inventoriesOf = map[string]nodeapi.Inventory{}, versions
	for i := range reports.Items {
		report := nodeapi.ReadReport(&reports.Items[i])
		if report.Inventory != "" {
			t.inventories[report.Node], _ = nodeapi.DecodeInventory(report.Inventory) // one that cannot be read lists nothing
		}
	}
	return t.inventories, nil
}

// upToDate reports whether the inventories have had their time to show all that went before the claim.
// To be sure of the newest volume it hears from every agent, since one may have died before it could report.
func (t *term) upToDate(ctx context.Context, claim *v1.PersistentVolumeClaim, inventories map[string]nodeapi.Inventory, sure bool, clock *stopwatch) bool {
	if !clock.lasted(searching, nodeapi.InventoryLag) {
		return false
	}
	if clock.lasted(searching, silenceGrace) {
		return true
	}
	if slices.ContainsFunc(t.candidates(), func(c candidate) bool {
		_, published := inventories[c.Name]
		return c.serves() && !published
	}) {
		return false
	}
	if !sure {
		return true
	}
	silent := t.callRoll(ctx, clock.earlier.since.Add(nodeapi.InventoryLag))
	if silent != "" && clock.lasted(searching, nodeapi.InventoryLag+answerTime) {
		t.warn(claim, fmt.Sprintf("The agent on node %s does not answer, and may have a newer volume of that name. After %v the restore goes on without it; "+
			"to be sure of which data it gets, name a PV in %s.", silent, silenceGrace, volume.AnnRestoreFrom))
	}
	return silent == ""
}

// unheardNode returns one that could have an agent and has no inventory, or "".
func (t *term) unheardNode(inventories map[string]nodeapi.Inventory) (name string) {
	for _, c := range t.candidates() {
		if _, published := inventories[c.Name]; !published && c.Labels[v1.LabelOSStable] != "windows" {
			name = max(name, c.Name)
		}
	}
	return name
}
