//go:build linux

package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// operation is one call on a store. It has the root's folders open for as long as the call lasts.
type operation struct {
	*Store
	root, meta, pending, volumes, trash safefs.Dir
	*timers.Call
}

func (o operation) folderOf(phase Phase) safefs.Dir {
	if phase.Uncommitted() {
		return o.pending
	}
	return o.volumes
}

// Check returns ErrRootChanged if the store has to be closed and opened again, or else any error
// that prevents opening the root's folders.
func (s *Store) Check() error { return s.run(func(operation) error { return nil }) }

// CheckResponsive returns timers.ErrUnresponsive while an operation hangs. Every call that needs
// the disk then fails at once with that error.
func (s *Store) CheckResponsive() error { return s.watchdog.Check() }

// run runs an operation under the watchdog, and then reports the names that changed. It opens the root again by
// its path, as a pod would, so that no operation works on a disk that was swapped or on a closed store.
// An operation that takes longer the more data there is begins with o.StopTiming.
func (s *Store) run(act func(operation) error) error {
	return s.watchdog.RunCall(func(call *timers.Call) error {
		o := operation{Store: s, Call: call}
		defer o.end()
		if err := o.open(); errors.Is(err, fs.ErrNotExist) {
			return ErrRootChanged
		} else if err != nil {
			return err
		}
		return act(o)
	})
}

// runFor is run for an operation that has a result.
func runFor[T any](s *Store, act func(operation) (T, error)) (result T, err error) {
	err = s.run(func(o operation) error {
		result, err = act(o)
		return err
	})
	return result, err
}

// lockIO takes ioMu.
func (o operation) lockIO() (unlock func()) {
	o.ioMu.Lock()
	return o.ioMu.Unlock
}

// mayBeSlow comes before any work on an image, and before any wait for such work. Formatting, replaying a journal
// or writing back a volume's cache can take long on a healthy disk, so from here on a small durable write is timed
// instead of the operation.
func (o operation) mayBeSlow() {
	o.TimeInstead(func() error {
		o.ioMu.Lock()
		safefs.BetweenWrites(o.Path)
		o.ioMu.Unlock() // other volumes must not wait for the sync
		return cmp.Or(os.Chtimes(o.meta.Path(""), time.Time{}, time.Now()), o.meta.File.Sync())
	})
}

func (o *operation) open() (err error) {
	if o.guard != nil {
		if err := o.guard(); err != nil {
			return err
		}
	}
	safefs.BeforeAccess(o.Path)
	if o.root, err = safefs.OpenRoot(o.Path); err != nil {
		return err
	}
	o.root.Guard = o.guard
	if o.meta, err = o.root.Open(metaFolder); err != nil {
		return err
	}
	id, idErr := readID(o.meta)
	locked, lockErr := o.lock.File.Stat()
	if current, _ := o.root.File.Stat(); id != o.ID || !os.SameFile(current, locked) {
		return cmp.Or(idErr, lockErr, ErrRootChanged)
	}
	var errs [3]error
	o.pending, errs[0] = o.meta.Open(pendingFolder)
	o.volumes, errs[1] = o.meta.Open(volumesFolder)
	o.trash, errs[2] = o.meta.Open(trashFolder)
	return cmp.Or(errs[:]...)
}

func (o *operation) end() {
	for _, folder := range []safefs.Dir{o.root, o.meta, o.pending, o.volumes, o.trash} {
		folder.Close()
	}
	for name := range o.takeUnreported() {
		if o.changed != nil {
			o.changed(name)
		}
	}
}

// withRecord runs an operation on a volume's record, which it reads from the disk.
func (s *Store) withRecord(volume string, act func(operation, Record) error) error {
	return s.run(func(o operation) error {
		record, err := o.reload(volume)
		if err != nil {
			return err
		}
		return act(o, record)
	})
}

// withNewVolume runs an operation that gives a volume its first record.
func (s *Store) withNewVolume(volume string, act func(operation) error) error {
	if s.Phase(volume) != NoRecord {
		return fmt.Errorf("volume %s already has a metadata file", volume)
	} else if !validName(volume) {
		return fmt.Errorf("%q is not a valid volume name", volume)
	}
	return s.run(act)
}

// atPath runs an operation on a path that comes from outside the store.
func (s *Store) atPath(path string, act func(operation) error) error {
	if !validPath(path) {
		return invalidPath(path)
	}
	return s.run(act)
}

// moveDurably renames a directory, and syncs both folders.
func (o operation) moveDurably(from safefs.Dir, name string, to safefs.Dir, newName string) error {
	o.step()
	if err := from.MoveDirectory(name, to, newName); err != nil {
		return err
	}
	return errors.Join(to.File.Sync(), from.File.Sync())
}
