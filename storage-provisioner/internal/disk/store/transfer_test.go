//go:build linux

package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/sandboxtest"
)

// stageMark stages contents of the test's kind that hold a mark.
func stageMark(t *testing.T, s *Store, mark string) Staged {
	staged, err := s.Stage(t.Context(), testImage,
		Source{IsImage: testImage.Kind() == image.KindBlock, Progress: &safefs.Progress{},
			Write: func(to Target) error {
				plant(t, to.Parent.Path(to.Name), mark)
				return nil
			}})
	must(t, err)
	return staged
}

// transfers are done to a root in which the volume "pv" at ns/a has the data. After a crash, the reconciler calls
// settle.
var transfers = map[string]struct {
	do     func(*testing.T, *Store) error
	settle func(*Store) error
	ends   []string // the last is the one without a crash
}{
	"replace": {replace, func(s *Store) error { return s.Unfence("pv") }, []string{"pv:data", "pv:new trash/old:data"}},
	"replace as one of a set that is decided": {replace, func(s *Store) error {
		plan, err := s.Prepared("pv")
		if plan != (Replacement{}) {
			err = s.Exchange("pv", plan)
		}
		return errors.Join(err, s.Unfence("pv"))
	}, []string{"pv:data", "pv:new trash/old:data"}},
	"fence and lift": {
		func(_ *testing.T, s *Store) error { return errors.Join(s.Fence("pv"), s.Unfence("pv")) },
		func(s *Store) error { return s.Unfence("pv") }, []string{"pv:data"},
	},
	"leave": {func(_ *testing.T, s *Store) error { return errors.Join(s.Fence("pv"), s.Supersede("pv", "move")) },
		func(s *Store) error {
			if !s.IsFenced("pv") {
				return nil
			}
			return s.Supersede("pv", "move")
		}, []string{"pv:data", "trash/old:data"}},
	"arrive": {arrive, func(s *Store) error {
		if !s.IsInTransfer("new") {
			return nil
		}
		return errors.Join(preparePV(s, "new"), s.Commit("new"), s.SetArrival("new", nil))
	}, []string{"pv:data", "new:moved pv:data"}},
	"arrive and give up": {func(t *testing.T, s *Store) error {
		return errors.Join(arrive(t, s), s.Supersede("new", "move"))
	}, func(s *Store) error {
		if !s.IsInTransfer("new") {
			return nil
		}
		return s.Supersede("new", "move")
	}, []string{"pv:data", "pv:data trash/old:moved"}},
	"import": {func(t *testing.T, s *Store) error {
		staged := stageMark(t, s, "imported")
		defer staged.Close()
		_, err := s.KeepForClaim(staged, claimAt("ns/b"))
		return err
	}, func(*Store) error { return nil }, []string{"pv:data", "pv:data trash/import:imported"}},
}

func replace(t *testing.T, s *Store) error {
	staged := stageMark(t, s, "new")
	defer staged.Close()
	return replaceWith(s, staged)
}

var rollback = Replacement{ID: "old-0123456789", By: "rollback"}

func replaceWith(s *Store, staged Staged) error {
	return errors.Join(s.Fence("pv"), s.Prepare("pv", staged, rollback), s.Exchange("pv", rollback), s.Unfence("pv"))
}

func TestPreparedContentsWaitForTheirDecisionOverARestart(t *testing.T) {
	for decided, want := range map[bool]string{false: "pv:data", true: "pv:new trash/old-0123456789:data"} {
		s, _ := fresh(t)
		prepareFor(t, s, "")
		must(t, errors.Join(s.Fence("pv"), s.Prepare("pv", stageMark(t, s, "new"), rollback)))
		s = reopen(t, s)
		must(t, errors.Join(s.Rescan(), s.Purge(t.Context())))
		if plan, err := s.Prepared("pv"); plan != rollback || !s.IsFenced("pv") {
			t.Fatalf("got %+v, %v", plan, err)
		} else if decided {
			must(t, s.Exchange("pv", plan))
		}
		must(t, errors.Join(s.Unfence("pv"), s.Purge(t.Context())))
		if plan, err := s.Prepared("pv"); census(t, s) != want || plan != (Replacement{}) || err != nil {
			t.Errorf("the root has %q and the plan %+v (%v), want %q", census(t, s), plan, err, want)
		}
	}
}

