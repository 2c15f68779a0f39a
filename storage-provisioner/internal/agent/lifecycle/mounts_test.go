//go:build linux

package lifecycle

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/agenttest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestAVolumeThatCannotBeMountedIsCountedInEachRoundAndWarnedOnce(t *testing.T) {
	n, registry := agenttest.NewNode(t, false), prometheus.NewRegistry()
	keeper := &Keeper{View: n.View, Events: n.Events, Operations: monitor.NewOperations(registry), Disabled: true}
	pvs := []*volume.PV{n.Bound("db")}
	for range 3 {
		keeper.attachAll(t.Context(), n.Root, n.Store, pvs, nil)
	}
	families, err := registry.Gather()
	n.Must(err)
	var failures float64
	for _, family := range families {
		for _, series := range family.GetMetric() {
			if family.GetName() == "storage_provisioner_operation_errors_total" && series.GetLabel()[0].GetValue() == "mount" {
				failures = series.GetCounter().GetValue()
			}
		}
	}
	if events := n.TakeEvents(); failures != 3 || len(events) != 1 {
		t.Errorf("got %v failures and the events %q", failures, events)
	}
}
