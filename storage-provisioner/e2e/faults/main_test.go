//go:build linux

package faults

import (
	"os"
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// The pod garbage collector looks twice, and takes two brief deletions of a Node for one long one. The agent would then
// lose its pod, and claims would be sent back to a scheduler that no user here has.
func TestMain(m *testing.M) {
	_ = os.Setenv("KCM_FLAGS", "--controllers=-pod-garbage-collector-controller")
	fixture.Main(m)
}
