//go:build linux

package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/sandboxtest"
)

// portrait describes all that a clone has to keep of each entry of a tree.
func portrait(t *testing.T, root string) map[string]string {
	t.Helper()
	entries, firstNames := map[string]string{}, map[uint64]string{}
	must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		var stat unix.Stat_t
		must(t, errors.Join(err, unix.Lstat(path, &stat)))
		name := strings.TrimPrefix(path, root)
		firstNames[stat.Ino] = cmp.Or(firstNames[stat.Ino], name)
		target, _ := os.Readlink(path)
		text := fmt.Sprintf("mode %o, owner %d:%d, time %d, link %q, same as %q",
			stat.Mode, stat.Uid, stat.Gid, stat.Mtim.Nano(), target, firstNames[stat.Ino])
		if entry.Type().IsRegular() {
			data, err := os.ReadFile(path)
			must(t, err)
			text += fmt.Sprintf(", %d names, sum %x, sparse %v",
				stat.Nlink, sha256.Sum256(data), stat.Blocks*512 < stat.Size/2)
		}
		buffer := make([]byte, 64<<10)
		n, _ := unix.Llistxattr(path, buffer)
		for _, attribute := range slices.Sorted(strings.SplitSeq(string(buffer[:max(n, 0)]), "\x00")) {
			if n, err := unix.Lgetxattr(path, attribute, buffer); err == nil &&
				!strings.HasPrefix(attribute, "trusted.SGI_ACL_") {
				text += fmt.Sprintf(", %s=%q", attribute, buffer[:n])
			}
		}
		entries[name] = text
		return nil
	}))
	return entries
}

// defaultACL gives user 0 all rights, in the kernel's encoding.
const defaultACL = "\x02\x00\x00\x00" + "\x01\x00\x07\x00\xff\xff\xff\xff" + "\x02\x00\x07\x00\x00\x00\x00\x00" +
	"\x04\x00\x05\x00\xff\xff\xff\xff" + "\x10\x00\x07\x00\xff\xff\xff\xff" + "\x20\x00\x05\x00\xff\xff\xff\xff"

func plantEveryKind(t *testing.T, dir, outside string) {
	large := make([]byte, safefs.CopyChunk+12345)
	_, _ = rand.NewChaCha8([32]byte{}).Read(large)
	for name, text := range map[string]string{
		"empty": "", "large": string(large), "closed/in/file": "x", "acl/plain": "x", "setuid": "x",
		"odd \n\xff name": "x",
	} {
		write(t, filepath.Join(dir, name), text)
	}
	for i := range 3 * safefs.CopyBatch {
		write(t, fmt.Sprint(dir, "/wide/", i), fmt.Sprint(i))
		must(t, os.Link(fmt.Sprint(dir, "/wide/", i), fmt.Sprint(dir, "/closed/", i)))
	}
	for name, offsets := range map[string][]int64{"hole": nil, "holes": {1 << 20, 5 << 20}, "ends": {0, 16<<20 - 4}} {
		file, err := os.Create(filepath.Join(dir, name))
		must(t, errors.Join(err, file.Truncate(16<<20)))
		for _, offset := range offsets {
			_, err = file.WriteAt([]byte("data"), offset)
			must(t, err)
		}
		must(t, file.Close())
	}
	must(t, errors.Join(
		os.Symlink(outside, dir+"/out"), os.Symlink("nowhere", dir+"/dangling"),
		unix.Linkat(unix.AT_FDCWD, dir+"/out", unix.AT_FDCWD, dir+"/out2", 0),
		unix.Mkfifo(dir+"/pipe", 0o640), unix.Mknod(dir+"/socket", unix.S_IFSOCK|0o600, 0),
		unix.Setxattr(dir+"/large", "user.note", []byte("a\x00b"), 0), unix.Setxattr(dir, "user.empty", nil, 0),
		unix.Setxattr(dir+"/acl", "system.posix_acl_default", []byte(defaultACL), 0),
	))
	if os.Getuid() == 0 {
		const bindsLowPorts = "\x01\x00\x00\x02\x00\x04\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
		must(t, errors.Join(os.Lchown(dir+"/out", 7, 8), os.Chown(dir+"/setuid", 999, 998), os.Chown(dir, 1, 2),
			unix.Setxattr(dir+"/setuid", "security.capability", []byte(bindsLowPorts), 0)))
	}
	must(t,
		errors.Join(unix.Chmod(dir+"/setuid", 0o6755), unix.Chmod(dir+"/closed/in", 0o555),
			unix.Chmod(dir+"/wide", 0o1777), unix.Chmod(dir, 0o2775)))
}

