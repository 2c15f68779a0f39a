//go:build linux

package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// atEveryStep crashes operation at its first step, then at its second, and so on, each time on a
// new root, and hands the store of the next start to check.
func atEveryStep(t *testing.T, prepare, operation func(*Store), check func(*Store, string)) {
	for n := 0; ; n++ {
		s, root := fresh(t)
		prepare(s)
		crashed := crashAt(s, n, func() { audited(t, s, func() { operation(s) }) })
		if n == 0 && !crashed {
			t.Fatal("the operation has no steps")
		}
		t.Logf("after %d steps", n)
		check(reopen(t, s), root)
		if !crashed {
			return
		}
	}
}

func TestCrashedCreateIsFinished(t *testing.T) {
	atEveryStep(t, func(*Store) {}, func(s *Store) { _, _ = create(s, "pv", "ns/a") }, func(s *Store, root string) {
		_, err := create(s, "pv", "ns/a", "ns/a_1")
		must(t, err)
		wantTree(t, root, "ns", "ns/a", "@/pending/pv.json")
		if info, _ := os.Stat(filepath.Join(root, "ns/a")); info.Mode().Perm() != 0o777 {
			t.Fatalf("mode %v", info.Mode())
		}
	})
}

func TestCrashedCreateIsRolledBack(t *testing.T) {
	atEveryStep(t, func(*Store) {}, func(s *Store) {
		_, _ = create(s, "pv", "ns/a")
		_ = s.RollBack("pv")
	}, func(s *Store, root string) {
		for _, volume := range s.Uncommitted() {
			must(t, s.RollBack(volume))
		}
		wantTree(t, root)
	})
}

func TestHalfWrittenRecordIsSweptAway(t *testing.T) {
	s, root := fresh(t)
	write(t, filepath.Join(root, metaFolder, pendingFolder, "pv.json"+safefs.TempSuffix), `{"vers`)
	if s = reopen(t, s); len(s.Problems) > 0 {
		t.Fatal(s.Problems)
	}
	wantTree(t, root)
}

// operations are done to a root in which the volume "pv" at ns/a has the data, unless before changes that.
var operations = map[string]struct {
	before, do func(*testing.T, *Store) error
	// The data's places once it is done, and those that it may have if the claim has gone meanwhile.
	done       string
	rolledBack []string
}{
	"create": {nil, func(_ *testing.T, s *Store) error { _, err := create(s, "new", "ns/b/c"); return err },
		"new:empty pv:data", []string{"pv:data"}},
	"clone": {nil, func(t *testing.T, s *Store) error {
		return errors.Join(clone(t.Context(), s, "new", "pv", "ns/b/c"), preparePV(s, "new"))
	}, "new:data pv:data", []string{"pv:data", "pv:data trash/new:data", "new:data pv:data"}},
	"trash": {nil, trashIfLive, "trash/pv:data", []string{"pv:data", "trash/pv:data"}},
	"trash an old volume": {
		func(_ *testing.T, s *Store) error { return removeRecordByHand(s) },
		func(_ *testing.T, s *Store) error { return trashUnrecorded(s, "ns/a") }, "trash/old:data",
		[]string{"ns/a:data", "trash/old:data"},
	},
	"restore from the trash": {
		trashIfLive, func(t *testing.T, s *Store) error {
			return errors.Join(restore(t, s, "new", "pv", "ns/b/c"), preparePV(s, "new"))
		}, "new:data", []string{"trash/pv:data", "trash/new:data", "new:data"},
	},
	"untrash":                 {trashIfLive, untrashTo("ns/a"), "pv:data", []string{"trash/pv:data", "pv:data"}},
	"untrash to another path": {trashIfLive, untrashTo("ns/b/c"), "pv:data", []string{"trash/pv:data", "pv:data"}},
	"restore an orphan": {nil, func(t *testing.T, s *Store) error { return restore(t, s, "new", "pv", "ns/b") },
		"new:data", []string{"pv:data", "new:data"}},
	"reuse": {nil, func(_ *testing.T, s *Store) error { return reuse(s, "new", "ns/a") }, "new:data",
		[]string{"pv:data", "new:data"}},
	"discard": {nil, func(_ *testing.T, s *Store) error {
		if left := leftover(s, "pv"); left != nil {
			return s.Discard(*left)
		}
		return nil
	}, "", []string{"pv:data", "trash/pv:data", ""}},
	"purge": {trashIfLive, func(t *testing.T, s *Store) error { return emptyTrash(t.Context(), s) }, "",
		[]string{"trash/pv:data", ""}},
}

