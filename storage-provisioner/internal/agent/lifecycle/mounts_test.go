//go:build linux

package lifecycle

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/agenttest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestAVolumeThatCannotBeMountedIsCountedInEachRoundAndWarnedOnce(t *testing.T) {
	n, registry := agenttest.NewNode(t, false), prometheus.NewRegistry()
	n.Node.DirectoriesOnly = true
	seen, err := view.New(n.View.API, n.Events, n.Node, false, n.Roots)
	n.Must(err)
	n.View = seen
	keeper := &Reconciler{Common: monitor.Common{View: seen, Operations: monitor.NewOperations(registry)}}
	pvs := []*volume.PV{n.Bound("db")}
	for range 3 {
		keeper.attachAll(t.Context(), n.Root, n.Store, pvs, utilcache.NewExpiring())
	}
	families, err := registry.Gather()
	n.Must(err)
	var failures float64
	for _, family := range families {
		for _, series := range family.GetMetric() {
			if family.GetName() == "storage_provisioner_operation_errors_total" &&
				series.GetLabel()[0].GetValue() == "mount" {
				failures = series.GetCounter().GetValue()
			}
		}
	}
	if events := n.TakeEvents(); failures != 3 || len(events) != 1 {
		t.Errorf("got %v failures and the events %q", failures, events)
	}
}
