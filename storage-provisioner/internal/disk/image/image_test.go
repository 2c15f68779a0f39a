//go:build linux

package image

import (
	"errors"
	"io/fs"
	"os"
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

func TestUnknownFilesystemHasNoKind(t *testing.T) {
	if kind := (Image{Size: 1, FSType: "btrfs"}).Kind(); kind != "" {
		t.Fatalf("got the kind %q", kind)
	}
}

func TestDirectoryGetsItsModeAndTakesNoFiles(t *testing.T) {
	want := func(got, want error) {
		t.Helper()
		if !errors.Is(got, want) {
			t.Fatalf("got error %v, want %v", got, want)
		}
	}
	parent, err := safefs.OpenRoot(t.TempDir())
	want(err, nil)
	defer parent.Close()
	access := Access{Mode: 0o2770, UID: -1, GID: -1}
	inVolume := func(act func(Volume, Access) error) error {
		return parent.In("a", func(dir safefs.Dir) error { return act(Volume{Dir: dir, Step: func() {}}, access) })
	}
	want(parent.Mkdir("a", 0o711), nil)
	want(inVolume(Volume.Create), nil)
	want(inVolume(Volume.FinishCreate), nil)
	if info, err := os.Stat(parent.Path("a")); err != nil || info.Mode() != fs.ModeDir|fs.ModeSetgid|0o770 {
		t.Fatalf("got %v, %v", info, err)
	}
	want(os.WriteFile(parent.Path("a/data"), nil, 0o600), nil)
	want(inVolume(Volume.Create), fs.ErrExist)
	want(inVolume(Volume.FinishCreate), fs.ErrExist)
}
