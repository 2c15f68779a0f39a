//go:build linux

package view

import (
	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// IsOnLostNode reports whether a PV names another node, and that node is deleted or is not Ready.
// A machine that has died keeps its Node until somebody deletes that.
func (v *View) IsOnLostNode(pv *volume.PV) bool {
	if v.onlyAgent || pv.Location.Name == "" || pv.Location.Is(v.node) {
		return false
	}
	node := v.Node(pv.Location.Name)
	return node == nil || protocol.Readiness(node) != v1.ConditionTrue
}
