//go:build linux

package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/sandboxtest"
)

func TestRootAdmitsOneStoreAndKeepsItsID(t *testing.T) {
	s, root := fresh(t)
	_, err := Open(root, nil)
	wantError(t, err, ErrBusy)
	other, _ := fresh(t)
	if again := reopen(t, s); again.ID != s.ID || other.ID == s.ID {
		t.Fatalf("IDs: first %q, opened again %q, another root %q", s.ID, again.ID, other.ID)
	}
}

func TestSwappedRootIsNotWorkedOn(t *testing.T) {
	for name, swap := range map[string]func(root string) error{
		"removed": os.RemoveAll,
		"emptied": func(root string) error { return os.RemoveAll(filepath.Join(root, metaFolder)) },
		"replaced by another root": func(root string) error {
			err := os.Rename(root, root+".old")
			open(t, root).Close()
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, root := fresh(t)
			filled(t, s, "pv", "ns/a")
			must(t, swap(root))
			write(t, filepath.Join(root, "ns/a/data"), "newcomer")
			_, err := create(s, "pv2", "ns/b")
			for _, err := range []error{
				err, s.Check(), s.Trash("pv", "ns/a"), trashUnrecorded(s, "ns/a"), emptyTrash(t.Context(), s),
			} {
				wantError(t, err, ErrRootChanged)
			}
			wantFile(t, filepath.Join(root, "ns/a/data"), "newcomer")
			if reopen(t, s).ID == s.ID {
				t.Fatal("the new root has the old one's ID")
			}
		})
	}
}

func TestUnreadableIdentityIsLeftAlone(t *testing.T) {
	for text, want := range map[string]error{
		`{"version":2,"id":7}`: ErrNewerFormat, `{"version":1`: ErrDamaged, `{"version":1}`: ErrDamaged,
	} {
		root := t.TempDir()
		file := filepath.Join(root, metaFolder, identityFile)
		write(t, file, text)
		_, err := Open(root, nil)
		wantError(t, err, want)
		wantFile(t, file, text)
	}
}

func TestFullDiskRefusesButStillDeletes(t *testing.T) {
	if sandboxtest.RanAs(t, 0) {
		return
	}
	for _, limit := range []string{"size=4m", "nr_inodes=64"} {
		s, root := freshOnTmpfs(t, limit)
		filled(t, s, "pv", "ns/a")
		var err error
		for i := 0; err == nil; i++ {
			err = os.WriteFile(fmt.Sprint(root, "/ns/a/", i), make([]byte, 64<<10), 0o644)
		}
		wantError(t, err, syscall.ENOSPC)
		s = reopen(t, s)
		_, err = create(s, "pv2", "other/b")
		wantError(t, err, syscall.ENOSPC)
		must(t, s.Trash("pv", "ns/a"))
		must(t, emptyTrash(t.Context(), s))
		wantTree(t, root)
		filled(t, s, "pv2", "other/b")
	}
}

func TestAFullDiskDoesNotBypassTheTrash(t *testing.T) {
	if sandboxtest.RanAs(t, 0) {
		return
	}
	for _, limit := range []string{"size=4m", "nr_inodes=64"} {
		s, root := freshOnTmpfs(t, limit)
		write(t, root+"/ns/first/data", "first")
		write(t, root+"/ns/second/data", "second")
		var files int
		fillDisk := func() {
			for os.WriteFile(fmt.Sprint(root, "/other", files), make([]byte, 64<<10), 0o644) == nil {
				files++
			}
			files++
		}
		fillDisk()
		must(t, trashUnrecorded(s, "ns/first"))
		for _, file := range reserveFiles {
			_ = os.Remove(filepath.Join(root, metaFolder, file)) // the first is gone already
		}
		fillDisk()
		// The reserve is used up, so the next volume has to wait.
		wantError(t, trashUnrecorded(s, "ns/second"), syscall.ENOSPC)
		must(t, s.Purge(t.Context()))
		wantFile(t, root+"/ns/second/data", "second")
		wantFile(t, filepath.Join(root, metaFolder, trashFolder, leftover(s, "old").Item, "data"), "first")

		must(t, errors.Join(os.Remove(root+"/other0"), os.Remove(root+"/other1"), s.Purge(t.Context())))
		fillDisk()
		must(t, trashUnrecorded(s, "ns/second"))
	}
}

