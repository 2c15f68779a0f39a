//go:build linux

// Package store manages one root: its volumes, their records and the trash. It is the only code
// that changes a root, and it knows nothing of Kubernetes. docs/design.md describes the layout.
package store

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

var (
	// ErrBusy means that another agent has the root open.
	ErrBusy = errors.New("another storage-provisioner is using the root")
	// ErrRootChanged means that the root's path no longer leads to the root that was opened.
	ErrRootChanged = errors.New("the root was emptied, unmounted or replaced")

	// ErrNoRecord means that no record names a PV.
	ErrNoRecord = errors.New("the volume has no metadata file")
	// ErrNewerFormat marks a file that a later release wrote.
	ErrNewerFormat = errors.New(
		"was written by a newer storage-provisioner and has not been changed; run the newer version again")
	// ErrDamaged marks a record or identity file that cannot be parsed.
	ErrDamaged = errors.New(
		"is damaged; neither the file nor the data has been changed; restore the file from a backup")
	// ErrNoFreePath means that all the candidate paths for a new volume are taken.
	ErrNoFreePath = errors.New("every path that the volume could use is taken")
	// ErrFilling means that a clone cannot have a PV yet.
	ErrFilling = errors.New("the clone's copy is not complete")
	// ErrOverlap means that a directory is at, above or below the path of another volume's record.
	ErrOverlap = errors.New("the directory overlaps the path in another volume's metadata file")
	// ErrNeverDelete means that a directory existed before its volume, and is therefore kept.
	ErrNeverDelete = errors.New("the directory existed before the volume was created, so it is never deleted")
	// ErrGone means that a leftover has been purged, or taken by another claim, since it was listed.
	ErrGone = errors.New("the volume has just been deleted permanently, or restored for another claim")
	// ErrUnusable means that a leftover's directory is missing, or has been replaced by a link or a file.
	ErrUnusable = errors.New("is missing or is not a directory")
	// ErrOtherNamespace means that a leftover belongs to another namespace than the claim that asks for it.
	ErrOtherNamespace = errors.New("holds another namespace's data")
	// ErrOtherKind means that a leftover cannot be reused, because it is a sized volume.
	ErrOtherKind = errors.New("is a sized volume, and not a directory volume")
	// ErrTooSmall means that new contents do not fit in their image.
	ErrTooSmall = errors.New("the data does not fit in the volume")
	// ErrImageChanging means that a sized volume's image was written to during each attempt to copy it.
	ErrImageChanging = errors.New(
		"the volume is so full that only its image can be copied, and that keeps changing; stop the volume's pods")
	// ErrFenced means that a volume is being moved or given other contents.
	ErrFenced = errors.New("the volume is being moved or replaced")
	// ErrBeingRead means that ReadTrash has a trash item.
	ErrBeingRead = errors.New("the volume is being exported or copied")
	// ErrChangesHidden means that a clone's source is on a filesystem that does not show every change.
	ErrChangesHidden = errors.New("the volume's filesystem does not let the agent detect every change")
)

// Store is an open, locked root. It is safe for concurrent use, provided that the calls that change
// any one volume come one at a time.
type Store struct {
	// Path is as it was given to Open. ID distinguishes this root from any other that is, or was, at that path.
	Path, ID string
	// Host must be set after Open and before another goroutine has the store, if it is to have sized volumes.
	Host image.Host
	// Retention must be set like Host. It says how long the trash keeps data, in a form that only the caller reads.
	Retention string
	// Private must be set like Host. It closes the folder of each new volume's namespace to the node's other users.
	Private bool

	// Problems lists the records that Open could not read or finish. Their data is kept.
	Problems []error
	// Lacks lists the features of safefs.Dir.Probe that the root is known not to have.
	Lacks []string
	// Lifetime ends with Close.
	Lifetime    context.Context
	endLifetime func()

	lock     safefs.Dir // after Open, use lock.File and never lock.FD, which is invalid after Close
	changed  func(volume string)
	step     func() // called between the changes that make up an operation; tests simulate a crash there
	watchdog timers.Watchdog

	guard    func() error // nil, or as in safefs.Dir
	lockFile *os.File     // nil, or a second lock for a filesystem that does not share the locks of directories

	// ioMu makes one short step on the disk atomic with the matching update of the index.
	// Lookups do not take ioMu, so they do not wait for a disk that hangs.
	ioMu sync.Mutex
	*index
	scanned atomic.Bool // whether a Rescan has succeeded

	imageLocks [64]sync.Mutex // see lockImage; one is taken before ioMu

	rootReserve atomic.Int64 // the bytes that the filesystem keeps for the root user, or 0 if unknown
	reserving   sync.Mutex   // makes checking for room and taking it one step
	staging     atomic.Int32 // how many calls of Stage are running, or have a result that is not closed
	// promised has a *safefs.Progress for each running copy that has reserved room, and by PV name for PromiseRoom.
	promised sync.Map
}

