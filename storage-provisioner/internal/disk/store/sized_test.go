//go:build linux

package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/sandboxtest"
)

func measured(t *testing.T, s *Store, path string) image.Usage {
	t.Helper()
	usage, err := s.MeasureSized(path)
	must(t, err)
	return usage
}

// fill writes to a new file until that fails, and returns how much was written.
func fill(t *testing.T, path string) (written int64) {
	t.Helper()
	file, err := os.Create(path)
	must(t, err)
	chunk := bytes.Repeat([]byte("x"), 1<<20)
	for n := 0; err == nil; written += int64(n) {
		n, err = file.Write(chunk)
	}
	wantError(t, err, syscall.ENOSPC)
	must(t, errors.Join(file.Sync(), file.Close()))
	return written
}

func TestLimitIsHardAndRoomIsKeptOnAFullDisk(t *testing.T) {
	if !inImageSandbox(t, image.Image{Size: 256 << 20, FSType: "ext4"}) {
		return
	}
	for _, kind := range []string{"ext4", "xfs", "btrfs"} {
		root := mountImage(t, kind, 600<<20)
		s := open(t, root)
		_, err := create(s, "pv", "ns/a")
		must(t, errors.Join(err, s.Commit("pv")))
		if markOf(t, root+"/ns/a/mount/data") != "empty" || !s.IsEmpty("ns/a") {
			t.Fatal("the new volume is not empty")
		}
		output(t, "fstrim", root+"/ns/a/mount")
		if onDisk := measured(t, s, "ns/a").OnDisk; onDisk > testImage.Size/2 {
			t.Fatalf("on %s, fstrim has left %d bytes, so this test shows nothing", kind, onDisk)
		}
		must(t, errors.Join(s.Flush(), s.Reserve("pv")))
		fill(t, root+"/neighbour")
		// Free leaves out what is kept for root, so it is what any other user can write.
		free, written := measured(t, s, "ns/a").Inside.Free, fill(t, root+"/ns/a/mount/data/file")
		if free < testImage.Size*85/100 || written < free-2<<20 || written > testImage.Size {
			t.Fatalf("on %s, %d bytes were free and %d were written", kind, free, written)
		}
		must(t, errors.Join(os.Remove(root+"/neighbour"), s.Trash("pv", "ns/a")))
	}
}

func TestVolumesMadeAtOnceLeaveTheMargin(t *testing.T) {
	if !inImageSandbox(t, image.Image{Size: 10 << 20}) {
		return
	}
	s, root := freshOnTmpfs(t, "size=100m")
	var made atomic.Int32
	var creating sync.WaitGroup
	for i := range 50 {
		creating.Go(func() {
			if _, err := create(s, fmt.Sprint("pv", i), fmt.Sprint("ns/", i)); err == nil {
				made.Add(1)
			} else if _, noRoom := errors.AsType[NoRoomError](err); !noRoom {
				t.Error(err)
			}
		})
	}
	creating.Wait()
	room, err := s.RoomForImages()
	if left, _ := os.ReadDir(root + "/ns"); err != nil || made.Load() != 8 || len(left) != 8 || room < 0 ||
		room > 4<<20 {
		t.Fatalf("%d volumes were made, %d directories are there, and the room is %d (%v)",
			made.Load(), len(left), room, err)
	}
	_, err = s.Grow(s.SizedVolumes()[0], 20<<20)
	wantError(t, err, syscall.ENOSPC)
	testImage = image.Image{Size: 1 << 30, Sparse: true}
	_, err = create(s, "sparse", "ns/sparse")
	must(t, errors.Join(err, s.Reserve("sparse")))
	if usage := measured(t, s, "ns/sparse"); usage.OnDisk != 0 {
		t.Fatalf("the sparse volume takes %d bytes", usage.OnDisk)
	}
	releaseAll(t, s)
}

