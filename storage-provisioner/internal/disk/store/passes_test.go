//go:build linux

package store

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/sandboxtest"
)

// inPasses copies the volume at ns/a. The referee is also told which pass has ended, counting from 1.
func inPasses(
	t testing.TB, s *Store, img image.Image, referee func(pass int, check func() error) (bool, error),
) (staged Staged, err error) {
	var pass int
	err = s.Read("ns/a", func(from Contents) error {
		staged, err = s.StageCopy(t.Context(), img, from, CheckUnused, &safefs.Progress{},
			func(check func() error) (bool, error) {
				pass++
				return referee(pass, check)
			})
		return err
	})
	return staged, err
}

// inStaged calls act with the path of staged contents, and then removes them.
func inStaged(t testing.TB, s *Store, staged Staged, act func(path string)) {
	must(t, s.ReadStaged(staged, func(c Contents) error {
		act(c.Parent.Path(c.Name))
		return nil
	}))
	staged.Close()
	must(t, s.Purge(t.Context()))
}

func wantSameTree(t *testing.T, copied, source string) {
	t.Helper()
	got, want := portrait(t, copied), portrait(t, source)
	// A patch neither punches holes nor fills them with zeros.
	anyHoles := strings.NewReplacer(", sparse true", "", ", sparse false", "")
	for name := range want {
		if anyHoles.Replace(got[name]) != anyHoles.Replace(want[name]) || len(got) != len(want) {
			t.Fatalf("%q, of %d entries, has %s\nwant, of %d, %s", name, len(got), got[name], len(want), want[name])
		}
	}
}

// mutate makes random changes to a tree. It has few names, so that they often collide, and it ignores failures.
func mutate(random *rand.Rand, top string, count int) {
	for range count {
		var files, dirs []string
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, _ error) error {
			if entry.IsDir() {
				dirs = append(dirs, path)
			} else if entry.Type().IsRegular() {
				files = append(files, path)
			}
			return nil
		})
		pick := func(from ...string) string { return from[random.IntN(len(from))] }
		name := func() string { return pick(dirs...) + "/" + pick("a", "b", "c", "d") }
		file, dir := pick(append(files, top+"/data")...), pick(dirs...)
		either := pick(file, dir)
		writeTo := func(path string) {
			if f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o644); err == nil {
				_, _ = f.WriteAt(bytes.Repeat([]byte{byte(random.IntN(9))}, random.IntN(9000)), random.Int64N(300_000))
				_ = f.Close()
			}
		}
		changes := []func(){
			func() { writeTo(name()) },
			func() { writeTo(name()) },
			func() { writeTo(file) },
			func() { writeTo(file); _ = os.Chtimes(file, time.Unix(1, 0), time.Unix(1, 0)) },
			func() { _ = os.Truncate(file, random.Int64N(300_000)) },
			func() { _ = os.Truncate(file, 0); _ = os.Truncate(file, 300_000) },
			func() { _ = os.Mkdir(name(), 0o755) },
			func() { _ = os.Mkdir(name(), 0o755) },
			func() { _ = os.Symlink(pick("nowhere", "elsewhere"), name()) },
			func() { _ = unix.Mkfifo(name(), 0o600) },
			func() { _ = os.Link(file, name()) },
			func() { _ = os.Link(file, name()) },
			func() { _ = os.RemoveAll(name()) },
			func() { _ = unix.Rename(either, name()) },
			func() { _ = unix.Renameat2(unix.AT_FDCWD, either, unix.AT_FDCWD, name(), unix.RENAME_EXCHANGE) },
			func() { _ = unix.Renameat2(unix.AT_FDCWD, dir, unix.AT_FDCWD, pick(dirs...), unix.RENAME_EXCHANGE) },
			func() { _ = unix.Chmod(either, 0o700|random.Uint32N(0o10000)) },
			func() { _ = os.Lchown(name(), random.IntN(3), random.IntN(3)) },
			func() { _ = unix.Lsetxattr(either, "user.note", []byte(pick("x", "y")), 0) },
			func() { _ = unix.Lsetxattr(either, pick(safefs.AccessACL, safefs.DefaultACL), []byte(defaultACL), 0) },
			func() { _ = unix.Lremovexattr(either, pick("user.note", safefs.AccessACL, safefs.DefaultACL)) },
		}
		changes[random.IntN(len(changes))]()
	}
}

// followRandomChanges changes the files of ns/a between passes and during them.
func followRandomChanges(t *testing.T, s *Store, data string, img image.Image, seeds uint64) {
	for seed := range seeds {
		t.Logf("%s, %+v, seed %d", s.Path, img, seed)
		random := rand.New(rand.NewPCG(seed, 0))
		mutate(random, data, 150)
		var writing sync.WaitGroup
		staged, err := inPasses(t, s, img, func(pass int, check func() error) (bool, error) {
			writing.Wait()
			if s.step = func() {}; pass >= 4 && check() == nil {
				return false, nil
			} else if pass > 4 {
				return false, check()
			}
			mutate(random, data, 30)
			if random.IntN(2) == 0 && pass < 4 {
				s.step = sync.OnceFunc(func() { writing.Go(func() { mutate(random, data, 30) }) })
			}
			return true, nil
		})
		must(t, err)
		inStaged(t, s, staged, func(copied string) { wantSameTree(t, copied, data) })
	}
}

func TestPassesFollowRandomChanges(t *testing.T) {
	s, root := fresh(t)
	filled(t, s, "pv", "ns/a")
	followRandomChanges(t, s, root+"/ns/a", image.Image{}, 8)
}

