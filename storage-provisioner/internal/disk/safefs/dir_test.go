//go:build linux

package safefs

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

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

func TestEntryDoesNotGetTheAttributesOfAFileThatReplacesIt(t *testing.T) {
	parent, dir := withVolume(t)
	must(t, errors.Join(unix.Mkfifo(parent.Path("pipe"), 0o600), unix.Setxattr(dir+"/data", "user.note", nil, 0)))
	wantError(t, parent.Walk("pipe", func(e *Entry) error {
		must(t, os.Rename(dir+"/data", parent.Path("pipe")))
		return e.WithFile(t.Context(), func() error {
			_, err := e.Attributes()
			return err
		})
	}), ErrChanged)
}