func arrive(t *testing.T, s *Store) error {
	staged := stageMark(t, s, "moved")
	defer staged.Close()
	return errors.Join(s.Arrive("new", claimAt("ns/b"), []string{"ns/b/c"}, staged, Arrival{ID: "id"}),
		preparePV(s, "new"))
}

var randomPartOfID = regexp.MustCompile(`-[a-z0-9]{10}:`)

func TestTransfersSurviveACrashAtEveryStep(t *testing.T) { crashEveryTransfer(t) }

func TestTransfersOfSizedVolumesSurviveACrashAtEveryStep(t *testing.T) {
	if t.Parallel(); inImageSandbox(t, smallExt4) {
		crashEveryTransfer(t)
	}
}

func TestTransfersOfBlockVolumesSurviveACrashAtEveryStep(t *testing.T) {
	if t.Parallel(); inImageSandbox(t, smallBlock) {
		crashEveryTransfer(t)
	}
}

func crashEveryTransfer(t *testing.T) {
	for name, transfer := range transfers {
		t.Run(name, func(t *testing.T) {
			var got string
			var rebooted bool
			atEveryStep(t, func(s *Store) { prepareFor(t, s, "") }, func(s *Store) {
				must(t, transfer.do(t, s))
			}, func(s *Store, _ string) {
				if rebooted = !rebooted; rebooted && testImage.Size > 0 {
					reboot(t)
				}
				audited(t, s, func() { must(t, errors.Join(s.Purge(t.Context()), transfer.settle(s))) })
				if got = randomPartOfID.ReplaceAllString(census(t, s), ":"); !slices.Contains(transfer.ends, got) ||
					len(s.InTransfer()) > 0 {
					t.Fatalf("the root has %q with %q in transfer, want one of %q", got, s.InTransfer(), transfer.ends)
				}
				releaseAll(t, s)
			})
			if want := transfer.ends[len(transfer.ends)-1]; got != want {
				t.Fatalf("without a crash the root has %q, want %q", got, want)
			}
		})
	}
}

func TestAFencedVolumeCannotBeMountedTakenOrRemoved(t *testing.T) {
	s, root := fresh(t)
	filled(t, s, "pv", "ns/a")
	held, err := os.Open(root + "/ns/a")
	must(t, errors.Join(err, s.Fence("pv")))
	defer func() { must(t, held.Close()) }()
	s = reopen(t, s)
	// This is what the kubelet does for a hostPath PV.
	wantError(t, os.MkdirAll(root+"/ns/a", 0o755), unix.ENOTDIR)
	_, err = s.Measure("ns/a", func() error { return nil })
	for _, err := range []error{
		err, s.Fence("pv"), s.Trash("pv", "ns/a"), s.Discard(*leftover(s, "pv")),
		clone(t.Context(), s, "copy", "pv", "ns/b"),
	} {
		wantError(t, err, ErrFenced)
	}
	wantError(t, restore(t, s, "other", "pv", "ns/c"), ErrUnusable)
	write(t, fmt.Sprint("/proc/self/fd/", held.Fd(), "/data"), "a running pod's last write")
	must(t, s.Unfence("pv"))
	wantFile(t, root+"/ns/a/data", "a running pod's last write")
}

func TestSupersededContentsHaveNoClaimsName(t *testing.T) {
	s, _ := fresh(t)
	prepareFor(t, s, "")
	must(t, transfers["replace"].do(t, s))
	old := s.Trashed()[0]
	if _, found := s.TrashOf("pv", "ns/a"); found || !slices.Equal(s.NamesOfClaim("ns", "a"), []string{"pv"}) ||
		old.Superseded != (Superseded{"rollback", "a", "pv"}) {
		t.Fatalf("got %+v", old)
	}
	must(t, s.ReadTrash(old, func(Contents) error {
		wantError(t, s.Discard(old), ErrBeingRead)
		wantError(t, restore(t, s, "new", old.Volume, "ns/b"), ErrBeingRead)
		return nil
	}))
	must(t, errors.Join(restore(t, s, "new", old.Volume, "ns/b"), s.Commit("new")))
	if got := census(t, s); got != "new:data pv:new" {
		t.Fatalf("got %q", got)
	}
}