func prepareFor(t *testing.T, s *Store, operation string) {
	filled(t, s, "pv", "ns/a")
	inData(t, filepath.Join(s.Path, "ns/a"), testImage, func(path string) { plant(t, path, "data") })
	if before := operations[operation].before; before != nil {
		must(t, before(t, s))
	}
}

func trashIfLive(_ *testing.T, s *Store) error {
	if !hasRecord(s, "pv") {
		return nil
	}
	return s.Trash("pv", "ns/a")
}

func untrashTo(path string) func(*testing.T, *Store) error {
	return func(_ *testing.T, s *Store) error {
		if hasRecord(s, "pv") {
			return nil
		}
		return s.Untrash(*leftover(s, "pv"), []string{path})
	}
}

func removeRecordByHand(s *Store) error {
	err := os.Remove(filepath.Join(s.Path, metaFolder, volumesFolder, "pv.json"))
	_ = s.UpdateClaim("pv", Claim{})
	return err
}

func TestDataRulesHoldAfterACrashAtEveryStep(t *testing.T) { crashEveryOperation(t) }

func crashEveryOperation(t *testing.T, except ...string) {
	for name, operation := range operations {
		for _, wanted := range []bool{true, false} {
			if slices.Contains(except, name) {
				continue
			}
			t.Run(fmt.Sprint(name, ", still wanted: ", wanted), func(t *testing.T) {
				// With sized volumes, each crash is a reboot in one of the two runs.
				rebooted := wanted
				atEveryStep(t, func(s *Store) { prepareFor(t, s, name) }, func(s *Store) {
					must(t, operation.do(t, s))
				}, func(s *Store, _ string) {
					if rebooted = !rebooted; rebooted && testImage.Size > 0 {
						reboot(t)
					}
					// A purge runs as soon as an agent has started.
					audited(t, s, func() { must(t, s.Purge(t.Context())) })
					want, end := operation.rolledBack, s.RollBack
					if wanted {
						audited(t, s, func() { must(t, operation.do(t, s)) })
						want, end = []string{operation.done}, s.Commit
					}
					for _, volume := range s.Uncommitted() {
						audited(t, s, func() { must(t, end(volume)) })
					}
					if got := census(t, s); !slices.Contains(want, got) {
						t.Fatalf("the root has %q, want one of %q", got, want)
					}
					releaseAll(t, s)
				})
			})
		}
	}
}

func TestPurgeAtEveryStepHarmsNothing(t *testing.T) {
	for _, name := range []string{"clone", "trash an old volume", "restore from the trash"} {
		s, _ := fresh(t)
		prepareFor(t, s, name)
		var purging atomic.Bool
		s.step = func() {
			// Where the lock is held, a purge would have to wait.
			if s.ioMu.TryLock() {
				if s.ioMu.Unlock(); purging.CompareAndSwap(false, true) {
					must(t, s.Purge(t.Context()))
					purging.Store(false)
				}
			}
		}
		must(t, errors.Join(operations[name].do(t, s), s.Commit("new")))
		if got := census(t, s); got != operations[name].done {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestModeAndOwnerSurviveACrashAtEveryStep(t *testing.T) {
	access := image.Access{Mode: 0o2750, UID: os.Getuid(), GID: os.Getgid()}
	for step, crashed := 0, true; crashed; step++ {
		s, root := fresh(t)
		create := func() {
			_, err := s.Create("pv", Claim{Namespace: "ns"}, []string{"ns/a/b"}, access, image.Image{})
			must(t, err)
		}
		crashed = crashAt(s, step, create)
		s = reopen(t, s)
		create()
		if info, err := os.Stat(root + "/ns/a/b"); err != nil || info.Mode() != os.ModeDir|os.ModeSetgid|0o750 {
			t.Fatalf("step %d: got %v, %v", step, info, err)
		}
	}
}
