//go:build linux

package roots

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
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
	// Ownership is held from the check that the root's data may be taken or removed until that is done.
	// It orders reclaiming, discarding, restoring, reusing and the start of a clone.
	Ownership sync.Mutex

	node    string
	host    image.Host
	changed func(volume string)
	term    func() Term // nil unless this is the shared root
	opening sync.Mutex
	store   atomic.Pointer[store.Store]
	former  atomic.Pointer[store.Store] // the store of the shared root's last Term
	status  atomic.Pointer[protocol.Root]
	disk    atomic.Pointer[protocol.Disk] // the last figures that could be read

	watchdog timers.Watchdog // for the calls that the store's own does not cover
	hung     atomic.Bool     // the root was found to hang, and Watch has yet to see it respond

	sweeps  chan struct{}
	room    atomic.Int64 // what sized volumes could reserve at the last Check
	trashed atomic.Int64 // how many bytes the trash held at the last sweep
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

// Open returns the store, after opening it again if the root has been replaced.
func (r *Root) Open() (*store.Store, error) {
	if !r.IsMine() {
		r.EndTerm()
		return nil, store.ErrNotManager
	}
	s := r.Store()
	if s != nil {
		err := r.checkWatchdogs()
		if err == nil {
			err = s.Check()
		}
		// If another caller has replaced the store meanwhile, the error is only about the old one.
		if !errors.Is(err, store.ErrRootChanged) && !errors.Is(err, store.ErrNotManager) && r.Store() == s {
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
		r.close()
	}
	s, err := r.openStore()
	if err != nil {
		return nil, err
	}
	s.Host, s.Retention = r.host, r.Retention
	for _, problem := range s.Problems() {
		klog.ErrorS(problem, "Found a problem with a volume; all other volumes are unaffected")
	}
	r.store.Store(s)
	r.ScheduleSweep()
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

func (r *Root) close() {
	if s := r.store.Swap(nil); s != nil {
		s.Close()
	}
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

// CheckSupport returns a Problem if the node cannot make sized volumes of an fsType, or raw block volumes if that is "".
func (r *Root) CheckSupport(fsType string) error { return r.Explain(r.host.Check(fsType)) }

// IsUnreadable reports whether a store's error is about a record that is damaged or in a newer format.
func IsUnreadable(err error) bool {
	return errors.Is(err, store.ErrDamaged) || errors.Is(err, store.ErrNewerFormat)
}

// Explain turns an error from the store into a Problem. It returns nil for nil.
func (r *Root) Explain(err error) error {
	unsupported, isUnsupported := errors.AsType[image.UnsupportedError](err)
	switch {
	case err == nil:
		return nil
	case volume.AsProblem(err).Code == volume.CodeRootVanishes:
		return err
	case isUnsupported:
		return volume.Problemf(volume.CodeNodeLacksSupport, "%s %s.", strings.TrimSpace("Node "+r.node), unsupported.Lacks).WithCure("%s", unsupported.Cure)
	case errors.Is(err, store.ErrNotManager):
		return volume.Problemf(volume.CodeAgentUnavailable, "Another agent is taking over the %s.", r).WithCure("Claims are retried automatically. If a command failed, run it again in a few seconds.")
	case errors.Is(err, store.ErrBusy) && r.IsShared():
		return volume.Problemf(volume.CodeRootFailed, "The %s is still locked by an agent that has lost its Lease, or by an agent of another cluster.", r).
			WithCure("Stop that agent if it is paused. If its node has failed, an NFSv4 server frees the lock after about 90 seconds, and an NFSv3 server when the node has rebooted.")
	case errors.Is(err, store.ErrFenced), errors.Is(err, store.ErrBeingRead):
		return volume.Problemf(volume.CodeDataInUse, "The data in the %s cannot be used now, because %v.", r, err).WithCure("Wait until the command that is using the volume has finished.")
	case errors.Is(err, image.ErrInUse):
		return volume.Problemf(volume.CodeDataInUse, "The volume cannot be moved in the %s, because a pod or a process still holds its mount or its loop device.", r).
			WithCure("Run `losetup --list` on that node to find the device, and stop the pod or process that uses it. The provisioner then continues automatically.")
	case errors.Is(err, image.ErrCannotAttach), errors.Is(err, image.ErrNotAttached):
		return volume.Problemf(volume.CodeNotMounted, "The volume in the %s cannot be used, because %v.", r, err).
			WithCure("The provisioner keeps trying, and never reformats the image. See the node's kernel log for details, and docs/sizes.md for how to repair an image.")
	case errors.Is(err, timers.ErrUnresponsive):
		return volume.Problemf(volume.CodeRootUnresponsive, "The %s does not respond: an operation on it has not finished after %v.", r, timers.Unresponsive).
			WithCure("Check the root's disk or network mount, and the node's kernel log. Work on this root continues automatically when the root responds. Other roots are not affected.")
	case IsUnreadable(err):
		return volume.Problemf(volume.CodeRecordUnreadable, "A file in the %s cannot be used: %v.", r, err)
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return volume.Problemf(volume.CodeRootFull, "The %s is full (%v).", r, err).
			WithCure("%s The provisioner keeps trying.", r.FreeSpaceCure())
	case errors.Is(err, image.ErrOwner):
		return volume.Problemf(volume.CodeRootFailed, "The class's uid and gid cannot be set in the %s (%v).", r, err).
			WithCure("Run the provisioner as the user root with CAP_CHOWN, or recreate the StorageClass without uid and gid.")
	case errors.Is(err, fs.ErrNotExist):
		return volume.Problemf(volume.CodeRootFailed, "The %s, or a part of it, has been deleted (%v).", r, err).
			WithCure("If the problem continues, restart the provisioner's pod, because the pod still has the deleted directory mounted.")
	case errors.Is(err, unix.EROFS), errors.Is(err, fs.ErrPermission):
		return volume.Problemf(volume.CodeRootFailed, "The %s is not writable (%v).", r, err).
			WithCure("Make the root writable, or choose another root with --root. The provisioner keeps trying.")
	}
	return volume.Problemf(volume.CodeRootFailed, "The %s cannot be used (%v).", r, err).
		WithCure("Fix that error, or choose another root with --root. The provisioner keeps trying.")
}