func TestTheFolderOfANewVolumeIsClosedToOtherUsers(t *testing.T) {
	for private, want := range map[bool][2]os.FileMode{true: {0o700, 0o750}, false: {0o755, 0o755}} {
		s, root := fresh(t)
		s.Private = private
		must(t, errors.Join(os.Mkdir(root+"/old", 0o700), os.Chmod(root+"/old", 0o755)))
		for i, namespace := range []string{"new", "old"} {
			filled(t, s, namespace, namespace+"/a")
			if info, err := os.Stat(root + "/" + namespace); err != nil || info.Mode().Perm() != want[i] {
				t.Errorf("private %v, folder %s: got %v, %v", private, namespace, info.Mode(), err)
			}
		}
	}
}

func TestReadOnlyDiskRefusesAndRecovers(t *testing.T) {
	if sandboxtest.RanAs(t, 0) {
		return
	}
	s, root := freshOnTmpfs(t, "")
	filled(t, s, "pv", "ns/a")
	must(t, syscall.Mount("", root, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
	s = reopen(t, s)
	_, err := create(s, "pv2", "ns/b")
	wantError(t, err, syscall.EROFS)
	wantError(t, s.Trash("pv", "ns/a"), syscall.EROFS)
	if hasRecord(s, "pv2") || !hasRecord(s, "pv") {
		t.Fatal("a failed operation changed the records")
	}
	must(t, syscall.Mount("", root, "", syscall.MS_REMOUNT, ""))
	filled(t, s, "pv2", "ns/b")
}

func TestReadyFlagFallsWithTheStore(t *testing.T) {
	s, root := fresh(t)
	want := func(want bool) {
		t.Helper()
		if got, err := IsReady(root); got != want || err != nil {
			t.Fatalf("got %v, %v", got, err)
		}
	}
	want(false)
	for _, ready := range []bool{true, false, true} {
		must(t, s.SetReady(ready))
		must(t, s.Check()) // closing another descriptor must not drop the lock
		want(ready)
	}
	s.Close()
	want(false)
}

func TestClosedStoreUsesNoDescriptor(t *testing.T) {
	s, root := fresh(t)
	var users sync.WaitGroup
	calls := []func() error{s.Flush, s.CheckRoom, s.Check, s.Rescan, func() error { return s.SetReady(true) },
		func() error {
			_, err := s.RoomForImages()
			return err
		}}
	for _, call := range calls {
		users.Go(func() { _ = call() })
	}
	s.Close()
	users.Wait()
	open(t, root) // this store is likely to get the same descriptor number
	for i, call := range calls {
		if call() == nil {
			t.Errorf("call %d works on a closed store", i)
		}
	}
	_, err := create(s, "pv", "ns/a")
	wantError(t, err, fs.ErrClosed)
	if ready, err := IsReady(root); ready || err != nil {
		t.Fatalf("ready: %v, %v", ready, err)
	}
}

func TestCheckRefusesAFolderThatOperationsCannotUse(t *testing.T) {
	if sandboxtest.RanAs(t, 0) {
		return
	}
	for _, folder := range []string{pendingFolder, volumesFolder, trashFolder} {
		s, root := fresh(t)
		path := filepath.Join(root, metaFolder, folder)
		sandboxtest.Mount(t, t.TempDir(), path, "", syscall.MS_BIND, "")
		wantError(t, s.Check(), safefs.ErrMount)
		must(t, syscall.Unmount(path, 0))
		must(t, s.Check())
		must(t, os.Remove(path))
		wantError(t, s.Check(), ErrRootChanged)
		must(t, os.Symlink(".", path))
		wantError(t, s.Check(), safefs.ErrNotDirectory)
	}
}

func TestCommandsCanConnectToARootThatHasNoFreeInode(t *testing.T) {
	if sandboxtest.RanAs(t, 0) {
		return
	}
	s, root := freshOnTmpfs(t, "nr_inodes=64")
	var err error
	for i := 0; err == nil; i++ {
		err = os.WriteFile(fmt.Sprint(root, "/other", i), nil, 0o644)
	}
	wantError(t, err, syscall.ENOSPC)
	listener, err := s.Listen()
	must(t, err)
	conn, err := Connect(root)
	must(t, err)
	must(t, errors.Join(conn.Close(), listener.Close()))
}
