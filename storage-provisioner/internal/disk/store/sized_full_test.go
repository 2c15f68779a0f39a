//go:build linux

package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// brim fills a sized volume with files of each size in turn, until not even the last fits.
func brim(t *testing.T, data string, sizes ...int) {
	if disk, err := safefs.FilesystemAt(data); err != nil || disk.Size > testImage.Size {
		t.Fatalf("%s is not on the test's own image: %+v, %v", data, disk, err)
	}
	for i, size := range sizes {
		dir := filepath.Join(data, strings.Repeat("sub/", len(sizes)-1-i))
		err := os.MkdirAll(dir, 0o755)
		for n, content := 0, bytes.Repeat([]byte("x"), size); err == nil; n++ {
			err = os.WriteFile(fmt.Sprint(dir, "/file-", n), content, 0o600)
		}
		wantError(t, err, syscall.ENOSPC)
	}
}

func sizesIn(t *testing.T, dir string) string {
	return output(t, "sh", "-c", `cd "$0" && find . -type f -printf '%p %s\n' | sort | cksum`, dir)
}

// wantCopiesToFit takes a snapshot of the volume at ns/a, and rolls the volume back to it.
func wantCopiesToFit(t *testing.T, s *Store) {
	want := sizesIn(t, s.Path+"/ns/a/mount/data")
	must(t, errors.Join(snapshot(t, s, "snap", CheckInUse), preparePV(s, "snap")))
	must(t, s.Read("ns/snap", func(from Contents) error {
		staged, err := s.StageCopy(t.Context(), testImage, from, CheckUnused, &safefs.Progress{}, nil)
		must(t, err)
		defer staged.Close()
		return replaceWith(s, staged)
	}))
	if got := sizesIn(t, s.Path+"/ns/a/mount/data"); got != want {
		t.Fatalf("the volume has %s, and had %s", got, want)
	}
}

func TestFullSizedVolumeFitsInItsCopiesAndFromItsArchive(t *testing.T) {
	if t.Parallel(); !inImageSandbox(t, smallExt4) {
		return
	}
	withXFS(t)
	for _, c := range []struct {
		image image.Image
		sizes []int
	}{
		{image.Image{Size: 64 << 20, FSType: "ext4"}, []int{1e6, 3000}},
		{image.Image{Size: 64 << 20, FSType: "ext4"}, []int{20_000, 4096, 1}},

		{smallXFS, []int{1e6, 3000}},
		{smallXFS, []int{70_000, 1, 0}},
	} {
		t.Log(c)
		testImage = c.image
		s, root := fresh(t)
		filled(t, s, "pv", "ns/a")
		brim(t, root+"/ns/a/mount/data", c.sizes...)
		wantCopiesToFit(t, s)
		must(t, s.Read("ns/a", func(from Contents) error {
			packed, sink := io.Pipe()
			defer func() { _ = packed.Close() }()
			go func() {
				_ = sink.CloseWithError(
					archive.Pack(t.Context(), sink, from.Parent, from.Name, archive.Description{}, &safefs.Progress{}))
			}()
			staged, err := s.Stage(t.Context(), testImage,
				Source{MayBeFull: true, Progress: &safefs.Progress{}, Write: func(to Target) error {
					_, err := archive.Unpack(packed,
						archive.Target{Parent: to.Parent, Name: to.Name, Reserve: to.Wrote})
					return err
				}})
			staged.Close()
			return err
		}))
		releaseAll(t, s)
		must(t, os.RemoveAll(root))
	}
}

func TestReflinkedFilesFitInACopyOfTheirVolume(t *testing.T) {
	if t.Parallel(); !inImageSandbox(t, smallXFS) {
		return
	}
	withXFS(t)
	s := open(t, mountImage(t, "xfs", 2<<30))
	filled(t, s, "pv", "ns/a")
	output(t, "sh", "-ec", `cd "$0"; yes | head -c 30M >0; for i in $(seq 10); do cp --reflink 0 $i; done`,
		s.Path+"/ns/a/mount/data")
	wantCopiesToFit(t, s)
	releaseAll(t, s)
}

