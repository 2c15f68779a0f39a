//go:build linux

package safefs

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/sandboxtest"
)

func TestOldKernelsOpenNeitherLinksNorOtherDevices(t *testing.T) {
	if sandboxtest.RanAs(t, 0) {
		return
	}
	root := t.TempDir()
	sandboxtest.Mount(t, "tmpfs", filepath.Join(root, "mnt"), "tmpfs", 0, "")
	must(t, os.Symlink(".", filepath.Join(root, "link")))
	d, err := OpenRoot(root)
	must(t, err)
	defer d.Close()
	for name, want := range map[string]error{"mnt": syscall.EXDEV, "link": syscall.ENOTDIR, ".": nil} {
		_, err := openOnSameDevice(d.FD, name, openDirFlags|syscall.O_NOFOLLOW)
		wantError(t, err, want)
	}
}