func TestImageThatAPodHoldsIsNotAttachedTwiceNorTrashed(t *testing.T) {
	if !inImageSandbox(t, smallExt4) {
		return
	}
	s, root := fresh(t)
	filled(t, s, "pv", "ns/a")
	pod := t.TempDir()
	sandboxtest.Mount(t, root+"/ns/a/mount/data", pod, "", syscall.MS_BIND, "")
	must(t, syscall.Unmount(root+"/ns/a/mount", syscall.MNT_DETACH))
	s = reopen(t, s)
	must(t, s.Attach("pv"))
	write(t, pod+"/later", "from the pod")
	wantFile(t, root+"/ns/a/mount/data/later", "from the pod")
	if found := devices(); len(found) != 1 {
		t.Fatalf("the image has the devices %q", found)
	}
	wantError(t, s.Trash("pv", "ns/a"), image.ErrInUse)
	must(t, errors.Join(syscall.Unmount(pod, 0), s.Trash("pv", "ns/a")))
}

func TestDamagedImageIsNeverFormattedAndCanBeRepaired(t *testing.T) {
	if !inImageSandbox(t, image.Image{Size: 256 << 20, FSType: "ext4"}) {
		return
	}
	s, root := fresh(t)
	img := root + "/ns/a/image"
	_, err := create(s, "pv", "ns/a")
	must(t, err)
	write(t, root+"/ns/a/mount/data/data", "precious")
	reboot(t)
	writeAt(t, img, 1024, string(make([]byte, 1024)))
	before := output(t, "cksum", img)
	_, err = create(s, "pv", "ns/a")
	wantError(t, err, image.ErrCannotAttach)
	must(t, s.RollBack("pv"))
	wantError(t, s.Attach("pv"), image.ErrCannotAttach)
	if _, err := os.Stat(root + "/ns/a/mount/data"); err == nil || s.Phase("pv") != Committed ||
		output(t, "cksum", img) != before {
		t.Fatalf("a pod could start, or the image has changed; the phase is %v", s.Phase("pv"))
	}
	// The manual's command for a repair holds this lock.
	lock, err := os.Open(img)
	must(t, errors.Join(err, unix.Flock(int(lock.Fd()), unix.LOCK_EX)))
	output(t, "sh", "-c", `e2fsck -fy "$0"; test $? -le 1`, img)
	wantError(t, s.Attach("pv"), image.ErrCannotAttach)
	must(t, errors.Join(lock.Close(), s.Attach("pv")))
	wantFile(t, root+"/ns/a/mount/data/data", "precious")
	releaseAll(t, s)
}

// A kill closes the agent's files and runs nothing else, which the crash tests do not show: their panic runs deferred
// calls.
func TestAKillWhileAttachingLeavesNoLock(t *testing.T) {
	if !inImageSandbox(t, smallBlock) {
		return
	}
	s, root := fresh(t)
	filled(t, s, "pv", "ns/a")
	reboot(t)
	image := root + "/ns/a/image"
	null, err := os.Open(os.DevNull)
	must(t, err)
	closed := 0
	s.step = func() {
		for fd := range 1024 {
			if target, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", fd)); target == image {
				closed++
				must(t, unix.Dup3(int(null.Fd()), fd, unix.O_CLOEXEC))
			}
		}
	}
	must(t, errors.Join(s.Attach("pv"), null.Close()))
	if s.step = func() {}; closed == 0 {
		t.Fatal("the image was not open at any step")
	}
	output(t, "flock", "--nonblock", image, "true")
	releaseAll(t, s)
}

func TestRefusedGrowthChangesNothing(t *testing.T) {
	if !inImageSandbox(t, smallExt4) {
		return
	}
	s, root := fresh(t)
	filled(t, s, "pv", "ns/a")
	before := measured(t, s, "ns/a")
	// Growing a mounted ext4 takes CAP_SYS_RESOURCE. Capabilities belong to a thread, and this one ends with the test.
	lockThreadWithout(t, unix.CAP_SYS_RESOURCE)
	_, err := s.Grow("pv", 64<<20)
	wantError(t, err, image.ErrGrowthRefused)
	info, err := os.Stat(root + "/ns/a/image")
	if record, _ := s.Record("pv"); err != nil || info.Size() != smallExt4.Size || record.Image != smallExt4 ||
		measured(t, s, "ns/a").Inside != before.Inside {
		t.Fatalf("the file is %v (%v), and the record has %+v", info, err, record.Image)
	}
	wantFile(t, root+"/ns/a/mount/data/data", "pv")
	releaseAll(t, s)
}

