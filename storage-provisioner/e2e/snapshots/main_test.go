//go:build linux

package snapshots

import (
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }
