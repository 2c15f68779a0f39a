//go:build linux

package roots

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

func TestSharedRootIsOpenOnlyForOneTerm(t *testing.T) {
	path := t.TempDir()
	id, err := store.SetUp(path, nil)
	if err != nil {
		t.Fatal(err)
	}
	var term Term
	set := NewSet([]string{t.TempDir()}, "n1", image.Host{}, "", nil)
	addShared(set, path, func() Term { return term })
	defer set.Close()
	root := set.shared
	if _, err := root.open(); !errors.Is(err, store.ErrNotManager) || root.Check().Code != "" {
		t.Fatalf("with no Lease, got %v and %+v", err, root.Check())
	}
	term = Term{1, id}
	first, err := root.Open()
	if err != nil {
		t.Fatal(err)
	}
	term.Number++
	if second, err := root.Open(); err != nil || second == first || !errors.Is(first.Check(), store.ErrNotManager) {
		t.Fatalf("in the next term, got %v, and the earlier store says %v", err, first.Check())
	}
	term = Term{}
	_ = root.Check()
	next, err := store.OpenShared(path, id, nil, nil)
	if err != nil {
		t.Fatalf("the lock outlasts the term: %v", err)
	}
	next.Close()
}

func TestCallThatHangsPastItsTermIsGivenUpOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		term, responds := Term{1, "id"}, make(chan error)
		defer close(responds)
		set := NewSet([]string{t.TempDir()}, "n1", image.Host{}, "", nil)
		addShared(set, t.TempDir(), func() Term { return term })
		hang := func() error { return <-responds }
		go func() { _ = set.shared.watched(hang) }()
		synctest.Wait()
		term = Term{}
		if err := set.shared.Await(t.Context(), hang); !errors.Is(err, timers.ErrUnresponsive) || !set.AnyHangs() {
			t.Fatalf("got %v", err)
		} else if err := set.shared.Rescan(t.Context()); err != nil {
			t.Fatalf("a root that is another agent's holds up the search of this node's: %v", err)
		}
	})
}

// addShared adds a shared root whose Term is up to the test.
func addShared(set *Set, path string, term func() Term) {
	set.shared = &Root{Path: path, term: term}
	set.All = append(set.All, set.shared)
}