// Open locks the root at path, creating it if necessary, and finishes the moves that a crash
// interrupted. Unless changed is nil, the store calls it with each name for which Phase or
// Leftovers may have a new answer. Any method may make that call as it returns, with no lock held.
func Open(path string, changed func(volume string)) (*Store, error) {
	return openStore(path, ensureRoot, changed, func(s *Store) (err error) {
		// Locking the directory itself, and not a file in it, works on a full or read-only disk.
		if err = s.lock.Wrap("lock", "", tryLock(s.lock.FD)); err == nil {
			s.ID, err = ensureLayout(s.lock)
		}
		return err
	})
}

// openStore takes the two steps that differ between kinds of root: opening the directory, and locking it.
func openStore(
	path string, openRoot func(string) (safefs.Dir, error), changed func(string), lock func(*Store) error,
) (*Store, error) {
	root, err := openRoot(path)
	s := &Store{Path: path, lock: root, index: newIndex(), step: func() { safefs.BetweenWrites(path) }}
	s.Lifetime, s.endLifetime = context.WithCancel(context.Background())
	if err == nil {
		err = lock(s)
	}
	if err == nil {
		err = s.run(operation.load)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	s.changed = changed
	return s, nil
}

// load runs before any other goroutine has the store, so it does not need ioMu.
func (o operation) load() (err error) {
	var files []string
	for _, phase := range []Phase{Pending, Committed} {
		if files, err = listAndClean(o.folderOf(phase)); err != nil {
			return err
		}
		for _, volume := range withSuffix(files, recordSuffix) {
			record, err := readRecord(o.folderOf(phase), volume, volume)
			o.noteProblem(err)
			o.setRecord(volume, phase, record, err)
		}
	}
	for _, volume := range o.Uncommitted() {
		if record, err := o.reload(volume); err == nil && record.Origin.Kind != "" {
			o.noteProblem(safefs.Ignore(o.finishMove(record), errNotInPlace))
		}
	}
	trash, err := listAndClean(o.trash)
	if err == nil {
		o.finishTrashing(itemsOf(trash))
		o.loadFences(files) // those of the last phase, which are in the volumes' folder
	}
	return err
}

func (s *Store) noteProblem(err error) {
	if err != nil {
		s.Problems = append(s.Problems, err)
	}
}

// listAndClean lists a folder, and removes the temporary files of interrupted writes from it.
func listAndClean(folder safefs.Dir) ([]string, error) {
	files, err := folder.Names()
	for _, file := range files {
		if strings.HasSuffix(file, recordSuffix+safefs.TempSuffix) {
			_ = folder.Unlink(file) // the file is harmless if it stays
		}
	}
	return files, err
}

// withSuffix returns the names of the files that have a suffix, without that suffix.
func withSuffix(files []string, suffix string) (names []string) {
	for _, file := range files {
		if name, found := strings.CutSuffix(file, suffix); found {
			names = append(names, name)
		}
	}
	return names
}

// Close unlocks the root. Later calls that need the disk fail.
func (s *Store) Close() {
	s.endLifetime()
	s.lock.Close()
	_ = s.lockFile.Close()
}

func tryLock(fd int) error {
	err := syscall.Flock(fd, syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return ErrBusy
	}
	return err
}