func TestLinkNeverLeadsToAnotherVolume(t *testing.T) {
	if !inImageSandbox(t, smallBlock) {
		return
	}
	s, _ := fresh(t)
	link := func(volume string) string { return filepath.Join(string(testHost.Links), volume) }
	wantOwn := func(volume string, size int) {
		t.Helper()
		if data, err := os.ReadFile(link(volume)); err != nil || len(data) != size ||
			!bytes.HasPrefix(data, []byte(volume)) {
			t.Fatalf("the device of %s has %d bytes that begin with %.8q (%v)", volume, len(data), data, err)
		}
	}
	for _, volume := range []string{"one", "two"} {
		_, err := create(s, volume, "ns/"+volume)
		must(t, errors.Join(err, s.Commit(volume)))
		writeAt(t, link(volume), 0, volume)
	}
	pointAtOther := func() {
		other, err := os.Readlink(link("two"))
		must(t, errors.Join(err, os.RemoveAll(link("one")), os.Symlink(other, link("one"))))
	}
	pointAtOther()
	must(t, testHost.Links.Prune())
	if _, err := os.Lstat(link("one")); err == nil {
		t.Fatal("the wrong link is still there")
	}
	pointAtOther()
	must(t, s.Attach("one"))
	wantOwn("one", 1<<20)
	if found := devices(); len(found) != 2 {
		t.Fatalf("two images have the devices %q", found)
	}
	reboot(t)
	_, err := s.Grow("two", 3<<20)
	must(t, errors.Join(err, s.Attach("one"), testHost.Links.Prune()))
	wantOwn("one", 1<<20)
	wantOwn("two", 3<<20)

	// A volume that could not be trashed keeps its device when the pod that held it has gone.
	pod, err := os.Open(link("one"))
	must(t, err)
	wantError(t, s.Trash("one", "ns/one"), image.ErrInUse)
	must(t, errors.Join(s.Attach("one"), pod.Close()))
	wantOwn("one", 1<<20)
	releaseAll(t, s)
}

func TestCloneConvertsBetweenKindsUnlessTheDataDoesNotFit(t *testing.T) {
	if !inImageSandbox(t, image.Image{}) {
		return
	}
	withXFS(t)
	s, root := fresh(t)
	filled(t, s, "pv0", "ns/0")
	plant(t, root+"/ns/0", "data")
	must(t,
		errors.Join(os.Link(root+"/ns/0/data", root+"/ns/0/link"), os.Chown(root+"/ns/0", 7, 8),
			os.Chmod(root+"/ns/0", 0o750)))
	for i, img := range []image.Image{smallExt4, smallXFS, {}} {
		testImage = img
		volume, path := fmt.Sprint("pv", i+1), fmt.Sprint("ns/", i+1)
		must(t,
			errors.Join(clone(t.Context(), s, volume, fmt.Sprint("pv", i), path), preparePV(s, volume),
				s.Commit(volume)))
		inData(t, filepath.Join(root, path), img, func(dir string) {
			if got := output(t, "stat", "-c", "%u %g %a %h", dir, dir+"/link"); markOf(t, dir) != "data" ||
				got != "7 8 750 3\n0 0 644 2" {
				t.Fatalf("the clone into %+v has %q", img, got)
			}
		})
		reboot(t)
	}
	// The first size is known to be too much. The second fits in the image, and not in its filesystem.
	testImage = smallExt4
	for _, size := range []int{17 << 20, 15 << 20} {
		must(t, os.WriteFile(root+"/ns/3/large", bytes.Repeat([]byte("x"), size), 0o600))
		wantError(t, clone(t.Context(), s, "small", "pv3", "ns/small"), ErrTooSmall)
		must(t, s.RollBack("small"))
		if got := census(t, s); got != "pv0:data pv1:data pv2:data pv3:data" {
			t.Fatalf("the root has %q", got)
		}
	}
}

