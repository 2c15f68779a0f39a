//go:build linux

package store

import (
	"bytes"
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
)

// These tests change sized volumes as administrators and their backup programs do.

func TestIncompleteCopyOfAnImageIsNotAttached(t *testing.T) {
	if !inImageSandbox(t, smallBlock) {
		return
	}
	s, root := fresh(t)
	filled(t, s, "pv", "ns/a")
	reboot(t)
	must(t, os.Truncate(root+"/ns/a/image", smallBlock.Size/2))
	if wantError(t, s.Attach("pv"), image.ErrCannotAttach); len(attached(t)) > 0 {
		t.Fatalf("a pod could use %q", attached(t))
	}
	must(t, errors.Join(os.Truncate(root+"/ns/a/image", smallBlock.Size), s.Attach("pv")))
	releaseAll(t, s)
}

func TestFilesInTheMountFolderAreNotHidden(t *testing.T) {
	if !inImageSandbox(t, smallExt4) {
		return
	}
	s, root := fresh(t)
	filled(t, s, "pv", "ns/a")
	reboot(t)
	write(t, root+"/ns/a/mount/data/data", "written to the node's disk")
	wantError(t, s.Attach("pv"), image.ErrCannotAttach)
	wantFile(t, root+"/ns/a/mount/data/data", "written to the node's disk")
	must(t, errors.Join(os.Rename(root+"/ns/a/mount", root+"/aside"), s.Attach("pv")))
	wantFile(t, root+"/ns/a/mount/data/data", "pv")
	releaseAll(t, s)
}

func TestDeviceOfAReplacedOrRemovedImageIsReportedAndReleased(t *testing.T) {
	if !inImageSandbox(t, smallBlock) {
		return
	}
	s, root := fresh(t)
	filled(t, s, "replaced", "ns/a")
	filled(t, s, "removed", "ns/b")
	output(t, "sh", "-c", `cd "$0" && cp a/image a/copy && mv a/copy a/image && rm -r b`, root+"/ns")
	for range 2 {
		wantError(t, s.Attach("replaced"), image.ErrCannotAttach)
	}
	must(t, errors.Join(s.Trash("replaced", "ns/a"), s.Trash("removed", "ns/b")))
}

func TestVolumeThatLostItsRecordIsUnmountedWhenItIsDiscarded(t *testing.T) {
	if !inImageSandbox(t, smallExt4) {
		return
	}
	s, root := fresh(t)
	filled(t, s, "pv", "ns/a")
	must(t, os.Remove(root+"/.storage-provisioner/volumes/pv.json"))
	s = reopen(t, s)
	left, err := s.LeftoverAt("ns/a", "ns")
	must(t, errors.Join(err, s.Discard(left), s.Purge(t.Context())))
	wantTree(t, root)
}

func TestRoomThatATrimHasFreedGoesToNoOtherVolume(t *testing.T) {
	if !inImageSandbox(t, image.Image{Size: 50 << 20}) {
		return
	}
	s, root := freshOnTmpfs(t, "size=100m")
	filled(t, s, "trimmed", "ns/a")
	output(t, "fallocate", "--punch-hole", "--length=50M", root+"/ns/a/image")
	_, err := create(s, "other", "ns/b")
	if wantError(t, err, syscall.ENOSPC); measured(t, s, "ns/a").OnDisk > 0 {
		t.Fatal("nothing was freed, so this test shows nothing")
	}
	if room, err := s.RoomForImages(); err != nil || room > 34<<20 {
		t.Fatalf("the room is %d (%v)", room, err)
	}
	releaseAll(t, s)
}

func TestCloneAsksForTheRoomThatItWillTake(t *testing.T) {
	if !inImageSandbox(t, image.Image{}) {
		return
	}
	s, root := freshOnTmpfs(t, "size=100m")
	filled(t, s, "source", "ns/a")
	must(t, os.WriteFile(root+"/ns/a/large", bytes.Repeat([]byte("x"), 60<<20), 0o600))
	testImage = image.Image{Size: 1 << 30, FSType: "ext4", Sparse: true}
	if _, foreseen := errors.AsType[NoRoomError](clone(t.Context(), s, "sparse", "source", "ns/b")); !foreseen {
		t.Fatal("the copy into a sparse image was begun without room for it")
	}
	// A NoRoomError here would have trash purged in vain.
	testImage = image.Image{Size: 50 << 20, FSType: "ext4"}
	wantError(t, clone(t.Context(), s, "small", "source", "ns/c"), ErrTooSmall)
}