func TestPassesFollowRandomChangesOnEachKindOfDiskAndVolume(t *testing.T) {
	if t.Parallel(); !inImageSandbox(t, image.Image{}) {
		return
	}
	onTmpfs, _ := freshOnTmpfs(t, "size=200m")
	onXFS, onExt4 := open(t, mountImage(t, "xfs", 512<<20)), open(t, mountImage(t, "ext4", 512<<20))
	for _, s := range []*Store{onTmpfs, onXFS} {
		filled(t, s, "pv", "ns/a")
		followRandomChanges(t, s, s.Path+"/ns/a", image.Image{}, 3)
		must(t, s.Trash("pv", "ns/a"))
	}
	testImage = image.Image{Size: 32 << 20, FSType: "ext4"}
	for _, s := range []*Store{onExt4, onXFS} {
		testImage.Sparse = s == onXFS // which lets each pass be a reflink
		filled(t, s, "sized", "ns/a")
		for _, img := range []image.Image{
			{Size: 32 << 20, FSType: "ext4"}, {Size: 32 << 20, FSType: "ext4", Sparse: true}, smallExt4,
		} {
			followRandomChanges(t, s, s.Path+"/ns/a/mount/data", img, 1)
		}
		releaseAll(t, s)
	}
}

// written returns how many bytes this process has passed to the calls that write.
func written(t *testing.T) (count int64) {
	counters, err := os.ReadFile("/proc/self/io")
	must(t, err)
	_, err = fmt.Sscanf(string(counters), "rchar: %d\nwchar: %d", new(int64), &count)
	must(t, err)
	return count
}

// The referee does what `snapshot --restart-pods` does.
func TestLaterPassWritesOnlyWhatChangedWhileTheVolumeIsFenced(t *testing.T) {
	if t.Parallel(); !inImageSandbox(t, image.Image{}) {
		return
	}
	for _, testImage = range []image.Image{{}, {Size: 64 << 20, FSType: "ext4"}, {Size: 64 << 20}} {
		t.Log(testImage)
		s := open(t, mountImage(t, "ext4", 512<<20))
		filled(t, s, "pv", "ns/a")
		path, name := s.Path+"/ns/a/table", "/table"
		if testImage.FSType != "" {
			path = s.Path + "/ns/a/mount/data/table"
		} else if testImage.Size > 0 {
			must(t, s.Attach("pv"))
			path, name = string(testHost.Links)+"/pv", ""
		}
		pod, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o644)
		must(t, err)
		want := bytes.Repeat([]byte("old "), 5<<20)
		_, err = pod.Write(want)
		if must(t, err); name != "" {
			write(t, path+".linked", string(want[:4<<20]))
			must(t, os.Link(path+".linked", path+".too"))
		}
		var before int64
		var lastChange time.Time
		staged, err := inPasses(t, s, testImage, func(pass int, check func() error) (bool, error) {
			if must(t, check()); pass == 2 {
				return false, s.Unfence("pv")
			}
			must(t, s.Fence("pv"))
			for _, offset := range []int{5, 9 << 20, len(want) - 3} { // none of this is synced
				copy(want[offset:], "new")
				_, err := pod.WriteAt([]byte("new"), int64(offset))
				must(t, err)
			}
			if before, lastChange = written(t), time.Now(); !isChanged(check()) {
				t.Fatal("the check has missed the writes")
			}
			return true, nil
		})
		must(t, errors.Join(err, pod.Close()))
		if count := written(t) - before; count > 256<<10 || staged.At.Before(lastChange) {
			t.Errorf("the second pass has written %d bytes, and the data is dated %v", count, staged.At)
		}
		inStaged(t, s, staged, func(copied string) {
			if got, err := os.ReadFile(copied + name); err != nil || !bytes.HasPrefix(got, want) {
				t.Errorf("the copy differs (%v)", err)
			}
		})
		releaseAll(t, s)
	}
}

func TestSnapshotOfAVolumeThatIsWrittenNowAndThenHasTheTimeOfItsData(t *testing.T) {
	s, root := fresh(t)
	filled(t, s, "pv", "ns/a")
	var writes int
	var last time.Time
	s.step = func() {
		if writes < 10 { // two steps are in each pass
			writes++
			write(t, root+"/ns/a/data", fmt.Sprint(writes))
			last = time.Now()
		}
	}
	must(t, snapshot(t, s, "snap", CheckInUse))
	wantFile(t, root+"/ns/snap/data", "10")
	if record, err := s.Record("snap"); err != nil || record.CopiedAt().Before(last) {
		t.Fatalf("data of %v is dated %v (%v)", last, record.CopiedAt(), err)
	}
}

func TestRefereesErrorEndsTheCopy(t *testing.T) {
	if t.Parallel(); !inImageSandbox(t, smallExt4) {
		return
	}
	s := open(t, mountImage(t, "ext4", 256<<20))
	filled(t, s, "pv", "ns/a")
	var calls int
	_, err := inPasses(t, s, testImage, func(int, func() error) (bool, error) {
		calls++
		return true, safefs.ChangedError{}
	})
	if must(t, s.Purge(t.Context())); calls != 1 || !isChanged(err) {
		t.Fatalf("got %v after %d calls", err, calls)
	}
	releaseAll(t, s)
}

func TestLaterPassWritesNothingIfTheGrowthCannotFit(t *testing.T) {
	if sandboxtest.RanAs(t, 0) {
		return
	}
	s, root := freshOnTmpfs(t, "size=8m")
	filled(t, s, "pv", "ns/a")
	_, err := inPasses(t, s, image.Image{}, func(pass int, _ func() error) (bool, error) {
		write(t, root+"/ns/a/data", strings.Repeat("x", 5<<20))
		return pass == 1, nil
	})
	if _, foreseen := errors.AsType[NoRoomError](err); !foreseen {
		t.Fatalf("got %v", err)
	}
}
