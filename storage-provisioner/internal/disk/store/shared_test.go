//go:build linux

package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

func openShared(t *testing.T, root string, guard func() error) *Store {
	t.Helper()
	id, err := SetUp(root, nil)
	must(t, err)
	s, err := OpenShared(root, id, guard, nil)
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

func TestSharedRootIsProbedAndAdmitsOneStore(t *testing.T) {
	root := t.TempDir()
	s := openShared(t, root, nil)
	if slices.ContainsFunc(s.Lacks, func(feature string) bool {
		return feature != safefs.Reflinks && feature != safefs.Coherence &&
			(feature != safefs.Owners || os.Getuid() == 0)
	}) {
		t.Fatalf("an ordinary disk lacks %q", s.Lacks)
	}
	wantTree(t, root, "@/lock")
	_, err := OpenShared(root, s.ID, nil, nil)
	wantError(t, err, ErrBusy)
	_, err = Open(root, nil)
	wantError(t, err, ErrBusy)
	s.Close()
	openShared(t, root, nil)
}

func TestFolderWithoutTheSharedRootIsLeftAsItIs(t *testing.T) {
	empty, other := t.TempDir(), t.TempDir()
	openShared(t, other, nil).Close()
	for _, folder := range []string{empty, empty + "/missing", other} {
		_, err := OpenShared(folder, "remembered", nil, nil)
		wantError(t, err, ErrRootChanged)
	}
	if left, err := os.ReadDir(empty); err != nil || len(left) > 0 {
		t.Fatalf("the folder holds %v (%v)", left, err)
	}
}

func namesIn(t *testing.T, root string) (names []string) {
	must(t, fs.WalkDir(os.DirFS(root), ".", func(path string, _ fs.DirEntry, err error) error {
		names = append(names, path)
		return err
	}))
	return names
}

// The Lease is lost at each check of the guard in turn, as if the agent had been paused just before it.
func TestStoreThatHasLostTheLeaseChangesNothingMore(t *testing.T) {
	for allowed := 0; ; allowed++ {
		root, checks, armed := t.TempDir(), 0, false
		var atLoss []string
		old := openShared(t, root, func() error {
			if !armed {
				return nil
			} else if checks++; checks <= allowed {
				return nil
			} else if atLoss == nil {
				atLoss = namesIn(t, root)
			}
			return ErrNotManager
		})
		filled(t, old, "kept", "ns/kept")
		filled(t, old, "deleted", "ns/deleted")
		filled(t, old, "expired", "other/expired")
		must(t, old.Trash("expired", "other/expired"))
		armed = true
		_, err := create(old, "new", "third/new")
		err = errors.Join(err, old.Commit("new"), emptyTrash(t.Context(), old), old.Trash("deleted", "ns/deleted"),
			old.Fence("kept"), old.Unfence("kept"))
		if atLoss == nil {
			if must(t, err); allowed < 20 {
				t.Fatalf("the guard was asked only %d times", allowed)
			}
			return
		} else if after := namesIn(t, root); !slices.Equal(after, atLoss) {
			t.Fatalf("after %d checks, %q became %q", allowed, atLoss, after)
		}
		old.Close()
		next := openShared(t, root, nil)
		must(t, next.Unfence("kept"))
		wantFile(t, root+"/ns/kept/data", "kept")
		if left := leftover(next, "deleted"); left.Item != "" {
			wantFile(t, filepath.Join(root, metaFolder, trashFolder, left.Item, "data"), "deleted")
		} else {
			wantFile(t, root+"/ns/deleted/data", "deleted")
		}
	}
}