// cloneEveryKind copies from one store to another, which may be the same.
func cloneEveryKind(t *testing.T, from, to *Store) {
	outside := t.TempDir()
	write(t, outside+"/secret", "x")
	filled(t, from, "pv", "ns/a")
	plantEveryKind(t, from.Path+"/ns/a", outside)
	must(t,
		unix.Setxattr(filepath.Join(to.Path, metaFolder, trashFolder), "system.posix_acl_default", []byte(defaultACL),
			0))
	t.Cleanup(func() {
		_ = errors.Join(os.Chmod(from.Path+"/ns/a/closed/in", 0o755), os.Chmod(to.Path+"/ns/b/closed/in", 0o755))
	})
	want, progress := portrait(t, from.Path+"/ns/a"), &safefs.Progress{}
	must(t, to.BeginClone("new", claimAt("ns/b"), []string{"ns/b"}, "pv", image.Image{}))
	must(t, to.Copy(t.Context(), "new", from, "ns/a", CheckUnused, progress))
	for _, got := range []map[string]string{portrait(t, to.Path+"/ns/b"), portrait(t, from.Path+"/ns/a")} {
		for name := range want {
			if got[name] != want[name] || len(got) != len(want) {
				t.Fatalf("%q, of %d entries, has %s\nwant, of %d, %s", name, len(got), got[name], len(want), want[name])
			}
		}
	}
	if progress.Entries.Load() != int64(len(want)-1) || progress.Bytes.Load() < safefs.CopyChunk ||
		to.IsCloneSource("pv") {
		t.Errorf("%d entries and %d bytes were counted; still copying: %v",
			progress.Entries.Load(), progress.Bytes.Load(), to.IsCloneSource("pv"))
	}
	write(t, to.Path+"/ns/b/data", "changed")
	wantFile(t, from.Path+"/ns/a/data", "pv")
}

func TestCloneKeepsEverything(t *testing.T) {
	s, _ := fresh(t)
	cloneEveryKind(t, s, s)
}

func TestCloneOnBtrfsSharesBlocksAndCrossesToAnotherDisk(t *testing.T) {
	if outsideMountNamespace(t) {
		return
	}
	root := mountImage(t, "btrfs", 512<<20)
	s := open(t, root)
	cloneEveryKind(t, s, s)
	free := func() int64 {
		must(t, s.Flush())
		disk, err := safefs.FilesystemAt(root)
		must(t, err)
		return disk.Free
	}
	// This fits only as a reflink.
	filled(t, s, "big", "ns/big")
	write(t, root+"/ns/big/data", string(make([]byte, free()*2/3)))
	before := free()
	must(t, clone(t.Context(), s, "copy", "big", "ns/copy"))
	if taken := before - free(); taken > 1<<20 {
		t.Errorf("the clone takes %d bytes", taken)
	}

	from, _ := fresh(t)
	cloneEveryKind(t, from, open(t, root+"/second"))
}

func TestCloneWithstandsALinkSwappedIn(t *testing.T) {
	for _, swapped := range []string{"ns/a/sub", "ns/a/data", "ns/a", "ns"} {
		for at, reached := 0, true; reached; at++ {
			s, root := fresh(t)
			outside := t.TempDir()
			filled(t, s, "pv", "ns/a")
			plant(t, root+"/ns/a", "data")
			plant(t, outside+"/ns/a", "secret")
			steps := 0
			s.step = func() {
				if steps++; steps-1 == at {
					must(t,
						errors.Join(os.Rename(root+"/"+swapped, root+"/moved"),
							linkTo(outside+"/"+swapped, root+"/"+swapped)))
				}
			}
			_ = clone(t.Context(), s, "new", "pv", "ns/b") // it may refuse
			reached = steps > at
			must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
				if data, _ := os.ReadFile(path); entry.Type().IsRegular() && string(data) == "secret" {
					t.Fatalf("with %s swapped at step %d, %s was copied from outside", swapped, at, path)
				}
				return err
			}))
			if entries, _ := os.ReadDir(outside + "/ns"); len(entries) != 1 {
				t.Fatalf("with %s swapped at step %d, the outside has %v", swapped, at, entries)
			}
		}
	}
}

func TestCloneDoesNotHangOnAPipeSwappedIn(t *testing.T) {
	s, root := fresh(t)
	filled(t, s, "pv", "ns/a")
	steps := 0
	s.step = func() {
		// The second comes between the listing of the directory and the opening of its files.
		if steps++; steps == 2 {
			must(t, errors.Join(os.Remove(root+"/ns/a/data"), unix.Mkfifo(root+"/ns/a/data", 0o600)))
		}
	}
	must(t, clone(t.Context(), s, "new", "pv", "ns/b"))
	if got := markOf(t, root+"/ns/b"); got != "empty" {
		t.Fatalf("got %q", got)
	}
}