func TestArchiveKeepsWhatACloneKeeps(t *testing.T) {
	s, root := fresh(t)
	filled(t, s, "pv", "ns/a")
	plantEveryKind(t, root+"/ns/a", t.TempDir())
	must(t,
		errors.Join(unix.Setxattr(root+"/ns/a/data", "user.a=b%3D", []byte("x"), 0),
			unix.Setxattr(filepath.Join(root, metaFolder, trashFolder), "system.posix_acl_default", []byte(defaultACL),
				0)))
	write(t, root+"/ns/a/"+strings.Repeat("long/", 60)+"._name", "\x00\x05\x16\x07")
	byTar := t.TempDir()
	t.Cleanup(func() {
		_ = errors.Join(os.Chmod(root+"/ns/a/closed/in", 0o755), os.Chmod(root+"/ns/b/closed/in", 0o755),
			os.Chmod(byTar+"/closed/in", 0o755))
	})
	want := portrait(t, root+"/ns/a")
	var packed bytes.Buffer
	must(t, s.Read("ns/a", func(c Contents) error {
		return archive.Pack(t.Context(), &packed, c.Parent, c.Name, archive.Description{}, &safefs.Progress{})
	}))
	if packed.Len() > 2*safefs.CopyChunk {
		t.Fatalf("the archive has %d bytes, so it holds the holes", packed.Len())
	}
	staged, err := s.Stage(t.Context(), image.Image{},
		Source{Progress: &safefs.Progress{}, Write: func(to Target) error {
			_, err := archive.Unpack(bytes.NewReader(packed.Bytes()),
				archive.Target{Parent: to.Parent, Name: to.Name, Reserve: to.Wrote})
			return err
		}})
	must(t, errors.Join(err, s.Arrive("new", claimAt("ns/b"), []string{"ns/b"}, staged, Arrival{})))

	tar := exec.Command("tar", "-xp", "--xattrs", "--xattrs-include=*", "--numeric-owner", "-C", byTar)
	tar.Stdin = &packed
	if said, err := tar.CombinedOutput(); err != nil || len(said) > 0 {
		t.Fatalf("GNU tar: %v: %s", err, said)
	}
	// GNU tar makes no socket, and lets a file inherit an ACL
	for dir, except := range map[string][]string{root + "/ns/b": nil, byTar: {"/socket", "/acl/plain"}} {
		got := portrait(t, dir)
		for name := range want {
			if got[name] != want[name] && !slices.Contains(except, name) || len(got) != len(want) {
				t.Errorf("%q in %s, of %d entries, has %s\nwant, of %d, %s",
					name, dir, len(got), got[name], len(want), want[name])
			}
		}
	}
}

func TestLeavingAFullDiskKeepsTheDataAfterACrashAtAnyStep(t *testing.T) {
	if sandboxtest.RanAs(t, 0) {
		return
	}
	for step, crashed := 0, true; crashed; step++ {
		s, root := freshOnTmpfs(t, "size=2m")
		prepareFor(t, s, "")
		wantError(t, os.WriteFile(root+"/ns/a/large", make([]byte, 2<<20), 0o600), unix.ENOSPC)
		must(t, s.Fence("pv"))
		crashed = crashAt(s, step, func() { must(t, s.Supersede("pv", "move")) })
		s = reopen(t, s)
		must(t, errors.Join(transfers["leave"].settle(s), s.Purge(t.Context())))
		if trashed := s.Trashed(); len(trashed) != 1 || trashed[0].Empty {
			t.Fatalf("after %d steps, the trash has %+v", step, trashed)
		}
		must(t, emptyTrash(t.Context(), s))
		wantTree(t, root)
	}
}

func TestVolumesLeaveADiskThatHasNoInodes(t *testing.T) {
	if sandboxtest.RanAs(t, 0) {
		return
	}
	s, root := freshOnTmpfs(t, "size=2m,nr_inodes=64")
	filled(t, s, "hog", "ns/hog")
	filled(t, s, "pv", "ns/a")
	// The application takes each inode as soon as it is free.
	files := 0
	useUpInodes := func() {
		var err error
		for ; err == nil; files++ {
			err = os.WriteFile(fmt.Sprint(root, "/ns/hog/", files), nil, 0o600)
		}
		wantError(t, err, unix.ENOSPC)
	}
	useUpInodes()
	must(t, s.Fence("pv"))
	useUpInodes()
	must(t, errors.Join(s.Supersede("pv", "move"), s.Purge(t.Context())))
	useUpInodes()
	must(t, errors.Join(s.Fence("hog"), s.MarkAsCopy("hog", "other"), s.Supersede("hog", "move")))
	if trashed := s.Trashed(); len(trashed) != 2 {
		t.Fatalf("the trash has %+v", trashed)
	}
}