func TestTrashKnowsWhetherASizedVolumeIsEmpty(t *testing.T) {
	if !inImageSandbox(t, smallExt4) {
		return
	}
	for _, testImage = range []image.Image{smallExt4, smallBlock} {
		s, root := fresh(t)
		_, err := create(s, "pv", "ns/a")
		if must(t, err); testImage == smallExt4 {
			must(t, os.Mkdir(root+"/ns/a/mount/data/pgdata", 0o700))
		}
		must(t, s.Trash("pv", "ns/a"))
		if s = reopen(t, s); !leftover(s, "pv").Empty {
			t.Fatalf("%+v: an unused volume does not count as empty", testImage)
		}
		must(t, restore(t, s, "new", "pv", "ns/a"))
		inData(t, root+"/ns/a", testImage, func(path string) { plant(t, path, "data") })
		if must(t, s.Trash("new", "ns/a")); leftover(s, "new").Empty {
			t.Fatalf("%+v: a volume with data counts as empty", testImage)
		}
	}
}

func TestATrashedVolumeGivesUpItsUnusedRoomAndGetsItBack(t *testing.T) {
	if !inImageSandbox(t, image.Image{Size: 200 << 20, FSType: "ext4"}) {
		return
	}
	for _, kind := range []string{"ext4", "xfs", "btrfs"} {
		root := mountImage(t, kind, 600<<20)
		s := open(t, root)
		filled(t, s, "pv", "ns/a")
		must(t, s.Trash("pv", "ns/a"))
		trashed, err := s.MeasureTrash(leftover(s, "pv").Item, t.Context().Err)
		if must(t, err); trashed.Bytes > testImage.Size/4 {
			t.Fatalf("on %s, the trashed volume takes %d bytes", kind, trashed.Bytes)
		}
		must(t, s.Flush())
		disk, err := safefs.FilesystemAt(root)
		must(t, err)
		output(t, "fallocate", "-l", fmt.Sprint(disk.Free-testImage.Size/2), root+"/neighbour")
		must(t, s.Flush())
		wantError(t, restore(t, s, "new", "pv", "ns/a"), syscall.ENOSPC)
		must(t,
			errors.Join(os.Truncate(root+"/neighbour", 0), s.Flush(), restore(t, s, "new", "pv", "ns/a"),
				preparePV(s, "new")))
		if wantFile(t, root+"/ns/a/mount/data/data", "pv"); measured(t, s, "ns/a").OnDisk < testImage.Size {
			t.Fatalf("on %s, the restored volume has %+v", kind, measured(t, s, "ns/a"))
		}
		must(t, s.Trash("new", "ns/a"))
	}
}

func TestNodeWithoutMkfsLeavesNothingBehind(t *testing.T) {
	if !inImageSandbox(t, smallExt4) {
		return
	}
	testHost.Root = t.TempDir()
	s, root := fresh(t)
	_, err := create(s, "pv", "ns/a")
	if lacks, _ := errors.AsType[image.UnsupportedError](err); lacks.Lacks != "has no mkfs.ext4" ||
		safefs.IsNoDirectory(err) {
		t.Fatalf("got %v", err)
	}
	wantTree(t, root)
}

func TestSizedVolumeIsNotReused(t *testing.T) {
	if !inImageSandbox(t, smallBlock) {
		return
	}
	s, _ := fresh(t)
	filled(t, s, "pv", "ns/a")
	wantError(t, reuse(s, "new", "ns/a"), ErrOtherKind)
	releaseAll(t, s)
}

func TestInterruptedCreateTakesNoDirectoryOfAnotherProgram(t *testing.T) {
	if !inImageSandbox(t, smallBlock) {
		return
	}
	s, root := fresh(t)
	crashAt(s, 0, func() { _, _ = create(s, "pv", "ns/a") })
	write(t, root+"/ns/a/data", "theirs")
	s = reopen(t, s)
	if path, err := create(s, "pv", "ns/a", "ns/b"); path != "ns/b" {
		t.Fatalf("got %q, %v", path, err)
	}
	wantFile(t, root+"/ns/a/data", "theirs")
	releaseAll(t, s)
}
