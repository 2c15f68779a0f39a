//go:build linux

package store

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

func TestModesIgnoreTheUmask(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	s, root := fresh(t)
	filled(t, s, "pv", "ns/a")
	for path, want := range map[string]fs.FileMode{".": 0o755, "ns": 0o755, "ns/a": 0o777, metaFolder: 0o700} {
		info, err := os.Stat(filepath.Join(root, path))
		must(t, err)
		if info.Mode().Perm() != want {
			t.Errorf("%s has mode %v, want %v", path, info.Mode().Perm(), want)
		}
	}
}

func TestTakenPathIsPassedOver(t *testing.T) {
	for name, take := range map[string]func(s *Store, path string){
		"file":            func(_ *Store, path string) { write(t, path, "") },
		"empty directory": func(_ *Store, path string) { must(t, os.MkdirAll(path, 0o755)) },
		"dangling link":   func(_ *Store, path string) { must(t, os.Symlink("nowhere", path)) },
		"record whose directory is gone": func(s *Store, path string) {
			filled(t, s, "old", "ns/a")
			must(t, os.RemoveAll(path))
		},
		"record below": func(s *Store, path string) {
			filled(t, s, "old", "ns/a/deeper")
			must(t, os.RemoveAll(path))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, root := fresh(t)
			must(t, os.Mkdir(filepath.Join(root, "ns"), 0o755))
			take(s, filepath.Join(root, "ns/a"))
			s = reopen(t, s)
			_, err := create(s, "new", "ns/a")
			wantError(t, err, ErrNoFreePath)
			if path, err := create(s, "new", "ns/a", "ns/a_1"); path != "ns/a_1" || err != nil {
				t.Fatalf("got %q, %v", path, err)
			}
		})
	}
}

func TestVolumesDoNotNest(t *testing.T) {
	s, _ := fresh(t)
	filled(t, s, "outer", "ns/a")
	_, err := create(s, "inner", "ns/a/b")
	wantError(t, err, ErrNoFreePath)
}

func TestCreateStaysInTheNamespace(t *testing.T) {
	s, root := fresh(t)
	for _, path := range []string{"other/a", "ns", "ns/", "ns/../other/a", "/ns/a", "ns//a", "../ns/a", ""} {
		if _, err := s.Create("pv", Claim{Namespace: "ns"}, []string{path}, anyone, image.Image{}); err == nil {
			t.Errorf("%q was accepted", path)
		}
	}
	for volume, path := range map[string]string{"../pv": "ns/a", "a/b": "ns/a", "": "ns/a", "pv": metaFolder + "/a"} {
		if _, err := create(s, volume, path); err == nil {
			t.Errorf("%q at %q was accepted", volume, path)
		}
	}
	wantTree(t, root)
}

func TestLinkedNamespaceIsNotFollowed(t *testing.T) {
	s, root := fresh(t)
	write(t, filepath.Join(root, "victim/a/data"), "theirs")
	must(t, os.Symlink("victim", filepath.Join(root, "ns")))
	_, err := create(s, "pv", "ns/b")
	wantError(t, err, safefs.ErrNotDirectory)
	wantError(t, trashUnrecorded(s, "ns/a"), safefs.ErrNotDirectory)
	wantTree(t, root, "ns", "victim", "victim/a", "victim/a/data")
}

func TestConcurrentCreatesAndDeletesShareANamespace(t *testing.T) {
	s, root := fresh(t)
	var workers sync.WaitGroup
	for worker := range 8 {
		workers.Go(func() {
			for round := range 15 {
				volume := fmt.Sprint("pv-", worker, "-", round)
				path, err := create(s, volume, "ns/same", "ns/"+volume)
				// Mkdir fails if another volume has been given the same directory.
				if err == nil {
					err = os.Mkdir(filepath.Join(root, path, "mine"), 0o755)
				}
				if err == nil {
					err = s.Trash(volume, path)
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	workers.Wait()
	must(t, emptyTrash(t.Context(), s))
	wantTree(t, root)
}

func TestRollBackRemovesOnlyAnEmptyPendingDirectory(t *testing.T) {
	s, root := fresh(t)
	for _, name := range []string{"empty", "written", "committed", "shared"} {
		_, err := create(s, name, name+"/a")
		must(t, err)
	}
	write(t, filepath.Join(root, "written/a/data"), "x")
	must(t, s.Commit("committed"))
	must(t, s.DropRecord("shared"))
	for _, name := range []string{"empty", "written", "committed", "shared"} {
		must(t, s.RollBack(name))
	}
	wantTree(t, root, "written", "written/a", "written/a/data", "@/volumes/written.json",
		"committed", "committed/a", "@/volumes/committed.json", "shared", "shared/a")
}

func TestResumedCreateDoesNotHandOverStrangersFiles(t *testing.T) {
	s, root := fresh(t)
	crashAt(s, 0, func() { _, _ = create(s, "pv", "ns/a") })
	write(t, filepath.Join(root, "ns/a/data"), "theirs")
	if path, err := create(reopen(t, s), "pv", "ns/a", "ns/a_1"); path != "ns/a_1" || err != nil {
		t.Fatalf("got %q, %v", path, err)
	}
	wantTree(t, root, "ns", "ns/a", "ns/a/data", "ns/a_1", "@/pending/pv.json")
}

func TestNoVolumeIsMadeInsideDataThatHasNoRecord(t *testing.T) {
	s, root := fresh(t)
	write(t, root+"/ns/old/data", "old")
	for volume, paths := range map[string][]string{"a": {"ns/old/x/a", "ns/new/a"}, "b": {"ns/old/b", "ns/new/b"}} {
		if got, err := create(s, volume, paths...); err != nil || got != paths[1] {
			t.Fatalf("got %q, %v", got, err)
		}
	}
}
