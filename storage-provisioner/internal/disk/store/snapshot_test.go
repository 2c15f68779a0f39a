//go:build linux

package store

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/sandboxtest"
)

func snapshot(t *testing.T, s *Store, volume string, consistency Consistency) error {
	if !hasRecord(s, volume) {
		must(t, s.BeginClone(volume, claimAt("ns/"+volume), []string{"ns/" + volume}, "pv", testImage))
	}
	return s.Copy(t.Context(), volume, s, "ns/a", consistency, &safefs.Progress{})
}

func TestSnapshotNoticesEveryKindOfChange(t *testing.T) {
	s, root := fresh(t)
	prepareFor(t, s, "")
	dir := root + "/ns/a"
	file, err := os.OpenFile(dir+"/data", os.O_RDWR, 0)
	must(t, err)
	mapped, err := unix.Mmap(int(file.Fd()), 0, 4, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, errors.Join(err, file.Close()))
	defer func() { must(t, unix.Munmap(mapped)) }()
	for name, change := range map[string]func(){
		"a write to a page that was dirty already": func() { mapped[0]++ },
		"a write that puts the time back": func() {
			write(t, dir+"/sub/other", "atad")
			must(t, os.Chtimes(dir+"/sub/other", time.Unix(1, 0), time.Unix(1, 0)))
		},
		"a file that comes and goes": func() {
			write(t, dir+"/sub/deep/temporary", "")
			must(t, os.Remove(dir+"/sub/deep/temporary"))
		},
		"a mode": func() { must(t, os.Chmod(dir+"/sub", 0o750)) },
	} {
		change()
		s.step = change
		changed, _ := errors.AsType[safefs.ChangedError](snapshot(t, s, "snap", CheckInUse))
		if s.step = func() {}; len(changed.Paths) != 1 || s.Phase("snap") != Filling {
			t.Fatalf("%s: got %+v in the phase %v", name, changed, s.Phase("snap"))
		}
	}
	must(t, errors.Join(snapshot(t, s, "snap", CheckInUse), s.Purge(t.Context())))
	if left, err := os.ReadDir(filepath.Join(root, metaFolder, trashFolder)); err != nil || len(left) > 0 {
		t.Fatalf("the failed tries have left %v (%v)", left, err)
	}
}

func TestSnapshotOfAVolumeInUseIsRefusedOnTmpfs(t *testing.T) {
	if sandboxtest.RanAs(t, 0) {
		return
	}
	s, root := freshOnTmpfs(t, "size=8m")
	filled(t, s, "pv", "ns/a")
	wantError(t, snapshot(t, s, "unused", CheckInUse), ErrChangesHidden)
	must(t, errors.Join(snapshot(t, s, "unused", CheckUnused), snapshot(t, s, "live", Live)))
	wantFile(t, root+"/ns/unused/data", "pv")
	wantFile(t, root+"/ns/live/data", "pv")
}

func TestSizedSnapshotWithReflinksIsOfOneInstant(t *testing.T) {
	if t.Parallel(); !inImageSandbox(t, smallExt4) {
		return
	}
	for _, kind := range []string{"xfs", "btrfs"} {
		for _, testImage.Sparse = range []bool{false, true} {
			root := mountImage(t, kind, 512<<20)
			s := open(t, root)
			filled(t, s, "pv", "ns/a")
			write(t, root+"/ns/a/mount/data/large", strings.Repeat("x", 8<<20)) // this is not synced
			free := func() int64 {
				disk, err := safefs.FilesystemAt(root)
				must(t, errors.Join(err, s.Flush()))
				return disk.Free
			}
			free()
			before := free()
			s.step = func() { write(t, root+"/ns/a/mount/data/data", "later") }
			must(t, errors.Join(snapshot(t, s, "snap", CheckInUse), preparePV(s, "snap")))
			s.step = func() {}
			wantFile(t, root+"/ns/snap/mount/data/data", "pv")
			wantFile(t, root+"/ns/snap/mount/data/large", strings.Repeat("x", 8<<20))
			free()
			if taken := before - free(); testImage.Sparse != (taken < 4<<20) ||
				!testImage.Sparse && taken < testImage.Size-1<<20 {
				t.Errorf("on %s, a snapshot with sparse %v takes %d bytes", kind, testImage.Sparse, taken)
			}
			releaseAll(t, s)
		}
	}
}