// Only a copy of the image keeps the numbers of the inodes.
func TestImageIsCopiedOnlyWhileItHoldsStill(t *testing.T) {
	if t.Parallel(); !inImageSandbox(t, image.Image{Size: 512 << 20, FSType: "ext4"}) {
		return
	}
	s := open(t, mountImage(t, "ext4", 3<<30))
	filled(t, s, "pv", "ns/a")
	data := s.Path + "/ns/a/mount/data"
	output(t, "sh", "-ec", `cd "$0"; touch $(seq 20); yes | head -c 20M >last; rm $(seq 20)`, data)
	inode := func(volume string) string { return output(t, "stat", "-c%i", s.Path+"/ns/"+volume+"/mount/data/last") }
	must(t, errors.Join(snapshot(t, s, "idle", CheckInUse), preparePV(s, "idle")))
	copied, err := os.Open(s.Path + "/ns/idle/image")
	must(t, err)
	defer func() { must(t, copied.Close()) }()
	var written int64
	for hole := int64(0); hole < testImage.Size; {
		start, end := safefs.NextData(int(copied.Fd()), hole, testImage.Size)
		hole, written = end, written+end-start
	}
	if written > 30<<20 {
		t.Fatalf("the copy has written %d bytes, which include the image's free space", written)
	}
	s.step = func() { output(t, "sh", "-ec", `date +%N >"$0"; sync "$0"`, data+"/log") }
	if changed, _ := errors.AsType[safefs.ChangedError](snapshot(t, s, "busy", CheckInUse)); !slices.Contains(
		changed.Paths, "log") {
		t.Fatalf("got %+v", changed)
	}
	must(t, errors.Join(snapshot(t, s, "busy", Live), preparePV(s, "busy"), s.Purge(t.Context())))
	if s.step = func() {}; inode("idle") != inode("a") || inode("busy") == inode("a") {
		t.Fatalf("the file has the inode %s, and its copies %s and %s", inode("a"), inode("idle"), inode("busy"))
	}
	releaseAll(t, s)
}

func TestRoomIsPromisedToAllVolumesOfAPodOrToNone(t *testing.T) {
	if t.Parallel(); !inImageSandbox(t, image.Image{Size: 30 << 20}) {
		return
	}
	s, _ := freshOnTmpfs(t, "size=100m") // of which 84 MiB can be reserved
	pod := func(volumes ...string) map[string]image.Image {
		images := map[string]image.Image{}
		for _, volume := range volumes {
			images[volume] = testImage
		}
		return images
	}
	wantError(t, s.PromiseRoom(pod("a", "b", "c")), syscall.ENOSPC)
	must(t, s.PromiseRoom(pod("a", "b")))
	filled(t, s, "a", "ns/a")
	_, err := create(s, "stranger", "ns/stranger")
	wantError(t, err, syscall.ENOSPC)
	must(t, s.PromiseRoom(pod("a", "b")))
	filled(t, s, "b", "ns/b")
	testImage.Size = 20 << 20
	filled(t, s, "small", "ns/small")
	releaseAll(t, s)
}

func TestFilesAreCopiedIfASparseImageWouldNotFitOnTheDisk(t *testing.T) {
	if t.Parallel(); !inImageSandbox(t, image.Image{Size: 64 << 20, FSType: "ext4", Sparse: true}) {
		return
	}
	s := open(t, mountImage(t, "ext4", 100<<20))
	filled(t, s, "pv", "ns/a")
	output(t, "sh", "-ec", `yes | head -c 45M >"$0"; sync "$0"; rm "$0"`, s.Path+"/ns/a/mount/data/deleted")
	wantCopiesToFit(t, s)
	releaseAll(t, s)
}

func TestFullVolumeIsCopiedOnceItsImageSettles(t *testing.T) {
	if t.Parallel(); !inImageSandbox(t, smallXFS) {
		return
	}
	withXFS(t)
	s := open(t, mountImage(t, "ext4", 2<<30))
	filled(t, s, "pv", "ns/a")
	data := s.Path + "/ns/a/mount/data"
	output(t, "sh", "-ec", `cd "$0"; yes | head -c 10M >0; for i in $(seq 40); do cp --reflink 0 $i; done`, data)
	writes := math.MaxInt
	s.step = func() {
		if writes--; writes >= 0 {
			output(t, "sh", "-ec", `date +%N >"$0"; sync "$0"`, data+"/log")
		}
	}
	wantError(t, snapshot(t, s, "snap", Live), ErrImageChanging)
	writes = 2
	must(t, snapshot(t, s, "snap", CheckUnused))
	releaseAll(t, s)
}