// wantNoClone checks that a failed copy still holds its source, and leaves nothing once it is rolled back.
func wantNoClone(t *testing.T, s *Store) {
	t.Helper()
	if err := preparePV(s, "new"); !errors.Is(err, ErrFilling) || s.Phase("new") != Filling || !s.IsCloneSource("pv") {
		t.Fatalf("phase: %v, %v; the source is held: %v", s.Phase("new"), err, s.IsCloneSource("pv"))
	}
	must(t, errors.Join(s.RollBack("new"), s.Purge(t.Context())))
	trash, _ := os.ReadDir(filepath.Join(s.Path, metaFolder, trashFolder))
	if exists, _ := s.Exists("ns/b"); exists || len(trash) > 0 || hasRecord(s, "new") || s.IsCloneSource("pv") {
		t.Fatalf("something is left; the trash has %v", trash)
	}
}

func TestCloneStopsWhenTold(t *testing.T) {
	s, root := fresh(t)
	filled(t, s, "pv", "ns/a")
	plant(t, root+"/ns/a", "data")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s.step = cancel
	wantError(t, clone(ctx, s, "new", "pv", "ns/b"), context.Canceled)
	wantNoClone(t, reopen(t, s))
}

func TestCloneRefusesWhatItCannotCopyWhole(t *testing.T) {
	if sandboxtest.RanAs(t, 0) {
		return
	}
	outside := t.TempDir()
	write(t, outside+"/file", "x")
	for name, spoil := range map[string]func(dir string){
		"is a mount point": func(dir string) { sandboxtest.Mount(t, outside, dir+"/sub/mnt", "", syscall.MS_BIND, "") },
		"data\" cannot be copied": func(dir string) {
			must(t, syscall.Mount(outside+"/file", dir+"/data", "", syscall.MS_BIND, ""))
			t.Cleanup(func() { _ = syscall.Unmount(dir+"/data", 0) })
		},

		"deep": func(dir string) {
			must(t, os.MkdirAll(dir+strings.Repeat("/d", safefs.MaxCopyDepth+1), 0o755))
		},
	} {
		s, root := fresh(t)
		filled(t, s, "pv", "ns/a")
		spoil(root + "/ns/a")
		err := clone(t.Context(), s, "new", "pv", "ns/b")
		if wantError(t, err, safefs.ErrUncopyable); !strings.Contains(err.Error(), name) {
			t.Errorf("want %q in %v", name, err)
		}
		wantNoClone(t, s)
	}
}

func TestCloneThatCannotFitWritesNoData(t *testing.T) {
	if sandboxtest.RanAs(t, 0) {
		return
	}
	s, root := freshOnTmpfs(t, "size=8m")
	filled(t, s, "pv", "ns/a")
	write(t, root+"/ns/a/big", string(make([]byte, 5<<20)))
	noRoom, ok := errors.AsType[NoRoomError](clone(t.Context(), s, "new", "pv", "ns/b"))
	disk, _ := safefs.FilesystemAt(root)
	if !ok || noRoom.Short.Bytes>>20 != 3 || disk.Used > 5<<20+128<<10 {
		t.Fatalf("got %+v (%v), with %d bytes in use", noRoom.Short, ok, disk.Used)
	}
	wantNoClone(t, s)
}

func TestCopyReckonsWithThoseUnderWay(t *testing.T) {
	if sandboxtest.RanAs(t, 0) {
		return
	}
	s, root := freshOnTmpfs(t, "size=16m")
	filled(t, s, "pv", "ns/a")
	for i := range 3 * safefs.CopyBatch {
		write(t, fmt.Sprint(root, "/ns/a/", i), string(make([]byte, 15<<10)))
	}
	var second error
	steps := 0
	s.step = func() {
		// By now the first copy has written some of its 6 MiB, and the second alone would fit.
		if steps++; steps == 3 {
			for reserved := false; !reserved; runtime.Gosched() {
				s.promised.Range(func(_, _ any) bool { reserved = true; return false })
			}
			second = clone(t.Context(), s, "new", "pv", "ns/b")
		}
	}
	must(t, clone(t.Context(), s, "first", "pv", "ns/c"))
	if _, foreseen := errors.AsType[NoRoomError](second); !foreseen ||
		s.withUnwritten(safefs.Usage{}) != (safefs.Usage{}) {
		t.Fatalf("got %v", second)
	}
}
