//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"sync"
)

// buildRaceBinary runs when a test first needs it. A first build takes minutes, and in CI the unit
// tests compile the same dependencies while the earlier tests run.
var buildRaceBinary = sync.OnceValues(func() ([]byte, error) {
	build := exec.Command("go", "build", "-race", "-tags", "blockable", "-o", binary+"-race", "./storage-provisioner")
	build.Dir, build.Env = top, append(os.Environ(), "CGO_ENABLED=1")
	return build.CombinedOutput()
})

// raceBinary returns the path of a build that has the race detector, and whose store a test can block.
func (f *fixture) raceBinary() string {
	f.Helper()
	if out, err := buildRaceBinary(); err != nil {
		f.Fatalf("building with the race detector: %v: %s", err, out)
	}
	return binary + "-race"
}
