//go:build linux

package roots

import (
	"fmt"
	"sync"
	"sync/atomic"

	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// Root keeps a store open on whatever is at a path, which can change while the agent runs.
type Root struct {
	Path string
	// Retention is that of the data which enters the trash now, unless its class has one.
	Retention string
	// These ask the root's sweeper to purge what is due, Watch for a check, and the meter to look for new volumes.
	Sweeps, Checks, Measures timers.Signal
	// Trashed is how many bytes the trash held at the last sweep.
	Trashed atomic.Int64

	ownership sync.Mutex

	node    string
	host    image.Host
	changed func(volume string)
	term    func() Term // nil unless this is the shared root
	opening sync.Mutex
	store   atomic.Pointer[store.Store]
	former  atomic.Pointer[store.Store]    // the store of the shared root's last Term
	problem atomic.Pointer[volume.Problem] // the result of the last Check
	disk    atomic.Pointer[protocol.Disk]  // the last figures that could be read

	watchdog timers.Watchdog // for the calls that the store's own does not cover
	hung     atomic.Bool     // the root was found to hang, and Watch has yet to see it respond

	room atomic.Int64 // what sized volumes could reserve at the last Check
}

// String names the root in a message, after "the".
func (r *Root) String() string {
	if r.IsShared() {
		return fmt.Sprintf("shared root %q", r.Path)
	} else if r.node == "" {
		return fmt.Sprintf("root %q", r.Path)
	}
	return fmt.Sprintf("root %q on node %s", r.Path, r.node)
}

// LockOwnership takes the lock that is held from the check that the root's data may be taken or removed until that is
// done. It orders reclaiming, discarding, restoring, reusing and the start of a clone. r may be nil, and unlock may be
// called more than once.
func (r *Root) LockOwnership() (unlock func()) {
	if r == nil {
		return func() {}
	}
	r.ownership.Lock()
	return sync.OnceFunc(r.ownership.Unlock)
}

// Open returns the store, after opening it again if the root has been replaced. Its error is a Problem.
func (r *Root) Open() (*store.Store, error) {
	s, err := r.open()
	return s, r.Explain(err)
}

func (r *Root) open() (*store.Store, error) {
	if !r.IsMine() {
		r.endTerm()
		return nil, store.ErrNotManager
	}
	s := r.Store()
	if s != nil {
		err := r.checkWatchdogs()
		if err == nil {
			err = s.Check()
		}
		// If another caller has replaced the store meanwhile, the error is only about the old one.
		if !IsAny(err, store.ErrRootChanged, store.ErrNotManager) && r.Store() == s {
			return s, err
		}
	}
	err := r.watched(func() (err error) {
		s, err = r.replace(s)
		return err
	})
	return s, err
}

// replace opens a store in place of old, which may be nil, unless another caller has done so.
func (r *Root) replace(old *store.Store) (*store.Store, error) {
	r.opening.Lock()
	defer r.opening.Unlock()
	if current := r.Store(); current != nil && current != old {
		return current, nil
	} else if current != nil {
		if !r.IsShared() {
			klog.InfoS("The root was emptied, unmounted or replaced; opening it again", "root", r.Path)
		}
		if r.store.CompareAndSwap(current, nil) { // endTerm may have closed it
			current.Close()
		}
	}
	s, err := r.openStore()
	if err != nil {
		return nil, err
	}
	s.Host, s.Retention = r.host, r.Retention
	for _, problem := range s.Problems {
		klog.ErrorS(problem, "Found a problem with a volume; all other volumes are unaffected")
	}
	r.store.Store(s)
	r.Sweeps.Wake()
	r.Checks.Wake()
	return s, nil
}

func (r *Root) openStore() (*store.Store, error) {
	if r.IsShared() {
		return r.openShared()
	}
	// minikube's own provisioner leaves its root open, and users read it through `minikube ssh`.
	private := r.Path != volume.MinikubeRoot
	if private {
		_ = store.MakePrivateIfEmpty(r.Path) // a root that stays open still works, and doctor notes it
	}
	s, err := store.Open(r.Path, r.changed)
	if err == nil {
		s.Private = private
	}
	return s, err
}

// Store returns the store that was last opened, without touching the disk. It returns nil if there
// is none, or if r is nil.
func (r *Root) Store() *store.Store {
	if r == nil {
		return nil
	}
	return r.store.Load()
}

// Relative returns the path in the root of a directory that the root contains.
func (r *Root) Relative(dir string) string {
	relative, _ := volume.Within(r.Path, dir)
	return relative
}

// IsMissing reports true only when it is certain that nothing is at a directory that the root contains.
func (r *Root) IsMissing(dir string) bool {
	s := r.Store()
	if s == nil {
		return false
	}
	exists, err := s.Exists(r.Relative(dir))
	return err == nil && !exists
}
