//go:build linux

package image

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

func TestUnknownFilesystemHasNoKind(t *testing.T) {
	if kind := (Image{Size: 1, FSType: "btrfs"}).Kind(); kind != "" {
		t.Fatalf("got the kind %q", kind)
	}
}

func TestDirectoryNeitherTakesNorRemovesFiles(t *testing.T) {
	want := func(got, want error) {
		t.Helper()
		if !errors.Is(got, want) {
			t.Fatalf("got error %v, want %v", got, want)
		}
	}
	parent, err := safefs.OpenRoot(t.TempDir())
	want(err, nil)
	defer parent.Close()
	directory, access := Directory{func() {}}, Access{Mode: 0o2770, UID: -1, GID: -1}
	want(directory.Create(parent, "a", access), nil)
	want(directory.Create(parent, "a", access), fs.ErrExist)
	want(directory.FinishCreate(parent, "a", access), nil)
	if info, err := os.Stat(parent.Path("a")); err != nil || info.Mode() != fs.ModeDir|fs.ModeSetgid|0o770 {
		t.Fatalf("got %v, %v", info, err)
	}
	want(os.WriteFile(parent.Path("a/data"), nil, 0o600), nil)
	want(directory.FinishCreate(parent, "a", access), fs.ErrExist)
	want(directory.RemoveEmpty(parent, "a"), syscall.ENOTEMPTY)
	want(os.Remove(parent.Path("a/data")), nil)
	want(directory.RemoveEmpty(parent, "a"), nil)
}
