//go:build linux

package store

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// atEveryStep crashes operation at its first step, then at its second, and so on, each time on a
// new root, and hands the store of the next start to check.
func atEveryStep(t *testing.T, prepare, operation func(*Store), check func(*Store, string)) {
	for n := 0; ; n++ {
		s, root := fresh(t)
		prepare(s)
		crashed := crashAt(s, n, func() { operation(s) })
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

func TestCrashedCreateIsUndone(t *testing.T) {
	atEveryStep(t, func(*Store) {}, func(s *Store) {
		_, _ = create(s, "pv", "ns/a")
		_ = s.Undo("pv")
	}, func(s *Store, root string) {
		for _, volume := range s.Pending() {
			must(t, s.Undo(volume))
		}
		wantTree(t, root)
	})
}

func TestHalfWrittenRecordIsSweptAway(t *testing.T) {
	s, root := fresh(t)
	write(t, filepath.Join(root, metaFolder, pendingFolder, "pv.json"+tempSuffix), `{"vers`)
	if s = reopen(t, s); len(s.Problems()) > 0 {
		t.Fatal(s.Problems())
	}
	wantTree(t, root)
}

func TestCrashedDeleteIsFinished(t *testing.T) {
	atEveryStep(t, func(s *Store) {
		filled(t, s, "pv", "ns/a")
		write(t, filepath.Join(s.path, "ns/a/x/y/z"), "")
	}, func(s *Store) {
		_ = s.Trash("pv", "ns/a")
		_ = s.Purge(t.Context())
	}, func(s *Store, root string) {
		must(t, s.Purge(t.Context()))
		wantTree(t, root)
	})
}

func TestRandomLivesKeepEveryVolumeToItself(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		must(t, flag.Set("rapid.seed", "1"))
		must(t, flag.Set("rapid.checks", "25"))
	}
	scratch := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		root, err := os.MkdirTemp(scratch, "")
		must(t, err)
		s, err := Open(root)
		must(t, err)
		defer func() { s.Close() }()
		var live []string
		paths, made := map[string]string{}, 0
		// survive does what an agent does: after a crash it starts again and repeats the operation.
		survive := func(t *rapid.T, operation func()) {
			if crashAt(s, rapid.IntRange(0, 8).Draw(t, "crash at"), operation) {
				s.Close()
				s, err = Open(root)
				must(t, err)
				operation()
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"create": func(t *rapid.T) {
				made++
				volume := fmt.Sprint("pv", made)
				first := rapid.SampledFrom([]string{"a/x", "a/y", "b/x"}).Draw(t, "path")
				survive(t, func() {
					paths[volume], err = create(s, volume, first, first+"_"+volume)
					must(t, err)
				})
				if entries, err := os.ReadDir(filepath.Join(root, paths[volume])); err != nil || len(entries) > 0 {
					t.Fatalf("a new volume holds %v (%v)", entries, err)
				}
				if rapid.Bool().Draw(t, "commit") {
					must(t, s.Commit(volume))
				}
				write(t, filepath.Join(root, paths[volume], "data"), volume)
				live = append(live, volume)
			},
			"undo": func(t *rapid.T) {
				for _, volume := range s.Pending() {
					must(t, s.Undo(volume))
				}
			},
			"trash": func(t *rapid.T) {
				if len(live) == 0 {
					t.Skip("nothing to trash")
				}
				volume := rapid.SampledFrom(live).Draw(t, "volume")
				survive(t, func() {
					if s.Has(volume) {
						must(t, s.Trash(volume, paths[volume]))
					}
				})
				live = slices.DeleteFunc(live, func(v string) bool { return v == volume })
			},
			"purge": func(t *rapid.T) { survive(t, func() { must(t, s.Purge(t.Context())) }) },
			"": func(t *rapid.T) {
				for _, volume := range live {
					wantFile(t, filepath.Join(root, paths[volume], "data"), volume)
				}
				if dirs, _ := filepath.Glob(root + "/[ab]/*"); len(dirs) != len(live) || len(s.index.entries) != len(live) {
					t.Fatalf("%d volumes, but directories %q and records %v", len(live), dirs, s.index.entries)
				}
			},
		})
	})
}

func TestModeAndOwnerSurviveACrashAtEveryStep(t *testing.T) {
	access := Access{Mode: 0o2750, UID: os.Getuid(), GID: os.Getgid()}
	for step, crashed := 0, true; crashed; step++ {
		s, root := fresh(t)
		create := func() {
			_, err := s.Create("pv", Claim{Namespace: "ns"}, []string{"ns/a/b"}, access)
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
